apiVersion: v1
kind: Service
metadata:
  # Skyhook's name, which scrape configurations know.
  name: skyhook-operator-controller-manager-metrics-service
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "refit.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.metricsService.annotations }}
spec:
  type: {{ .Values.metricsService.type }}
  selector:
    {{- include "refit.selector" . | nindent 4 }}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "refit.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- $scrapes := .Values.monitoring.serviceMonitor }}
{{- if ternary $scrapes .Values.monitoring.alerts (kindIs "bool" $scrapes) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "refit.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "refit.selector" . | nindent 6 }}
  endpoints: [{port: metrics}]
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: refit-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  refit.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
