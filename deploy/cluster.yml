# Three NATS nodes, on which every stream has three replicas. From the top folder:
#   docker compose -f docker-compose.yml -f deploy/cluster.yml up --build
name: mesh-cluster

x-node: &node
  image: nats:2.15.1-alpine
  entrypoint:
    - sh
    - -c
    - >-
      export MESH_PASSWORD=$$(cat /secrets/password); login=nats://mesh:$$MESH_PASSWORD;
      ROUTES="['$$login@nats:6222', '$$login@nats-2:6222', '$$login@nats-3:6222']"
      exec nats-server "$$@"
    - nats
  command: [--config, /config/nats-cluster.conf]
  restart: unless-stopped
  depends_on:
    password: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, 'http://127.0.0.1:8222/healthz']
    interval: 2s
    start_period: 60s

x-client: &client
  environment:
    MESH_URL: nats://nats:4222,nats://nats-2:4222,nats://nats-3:4222

services:
  nats:
    <<: *node
    environment: {NODE: node-1}
  nats-2:
    <<: *node
    environment: {NODE: node-2}
    volumes: ['./deploy:/config:ro', 'secrets:/secrets:ro', 'nats-2:/data']
  nats-3:
    <<: *node
    environment: {NODE: node-3}
    volumes: ['./deploy:/config:ro', 'secrets:/secrets:ro', 'nats-3:/data']
  flow:
    <<: *client
    depends_on:
      nats-2: {condition: service_healthy}
      nats-3: {condition: service_healthy}
  router: *client
  worker: *client
  console: *client

volumes:
  nats-2:
  nats-3:
