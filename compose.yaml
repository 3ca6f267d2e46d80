# Kafka, Postgres and the four services, with sandbox providers. See docs/how-to/compose.md.
name: saga-checkout

x-saga: &saga
  image: ${COMPOSE_PROJECT_NAME}:local
  pull_policy: never # the `secrets` service builds it
  init: true # or Python, as process 1, would ignore a signal until it has a handler for it
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  <<: *saga
  restart: unless-stopped
  stop_grace_period: 15s # the process keeps its own limit of 10 s
  depends_on:
    migrate: { condition: service_completed_successfully }

x-kafka: &kafka
  SAGA_KAFKA_BOOTSTRAP: kafka:9092
  SAGA_PARTITIONS: "4" # so that --scale shares the work
  SAGA_DRIVER: ${SAGA_DRIVER:-choreography}

x-tokens: &tokens
  SAGA_ENV_FILE: /secrets/tokens/env

x-webhooks: &webhooks # see docs/how-to/webhooks.md
  SAGA_WEBHOOK_URL: ${SAGA_WEBHOOK_URL:-}
  SAGA_WEBHOOK_SECRET: ${SAGA_WEBHOOK_SECRET:-}
  SAGA_WEBHOOK_SECRET_ALTERNATE: ${SAGA_WEBHOOK_SECRET_ALTERNATE:-}
  SAGA_WEBHOOK_KEEP_DAYS: ${SAGA_WEBHOOK_KEEP_DAYS:-}

x-health: &health
  interval: 3s
  timeout: 5s
  start_period: 2m

x-is-ready: &is-ready |
  import http.client, sys
  service = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
  service.request("GET", "/readyz?strict=true")
  sys.exit(service.getresponse().status != 200)

# Commands that look across the services.
x-operator: &operator
  <<: *saga
  environment:
    <<: [*kafka, *tokens, *webhooks] # `saga recover` writes those that a restore lost
    SAGA_ORDER_DSN_FILE: /secrets/order/dsn
    SAGA_INVENTORY_DSN_FILE: /secrets/inventory/dsn
    SAGA_PAYMENT_DSN_FILE: /secrets/payment/dsn
    SAGA_SHIPPING_DSN_FILE: /secrets/shipping/dsn
    SAGA_ORDER_URL: http://order:8071
    SAGA_INVENTORY_URL: http://inventory:8073
    SAGA_PAYMENT_URL: http://payment:8072
    SAGA_SHIPPING_URL: http://shipping:8074
  volumes:
    - tokens:/secrets/tokens:ro
    - order-dsn:/secrets/order:ro
    - inventory-dsn:/secrets/inventory:ro
    - payment-dsn:/secrets/payment:ro
    - shipping-dsn:/secrets/shipping:ro

services:
  kafka:
    image: apache/kafka:4.4.0
    attach: false # its log would bury the traces
    restart: unless-stopped
    stop_grace_period: 30s
    env_file: deploy/kafka.env
    environment:
      KAFKA_ADVERTISED_LISTENERS: CLIENT://kafka:9092,BROKER://localhost:9093
    volumes: ["kafka-data:/var/lib/kafka/data"]
    healthcheck:
      <<: *health
      # The broker opens this port once it serves. Kafka's own tools would start a JVM each time.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]

  postgres:
    image: postgres:17.11-trixie
    restart: unless-stopped
    stop_grace_period: 60s
    command: [postgres, -c, max_connections=500, -c, "wal_level=${WAL_LEVEL:-replica}"]
    shm_size: 256mb
    environment:
      POSTGRES_PASSWORD_FILE: /secrets/postgres/password
    volumes: ["postgres-data:/var/lib/postgresql/data", "postgres-password:/secrets/postgres:ro"]
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      # Over TCP, as a first start runs a temporary server on the Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  # Three steps that run at each start, and change nothing when there is nothing to do.

  secrets:
    <<: *saga
    build: .
    entrypoint: [python, /opt/provision.py, secrets]
    volumes: ["postgres-password:/secrets/postgres", "tokens:/secrets/tokens"]

  databases:
    <<: *saga
    entrypoint: [python, /opt/provision.py, databases]
    volumes:
      - postgres-password:/secrets/postgres:ro
      - order-dsn:/secrets/order
      - inventory-dsn:/secrets/inventory
      - payment-dsn:/secrets/payment
      - shipping-dsn:/secrets/shipping
    depends_on:
      postgres: { condition: service_healthy }

  migrate:
    <<: *operator
    command: migrate
    depends_on:
      databases: { condition: service_completed_successfully }
      kafka: { condition: service_healthy }

  # Each service can read its own DSN and the tokens, and no other secret but that of its webhooks.

  order:
    <<: *daemon
    command: run order ${NO_RELAY:+--no-relay}
    environment: { <<: [*kafka, *tokens, *webhooks], SAGA_ORDER_DSN_FILE: /secrets/order/dsn }
    volumes: ["order-dsn:/secrets/order:ro", "tokens:/secrets/tokens:ro"]
    healthcheck: { <<: *health, test: [CMD, python, -c, *is-ready, "8071"] }

  inventory:
    <<: *daemon
    command: run inventory ${NO_RELAY:+--no-relay}
    environment: { <<: [*kafka, *tokens], SAGA_INVENTORY_DSN_FILE: /secrets/inventory/dsn }
    volumes: ["inventory-dsn:/secrets/inventory:ro", "tokens:/secrets/tokens:ro"]
    healthcheck: { <<: *health, test: [CMD, python, -c, *is-ready, "8073"] }

  payment:
    <<: *daemon
    command: run payment ${NO_RELAY:+--no-relay}
    environment: { <<: [*kafka, *tokens, *webhooks], SAGA_PAYMENT_DSN_FILE: /secrets/payment/dsn }
    volumes: ["payment-dsn:/secrets/payment:ro", "tokens:/secrets/tokens:ro"]
    healthcheck: { <<: *health, test: [CMD, python, -c, *is-ready, "8072"] }

  shipping:
    <<: *daemon
    command: run shipping ${NO_RELAY:+--no-relay}
    environment: { <<: [*kafka, *tokens], SAGA_SHIPPING_DSN_FILE: /secrets/shipping/dsn }
    volumes: ["shipping-dsn:/secrets/shipping:ro", "tokens:/secrets/tokens:ro"]
    healthcheck: { <<: *health, test: [CMD, python, -c, *is-ready, "8074"] }

  console:
    <<: *operator
    command: console
    restart: unless-stopped
    depends_on:
      migrate: { condition: service_completed_successfully }
    ports: ["127.0.0.1:${SAGA_CONSOLE_PORT:-8070}:8070"]
    healthcheck: { <<: *health, test: [CMD, python, -c, *is-ready, "8070"] }

  proxy:
    image: nginx:1.30.5-alpine
    restart: unless-stopped
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports:
      - 127.0.0.1:${SAGA_ORDER_PORT:-8071}:8071
      - 127.0.0.1:${SAGA_PAYMENT_PORT:-8072}:8072
      - 127.0.0.1:${SAGA_INVENTORY_PORT:-8073}:8073
      - 127.0.0.1:${SAGA_SHIPPING_PORT:-8074}:8074
    depends_on: [order]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8071/healthz"]

  scenarios:
    <<: *operator
    command: scenario
    depends_on:
      order: { condition: service_healthy }
      inventory: { condition: service_healthy }
      payment: { condition: service_healthy }
      shipping: { condition: service_healthy }
      proxy: { condition: service_healthy }

  # docker compose run --rm saga audit
  # It waits for nothing, so that it also answers while the stack is unwell.
  saga:
    <<: *operator
    profiles: [tools]

  # NO_RELAY=1 docker compose --profile relays up

  order-relay:
    <<: *daemon
    profiles: [relays]
    command: relay order
    environment: { <<: *kafka, SAGA_ORDER_DSN_FILE: /secrets/order/dsn }
    volumes: ["order-dsn:/secrets/order:ro"]

  inventory-relay:
    <<: *daemon
    profiles: [relays]
    command: relay inventory
    environment: { <<: *kafka, SAGA_INVENTORY_DSN_FILE: /secrets/inventory/dsn }
    volumes: ["inventory-dsn:/secrets/inventory:ro"]

  payment-relay:
    <<: *daemon
    profiles: [relays]
    command: relay payment
    environment: { <<: *kafka, SAGA_PAYMENT_DSN_FILE: /secrets/payment/dsn }
    volumes: ["payment-dsn:/secrets/payment:ro"]

  shipping-relay:
    <<: *daemon
    profiles: [relays]
    command: relay shipping
    environment: { <<: *kafka, SAGA_SHIPPING_DSN_FILE: /secrets/shipping/dsn }
    volumes: ["shipping-dsn:/secrets/shipping:ro"]

  # docker compose --env-file deploy/cdc.env up

  cdc-setup:
    <<: *operator
    profiles: [cdc]
    entrypoint: [python, /opt/provision.py]
    command: cdc
    volumes:
      - tokens:/secrets/tokens:ro
      - order-dsn:/secrets/order:ro
      - inventory-dsn:/secrets/inventory:ro
      - payment-dsn:/secrets/payment:ro
      - shipping-dsn:/secrets/shipping:ro
      - postgres-password:/secrets/postgres:ro
      - connect:/secrets/connect
    depends_on:
      migrate: { condition: service_completed_successfully }

  connect:
    <<: *daemon
    profiles: [cdc]
    image: ${COMPOSE_PROJECT_NAME}-connect:local
    build: { context: deploy, dockerfile: connect.Dockerfile }
    attach: false
    tmpfs: [/tmp]
    volumes: ["connect:/secrets/connect"]
    depends_on:
      cdc-setup: { condition: service_completed_successfully }

volumes:
  connect:
  kafka-data:
  postgres-data:
  postgres-password:
  tokens:
  order-dsn:
  inventory-dsn:
  payment-dsn:
  shipping-dsn:
