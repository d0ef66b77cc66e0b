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
      host:
        files:
          - path: /etc/systemd/system/containerd.service.d/limits.conf
            content: |
              [Service]
              TasksMax=32768
        check: test "$(systemctl show --value -p TasksMax containerd)" = 32768
      interrupt: {type: service, services: [containerd]}
      uninstall: {enabled: true}
