{{- with .Values.integerTaintKeys }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refit-integer-taints}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE, UPDATE]}
  variables:
    - {name: keys, expression: {{ toJson . | quote }}}
    # A taint that the node already has passes, or the node could not even be cordoned.
    - name: wrong
      expression: >-
        (has(object.spec.taints) ? object.spec.taints : []).filter(taint, taint.key in variables.keys
          && !(has(taint.value) && taint.value.matches('^(0|[1-9][0-9]{0,18})$')
            && (size(taint.value) < 19 || taint.value <= '9223372036854775807'))
          && !(oldObject != null && has(oldObject.spec.taints) && taint in oldObject.spec.taints))
  validations:
    - expression: size(variables.wrong) == 0
      messageExpression: "'the value of taint ' + variables.wrong[0].key + ' must be an integer'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refit-integer-taints}
spec: {policyName: refit-integer-taints, validationActions: [Deny]}
{{- end }}
