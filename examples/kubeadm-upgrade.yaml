# A kubeadm upgrade. With `controlPlaneFirst` a control-plane node is number 0, and no worker starts
# until all of them are finished. Change `version` in the script for the next upgrade.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: kubeadm-upgrade
spec:
  interruptionBudget:
    count: 1
  updateConfig:
    controlPlaneFirst: true
  additionalTolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  packages:
    kubernetes:
      host:
        apply: |
          version=1.34.3
          export DEBIAN_FRONTEND=noninteractive
          apt-get update
          apt-get --yes --allow-change-held-packages install "kubeadm=$version-*"
          if [ "$SKYHOOK_NODE_ORDER" = 0 ]; then
            kubeadm upgrade apply --yes "v$version"
          else
            kubeadm upgrade node
          fi
          apt-get --yes --allow-change-held-packages install "kubelet=$version-*"
      interrupt: {type: service, services: [kubelet]}
