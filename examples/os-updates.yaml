# OS updates with a reboot, on Friday nights and one zone at a time. A node with nothing to update is left alone.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: os-updates
spec:
  drift: {checkEvery: 1h, repair: true}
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
      host:
        # It goes by the package lists that the host has, which apt-daily.timer keeps fresh.
        check: |
          pending=$(apt-get --simulate --with-new-pkgs upgrade)
          ! echo "$pending" | grep '^Inst '
        apply: |
          export DEBIAN_FRONTEND=noninteractive
          apt-get update
          apt-get --yes --option Dpkg::Options::=--force-confold --with-new-pkgs upgrade
      interrupt: {type: reboot}
      skipIfChecksPass: true
