groups:
  - name: refit
    rules:
      - alert: RefitNodesFailing
        expr: nodewright_node_status_count{status="erroring"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.nodewright_name }} fails on {{ $value }} nodes; see refit status"
      - alert: RefitRolloutStopped
        expr: nodewright_rollout_should_stop == 1
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.nodewright_name }} has stopped in compartment {{ $labels.compartment_name }}"
      - alert: RefitDrainBlocked
        expr: refit_waiting_nodes{reason=~"DisruptionBudget|MultipleDisruptionBudgets|EvictionRefused|PodStuck|DrainReleased|UnmanagedPod|EmptyDirData|NoPlacement|LocalVolume"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Drains of rollout {{ $labels.rollout }} are held by {{ $labels.reason }}"
      - alert: RefitNeedsRepair
        expr: refit_waiting_nodes{reason=~"NodeLost|StageFailed|ImagePullFailed|RebootTimeout|DrainTimeout|VerificationFailed|CheckFailed|DriftPersists|NodeStateMalformed|RequestRefused|RollbackFailed"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.rollout }} has nodes with {{ $labels.reason }}; see refit why"
      - alert: RefitNeedsEdit
        expr: refit_waiting_nodes{reason=~"InvalidSpec|DeploymentPolicyNotFound|DependencyUninstalled|PackageDoesNotFit|TaintNotTolerated|UnsupportedOS|RolledBack"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.rollout }} cannot go on as it is written: {{ $labels.reason }}"
      - alert: RefitNeedsDecision
        expr: refit_waiting_nodes{reason=~"ApprovalRequired|RolloutStopped|NodeDeleted"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.rollout }} waits for a person: {{ $labels.reason }}"
      - alert: RefitHeldByHealth
        expr: refit_waiting_nodes{reason=~"PrometheusGate|ObjectGate|NodeConditionGate|MaxUnavailable|NodeNotReady|NodeCordoned"} > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.rollout }} has been held by {{ $labels.reason }} for hours"
      - alert: RefitTurnSlow
        expr: refit_waiting_nodes{reason=~"PodPending|StageRunning|PullingImages|Rebooting|Verifying|Surge|PodsTerminating|VolumeDetach|LoadBalancerWait|OtherPackages|Checking|StaleView"} > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.rollout }} has had nodes in {{ $labels.reason }} for two hours without a break"
      - alert: RefitLongWait
        expr: refit_waiting_nodes{reason=~"NonInterruptPod|DrainRule|Soak|ControlPlane|AwaitingRelease"} > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.rollout }} has waited for {{ $labels.reason }} for a day"
      - alert: RefitRolledBack
        expr: refit_rolled_back == 1
        labels: {severity: warning}
        annotations:
          summary: "The packages of rollout {{ $labels.rollout }} have been rolled back; see refit history"
      - alert: RefitDrift
        expr: refit_waiting_nodes{reason=~"Drifted"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes differ from rollout {{ $labels.rollout }}; see refit status"
      - alert: RefitDriftNotRepaired
        expr: refit_drifted_nodes > 0
        for: 192h
        labels: {severity: warning}
        annotations:
          summary: "Rollout {{ $labels.rollout }} has had nodes that differ for eight days without a break"
      - alert: RefitNotActing
        expr: absent(refit_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of the operator is acting, or Prometheus does not scrape it (see monitoring.serviceMonitor)
      - alert: RefitUnableToAct
        expr: refit_unable_to_act == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The operator cannot act, because of the {{ $labels.subject }}; see its log"
      - alert: RefitApiErrors
        expr: sum(rate(refit_api_errors_total{code!~"404|409|429"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator's requests to the API server keep failing
