# For the broker that `make broker` starts:
#   graphvigil send configs/kafka.yaml configs/events.jsonl
#   graphvigil run configs/kafka.yaml
http: 127.0.0.1:9464
grace: 10s
sources:
  - kafka: {bootstrap_servers: "127.0.0.1:9092", topics: [graph-events]}
graph:
  attributes: {load: [0, 1]}
  edge_ttl: 7d
detectors:
  - name: odd-triangles
    subgraph: {template: triangle, every: 10s, threshold: 0.2}
  - name: guest-beside-database
    subgraph: {template: "(a:guest)-(b:database)", alert: any-match}
  - name: login-burst
    scan: {stream: failed-logins, statistic: poisson, period: 1h, recurrence: 30d}
subscriptions:
  - name: bus
    kafka: {bootstrap_servers: "127.0.0.1:9092", topic: graph-alerts}
