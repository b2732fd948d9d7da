rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one worker refuses it until a good one comes
    interval: 1m
    input_series:
      - series: tercet_library_refused{job="tercet",instance="a"}
        values: 0 1x10 0x5
      - series: tercet_library_refused{job="tercet",instance="b"}
        values: 0x17
    alert_rule_test:
      - {alertname: TercetLibraryRefused, eval_time: 3m, exp_alerts: []}
      - alertname: TercetLibraryRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: &annotations
              summary: Workers cannot use the newest library, and keep the last good one.
              runbook: docs/runbook.md#tercetlibraryrefused
              page: http://127.0.0.1:8050/
      - {alertname: TercetLibraryRefused, eval_time: 15m, exp_alerts: []}

  - name: a good one follows at once
    interval: 1m
    input_series:
      - series: tercet_library_refused{job="tercet",instance="a"}
        values: 0 1 1 0x10
    alert_rule_test:
      - {alertname: TercetLibraryRefused, eval_time: 2m, exp_alerts: []}
      - {alertname: TercetLibraryRefused, eval_time: 8m, exp_alerts: []}
