# The default image for a run's containers: Git, everyday tools and the agent CLIs.
# A target builds this image when a run first needs it, and also takes from it the programs that
# other images lack. To build it by hand:
#
#   docker build --build-arg BASE=zeroshot-base --tag my-run - < deploy/run.Dockerfile
ARG BASE=debian:bookworm-slim

# The vendors publish these CLIs on PyPI, so the image does not need Node.js.
FROM ${BASE} AS agents
# A target uses this label to find this stage's leftover images.
LABEL zeroshot.stage=agents
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-pip \
    && pip install --no-cache-dir --no-deps --progress-bar off --target /opt/agents \
        claude-agent-sdk==0.2.205 openai-codex-cli-bin==0.173.0 github-copilot-sdk==1.0.2

FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl git git-lfs jq make openssh-client patchelf procps python3 ripgrep \
    && rm -rf /var/lib/apt/lists/*
COPY --from=agents /opt/agents/claude_agent_sdk/_bundled/claude /usr/local/bin/claude
# Codex needs the helper programs that are installed next to it.
COPY --from=agents /opt/agents/codex_cli_bin /opt/codex
RUN ln -s /opt/codex/bin/codex /usr/local/bin/codex
COPY --from=agents /opt/agents/copilot/bin/copilot /usr/local/bin/copilot
# Unpack Copilot once here. Otherwise it unpacks itself into every conversation's home directory.
ENV COPILOT_CACHE_HOME=/opt/copilot
RUN HOME=/tmp/home copilot --no-auto-update --help >/dev/null && chmod -R a+rX /opt/copilot && rm -rf /tmp/home
