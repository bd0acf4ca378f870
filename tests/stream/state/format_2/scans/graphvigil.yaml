http: ${HTTP}
token: ${TOKEN}
retention: 36500d
sources:
  - file: events.jsonl
subscriptions:
  - {name: up-to-date, file: told.jsonl}
  - {name: behind, file: behind/told.jsonl}
  - {name: refusing, detectors: [traffic], webhook: {url: "${HOOK}"}}
detectors:
  - {name: outbreak, scan: {stream: cases, window: 4, max_size: 4, recurrence: 520w}}
  - {name: traffic, scan: {count: edges, at: source, window: 2, max_size: 4, recurrence: 100d}}
  - name: weekly
    scan:
      stream: cases
      statistic: kulldorff
      baseline: population
      calibration: monte-carlo
      replicates: 9999
      period: 1w
      origin: "2020-04-02T12:00:00Z"
      window: 1
      max_size: 4
      recurrence: 520w
