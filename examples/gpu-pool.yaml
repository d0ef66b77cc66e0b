# A driver for the GPU nodes of generation 9 and later. One canary goes first, then `refit approve gpu-pool`.
# An edit of `apply` rolls out the same way.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: gpu-pool
spec:
  deploymentPolicy: canary
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
            - {key: nvidia.com/gpu.compute.major, operator: Gt, values: ["8"]}
  additionalTolerations:
    - {key: nvidia.com/gpu, operator: Exists}
    - {key: example.com/gpu-generation, operator: Gt, value: "8"}
  podNonInterruptLabels:
    matchLabels: {workload: training}
  # A node that comes back without a GPU, or without its device plugin, stays cordoned and stops the rollout.
  verify:
    daemonSets: true
    allocatable: [nvidia.com/gpu]
  gates:
    approveAfterBatches: [1]
  packages:
    driver:
      host:
        apply: DEBIAN_FRONTEND=noninteractive apt-get --yes install nvidia-driver-580-server
        check: nvidia-smi
      interrupt: {type: reboot}
---
apiVersion: skyhook.nvidia.com/v1alpha1
kind: DeploymentPolicy
metadata:
  name: canary
spec:
  default:
    budget: {percent: 25}
    strategy:
      exponential: {initialBatch: 1, failureThreshold: 1, safetyLimit: 100}
