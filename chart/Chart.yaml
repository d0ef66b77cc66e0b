apiVersion: v2
name: refit
description: Rolls host changes over a Kubernetes cluster in safe batches
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
