# The update settings of an EKS node group, for a reboot in place: maxUnavailablePercentage 33, and a
# node fails if its pods are not gone after 15 minutes. A forced update is drainConfig.disableEviction.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: eks-node-group
spec:
  nodeSelectors:
    matchLabels: {eks.amazonaws.com/nodegroup: workers}
  updateConfig:
    maxUnavailableValue: 33
    usePercentage: true
  drainConfig:
    timeout: 15m
    loadBalancerWait: 5s
  packages:
    restart:
      # Raise this for the next reboot.
      version: 1.0.0
      host: {}
      interrupt: {type: reboot}
