{{- define "refit.name" -}}
{{ .Values.fullnameOverride | default "refit" | trunc 48 | trimSuffix "-" }}
{{- end }}

{{- define "refit.selector" -}}
app.kubernetes.io/name: refit
{{- end }}

{{- define "refit.labels" -}}
{{ include "refit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "refit.metadata" -}}
name: {{ include "refit.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "refit.labels" . | nindent 2 }}
{{- end }}

{{- define "refit.monitoringMetadata" -}}
{{ include "refit.metadata" . }}
{{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes an image's values and the default tag. */}}
{{- define "refit.image" -}}
{{- $image := index . 0 -}}
{{ $image.repository }}:{{ $image.tag | default (index . 1) }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "refit.port" -}}
{{ splitList ":" (toString .) | last }}
{{- end }}
