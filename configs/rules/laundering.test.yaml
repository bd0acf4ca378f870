tests:
  - name: ten payers in a week
    detectors: [fan-in]
    events:
      - {repeat: 10, every: 1h, source: payer-$n, target: mule, type: PAYS, attrs: {amount: 900}}
    alerts:
      - {time: 9h, evidence: {group: {payee: mule}}}
  - name: nine are too few
    detectors: [fan-in]
    events:
      - {repeat: 9, every: 1h, source: payer-$n, target: mule, type: PAYS, attrs: {amount: 900}}
    alerts: []
