# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'nodeboot_failure{instance="a", reason="ScriptFailed"}', values: 1x20}
      - {series: 'nodeboot_failure{instance="b", reason="ScriptFailed"}', values: 1x20}
      - {series: 'nodeboot_retry_timestamp_seconds{instance="b"}', values: 1x20}
      - {series: 'nodeboot_last_tick_timestamp_seconds{instance="a"}', values: 0x20}
      - {series: 'nodeboot_last_tick_timestamp_seconds{instance="b"}', values: 0+60x20}
      - {series: 'nodeboot_controller_nodes{stage="due"}', values: 3x20}
      - {series: nodeboot_controller_admissions_total, values: 7x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: NodebootFailed
        exp_alerts:
          - exp_labels: {instance: a, reason: ScriptFailed, severity: warning}
            exp_annotations: {summary: "a has failed with ScriptFailed, and does not try again"}
      - eval_time: 20m
        alertname: NodebootTimerStopped
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has had no tick for 20m 0s, so it takes no update"}
      - eval_time: 20m
        alertname: NodebootNodesNotAdmitted
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "3 Nodes have bootstrapped, and the controller admits none"}
