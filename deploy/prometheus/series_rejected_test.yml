rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one sensor's clock is wrong for twenty minutes, and another has one bad tick
    interval: 1m
    input_series:
      - series: tercet_series_rejected_ticks_in_a_row{job="tercet",instance="a",series="north"}
        values: 0+60x20 0x10
      - series: tercet_series_rejected_ticks_in_a_row{job="tercet",instance="a",series="south"}
        values: 1x30
    alert_rule_test:
      - {alertname: TercetSeriesRejected, eval_time: 4m, exp_alerts: []}
      - alertname: TercetSeriesRejected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tercet, series: north, severity: warning}
            exp_annotations:
              summary: Every tick of a series is being rejected.
              runbook: docs/runbook.md#tercetseriesrejected
              page: http://127.0.0.1:8050/series?name=north
      - {alertname: TercetSeriesRejected, eval_time: 25m, exp_alerts: []}
