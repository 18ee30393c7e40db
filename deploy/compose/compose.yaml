# docker compose -f deploy/compose/compose.yaml up --build
#
#   http://localhost:3000  dashboards       http://localhost:9090  Prometheus
#   http://localhost:9788  kvwatch's pages  http://localhost:9093  Alertmanager
#   http://localhost:9789  the joiner's pages
#
# Notifications are printed by the `receiver` service. Nothing asks for a password, so every port is on loopback.

x-kvwatch: &kvwatch
  build: ../..
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 500m
  restart: unless-stopped

services:
  demo:
    <<: *kvwatch
    command: [demo, --open-pages, "--nats=nats://127.0.0.1:4222"]
    # It writes its logs to a temporary directory. On a tmpfs they would count as its memory.
    environment: {TMPDIR: /var/lib/kvwatch}
    volumes: [/var/lib/kvwatch]
    ports: ["127.0.0.1:9788:9788", "127.0.0.1:9789:9789"]

  # It shares the demo's network, so its NATS stays on loopback and needs no token. For agents on other hosts, give
  # it --nats-listen=0.0.0.0:4222, and give it and them one KVWATCH_NATS_TOKEN.
  joiner:
    <<: *kvwatch
    command: [join, --slow=30ms, --open-pages]
    network_mode: service:demo
    environment: {KVWATCH_LISTEN: "0.0.0.0:9789"}
    mem_limit: 756m
    volumes: ["joiner:/var/lib/kvwatch"]

  prometheus:
    image: docker.io/prom/prometheus:v2.53.4
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: docker.io/prom/alertmanager:v0.27.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yaml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ../alertmanager/alertmanager.yaml:/etc/alertmanager/alertmanager.yaml:ro
    ports: ["127.0.0.1:9093:9093"]

  receiver:
    <<: *kvwatch
    entrypoint: [python, /receiver.py, 0.0.0.0, "9099"]
    init: true
    healthcheck: {disable: true}
    volumes:
      - ./receiver.py:/receiver.py:ro

  grafana:
    image: docker.io/grafana/grafana:11.3.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/kvwatch/kvwatch-overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/etc/grafana/kvwatch:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  joiner:
