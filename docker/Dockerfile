# Any Debian-like base with Python 3.11 or later will do. The stack's own agents run tasks in this
# image, so choose one that has their software.
ARG BASE=docker.io/library/python:3.12-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/runrig
COPY . /source
RUN /opt/runrig/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgres,s3]'

FROM ${BASE}
RUN useradd --uid 10001 --user-group --create-home runrig \
    && install -d -o runrig -g runrig /var/lib/runrig /var/lib/runrig/output
COPY --from=build /opt/runrig /opt/runrig
ENV PATH=/opt/runrig/bin:/usr/local/bin:/usr/sbin:/usr/bin:/bin \
    RUNRIG_HOME=/var/lib/runrig \
    RUNRIG_HEALTH_FILE=/tmp/runrig-healthy
USER 10001
WORKDIR /home/runrig
CMD ["runrig", "--help"]
