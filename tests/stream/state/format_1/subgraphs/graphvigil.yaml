http: ${HTTP}
token: ${TOKEN}
retention: 36500d
sources:
  - file: events.jsonl
subscriptions:
  - {name: up-to-date, file: told.jsonl}
  - {name: behind, file: behind/told.jsonl}
  - {name: refusing, detectors: [forbidden], webhook: {url: "${HOOK}"}}
detectors:
  - {name: odd, subgraph: {template: triangle, deviations: 1.5}}
  - {name: forbidden, subgraph: {template: "(a:guest)-(b:database)", alert: any-match}}
  - {name: stopped, subgraph: {template: "path:3", max_matches: 10}}
