{{- $controller := .Values.controllerManager }}
{{- $manager := $controller.manager }}
{{- if eq .Release.Namespace "default" }}
{{- fail "the operator runs privileged pods, so it needs a namespace of its own: pass --namespace" }}
{{- end }}
{{- if and $controller.selectors $controller.nodeAffinity.matchExpressions }}
{{- fail "set controllerManager.selectors or controllerManager.nodeAffinity, not both" }}
{{- end }}
{{- if and (gt (int $controller.replicas) 1) (ne (toString $manager.env.leaderElection) "true") }}
{{- fail "more than one replica needs controllerManager.manager.env.leaderElection" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "refit.metadata" . | nindent 2 }}
spec:
  replicas: {{ $controller.replicas }}
  {{- if ne (toString $manager.env.leaderElection) "true" }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "refit.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "refit.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "refit.name" . }}
      hostNetwork: {{ .Values.useHostNetwork }}
      {{- if .Values.useHostNetwork }}
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.imagePullSecret }}
      imagePullSecrets: [{name: {{ quote . }}}]
      {{- end }}
      nodeSelector:
        {{- toYaml (merge (dict "kubernetes.io/os" "linux") ($controller.selectors | default dict)) | nindent 8 }}
      affinity:
        {{- with $controller.nodeAffinity.matchExpressions }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: {{ toJson . }}}]
        {{- end }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "refit.selector" . | nindent 20 }}
      tolerations:
        # The operator stays through a drain: evicted from the last node, it could never lift the cordon.
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        {{- range $controller.tolerations }}
        - {{ toJson . }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: {{ include "refit.image" (list $manager.image .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $manager.image.pullPolicy }}
          args: [operator]
          # refit status shows why it has exited.
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: AGENT_IMAGE
              value: {{ include "refit.image" (list $manager.agent .Chart.AppVersion) | quote }}
            {{- with .Values.imagePullSecret }}
            - {name: IMAGE_PULL_SECRET, value: {{ quote . }}}
            {{- end }}
            {{- range $name, $value := $manager.env }}
            {{- if not (has (toString $value) (list "" "<nil>")) }}
            - {name: {{ snakecase $name | upper }}, value: {{ toString $value | quote }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ include "refit.port" $manager.env.metricsPort }}}
            - {name: probes, containerPort: {{ include "refit.port" $manager.env.probePort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            timeoutSeconds: 10
            periodSeconds: 5
          resources:
            {{- if $manager.resources }}
            {{- toYaml $manager.resources | nindent 12 }}
            {{- else }}
            {{- $nodes := int .Values.estimatedNodeCount }}
            requests: {cpu: 100m, memory: {{ add 32 (div $nodes 25) }}Mi}
            limits: {cpu: "1", memory: {{ add 1024 (div $nodes 10) }}Mi}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- if gt (int $controller.replicas) 1 }}
{{- if ge (int $controller.podDisruptionBudget.minAvailable) (int $controller.replicas) }}
{{- fail "controllerManager.podDisruptionBudget.minAvailable must be below controllerManager.replicas" }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "refit.metadata" . | nindent 2 }}
spec:
  minAvailable: {{ $controller.podDisruptionBudget.minAvailable }}
  selector:
    matchLabels:
      {{- include "refit.selector" . | nindent 6 }}
{{- end }}
{{- with .Values.limitRange }}
---
apiVersion: v1
kind: LimitRange
metadata:
  {{- include "refit.metadata" $ | nindent 2 }}
spec:
  limits:
    - {{ toJson (merge (dict "type" "Container") .) }}
{{- end }}
