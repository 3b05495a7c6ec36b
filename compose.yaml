# MongoDB, NATS and Tailrace on one machine. See docs/containers.md.
#
#   docker compose up --build --wait
#   docker compose --profile demo up --build --attach tail
#   docker compose --profile kafka up --build --wait
#   docker compose --profile consumers up --build --wait
#
# Nothing here asks for credentials, so every port is published on loopback only.
name: tailrace

services:
  mongodb:
    image: mongo:8.0
    command: [mongod, --replSet, rs0, --bind_ip_all]
    environment:
      # Turns off the allocator's per-CPU caches. With them, MongoDB 8.0 crashes
      # or refuses to start on Linux 6.19 to 7.0.13.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
    ports:
      - 127.0.0.1:27017:27017
    volumes:
      - mongodb-data:/data/db
      - mongodb-config:/data/configdb
    # The check also initiates the replica set. The member is localhost:27017,
    # which is right for the host; containers must use directConnection=true.
    healthcheck:
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - |
          try {
            rs.status();
          } catch (e) {
            if (e.codeName !== "NotYetInitialized") throw e;
            rs.initiate({ _id: "rs0", members: [{ _id: 0, host: "localhost:27017" }] });
          }
          quit(db.hello().isWritablePrimary ? 0 : 1);
      interval: 5s
      timeout: 20s
      start_period: 60s
      retries: 3
    stop_grace_period: 30s

  nats:
    # The alpine variant has the wget that the check needs.
    image: nats:2.14-alpine
    command: [nats-server, --jetstream, --store_dir, /data, --http_port, "8222"]
    ports:
      - 127.0.0.1:4222:4222
      - 127.0.0.1:8222:8222
    volumes:
      - nats-data:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      timeout: 5s
      start_period: 30s
      retries: 3
    stop_grace_period: 30s

  # The checkpoint is in MongoDB, so this needs no volume. The health check is the image's.
  tailrace:
    build: .
    environment:
      TAILRACE_SOURCE__URI: &mongodb-uri mongodb://mongodb:27017/?directConnection=true
      TAILRACE_SINK__NATS__URL: &nats-url nats://nats:4222
      TAILRACE_WATCH: ${TAILRACE_WATCH:-shop.*}
    ports:
      - 127.0.0.1:9380:9380
    depends_on:
      mongodb:
        condition: service_healthy
      nats:
        condition: service_healthy
    # Time to drain and store the checkpoint.
    stop_grace_period: 30s

  shop:
    profiles: [demo]
    build:
      context: .
      target: shop
    command: [-mongo-uri, *mongodb-uri]
    depends_on:
      tailrace:
        condition: service_healthy

  tail:
    profiles: [demo]
    build: .
    command: [tail]
    environment:
      TAILRACE_SINK__NATS__URL: *nats-url
    # A terminal gets the summary, and a pipe would get JSON Lines.
    tty: true
    # The image's check asks a running pipeline, and this container has none.
    healthcheck:
      disable: true
    depends_on:
      tailrace:
        condition: service_healthy

  # A pipeline of its own for the examples, with their file. Its secrets are in the open, for development.
  # This one-off turns on the images that realtime needs.
  provision:
    profiles: [consumers]
    build: .
    command: [provision, --yes]
    environment: &shop-environment
      MONGO_URI: *mongodb-uri
      NATS_URL: *nats-url
      JWT_SECRET: development-only-development-only
      WEBHOOK_SECRET: whsec_ZGV2ZWxvcG1lbnQtb25seS1kZXZlbG9wbWVudC1vbmx5
      WEBHOOK_URL: ${WEBHOOK_URL:-http://host.docker.internal:8081/}
      TAILRACE_REALTIME__LISTEN: :9390
    volumes: &shop-file
      - ./examples/shop.toml:/data/tailrace.toml:ro
    healthcheck:
      disable: true
    depends_on:
      mongodb:
        condition: service_healthy
      nats:
        condition: service_healthy

  tailrace-shop:
    profiles: [consumers]
    build: .
    environment: *shop-environment
    volumes: *shop-file
    depends_on:
      provision:
        condition: service_completed_successfully
    stop_grace_period: 30s

  # These two read only NATS.
  realtime:
    profiles: [consumers]
    build: .
    command: [realtime]
    environment: *shop-environment
    volumes: *shop-file
    ports:
      - 127.0.0.1:9390:9390
    depends_on:
      tailrace-shop:
        condition: service_healthy

  triggers:
    profiles: [consumers]
    build: .
    command: [triggers]
    environment: *shop-environment
    volumes: *shop-file
    extra_hosts: [host.docker.internal:host-gateway]
    depends_on:
      tailrace-shop:
        condition: service_healthy

  kafka:
    profiles: [kafka]
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client is told the address of the listener that it came in by.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      # The defaults need three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka-data:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 10s
      timeout: 20s
      start_period: 60s
      retries: 3
    stop_grace_period: 30s

  # A second pipeline beside the first, with a name and so a checkpoint of its own.
  tailrace-kafka:
    profiles: [kafka]
    build: .
    environment:
      TAILRACE_NAME: tailrace-kafka
      TAILRACE_SOURCE__URI: *mongodb-uri
      TAILRACE_SINK__KAFKA__BROKERS: kafka:19092
      TAILRACE_WATCH: ${TAILRACE_WATCH:-shop.*}
    depends_on:
      mongodb:
        condition: service_healthy
      kafka:
        condition: service_healthy
    stop_grace_period: 30s

volumes:
  kafka-data:
  mongodb-data:
  mongodb-config:
  nats-data:
