apiVersion: 1
providers:
  - name: graphvigil
    type: file
    options: {path: /etc/grafana/dashboards}
