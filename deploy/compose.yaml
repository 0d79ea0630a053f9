# One server on SQLite. Put settings in a `.env` file in this directory.
# See docs/deployment.md#compose.
#
#   docker compose up --detach --wait
name: zeroshot

services:
  server:
    build:
      context: ..
      args:
        BASE: ${BASE:-debian:bookworm-slim}
        BUILDER: ${BUILDER:-rust:1.95-bookworm}
        BINARY: ${BINARY:-}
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
      # Sign-in through an identity provider is off while these are empty. See docs/identity.md.
      ZEROSHOT_OIDC_ISSUER: ${ZEROSHOT_OIDC_ISSUER:-}
      ZEROSHOT_OIDC_CLIENT_ID: ${ZEROSHOT_OIDC_CLIENT_ID:-}
      ZEROSHOT_OIDC_CLIENT_SECRET: ${ZEROSHOT_OIDC_CLIENT_SECRET:-}
    ports: ["${ZEROSHOT_BIND:-0.0.0.0}:${ZEROSHOT_PORT:-8443}:8443"]
    volumes:
      - storage:/var/lib/zeroshot
      - keys:/var/lib/zeroshot-keys
      - docker:/run/zeroshot
      - ./tls:/etc/zeroshot/tls:ro
    depends_on:
      host: {condition: service_healthy}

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
  storage:
  keys:
  docker:
