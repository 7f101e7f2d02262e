# PostgreSQL, the service and its workers. See docs/deployment.md.
#
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose run --rm service tilewright tokens create admin
#   docker compose up --detach
name: tilewright

x-tilewright: &tilewright
  build: .
  init: true

x-worker: &worker
  <<: *tilewright
  restart: unless-stopped
  environment:
    TILEWRIGHT_CERTIFICATES: /certificates
  volumes:
    - certificates:/certificates:ro
  depends_on:
    service:
      condition: service_healthy
  healthcheck:
    # Healthy while it holds a connection to the scheduler's port, which is 2252 in hexadecimal.
    test: [CMD, grep, -q, ":2252 01 ", /proc/net/tcp]
    interval: 15s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tilewright
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tilewright]
      interval: 5s

  certificates:
    <<: *tilewright
    command: [sh, -c, "test -f /certificates/cluster.key || tilewright certificates /certificates"]
    volumes:
      - certificates:/certificates

  service:
    <<: *tilewright
    restart: unless-stopped
    command: [tilewright, serve, --host, 0.0.0.0, --port, "8000", --cluster, "0.0.0.0:8786"]
    environment:
      TILEWRIGHT_DATABASE_URL: postgresql://tilewright@postgres/tilewright
      TILEWRIGHT_CERTIFICATES: /certificates
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - certificates:/certificates:ro
      - service:/data
    depends_on:
      postgres:
        condition: service_healthy
      certificates:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 60s

  cpu-worker:
    <<: *worker
    command: [tilewright, worker, "service:8786", --target, cpu]

  hexagon-worker:
    <<: *worker
    command: [tilewright, worker, "service:8786", --target, hexagon-sim]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [tilewright, worker, "service:8786", --target, cuda]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  certificates:
  postgres:
  service:
