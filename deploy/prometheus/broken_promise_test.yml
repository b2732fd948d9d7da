rule_files: [alerts.yml]
evaluation_interval: 30m

tests:
  - name: 90% is stated and 50% comes true
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0+9x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0+5x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0+5x48
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 5h, exp_alerts: []}
      - alertname: TercetBrokenPromise
        eval_time: 20h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: &annotations
              summary: Calls come true less often than their confidence says, by more than chance explains.
              runbook: docs/runbook.md#tercetbrokenpromise
              page: http://127.0.0.1:8050/question?name=

  - name: the same for a day, by calls that look a day ahead and so miss together
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0+9x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0+5x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0+5x48
      - series: tercet_horizon_bars{job="tercet",instance="a"}
        values: 48x48
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 20h, exp_alerts: []}

  - name: 90% is stated and 85% comes true
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0+90x672
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0+85x672
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0+15x672
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 1d, exp_alerts: []}
      - {alertname: TercetBrokenPromise, eval_time: 14d, exp_alerts: []}

  - name: a smaller gap that only two weeks can prove
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0+9x672
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0+7x672
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0+3x672
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 2d, exp_alerts: []}
      - alertname: TercetBrokenPromise
        eval_time: 14d
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations

  - name: a good fortnight does not hide a bad day
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0+9x672
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0+9x623 5612+5x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0+1x623 628+5x48
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 12d, exp_alerts: []}
      - alertname: TercetBrokenPromise
        eval_time: 14d
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations

  - name: void calls do not water the gap down
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0+9x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0+5x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0+5x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="void"}
        values: 0+100x48
    alert_rule_test:
      - alertname: TercetBrokenPromise
        eval_time: 20h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: *annotations

  - name: three calls, all wrong
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0+0.9x3 2.7x20
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0x24
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0+1x3 3x20
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 10h, exp_alerts: []}

  - name: daily bars of 500 series, most of which miss together twice
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0x47 400x47 800x47
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0x47 100x47 200x47
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0x47 400x47 800x47
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 1d12h, exp_alerts: []}
      - {alertname: TercetBrokenPromise, eval_time: 2d12h, exp_alerts: []}

  - name: no calls
    interval: 30m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a"}
        values: 0x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="hit"}
        values: 0x48
      - series: tercet_outcomes_total{job="tercet",instance="a",result="miss"}
        values: 0x48
    alert_rule_test:
      - {alertname: TercetBrokenPromise, eval_time: 1d, exp_alerts: []}

  - name: another question's hits do not hide it
    interval: 10m
    input_series:
      - series: tercet_promised_hits_total{job="tercet",instance="a",question="peak"}
        values: 0+9x200
      - series: tercet_outcomes_total{job="tercet",instance="a",question="peak",result="hit"}
        values: 0+4x200
      - series: tercet_outcomes_total{job="tercet",instance="a",question="peak",result="miss"}
        values: 0+6x200
      - series: tercet_promised_hits_total{job="tercet",instance="a",question="default"}
        values: 0+990x200
      - series: tercet_outcomes_total{job="tercet",instance="a",question="default",result="hit"}
        values: 0+1000x200
    alert_rule_test:
      - alertname: TercetBrokenPromise
        eval_time: 1d
        exp_alerts:
          - exp_labels: {job: tercet, question: peak, severity: warning}
            exp_annotations:
              summary: Calls come true less often than their confidence says, by more than chance explains.
              runbook: docs/runbook.md#tercetbrokenpromise
              page: http://127.0.0.1:8050/question?name=peak
