# Kernel tuning. Nothing is interrupted, so no node is drained.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: sysctl
spec:
  interruptionBudget:
    percent: 50
  # Without this, the rollout would wait for ever for a tainted control-plane node.
  additionalTolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  packages:
    sysctl:
      version: 1.0.0
      image: localhost/shell
      uninstall: {enabled: true}
      configMap:
        90-refit.conf: |
          net.ipv4.tcp_keepalive_time = 300
        config.sh: |
          cp 90-refit.conf /etc/sysctl.d/
          sysctl -p /etc/sysctl.d/90-refit.conf
        config-check.sh: |
          test "$(sysctl -n net.ipv4.tcp_keepalive_time)" = 300
        uninstall.sh: |
          rm -f /etc/sysctl.d/90-refit.conf
