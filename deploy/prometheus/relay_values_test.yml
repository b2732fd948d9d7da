rule_files: [alerts.yml]
evaluation_interval: 10m

tests:
  - name: one producer among thousands renames its value, and is then mended
    interval: 5m
    input_series:
      - series: tercet_relay_ticks_total{job="tercet",instance="r",relay="trades"}
        values: 0+100000x60
      - series: tercet_relay_rejects_total{job="tercet",instance="r",relay="trades",reason="no_value_field"}
        values: 0x12 1+1x11 12x36
    alert_rule_test:
      - {alertname: TercetRelayMissesValues, eval_time: 1h, exp_alerts: []}
      - alertname: TercetRelayMissesValues
        eval_time: 70m
        exp_alerts: &firing
          - exp_labels: {job: tercet, relay: trades, severity: warning}
            exp_annotations:
              summary: Some of a relay's messages have lost their value, as when a producer renames its field.
              runbook: docs/runbook.md#tercetrelaymissesvalues
              page: http://127.0.0.1:8050/
      - {alertname: TercetRelayRejecting, eval_time: 2h, exp_alerts: []}
      - {alertname: TercetRelayMissesValues, eval_time: 4h, exp_alerts: []}

  - name: a backlog is rejected before the first scrape
    interval: 5m
    input_series:
      - series: tercet_relay_rejects_total{job="tercet",instance="r",relay="trades",reason="no_value_field"}
        values: 3x24
      - series: process_start_time_seconds{job="tercet",instance="r"}
        values: 0x24
    alert_rule_test:
      - {alertname: TercetRelayMissesValues, eval_time: 10m, exp_alerts: *firing}
      - {alertname: TercetRelayMissesValues, eval_time: 2h, exp_alerts: []}

  - name: heartbeats are steady, and then ticks keep only their covariates
    interval: 10m
    input_series:
      - series: tercet_relay_skipped_total{job="tercet",instance="r",relay="trades",reason="valueless"}
        values: 0+10x200
      - series: tercet_relay_covariate_only_ticks_total{job="tercet",instance="r",relay="trades"}
        values: 0x180 100+100x19
    alert_rule_test:
      - {alertname: TercetRelayMissesValues, eval_time: 390m, exp_alerts: []}
      - {alertname: TercetRelayMissesValues, eval_time: 30h, exp_alerts: []}
      - {alertname: TercetRelayMissesValues, eval_time: 31h, exp_alerts: *firing}

  - name: one host renames a metric's field
    interval: 10m
    input_series:
      - series: tercet_relay_skipped_total{job="tercet",instance="r",relay="trades",reason="valueless"}
        values: 0x180 10+10x19
    alert_rule_test:
      - {alertname: TercetRelayMissesValues, eval_time: 31h, exp_alerts: *firing}
