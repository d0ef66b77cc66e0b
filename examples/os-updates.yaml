# OS updates with a reboot, on Friday nights and one zone at a time. Change `round` to run again.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: os-updates
spec:
  updateConfig:
    maxUnavailable: 20%
    failureDomain: topology.kubernetes.io/zone
  schedule:
    timeZone: Europe/Berlin
    windows: [{start: "0 21 * * FRI", duration: 8h}]
  drainConfig:
    placement: Require
    steerPods: true
  # Without this, the rollout would wait for ever for a tainted control-plane node.
  additionalTolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  packages:
    os-updates:
      version: 1.0.0
      image: localhost/shell
      interrupt: {type: reboot}
      configInterrupts:
        round: {type: reboot}
      configMap:
        round: "1"
        config.sh: |
          export DEBIAN_FRONTEND=noninteractive
          apt-get update
          apt-get --yes --option Dpkg::Options::=--force-confold upgrade
