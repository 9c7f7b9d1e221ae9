# The native stack in containers, with Jaeger. The servers read the same settings files. Needs Compose 2.23.1 or later.
name: freshet

x-database: &database
  image: postgres:18
  command: [postgres, -c, config_file=/etc/freshet/postgresql.conf, -c, listen_addresses=*]
  environment:
    POSTGRES_USER: freshet
    POSTGRES_DB: freshet
    POSTGRES_PASSWORD_FILE: /secrets/freshet/password
    POSTGRES_INITDB_ARGS: --encoding UTF8 --locale C --lc-ctype C.UTF-8
  shm_size: 256mb
  depends_on:
    passwords: {condition: service_completed_successfully}
  healthcheck:
    # Over TCP, which the image's temporary first server does not answer.
    test: [CMD, pg_isready, --host, 127.0.0.1, --username, freshet]
    <<: &healthcheck-timing {interval: 2s, timeout: 5s, retries: 5, start_period: 2m}
  <<: &lasting {restart: unless-stopped, stop_grace_period: 15s}

x-service: &service
  build: .
  depends_on:
    migrate: {condition: service_completed_successfully}
    jaeger: {condition: service_started}
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/readyz"]
    <<: *healthcheck-timing
  <<: *lasting

# Publishes a program that does not check the Host header, behind the check that the services have.
x-proxy: &proxy
  <<: *service
  command: [freshet, proxy]

x-listener-environment: &listener-environment
  FRESHET_LISTEN: 0.0.0.0:8080
  FRESHET_AUTH: none # the ports are published on loopback only
  FRESHET_ALLOWED_HOSTS: commandsvc,projector,queryapi,monitor # rejects a web page that points its own name at loopback

x-service-environment: &service-environment
  <<: *listener-environment
  PGPASSFILE: /secrets/pgpass
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

services:
  # Generates each role's password once, into a volume that only that role's users mount.
  passwords:
    image: postgres:18
    entrypoint:
      - sh
      - -euc
      - |
        for role in /secrets/*; do
          [ -s "$$role/pgpass" ] && continue
          od -An -N16 -tx1 /dev/urandom | tr -d ' \n' > "$$role/password"
          echo "*:*:*:*:$$(cat "$$role/password")" > "$$role/pgpass"
        done
    network_mode: none
    volumes:
      - owner-password:/secrets/freshet
      - command-password:/secrets/freshet_command
      - debezium-password:/secrets/freshet_debezium
      - projector-password:/secrets/freshet_projector
      - query-password:/secrets/freshet_query
      - monitor-password:/secrets/freshet_monitor

  write-db:
    <<: *database
    ports: ["127.0.0.1:5433:5432"]
    configs:
      - {source: postgresql, target: /etc/freshet/postgresql.conf}
      - {source: write-roles, target: /docker-entrypoint-initdb.d/roles.sql}
    volumes:
      - write-db:/var/lib/postgresql
      - owner-password:/secrets/freshet:ro
      - command-password:/secrets/freshet_command:ro
      - debezium-password:/secrets/freshet_debezium:ro
      - projector-password:/secrets/freshet_projector:ro
      - monitor-password:/secrets/freshet_monitor:ro

  read-db:
    <<: *database
    ports: ["127.0.0.1:5434:5432"]
    configs:
      - {source: postgresql, target: /etc/freshet/postgresql.conf}
      - {source: read-roles, target: /docker-entrypoint-initdb.d/roles.sql}
    volumes:
      - read-db:/var/lib/postgresql
      - owner-password:/secrets/freshet:ro
      - projector-password:/secrets/freshet_projector:ro
      - query-password:/secrets/freshet_query:ro
      - monitor-password:/secrets/freshet_monitor:ro

  kafka:
    <<: *lasting
    image: apache/kafka:4.4.0
    environment: # the image appends these to the mounted file
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    configs:
      - {source: kafka, target: /mnt/shared/config/server.properties}
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/19092"] # the broker opens its port only once it is ready
      <<: *healthcheck-timing

  connect:
    <<: *lasting
    image: quay.io/debezium/connect:3.8.0.Final
    # The image's own entrypoint would overwrite the worker's settings with its defaults.
    entrypoint:
      - sh
      - -euc
      - |
        cat /etc/freshet/worker.properties - > /tmp/worker.properties <<END
        bootstrap.servers=kafka:19092
        listeners=http://0.0.0.0:8083
        rest.advertised.host.name=connect
        plugin.path=/kafka/connect
        END
        FRESHET_DEBEZIUM_PASSWORD=$$(cat /secrets/password)
        export FRESHET_DEBEZIUM_PASSWORD
        java -cp '/kafka/libs/*' com.sun.tools.javac.Main -proc:none -d "$$CLASSPATH" /etc/freshet/NoWebPages.java
        echo 2000000 > /proc/self/timerslack_ns || true  # or an idle Debezium spins
        exec /kafka/bin/connect-distributed.sh /tmp/worker.properties
    environment:
      CLASSPATH: /tmp/guard
      KAFKA_HEAP_OPTS: -Xms256m -Xmx1g
      KAFKA_LOG4J_OPTS: -Dlog4j2.configurationFile=/etc/freshet/log4j2.properties
    ports: ["127.0.0.1:8083:8083"]
    configs:
      - {source: worker, target: /etc/freshet/worker.properties}
      - {source: guard, target: /etc/freshet/NoWebPages.java}
      - {source: log4j, target: /etc/freshet/log4j2.properties}
    volumes:
      - debezium-password:/secrets:ro
    depends_on:
      passwords: {condition: service_completed_successfully}
      kafka: {condition: service_healthy}
      write-db: {condition: service_healthy}
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8083/health"]
      <<: *healthcheck-timing

  jaeger:
    <<: *lasting
    image: jaegertracing/jaeger:2.20.0
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]
      <<: *healthcheck-timing

  jaeger-proxy:
    <<: *proxy
    environment:
      <<: *listener-environment
      FRESHET_PROXY_UPSTREAM: http://jaeger:16686
    ports: ["127.0.0.1:16686:8080"]
    depends_on: [jaeger]

  # Also runs any other command: docker compose run --rm --no-deps migrate freshet connector status
  migrate:
    build: .
    command:
      - sh
      - -euc
      - |
        types=$$(commandsvc migrate)
        exec freshet migrate $$(printf -- '--aggregate %s ' $$types)
    environment:
      FRESHET_WRITE_DB: postgres://freshet@write-db/freshet?sslmode=disable
      FRESHET_READ_DB: postgres://freshet@read-db/freshet?sslmode=disable
      FRESHET_KAFKA_BOOTSTRAP_SERVERS: kafka:19092
      FRESHET_CONNECT_URL: http://connect:8083
      FRESHET_COMMAND_URL: http://commandsvc:8080
      FRESHET_QUERY_URL: http://queryapi:8080
      FRESHET_START_COMMAND: docker compose start
      PGPASSFILE: /secrets/pgpass
    volumes:
      - owner-password:/secrets:ro
    depends_on:
      write-db: {condition: service_healthy}
      read-db: {condition: service_healthy}
      connect: {condition: service_healthy}

  commandsvc:
    <<: *service
    command: [commandsvc]
    environment:
      <<: *service-environment
      FRESHET_WRITE_DB: postgres://freshet_command@write-db/freshet?sslmode=disable
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - command-password:/secrets:ro

  # It publishes no port, so it scales: docker compose up --scale projector=2
  projector:
    <<: *service
    command: [projector]
    environment:
      <<: *service-environment
      FRESHET_WRITE_DB: postgres://freshet_projector@write-db/freshet?sslmode=disable
      FRESHET_READ_DB: postgres://freshet_projector@read-db/freshet?sslmode=disable
      FRESHET_KAFKA_BOOTSTRAP_SERVERS: kafka:19092
    volumes:
      - projector-password:/secrets:ro

  queryapi:
    <<: *service
    command: [queryapi]
    environment:
      <<: *service-environment
      FRESHET_READ_DB: postgres://freshet_query@read-db/freshet?sslmode=disable
    ports: ["127.0.0.1:8081:8080"]
    volumes:
      - query-password:/secrets:ro

  monitor:
    <<: *service
    command: [freshet, monitor]
    environment:
      <<: *service-environment
      FRESHET_WRITE_DB: postgres://freshet_monitor@write-db/freshet?sslmode=disable
      FRESHET_READ_DB: postgres://freshet_monitor@read-db/freshet?sslmode=disable
      FRESHET_KAFKA_BOOTSTRAP_SERVERS: kafka:19092
      FRESHET_CONNECT_URL: http://connect:8083
      FRESHET_COMMAND_URL: http://commandsvc:8080
      FRESHET_QUERY_URL: http://queryapi:8080
      FRESHET_START_COMMAND: docker compose start
      FRESHET_JAEGER_URL: http://localhost:16686 # as a browser reaches it
    ports: ["127.0.0.1:8082:8080"]
    volumes:
      - monitor-password:/secrets:ro

  # These three start only with: docker compose --profile metrics up
  prometheus:
    <<: *lasting
    profiles: [metrics]
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/freshet/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.cors.origin=http://localhost:9090 # by default, pages of any site may read it
    configs:
      - {source: prometheus, target: /etc/freshet/prometheus.yaml}
      - {source: alerts, target: /etc/freshet/alerts.yaml}
    volumes:
      - prometheus:/prometheus
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      <<: *healthcheck-timing

  prometheus-proxy:
    <<: *proxy
    profiles: [metrics]
    environment:
      <<: *listener-environment
      FRESHET_PROXY_UPSTREAM: http://prometheus:9090
    ports: ["127.0.0.1:9090:8080"]
    depends_on: [prometheus]

  grafana:
    <<: *lasting
    profiles: [metrics]
    image: grafana/grafana:12.3.1
    environment: # anyone on this machine may look, and nobody can sign in with the stock password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_SERVER_DOMAIN: localhost
      GF_SERVER_ENFORCE_DOMAIN: "true" # redirects any other Host, except for its own metrics and its health check
      GF_METRICS_ENABLED: "false"
      GF_AUTH_ANONYMOUS_HIDE_VERSION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/freshet/dashboard.json
    ports: ["127.0.0.1:3000:3000"]
    configs:
      - {source: grafana-datasource, target: /etc/grafana/provisioning/datasources/freshet.yaml}
      - {source: grafana-provider, target: /etc/grafana/provisioning/dashboards/freshet.yaml}
      - {source: dashboard, target: /etc/freshet/dashboard.json}
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      <<: *healthcheck-timing

configs:
  postgresql: {file: cmd/freshet/stack/postgresql.conf}
  kafka: {file: cmd/freshet/stack/kafka.properties}
  worker: {file: connect/worker.properties}
  guard: {file: connect/NoWebPages.java}
  log4j: {file: connect/log4j2.properties}
  prometheus: {file: monitor/prometheus.yaml}
  alerts: {file: monitor/alerts.yaml}
  grafana-datasource: {file: monitor/grafana/datasource.yaml}
  grafana-provider: {file: monitor/grafana/provider.yaml}
  dashboard: {file: monitor/grafana/dashboard.json}
  write-roles:
    content: |
      set log_min_error_statement = panic;
      \set password `cat /secrets/freshet_command/password`
      create role freshet_command login password :'password';
      \set password `cat /secrets/freshet_debezium/password`
      create role freshet_debezium login replication password :'password';
      \set password `cat /secrets/freshet_projector/password`
      create role freshet_projector login password :'password';
      \set password `cat /secrets/freshet_monitor/password`
      create role freshet_monitor login password :'password';
  read-roles:
    content: |
      set log_min_error_statement = panic;
      \set password `cat /secrets/freshet_projector/password`
      create role freshet_projector login password :'password';
      \set password `cat /secrets/freshet_query/password`
      create role freshet_query login password :'password';
      \set password `cat /secrets/freshet_monitor/password`
      create role freshet_monitor login password :'password';

volumes:
  write-db:
  read-db:
  kafka:
  prometheus:
  owner-password:
  command-password:
  debezium-password:
  projector-password:
  query-password:
  monitor-password:
