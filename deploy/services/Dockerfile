# The images of the supporting services in the Compose files. They use only Debian's packages.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS host
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssl socat \
    && rm -rf /var/lib/apt/lists/*
COPY host.sh /
HEALTHCHECK --interval=2s CMD socat -u /dev/null UNIX-CONNECT:/run/zeroshot/docker.sock
CMD ["sh", "/host.sh"]

FROM ${BASE} AS balancer
RUN apt-get update \
    && apt-get install --yes --no-install-recommends haproxy \
    && rm -rf /var/lib/apt/lists/*
COPY haproxy.cfg /
RUN chmod a+r /haproxy.cfg
USER haproxy
HEALTHCHECK --interval=2s CMD ["bash", "-c", ": < /dev/tcp/127.0.0.1/8443"]
CMD ["haproxy", "-W", "-db", "-f", "/haproxy.cfg"]

FROM ${BASE} AS database
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-common \
    && echo 'create_main_cluster = false' >> /etc/postgresql-common/createcluster.conf \
    && apt-get install --yes --no-install-recommends postgresql-15 \
    && rm -rf /var/lib/apt/lists/*
COPY --chown=postgres database.sh /
USER postgres
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data PGUSER=zeroshot PGDATABASE=postgres
STOPSIGNAL SIGINT
HEALTHCHECK --interval=2s --start-period=60s CMD pg_isready
CMD ["sh", "/database.sh"]
