asyncapi: 3.0.0
info:
  title: Tercet
  version: 0.2.0
  description: Operations are Tercet's own. It writes in transactions, so readers must set `isolation.level=read_committed`.
    Generated from the code by `make docs`.
defaultContentType: application/json
servers:
  local:
    host: 127.0.0.1:9092
    protocol: kafka
channels:
  ticks:
    address: '{app}.ticks'
    description: The input.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Tick:
        payload:
          $ref: '#/components/schemas/Tick'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
      KnownTick:
        payload:
          $ref: '#/components/schemas/KnownTick'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
      Ticks:
        payload:
          type: array
          items:
            anyOf:
            - $ref: '#/components/schemas/Tick'
            - $ref: '#/components/schemas/KnownTick'
          maxItems: 10000
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  bars:
    address: '{app}.bars'
    description: The history that the miner reads.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Bar:
        payload:
          $ref: '#/components/schemas/Bar'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
      Event:
        payload:
          $ref: '#/components/schemas/Event'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
      KnownValues:
        payload:
          $ref: '#/components/schemas/KnownValues'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings:
      retention.ms: '-1'
      retention.bytes: '-1'
  decisions:
    address: '{app}.decisions'
    description: Calls and, with `--all`, abstentions.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Decision:
        payload:
          $ref: '#/components/schemas/Decision'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  outcomes:
    address: '{app}.outcomes'
    description: What followed each call.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Outcome:
        payload:
          $ref: '#/components/schemas/Outcome'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  forecasts:
    address: '{app}.forecasts'
    description: With `--forecasts`, the values and ranges of the next B bars.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Forecast:
        payload:
          $ref: '#/components/schemas/Forecast'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  regimes:
    address: '{app}.regimes'
    description: With `--regimes`, the state of each series.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Regime:
        payload:
          $ref: '#/components/schemas/Regime'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  scenes:
    address: '{app}.scenes'
    description: With `--scenes`, the events that ran across channels.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Scene:
        payload:
          $ref: '#/components/schemas/Scene'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  anomalies:
    address: '{app}.anomalies'
    description: With `--anomalies`, the start of each incident.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Anomaly:
        payload:
          $ref: '#/components/schemas/Anomaly'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  matches:
    address: '{app}.matches'
    description: Each new occurrence of a watch's example.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Match:
        payload:
          $ref: '#/components/schemas/Match'
        bindings:
          kafka:
            key:
              type: string
              description: The series.
    x-topic-settings: {}
  rejects:
    address: '{app}.rejects'
    description: Ticks that could not be used, under their own keys.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Reject:
        description: The tick's first 512 KiB.
        contentType: application/octet-stream
        payload:
          type: string
          format: binary
        headers:
          type: object
          properties:
            version:
              type: string
              const: '1'
            reason:
              type: string
              enum:
              - malformed
              - bad_time
              - bad_value
              - no_value_field
              - bad_name
              - too_large
              - unkeyed
              - too_many_series
              - too_many_events
              - too_many_known
              - late
              - far_ahead
              - market_closed
            detail:
              type: string
              description: What was wrong, in words.
            source:
              type: string
              description: Where the tick was, as topic/partition/offset.
          required:
          - version
          - reason
          - detail
          - source
    x-topic-settings: {}
  libraries:
    address: '{app}.libraries'
    description: 'The libraries topic: each library''s bytes in chunks and then its manifest, the watches, and notices to
      workers.


      For each question and glob, the active library is the first usable in this order: held, and then newest first.

      '
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Manifest:
        payload:
          $ref: '#/components/schemas/Manifest'
      MinerReport:
        payload:
          $ref: '#/components/schemas/MinerReport'
      Backfill:
        payload:
          $ref: '#/components/schemas/Backfill'
      ImportNotice:
        payload:
          $ref: '#/components/schemas/ImportNotice'
      SeriesChange:
        payload:
          $ref: '#/components/schemas/SeriesChange'
      Watch:
        payload:
          $ref: '#/components/schemas/Watch'
      Chunk:
        description: Up to 512 KiB of a library's file.
        contentType: application/octet-stream
        payload:
          type: string
          format: binary
    x-topic-settings:
      cleanup.policy: compact
  changes:
    address: '{app}.changes'
    description: The notices that delete or reset series. One counts once the libraries topic has its key too.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      SeriesChange:
        payload:
          $ref: '#/components/schemas/SeriesChange'
    x-topic-settings:
      cleanup.policy: compact
  state:
    address: '{app}.state'
    description: The workers' changelog.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      State:
        description: Internal. Do not read it.
        contentType: application/octet-stream
        payload:
          type: string
          format: binary
    x-topic-settings:
      cleanup.policy: compact
      segment.bytes: '52428800'
      segment.ms: '600000'
  relays:
    address: '{app}.relays'
    description: How far each relay has got in its source.
    parameters:
      app:
        default: tercet
        description: The prefix of the topics, and the name of the consumer group.
    messages:
      Position:
        description: Internal. `tercet status` shows it.
        contentType: application/octet-stream
        payload:
          type: string
          format: binary
    x-topic-settings:
      cleanup.policy: compact
      segment.bytes: '52428800'
      segment.ms: '600000'
operations:
  receiveTicks:
    action: receive
    channel:
      $ref: '#/channels/ticks'
  sendBars:
    action: send
    channel:
      $ref: '#/channels/bars'
  receiveBars:
    action: receive
    channel:
      $ref: '#/channels/bars'
  sendDecisions:
    action: send
    channel:
      $ref: '#/channels/decisions'
  sendOutcomes:
    action: send
    channel:
      $ref: '#/channels/outcomes'
  sendForecasts:
    action: send
    channel:
      $ref: '#/channels/forecasts'
  sendRegimes:
    action: send
    channel:
      $ref: '#/channels/regimes'
  sendScenes:
    action: send
    channel:
      $ref: '#/channels/scenes'
  sendAnomalies:
    action: send
    channel:
      $ref: '#/channels/anomalies'
  sendMatches:
    action: send
    channel:
      $ref: '#/channels/matches'
  sendRejects:
    action: send
    channel:
      $ref: '#/channels/rejects'
  sendLibraries:
    action: send
    channel:
      $ref: '#/channels/libraries'
  receiveLibraries:
    action: receive
    channel:
      $ref: '#/channels/libraries'
  sendChanges:
    action: send
    channel:
      $ref: '#/channels/changes'
  receiveChanges:
    action: receive
    channel:
      $ref: '#/channels/changes'
  sendState:
    action: send
    channel:
      $ref: '#/channels/state'
  receiveState:
    action: receive
    channel:
      $ref: '#/channels/state'
  sendRelays:
    action: send
    channel:
      $ref: '#/channels/relays'
  receiveRelays:
    action: receive
    channel:
      $ref: '#/channels/relays'
components:
  schemas:
    Anomaly:
      description: 'The start of an incident: a window unlike any that its series remembers.'
      properties:
        closed_by_heartbeat:
          default: false
          description: A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not
            revised.
          title: Closed By Heartbeat
          type: boolean
        version:
          const: 1
          title: Version
          type: integer
        id:
          title: Id
          type: string
        series:
          title: Series
          type: string
        time:
          description: The end of the bar that raised it.
          format: date-time
          title: Time
          type: string
        score:
          description: The distance over its threshold, up to 1,000. It is no probability, and the incident may yet grow.
          minimum: 1
          title: Score
          type: number
        layer:
          enum:
          - A
          - B
          - C
          title: Layer
          type: string
        kind:
          description: '`level`: a value outside the range so far. `time_of_day`: one outside the range at this time of the
            last days.

            `shape`: a window unlike any earlier one. `spread`: the same, for the size of the moves between bars.'
          enum:
          - level
          - time_of_day
          - shape
          - spread
          title: Kind
          type: string
        usual:
          anyOf:
          - maxItems: 2
            minItems: 2
            prefixItems:
            - type: number
            - type: number
            type: array
          - type: 'null'
          default: null
          description: For `level` and `time_of_day`, the range that the value has left.
          title: Usual
        start:
          description: The start of the window.
          format: date-time
          title: Start
          type: string
        end:
          description: Its end, which is `time`.
          format: date-time
          title: End
          type: string
        step:
          description: The length of each of its points.
          title: Step
          type: string
        values:
          description: 'Its points: means or, for `spread`, typical moves.'
          items:
            type: number
          title: Values
          type: array
        nearest:
          $ref: '#/components/schemas/EarlierStretch'
      required:
      - version
      - id
      - series
      - time
      - score
      - layer
      - kind
      - start
      - end
      - step
      - values
      - nearest
      title: Anomaly
      type: object
    Backfill:
      description: A notice, under the key `backfill`. When its token changes, workers rebuild their windows from the bars
        topic.
      properties:
        version:
          const: 1
          title: Version
          type: integer
        token:
          title: Token
          type: string
        marked:
          default: false
          description: The new records have the field `backfilled`, so only their series need be rebuilt.
          title: Marked
          type: boolean
      required:
      - version
      - token
      title: Backfill
      type: object
    Bar:
      description: 'A closed C bar. It replaces any earlier record with the same series and time.


        One that had ticks of covariates alone has a count of 0, and nulls for the target.'
      properties:
        version:
          const: 1
          title: Version
          type: integer
        series:
          title: Series
          type: string
        time:
          description: The bar's start.
          format: date-time
          title: Time
          type: string
        end:
          format: date-time
          title: End
          type: string
        step:
          description: The length of a C bar. The one at a clock change may be shorter or longer.
          title: Step
          type: string
        count:
          title: Count
          type: integer
        mean:
          anyOf:
          - type: number
          - type: 'null'
          title: Mean
        open:
          anyOf:
          - type: number
          - type: 'null'
          title: Open
        high:
          anyOf:
          - type: number
          - type: 'null'
          title: High
        low:
          anyOf:
          - type: number
          - type: 'null'
          title: Low
        close:
          anyOf:
          - type: number
          - type: 'null'
          title: Close
        channels:
          anyOf:
          - additionalProperties:
              anyOf:
              - type: number
              - type: 'null'
            type: object
          - type: 'null'
          default: null
          description: Each covariate's aggregate, or null if the bar had no tick of it.
          title: Channels
        closed_by_heartbeat:
          default: false
          description: A heartbeat closed the bar. If more ticks come for it, it is written again.
          title: Closed By Heartbeat
          type: boolean
        last_tick:
          anyOf:
          - format: date-time
            type: string
          - type: 'null'
          default: null
          description: Set on a series' newest backfilled bar. Live ticks after this time still count in the bar.
          title: Last Tick
        retracted:
          default: false
          description: The bar's ticks had a wrong time, so there is no such bar. Its count is 0, and its values are null.
          title: Retracted
          type: boolean
        backfilled:
          default: false
          description: A backfill wrote it, and not a worker.
          title: Backfilled
          type: boolean
        corrected:
          default: false
          description: A backfill wrote it in place of an earlier bar.
          title: Corrected
          type: boolean
      required:
      - version
      - series
      - time
      - end
      - step
      - count
      - mean
      - open
      - high
      - low
      - close
      title: Bar
      type: object
    Decision:
      description: A call or an abstention, at the close of one B bar of one series.
      properties:
        closed_by_heartbeat:
          default: false
          description: A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not
            revised.
          title: Closed By Heartbeat
          type: boolean
        version:
          const: 1
          title: Version
          type: integer
        id:
          description: A key that depends only on the app, the series, the question and the time.
          title: Id
          type: string
        series:
          title: Series
          type: string
        question:
          default: default
          description: The question's name.
          title: Question
          type: string
        asked:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          description: The question spelled out, as in `below:40 within 3 bars of 1h`. Null if there is no library.
          title: Asked
        time:
          description: The end of the B bar that closed.
          format: date-time
          title: Time
          type: string
        step:
          description: The length of a B bar.
          title: Step
          type: string
        horizon:
          description: How many B bars ahead it looks.
          title: Horizon
          type: integer
        target_time:
          description: The earliest end of the horizon. Bars without ticks are skipped, so it may end later.
          format: date-time
          title: Target Time
          type: string
        kind:
          enum:
          - theme
          - joint
          - abstain
          title: Kind
          type: string
        reference:
          description: The last value of the bar that closed.
          title: Reference
          type: number
        library:
          anyOf:
          - type: string
          - type: 'null'
          description: The id of the active library.
          title: Library
        reason:
          anyOf:
          - enum:
            - warming_up
            - no_library
            - unknown_series
            - mined_period
            - already_there
            - unfamiliar_input
            - no_match
            - layers_disagree
            - below_confidence
            - no_proven_skill
            - drifted
            type: string
          - type: 'null'
          default: null
          description: For an abstention, why no call was made.
          title: Reason
        outcome:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          title: Outcome
        confidence:
          anyOf:
          - maximum: 1
            minimum: 0
            type: number
          - type: 'null'
          default: null
          description: How often calls like this one come true.
          title: Confidence
        base_rate:
          anyOf:
          - maximum: 1
            minimum: 0
            type: number
          - type: 'null'
          default: null
          description: How often the called outcome happened in the mined history.
          title: Base Rate
        alarm:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          description: For a call of `crosses`, the id of the first call in its unbroken run of warnings. Page when it equals
            `id`.
          title: Alarm
        probabilities:
          anyOf:
          - additionalProperties:
              maximum: 1
              minimum: 0
              type: number
            type: object
          - type: 'null'
          default: null
          title: Probabilities
        evidence:
          anyOf:
          - $ref: '#/components/schemas/Evidence'
          - type: 'null'
          default: null
      required:
      - version
      - id
      - series
      - time
      - step
      - horizon
      - target_time
      - kind
      - reference
      - library
      title: Decision
      type: object
    EarlierStretch:
      description: Of all that the series remembers, the stretch that is most like the anomaly's window.
      properties:
        start:
          format: date-time
          title: Start
          type: string
        end:
          format: date-time
          title: End
          type: string
        distance:
          description: The root mean square of the differences between its points and the window's, in the series' own units.
          title: Distance
          type: number
        values:
          items:
            type: number
          title: Values
          type: array
      required:
      - start
      - end
      - distance
      - values
      title: EarlierStretch
      type: object
    Episode:
      description: A past B close that resembles this one, and the outcome that followed it.
      properties:
        series:
          title: Series
          type: string
        time:
          format: date-time
          title: Time
          type: string
        outcome:
          title: Outcome
          type: string
      required:
      - series
      - time
      - outcome
      title: Episode
      type: object
    Event:
      description: An isolated event, written once however often it was announced.
      properties:
        version:
          const: 1
          title: Version
          type: integer
        series:
          description: '`*` if it counts for every series.'
          title: Series
          type: string
        time:
          format: date-time
          title: Time
          type: string
        event:
          title: Event
          type: string
        backfilled:
          default: false
          description: A backfill wrote it, and not a worker.
          title: Backfilled
          type: boolean
      required:
      - version
      - series
      - time
      - event
      title: Event
      type: object
    Evidence:
      description: What a call was based on.
      properties:
        theme:
          anyOf:
          - type: string
          - type: 'null'
          description: The theme that matched, as in `A2-B5-C1`.
          title: Theme
        layers:
          additionalProperties:
            $ref: '#/components/schemas/LayerEvidence'
          title: Layers
          type: object
        episodes:
          description: The most similar episodes, nearest first.
          items:
            $ref: '#/components/schemas/Episode'
          title: Episodes
          type: array
      required:
      - theme
      - layers
      - episodes
      title: Evidence
      type: object
    Forecast:
      description: A forecast made at the close of a B bar. All fields but `path` describe the series' next bar.
      properties:
        closed_by_heartbeat:
          default: false
          description: A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not
            revised.
          title: Closed By Heartbeat
          type: boolean
        version:
          const: 1
          title: Version
          type: integer
        series:
          title: Series
          type: string
        time:
          description: The end of the bar that closed.
          format: date-time
          title: Time
          type: string
        target_time:
          description: The start of the bar that is forecast.
          format: date-time
          title: Target Time
          type: string
        step:
          title: Step
          type: string
        of:
          description: Which figure of that bar is forecast.
          enum:
          - close
          - mean
          - sum
          - max
          - min
          title: Of
          type: string
        value:
          title: Value
          type: number
        lower:
          title: Lower
          type: number
        upper:
          title: Upper
          type: number
        coverage:
          description: How often the bar falls between `lower` and `upper`.
          maximum: 1
          minimum: 0
          title: Coverage
          type: number
        members:
          additionalProperties:
            type: number
          description: Each method's own forecast. One that lacks the bars it needs is left out.
          title: Members
          type: object
        path:
          anyOf:
          - $ref: '#/components/schemas/ForecastPath'
          - type: 'null'
          default: null
          description: 'With `--steps`, `--quantiles`, `--known` or `--holidays`: the forecast of every step, from the first.'
        library:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          description: The id of the library, where there is one.
          title: Library
      required:
      - version
      - series
      - time
      - target_time
      - step
      - of
      - value
      - lower
      - upper
      - coverage
      - members
      title: Forecast
      type: object
    ForecastPath:
      description: The forecasts of a series' next open bars. Each list has an entry for each step.
      properties:
        target_time:
          description: The start of each bar.
          items:
            format: date-time
            type: string
          title: Target Time
          type: array
        value:
          description: The median.
          items:
            type: number
          title: Value
          type: array
        lower:
          items:
            type: number
          title: Lower
          type: array
        upper:
          items:
            type: number
          title: Upper
          type: array
        mean:
          description: The expected value. Unlike medians, these can be added up over steps or series.
          items:
            type: number
          title: Mean
          type: array
        quantiles:
          additionalProperties:
            items:
              type: number
            type: array
          description: By level, such as `0.1`. They never cross.
          title: Quantiles
          type: object
      required:
      - target_time
      - value
      - lower
      - upper
      - mean
      - quantiles
      title: ForecastPath
      type: object
    ImportNotice:
      description: A notice, under the key `import`, that the app is made from an export. Workers wait until that has finished.
      properties:
        version:
          const: 1
          title: Version
          type: integer
        export:
          description: The id of the export's manifest.
          title: Export
          type: string
        channels:
          description: Those of the app's bars, with any that the import adds.
          items:
            type: string
          title: Channels
          type: array
        finished:
          title: Finished
          type: boolean
      required:
      - version
      - export
      - channels
      - finished
      title: ImportNotice
      type: object
    KnownTick:
      description: 'The values that some inputs will have at a time. It moves no watermark, and may stand wherever a tick
        may.


        A later one for the same series and time replaces the values that it names.'
      properties:
        time:
          anyOf:
          - type: integer
          - type: number
          - type: string
          description: The time that the values are for, written as a tick's.
          title: Time
        series:
          anyOf:
          - type: string
          - type: integer
          - type: 'null'
          default: null
          description: By default, the message's key. `*` is every series that has no value of its own.
          title: Series
        known:
          additionalProperties:
            anyOf:
            - type: number
            - type: string
            - type: boolean
            - type: 'null'
          description: By the inputs' names. Null withdraws a value.
          maxProperties: 16
          minProperties: 1
          propertyNames:
            maxLength: 256
            minLength: 1
          title: Known
          type: object
        issued:
          anyOf:
          - type: integer
          - type: number
          - type: string
          - type: 'null'
          default: null
          description: When the values were issued. No earlier close sees them. By default they count from their arrival.
          title: Issued
        copied:
          default: false
          description: Set for `*` if every partition has its own copy, so that workers make none.
          title: Copied
          type: boolean
      required:
      - time
      - known
      title: KnownTick
      type: object
    KnownValues:
      description: Values of inputs that are known in advance, written when they are new or have changed.
      properties:
        version:
          const: 1
          title: Version
          type: integer
        series:
          description: '`*` if they count for every series. Each partition then has its own copy.'
          title: Series
          type: string
        time:
          format: date-time
          title: Time
          type: string
        known:
          additionalProperties:
            anyOf:
            - type: number
            - type: 'null'
          description: By the inputs' names. Null withdraws a value.
          title: Known
          type: object
        issued:
          anyOf:
          - format: date-time
            type: string
          - type: 'null'
          default: null
          description: When they were issued, if their producer said so.
          title: Issued
        received:
          anyOf:
          - format: date-time
            type: string
          - type: 'null'
          default: null
          description: Otherwise, the time from which the worker's decisions could see them. Absent for a backfill.
          title: Received
        backfilled:
          default: false
          description: A backfill wrote it, and not a worker.
          title: Backfilled
          type: boolean
      required:
      - version
      - series
      - time
      - known
      title: KnownValues
      type: object
    LayerEvidence:
      description: How one layer's window compares with that layer's patterns.
      properties:
        pattern:
          anyOf:
          - type: string
          - type: 'null'
          description: The pattern that the live window matched, or null if it lies outside every radius.
          title: Pattern
        distance:
          description: The root mean square distance per point from the live window to that pattern, or else to the nearest.
          title: Distance
          type: number
        vote:
          anyOf:
          - type: string
          - type: 'null'
          description: The outcome that this layer alone favours.
          title: Vote
      required:
      - pattern
      - distance
      - vote
      title: LayerEvidence
      type: object
    Manifest:
      description: 'Announces a library whose chunks have been written. Writing it again makes that library the newest.


        Its key is `manifest/ID`, and those of the chunks are `chunk/ID/NUMBER`.'
      properties:
        version:
          const: 1
          title: Version
          type: integer
        id:
          pattern: ^[\w.:-]{1,128}$
          title: Id
          type: string
        chunks:
          maximum: 512
          minimum: 1
          title: Chunks
          type: integer
        sha256:
          description: The checksum of the joined chunks.
          title: Sha256
          type: string
        serves:
          description: The glob of the series that it decides for.
          title: Serves
          type: string
        question:
          default: default
          description: The name of its question.
          title: Question
          type: string
        published:
          format: date-time
          title: Published
          type: string
        held:
          default: false
          description: It was activated by hand, and no newer library replaces it until it is released.
          title: Held
          type: boolean
      required:
      - version
      - id
      - chunks
      - sha256
      - serves
      - published
      title: Manifest
      type: object
    Match:
      description: An occurrence of a watch's example. It is written at the first bar at which it is near enough.
      properties:
        closed_by_heartbeat:
          default: false
          description: A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not
            revised.
          title: Closed By Heartbeat
          type: boolean
        version:
          const: 1
          title: Version
          type: integer
        id:
          description: The same on every worker and in an offline run. `tercet explain` takes it.
          title: Id
          type: string
        watch:
          title: Watch
          type: string
        series:
          title: Series
          type: string
        time:
          description: The end of its last bar.
          format: date-time
          title: Time
          type: string
        start:
          description: The start of its first bar. The next match of this watch and series starts at `time` or later.
          format: date-time
          title: Start
          type: string
        step:
          title: Step
          type: string
        distance:
          description: The root mean square difference from the example, after warping, in standard deviations.
          title: Distance
          type: number
        level:
          description: The mean of its values.
          title: Level
          type: number
        size:
          description: Their standard deviation.
          title: Size
          type: number
      required:
      - version
      - id
      - watch
      - series
      - time
      - start
      - step
      - distance
      - level
      - size
      title: Match
      type: object
    MinerReport:
      description: 'The result of the last mining of a question, under the key `miner/QUESTION/GLOB`, or `miner` for the defaults.


        Workers export it as metrics, so that a batch job needs no port to be scraped on.'
      properties:
        version:
          const: 1
          title: Version
          type: integer
        last_attempt:
          format: date-time
          title: Last Attempt
          type: string
        last_success:
          anyOf:
          - format: date-time
            type: string
          - type: 'null'
          title: Last Success
        interval_s:
          description: The time between runs, or 0 for a miner that runs once.
          title: Interval S
          type: number
        result:
          description: What came of the last attempt, in words.
          title: Result
          type: string
      required:
      - version
      - last_attempt
      - last_success
      - interval_s
      - result
      title: MinerReport
      type: object
    Outcome:
      description: What followed a call, once its horizon has passed.
      properties:
        closed_by_heartbeat:
          default: false
          description: A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not
            revised.
          title: Closed By Heartbeat
          type: boolean
        version:
          const: 1
          title: Version
          type: integer
        id:
          description: The decision's id.
          title: Id
          type: string
        series:
          title: Series
          type: string
        question:
          default: default
          description: The question's name.
          title: Question
          type: string
        asked:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          description: The question spelled out, as it was when the call was made.
          title: Asked
        time:
          description: The decision's time.
          format: date-time
          title: Time
          type: string
        called:
          description: The outcome that the decision named.
          title: Called
          type: string
        confidence:
          maximum: 1
          minimum: 0
          title: Confidence
          type: number
        void:
          description: A gap or a change of layers spoiled the horizon. `actual`, `hit` and `move` are then null.
          title: Void
          type: boolean
        actual:
          anyOf:
          - type: string
          - type: 'null'
          title: Actual
        hit:
          anyOf:
          - type: boolean
          - type: 'null'
          title: Hit
        move:
          anyOf:
          - type: number
          - type: 'null'
          description: The change to the end of the horizon or, for a crossing, to the value that went furthest toward the
            level.
          title: Move
      required:
      - version
      - id
      - series
      - time
      - called
      - confidence
      - void
      - actual
      - hit
      - move
      title: Outcome
      type: object
    Regime:
      description: The state that a series is in at a B close. It is never revised.
      properties:
        closed_by_heartbeat:
          default: false
          description: A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not
            revised.
          title: Closed By Heartbeat
          type: boolean
        version:
          const: 1
          title: Version
          type: integer
        series:
          title: Series
          type: string
        time:
          description: The end of the window's last bar.
          format: date-time
          title: Time
          type: string
        start:
          description: The start of the window's first bar.
          format: date-time
          title: Start
          type: string
        label:
          title: Label
          type: string
        confidence:
          description: How often labels like this one are right.
          maximum: 1
          minimum: 0
          title: Confidence
          type: number
        probabilities:
          additionalProperties:
            maximum: 1
            minimum: 0
            type: number
          title: Probabilities
          type: object
        novel:
          description: The window is unlike all the training windows. Its probabilities then fade toward the base rates.
          title: Novel
          type: boolean
        segments:
          additionalProperties:
            items:
              $ref: '#/components/schemas/Trend'
            type: array
          description: The trends of `value` and of each covariate.
          title: Segments
          type: object
        library:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          description: The id of the active library.
          title: Library
      required:
      - version
      - series
      - time
      - start
      - label
      - confidence
      - probabilities
      - novel
      - segments
      title: Regime
      type: object
    Scene:
      description: One event, seen in each channel in turn.
      properties:
        closed_by_heartbeat:
          default: false
          description: A heartbeat or the end of a file closed the bar. Later ticks still count in it, but the record is not
            revised.
          title: Closed By Heartbeat
          type: boolean
        version:
          const: 1
          title: Version
          type: integer
        series:
          title: Series
          type: string
        time:
          description: The end of the B bar at which the scene became known. That is well after its peaks.
          format: date-time
          title: Time
          type: string
        pattern:
          anyOf:
          - type: string
          - type: 'null'
          description: The nearest pattern, as in `S2`. Null if the mined history had no scenes.
          title: Pattern
        novel:
          description: Whether it lies further from that pattern than 99% of the pattern's members.
          title: Novel
          type: boolean
        channels:
          additionalProperties:
            $ref: '#/components/schemas/Segment'
          description: Each channel's segment, in the order of linking.
          title: Channels
          type: object
        final:
          default: true
          description: False only from `tercet scenes`, if the bars stop before `time`. More of them could have changed the
            scene.
          title: Final
          type: boolean
        library:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          description: The id of the active library.
          title: Library
      required:
      - version
      - series
      - time
      - pattern
      - novel
      - channels
      title: Scene
      type: object
    Segment:
      description: One channel's part in a scene. Each time is the start of a bar, and the bar at `end` is included.
      properties:
        start:
          format: date-time
          title: Start
          type: string
        peak:
          format: date-time
          title: Peak
          type: string
        end:
          format: date-time
          title: End
          type: string
      required:
      - start
      - peak
      - end
      title: Segment
      type: object
    SeriesChange:
      description: 'A notice, under the key `change/ID`, to delete or reset series. Each partition applies it once.


        It is written to the changes topic, and then to the libraries topic. A miner may write there too, so that copy only

        gives the notice its place among the libraries, and tells the workers to look.'
      properties:
        version:
          const: 1
          title: Version
          type: integer
        id:
          pattern: ^\w{1,64}$
          title: Id
          type: string
        action:
          enum:
          - delete
          - reset
          title: Action
          type: string
        series:
          description: The BLAKE2b hash of each name, of 10 bytes and in hexadecimal.
          items:
            type: string
          title: Series
          type: array
        ticks_topic_id:
          description: Kafka's id for the ticks topic. An app with another, as after an import, has nothing to apply.
          title: Ticks Topic Id
          type: string
        offsets:
          description: Where each partition of that topic ended. The change comes after the earlier ticks, and before the
            later.
          items:
            minimum: 0
            type: integer
          title: Offsets
          type: array
        time:
          format: date-time
          title: Time
          type: string
        applied:
          anyOf:
          - format: date-time
            type: string
          - type: 'null'
          default: null
          description: When the command saw that every partition had applied it.
          title: Applied
      required:
      - version
      - id
      - action
      - series
      - ticks_topic_id
      - offsets
      - time
      title: SeriesChange
      type: object
    Tick:
      description: 'A reading, an event or a heartbeat. A message holds one, or an array of them.


        Covariates go by their channels'' names, and one that is not a finite number is missing. Other fields are ignored.'
      properties:
        time:
          anyOf:
          - type: integer
          - type: number
          - type: string
          description: ISO 8601, or an epoch number in s, ms, µs or ns. A time without a zone is in the app's zone.
          title: Time
        series:
          anyOf:
          - type: string
          - type: integer
          - type: 'null'
          default: null
          description: By default, the message's key.
          title: Series
        value:
          anyOf:
          - type: number
          - type: string
          - type: 'null'
          default: null
          description: The target, whatever its column was called.
          title: Value
        event:
          anyOf:
          - minLength: 1
            type: string
          - type: 'null'
          default: null
          description: The name of an isolated event. One for the series `*` counts for every series.
          title: Event
        heartbeat:
          default: false
          description: True if the series' clock has reached `time`, so that its bars that end by then close.
          title: Heartbeat
          type: boolean
        copied:
          default: false
          description: Set on an event for `*` if every partition has its own copy, so that workers make none.
          title: Copied
          type: boolean
      required:
      - time
      title: Tick
      type: object
    Trend:
      description: A part of a window that rises, falls or stays level. Bars are counted from 0, the window's first.
      properties:
        start:
          title: Start
          type: integer
        end:
          title: End
          type: integer
        slope:
          description: The mean change from one bar to the next, in the channel's units.
          title: Slope
          type: number
      required:
      - start
      - end
      - slope
      title: Trend
      type: object
    Watch:
      description: A saved example, under the key `watch/NAME`. Workers write each new occurrence of it to the matches topic.
      properties:
        step:
          description: The length of a bar. A bar's value is the mean of its ticks.
          title: Step
          type: string
        channels:
          default: []
          description: The covariates that are compared, after the value.
          items:
            type: string
          title: Channels
          type: array
        compare:
          default: shape
          description: 'What counts: the shape alone, its size too, or its level as well.'
          enum:
          - shape
          - size
          - level
          title: Compare
          type: string
        warp:
          default: 0.1
          description: How far DTW may shift a bar, as a share of the example's length.
          maximum: 1
          minimum: 0
          title: Warp
          type: number
        max_gap:
          anyOf:
          - type: string
          - type: 'null'
          default: null
          description: The longest gap that a match may span. By default, none.
          title: Max Gap
        values:
          description: For each bar, its value and then each of the channels.
          items:
            items:
              maximum: 1.0e+100
              minimum: -1.0e+100
              type: number
            type: array
          title: Values
          type: array
        origin:
          default: ''
          description: Where it came from, for people.
          title: Origin
          type: string
        version:
          const: 1
          title: Version
          type: integer
        name:
          pattern: ^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$
          title: Name
          type: string
        within:
          description: The greatest distance of a match.
          maximum: 1.0e+100
          minimum: 0
          title: Within
          type: number
        among:
          default: '*'
          description: The glob of the series that it watches.
          title: Among
          type: string
        expected_rate:
          default: 0
          description: Its matches for each bar of the history that it was tried on.
          maximum: 1
          minimum: 0
          title: Expected Rate
          type: number
      required:
      - step
      - values
      - version
      - name
      - within
      title: Watch
      type: object
