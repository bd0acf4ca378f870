http: ${HTTP}
token: ${TOKEN}
retention: 36500d
timezone: America/New_York
sources:
  - file: events.jsonl
    map:
      - {op: edge, when: {action: allow}, fields: {source: src, target: dst, time: ts}, attrs: {bytes: flow.bytes}, time_unit: ms}
      - {op: count, when: {action: [allow, deny]}, fields: {node: src, time: ts}, set: {stream: attempts}, time_unit: ms}
graph:
  nodes: nodes.csv
  edges: edges.csv
  attributes: {load: [0, 1], team: category}
  derived: {attributes: [degree, volume], every: 2h}
  edge_ttl: 6h
subscriptions:
  - {name: up-to-date, file: told.jsonl}
  - {name: behind, file: behind/told.jsonl}
detectors:
  - {name: odd, subgraph: {template: triangle, every: 1h, threshold: 1000}}
  - {name: bytes, scan: {count: edges, field: bytes, at: source, period: 1h, recurrence: 520w}}
  - {name: peers, scan: {count: peers, period: 2h, window: 2}}
  - {name: new-peers, scan: {count: new-peers, period: 1h, window: 2, recurrence: 520w}}
  - {name: fieldless, scan: {count: edges, field: packets, period: 6h}}
  - {name: attempts, scan: {stream: attempts, period: 1d}}
