# The names are those of Skyhook's chart, so that its values file can be used with other images.

# The name of the Deployment, its ServiceAccount and its roles.
fullnameOverride: refit

controllerManager:
  replicas: 2
  serviceAccount:
    annotations: {}
  podDisruptionBudget:
    minAvailable: 1
  tolerations: []
  # Node labels for the operator's pods. Give these or nodeAffinity.
  selectors: {}
  nodeAffinity:
    matchExpressions: []
  manager:
    # The tag defaults to the chart's appVersion. A digest wins over it.
    image: {repository: refit, tag: "", digest: "", pullPolicy: IfNotPresent}
    agent: {repository: refit-agent, tag: "", digest: ""}
    # Replaces the estimate from estimatedNodeCount.
    resources: {}
    # Any variable of `refit operator --help`, in camel case.
    env:
      leaderElection: "true"
      logLevel: info
      metricsPort: ":8080"
      probePort: ":8081"

estimatedNodeCount: 1
# For the operator's, the agent's and the packages' images.
imagePullSecret: ""
useHostNetwork: false

# What packages without `resources` get. null leaves the LimitRange out.
limitRange:
  default: {cpu: 500m, memory: 512Mi}
  defaultRequest: {cpu: 250m, memory: 256Mi}

rbac:
  createSkyhookViewerRole: false
  createSkyhookEditorRole: false
  # What gates.objects may read, such as {apiGroups: [ceph.rook.io], resources: [cephclusters]}.
  gateResources: []

metricsService:
  type: ClusterIP
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"

monitoring:
  # A PrometheusRule with files/alerts.yaml; needs the Prometheus operator's CRDs.
  alerts: false
  # A ServiceMonitor. Unset, it follows `alerts`, of which one fires for as long as nothing scrapes the operator.
  serviceMonitor: null
  # For both, if your Prometheus selects them by label, such as {release: kube-prometheus-stack}.
  labels: {}
  # A ConfigMap with files/dashboard.json, labelled for Grafana's sidecar.
  dashboard: false

# Taint keys under which the API server refuses any value but an integer, so that Gt and Lt always apply.
integerTaintKeys: []
