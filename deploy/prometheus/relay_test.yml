rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a relay stops answering
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="r",role="relay"}
        values: 1x5 0x15
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 0x5 stale
      - series: up{job="tercet",instance="a"}
        values: 1x20
    alert_rule_test:
      - {alertname: TercetRelayDown, eval_time: 9m, exp_alerts: []}
      - alertname: TercetRelayDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: critical}
            exp_annotations: &down
              summary: A relay does not answer, so its topic's ticks reach no worker.
              runbook: docs/runbook.md#tercetrelaydown
              page: http://127.0.0.1:8050/
      - {alertname: TercetWorkerDown, eval_time: 20m, exp_alerts: []}

  - name: a relay leaves service discovery
    interval: 1m
    input_series:
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 0x5 stale
    alert_rule_test:
      - alertname: TercetRelayDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: critical}
            exp_annotations: *down

  - name: a relay never starts
    interval: 1m
    input_series:
      - series: up{job="tercet",instance="r",role="relay"}
        values: 0x10
    alert_rule_test:
      - alertname: TercetRelayDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tercet, instance: r, severity: critical}
            exp_annotations: *down

  - name: a relay moves to another address
    interval: 1m
    input_series:
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 0x5 stale
      - series: tercet_relay_lag_messages{job="tercet",instance="s",relay="trades"}
        values: _x8 0x12
    alert_rule_test:
      - {alertname: TercetRelayDown, eval_time: 12m, exp_alerts: []}

  - name: a relay keeps restarting
    interval: 1m
    input_series:
      - series: process_start_time_seconds{job="tercet",instance="r",role="relay"}
        values: 0x4 300x4 600x4 900x4 1200x4
    alert_rule_test:
      - {alertname: TercetRelayRestarting, eval_time: 16m, exp_alerts: []}
      - alertname: TercetRelayRestarting
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: tercet, instance: r, role: relay, severity: critical}
            exp_annotations: &restarting
              summary: A relay keeps exiting and starting again.
              runbook: docs/runbook.md#tercetrelayrestarting
              page: http://127.0.0.1:8050/
      - {alertname: TercetWorkerRestarting, eval_time: 21m, exp_alerts: []}

  - name: messages wait and commits have stopped
    interval: 1m
    input_series:
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 40x20
      - series: tercet_relay_last_commit_timestamp_seconds{job="tercet",instance="r",relay="trades"}
        values: 0+60x5 300x15
      - series: tercet_relay_waiting_for_ticks{job="tercet",instance="r",relay="trades"}
        values: 0x20
      - series: tercet_relay_waiting_for_registry{job="tercet",instance="r",relay="trades"}
        values: 0x20
    alert_rule_test:
      - {alertname: TercetRelayStalled, eval_time: 10m, exp_alerts: []}
      - alertname: TercetRelayStalled
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: critical}
            exp_annotations: &stalled
              summary: Messages are waiting, and a relay commits nothing.
              runbook: docs/runbook.md#tercetrelaystalled
              page: http://127.0.0.1:8050/

  - name: the registry is away
    interval: 1m
    input_series:
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 40x20
      - series: tercet_relay_last_commit_timestamp_seconds{job="tercet",instance="r",relay="trades"}
        values: 0x20
      - series: tercet_relay_waiting_for_ticks{job="tercet",instance="r",relay="trades"}
        values: 0x20
      - series: tercet_relay_waiting_for_registry{job="tercet",instance="r",relay="trades"}
        values: 1x20
    alert_rule_test:
      - {alertname: TercetRelayWaitingForRegistry, eval_time: 4m, exp_alerts: []}
      - alertname: TercetRelayWaitingForRegistry
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: critical}
            exp_annotations: &waitingforregistry
              summary: A relay is held up until the schema registry answers.
              runbook: docs/runbook.md#tercetrelaywaitingforregistry
              page: http://127.0.0.1:8050/
      - {alertname: TercetRelayStalled, eval_time: 20m, exp_alerts: []}

  - name: a new relay has the wrong fields
    interval: 1m
    input_series:
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 40x20
      - series: tercet_relay_last_commit_timestamp_seconds{job="tercet",instance="r",relay="trades"}
        values: 0x20
      - series: tercet_relay_waiting_for_ticks{job="tercet",instance="r",relay="trades"}
        values: 1x20
      - series: tercet_relay_waiting_for_registry{job="tercet",instance="r",relay="trades"}
        values: 0x20
    alert_rule_test:
      - {alertname: TercetRelayFindsNoTicks, eval_time: 14m, exp_alerts: []}
      - alertname: TercetRelayFindsNoTicks
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: warning}
            exp_annotations: &findsnoticks
              summary: A relay reads messages, and finds no tick in them.
              runbook: docs/runbook.md#tercetrelayfindsnoticks
              page: http://127.0.0.1:8050/
      - {alertname: TercetRelayStalled, eval_time: 20m, exp_alerts: []}

  - name: 12,000 messages keep waiting
    interval: 1m
    input_series:
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 12000x30
    alert_rule_test:
      - {alertname: TercetRelayLagging, eval_time: 10m, exp_alerts: []}
      - alertname: TercetRelayLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: warning}
            exp_annotations: &lagging
              summary: A relay is behind, and will still be in an hour.
              runbook: docs/runbook.md#tercetrelaylagging
              page: http://127.0.0.1:8050/

  - name: a backlog that will be gone within the hour
    interval: 1m
    input_series:
      - series: tercet_relay_lag_messages{job="tercet",instance="r",relay="trades"}
        values: 1000000-20000x30
    alert_rule_test:
      - {alertname: TercetRelayLagging, eval_time: 30m, exp_alerts: []}

  - name: a producer changes its format
    interval: 1m
    input_series:
      - series: tercet_relay_ticks_total{job="tercet",instance="r",relay="trades"}
        values: 0+1000x30
      - series: tercet_relay_rejects_total{job="tercet",instance="r",relay="trades",reason="malformed"}
        values: 0+1x20 120+100x9
    alert_rule_test:
      - {alertname: TercetRelayRejecting, eval_time: 20m, exp_alerts: []}
      - alertname: TercetRelayRejecting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: warning}
            exp_annotations: &rejecting
              summary: A relay rejects too many of its topic's messages.
              runbook: docs/runbook.md#tercetrelayrejecting
              page: http://127.0.0.1:8050/

  - name: 5,000 are rejected before the first scrape
    interval: 1m
    input_series:
      - series: tercet_relay_ticks_total{job="tercet",instance="r",relay="trades"}
        values: 9000x70
      - series: tercet_relay_rejects_total{job="tercet",instance="r",relay="trades",reason="malformed"}
        values: 5000x70
      - series: process_start_time_seconds{job="tercet",instance="r",role="relay"}
        values: 0x70
    alert_rule_test:
      - alertname: TercetRelayRejecting
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: warning}
            exp_annotations: *rejecting
      - {alertname: TercetRelayRejecting, eval_time: 70m, exp_alerts: []}

  - name: retention outruns a relay
    interval: 5m
    input_series:
      - series: tercet_relay_lost_messages_total{job="tercet",instance="r",relay="trades"}
        values: _x2 70x30
    alert_rule_test:
      - {alertname: TercetRelayLostMessages, eval_time: 5m, exp_alerts: []}
      - alertname: TercetRelayLostMessages
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: tercet, relay: trades, severity: critical}
            exp_annotations: &lostmessages
              summary: Kafka deleted messages before they were relayed.
              runbook: docs/runbook.md#tercetrelaylostmessages
              page: http://127.0.0.1:8050/
      - {alertname: TercetRelayLostMessages, eval_time: 1h30m, exp_alerts: []}
