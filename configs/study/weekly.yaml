columns: {id: district}
strata: [age]
graph: {boundaries: districts.geojson}
detectors:
  - name: outbreak
    scan: {stream: cases, period: 1w, recurrence: 5y, population: population.csv}
subscriptions:
  - {name: log, file: alerts.jsonl}
