# graphvigil test configs/rules/logins.yaml configs/rules/logins.test.yaml
tests:
  - name: ten failures in five minutes
    detectors: [brute-force]
    events:
      - {repeat: 10, every: 30s, source: ann, target: web, type: FAILED_LOGIN}
    alerts: [{time: 270s, nodes: [ann, web]}]
  - name: ten failures over a day
    detectors: [brute-force]
    events:
      - {repeat: 10, every: 2h, source: ann, target: web, type: FAILED_LOGIN}
    alerts: []

  - name: five failures, and then a login
    detectors: [guessed-password]
    events:
      - {repeat: 5, every: 30s, source: ann, target: web, type: FAILED_LOGIN}
      - {time: 3m, source: ann, target: web, type: LOGIN}
    alerts: [{time: 3m, nodes: [ann, web]}]
  - name: two slips, and then three logins
    detectors: [guessed-password]
    events:
      - {repeat: 2, every: 30s, source: ann, target: web, type: FAILED_LOGIN}
      - {time: 3m, repeat: 3, every: 30s, source: ann, target: web, type: LOGIN}
    alerts: []
  - name: a login, and then five failures
    detectors: [guessed-password]
    events:
      - {time: 0, source: ann, target: web, type: LOGIN}
      - {time: 1m, repeat: 5, every: 30s, source: ann, target: web, type: FAILED_LOGIN}
    alerts: []

  - name: France, and Brazil half an hour later
    detectors: [two-countries]
    events:
      - {time: 0, source: ann, target: web, type: LOGIN, attrs: {country: FR}}
      - {time: 30m, source: ann, target: mail, type: LOGIN, attrs: {country: BR}}
    alerts: [{time: 30m, evidence: {group: {user: ann}}}]
  - name: France, and Brazil after a flight
    detectors: [two-countries]
    events:
      - {time: 0, source: ann, target: web, type: LOGIN, attrs: {country: FR}}
      - {time: 14h, source: ann, target: mail, type: LOGIN, attrs: {country: BR}}
    alerts: []
