# Reboots a node when its package manager asks for it, one node at a time, as kured does. See docs/kured.md.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: reboot-required
spec:
  drift: {checkEvery: 1h, repair: true}
  updateConfig:
    maxUnavailable: 1
  # Without this, the rollout would wait for ever for a tainted control-plane node.
  additionalTolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  packages:
    reboot:
      host:
        check: test ! -e /var/run/reboot-required
      interrupt: {type: reboot}
      skipIfChecksPass: true
