# The service of docker-compose.yml, with detectors for the simulated network of its feeder.
state: ${GRAPHVIGIL_STATE}
http: 0.0.0.0:9464
token: ${GRAPHVIGIL_TOKEN}
sources:
  - kafka: {bootstrap_servers: "kafka:19092", topics: [graph-events]}
graph:
  attributes: {load: [0, 1], traffic: [0, 1]}
detectors:
  - name: odd-triangles
    subgraph: {template: triangle, every: 2s}
  - name: login-burst
    scan: {stream: failed-logins, period: 2s, recurrence: 1d}
  - name: login-then-copy
    subgraph:
      template: "(intruder)-[:LOGIN]->(host)-[copy:COPY]->(stash) where copy.bytes > 1e8"
      alert: any-match
      within: 10s
      in_order: true
      every: 2s
subscriptions:
  - name: bus
    kafka: {bootstrap_servers: "kafka:19092", topic: graph-alerts}
  - name: on-call
    alertmanager: http://alertmanager:9093
retention: 7d
