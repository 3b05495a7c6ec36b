# MongoDB, NATS and Tailrace on one machine. See docs/containers.md.
#
#   docker compose up --build --wait
#   docker compose --profile demo up --build --attach tail
#
# Nothing here asks for credentials, so every port is published on loopback only.
name: tailrace

services:
  mongodb:
    image: mongo:8.0
    command: [mongod, --replSet, rs0, --bind_ip_all]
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

volumes:
  mongodb-data:
  mongodb-config:
  nats-data:
