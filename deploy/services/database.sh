#!/bin/sh
# Starts Postgres on a Unix socket only. Only containers that mount the socket's volume can connect,
# so there is no password.
set -eu

if [ ! -d "$PGDATA" ]; then
    rm -rf "$PGDATA.new"
    initdb --pgdata "$PGDATA.new" --username "$PGUSER" --locale C.UTF-8 --data-checksums \
        --auth-local trust --auth-host reject
    mv "$PGDATA.new" "$PGDATA"
fi
exec postgres -c listen_addresses= -c unix_socket_directories=/run/postgresql
