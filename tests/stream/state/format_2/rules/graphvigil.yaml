http: ${HTTP}
token: ${TOKEN}
retention: 36500d
sources:
  - file: events.jsonl
subscriptions:
  - {name: up-to-date, file: told.jsonl}
  - {name: behind, file: behind/told.jsonl}
  - {name: refusing, detectors: [exposed], webhook: {url: "${HOOK}"}}
graph:
  attributes: {load: [0, 1], age: [0, 1]}
detectors:
  - name: ring
    subgraph: {template: "(a)-[:PAYS*3..4]->(a)", alert: any-match, within: 2h, in_order: true}
  - name: fan-in
    subgraph:
      template: "(payer)-[p:PAYS]->(payee)"
      alert: any-match
      within: 2h
      group_by: [payee]
      having: "count(distinct payer) >= 3 and sum(p.amount) > 1000"
  - name: unapproved
    subgraph:
      template: "(a)-[:ORDERS]->(b)-[:SHIPS]->(c), (c)!-[:APPROVES]->(a)"
      alert: any-match
      within: 2h
  - name: exposed
    subgraph: {template: "(a:guest)-[:LOGIN]->(b)-[:LOGIN]->(c:database)", alert: any-match}
  - name: odd
    subgraph: {template: "(a:host)-(b:host)-(c:host)-(a)", threshold: 0.5}
