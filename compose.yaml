# `make stack` starts this and logs you in. docs/reference/deployment.md has the variables.
name: runrig

x-runrig: &runrig
  image: ${RUNRIG_IMAGE:-localhost/runrig}
  pull_policy: never
  init: true
  restart: unless-stopped
  networks: [services]
  volumes: [home:/var/lib/runrig:ro]
  depends_on:
    rabbitmq: { condition: service_healthy }
    postgres: { condition: service_healthy }
  healthcheck: # a healthy service touches this file every second
    test: find /tmp/runrig-healthy -newermt '10 seconds ago' | grep -q .
    interval: 5s
    start_period: 2m

services:
  setup:
    image: ${RUNRIG_IMAGE:-localhost/runrig}
    build:
      context: .
      dockerfile: docker/Dockerfile
      args:
        BASE: ${RUNRIG_BASE_IMAGE:-docker.io/library/python:3.12-slim}
    command: python3 -m runrig_cluster.stack init
    user: "0" # to give each volume to the account that uses it
    network_mode: none
    environment:
      RUNRIG_ADVERTISE: ${RUNRIG_ADVERTISE:-localhost}
      RUNRIG_PORT: ${RUNRIG_PORT:-7700}
      RUNRIG_BROKER_PORT: ${RUNRIG_BROKER_PORT:-5671}
      RUNRIG_MQTT_PORT: ${RUNRIG_MQTT_PORT:-8883}
    volumes:
      - home:/var/lib/runrig
      - output:/var/lib/runrig/output
      - rabbitmq-setup:/setup/rabbitmq
      - postgres-setup:/setup/postgres
      - agent-setup:/setup/agent

  rabbitmq:
    image: ${RUNRIG_RABBITMQ_IMAGE:-docker.io/library/rabbitmq:4}
    hostname: rabbitmq
    ulimits: # Docker's own may be 1,024, or so high that Erlang runs out of memory.
      nofile: ${RUNRIG_OPEN_FILES:-65535}
    restart: unless-stopped
    networks: [services, nodes]
    ports:
      - "${RUNRIG_LISTEN:-127.0.0.1}:${RUNRIG_BROKER_PORT:-5671}:5671"
      - "${RUNRIG_LISTEN:-127.0.0.1}:${RUNRIG_MQTT_PORT:-8883}:8883"
    environment:
      RABBITMQ_NODENAME: rabbit@localhost # where its own tools reach it
      RABBITMQ_CONFIG_FILE: /setup/rabbitmq.conf
      RABBITMQ_ENABLED_PLUGINS_FILE: /setup/enabled_plugins
    volumes:
      - rabbitmq-setup:/setup:ro
      - rabbitmq:/var/lib/rabbitmq
    depends_on:
      setup: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5671"]
      interval: 5s
      start_period: 2m

  postgres:
    image: ${RUNRIG_POSTGRES_IMAGE:-docker.io/library/postgres:17}
    restart: unless-stopped
    networks: [services]
    environment:
      PGDATA: /pgdata # The image's own folder moved in version 18, which refuses the older mount.
      POSTGRES_PASSWORD_FILE: /docker-entrypoint-initdb.d/password
    volumes:
      - postgres-setup:/docker-entrypoint-initdb.d:ro
      - postgres:/pgdata
    depends_on:
      setup: { condition: service_completed_successfully }
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      start_period: 2m

  orchestrator: { <<: *runrig, command: runrig serve orchestrator }
  feeder: { <<: *runrig, command: runrig serve feeder }
  scheduler: { <<: *runrig, command: runrig serve scheduler }
  census: { <<: *runrig, command: runrig serve census }
  monitor: { <<: *runrig, command: runrig serve monitor }

  gateway:
    <<: *runrig
    command: runrig serve gateway
    networks: [services, nodes]
    ports: ["${RUNRIG_LISTEN:-127.0.0.1}:${RUNRIG_PORT:-7700}:7700"]
    volumes:
      - home:/var/lib/runrig:ro
      - output:/var/lib/runrig/output

  agent:
    <<: *runrig
    # As root, it runs each user's tasks under a uid that can read neither its files nor the token.
    user: "0"
    security_opt: ["no-new-privileges:true"]
    working_dir: /
    command:
      - sh
      - -c
      - RUNRIG_JOIN=$$(cat /setup/token) exec runrig agent --work-dir /var/lib/runrig-agent
    networks: [nodes]
    volumes:
      - agent-setup:/setup:ro
      - /var/lib/runrig-agent # each copy has its own
    depends_on:
      gateway: { condition: service_healthy }
      census: { condition: service_healthy }

networks:
  services:
  nodes:

volumes:
  home:
  output:
  postgres:
  postgres-setup:
  rabbitmq:
  rabbitmq-setup:
  agent-setup:
