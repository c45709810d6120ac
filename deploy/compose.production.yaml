# Goes on top of compose.yaml: HTTPS, memory limits, and no start without real secrets.

services:
  postgres:
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    mem_limit: 1g

  rabbitmq:
    environment:
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in .env}
    mem_limit: 512m

  migrate:
    image: jobkeel-app:${RELEASE:?set it in .env}
    mem_limit: 256m

  api:
    command: [jobkeel, serve, --host, 0.0.0.0, --port, "8000", --log-format, json,
              --trusted-proxy, 172.29.44.0/24]
    environment:
      JOBKEEL_TOKEN: ${JOBKEEL_TOKEN:?set it in .env}
      JOBKEEL_READ_TOKEN: ${JOBKEEL_READ_TOKEN:?set it in .env}
    mem_limit: 512m

  worker:
    mem_limit: 2g # four children at --max-memory, and their supervisor

  caddy:
    image: caddy:2.10
    restart: unless-stopped
    logging:
      driver: local
    environment:
      DOMAIN: ${DOMAIN:?set it in .env}
    ports:
      - 80:80
      - 443:443
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data
    mem_limit: 256m

  prometheus:
    mem_limit: 512m

  grafana:
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
    mem_limit: 512m

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.44.0/24 # fixed, so that the API knows whose X-Forwarded-For to believe

volumes:
  caddy:
