# Any image based on Debian 12 or later, with Python 3.11 or later, its headers and venv, on x86-64 or aarch64.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
RUN python3 -m venv /opt/kvwatch
WORKDIR /source
COPY pyproject.toml setup.py README.md LICENSE ./
COPY kvwatch kvwatch
RUN /opt/kvwatch/bin/pip install --no-cache-dir ".[cluster]" \
    && /opt/kvwatch/bin/pip uninstall --yes pip setuptools
# The build falls back to plain Python when it cannot compile. An image must not.
RUN /opt/kvwatch/bin/python -P -c "from kvwatch.fast.build import COMPILED; assert COMPILED"
RUN /opt/kvwatch/bin/python -P -c "from kvwatch.report.markup import compile_templates; compile_templates()"

FROM ${BASE}
LABEL org.opencontainers.image.title="kvwatch" \
      org.opencontainers.image.description="Per-phase latency, evidence and blame from openYuanrong datasystem logs" \
      org.opencontainers.image.licenses="Apache-2.0"
# `kvwatch join` runs it, unless --nats names another.
RUN apt-get update && apt-get install --yes --no-install-recommends nats-server && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/kvwatch /opt/kvwatch
# 1002 owns the logs in the datasystem's own image, and their directory is closed to everyone else.
RUN groupadd --gid 1002 kvwatch \
    && useradd --uid 1002 --gid 1002 --home-dir /var/lib/kvwatch --shell /usr/sbin/nologin kvwatch \
    && install --directory --owner 1002 --group 1002 /var/lib/kvwatch
ENV PATH=/opt/kvwatch/bin:$PATH \
    XDG_STATE_HOME=/var/lib \
    KVWATCH_LISTEN=0.0.0.0:9788
USER 1002:1002
WORKDIR /var/lib/kvwatch
EXPOSE 9788 4222
# To move the port, set KVWATCH_LISTEN rather than --listen, so that this check follows.
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('localhost', int(os.environ['KVWATCH_LISTEN'].rpartition(':')[2])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["kvwatch"]
CMD ["run", "/logs"]
