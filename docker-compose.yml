# `docker compose up --build` runs the order example. See docs/operations.md.
name: mesh

x-mesh: &mesh
  build: .
  init: true
  # The password comes from a volume, so that it is in no file here and on no command line.
  entrypoint: [sh, -c, 'MESH_PASSWORD=$$(cat /secrets/password) exec mesh "$$@"', mesh]
  volumes: ['secrets:/secrets:ro']
  environment: &environment
    MESH_URL: nats://nats:4222
    MESH_USER: mesh
    MESH_APP: shop
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces

x-service: &service
  <<: *mesh
  restart: unless-stopped
  # Longer than the 30 s that handlers get to finish.
  stop_grace_period: 45s
  depends_on:
    flow: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 5s
    timeout: 5s
    start_period: 20s

services:
  password:
    image: nats:2.15.1-alpine
    entrypoint:
      - sh
      - -c
      - >-
        test -s /secrets/password ||
        echo "p$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" > /secrets/password
    command: []
    volumes: ['secrets:/secrets']

  nats:
    image: nats:2.15.1-alpine
    entrypoint: [sh, -c, 'MESH_PASSWORD=$$(cat /secrets/password) exec nats-server "$$@"', nats]
    command: [--config, /config/nats.conf]
    volumes: ['./deploy:/config:ro', 'secrets:/secrets:ro', 'nats:/data']
    ports: ['127.0.0.1:4222:4222']
    restart: unless-stopped
    depends_on:
      password: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, 'http://127.0.0.1:8222/healthz']
      interval: 2s
      start_period: 60s

  flow:
    <<: *mesh
    command: [deploy, flow.yaml]
    depends_on:
      nats: {condition: service_healthy}

  router:
    <<: *service
    command: [serve, --health, '0.0.0.0:8080']
    environment: {<<: *environment, OTEL_SERVICE_NAME: router}
    deploy: {replicas: 2}

  worker:
    <<: *service
    command: [serve, --no-router, --workers, workers.py, --health, '0.0.0.0:8080']
    environment: {<<: *environment, OTEL_SERVICE_NAME: worker}
    deploy: {replicas: 2}

  console:
    <<: *service
    command: [console, --host, 0.0.0.0, --port, '8080']
    environment:
      <<: *environment
      OTEL_SERVICE_NAME: console
      MESH_TRACE_URL: http://localhost:16686/trace/{trace_id}
      # Without one, `docker compose logs console` shows a link with a random token.
      MESH_CONSOLE_TOKEN: ${MESH_CONSOLE_TOKEN:-}
    ports: ['127.0.0.1:8080:8080']

  jaeger:
    # Given no configuration, it takes OTLP on port 4318 and keeps 100,000 traces in memory.
    image: jaegertracing/jaeger:2.23.0
    ports: ['127.0.0.1:16686:16686']
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, 'http://127.0.0.1:13133/status']
      interval: 5s

volumes:
  nats:
  secrets:
