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
        expr: refit_waiting_nodes{reason=~"DisruptionBudget|MultipleDisruptionBudgets|EvictionRefused|PodStuck|DrainReleased|UnmanagedPod|EmptyDirData"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Drains of rollout {{ $labels.rollout }} are held by {{ $labels.reason }}"
      - alert: RefitNotActing
        expr: absent(refit_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of the operator is acting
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
