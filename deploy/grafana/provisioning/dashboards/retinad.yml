apiVersion: 1
providers:
  - name: retinad
    type: file
    options:
      path: /etc/grafana/dashboards
