---
# Source: refit/templates/operator.yaml
apiVersion: v1
kind: LimitRange
metadata:
  name: refit
  namespace: the-namespace
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/version: "0.1.0"
spec:
  limits:
    - {"default":{"cpu":"500m","memory":"512Mi"},"defaultRequest":{"cpu":"250m","memory":"256Mi"},"type":"Container"}
---
# Source: refit/templates/operator.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: refit
  namespace: the-namespace
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/version: "0.1.0"
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: refit
---
# Source: refit/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: refit
  namespace: the-namespace
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/version: "0.1.0"
---
# Source: refit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit }
rules:
  - {apiGroups: [skyhook.nvidia.com, nodewright.nvidia.com], resources: [skyhooks, nodewrights, deploymentpolicies], verbs: [list, watch, patch]}
  # For the rollouts of refit run, reboot and drain, once they are complete.
  - {apiGroups: [skyhook.nvidia.com, nodewright.nvidia.com], resources: [skyhooks, nodewrights], verbs: [delete]}
  - {apiGroups: [skyhook.nvidia.com, nodewright.nvidia.com], resources: [skyhooks/status, nodewrights/status], verbs: [patch]}
  # Some clusters ask for this before they take an owner reference with blockOwnerDeletion.
  - {apiGroups: [skyhook.nvidia.com, nodewright.nvidia.com], resources: [skyhooks/finalizers, nodewrights/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # patch is for drainConfig.surge, and delete for drainConfig.disableEviction.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices], verbs: [list, watch]}
  # For drainConfig.surge. patch only takes back a replica that an earlier release has added.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, patch]}
  # The upstream operator's lease, in whichever namespace it runs.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [3c22c1ae.nvidia.com], verbs: [list]}
  # Refit's own in other namespaces, so that one operator acts in a cluster.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit-leader], verbs: [list]}
---
# Source: refit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit }
subjects: [{kind: ServiceAccount, name: refit, namespace: the-namespace}]
---
# Source: refit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit, namespace: the-namespace}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit-leader], verbs: [get, update, patch]}
---
# Source: refit/templates/rbac.yaml
# Events of cluster-scoped objects live in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# Source: refit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit, namespace: the-namespace}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit }
subjects: [{kind: ServiceAccount, name: refit, namespace: the-namespace}]
---
# Source: refit/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit }
subjects: [{kind: ServiceAccount, name: refit, namespace: the-namespace}]
---
# Source: refit/templates/monitoring.yaml
apiVersion: v1
kind: Service
metadata:
  # Skyhook's name, which scrape configurations know.
  name: skyhook-operator-controller-manager-metrics-service
  namespace: the-namespace
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/version: "0.1.0"
  annotations: {"prometheus.io/port":"8080","prometheus.io/scrape":"true"}
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: refit
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
---
# Source: refit/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit
  namespace: the-namespace
  labels:
    app.kubernetes.io/name: refit
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: refit
  template:
    metadata:
      labels:
        app.kubernetes.io/name: refit
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: refit
      hostNetwork: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: refit
      tolerations:
        # The operator stays through a drain: evicted from the last node, it could never lift the cordon.
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: "the-operator:image"
          imagePullPolicy: IfNotPresent
          args: [operator]
          # refit status shows why it has exited.
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: AGENT_IMAGE
              value: "the-agent:image"
            - {name: LEADER_ELECTION, value: "true"}
            - {name: LOG_LEVEL, value: "info"}
            - {name: METRICS_PORT, value: ":8080"}
            - {name: PROBE_PORT, value: ":8081"}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            timeoutSeconds: 10
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 32Mi}
            limits: {cpu: "1", memory: 1024Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
