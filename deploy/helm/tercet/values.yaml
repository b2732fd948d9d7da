# docs/deploying.md has an example.

image:
  # Your own build of deploy/Dockerfile. There is no public image.
  repository: registry.example.com/tercet
  tag: "" # by default, the chart's appVersion
  pullSecrets: []

# Becomes each pod's tercet.toml, so it takes all that docs/reference/settings.md lists, and no secret.
settings:
  broker: kafka:9092
  layers: 6d,1d,2h
  log_format: json

# What every pod has. The worker, the miner, each relay and the page can set any of these for themselves, and so each
# can have its own login. They also take `settings`, which are laid over those above, and `args`, which are appended.
pod:
  # A Secret of yours, which is mounted at /etc/tercet/kafka if it exists.
  secret: tercet-kafka
  # An account of yours, as for an IAM role.
  serviceAccountName: ""
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}

worker:
  replicas: 2 # any beyond the number of partitions are spares
  storage: {size: 10Gi, className: ""}
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 3Gi} # raise it with series_memory_mb

miner:
  enabled: true
  every: 1d
  ranks: 2
  storage: {size: 5Gi, className: ""}
  resources:
    requests: {memory: 2Gi} # and a core for each rank, unless `cpu` is given
    limits: {memory: 8Gi}

# By a short name. Each has a `topic`, as in
#   trades: {topic: binance.trades, settings: {time: T, value: p, series: s}}
relays: {}

# What a relay has unless it sets its own.
relayResources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

ui:
  enabled: false
  # The address at which people open the page. The alerts link to it.
  url: http://127.0.0.1:8050
  # A Secret of yours, whose key `token` opens the page.
  tokenSecret: tercet-ui
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}

# Both need the Prometheus Operator. Give them the labels that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false # the rules cover every app, so one release should have them for each Prometheus
  labels: {}
