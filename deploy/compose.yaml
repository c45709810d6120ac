# The whole stack for one machine. Its default secrets are public, so it listens on loopback only.
# For a server, add compose.production.yaml. See README.md.

x-service: &service
  restart: unless-stopped
  logging:
    driver: local

x-app: &app
  <<: *service
  image: jobkeel-app:${RELEASE:-development}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - uploads:/var/lib/jobkeel/uploads

x-environment: &environment
  JOBKEEL_URL: postgresql://jobkeel:${POSTGRES_PASSWORD:-development}@postgres:5432/jobkeel
  JOBKEEL_BROKER: amqp://jobkeel:${RABBITMQ_PASSWORD:-development}@rabbitmq:5672/
  JOBKEEL_UPLOADS: /var/lib/jobkeel/uploads
  JOBKEEL_KEYS: ${JOBKEEL_KEYS:-}

services:
  postgres:
    <<: *service
    image: postgres:17
    environment:
      POSTGRES_USER: jobkeel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-development}
    shm_size: 256m
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while it makes the database, a passing server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, jobkeel]
      interval: 5s
      retries: 20

  rabbitmq:
    <<: *service
    image: rabbitmq:4.1
    hostname: rabbitmq # its data is filed under this name
    environment:
      RABBITMQ_DEFAULT_USER: jobkeel
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-development}
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 15s
      start_period: 60s

  migrate:
    <<: *app
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [jobkeel, migrate]
    restart: "no"
    environment: *environment
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *app
    command: [jobkeel, serve, --host, 0.0.0.0, --port, "8000", --log-format, json]
    environment:
      <<: *environment
      JOBKEEL_TOKEN: ${JOBKEEL_TOKEN:-development-only-token}
      JOBKEEL_READ_TOKEN: ${JOBKEEL_READ_TOKEN:-development-only-read-token}
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 35s
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      timeout: 15s
      start_period: 30s
    depends_on: &ready
      migrate:
        condition: service_completed_successfully
      rabbitmq:
        condition: service_started # jobs flow without it, only later

  worker:
    <<: *app
    command: [jobkeel, work, --processes, "${WORKER_PROCESSES:-1:4}", --max-memory, "400",
              --grace, "25", --log-format, json, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    environment: *environment
    stop_grace_period: 35s # --grace, and 10 s to stop what is left and store the outcomes
    healthcheck:
      test: [CMD, jobkeel, health]
      interval: 30s
      timeout: 20s
      start_period: 30s
    depends_on: *ready

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    # Prometheus reads a token only from a file.
    entrypoint: [sh, -c, 'umask 077 && printenv JOBKEEL_READ_TOKEN > /tmp/token && exec prometheus "$$@"', sh]
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    environment:
      JOBKEEL_READ_TOKEN: ${JOBKEEL_READ_TOKEN:-development-only-read-token}
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-development}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jobkeel.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  postgres:
  rabbitmq:
  uploads:
  prometheus:
  grafana:
