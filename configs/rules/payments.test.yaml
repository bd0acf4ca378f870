# graphvigil test configs/rules/payments.yaml configs/rules/payments.test.yaml
tests:
  - name: money goes round three accounts
    detectors: [ring]
    events:
      - {time: 1d, source: a, target: b, attrs: {amount: 5000}}
      - {time: 2d, source: b, target: c, attrs: {amount: 4800}}
      - {time: 3d, source: c, target: a, attrs: {amount: 4700}}
    alerts: [{time: 3d, nodes: [a, b, c]}]
  - name: a refund is no ring
    detectors: [ring]
    events:
      - {time: 1d, source: a, target: b, attrs: {amount: 5000}}
      - {time: 2d, source: b, target: a, attrs: {amount: 5000}}
    alerts: []
  - name: payments against the order of time are no ring
    detectors: [ring]
    events:
      - {time: 3d, source: a, target: b, attrs: {amount: 5000}}
      - {time: 2d, source: b, target: c, attrs: {amount: 5000}}
      - {time: 1d, source: c, target: a, attrs: {amount: 5000}}
    alerts: []

  - name: each hop keeps a little
    detectors: [layering]
    events:
      - {time: 1d, source: a, target: b, attrs: {amount: 9000}}
      - {time: 2d, source: b, target: c, attrs: {amount: 8500}}
      - {time: 3d, source: c, target: d, attrs: {amount: 8000}}
    alerts: [{time: 3d, nodes: [a, b, c, d]}]
  - name: one hop keeps a third
    detectors: [layering]
    events:
      - {time: 1d, source: a, target: b, attrs: {amount: 9000}}
      - {time: 2d, source: b, target: c, attrs: {amount: 6000}}
      - {time: 3d, source: c, target: d, attrs: {amount: 5900}}
    alerts: []

  - name: a payment leaves again within hours
    detectors: [pass-through]
    events:
      - {time: 1h, source: a, target: mule, attrs: {amount: 20000}}
      - {time: 5h, source: mule, target: b, attrs: {amount: 19000}}
    alerts: [{time: 5h, evidence: {group: {mule: mule}}}]
  - name: a payment stays for two days
    detectors: [pass-through]
    events:
      - {time: 1h, source: a, target: mule, attrs: {amount: 20000}}
      - {time: 49h, source: mule, target: b, attrs: {amount: 19000}}
    alerts: []
  - name: only half of a payment leaves
    detectors: [pass-through]
    events:
      - {time: 1h, source: a, target: mule, attrs: {amount: 20000}}
      - {time: 5h, source: mule, target: b, attrs: {amount: 10000}}
    alerts: []

  - name: three go-betweens
    detectors: [scatter-gather]
    events:
      - {time: 1d, repeat: 3, every: 1h, source: a, target: via-$n, attrs: {amount: 3000}}
      - {time: 2d, repeat: 3, every: 1h, source: via-$n, target: b, attrs: {amount: 2900}}
    alerts: [{time: 2d2h, evidence: {group: {origin: a, destination: b}}}]
  - name: one go-between, three times
    detectors: [scatter-gather]
    events:
      - {time: 1d, repeat: 3, every: 1h, source: a, target: via, attrs: {amount: 3000}}
      - {time: 2d, repeat: 3, every: 1h, source: via, target: b, attrs: {amount: 2900}}
    alerts: []

  - name: ten payers in a week
    detectors: [fan-in]
    events:
      - {repeat: 10, every: 1h, source: payer-$n, target: mule, attrs: {amount: 1500}}
    alerts: [{time: 9h, evidence: {group: {payee: mule}}}]
  - name: nine payers are too few
    detectors: [fan-in]
    events:
      - {repeat: 9, every: 1h, source: payer-$n, target: mule, attrs: {amount: 1500}}
    alerts: []
  - name: ten share the bill for a dinner
    detectors: [fan-in]
    events:
      - {repeat: 10, every: 1h, source: friend-$n, target: host, attrs: {amount: 40}}
    alerts: []

  - name: ten payees in a week
    detectors: [fan-out]
    events:
      - {repeat: 10, every: 1h, source: a, target: payee-$n, attrs: {amount: 1000}}
    alerts: [{time: 9h, evidence: {group: {payer: a}}}]
  - name: ten payees in ten days
    detectors: [fan-out]
    events:
      - {repeat: 10, every: 1d, source: a, target: payee-$n, attrs: {amount: 1000}}
    alerts: []

  - name: three payments just under the limit
    detectors: [structuring]
    events:
      - {repeat: 3, every: 1d, source: a, target: payee-$n, attrs: {amount: 9900}}
    alerts: [{time: 2d, evidence: {group: {payer: a}}}]
  - name: payments at the limit are reported anyway
    detectors: [structuring]
    events:
      - {repeat: 3, every: 1d, source: a, target: payee-$n, attrs: {amount: 10000}}
    alerts: []

  - name: round thousands on two nights
    detectors: [round-at-night]
    events:
      - {time: 3h, repeat: 2, every: 1d, source: a, target: b, attrs: {amount: 2000}}
    alerts: [{time: 27h, nodes: [a, b]}]
  - name: round thousands by day, and odd amounts at night
    detectors: [round-at-night]
    events:
      - {time: 5h, repeat: 2, every: 1d, source: a, target: b, attrs: {amount: 2000}}
      - {time: 3h, repeat: 2, every: 1d, source: a, target: b, attrs: {amount: 2000.5}}
    alerts: []

  - name: a large payment after 100 silent days
    detectors: [dormant-account]
    events:
      - {time: 0, source: a, target: shop, attrs: {amount: 20}}
      - {time: 100d, source: a, target: b, attrs: {amount: 15000}}
    alerts: [{time: 100d, nodes: [a, b]}]
  - name: a large payment from an account in use
    detectors: [dormant-account]
    events:
      - {time: 0, repeat: 4, every: 30d, source: a, target: shop, attrs: {amount: 20}}
      - {time: 100d, source: a, target: b, attrs: {amount: 15000}}
    alerts: []
  - name: the data is too short to tell
    detectors: [dormant-account]
    events:
      - {time: 0, source: c, target: shop, attrs: {amount: 20}}
      - {time: 50d, source: a, target: b, attrs: {amount: 15000}}
    alerts: []

  - name: a payment to a watched account
    detectors: [watched-payee]
    events:
      - {time: 1h, source: a, target: mule-1, attrs: {amount: 10}}
    alerts: [{nodes: [a, mule-1]}]
  - name: a payment to another account
    detectors: [watched-payee]
    events:
      - {time: 1h, source: a, target: mule-10, attrs: {amount: 10}}
    alerts: []

  - name: an account pays itself
    detectors: [self-payment]
    events:
      - {time: 1h, source: a, target: a, attrs: {amount: 5000}}
    alerts: [{nodes: [a]}]
  - name: an account pays another
    detectors: [self-payment]
    events:
      - {time: 1h, source: a, target: b, attrs: {amount: 5000}}
    alerts: []
