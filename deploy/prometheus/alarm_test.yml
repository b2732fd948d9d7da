rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one alarm opens and ends
    interval: 1m
    input_series:
      - series: tercet_alarm_open{job="tercet",instance="a",question="jam",series="north"}
        values: _x5 1x10 stale
    alert_rule_test:
      - {alertname: TercetAlarm, eval_time: 4m, exp_alerts: []}
      - alertname: TercetAlarm
        eval_time: 5m
        exp_alerts: &paged
          - exp_labels: {job: tercet, question: jam, series: north, severity: critical}
            exp_annotations:
              summary: "jam: north is expected to cross its level."
              runbook: docs/runbook.md#tercetalarm
              page: http://127.0.0.1:8050/series?name=north&question=jam
      - {alertname: TercetAlarm, eval_time: 19m, exp_alerts: []}

  - name: an alarm that moves to another worker stays one page
    interval: 1m
    input_series:
      - series: tercet_alarm_open{job="tercet",instance="a",question="jam",series="north"}
        values: 1x5 stale
      - series: tercet_alarm_open{job="tercet",instance="b",question="jam",series="north"}
        values: _x7 1x5
    alert_rule_test:
      - {alertname: TercetAlarm, eval_time: 6m, exp_alerts: *paged}
      - {alertname: TercetAlarm, eval_time: 7m, exp_alerts: *paged}

  - name: more alarms are open than a worker lists
    interval: 1m
    input_series:
      - series: tercet_alarms_over_cap{job="tercet",instance="a"}
        values: 0x5 40x5
    alert_rule_test:
      - {alertname: TercetAlarmsOverCap, eval_time: 5m, exp_alerts: []}
      - alertname: TercetAlarmsOverCap
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tercet, severity: critical}
            exp_annotations:
              summary: More alarms are open than a worker lists, so some have no page of their own.
              runbook: docs/runbook.md#tercetalarmsovercap
              page: http://127.0.0.1:8050/
