http: ${HTTP}
token: ${TOKEN}
retention: 36500d
timezone: Europe/Paris
sources:
  - file: events.jsonl
subscriptions:
  - {name: up-to-date, file: told.jsonl}
  - {name: behind, file: behind/told.jsonl}
detectors:
  - {name: outbreak, scan: {stream: cases, recurrence: 520w}}
  - {name: district, scan: {stream: cases, model: district.apdl, window: 2, recurrence: 520w}}
  - {name: ranks, scan: {stream: cases, statistic: berk-jones, window: 2, max_size: 4, recurrence: 520w}}
  - {name: shares, scan: {stream: cases, statistic: kulldorff, baseline: population, calibration: monte-carlo, window: 1, max_size: 3, recurrence: 500d}}
  - {name: stated, scan: {stream: visits, window: 2, recurrence: 520w}}
  - {name: weekly, scan: {stream: cases, period: 1w, baseline: permutation, window: 1}}
  - {name: silent, scan: {stream: calls, window: 1, recurrence: 520w}}
