rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: every worker is down
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="a"}
        values: 1 0x20
      - series: up{job="tercet",instance="b"}
        values: 1 0x20
      - series: up{job="tercet-other",instance="a"}
        values: 1x21
    alert_rule_test:
      - {alertname: TercetNoWorkers, eval_time: 4m, exp_alerts: []}
      - alertname: TercetNoWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: tercet, severity: critical}
            exp_annotations: &annotations
              summary: No worker answers.
              runbook: docs/runbook.md#tercetnoworkers
              page: http://127.0.0.1:8050/

  - name: every worker has left service discovery
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="a"}
        values: 1 1 stale
    alert_rule_test:
      - {alertname: TercetNoWorkers, eval_time: 4m, exp_alerts: []}
      - alertname: TercetNoWorkers
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: *annotations

  - name: one is left
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="a"}
        values: 0x20
      - series: up{job="tercet",instance="b"}
        values: 1x20
    alert_rule_test:
      - {alertname: TercetNoWorkers, eval_time: 20m, exp_alerts: []}

  - name: only a relay answers
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="a"}
        values: 0x10
      - series: up{job="tercet",instance="r",role="relay"}
        values: 1x10
    alert_rule_test:
      - alertname: TercetNoWorkers
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tercet, severity: critical}
            exp_annotations: *annotations
