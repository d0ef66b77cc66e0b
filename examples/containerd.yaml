# A containerd setting: each node is drained, containerd restarts, and the result is checked.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: containerd
spec:
  updateConfig:
    maxUnavailable: 10%
  # Without this, the rollout would wait for ever for a tainted control-plane node.
  additionalTolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  packages:
    containerd:
      version: 1.0.0
      image: localhost/shell
      interrupt: {type: service, services: [containerd]}
      configInterrupts:
        limits.conf: {type: service, services: [containerd]}
      configMap:
        limits.conf: |
          [Service]
          TasksMax=32768
        config.sh: |
          install -D -m 644 limits.conf /etc/systemd/system/containerd.service.d/limits.conf
        post-interrupt-check.sh: |
          test "$(systemctl show --value -p TasksMax containerd)" = 32768
