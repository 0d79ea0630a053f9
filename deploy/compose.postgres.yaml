# Two servers on Postgres. Put settings in a `.env` file in this directory.
# See docs/deployment.md#compose.
#
#   docker compose --file compose.postgres.yaml up --detach --wait
name: zeroshot-postgres

x-server: &server
  image: ${COMPOSE_PROJECT_NAME}-server
  pull_policy: never
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 50m, max-file: "4"}}
  env_file: [{path: .env, required: false}]
  environment:
    ZEROSHOT_PUBLIC_ORIGIN: ${ZEROSHOT_PUBLIC_ORIGIN:-https://${ZEROSHOT_HOST:-localhost}:${ZEROSHOT_PORT:-8443}}
    ZEROSHOT_TLS_CERT: /etc/zeroshot/tls/cert.pem
    ZEROSHOT_TLS_KEY: /etc/zeroshot/tls/key.pem
    ZEROSHOT_MASTER_KEY: /var/lib/zeroshot-keys/master.key
    DOCKER_HOST: unix:///run/zeroshot/docker.sock
    ZEROSHOT_DATABASE: ${ZEROSHOT_DATABASE:-postgres://zeroshot@localhost/postgres?host=/run/postgresql}
    # Sign-in through an identity provider is off while these are empty. See docs/identity.md.
    ZEROSHOT_OIDC_ISSUER: ${ZEROSHOT_OIDC_ISSUER:-}
    ZEROSHOT_OIDC_CLIENT_ID: ${ZEROSHOT_OIDC_CLIENT_ID:-}
    ZEROSHOT_OIDC_CLIENT_SECRET: ${ZEROSHOT_OIDC_CLIENT_SECRET:-}

services:
  server-1:
    <<: *server
    build:
      context: ..
      args:
        BASE: ${BASE:-debian:bookworm-slim}
        BUILDER: ${BUILDER:-rust:1.95-bookworm}
        BINARY: ${BINARY:-}
    volumes:
      - storage-1:/var/lib/zeroshot
      - keys:/var/lib/zeroshot-keys
      - docker:/run/zeroshot
      - database-socket:/run/postgresql
      - ./tls:/etc/zeroshot/tls:ro
    depends_on:
      host: {condition: service_healthy}
      database: {condition: service_healthy}

  server-2:
    <<: *server
    volumes:
      - storage-2:/var/lib/zeroshot
      - keys:/var/lib/zeroshot-keys
      - docker:/run/zeroshot
      - database-socket:/run/postgresql
      - ./tls:/etc/zeroshot/tls:ro
    # Start after server-1, so that server-1 creates the admin key.
    depends_on:
      server-1: {condition: service_healthy}

  balancer:
    build:
      context: services
      target: balancer
      args:
        BASE: ${BASE:-debian:bookworm-slim}
    restart: unless-stopped
    cap_drop: [ALL]
    ports: ["${ZEROSHOT_BIND:-0.0.0.0}:${ZEROSHOT_PORT:-8443}:8443"]
    depends_on:
      server-2: {condition: service_healthy}

  # The database has no network, so no run can reach it. The servers use its Unix socket.
  database:
    build:
      context: services
      target: database
      args:
        BASE: ${BASE:-debian:bookworm-slim}
    restart: unless-stopped
    network_mode: none
    cap_drop: [ALL]
    shm_size: 256m
    volumes:
      - database:/var/lib/postgresql
      - database-socket:/run/postgresql

  host:
    build:
      context: services
      target: host
      args:
        BASE: ${BASE:-debian:bookworm-slim}
    restart: unless-stopped
    init: true
    network_mode: none
    environment:
      ZEROSHOT_HOST: ${ZEROSHOT_HOST:-localhost}
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - docker:/run/zeroshot
      - ./tls:/tls

volumes:
  storage-1:
  storage-2:
  keys:
  docker:
  database:
  database-socket:
