{{- $groups := "[skyhook.nvidia.com, nodewright.nvidia.com]" }}
{{- $name := include "refit.name" . }}
{{- $kinds := "[skyhooks, nodewrights, deploymentpolicies]" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "refit.metadata" . | nindent 2 }}
  {{- with (.Values.controllerManager.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }} }
rules:
  - {apiGroups: {{ $groups }}, resources: {{ $kinds }}, verbs: [list, watch, patch]}
  # For the rollouts of refit run, reboot and drain, once they are complete.
  - {apiGroups: {{ $groups }}, resources: [skyhooks, nodewrights], verbs: [delete]}
  - {apiGroups: {{ $groups }}, resources: [skyhooks/status, nodewrights/status], verbs: [patch]}
  # Some clusters ask for this before they take an owner reference with blockOwnerDeletion.
  - {apiGroups: {{ $groups }}, resources: [skyhooks/finalizers, nodewrights/finalizers], verbs: [update]}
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
  {{- range .Values.rbac.gateResources }}
  - {apiGroups: {{ toJson (required "rbac.gateResources needs apiGroups" .apiGroups) }}, resources: {{ toJson (required "rbac.gateResources needs resources" .resources) }}, verbs: [get, list]}
  {{- end }}
  # The upstream operator's lease, in whichever namespace it runs.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [3c22c1ae.nvidia.com], verbs: [list]}
  # Refit's own in other namespaces, so that one operator acts in a cluster.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit-leader], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit-leader], verbs: [get, update, patch]}
---
# Events of cluster-scoped objects live in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- range $namespace := list "" .Release.Namespace "default" }}
{{- $role := ternary "ClusterRole" "Role" (eq $namespace "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata: {name: {{ $name }}{{ with $namespace }}, namespace: {{ . }}{{ end }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $name }} }
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
{{- if .Values.rbac.createSkyhookViewerRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}-viewer}
rules:
  - {apiGroups: {{ $groups }}, resources: {{ $kinds }}, verbs: [get, list, watch]}
{{- end }}
{{- if .Values.rbac.createSkyhookEditorRole }}
---
# Whoever has this role is root on every node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}-editor}
rules:
  - {apiGroups: {{ $groups }}, resources: {{ $kinds }}, verbs: [get, list, watch, create, update, patch, delete]}
{{- end }}
