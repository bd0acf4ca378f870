http: ${HTTP}
token: ${TOKEN}
retention: 36500d
sources:
  - kafka: {bootstrap_servers: "${BROKER}", topics: [format-1-events]}
  - kafka: {bootstrap_servers: "${BROKER}", topics: [format-1-rows]}
    debezium: true
    map:
      - {table: links, op: edge, fields: {source: payer, target: payee}}
      - {table: visits, op: count, fields: {node: place, time: at, value: n}, set: {stream: cases}}
dead_letters: {kafka: {bootstrap_servers: "${BROKER}", topic: format-1-dead}}
subscriptions:
  - {name: up-to-date, file: told.jsonl}
  - {name: behind, file: behind/told.jsonl}
detectors:
  - {name: loops, subgraph: {template: triangle, alert: any-match}}
  - {name: outbreak, scan: {stream: cases}}
