rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: it exits every few minutes
    interval: 1m
    input_series:
      - series: process_start_time_seconds{job="tercet",instance="a"}
        values: 0 0 _ 170 170 _ 350 350 _ 530 530 _ 710x40
    alert_rule_test:
      - {alertname: TercetWorkerRestarting, eval_time: 10m, exp_alerts: []}
      - alertname: TercetWorkerRestarting
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: tercet, instance: a, severity: critical}
            exp_annotations: &annotations
              summary: A worker keeps exiting and starting again.
              runbook: docs/runbook.md#tercetworkerrestarting
              page: http://127.0.0.1:8050/
      - {alertname: TercetWorkerRestarting, eval_time: 50m, exp_alerts: []}

  - name: an upgrade and its rollback
    interval: 1m
    input_series:
      - series: process_start_time_seconds{job="tercet",instance="a"}
        values: 0x5 350x5 710x20
    alert_rule_test:
      - {alertname: TercetWorkerRestarting, eval_time: 20m, exp_alerts: []}

  - name: someone else's program
    interval: 1m
    input_series:
      - series: process_start_time_seconds{job="web",instance="a"}
        values: 0+60x20
    alert_rule_test:
      - {alertname: TercetWorkerRestarting, eval_time: 20m, exp_alerts: []}
