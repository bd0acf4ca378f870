apiVersion: 1
providers:
  - name: graphvigil
    type: file
    options: {path: /var/lib/grafana/dashboards}
