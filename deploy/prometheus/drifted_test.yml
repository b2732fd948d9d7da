rule_files: [alerts.yml]
evaluation_interval: 1h

tests:
  - name: most calls are withheld
    interval: 1h
    input_series:
      - series: tercet_abstentions_total{job="tercet",instance="a",reason="drifted"}
        values: 0+30x24
      - series: tercet_decisions_total{job="tercet",instance="a",kind="joint"}
        values: 0+10x24
    alert_rule_test:
      - alertname: TercetDrifted
        eval_time: 12h
        exp_alerts:
          - exp_labels: {job: tercet, severity: warning}
            exp_annotations: &annotations
              summary: The drift rule withholds more calls than are made.
              runbook: docs/runbook.md#tercetdrifted
              page: http://127.0.0.1:8050/question?name=

  - name: a few series of many are silenced
    interval: 1h
    input_series:
      - series: tercet_abstentions_total{job="tercet",instance="a",reason="drifted"}
        values: 0+30x24
      - series: tercet_decisions_total{job="tercet",instance="a",kind="joint"}
        values: 0+1000x24
    alert_rule_test:
      - {alertname: TercetDrifted, eval_time: 24h, exp_alerts: []}

  - name: it abstains for want of confidence
    interval: 1h
    input_series:
      - series: tercet_abstentions_total{job="tercet",instance="a",reason="drifted"}
        values: 0x24
      - series: tercet_abstentions_total{job="tercet",instance="a",reason="below_confidence"}
        values: 0+30x24
      - series: tercet_decisions_total{job="tercet",instance="a",kind="joint"}
        values: 0x24
    alert_rule_test:
      - {alertname: TercetDrifted, eval_time: 24h, exp_alerts: []}

  - name: another question's calls do not hide it
    interval: 1h
    input_series:
      - series: tercet_abstentions_total{job="tercet",instance="a",question="peak",reason="drifted"}
        values: 0+30x24
      - series: tercet_decisions_total{job="tercet",instance="a",question="peak",kind="joint"}
        values: 0+10x24
      - series: tercet_decisions_total{job="tercet",instance="a",question="default",kind="joint"}
        values: 0+1000x24
    alert_rule_test:
      - alertname: TercetDrifted
        eval_time: 12h
        exp_alerts:
          - exp_labels: {job: tercet, question: peak, severity: warning}
            exp_annotations:
              summary: The drift rule withholds more calls than are made.
              runbook: docs/runbook.md#tercetdrifted
              page: http://127.0.0.1:8050/question?name=peak
