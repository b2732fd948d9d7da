rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a few incidents among many bars
    interval: 1m
    input_series:
      - series: tercet_anomaly_bars_total{job="tercet",instance="a"}
        values: 0+10000x60
      - series: tercet_anomalies_total{job="tercet",instance="a",kind="level"}
        values: 0+5x60
    alert_rule_test:
      - {alertname: TercetManyAnomalies, eval_time: 1h, exp_alerts: []}

  - name: one incident in a small app
    interval: 1m
    input_series:
      - series: tercet_anomaly_bars_total{job="tercet",instance="a"}
        values: 0+1x60
      - series: tercet_anomalies_total{job="tercet",instance="a",kind="level"}
        values: 0x30 1x30
    alert_rule_test:
      - {alertname: TercetManyAnomalies, eval_time: 35m, exp_alerts: []}

  - name: half of 100 series at once, on two workers
    interval: 1m
    input_series:
      - series: tercet_anomaly_bars_total{job="tercet",instance="a"}
        values: 0+50x60
      - series: tercet_anomaly_bars_total{job="tercet",instance="b"}
        values: 0+50x60
      - series: tercet_anomalies_total{job="tercet",instance="a",kind="level"}
        values: 0x30 25x30
      - series: tercet_anomalies_total{job="tercet",instance="b",kind="shape"}
        values: 0x30 25x30
    alert_rule_test:
      - {alertname: TercetManyAnomalies, eval_time: 29m, exp_alerts: []}
      - alertname: TercetManyAnomalies
        eval_time: 33m
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations:
              summary: Many series have begun to do something new at once.
              runbook: docs/runbook.md#tercetmanyanomalies
              page: http://127.0.0.1:8050/
      - {alertname: TercetManyAnomalies, eval_time: 50m, exp_alerts: []}

  - name: a restart sets the counts back
    interval: 1m
    input_series:
      - series: tercet_anomaly_bars_total{job="tercet",instance="a"}
        values: 900000+100x30 0+100x30
      - series: tercet_anomalies_total{job="tercet",instance="a",kind="level"}
        values: 500x30 0x30
    alert_rule_test:
      - {alertname: TercetManyAnomalies, eval_time: 35m, exp_alerts: []}
