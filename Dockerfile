# The server. With no image registry in reach, make a base with deploy/base-image.sh and a binary
# with Cargo, and then:
#
#   docker build --build-arg BASE=zeroshot-base --build-arg BUILDER=zeroshot-base \
#       --build-arg BINARY=target/release/zeroshot --tag zeroshot .
ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
# A binary in the build's context, to use in place of compiling one.
ARG BINARY
WORKDIR /source
COPY . .
RUN { [ -n "$BINARY" ] || cargo build --locked --profile release-lto; } \
    && install "${BINARY:-target/release-lto/zeroshot}" /zeroshot \
    && rm -rf target

FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git git-lfs gpg gpg-agent openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 zeroshot \
    && useradd --uid 65532 --gid 65532 --create-home zeroshot \
    && install --directory --owner zeroshot --group zeroshot --mode 700 \
        /var/lib/zeroshot /var/lib/zeroshot-keys
COPY --from=build /zeroshot /usr/local/bin/zeroshot
# Runs' containers get this user too, so the server can remove whatever they write.
USER 65532:65532
WORKDIR /home/zeroshot
ENV ZEROSHOT_LISTEN=0.0.0.0:8443 \
    ZEROSHOT_LOCAL_LISTEN=127.0.0.1:8079 \
    ZEROSHOT_STORAGE=/var/lib/zeroshot \
    ZEROSHOT_TARGET=local
VOLUME /var/lib/zeroshot
EXPOSE 8443
HEALTHCHECK --interval=5s --timeout=4s --start-period=60s \
    CMD curl --fail-with-body --silent --noproxy '*' "http://$ZEROSHOT_LOCAL_LISTEN/readyz"
ENTRYPOINT ["zeroshot"]
CMD ["target", "serve"]
