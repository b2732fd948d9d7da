rule_files: [alerts.yml]
evaluation_interval: 1d

tests:
  - name: a daily miner has not replaced it for a month
    interval: 1d
    input_series:
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a"}
        values: 1x40
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 86400x40
      - series: tercet_bars_total{job="tercet",instance="a"}
        values: 0+24x40
    alert_rule_test:
      - {alertname: TercetLibraryStale, eval_time: 29d, exp_alerts: []}
      - alertname: TercetLibraryStale
        eval_time: 33d
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: &annotations
              summary: Bars keep coming, and no new library has become active for a long time.
              runbook: docs/runbook.md#tercetlibrarystale
              page: http://127.0.0.1:8050/question?name=

  - name: there is no miner
    interval: 1d
    input_series:
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a"}
        values: 1x40
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 0x40
      - series: tercet_bars_total{job="tercet",instance="a"}
        values: 0+24x40
    alert_rule_test:
      - {alertname: TercetLibraryStale, eval_time: 29d, exp_alerts: []}
      - alertname: TercetLibraryStale
        eval_time: 33d
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations

  - name: it is replaced daily
    interval: 1d
    input_series:
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a"}
        values: 1+86400x40
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 86400x40
      - series: tercet_bars_total{job="tercet",instance="a"}
        values: 0+24x40
    alert_rule_test:
      - {alertname: TercetLibraryStale, eval_time: 40d, exp_alerts: []}

  - name: a monthly miner has kept it once
    interval: 1d
    input_series:
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a"}
        values: 1x50
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 2592000x50
      - series: tercet_bars_total{job="tercet",instance="a"}
        values: 0+24x50
    alert_rule_test:
      - {alertname: TercetLibraryStale, eval_time: 50d, exp_alerts: []}

  - name: daily bars of a few series
    interval: 1d
    input_series:
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a"}
        values: 1x40
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 86400x40
      - series: tercet_bars_total{job="tercet",instance="a"}
        values: 0+5x40
    alert_rule_test:
      - {alertname: TercetLibraryStale, eval_time: 40d, exp_alerts: []}

  - name: there is no library yet
    interval: 1d
    input_series:
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a"}
        values: 0x40
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 86400x40
      - series: tercet_bars_total{job="tercet",instance="a"}
        values: 0+24x40
    alert_rule_test:
      - {alertname: TercetLibraryStale, eval_time: 40d, exp_alerts: []}

  - name: another question's library is new
    interval: 1d
    input_series:
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a",question="peak"}
        values: 1x40
      - series: tercet_library_published_timestamp_seconds{job="tercet",instance="a",question="default"}
        values: 1+86400x40
      - series: tercet_miner_interval_seconds{job="tercet",instance="a"}
        values: 86400x40
      - series: tercet_bars_total{job="tercet",instance="a"}
        values: 0+24x40
    alert_rule_test:
      - alertname: TercetLibraryStale
        eval_time: 33d
        exp_alerts:
          - exp_labels: {job: tercet, question: peak, severity: warning}
            exp_annotations:
              summary: Bars keep coming, and no new library has become active for a long time.
              runbook: docs/runbook.md#tercetlibrarystale
              page: http://127.0.0.1:8050/question?name=peak
