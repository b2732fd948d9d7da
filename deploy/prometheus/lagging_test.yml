rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the lag grows
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 0+5000x40
    alert_rule_test:
      - {alertname: TercetLagging, eval_time: 10m, exp_alerts: []}
      - alertname: TercetLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: tercet, instance: a, severity: warning}
            exp_annotations: &annotations
              summary: A worker is behind, and will still be in an hour.
              runbook: docs/runbook.md#tercetlagging
              page: http://127.0.0.1:8050/

  - name: the lag stays
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 50000x40
    alert_rule_test:
      - alertname: TercetLagging
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: tercet, instance: a, severity: warning}
            exp_annotations: *annotations

  - name: a backfill that ends within the hour
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 5000000-100000x50
    alert_rule_test:
      - {alertname: TercetLagging, eval_time: 25m, exp_alerts: []}
      - {alertname: TercetLagging, eval_time: 45m, exp_alerts: []}

  - name: a small lag
    interval: 1m
    input_series:
      - series: tercet_lag_messages{job="tercet",instance="a"}
        values: 2000x40
    alert_rule_test:
      - {alertname: TercetLagging, eval_time: 40m, exp_alerts: []}
