rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: ticks wait and commits have stopped
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 40x20
      - series: tercet_last_commit_timestamp_seconds{job="tercet",instance="a"}
        values: 0+60x5 300x15
    alert_rule_test:
      - {alertname: TercetStalled, eval_time: 10m, exp_alerts: []}
      - alertname: TercetStalled
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: tercet, instance: a, severity: critical}
            exp_annotations: &annotations
              summary: Ticks are waiting, and a worker commits nothing.
              runbook: docs/runbook.md#tercetstalled
              page: http://127.0.0.1:8050/

  - name: a quiet topic
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 0x60
      - series: tercet_last_commit_timestamp_seconds{job="tercet",instance="a"}
        values: 0x60
    alert_rule_test:
      - {alertname: TercetStalled, eval_time: 60m, exp_alerts: []}

  - name: the first ticks after a quiet hour
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 0x59 500 0
      - series: tercet_last_commit_timestamp_seconds{job="tercet",instance="a"}
        values: 0x60 3630
    alert_rule_test:
      - {alertname: TercetStalled, eval_time: 60m, exp_alerts: []}
      - {alertname: TercetStalled, eval_time: 61m, exp_alerts: []}

  - name: a backlog that is being worked off
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 9000-100x30
      - series: tercet_last_commit_timestamp_seconds{job="tercet",instance="a"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: TercetStalled, eval_time: 30m, exp_alerts: []}
