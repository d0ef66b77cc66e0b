{{- define "refit.selector" -}}
app.kubernetes.io/name: refit
{{- end }}

{{- define "refit.labels" -}}
{{ include "refit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "refit.metadata" -}}
name: refit
namespace: {{ .Release.Namespace }}
labels:
  {{- include "refit.labels" . | nindent 2 }}
{{- end }}

{{/* Takes an image's values and the default tag. */}}
{{- define "refit.image" -}}
{{- $image := index . 0 -}}
{{ $image.repository }}:{{ $image.tag | default (index . 1) }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "refit.port" -}}
{{ splitList ":" (toString .) | last }}
{{- end }}
