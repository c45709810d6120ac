apiVersion: 1
providers:
  - name: jobkeel
    type: file
    options:
      path: /etc/grafana/dashboards
