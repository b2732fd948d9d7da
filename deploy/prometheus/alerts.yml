# `critical` means that an alarm is open, or that ticks are not being decided on, or are gone. A `warning` can wait for
# the morning. A relay's target has the label role="relay". Each `page` is in `tercet ui`: replace its address with yours.
groups:
  - name: tercet-alarms
    rules:
      - alert: TercetAlarm
        # It fires at once, as waiting would spend the lead time. The two minutes bridge a restart or a rebalance.
        expr: max by (job, question, series) (max_over_time(tercet_alarm_open[2m])) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.question }}: {{ $labels.series }} is expected to cross its level."
          runbook: docs/runbook.md#tercetalarm
          page: http://127.0.0.1:8050/series?name={{ $labels.series | urlquery }}&question={{ $labels.question | urlquery }}

      - alert: TercetAlarmsOverCap
        expr: sum by (job) (tercet_alarms_over_cap) > 0
        labels: {severity: critical}
        annotations:
          summary: More alarms are open than a worker lists, so some have no page of their own.
          runbook: docs/runbook.md#tercetalarmsovercap
          page: http://127.0.0.1:8050/

  - name: tercet-stream
    rules:
      - alert: TercetNoWorkers
        # Service discovery drops workers that are gone, and then there is no `up` to be 0.
        expr: max by (job) (up{job=~"tercet.*", role!="relay"}) == 0 or absent(up{job=~"tercet.*", role!="relay"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker answers.
          runbook: docs/runbook.md#tercetnoworkers
          page: http://127.0.0.1:8050/

      - alert: TercetWorkerDown
        expr: up{job=~"tercet.*", role!="relay"} == 0 and on (job) max by (job) (up{role!="relay"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A worker does not answer, and the others carry its partitions.
          runbook: docs/runbook.md#tercetworkerdown
          page: http://127.0.0.1:8050/

      - alert: TercetStalled
        # A quiet topic has no commits either, so there must be ticks waiting.
        expr: tercet_lag_messages > 0 and time() - tercet_last_commit_timestamp_seconds > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Ticks are waiting, and a worker commits nothing.
          runbook: docs/runbook.md#tercetstalled
          page: http://127.0.0.1:8050/

      - alert: TercetWorkerRestarting
        # A worker that stalls exits, so under a supervisor most stalls look like this.
        expr: changes(process_start_time_seconds{job=~"tercet.*", role!="relay"}[30m]) >= 4
        labels: {severity: critical}
        annotations:
          summary: A worker keeps exiting and starting again.
          runbook: docs/runbook.md#tercetworkerrestarting
          page: http://127.0.0.1:8050/

      - alert: TercetLagging
        # A backlog that will be gone within the hour is a worker doing its job.
        expr: tercet_lag_messages > 10000 and predict_linear(tercet_lag_messages[15m], 3600) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A worker is behind, and will still be in an hour.
          runbook: docs/runbook.md#tercetlagging
          page: http://127.0.0.1:8050/

      - alert: TercetRejecting
        # The second half is for a feed too slow to have ten rejects in an hour.
        expr: |
          sum by (job) (increase(tercet_rejects_total{reason!="market_closed"}[1h]))
            > clamp_min(0.01 * sum by (job) (increase(tercet_ticks_total[1h])), 10)
          or
          sum by (job) (increase(tercet_rejects_total{reason!="market_closed"}[4d]))
            > clamp_min(0.5 * sum by (job) (increase(tercet_ticks_total[4d])), 2.5)
        labels: {severity: warning}
        annotations:
          summary: Too many ticks are being rejected.
          runbook: docs/runbook.md#tercetrejecting
          page: http://127.0.0.1:8050/

      - alert: TercetSeriesRejected
        # One series among many is too small a share for TercetRejecting.
        expr: max by (job, series) (tercet_series_rejected_ticks_in_a_row) >= 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Every tick of a series is being rejected.
          runbook: docs/runbook.md#tercetseriesrejected
          page: http://127.0.0.1:8050/series?name={{ $labels.series | urlquery }}

      - alert: TercetLostMessages
        # Not increase(): a worker finds the loss as it starts, often before its first scrape.
        expr: |
          tercet_lost_messages_total > 0
          unless tercet_lost_messages_total == last_over_time(tercet_lost_messages_total[1h] offset 1h)
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted ticks before they were read.
          runbook: docs/runbook.md#tercetlostmessages
          page: http://127.0.0.1:8050/

  - name: tercet-relays
    rules:
      - record: relay:tercet_rows_without_value:increase1h
        expr: |
          sum by (job, relay) (
            increase(tercet_relay_skipped_total{reason="valueless"}[1h])
            or increase(tercet_relay_covariate_only_ticks_total[1h])
          )

      - alert: TercetRelayDown
        # One that has answered today, under any address, and then one that never has. Only the first has a name.
        expr: |
          group by (job, relay) (last_over_time(tercet_relay_lag_messages[1d]))
            unless group by (job, relay) (tercet_relay_lag_messages)
          or
          max by (job, instance) (up{job=~"tercet.*", role="relay"}) == 0
            unless on (job, instance) last_over_time(tercet_relay_lag_messages[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A relay does not answer, so its topic's ticks reach no worker.
          runbook: docs/runbook.md#tercetrelaydown
          page: http://127.0.0.1:8050/

      - alert: TercetRelayRestarting
        expr: changes(process_start_time_seconds{job=~"tercet.*", role="relay"}[30m]) >= 4
        labels: {severity: critical}
        annotations:
          summary: A relay keeps exiting and starting again.
          runbook: docs/runbook.md#tercetrelayrestarting
          page: http://127.0.0.1:8050/

      - alert: TercetRelayStalled
        # A relay commits every 10 s, even when it is idle. One that has found no tick has an alert of its own.
        expr: |
          max by (job, relay) (
            time() - tercet_relay_last_commit_timestamp_seconds > 120
            and tercet_relay_lag_messages > 0
            unless tercet_relay_waiting_for_ticks + tercet_relay_waiting_for_registry > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Messages are waiting, and a relay commits nothing.
          runbook: docs/runbook.md#tercetrelaystalled
          page: http://127.0.0.1:8050/

      - alert: TercetRelayWaitingForRegistry
        expr: max by (job, relay) (tercet_relay_waiting_for_registry) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A relay is held up until the schema registry answers.
          runbook: docs/runbook.md#tercetrelaywaitingforregistry
          page: http://127.0.0.1:8050/

      - alert: TercetRelayFindsNoTicks
        expr: max by (job, relay) (tercet_relay_waiting_for_ticks) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A relay reads messages, and finds no tick in them.
          runbook: docs/runbook.md#tercetrelayfindsnoticks
          page: http://127.0.0.1:8050/

      - alert: TercetRelayMissesValues
        # Any such reject, even before the first scrape. Or else far more rows lack a value than did the day before.
        expr: |
          group by (job, relay) (
            increase(tercet_relay_rejects_total{reason="no_value_field"}[1h]) > 0
            or
            tercet_relay_rejects_total{reason="no_value_field"} > 0
              and on (job, instance) time() - process_start_time_seconds < 3600
          )
          or
          group by (job, relay) (
            relay:tercet_rows_without_value:increase1h
              > 10 + 2 * max_over_time(relay:tercet_rows_without_value:increase1h[1d] offset 6h)
            and relay:tercet_rows_without_value:increase1h offset 1d
          )
        labels: {severity: warning}
        annotations:
          summary: Some of a relay's messages have lost their value, as when a producer renames its field.
          runbook: docs/runbook.md#tercetrelaymissesvalues
          page: http://127.0.0.1:8050/

      - alert: TercetRelayLagging
        expr: |
          max by (job, relay) (
            tercet_relay_lag_messages > 10000 and predict_linear(tercet_relay_lag_messages[15m], 3600) > 10000
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A relay is behind, and will still be in an hour.
          runbook: docs/runbook.md#tercetrelaylagging
          page: http://127.0.0.1:8050/

      - alert: TercetRelayRejecting
        # As TercetRejecting. The last part is for a backlog that is rejected before the first scrape.
        expr: |
          sum by (job, relay) (increase(tercet_relay_rejects_total[1h]))
            > clamp_min(0.01 * sum by (job, relay) (increase(tercet_relay_ticks_total[1h])), 10)
          or
          sum by (job, relay) (increase(tercet_relay_rejects_total[4d]))
            > clamp_min(0.5 * sum by (job, relay) (increase(tercet_relay_ticks_total[4d])), 2.5)
          or
          sum by (job, relay) (tercet_relay_rejects_total and on (job, instance) time() - process_start_time_seconds < 3600)
            > clamp_min(0.01 * sum by (job, relay) (tercet_relay_ticks_total), 10)
        labels: {severity: warning}
        annotations:
          summary: A relay rejects too many of its topic's messages.
          runbook: docs/runbook.md#tercetrelayrejecting
          page: http://127.0.0.1:8050/

      - alert: TercetRelayLostMessages
        expr: |
          max by (job, relay) (
            tercet_relay_lost_messages_total > 0
            unless tercet_relay_lost_messages_total == last_over_time(tercet_relay_lost_messages_total[1h] offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted messages before they were relayed.
          runbook: docs/runbook.md#tercetrelaylostmessages
          page: http://127.0.0.1:8050/

  - name: tercet-library
    rules:
      - alert: TercetLibraryRefused
        expr: max by (job) (tercet_library_refused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Workers cannot use the newest library, and keep the last good one.
          runbook: docs/runbook.md#tercetlibraryrefused
          page: http://127.0.0.1:8050/

      - alert: TercetLibraryStale
        # With few new bars there is nothing to learn, and an old library is the right one.
        expr: |
          time() - max by (job, question) (tercet_library_published_timestamp_seconds > 0)
            > on (job) group_left () clamp_min(7 * max by (job) (tercet_miner_interval_seconds), 30 * 86400)
          and on (job) sum by (job) (increase(tercet_bars_total[7d])) > 100
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Bars keep coming, and no new library has become active for a long time.
          runbook: docs/runbook.md#tercetlibrarystale
          page: http://127.0.0.1:8050/question?name={{ $labels.question | urlquery }}

      - alert: TercetMinerFailing
        # A miner that has died reports nothing, hence the second half.
        expr: |
          max by (job) (tercet_miner_last_attempt_timestamp_seconds)
            > max by (job) (tercet_miner_last_success_timestamp_seconds)
          or
          time() - max by (job) (tercet_miner_last_attempt_timestamp_seconds)
            > 2 * max by (job) (tercet_miner_interval_seconds > 0) + 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The miner's last run failed, or it has missed two.
          runbook: docs/runbook.md#tercetminerfailing
          page: http://127.0.0.1:8050/

  - name: tercet-proof
    rules:
      # How far the hit rate lies below the stated confidence.
      - record: job:tercet_shortfall:ratio
        labels: {window: 1d}
        expr: |
          (sum by (job, question) (increase(tercet_promised_hits_total[1d]))
            - sum by (job, question) (increase(tercet_outcomes_total{result="hit"}[1d])))
          / (sum by (job, question) (increase(tercet_outcomes_total{result!="void"}[1d])) > 0)
      - record: job:tercet_shortfall:ratio
        labels: {window: 14d}
        expr: |
          (sum by (job, question) (increase(tercet_promised_hits_total[14d]))
            - sum by (job, question) (increase(tercet_outcomes_total{result="hit"}[14d])))
          / (sum by (job, question) (increase(tercet_outcomes_total{result!="void"}[14d])) > 0)

      # Series often miss together, so all the calls that are scored between two scrapes count as one trial.
      - record: job:tercet_trials:count
        labels: {window: 1d}
        expr: max by (job, question) (changes(tercet_promised_hits_total[1d]))
      - record: job:tercet_trials:count
        labels: {window: 14d}
        expr: max by (job, question) (changes(tercet_promised_hits_total[14d]))

      - alert: TercetBrokenPromise
        # 0.08 is the tolerance that the drift rule allows too. The rest is three standard errors at their widest.
        # Trials whose horizons overlap count as one. A question that is no longer asked has no horizon.
        expr: |
          max by (job, question) (job:tercet_shortfall:ratio > 0.08 + 1.5 / sqrt(
            job:tercet_trials:count / on (job, question) group_left ()
            (max by (job, question) (tercet_horizon_bars) or group by (job, question) (job:tercet_trials:count))
          ))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Calls come true less often than their confidence says, by more than chance explains.
          runbook: docs/runbook.md#tercetbrokenpromise
          page: http://127.0.0.1:8050/question?name={{ $labels.question | urlquery }}

      - alert: TercetDrifted
        # A drifted series publishes no calls, so TercetBrokenPromise cannot see it.
        expr: |
          sum by (job, question) (increase(tercet_abstentions_total{reason="drifted"}[1d]))
            > clamp_min(sum by (job, question) (increase(tercet_decisions_total[1d])), 10)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The drift rule withholds more calls than are made.
          runbook: docs/runbook.md#tercetdrifted
          page: http://127.0.0.1:8050/question?name={{ $labels.question | urlquery }}

  - name: tercet-forecasts
    rules:
      - record: job:tercet_coverage_promised:ratio
        labels: {window: 1d}
        expr: |
          sum by (job) (increase(tercet_forecast_promised_total[1d]))
          / (sum by (job) (increase(tercet_forecast_results_total[1d])) > 0)
      - record: job:tercet_coverage_promised:ratio
        labels: {window: 14d}
        expr: |
          sum by (job) (increase(tercet_forecast_promised_total[14d]))
          / (sum by (job) (increase(tercet_forecast_results_total[14d])) > 0)
      - record: job:tercet_coverage:ratio
        labels: {window: 1d}
        expr: |
          sum by (job) (increase(tercet_forecast_results_total{result="inside"}[1d]))
          / (sum by (job) (increase(tercet_forecast_results_total[1d])) > 0)
      - record: job:tercet_coverage:ratio
        labels: {window: 14d}
        expr: |
          sum by (job) (increase(tercet_forecast_results_total{result="inside"}[14d]))
          / (sum by (job) (increase(tercet_forecast_results_total[14d])) > 0)

      # As for calls, all the ranges that are scored between two scrapes count as one trial.
      - record: job:tercet_forecast_trials:count
        labels: {window: 1d}
        expr: max by (job) (changes(tercet_forecast_promised_total[1d]))
      - record: job:tercet_forecast_trials:count
        labels: {window: 14d}
        expr: max by (job) (changes(tercet_forecast_promised_total[14d]))

      - alert: TercetRangesTooNarrow
        # 0.03 for ranges that are still adapting, three standard errors, and two misses, since trials may be few.
        expr: |
          max by (job) (
            job:tercet_coverage_promised:ratio - job:tercet_coverage:ratio
              > 0.03 + 2 / job:tercet_forecast_trials:count + 3 * sqrt(
                job:tercet_coverage_promised:ratio * (1 - job:tercet_coverage_promised:ratio)
                / job:tercet_forecast_trials:count
              )
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Forecast ranges hold less often than their coverage says, by more than chance explains.
          runbook: docs/runbook.md#tercetrangestoonarrow
          page: http://127.0.0.1:8050/

  - name: tercet-anomalies
    rules:
      - alert: TercetManyAnomalies
        # Real series raise about one in 2,000 bars. This is four times that, and five more, since bars may be few.
        expr: |
          sum by (job) (increase(tercet_anomalies_total[15m]))
            > 5 + sum by (job) (increase(tercet_anomaly_bars_total[15m])) / 500
        labels: {severity: warning}
        annotations:
          summary: Many series have begun to do something new at once.
          runbook: docs/runbook.md#tercetmanyanomalies
          page: http://127.0.0.1:8050/

      - alert: TercetWatchFiringOften
        # The expected count is that of all watches together, so this errs towards silence.
        expr: |
          sum by (job, watch) (increase(tercet_matches_total[1h]))
            > on (job) group_left 20 + 5 * sum by (job) (increase(tercet_matches_expected_total[1h]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The watch {{ $labels.watch }} fires far more often than it would have on the history.
          runbook: docs/runbook.md#tercetwatchfiringoften
          page: http://127.0.0.1:8050/
