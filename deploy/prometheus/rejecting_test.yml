rule_files: [alerts.yml]
evaluation_interval: 30m

tests:
  - name: one tick in twenty is late
    interval: 30m
    input_series:
      - series: tercet_rejects_total{job="tercet",instance="a",reason="late"}
        values: 0x4 0+500x4 2000x6
      - series: tercet_ticks_total{job="tercet",instance="a"}
        values: 0+10000x16
    alert_rule_test:
      - {alertname: TercetRejecting, eval_time: 2h, exp_alerts: []}
      - alertname: TercetRejecting
        eval_time: 4h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: &annotations
              summary: Too many ticks are being rejected.
              runbook: docs/runbook.md#tercetrejecting
              page: http://127.0.0.1:8050/
      - {alertname: TercetRejecting, eval_time: 8h, exp_alerts: []}

  - name: trades after hours are no fault
    interval: 30m
    input_series:
      - series: tercet_rejects_total{job="tercet",instance="a",reason="market_closed"}
        values: 0+500x8
      - series: tercet_ticks_total{job="tercet",instance="a"}
        values: 0+500x8
    alert_rule_test:
      - {alertname: TercetRejecting, eval_time: 4h, exp_alerts: []}

  - name: one tick in a thousand is late
    interval: 30m
    input_series:
      - series: tercet_rejects_total{job="tercet",instance="a",reason="late"}
        values: 0+10x8
      - series: tercet_ticks_total{job="tercet",instance="a"}
        values: 0+10000x8
    alert_rule_test:
      - {alertname: TercetRejecting, eval_time: 4h, exp_alerts: []}

  - name: one bad tick in a daily feed
    interval: 30m
    input_series:
      - series: tercet_rejects_total{job="tercet",instance="a",reason="bad_value"}
        values: 0x47 1x200
      - series: tercet_ticks_total{job="tercet",instance="a"}
        values: 0x95 1x47 2x47 3x47
    alert_rule_test:
      - {alertname: TercetRejecting, eval_time: 1d, exp_alerts: []}
      - {alertname: TercetRejecting, eval_time: 4d, exp_alerts: []}

  - name: a daily feed whose every tick is bad
    interval: 30m
    input_series:
      - series: tercet_rejects_total{job="tercet",instance="a",reason="bad_time"}
        values: 0x47 1x47 2x47 3x47 4x47
      - series: tercet_ticks_total{job="tercet",instance="a"}
        values: 0x240
    alert_rule_test:
      - {alertname: TercetRejecting, eval_time: 2d, exp_alerts: []}
      - alertname: TercetRejecting
        eval_time: 3d1h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations
