rule_files: [alerts.yml]
evaluation_interval: 10m

tests:
  - name: one watch fires far more than its history led to expect
    interval: 10m
    input_series:
      - series: tercet_matches_expected_total{job="tercet",instance="a"}
        values: 0+0.1x36
      - series: tercet_matches_total{job="tercet",instance="a",watch="spike"}
        values: 0x18 0+10x18
      - series: tercet_matches_total{job="tercet",instance="a",watch="dip"}
        values: 0+1x36
    alert_rule_test:
      - {alertname: TercetWatchFiringOften, eval_time: 3h, exp_alerts: []}
      - alertname: TercetWatchFiringOften
        eval_time: 5h
        exp_alerts:
          - exp_labels: {job: tercet, watch: spike, severity: warning}
            exp_annotations:
              summary: The watch spike fires far more often than it would have on the history.
              runbook: docs/runbook.md#tercetwatchfiringoften
              page: http://127.0.0.1:8050/

  - name: as many matches, but they were expected
    interval: 10m
    input_series:
      - series: tercet_matches_expected_total{job="tercet",instance="a"}
        values: 0+8x36
      - series: tercet_matches_total{job="tercet",instance="a",watch="spike"}
        values: 0+10x36
    alert_rule_test:
      - {alertname: TercetWatchFiringOften, eval_time: 5h, exp_alerts: []}
