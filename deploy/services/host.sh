#!/bin/sh
# Creates the TLS certificate, and relays Docker's socket to the servers' user. This service does
# those things as root, so that the servers need neither root nor the host's `docker` group.
set -eu
server_id=65532

if [ ! -e /tls/cert.pem ] && [ ! -e /tls/key.pem ]; then
    case $ZEROSHOT_HOST in
        *[!0-9.]*) name=DNS:$ZEROSHOT_HOST ;;
        *) name=IP:$ZEROSHOT_HOST ;;
    esac
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825 \
        -subj /CN=Zeroshot -addext "subjectAltName=$name" -addext basicConstraints=CA:FALSE \
        -keyout /tls/key.pem -out /tls/cert.pem
    echo "Created a self-signed certificate for $ZEROSHOT_HOST." \
        "On each client, set SSL_CERT_FILE to a copy of tls/cert.pem."
fi
chgrp $server_id /tls /tls/cert.pem /tls/key.pem
chmod g+rX /tls /tls/cert.pem /tls/key.pem

exec socat "UNIX-LISTEN:/run/zeroshot/docker.sock,fork,unlink-early,backlog=1024,user=$server_id,mode=600" \
    UNIX-CONNECT:/var/run/docker.sock
