rule_files: [alerts.yml]
evaluation_interval: 5m

tests:
  - name: a running worker loses some
    interval: 5m
    input_series:
      - series: tercet_lost_messages_total{job="tercet",instance="a"}
        values: 0x24 70x36
    alert_rule_test:
      - {alertname: TercetLostMessages, eval_time: 2h, exp_alerts: []}
      - alertname: TercetLostMessages
        eval_time: 2h10m
        exp_alerts:
          - exp_labels: {job: tercet, instance: a, severity: critical}
            exp_annotations: &annotations
              summary: Kafka deleted ticks before they were read.
              runbook: docs/runbook.md#tercetlostmessages
              page: http://127.0.0.1:8050/
      - {alertname: TercetLostMessages, eval_time: 3h30m, exp_alerts: []}

  - name: a worker loses some before its first scrape
    interval: 5m
    input_series:
      - series: tercet_lost_messages_total{job="tercet",instance="a"}
        values: _x12 70x36
    alert_rule_test:
      - alertname: TercetLostMessages
        eval_time: 1h5m
        exp_alerts:
          - exp_labels: {job: tercet, instance: a, severity: critical}
            exp_annotations: *annotations
      - {alertname: TercetLostMessages, eval_time: 2h30m, exp_alerts: []}

  - name: a restart sets the count back
    interval: 5m
    input_series:
      - series: tercet_lost_messages_total{job="tercet",instance="a"}
        values: 70x24 0x12
    alert_rule_test:
      - {alertname: TercetLostMessages, eval_time: 2h10m, exp_alerts: []}
