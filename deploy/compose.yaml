# One machine and one Kafka node, with no TLS: docs/deploying.md.
name: tercet

x-tercet: &tercet
  build: {context: .., dockerfile: deploy/Dockerfile}
  env_file: tercet.env
  depends_on:
    kafka: {condition: service_healthy}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 15s
      timeout: 15s
      start_period: 1m

  worker:
    <<: *tercet
    command: [worker, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    deploy: {replicas: 2}
    volumes: ["workers:/data"] # each claims a folder of its own in it
    stop_grace_period: 30s # a worker allows itself 20 s to commit
    healthcheck: &ready
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/readyz')"]
      start_period: 5m

  miner:
    <<: *tercet
    command: [mine, --every, 1d, --publish, --ranks, "2"]
    volumes: ["miner:/data"]
    shm_size: 512m # the ranks talk through it

  # It runs with `--profile relay`. Copy it for each further topic, with the network alias `relay` for Prometheus.
  relay:
    <<: *tercet
    profiles: [relay]
    command: [ingest, "${RELAY_TOPIC:-readings}", --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    env_file: [tercet.env, relay.env]
    volumes: ["relay:/data"]
    healthcheck: *ready

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-}
    # Only the first start needs the password. Asking Compose to require it would stop `logs` and `config` too.
    entrypoint:
      - sh
      - -c
      - |
        if [ -z "$$GF_SECURITY_ADMIN_PASSWORD" ] && [ ! -e "$$GF_PATHS_DATA/grafana.db" ]; then
          echo "Set GRAFANA_PASSWORD to a password for the admin of Grafana, and start it again." >&2
          exit 1
        fi
        exec /run.sh
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  kafka:
  workers:
  miner:
  relay:
  prometheus:
  grafana:
