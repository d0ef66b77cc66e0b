# Writes a file and restarts a service, then reboots: a quarter of the nodes at a time.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: demo
spec:
  interruptionBudget:
    percent: 25
  packages:
    motd:
      version: 1.0.0
      image: localhost/demo
      configMap:
        motd: Patched by Refit
      interrupt:
        type: service
        services: [systemd-journald]
    kernel:
      version: 1.0.0
      image: localhost/demo
      dependsOn:
        motd: 1.0.0
      interrupt:
        type: reboot
