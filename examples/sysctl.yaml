# Kernel tuning. Nothing is interrupted, so no node is drained. A node that is set back by hand is put right.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: sysctl
spec:
  drift: {checkEvery: 1h, repair: true}
  interruptionBudget:
    percent: 50
  # Without this, the rollout would wait for ever for a tainted control-plane node.
  additionalTolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  packages:
    sysctl:
      host:
        sysctl:
          net.ipv4.tcp_keepalive_time: "300"
      uninstall: {enabled: true}
