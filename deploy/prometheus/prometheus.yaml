global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: jobkeel-api
    authorization:
      credentials_file: /tmp/token
    static_configs:
      - targets: ["api:8000"]

  - job_name: jobkeel-worker
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9464
