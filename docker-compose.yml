# The service on a simulated network, with all that surrounds it. See docs/containers.md.

x-graphvigil: &graphvigil
  build: .
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    # Setting any of these discards all of the image's own defaults.
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *checks
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]

  topics:
    image: apache/kafka:4.3.1
    command:
      - sh
      - -ec
      - >-
        for topic in graph-events graph-alerts; do /opt/kafka/bin/kafka-topics.sh
        --bootstrap-server kafka:19092 --create --if-not-exists --partitions 3 --topic $$topic; done
    depends_on:
      kafka: {condition: service_healthy}

  # Makes the API's token, which Prometheus reads too, and the database's password, once.
  token:
    <<: *graphvigil
    entrypoint: [sh, -ec]
    command:
      - >-
        for file in /var/lib/token/token /var/lib/token/password; do
        test -s $$file || python -c 'import secrets; print(secrets.token_hex(16))' >$$file; done
    volumes: ["token:/var/lib/token"]
    healthcheck: {disable: true}

  graphvigil: &service
    <<: *graphvigil
    restart: unless-stopped
    entrypoint: [sh, -ec]
    command:
      - >-
        GRAPHVIGIL_TOKEN=$$(cat /var/lib/token/token) PGPASSWORD=$$(cat /var/lib/token/password)
        exec graphvigil run /etc/graphvigil/graphvigil.yaml
    environment:
      GRAPHVIGIL_STATE: ${GRAPHVIGIL_STATE:-/var/lib/graphvigil/state}
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - ./configs/compose/graphvigil.yaml:/etc/graphvigil/graphvigil.yaml:ro
      - state:/var/lib/graphvigil
      - token:/var/lib/token:ro
    stop_grace_period: 30s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    depends_on:
      topics: {condition: service_completed_successfully}
      token: {condition: service_completed_successfully}

  # Without configs/compose/standby.env it meets the first service's folder, and is refused.
  standby:
    <<: *service
    profiles: [standby]
    ports: ["127.0.0.1:9465:9464"]

  postgres:
    image: postgres:15
    profiles: [standby]
    restart: unless-stopped
    environment:
      POSTGRES_USER: graphvigil
      POSTGRES_PASSWORD_FILE: /var/lib/token/password
    volumes: ["postgres:/var/lib/postgresql/data", "token:/var/lib/token:ro"]
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, graphvigil]
    depends_on:
      token: {condition: service_completed_successfully}

  feeder:
    <<: *graphvigil
    restart: unless-stopped
    command: [demo, --kafka, "kafka:19092"]
    healthcheck: {disable: true} # it exits if it cannot publish
    depends_on:
      graphvigil: {condition: service_healthy}

  prometheus:
    image: quay.io/prometheus/prometheus:v3.13.1
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./configs/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./configs/prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
      - token:/var/lib/token:ro
    healthcheck:
      <<: *checks
      test: [CMD, promtool, check, ready]
    depends_on:
      token: {condition: service_completed_successfully}

  alertmanager:
    image: prom/alertmanager:v0.34.1
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./configs/compose/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    image: grafana/grafana:13.1.0
    restart: unless-stopped
    # Anyone on this machine may look, and there is no account with a default password.
    environment:
      PROMETHEUS_URL: http://prometheus:9090
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/graphvigil.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./configs/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./configs/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./configs/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  alertmanager:
  grafana:
  kafka:
  postgres:
  prometheus:
  state:
  token:
