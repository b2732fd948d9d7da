rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one of two is down
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="a"}
        values: 1 0x20
      - series: up{job="tercet",instance="b"}
        values: 1x21
    alert_rule_test:
      - {alertname: TercetWorkerDown, eval_time: 9m, exp_alerts: []}
      - alertname: TercetWorkerDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: tercet, instance: a, severity: warning}
            exp_annotations: &annotations
              summary: A worker does not answer, and the others carry its partitions.
              runbook: docs/runbook.md#tercetworkerdown
              page: http://127.0.0.1:8050/

  - name: a restart
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="a"}
        values: 1 0 0 1x20
      - series: up{job="tercet",instance="b"}
        values: 1x23
    alert_rule_test:
      - {alertname: TercetWorkerDown, eval_time: 2m, exp_alerts: []}
      - {alertname: TercetWorkerDown, eval_time: 12m, exp_alerts: []}

  - name: all are down, which is another alert's news
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="a"}
        values: 0x20
    alert_rule_test:
      - {alertname: TercetWorkerDown, eval_time: 20m, exp_alerts: []}
