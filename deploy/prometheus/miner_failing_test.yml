rule_files: [alerts.yml]
evaluation_interval: 1h

tests:
  - name: a run fails and the next succeeds
    interval: 1h
    input_series:
      - series: tercet_miner_last_attempt_timestamp_seconds{job="tercet",instance="a"}
        values: 1x23 86401x23 172801x23
      - series: tercet_miner_last_success_timestamp_seconds{job="tercet",instance="a"}
        values: 1x47 172801x23
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 86400x71
    alert_rule_test:
      - {alertname: TercetMinerFailing, eval_time: 23h, exp_alerts: []}
      - alertname: TercetMinerFailing
        eval_time: 26h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: &annotations
              summary: The miner's last run failed, or it has missed two.
              runbook: docs/runbook.md#tercetminerfailing
              page: http://127.0.0.1:8050/
      - {alertname: TercetMinerFailing, eval_time: 50h, exp_alerts: []}

  - name: the miner has died
    interval: 1h
    input_series:
      - series: tercet_miner_last_attempt_timestamp_seconds{job="tercet",instance="a"}
        values: 1x60
      - series: tercet_miner_last_success_timestamp_seconds{job="tercet",instance="a"}
        values: 1x60
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 86400x60
    alert_rule_test:
      - {alertname: TercetMinerFailing, eval_time: 47h, exp_alerts: []}
      - alertname: TercetMinerFailing
        eval_time: 53h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations

  - name: a one-off run failed
    interval: 1h
    input_series:
      - series: tercet_miner_last_attempt_timestamp_seconds{job="tercet",instance="a"}
        values: 1x5
      - series: tercet_miner_last_success_timestamp_seconds{job="tercet",instance="a"}
        values: 0x5
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 0x5
    alert_rule_test:
      - alertname: TercetMinerFailing
        eval_time: 3h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations

  - name: a one-off run succeeded long ago
    interval: 1h
    input_series:
      - series: tercet_miner_last_attempt_timestamp_seconds{job="tercet",instance="a"}
        values: 1x60
      - series: tercet_miner_last_success_timestamp_seconds{job="tercet",instance="a"}
        values: 1x60
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 0x60
    alert_rule_test:
      - {alertname: TercetMinerFailing, eval_time: 60h, exp_alerts: []}

  - name: no miner has reported
    interval: 1h
    input_series:
      - series: tercet_miner_last_attempt_timestamp_seconds{job="tercet",instance="a"}
        values: 0x60
      - series: tercet_miner_last_success_timestamp_seconds{job="tercet",instance="a"}
        values: 0x60
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 0x60
    alert_rule_test:
      - {alertname: TercetMinerFailing, eval_time: 60h, exp_alerts: []}
