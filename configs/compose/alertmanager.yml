# Alerts show at http://127.0.0.1:9093, and go nowhere until the receiver gets a destination.
route:
  receiver: on-call
  group_by: [alertname, detector]
receivers:
  - name: on-call
