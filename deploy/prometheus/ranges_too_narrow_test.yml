rule_files: [alerts.yml]
evaluation_interval: 1h

tests:
  - name: 90% is promised and 50% hold
    interval: 30m
    input_series:
      - series: tercet_forecast_promised_total{job="tercet",instance="a"}
        values: 0+9x48
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="inside"}
        values: 0+5x48
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="outside"}
        values: 0+5x48
    alert_rule_test:
      - {alertname: TercetRangesTooNarrow, eval_time: 5h, exp_alerts: []}
      - alertname: TercetRangesTooNarrow
        eval_time: 20h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: &annotations
              summary: Forecast ranges hold less often than their coverage says, by more than chance explains.
              runbook: docs/runbook.md#tercetrangestoonarrow
              page: http://127.0.0.1:8050/

  - name: a smaller gap that only two weeks can prove
    interval: 30m
    input_series:
      - series: tercet_forecast_promised_total{job="tercet",instance="a"}
        values: 0+90x672
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="inside"}
        values: 0+80x672
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="outside"}
        values: 0+20x672
    alert_rule_test:
      - {alertname: TercetRangesTooNarrow, eval_time: 1d, exp_alerts: []}
      - alertname: TercetRangesTooNarrow
        eval_time: 14d
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations

  - name: 90% is promised and 88% hold
    interval: 30m
    input_series:
      - series: tercet_forecast_promised_total{job="tercet",instance="a"}
        values: 0+90x672
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="inside"}
        values: 0+88x672
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="outside"}
        values: 0+12x672
    alert_rule_test:
      - {alertname: TercetRangesTooNarrow, eval_time: 14d, exp_alerts: []}

  - name: the ranges are too wide
    interval: 30m
    input_series:
      - series: tercet_forecast_promised_total{job="tercet",instance="a"}
        values: 0+90x48
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="inside"}
        values: 0+100x48
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="outside"}
        values: 0x48
    alert_rule_test:
      - {alertname: TercetRangesTooNarrow, eval_time: 1d, exp_alerts: []}

  - name: a thousand series all miss at one close
    interval: 30m
    input_series:
      - series: tercet_forecast_promised_total{job="tercet",instance="a"}
        values: 0x4 900x8
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="inside"}
        values: 0x13
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="outside"}
        values: 0x4 1000x8
    alert_rule_test:
      - {alertname: TercetRangesTooNarrow, eval_time: 5h, exp_alerts: []}

  - name: a worker restarts, and its counters with it
    interval: 30m
    input_series:
      - series: tercet_forecast_promised_total{job="tercet",instance="a"}
        values: 0+9x24 0+9x23
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="inside"}
        values: 0+9x24 0+9x23
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="outside"}
        values: 0+1x24 0+1x23
    alert_rule_test:
      - {alertname: TercetRangesTooNarrow, eval_time: 1d, exp_alerts: []}

  - name: there are no forecasts
    interval: 30m
    input_series:
      - series: tercet_forecast_promised_total{job="tercet",instance="a"}
        values: 0x48
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="inside"}
        values: 0x48
      - series: tercet_forecast_results_total{job="tercet",instance="a",result="outside"}
        values: 0x48
    alert_rule_test:
      - {alertname: TercetRangesTooNarrow, eval_time: 1d, exp_alerts: []}
