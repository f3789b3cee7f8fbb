# Prometheus rules for the metrics of the prometheus reporter, and of nodebootctl controller.
groups:
  - name: nodeboot
    rules:
      - alert: NodebootFailed
        expr: nodeboot_failure unless on (instance) nodeboot_retry_timestamp_seconds
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has failed with {{ $labels.reason }}, and does not try again"
      - alert: NodebootManyFailed
        expr: avg(nodeboot_state{state="failed"}) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes have failed"
      - alert: NodebootUpdateFailed
        expr: nodeboot_update_state{state="failed"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has an update that has failed, and that was not rolled back"
      - alert: NodebootUpdateRolledBack
        expr: count(nodeboot_update_state{state="rolled-back"} == 1) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} nodes have rolled their last update back"
      - alert: NodebootTimerStopped
        expr: time() - nodeboot_last_tick_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had no tick for {{ $value | humanizeDuration }}, so it takes no update"
      - alert: NodebootNodesNotAdmitted
        expr: min(nodeboot_controller_nodes{stage="due"}) > 0 and sum(increase(nodeboot_controller_admissions_total[10m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} Nodes have bootstrapped, and the controller admits none"
