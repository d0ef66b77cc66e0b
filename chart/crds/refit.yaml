---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: skyhooks.skyhook.nvidia.com
spec:
  group: skyhook.nvidia.com
  names:
    kind: Skyhook
    listKind: SkyhookList
    plural: skyhooks
    singular: skyhook
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodesInProgress
      name: Nodes In-Progress
      type: integer
    - jsonPath: .status.completeNodes
      name: Complete Nodes
      type: string
    - jsonPath: .status.packageList
      name: Packages
      type: string
    - jsonPath: .spec.deploymentPolicy
      name: Policy
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages to put on a set of nodes, and how to roll them out.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Packages to put on a set of nodes, and how to roll them out.
            properties:
              additionalTolerations:
                description: Taints that do not keep this rollout off a node.
                items:
                  description: Lets work run on nodes with a matching taint.
                  properties:
                    effect:
                      description: "`NoSchedule`, `PreferNoSchedule` or `NoExecute`; empty means any."
                      enum:
                      - ""
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      maxLength: 16
                      type: string
                    key:
                      description: The taint's key; empty means any key.
                      type: string
                    operator:
                      description: "`Equal` (the default), `Exists`, `Gt` (the taint's value is above `value`) or `Lt`."
                      enum:
                      - ""
                      - Equal
                      - Exists
                      - Gt
                      - Lt
                      maxLength: 16
                      type: string
                    tolerationSeconds:
                      description: How long a pod stays on a node with the `NoExecute` taint.
                      format: int64
                      type: integer
                    value:
                      description: What the taint's value is compared with; an integer for `Gt` and `Lt`.
                      maxLength: 63
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: Gt and Lt need an integer value such as 950
                    rule: "!has(self.operator) || !(self.operator in ['Gt', 'Lt']) || has(self.value) && self.value.matches('^(0|-?[1-9][0-9]{0,18})$')"
                  - message: value must be empty with operator Exists
                    rule: "!(has(self.operator) && self.operator == 'Exists') || !has(self.value) || self.value == ''"
                  - message: operator must be Exists when the key is empty
                    rule: >-
                      has(self.key) && self.key != '' || has(self.operator) && self.operator ==
                      'Exists'
                  - message: tolerationSeconds needs effect NoExecute
                    rule: "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'"
                maxItems: 256
                type: array
              autoTaintNewNodes:
                default: false
                description: "With `runtimeRequired`: put that taint on nodes that no rollout has seen."
                type: boolean
              deploymentPolicy:
                description: The name of a DeploymentPolicy that sizes the batches instead.
                type: string
              deploymentPolicyOptions:
                description: Overrides of that policy.
                properties:
                  resetBatchStateOnCompletion:
                    default: true
                    description: Start from the first batch size again after completion and on a new version.
                    type: boolean
                type: object
              drainConfig:
                description: How nodes are drained.
                properties:
                  deleteEmptyDirData:
                    description: Evict pods that have an `emptyDir`. Default true.
                    type: boolean
                  disableEviction:
                    description: Delete pods instead of evicting them, which passes over PodDisruptionBudgets.
                    type: boolean
                  force:
                    description: Evict pods that have no controller. Default true.
                    type: boolean
                  gracePeriod:
                    description: Replaces each pod's own grace period.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  ignoreDaemonSets:
                    description: Leave DaemonSet pods. Default true.
                    type: boolean
                  loadBalancerWait:
                    description: Exclude the node from external load balancers this long before evicting.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  onTimeout:
                    description: >-
                      With `Release`, a node that times out before any change is uncordoned, and
                      tried again last.
                    enum:
                    - Fail
                    - Release
                    type: string
                  placement:
                    description: >-
                      Nodes whose pods have nowhere to go are taken last (`Prefer`, the default), or
                      wait (`Require`).
                    enum:
                    - Prefer
                    - Require
                    - Ignore
                    type: string
                  rules:
                    description: What to do with certain pods. The first rule that matches a pod counts.
                    items:
                      properties:
                        action:
                          description: "`Evict` them, `Wait` for them to end, or `Leave` them on the node."
                          enum:
                          - Evict
                          - Wait
                          - Leave
                          type: string
                        namespaceSelector:
                          description: The labels of their namespaces; empty selects all.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                              maxItems: 128
                              type: array
                            matchLabels:
                              additionalProperties:
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these values.
                              maxProperties: 128
                              minProperties: 1
                              type: object
                              x-kubernetes-validations:
                              - message: is not a valid label key
                                rule: >-
                                  self.all(key,
                                  key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                              - message: a label has no value; write "" for an empty one
                                rule: self.all(key, type(self[key]) == string)
                          type: object
                        order:
                          description: They are evicted once the pods of lower orders are gone. Default 0.
                          format: int64
                          type: integer
                        podSelector:
                          description: The pods that the rule is for; empty selects all.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                              maxItems: 128
                              type: array
                            matchLabels:
                              additionalProperties:
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these values.
                              maxProperties: 128
                              minProperties: 1
                              type: object
                              x-kubernetes-validations:
                              - message: is not a valid label key
                                rule: >-
                                  self.all(key,
                                  key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                              - message: a label has no value; write "" for an empty one
                                rule: self.all(key, type(self[key]) == string)
                          type: object
                        timeout:
                          description: "With `Wait`: how long after the cordon they are evicted. Default never."
                          pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                          type: string
                      required:
                      - action
                      type: object
                      x-kubernetes-validations:
                      - message: only a rule with action Wait takes a timeout
                        rule: "!has(self.timeout) || self.action == 'Wait'"
                      - message: a rule with action Leave takes no order
                        rule: "!has(self.order) || self.action != 'Leave'"
                    maxItems: 32
                    type: array
                  steerPods:
                    description: Put a `PreferNoSchedule` taint on nodes still to do, so that pods move once.
                    type: boolean
                  surge:
                    description: Start the replacement of a one-replica Deployment before evicting it.
                    type: boolean
                  timeout:
                    description: After this long the node has failed, and evictions stop. Default none.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "onTimeout: Release needs a timeout"
                  rule: "!has(self.onTimeout) || self.onTimeout != 'Release' || has(self.timeout)"
              drift:
                description: Run the packages' checks again on finished nodes.
                properties:
                  checkEvery:
                    description: >-
                      How often each node is checked; at least 1s. The nodes' checks are spread over
                      this time.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  repair:
                    description: >-
                      Apply a package that differs again, with its interrupt, within the limits,
                      schedule and gates.
                    type: boolean
                required:
                - checkEvery
                type: object
                x-kubernetes-validations:
                - message: checkEvery must be at least 1s
                  rule: duration(self.checkEvery) >= duration('1s')
              gates:
                description: What must hold before more nodes start.
                properties:
                  approveAfterBatches:
                    description: Hold after these batches until `refit approve`.
                    items:
                      format: int64
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                    type: array
                  beforeFirstBatch:
                    description: "`prometheus` and `objects` hold the first batch too."
                    type: boolean
                  nodeConditions:
                    description: Conditions that every finished node must have.
                    items:
                      properties:
                        status:
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          type: string
                      required:
                      - type
                      - status
                      type: object
                    type: array
                  objects:
                    description: >-
                      Objects for which an expression must be true. A missing object or an error
                      holds too.
                    items:
                      properties:
                        apiVersion:
                          description: Such as `apps/v1`.
                          pattern: ^([a-z0-9][-.a-z0-9]*/)?v[a-z0-9]+$
                          type: string
                        expression:
                          description: In CEL, over the variable `object`.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        kind:
                          maxLength: 63
                          minLength: 1
                          type: string
                        labelSelector:
                          description: There must be at least one such object, and all must pass.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                              maxItems: 128
                              type: array
                            matchLabels:
                              additionalProperties:
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these values.
                              maxProperties: 128
                              type: object
                              x-kubernetes-validations:
                              - message: is not a valid label key
                                rule: >-
                                  self.all(key,
                                  key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                              - message: a label has no value; write "" for an empty one
                                rule: self.all(key, type(self[key]) == string)
                          type: object
                        name:
                          description: Give this or `labelSelector`.
                          pattern: ^[A-Za-z0-9][-.:_A-Za-z0-9]*$
                          type: string
                        namespace:
                          description: >-
                            Needed with `name`, for a kind that has namespaces. With `labelSelector` the
                            default is all of them.
                          pattern: ^[A-Za-z0-9][-.:_A-Za-z0-9]*$
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - expression
                      type: object
                      x-kubernetes-validations:
                      - message: give either name or labelSelector
                        rule: has(self.name) != has(self.labelSelector)
                    maxItems: 32
                    type: array
                  prometheus:
                    description: Queries that must return nothing. An error or a warning holds too.
                    items:
                      properties:
                        bearerTokenSecretRef:
                          description: A bearer token.
                          properties:
                            key:
                              description: A key of that Secret.
                              type: string
                            name:
                              description: A Secret in the operator's namespace.
                              pattern: ^[a-z0-9][-.a-z0-9]*$
                              type: string
                          required:
                          - name
                          - key
                          type: object
                        caSecretRef:
                          description: The PEM certificate of the authority to trust.
                          properties:
                            key:
                              description: A key of that Secret.
                              type: string
                            name:
                              description: A Secret in the operator's namespace.
                              pattern: ^[a-z0-9][-.a-z0-9]*$
                              type: string
                          required:
                          - name
                          - key
                          type: object
                        query:
                          description: An instant query.
                          minLength: 1
                          type: string
                        url:
                          description: The server's base URL.
                          pattern: ^https?://\S+$
                          type: string
                      required:
                      - url
                      - query
                      type: object
                    type: array
                  soak:
                    description: Finished nodes stay Ready this long, unbroken.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  timeout:
                    description: >-
                      A health gate that holds this long after a batch has failed, and stops the
                      rollout. Default none.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              interruptionBudget:
                description: The size of a batch.
                properties:
                  count:
                    description: A number of nodes, at least one.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  percent:
                    description: A share of the selected nodes, rounded down, at least one.
                    format: int64
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set percent or count, not both
                  rule: "!has(self.percent) || !has(self.count)"
              nodeAffinity:
                description: Node affinity, ANDed with `nodeSelectors`.
                properties:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    description: A node with a higher total weight goes earlier.
                    items:
                      properties:
                        preference:
                          description: The nodes that gain it.
                          properties:
                            matchExpressions:
                              description: Tests of the node's labels, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    - Gt
                                    - Lt
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      maxLength: 63
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                                - message: Gt and Lt take an integer
                                  rule: "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) != 1 || self.values[0].matches('^[0-9]+$')"
                              maxItems: 64
                              type: array
                            matchFields:
                              description: Tests of `metadata.name`, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    enum:
                                    - metadata.name
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      type: string
                                    maxItems: 1
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        weight:
                          description: What a matching node gains.
                          format: int64
                          maximum: 100
                          minimum: 1
                          type: integer
                      required:
                      - weight
                      - preference
                      type: object
                    maxItems: 256
                    type: array
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: Only nodes that match are selected.
                    properties:
                      nodeSelectorTerms:
                        description: A node must match at least one term.
                        items:
                          properties:
                            matchExpressions:
                              description: Tests of the node's labels, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    - Gt
                                    - Lt
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      maxLength: 63
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                                - message: Gt and Lt take an integer
                                  rule: "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) != 1 || self.values[0].matches('^[0-9]+$')"
                              maxItems: 64
                              type: array
                            matchFields:
                              description: Tests of `metadata.name`, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    enum:
                                    - metadata.name
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      type: string
                                    maxItems: 1
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        maxItems: 256
                        minItems: 1
                        type: array
                    required:
                    - nodeSelectorTerms
                    type: object
                type: object
              nodeSelectors:
                description: The nodes to change; empty selects all.
                properties:
                  matchExpressions:
                    description: Tests that must all pass.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values to compare with.
                          items:
                            pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                        rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                    maxItems: 128
                    type: array
                  matchLabels:
                    additionalProperties:
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be present, with these values.
                    maxProperties: 128
                    type: object
                    x-kubernetes-validations:
                    - message: is not a valid label key
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                    - message: a label has no value; write "" for an empty one
                      rule: self.all(key, type(self[key]) == string)
                type: object
              notifications:
                description: Where to report the start, holds, failures and completion.
                items:
                  properties:
                    format:
                      default: json
                      description: The shape of the message.
                      enum:
                      - json
                      - slack
                      type: string
                    secretRef:
                      description: The URL to post to.
                      properties:
                        key:
                          description: A key of that Secret.
                          type: string
                        name:
                          description: A Secret in the operator's namespace.
                          pattern: ^[a-z0-9][-.a-z0-9]*$
                          type: string
                      required:
                      - name
                      - key
                      type: object
                  required:
                  - secretRef
                  type: object
                type: array
              onFailure:
                description: With `Rollback`, a failed rollout puts back what its nodes had. Default `Hold`.
                enum:
                - Hold
                - Rollback
                type: string
              packages:
                additionalProperties:
                  properties:
                    agentImageOverride:
                      description: An agent image for this package alone.
                      type: string
                    configInterrupts:
                      additionalProperties:
                        properties:
                          services:
                            description: The systemd units that type `service` restarts.
                            items:
                              type: string
                            type: array
                          type:
                            description: |-
                              `reboot`; `service` restarts `services`; `restartAllServices` reloads sysctl settings; `noop` only drains;
                              `manual` drains, and waits for `refit release`.
                            enum:
                            - noop
                            - service
                            - restartAllServices
                            - reboot
                            - manual
                            type: string
                        required:
                        - type
                        type: object
                      description: What follows a change of the `configMap` keys that match a name or a glob.
                      maxProperties: 256
                      type: object
                    configMap:
                      additionalProperties:
                        type: string
                      description: Files for the package, by name.
                      maxProperties: 1024
                      type: object
                      x-kubernetes-validations:
                      - message: a configMap key is a file name of letters, digits, dashes, dots and underscores
                        rule: self.all(key, key.matches('^[.]?[-_a-zA-Z0-9][-._a-zA-Z0-9]{0,251}$'))
                    containerSHA:
                      description: Pull this digest instead of the tag.
                      type: string
                    dependsOn:
                      additionalProperties:
                        maxLength: 60
                        type: string
                      description: >-
                        Packages of this rollout that finish first, with their versions; `""` will do
                        for a `host` package.
                      maxProperties: 100
                      type: object
                    env:
                      description: Variables for the steps, as in a container.
                      items:
                        properties:
                          name:
                            minLength: 1
                            type: string
                          value:
                            type: string
                          valueFrom:
                            description: As in a container; names are looked up in the operator's namespace.
                            properties:
                              configMapKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                type: object
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                properties:
                                  key:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  volumeName:
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    gracefulShutdown:
                      description: The termination grace period of the package's pods.
                      pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    host:
                      description: >-
                        Files, settings and scripts, which need no image. Any edit applies the package
                        again.
                      properties:
                        apply:
                          description: A script for `sh -e`, run after the above. It may run more than once.
                          type: string
                        check:
                          description: >-
                            A script that exits with 0 if the node is as it should be. It must change
                            nothing.
                          type: string
                        files:
                          description: >-
                            Each is replaced at once. What it replaced comes back when it leaves the list,
                            or on uninstall.
                          items:
                            properties:
                              content:
                                description: The file's whole text.
                                type: string
                              mode:
                                description: "In octal and in quotes, such as `\"0644\"`. Default: the mode that the file has, else 0644."
                                pattern: ^0?[0-7]{3,4}$
                                type: string
                              path:
                                description: An absolute path. Missing folders are made.
                                maxLength: 1024
                                pattern: ^(/([.]{0,2}[^/.\x00-\x1f]|[.]{3})[^/\x00-\x1f]*)+$
                                type: string
                            required:
                            - path
                            - content
                            type: object
                          maxItems: 256
                          type: array
                        modules:
                          description: Kernel modules, loaded now and at each boot.
                          items:
                            pattern: ^[A-Za-z0-9_][-A-Za-z0-9_]{0,62}$
                            type: string
                          maxItems: 256
                          type: array
                        sysctl:
                          additionalProperties:
                            pattern: ^[^\x00\n\r]*$
                            type: string
                          description: Kernel settings by name, set now and at each boot.
                          maxProperties: 256
                          type: object
                        undo:
                          description: A script that runs on uninstall, once the files and settings are back.
                          type: string
                      type: object
                    image:
                      description: The image's repository. Give this or `host`.
                      maxLength: 512
                      minLength: 1
                      pattern: ^\S+$
                      type: string
                    interrupt:
                      description: What follows an install, an upgrade or an uninstall. The node is drained first.
                      properties:
                        services:
                          description: The systemd units that type `service` restarts.
                          items:
                            type: string
                          type: array
                        type:
                          description: |-
                            `reboot`; `service` restarts `services`; `restartAllServices` reloads sysctl settings; `noop` only drains;
                            `manual` drains, and waits for `refit release`.
                          enum:
                          - noop
                          - service
                          - restartAllServices
                          - reboot
                          - manual
                          type: string
                      required:
                      - type
                      type: object
                    name:
                      description: If given, the same as the package's key.
                      maxLength: 43
                      type: string
                    resources:
                      description: "Requests and limits of the package's containers: all four or none."
                      properties:
                        cpuLimit:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                      type: object
                      x-kubernetes-validations:
                      - message: set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit, or none
                        rule: >-
                          (has(self.cpuRequest) && self.cpuRequest != 0 && self.cpuRequest != '0') &&
                          (has(self.cpuLimit) && self.cpuLimit != 0 && self.cpuLimit != '0') &&
                          (has(self.memoryRequest) && self.memoryRequest != 0 && self.memoryRequest != '0') &&
                          (has(self.memoryLimit) && self.memoryLimit != 0 && self.memoryLimit != '0') ||
                          !((has(self.cpuRequest) && self.cpuRequest != 0 && self.cpuRequest != '0') ||
                          (has(self.cpuLimit) && self.cpuLimit != 0 && self.cpuLimit != '0') || (has(self.memoryRequest)
                          && self.memoryRequest != 0 && self.memoryRequest != '0') || (has(self.memoryLimit)
                          && self.memoryLimit != 0 && self.memoryLimit != '0'))
                    skipIfChecksPass:
                      description: Run the checks first. A node that passes them gets no step, drain or interrupt.
                      type: boolean
                    stageTimeout:
                      description: The time allowed for one attempt at a stage; 0 means no limit.
                      pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    uninstall:
                      description: Whether and when the package is removed.
                      properties:
                        apply:
                          default: false
                          description: Uninstall it now.
                          type: boolean
                        enabled:
                          default: false
                          description: The package can be uninstalled, and is when the rollout is deleted.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - message: uninstall.apply requires uninstall.enabled
                        rule: self.enabled || !self.apply
                    version:
                      description: A version such as `1.2.3`; also the image's tag. A `host` package needs none.
                      maxLength: 60
                      pattern: >-
                        ^v?(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)([.](0|[1-9][0-9]*)(-[-.0-9A-Za-z]*[0-9A-Za-z])?)?)?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a package needs image and version, or host
                    rule: has(self.host) || has(self.image) && has(self.version)
                  - message: a host package has no image, containerSHA, configMap or configInterrupts
                    rule: "!has(self.host) || !(has(self.image) || has(self.containerSHA) || has(self.configMap) && size(self.configMap) > 0)"
                  - message: each key of configInterrupts must be a key of configMap, or a glob with *
                    rule: "!has(self.configInterrupts) || self.configInterrupts.all(key, has(self.configMap) && (key in self.configMap || key.contains('*')))"
                description: "The packages, by name: 2 to 43 lower-case letters, digits and dashes, with a letter at each end."
                maxProperties: 100
                type: object
                x-kubernetes-validations:
                - message: >-
                    a package name has 2 to 43 lower-case letters, digits and dashes, and begins
                    and ends with a letter
                  rule: self.all(key, key.matches('^[a-z][-a-z0-9]{0,41}[a-z]$'))
                - message: a package's name must equal its key
                  rule: self.all(p, !has(self[p].name) || self[p].name in ['', p])
                - message: <package>-<version> must be at most 63 characters, as it is a label value
                  rule: self.all(p, !has(self[p].version) || size(p) + size(self[p].version) < 63)
                - message: dependsOn must name a package of this spec, with its exact version
                  rule: >-
                    self.all(p, !has(self[p].dependsOn) || self[p].dependsOn.all(d, d in self &&
                    (has(self[d].version) && self[d].version == self[p].dependsOn[d] ||
                    has(self[d].host) && self[p].dependsOn[d] in ['', '0.0.0'])))
              podNonInterruptLabels:
                description: "Pods that are never evicted: their node waits until they end. Empty selects none."
                properties:
                  matchExpressions:
                    description: Tests that must all pass.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values to compare with.
                          items:
                            pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                        rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                    maxItems: 128
                    type: array
                  matchLabels:
                    additionalProperties:
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be present, with these values.
                    maxProperties: 128
                    type: object
                    x-kubernetes-validations:
                    - message: is not a valid label key
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                    - message: a label has no value; write "" for an empty one
                      rule: self.all(key, type(self[key]) == string)
                type: object
              prePull:
                description: Pull the packages' images before a node is cordoned.
                type: boolean
              priority:
                default: 200
                description: On a node, rollouts run in order of priority, lowest first, and then of name.
                format: int64
                minimum: 1
                type: integer
              rebootTimeout:
                description: A node that is not back from a reboot by then has failed. Default 30m.
                pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                type: string
              runtimeRequired:
                default: false
                description: A node keeps the runtime-required taint until it is finished.
                type: boolean
              runtimeRequiredCordonAfter:
                default: false
                description: "With `runtimeRequired`: cordon the node as the taint goes."
                type: boolean
              schedule:
                description: When nodes may start.
                properties:
                  freezes:
                    description: Times in which no node starts, window or not.
                    items:
                      properties:
                        from:
                          description: Its start, in RFC 3339.
                          format: date-time
                          type: string
                        until:
                          description: Its end.
                          format: date-time
                          type: string
                      required:
                      - from
                      - until
                      type: object
                    type: array
                  timeZone:
                    description: An IANA zone such as `Europe/Berlin`. Default UTC.
                    type: string
                  windows:
                    description: Nodes start only inside a window; none means always.
                    items:
                      properties:
                        duration:
                          description: How long it stays open.
                          pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                          type: string
                        start:
                          description: A cron line of five fields, such as `0 21 * * FRI`.
                          type: string
                      required:
                      - start
                      - duration
                      type: object
                    type: array
                type: object
              sequencing:
                default: node
                description: >-
                  Later rollouts wait for this one on each `node`, or until `all` its nodes are
                  finished.
                enum:
                - node
                - all
                type: string
              serial:
                default: false
                description: Run one package at a time on each node.
                type: boolean
              updateConfig:
                description: A limit on selected nodes that are unavailable for any cause.
                properties:
                  controlPlaneFirst:
                    description: No other node starts until the selected control-plane nodes are finished.
                    type: boolean
                  failureDomain:
                    description: A node label; nodes of only one of its values are out at a time.
                    pattern: >-
                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                    type: string
                  keepTogether:
                    description: >-
                      A node label, such as that of a rack. Nodes with one value start together, if
                      the limit has room for them all.
                    pattern: >-
                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                    type: string
                  maxUnavailable:
                    description: "The same limit in Kubernetes' spelling: `2` or `\"25%\"`."
                    minimum: 1
                    pattern: ^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$
                    x-kubernetes-int-or-string: true
                  maxUnavailableValue:
                    description: The most nodes that may be unavailable.
                    format: int64
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  skipUnavailable:
                    description: >-
                      Complete without the nodes that are not Ready, ignored or cordoned, and take
                      them when they return.
                    type: boolean
                  usePercentage:
                    description: Read `maxUnavailableValue` as a percentage, rounded down, at least one node.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: set maxUnavailable or maxUnavailableValue, not both
                  rule: "!has(self.maxUnavailable) || !has(self.maxUnavailableValue)"
                - message: usePercentage needs a maxUnavailableValue from 1 to 100
                  rule: "!has(self.usePercentage) || !self.usePercentage || has(self.maxUnavailableValue) && self.maxUnavailableValue <= 100"
              verify:
                description: What a changed node must show before it is uncordoned.
                properties:
                  allocatable:
                    description: >-
                      Resources of which the node has at least as much as before, such as
                      `nvidia.com/gpu`.
                    items:
                      pattern: >-
                        ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                      type: string
                    type: array
                  daemonSets:
                    description: The node's DaemonSet pods that were Ready before the change are Ready again.
                    type: boolean
                  nodeConditions:
                    description: Conditions that the node has.
                    items:
                      properties:
                        status:
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          type: string
                      required:
                      - type
                      - status
                      type: object
                    type: array
                  timeout:
                    description: After this long the node has failed. Default 10m.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
            type: object
            x-kubernetes-validations:
            - message: interruptionBudget and deploymentPolicy are mutually exclusive
              rule: "!has(self.deploymentPolicy) || self.deploymentPolicy == '' || !has(self.interruptionBudget) || !has(self.interruptionBudget.percent) && !has(self.interruptionBudget.count)"
          status:
            default:
              observedGeneration: 0
            description: >-
              How far the rollout has come. Per-node maps are whole up to 250 nodes, and list
              only unfinished ones beyond.
            properties:
              awaitingApproval:
                description: The batch after which the rollout waits for `refit approve`.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              compartmentStatuses:
                additionalProperties:
                  properties:
                    batchState:
                      properties:
                        completedNodes:
                          format: int64
                          minimum: 0
                          type: integer
                        consecutiveFailures:
                          format: int64
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        currentBatch:
                          format: int64
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        failedNodes:
                          format: int64
                          minimum: 0
                          type: integer
                        lastBatchFailed:
                          type: boolean
                        lastBatchSize:
                          format: int64
                          minimum: 0
                          type: integer
                        shouldStop:
                          type: boolean
                      type: object
                    ceiling:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    completed:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    inProgress:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    matched:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    progressPercent:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                  type: object
                description: The progress of each compartment.
                type: object
              completeNodes:
                default: 0/0
                description: Complete nodes out of selected ones.
                type: string
              conditions:
                description: "`Ready` is true when every selected node is finished."
                items:
                  properties:
                    lastTransitionTime:
                      default: "1970-01-01T00:00:00Z"
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              configUpdates:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: For each package, the keys of its latest config change.
                type: object
              drift:
                additionalProperties:
                  type: string
                description: What differs, by node; the first 100.
                type: object
              driftedNodes:
                description: How many nodes have been found to differ from packages that they had finished.
                format: int64
                minimum: 0
                type: integer
              inheritedNodes:
                description: >-
                  Complete nodes that ran nothing, as upstream or an earlier rollout of this name
                  had done it.
                format: int64
                minimum: 0
                type: integer
              installedPackages:
                description: "`name|version` of the spec's packages that some node has. The update rules read it."
                items:
                  maxLength: 104
                  type: string
                maxItems: 100
                type: array
              nextWindow:
                description: When the schedule next lets a node start.
                type: string
              nodeBootIds:
                additionalProperties:
                  type: string
                description: Each node's boot ID.
                type: object
              nodeCounts:
                additionalProperties:
                  format: int64
                  minimum: 0
                  type: integer
                description: How many nodes have each status.
                type: object
              nodeOrderOffset:
                description: How many nodes have left `nodePriority`.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              nodePriority:
                additionalProperties:
                  type: string
                description: The unfinished members of the batch, and when each joined.
                type: object
              nodeState:
                additionalProperties:
                  additionalProperties:
                    description: One version of one package on one node.
                    properties:
                      containerSHA:
                        type: string
                      image:
                        default: ""
                        type: string
                      interruptPending:
                        description: The package's own interrupt has yet to run.
                        type: boolean
                      name:
                        type: string
                      restarts:
                        format: int64
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      stage:
                        enum:
                        - apply
                        - upgrade
                        - config
                        - interrupt
                        - post-interrupt
                        - uninstall
                        - uninstall-interrupt
                        type: string
                      state:
                        enum:
                        - complete
                        - in_progress
                        - skipped
                        - erroring
                        - unknown
                        type: string
                      version:
                        type: string
                    required:
                    - name
                    - version
                    - stage
                    - state
                    type: object
                  description: Entries by `name|version`.
                  type: object
                description: A copy of each node's state annotation.
                type: object
              nodeStatus:
                additionalProperties:
                  description: How a node stands in a rollout, or a rollout as a whole.
                  enum:
                  - complete
                  - in_progress
                  - blocked
                  - erroring
                  - waiting
                  - paused
                  - disabled
                  - unknown
                  type: string
                description: Each node's status.
                type: object
              nodesInProgress:
                default: 0
                description: Nodes that are in progress or erroring.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                description: The last generation that the operator has taken in.
                format: int64
                type: integer
              operatorNamespace:
                description: Where the package pods and the ledger are.
                type: string
              packageList:
                default: ""
                description: The packages, as `name:version`.
                type: string
              revision:
                description: A fingerprint of the packages.
                type: string
              rollback:
                description: Set while the spec names packages that have been rolled back.
                properties:
                  by:
                    description: Who asked for it, or `onFailure`.
                    type: string
                  finished:
                    description: Every node that the revision had touched is back.
                    type: boolean
                  message:
                    description: Why.
                    type: string
                  notUndone:
                    description: The packages that the revision added, and that cannot be uninstalled.
                    items:
                      type: string
                    type: array
                  packages:
                    description: "`name|version` of the packages that are served in its place. The update rules read it."
                    items:
                      maxLength: 104
                      type: string
                    maxItems: 200
                    type: array
                  revision:
                    description: The revision that has been rolled back.
                    type: string
                type: object
              run:
                description: The pass over the nodes that is under way, or was the last.
                properties:
                  cause:
                    description: "`create`, `edit`, `reset`, `repair`, `rollback` or `recovery`."
                    type: string
                  deletedNodes:
                    description: The first few finished nodes that were deleted before the gates had passed them.
                    items:
                      type: string
                    type: array
                  failedGate:
                    description: >-
                      What a gate was waiting for when `gates.timeout` ran out, which has stopped the
                      run.
                    type: string
                  id:
                    description: What an approval names.
                    type: string
                  outcomes:
                    additionalProperties:
                      format: int64
                      minimum: 0
                      type: integer
                    description: How many turns have ended in each way.
                    type: object
                type: object
              secondsPerNode:
                description: The measured time that a node takes.
                format: int64
                type: integer
              skippedNodes:
                description: Unfinished nodes that `skipUnavailable` passes over; the first 100.
                items:
                  type: string
                type: array
              status:
                description: The rollout as a whole.
                enum:
                - complete
                - in_progress
                - blocked
                - erroring
                - waiting
                - paused
                - disabled
                - unknown
                type: string
              unavailable:
                description: The limit on unavailable nodes, and who uses it up.
                properties:
                  count:
                    default: 0
                    format: int64
                    minimum: 0
                    type: integer
                  limit:
                    default: 0
                    format: int64
                    minimum: 0
                    type: integer
                  nodes:
                    description: The first few of them, each with its cause.
                    items:
                      type: string
                    type: array
                type: object
              waits:
                description: Why nodes are not moving.
                items:
                  properties:
                    compartment:
                      description: Set if the wait holds for every node of this compartment that has not started.
                      type: string
                    count:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    message:
                      type: string
                    nodes:
                      description: The first few of the nodes that wait.
                      items:
                        type: string
                      type: array
                    reason:
                      default: Batch
                      type: string
                    since:
                      default: "1970-01-01T00:00:00Z"
                      type: string
                  type: object
                type: array
              warnings:
                description: What may not be as intended.
                items:
                  type: string
                type: array
            type: object
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 53 characters, as it is part of annotation keys
          rule: size(self.metadata.name) <= 53
        - message: "a package with uninstall.enabled=true cannot be removed: set uninstall.apply=true first, and wait until it has left all nodes"
          rule: "!has(oldSelf.spec) || !has(oldSelf.spec.packages) || !oldSelf.spec.packages.exists(p, has(oldSelf.spec.packages[p].uninstall) && oldSelf.spec.packages[p].uninstall.enabled && !(has(self.spec) && has(self.spec.packages) && p in self.spec.packages) && has(oldSelf.status) && has(oldSelf.status.installedPackages) && (has(oldSelf.spec.packages[p].version) ? p + '|' + oldSelf.spec.packages[p].version : p + '|0.0.0') in oldSelf.status.installedPackages)"
        - message: "a package with uninstall.enabled=true cannot be downgraded: set uninstall.apply=true first, and wait until it has left all nodes"
          rule: "!has(oldSelf.spec) || !has(oldSelf.spec.packages) || !oldSelf.spec.packages.exists(p, has(oldSelf.spec.packages[p].uninstall) && oldSelf.spec.packages[p].uninstall.enabled && has(self.spec) && has(self.spec.packages) && p in self.spec.packages && has(oldSelf.spec.packages[p].version) && has(self.spec.packages[p].version) && (!oldSelf.spec.packages[p].uninstall.apply || has(oldSelf.status) && has(oldSelf.status.installedPackages) && (has(oldSelf.spec.packages[p].version) ? p + '|' + oldSelf.spec.packages[p].version : p + '|0.0.0') in oldSelf.status.installedPackages) && [(self.spec.packages[p].version.find('[0-9.]+') + '.0.0').split('.')].exists(a, [(oldSelf.spec.packages[p].version.find('[0-9.]+') + '.0.0').split('.')].exists(b, int(a[0]) != int(b[0]) ? int(a[0]) < int(b[0]) : int(a[1]) != int(b[1]) ? int(a[1]) < int(b[1]) : int(a[2]) != int(b[2]) ? int(a[2]) < int(b[2]) : self.spec.packages[p].version.contains('-') && (!oldSelf.spec.packages[p].version.contains('-') || size(self.spec.packages[p].version) <= size(oldSelf.spec.packages[p].version) && self.spec.packages[p].version < oldSelf.spec.packages[p].version))) && !(has(oldSelf.status) && has(oldSelf.status.rollback) && has(oldSelf.status.rollback.packages) && (p + '|' + self.spec.packages[p].version) in oldSelf.status.rollback.packages))"
        - message: a package's version cannot change while it is being uninstalled
          rule: "!has(oldSelf.spec) || !has(oldSelf.spec.packages) || !oldSelf.spec.packages.exists(p, has(oldSelf.spec.packages[p].uninstall) && oldSelf.spec.packages[p].uninstall.enabled && has(self.spec) && has(self.spec.packages) && p in self.spec.packages && has(oldSelf.spec.packages[p].version) && has(self.spec.packages[p].version) && oldSelf.spec.packages[p].uninstall.apply && has(oldSelf.status) && has(oldSelf.status.installedPackages) && (has(oldSelf.spec.packages[p].version) ? p + '|' + oldSelf.spec.packages[p].version : p + '|0.0.0') in oldSelf.status.installedPackages && self.spec.packages[p].version != oldSelf.spec.packages[p].version && has(self.spec.packages[p].uninstall) && self.spec.packages[p].uninstall.apply)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deploymentpolicies.skyhook.nvidia.com
spec:
  group: skyhook.nvidia.com
  names:
    kind: DeploymentPolicy
    listKind: DeploymentPolicyList
    plural: deploymentpolicies
    singular: deploymentpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Splits a rollout's nodes into compartments, each with its own budget and pace.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Splits a rollout's nodes into compartments, each with its own budget and pace.
            properties:
              compartments:
                description: Groups of nodes that advance on their own.
                items:
                  properties:
                    budget:
                      description: The ceiling of a batch.
                      properties:
                        count:
                          description: A number of nodes.
                          format: int64
                          maximum: 2147483647
                          minimum: 1
                          type: integer
                        percent:
                          description: A share of the compartment's nodes, rounded down, at least one.
                          format: int64
                          maximum: 100
                          minimum: 1
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of percent and count
                        rule: has(self.percent) != has(self.count)
                    name:
                      description: Unique within the policy.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: the compartment name __default__ is reserved
                        rule: self != '__default__'
                    selector:
                      description: Its nodes, among those that the rollout selects.
                      properties:
                        matchExpressions:
                          description: Tests that must all pass.
                          items:
                            description: A test of one label.
                            properties:
                              key:
                                description: The label's key.
                                pattern: >-
                                  ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values to compare with.
                                items:
                                  pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                              rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                          maxItems: 128
                          type: array
                        matchLabels:
                          additionalProperties:
                            nullable: true
                            pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that must all be present, with these values.
                          maxProperties: 128
                          type: object
                          x-kubernetes-validations:
                          - message: is not a valid label key
                            rule: >-
                              self.all(key,
                              key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                          - message: a label has no value; write "" for an empty one
                            rule: self.all(key, type(self[key]) == string)
                      type: object
                    strategy:
                      description: How batches grow; without one, each is as large as the ceiling.
                      properties:
                        exponential:
                          description: Batches grow by `growthFactor`.
                          properties:
                            batchThreshold:
                              default: 100
                              description: A batch fails if fewer than this percentage of its nodes succeed.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: Stop after this many failed batches in a row.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            growthFactor:
                              default: 2
                              description: What each batch is multiplied by.
                              format: int64
                              maximum: 2147483647
                              minimum: 2
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: From this percentage of progress on, failures neither slow nor stop the rollout.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        fixed:
                          description: Every batch has `initialBatch` nodes.
                          properties:
                            batchThreshold:
                              default: 100
                              description: A batch fails if fewer than this percentage of its nodes succeed.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: Stop after this many failed batches in a row.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: From this percentage of progress on, failures neither slow nor stop the rollout.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        linear:
                          description: Batches grow by `delta`.
                          properties:
                            batchThreshold:
                              default: 100
                              description: A batch fails if fewer than this percentage of its nodes succeed.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            delta:
                              default: 1
                              description: What each batch adds.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: Stop after this many failed batches in a row.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: From this percentage of progress on, failures neither slow nor stop the rollout.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of fixed, linear and exponential
                        rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                  required:
                  - name
                  - selector
                  - budget
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-validations:
                - message: compartment names must be unique
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                - message: two compartments have identical selectors
                  rule: self.all(a, self.exists_one(b, a.selector == b.selector))
              default:
                description: For nodes in no compartment.
                properties:
                  budget:
                    description: The ceiling of a batch.
                    properties:
                      count:
                        description: A number of nodes.
                        format: int64
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      percent:
                        description: A share of the compartment's nodes, rounded down, at least one.
                        format: int64
                        maximum: 100
                        minimum: 1
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of percent and count
                      rule: has(self.percent) != has(self.count)
                  strategy:
                    description: How batches grow.
                    properties:
                      exponential:
                        description: Batches grow by `growthFactor`.
                        properties:
                          batchThreshold:
                            default: 100
                            description: A batch fails if fewer than this percentage of its nodes succeed.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: Stop after this many failed batches in a row.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          growthFactor:
                            default: 2
                            description: What each batch is multiplied by.
                            format: int64
                            maximum: 2147483647
                            minimum: 2
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: From this percentage of progress on, failures neither slow nor stop the rollout.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      fixed:
                        description: Every batch has `initialBatch` nodes.
                        properties:
                          batchThreshold:
                            default: 100
                            description: A batch fails if fewer than this percentage of its nodes succeed.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: Stop after this many failed batches in a row.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: From this percentage of progress on, failures neither slow nor stop the rollout.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      linear:
                        description: Batches grow by `delta`.
                        properties:
                          batchThreshold:
                            default: 100
                            description: A batch fails if fewer than this percentage of its nodes succeed.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          delta:
                            default: 1
                            description: What each batch adds.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: Stop after this many failed batches in a row.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: From this percentage of progress on, failures neither slow nor stop the rollout.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of fixed, linear and exponential
                      rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                required:
                - budget
                - strategy
                type: object
              resetBatchStateOnCompletion:
                default: true
                description: Start from the first batch size again after completion and on a new version.
                type: boolean
            required:
            - default
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodewrights.nodewright.nvidia.com
spec:
  group: nodewright.nvidia.com
  names:
    kind: NodeWright
    listKind: NodeWrightList
    plural: nodewrights
    singular: nodewright
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodesInProgress
      name: Nodes In-Progress
      type: integer
    - jsonPath: .status.completeNodes
      name: Complete Nodes
      type: string
    - jsonPath: .status.packageList
      name: Packages
      type: string
    - jsonPath: .spec.deploymentPolicy
      name: Policy
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages to put on a set of nodes, and how to roll them out.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Packages to put on a set of nodes, and how to roll them out.
            properties:
              additionalTolerations:
                description: Taints that do not keep this rollout off a node.
                items:
                  description: Lets work run on nodes with a matching taint.
                  properties:
                    effect:
                      description: "`NoSchedule`, `PreferNoSchedule` or `NoExecute`; empty means any."
                      enum:
                      - ""
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      maxLength: 16
                      type: string
                    key:
                      description: The taint's key; empty means any key.
                      type: string
                    operator:
                      description: "`Equal` (the default), `Exists`, `Gt` (the taint's value is above `value`) or `Lt`."
                      enum:
                      - ""
                      - Equal
                      - Exists
                      - Gt
                      - Lt
                      maxLength: 16
                      type: string
                    tolerationSeconds:
                      description: How long a pod stays on a node with the `NoExecute` taint.
                      format: int64
                      type: integer
                    value:
                      description: What the taint's value is compared with; an integer for `Gt` and `Lt`.
                      maxLength: 63
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: Gt and Lt need an integer value such as 950
                    rule: "!has(self.operator) || !(self.operator in ['Gt', 'Lt']) || has(self.value) && self.value.matches('^(0|-?[1-9][0-9]{0,18})$')"
                  - message: value must be empty with operator Exists
                    rule: "!(has(self.operator) && self.operator == 'Exists') || !has(self.value) || self.value == ''"
                  - message: operator must be Exists when the key is empty
                    rule: >-
                      has(self.key) && self.key != '' || has(self.operator) && self.operator ==
                      'Exists'
                  - message: tolerationSeconds needs effect NoExecute
                    rule: "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'"
                maxItems: 256
                type: array
              autoTaintNewNodes:
                default: false
                description: "With `runtimeRequired`: put that taint on nodes that no rollout has seen."
                type: boolean
              deploymentPolicy:
                description: The name of a DeploymentPolicy that sizes the batches instead.
                type: string
              deploymentPolicyOptions:
                description: Overrides of that policy.
                properties:
                  resetBatchStateOnCompletion:
                    default: true
                    description: Start from the first batch size again after completion and on a new version.
                    type: boolean
                type: object
              drainConfig:
                description: How nodes are drained.
                properties:
                  deleteEmptyDirData:
                    description: Evict pods that have an `emptyDir`. Default true.
                    type: boolean
                  disableEviction:
                    description: Delete pods instead of evicting them, which passes over PodDisruptionBudgets.
                    type: boolean
                  force:
                    description: Evict pods that have no controller. Default true.
                    type: boolean
                  gracePeriod:
                    description: Replaces each pod's own grace period.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  ignoreDaemonSets:
                    description: Leave DaemonSet pods. Default true.
                    type: boolean
                  loadBalancerWait:
                    description: Exclude the node from external load balancers this long before evicting.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  onTimeout:
                    description: >-
                      With `Release`, a node that times out before any change is uncordoned, and
                      tried again last.
                    enum:
                    - Fail
                    - Release
                    type: string
                  placement:
                    description: >-
                      Nodes whose pods have nowhere to go are taken last (`Prefer`, the default), or
                      wait (`Require`).
                    enum:
                    - Prefer
                    - Require
                    - Ignore
                    type: string
                  rules:
                    description: What to do with certain pods. The first rule that matches a pod counts.
                    items:
                      properties:
                        action:
                          description: "`Evict` them, `Wait` for them to end, or `Leave` them on the node."
                          enum:
                          - Evict
                          - Wait
                          - Leave
                          type: string
                        namespaceSelector:
                          description: The labels of their namespaces; empty selects all.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                              maxItems: 128
                              type: array
                            matchLabels:
                              additionalProperties:
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these values.
                              maxProperties: 128
                              minProperties: 1
                              type: object
                              x-kubernetes-validations:
                              - message: is not a valid label key
                                rule: >-
                                  self.all(key,
                                  key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                              - message: a label has no value; write "" for an empty one
                                rule: self.all(key, type(self[key]) == string)
                          type: object
                        order:
                          description: They are evicted once the pods of lower orders are gone. Default 0.
                          format: int64
                          type: integer
                        podSelector:
                          description: The pods that the rule is for; empty selects all.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                              maxItems: 128
                              type: array
                            matchLabels:
                              additionalProperties:
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these values.
                              maxProperties: 128
                              minProperties: 1
                              type: object
                              x-kubernetes-validations:
                              - message: is not a valid label key
                                rule: >-
                                  self.all(key,
                                  key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                              - message: a label has no value; write "" for an empty one
                                rule: self.all(key, type(self[key]) == string)
                          type: object
                        timeout:
                          description: "With `Wait`: how long after the cordon they are evicted. Default never."
                          pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                          type: string
                      required:
                      - action
                      type: object
                      x-kubernetes-validations:
                      - message: only a rule with action Wait takes a timeout
                        rule: "!has(self.timeout) || self.action == 'Wait'"
                      - message: a rule with action Leave takes no order
                        rule: "!has(self.order) || self.action != 'Leave'"
                    maxItems: 32
                    type: array
                  steerPods:
                    description: Put a `PreferNoSchedule` taint on nodes still to do, so that pods move once.
                    type: boolean
                  surge:
                    description: Start the replacement of a one-replica Deployment before evicting it.
                    type: boolean
                  timeout:
                    description: After this long the node has failed, and evictions stop. Default none.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "onTimeout: Release needs a timeout"
                  rule: "!has(self.onTimeout) || self.onTimeout != 'Release' || has(self.timeout)"
              drift:
                description: Run the packages' checks again on finished nodes.
                properties:
                  checkEvery:
                    description: >-
                      How often each node is checked; at least 1s. The nodes' checks are spread over
                      this time.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  repair:
                    description: >-
                      Apply a package that differs again, with its interrupt, within the limits,
                      schedule and gates.
                    type: boolean
                required:
                - checkEvery
                type: object
                x-kubernetes-validations:
                - message: checkEvery must be at least 1s
                  rule: duration(self.checkEvery) >= duration('1s')
              gates:
                description: What must hold before more nodes start.
                properties:
                  approveAfterBatches:
                    description: Hold after these batches until `refit approve`.
                    items:
                      format: int64
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                    type: array
                  beforeFirstBatch:
                    description: "`prometheus` and `objects` hold the first batch too."
                    type: boolean
                  nodeConditions:
                    description: Conditions that every finished node must have.
                    items:
                      properties:
                        status:
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          type: string
                      required:
                      - type
                      - status
                      type: object
                    type: array
                  objects:
                    description: >-
                      Objects for which an expression must be true. A missing object or an error
                      holds too.
                    items:
                      properties:
                        apiVersion:
                          description: Such as `apps/v1`.
                          pattern: ^([a-z0-9][-.a-z0-9]*/)?v[a-z0-9]+$
                          type: string
                        expression:
                          description: In CEL, over the variable `object`.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        kind:
                          maxLength: 63
                          minLength: 1
                          type: string
                        labelSelector:
                          description: There must be at least one such object, and all must pass.
                          properties:
                            matchExpressions:
                              description: Tests that must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                              maxItems: 128
                              type: array
                            matchLabels:
                              additionalProperties:
                                nullable: true
                                pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these values.
                              maxProperties: 128
                              type: object
                              x-kubernetes-validations:
                              - message: is not a valid label key
                                rule: >-
                                  self.all(key,
                                  key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                              - message: a label has no value; write "" for an empty one
                                rule: self.all(key, type(self[key]) == string)
                          type: object
                        name:
                          description: Give this or `labelSelector`.
                          pattern: ^[A-Za-z0-9][-.:_A-Za-z0-9]*$
                          type: string
                        namespace:
                          description: >-
                            Needed with `name`, for a kind that has namespaces. With `labelSelector` the
                            default is all of them.
                          pattern: ^[A-Za-z0-9][-.:_A-Za-z0-9]*$
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - expression
                      type: object
                      x-kubernetes-validations:
                      - message: give either name or labelSelector
                        rule: has(self.name) != has(self.labelSelector)
                    maxItems: 32
                    type: array
                  prometheus:
                    description: Queries that must return nothing. An error or a warning holds too.
                    items:
                      properties:
                        bearerTokenSecretRef:
                          description: A bearer token.
                          properties:
                            key:
                              description: A key of that Secret.
                              type: string
                            name:
                              description: A Secret in the operator's namespace.
                              pattern: ^[a-z0-9][-.a-z0-9]*$
                              type: string
                          required:
                          - name
                          - key
                          type: object
                        caSecretRef:
                          description: The PEM certificate of the authority to trust.
                          properties:
                            key:
                              description: A key of that Secret.
                              type: string
                            name:
                              description: A Secret in the operator's namespace.
                              pattern: ^[a-z0-9][-.a-z0-9]*$
                              type: string
                          required:
                          - name
                          - key
                          type: object
                        query:
                          description: An instant query.
                          minLength: 1
                          type: string
                        url:
                          description: The server's base URL.
                          pattern: ^https?://\S+$
                          type: string
                      required:
                      - url
                      - query
                      type: object
                    type: array
                  soak:
                    description: Finished nodes stay Ready this long, unbroken.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  timeout:
                    description: >-
                      A health gate that holds this long after a batch has failed, and stops the
                      rollout. Default none.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              interruptionBudget:
                description: The size of a batch.
                properties:
                  count:
                    description: A number of nodes, at least one.
                    format: int64
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  percent:
                    description: A share of the selected nodes, rounded down, at least one.
                    format: int64
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set percent or count, not both
                  rule: "!has(self.percent) || !has(self.count)"
              nodeAffinity:
                description: Node affinity, ANDed with `nodeSelectors`.
                properties:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    description: A node with a higher total weight goes earlier.
                    items:
                      properties:
                        preference:
                          description: The nodes that gain it.
                          properties:
                            matchExpressions:
                              description: Tests of the node's labels, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    - Gt
                                    - Lt
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      maxLength: 63
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                                - message: Gt and Lt take an integer
                                  rule: "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) != 1 || self.values[0].matches('^[0-9]+$')"
                              maxItems: 64
                              type: array
                            matchFields:
                              description: Tests of `metadata.name`, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    enum:
                                    - metadata.name
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      type: string
                                    maxItems: 1
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        weight:
                          description: What a matching node gains.
                          format: int64
                          maximum: 100
                          minimum: 1
                          type: integer
                      required:
                      - weight
                      - preference
                      type: object
                    maxItems: 256
                    type: array
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: Only nodes that match are selected.
                    properties:
                      nodeSelectorTerms:
                        description: A node must match at least one term.
                        items:
                          properties:
                            matchExpressions:
                              description: Tests of the node's labels, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    - Gt
                                    - Lt
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      maxLength: 63
                                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                                  rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                                - message: Gt and Lt take an integer
                                  rule: "!(self.operator in ['Gt', 'Lt']) || !has(self.values) || size(self.values) != 1 || self.values[0].matches('^[0-9]+$')"
                              maxItems: 64
                              type: array
                            matchFields:
                              description: Tests of `metadata.name`, which must all pass.
                              items:
                                description: A test of one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    enum:
                                    - metadata.name
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                    enum:
                                    - In
                                    - NotIn
                                    type: string
                                  values:
                                    description: The values to compare with.
                                    items:
                                      type: string
                                    maxItems: 1
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        maxItems: 256
                        minItems: 1
                        type: array
                    required:
                    - nodeSelectorTerms
                    type: object
                type: object
              nodeSelectors:
                description: The nodes to change; empty selects all.
                properties:
                  matchExpressions:
                    description: Tests that must all pass.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values to compare with.
                          items:
                            pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                        rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                    maxItems: 128
                    type: array
                  matchLabels:
                    additionalProperties:
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be present, with these values.
                    maxProperties: 128
                    type: object
                    x-kubernetes-validations:
                    - message: is not a valid label key
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                    - message: a label has no value; write "" for an empty one
                      rule: self.all(key, type(self[key]) == string)
                type: object
              notifications:
                description: Where to report the start, holds, failures and completion.
                items:
                  properties:
                    format:
                      default: json
                      description: The shape of the message.
                      enum:
                      - json
                      - slack
                      type: string
                    secretRef:
                      description: The URL to post to.
                      properties:
                        key:
                          description: A key of that Secret.
                          type: string
                        name:
                          description: A Secret in the operator's namespace.
                          pattern: ^[a-z0-9][-.a-z0-9]*$
                          type: string
                      required:
                      - name
                      - key
                      type: object
                  required:
                  - secretRef
                  type: object
                type: array
              onFailure:
                description: With `Rollback`, a failed rollout puts back what its nodes had. Default `Hold`.
                enum:
                - Hold
                - Rollback
                type: string
              packages:
                additionalProperties:
                  properties:
                    agentImageOverride:
                      description: An agent image for this package alone.
                      type: string
                    configInterrupts:
                      additionalProperties:
                        properties:
                          services:
                            description: The systemd units that type `service` restarts.
                            items:
                              type: string
                            type: array
                          type:
                            description: |-
                              `reboot`; `service` restarts `services`; `restartAllServices` reloads sysctl settings; `noop` only drains;
                              `manual` drains, and waits for `refit release`.
                            enum:
                            - noop
                            - service
                            - restartAllServices
                            - reboot
                            - manual
                            type: string
                        required:
                        - type
                        type: object
                      description: What follows a change of the `configMap` keys that match a name or a glob.
                      maxProperties: 256
                      type: object
                    configMap:
                      additionalProperties:
                        type: string
                      description: Files for the package, by name.
                      maxProperties: 1024
                      type: object
                      x-kubernetes-validations:
                      - message: a configMap key is a file name of letters, digits, dashes, dots and underscores
                        rule: self.all(key, key.matches('^[.]?[-_a-zA-Z0-9][-._a-zA-Z0-9]{0,251}$'))
                    containerSHA:
                      description: Pull this digest instead of the tag.
                      pattern: ^(sha256:[0-9a-f]{64})?$
                      type: string
                    dependsOn:
                      additionalProperties:
                        maxLength: 60
                        type: string
                      description: >-
                        Packages of this rollout that finish first, with their versions; `""` will do
                        for a `host` package.
                      maxProperties: 100
                      type: object
                    env:
                      description: Variables for the steps, as in a container.
                      items:
                        properties:
                          name:
                            minLength: 1
                            type: string
                          value:
                            type: string
                          valueFrom:
                            description: As in a container; names are looked up in the operator's namespace.
                            properties:
                              configMapKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                type: object
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                properties:
                                  key:
                                    type: string
                                  optional:
                                    type: boolean
                                  path:
                                    type: string
                                  volumeName:
                                    type: string
                                required:
                                - key
                                - path
                                - volumeName
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    gracefulShutdown:
                      description: The termination grace period of the package's pods.
                      pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    host:
                      description: >-
                        Files, settings and scripts, which need no image. Any edit applies the package
                        again.
                      properties:
                        apply:
                          description: A script for `sh -e`, run after the above. It may run more than once.
                          type: string
                        check:
                          description: >-
                            A script that exits with 0 if the node is as it should be. It must change
                            nothing.
                          type: string
                        files:
                          description: >-
                            Each is replaced at once. What it replaced comes back when it leaves the list,
                            or on uninstall.
                          items:
                            properties:
                              content:
                                description: The file's whole text.
                                type: string
                              mode:
                                description: "In octal and in quotes, such as `\"0644\"`. Default: the mode that the file has, else 0644."
                                pattern: ^0?[0-7]{3,4}$
                                type: string
                              path:
                                description: An absolute path. Missing folders are made.
                                maxLength: 1024
                                pattern: ^(/([.]{0,2}[^/.\x00-\x1f]|[.]{3})[^/\x00-\x1f]*)+$
                                type: string
                            required:
                            - path
                            - content
                            type: object
                          maxItems: 256
                          type: array
                        modules:
                          description: Kernel modules, loaded now and at each boot.
                          items:
                            pattern: ^[A-Za-z0-9_][-A-Za-z0-9_]{0,62}$
                            type: string
                          maxItems: 256
                          type: array
                        sysctl:
                          additionalProperties:
                            pattern: ^[^\x00\n\r]*$
                            type: string
                          description: Kernel settings by name, set now and at each boot.
                          maxProperties: 256
                          type: object
                        undo:
                          description: A script that runs on uninstall, once the files and settings are back.
                          type: string
                      type: object
                    image:
                      description: The image's repository. Give this or `host`.
                      maxLength: 512
                      minLength: 1
                      pattern: ^\S+$
                      type: string
                      x-kubernetes-validations:
                      - message: image contains an inline digest; use containerSHA
                        rule: "!self.contains('@')"
                      - message: image contains an inline tag; version is the tag
                        rule: "!self.matches('^[^@]*:[^/@]*(@|$)')"
                    interrupt:
                      description: What follows an install, an upgrade or an uninstall. The node is drained first.
                      properties:
                        services:
                          description: The systemd units that type `service` restarts.
                          items:
                            type: string
                          type: array
                        type:
                          description: |-
                            `reboot`; `service` restarts `services`; `restartAllServices` reloads sysctl settings; `noop` only drains;
                            `manual` drains, and waits for `refit release`.
                          enum:
                          - noop
                          - service
                          - restartAllServices
                          - reboot
                          - manual
                          type: string
                      required:
                      - type
                      type: object
                    name:
                      description: If given, the same as the package's key.
                      maxLength: 43
                      type: string
                    resources:
                      description: "Requests and limits of the package's containers: all four or none."
                      properties:
                        cpuLimit:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          minimum: 0
                          pattern: ^[+]?([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                      type: object
                      x-kubernetes-validations:
                      - message: set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit, or none
                        rule: >-
                          (has(self.cpuRequest) && self.cpuRequest != 0 && self.cpuRequest != '0') &&
                          (has(self.cpuLimit) && self.cpuLimit != 0 && self.cpuLimit != '0') &&
                          (has(self.memoryRequest) && self.memoryRequest != 0 && self.memoryRequest != '0') &&
                          (has(self.memoryLimit) && self.memoryLimit != 0 && self.memoryLimit != '0') ||
                          !((has(self.cpuRequest) && self.cpuRequest != 0 && self.cpuRequest != '0') ||
                          (has(self.cpuLimit) && self.cpuLimit != 0 && self.cpuLimit != '0') || (has(self.memoryRequest)
                          && self.memoryRequest != 0 && self.memoryRequest != '0') || (has(self.memoryLimit)
                          && self.memoryLimit != 0 && self.memoryLimit != '0'))
                    skipIfChecksPass:
                      description: Run the checks first. A node that passes them gets no step, drain or interrupt.
                      type: boolean
                    stageTimeout:
                      description: The time allowed for one attempt at a stage; 0 means no limit.
                      pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    uninstall:
                      description: Whether and when the package is removed.
                      properties:
                        apply:
                          default: false
                          description: Uninstall it now.
                          type: boolean
                        enabled:
                          default: false
                          description: The package can be uninstalled, and is when the rollout is deleted.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - message: uninstall.apply requires uninstall.enabled
                        rule: self.enabled || !self.apply
                    version:
                      description: A version such as `1.2.3`; also the image's tag. A `host` package needs none.
                      maxLength: 60
                      pattern: >-
                        ^v?(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)([.](0|[1-9][0-9]*)(-[-.0-9A-Za-z]*[0-9A-Za-z])?)?)?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: a package needs image and version, or host
                    rule: has(self.host) || has(self.image) && has(self.version)
                  - message: a host package has no image, containerSHA, configMap or configInterrupts
                    rule: "!has(self.host) || !(has(self.image) || has(self.containerSHA) || has(self.configMap) && size(self.configMap) > 0)"
                  - message: each key of configInterrupts must be a key of configMap, or a glob with *
                    rule: "!has(self.configInterrupts) || self.configInterrupts.all(key, has(self.configMap) && (key in self.configMap || key.contains('*')))"
                description: "The packages, by name: 2 to 43 lower-case letters, digits and dashes, with a letter at each end."
                maxProperties: 100
                type: object
                x-kubernetes-validations:
                - message: >-
                    a package name has 2 to 43 lower-case letters, digits and dashes, and begins
                    and ends with a letter
                  rule: self.all(key, key.matches('^[a-z][-a-z0-9]{0,41}[a-z]$'))
                - message: a package's name must equal its key
                  rule: self.all(p, !has(self[p].name) || self[p].name in ['', p])
                - message: <package>-<version> must be at most 63 characters, as it is a label value
                  rule: self.all(p, !has(self[p].version) || size(p) + size(self[p].version) < 63)
                - message: dependsOn must name a package of this spec, with its exact version
                  rule: >-
                    self.all(p, !has(self[p].dependsOn) || self[p].dependsOn.all(d, d in self &&
                    (has(self[d].version) && self[d].version == self[p].dependsOn[d] ||
                    has(self[d].host) && self[p].dependsOn[d] in ['', '0.0.0'])))
              podNonInterruptLabels:
                description: "Pods that are never evicted: their node waits until they end. Empty selects none."
                properties:
                  matchExpressions:
                    description: Tests that must all pass.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values to compare with.
                          items:
                            pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                        rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                    maxItems: 128
                    type: array
                  matchLabels:
                    additionalProperties:
                      nullable: true
                      pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be present, with these values.
                    maxProperties: 128
                    type: object
                    x-kubernetes-validations:
                    - message: is not a valid label key
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                    - message: a label has no value; write "" for an empty one
                      rule: self.all(key, type(self[key]) == string)
                type: object
              prePull:
                description: Pull the packages' images before a node is cordoned.
                type: boolean
              priority:
                default: 200
                description: On a node, rollouts run in order of priority, lowest first, and then of name.
                format: int64
                minimum: 1
                type: integer
              rebootTimeout:
                description: A node that is not back from a reboot by then has failed. Default 30m.
                pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                type: string
              runtimeRequired:
                default: false
                description: A node keeps the runtime-required taint until it is finished.
                type: boolean
              runtimeRequiredCordonAfter:
                default: false
                description: "With `runtimeRequired`: cordon the node as the taint goes."
                type: boolean
              schedule:
                description: When nodes may start.
                properties:
                  freezes:
                    description: Times in which no node starts, window or not.
                    items:
                      properties:
                        from:
                          description: Its start, in RFC 3339.
                          format: date-time
                          type: string
                        until:
                          description: Its end.
                          format: date-time
                          type: string
                      required:
                      - from
                      - until
                      type: object
                    type: array
                  timeZone:
                    description: An IANA zone such as `Europe/Berlin`. Default UTC.
                    type: string
                  windows:
                    description: Nodes start only inside a window; none means always.
                    items:
                      properties:
                        duration:
                          description: How long it stays open.
                          pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                          type: string
                        start:
                          description: A cron line of five fields, such as `0 21 * * FRI`.
                          type: string
                      required:
                      - start
                      - duration
                      type: object
                    type: array
                type: object
              sequencing:
                default: node
                description: >-
                  Later rollouts wait for this one on each `node`, or until `all` its nodes are
                  finished.
                enum:
                - node
                - all
                type: string
              serial:
                default: false
                description: Run one package at a time on each node.
                type: boolean
              updateConfig:
                description: A limit on selected nodes that are unavailable for any cause.
                properties:
                  controlPlaneFirst:
                    description: No other node starts until the selected control-plane nodes are finished.
                    type: boolean
                  failureDomain:
                    description: A node label; nodes of only one of its values are out at a time.
                    pattern: >-
                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                    type: string
                  keepTogether:
                    description: >-
                      A node label, such as that of a rack. Nodes with one value start together, if
                      the limit has room for them all.
                    pattern: >-
                      ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                    type: string
                  maxUnavailable:
                    description: "The same limit in Kubernetes' spelling: `2` or `\"25%\"`."
                    minimum: 1
                    pattern: ^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$
                    x-kubernetes-int-or-string: true
                  maxUnavailableValue:
                    description: The most nodes that may be unavailable.
                    format: int64
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  skipUnavailable:
                    description: >-
                      Complete without the nodes that are not Ready, ignored or cordoned, and take
                      them when they return.
                    type: boolean
                  usePercentage:
                    description: Read `maxUnavailableValue` as a percentage, rounded down, at least one node.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: set maxUnavailable or maxUnavailableValue, not both
                  rule: "!has(self.maxUnavailable) || !has(self.maxUnavailableValue)"
                - message: usePercentage needs a maxUnavailableValue from 1 to 100
                  rule: "!has(self.usePercentage) || !self.usePercentage || has(self.maxUnavailableValue) && self.maxUnavailableValue <= 100"
              verify:
                description: What a changed node must show before it is uncordoned.
                properties:
                  allocatable:
                    description: >-
                      Resources of which the node has at least as much as before, such as
                      `nvidia.com/gpu`.
                    items:
                      pattern: >-
                        ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                      type: string
                    type: array
                  daemonSets:
                    description: The node's DaemonSet pods that were Ready before the change are Ready again.
                    type: boolean
                  nodeConditions:
                    description: Conditions that the node has.
                    items:
                      properties:
                        status:
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          type: string
                      required:
                      - type
                      - status
                      type: object
                    type: array
                  timeout:
                    description: After this long the node has failed. Default 10m.
                    pattern: ^(0|(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
            type: object
            x-kubernetes-validations:
            - message: interruptionBudget and deploymentPolicy are mutually exclusive
              rule: "!has(self.deploymentPolicy) || self.deploymentPolicy == '' || !has(self.interruptionBudget) || !has(self.interruptionBudget.percent) && !has(self.interruptionBudget.count)"
          status:
            default:
              observedGeneration: 0
            description: >-
              How far the rollout has come. Per-node maps are whole up to 250 nodes, and list
              only unfinished ones beyond.
            properties:
              awaitingApproval:
                description: The batch after which the rollout waits for `refit approve`.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              compartmentStatuses:
                additionalProperties:
                  properties:
                    batchState:
                      properties:
                        completedNodes:
                          format: int64
                          minimum: 0
                          type: integer
                        consecutiveFailures:
                          format: int64
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        currentBatch:
                          format: int64
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        failedNodes:
                          format: int64
                          minimum: 0
                          type: integer
                        lastBatchFailed:
                          type: boolean
                        lastBatchSize:
                          format: int64
                          minimum: 0
                          type: integer
                        shouldStop:
                          type: boolean
                      type: object
                    ceiling:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    completed:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    inProgress:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    matched:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    progressPercent:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                  type: object
                description: The progress of each compartment.
                type: object
              completeNodes:
                default: 0/0
                description: Complete nodes out of selected ones.
                type: string
              conditions:
                description: "`Ready` is true when every selected node is finished."
                items:
                  properties:
                    lastTransitionTime:
                      default: "1970-01-01T00:00:00Z"
                      type: string
                    message:
                      default: ""
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      default: ""
                      type: string
                    status:
                      default: ""
                      type: string
                    type:
                      default: ""
                      type: string
                  type: object
                type: array
              configUpdates:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: For each package, the keys of its latest config change.
                type: object
              drift:
                additionalProperties:
                  type: string
                description: What differs, by node; the first 100.
                type: object
              driftedNodes:
                description: How many nodes have been found to differ from packages that they had finished.
                format: int64
                minimum: 0
                type: integer
              inheritedNodes:
                description: >-
                  Complete nodes that ran nothing, as upstream or an earlier rollout of this name
                  had done it.
                format: int64
                minimum: 0
                type: integer
              installedPackages:
                description: "`name|version` of the spec's packages that some node has. The update rules read it."
                items:
                  maxLength: 104
                  type: string
                maxItems: 100
                type: array
              nextWindow:
                description: When the schedule next lets a node start.
                type: string
              nodeBootIds:
                additionalProperties:
                  type: string
                description: Each node's boot ID.
                type: object
              nodeCounts:
                additionalProperties:
                  format: int64
                  minimum: 0
                  type: integer
                description: How many nodes have each status.
                type: object
              nodeOrderOffset:
                description: How many nodes have left `nodePriority`.
                format: int64
                maximum: 2147483647
                minimum: 0
                type: integer
              nodePriority:
                additionalProperties:
                  type: string
                description: The unfinished members of the batch, and when each joined.
                type: object
              nodeState:
                additionalProperties:
                  additionalProperties:
                    description: One version of one package on one node.
                    properties:
                      containerSHA:
                        type: string
                      image:
                        default: ""
                        type: string
                      interruptPending:
                        description: The package's own interrupt has yet to run.
                        type: boolean
                      name:
                        type: string
                      restarts:
                        format: int64
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      stage:
                        enum:
                        - apply
                        - upgrade
                        - config
                        - interrupt
                        - post-interrupt
                        - uninstall
                        - uninstall-interrupt
                        type: string
                      state:
                        enum:
                        - complete
                        - in_progress
                        - skipped
                        - erroring
                        - unknown
                        type: string
                      version:
                        type: string
                    required:
                    - name
                    - version
                    - stage
                    - state
                    type: object
                  description: Entries by `name|version`.
                  type: object
                description: A copy of each node's state annotation.
                type: object
              nodeStatus:
                additionalProperties:
                  description: How a node stands in a rollout, or a rollout as a whole.
                  enum:
                  - complete
                  - in_progress
                  - blocked
                  - erroring
                  - waiting
                  - paused
                  - disabled
                  - unknown
                  type: string
                description: Each node's status.
                type: object
              nodesInProgress:
                default: 0
                description: Nodes that are in progress or erroring.
                format: int64
                minimum: 0
                type: integer
              observedGeneration:
                description: The last generation that the operator has taken in.
                format: int64
                type: integer
              operatorNamespace:
                description: Where the package pods and the ledger are.
                type: string
              packageList:
                default: ""
                description: The packages, as `name:version`.
                type: string
              revision:
                description: A fingerprint of the packages.
                type: string
              rollback:
                description: Set while the spec names packages that have been rolled back.
                properties:
                  by:
                    description: Who asked for it, or `onFailure`.
                    type: string
                  finished:
                    description: Every node that the revision had touched is back.
                    type: boolean
                  message:
                    description: Why.
                    type: string
                  notUndone:
                    description: The packages that the revision added, and that cannot be uninstalled.
                    items:
                      type: string
                    type: array
                  packages:
                    description: "`name|version` of the packages that are served in its place. The update rules read it."
                    items:
                      maxLength: 104
                      type: string
                    maxItems: 200
                    type: array
                  revision:
                    description: The revision that has been rolled back.
                    type: string
                type: object
              run:
                description: The pass over the nodes that is under way, or was the last.
                properties:
                  cause:
                    description: "`create`, `edit`, `reset`, `repair`, `rollback` or `recovery`."
                    type: string
                  deletedNodes:
                    description: The first few finished nodes that were deleted before the gates had passed them.
                    items:
                      type: string
                    type: array
                  failedGate:
                    description: >-
                      What a gate was waiting for when `gates.timeout` ran out, which has stopped the
                      run.
                    type: string
                  id:
                    description: What an approval names.
                    type: string
                  outcomes:
                    additionalProperties:
                      format: int64
                      minimum: 0
                      type: integer
                    description: How many turns have ended in each way.
                    type: object
                type: object
              secondsPerNode:
                description: The measured time that a node takes.
                format: int64
                type: integer
              skippedNodes:
                description: Unfinished nodes that `skipUnavailable` passes over; the first 100.
                items:
                  type: string
                type: array
              status:
                description: The rollout as a whole.
                enum:
                - complete
                - in_progress
                - blocked
                - erroring
                - waiting
                - paused
                - disabled
                - unknown
                type: string
              unavailable:
                description: The limit on unavailable nodes, and who uses it up.
                properties:
                  count:
                    default: 0
                    format: int64
                    minimum: 0
                    type: integer
                  limit:
                    default: 0
                    format: int64
                    minimum: 0
                    type: integer
                  nodes:
                    description: The first few of them, each with its cause.
                    items:
                      type: string
                    type: array
                type: object
              waits:
                description: Why nodes are not moving.
                items:
                  properties:
                    compartment:
                      description: Set if the wait holds for every node of this compartment that has not started.
                      type: string
                    count:
                      default: 0
                      format: int64
                      minimum: 0
                      type: integer
                    message:
                      type: string
                    nodes:
                      description: The first few of the nodes that wait.
                      items:
                        type: string
                      type: array
                    reason:
                      default: Batch
                      type: string
                    since:
                      default: "1970-01-01T00:00:00Z"
                      type: string
                  type: object
                type: array
              warnings:
                description: What may not be as intended.
                items:
                  type: string
                type: array
            type: object
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 53 characters, as it is part of annotation keys
          rule: size(self.metadata.name) <= 53
        - message: "a package with uninstall.enabled=true cannot be removed: set uninstall.apply=true first, and wait until it has left all nodes"
          rule: "!has(oldSelf.spec) || !has(oldSelf.spec.packages) || !oldSelf.spec.packages.exists(p, has(oldSelf.spec.packages[p].uninstall) && oldSelf.spec.packages[p].uninstall.enabled && !(has(self.spec) && has(self.spec.packages) && p in self.spec.packages) && has(oldSelf.status) && has(oldSelf.status.installedPackages) && (has(oldSelf.spec.packages[p].version) ? p + '|' + oldSelf.spec.packages[p].version : p + '|0.0.0') in oldSelf.status.installedPackages)"
        - message: "a package with uninstall.enabled=true cannot be downgraded: set uninstall.apply=true first, and wait until it has left all nodes"
          rule: "!has(oldSelf.spec) || !has(oldSelf.spec.packages) || !oldSelf.spec.packages.exists(p, has(oldSelf.spec.packages[p].uninstall) && oldSelf.spec.packages[p].uninstall.enabled && has(self.spec) && has(self.spec.packages) && p in self.spec.packages && has(oldSelf.spec.packages[p].version) && has(self.spec.packages[p].version) && (!oldSelf.spec.packages[p].uninstall.apply || has(oldSelf.status) && has(oldSelf.status.installedPackages) && (has(oldSelf.spec.packages[p].version) ? p + '|' + oldSelf.spec.packages[p].version : p + '|0.0.0') in oldSelf.status.installedPackages) && [(self.spec.packages[p].version.find('[0-9.]+') + '.0.0').split('.')].exists(a, [(oldSelf.spec.packages[p].version.find('[0-9.]+') + '.0.0').split('.')].exists(b, int(a[0]) != int(b[0]) ? int(a[0]) < int(b[0]) : int(a[1]) != int(b[1]) ? int(a[1]) < int(b[1]) : int(a[2]) != int(b[2]) ? int(a[2]) < int(b[2]) : self.spec.packages[p].version.contains('-') && (!oldSelf.spec.packages[p].version.contains('-') || size(self.spec.packages[p].version) <= size(oldSelf.spec.packages[p].version) && self.spec.packages[p].version < oldSelf.spec.packages[p].version))) && !(has(oldSelf.status) && has(oldSelf.status.rollback) && has(oldSelf.status.rollback.packages) && (p + '|' + self.spec.packages[p].version) in oldSelf.status.rollback.packages))"
        - message: a package's version cannot change while it is being uninstalled
          rule: "!has(oldSelf.spec) || !has(oldSelf.spec.packages) || !oldSelf.spec.packages.exists(p, has(oldSelf.spec.packages[p].uninstall) && oldSelf.spec.packages[p].uninstall.enabled && has(self.spec) && has(self.spec.packages) && p in self.spec.packages && has(oldSelf.spec.packages[p].version) && has(self.spec.packages[p].version) && oldSelf.spec.packages[p].uninstall.apply && has(oldSelf.status) && has(oldSelf.status.installedPackages) && (has(oldSelf.spec.packages[p].version) ? p + '|' + oldSelf.spec.packages[p].version : p + '|0.0.0') in oldSelf.status.installedPackages && self.spec.packages[p].version != oldSelf.spec.packages[p].version && has(self.spec.packages[p].uninstall) && self.spec.packages[p].uninstall.apply)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deploymentpolicies.nodewright.nvidia.com
spec:
  group: nodewright.nvidia.com
  names:
    kind: DeploymentPolicy
    listKind: DeploymentPolicyList
    plural: deploymentpolicies
    singular: deploymentpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Splits a rollout's nodes into compartments, each with its own budget and pace.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Splits a rollout's nodes into compartments, each with its own budget and pace.
            properties:
              compartments:
                description: Groups of nodes that advance on their own.
                items:
                  properties:
                    budget:
                      description: The ceiling of a batch.
                      properties:
                        count:
                          description: A number of nodes.
                          format: int64
                          maximum: 2147483647
                          minimum: 1
                          type: integer
                        percent:
                          description: A share of the compartment's nodes, rounded down, at least one.
                          format: int64
                          maximum: 100
                          minimum: 1
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of percent and count
                        rule: has(self.percent) != has(self.count)
                    name:
                      description: Unique within the policy.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: the compartment name __default__ is reserved
                        rule: self != '__default__'
                    selector:
                      description: Its nodes, among those that the rollout selects.
                      properties:
                        matchExpressions:
                          description: Tests that must all pass.
                          items:
                            description: A test of one label.
                            properties:
                              key:
                                description: The label's key.
                                pattern: >-
                                  ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`; in node affinity also `Gt` or `Lt`."
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values to compare with.
                                items:
                                  pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, Exists and DoesNotExist take none, Gt and Lt take one
                              rule: "self.operator in ['Exists', 'DoesNotExist'] ? !has(self.values) || size(self.values) == 0 : has(self.values) && (self.operator in ['In', 'NotIn'] ? size(self.values) > 0 : size(self.values) == 1)"
                          maxItems: 128
                          type: array
                        matchLabels:
                          additionalProperties:
                            nullable: true
                            pattern: ^([A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that must all be present, with these values.
                          maxProperties: 128
                          type: object
                          x-kubernetes-validations:
                          - message: is not a valid label key
                            rule: >-
                              self.all(key,
                              key.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-._A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                          - message: a label has no value; write "" for an empty one
                            rule: self.all(key, type(self[key]) == string)
                      type: object
                    strategy:
                      description: How batches grow; without one, each is as large as the ceiling.
                      properties:
                        exponential:
                          description: Batches grow by `growthFactor`.
                          properties:
                            batchThreshold:
                              default: 100
                              description: A batch fails if fewer than this percentage of its nodes succeed.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: Stop after this many failed batches in a row.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            growthFactor:
                              default: 2
                              description: What each batch is multiplied by.
                              format: int64
                              maximum: 2147483647
                              minimum: 2
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: From this percentage of progress on, failures neither slow nor stop the rollout.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        fixed:
                          description: Every batch has `initialBatch` nodes.
                          properties:
                            batchThreshold:
                              default: 100
                              description: A batch fails if fewer than this percentage of its nodes succeed.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: Stop after this many failed batches in a row.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: From this percentage of progress on, failures neither slow nor stop the rollout.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        linear:
                          description: Batches grow by `delta`.
                          properties:
                            batchThreshold:
                              default: 100
                              description: A batch fails if fewer than this percentage of its nodes succeed.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            delta:
                              default: 1
                              description: What each batch adds.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: Stop after this many failed batches in a row.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              maximum: 2147483647
                              minimum: 1
                              type: integer
                            safetyLimit:
                              default: 50
                              description: From this percentage of progress on, failures neither slow nor stop the rollout.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of fixed, linear and exponential
                        rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                  required:
                  - name
                  - selector
                  - budget
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-validations:
                - message: compartment names must be unique
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                - message: two compartments have identical selectors
                  rule: self.all(a, self.exists_one(b, a.selector == b.selector))
              default:
                description: For nodes in no compartment.
                properties:
                  budget:
                    description: The ceiling of a batch.
                    properties:
                      count:
                        description: A number of nodes.
                        format: int64
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      percent:
                        description: A share of the compartment's nodes, rounded down, at least one.
                        format: int64
                        maximum: 100
                        minimum: 1
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of percent and count
                      rule: has(self.percent) != has(self.count)
                  strategy:
                    description: How batches grow.
                    properties:
                      exponential:
                        description: Batches grow by `growthFactor`.
                        properties:
                          batchThreshold:
                            default: 100
                            description: A batch fails if fewer than this percentage of its nodes succeed.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: Stop after this many failed batches in a row.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          growthFactor:
                            default: 2
                            description: What each batch is multiplied by.
                            format: int64
                            maximum: 2147483647
                            minimum: 2
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: From this percentage of progress on, failures neither slow nor stop the rollout.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      fixed:
                        description: Every batch has `initialBatch` nodes.
                        properties:
                          batchThreshold:
                            default: 100
                            description: A batch fails if fewer than this percentage of its nodes succeed.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: Stop after this many failed batches in a row.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: From this percentage of progress on, failures neither slow nor stop the rollout.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      linear:
                        description: Batches grow by `delta`.
                        properties:
                          batchThreshold:
                            default: 100
                            description: A batch fails if fewer than this percentage of its nodes succeed.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          delta:
                            default: 1
                            description: What each batch adds.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: Stop after this many failed batches in a row.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                          safetyLimit:
                            default: 50
                            description: From this percentage of progress on, failures neither slow nor stop the rollout.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of fixed, linear and exponential
                      rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                required:
                - budget
                - strategy
                type: object
              resetBatchStateOnCompletion:
                default: true
                description: Start from the first batch size again after completion and on a new version.
                type: boolean
            required:
            - default
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
