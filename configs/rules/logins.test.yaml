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

  - name: one address tries ten users
    detectors: [password-spray]
    events:
      - {repeat: 10, every: 5m, source: u$n, target: web, type: FAILED_LOGIN, attrs: {address: 192.0.2.9}}
    alerts: [{time: 45m, evidence: {group: {failure.address: 192.0.2.9}}}]
  - name: ten users fail from their own desks
    detectors: [password-spray]
    events:
      - {repeat: 10, every: 5m, source: u$n, target: web, type: FAILED_LOGIN, attrs: {address: 10.0.0.$n}}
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

  - name: the backup account appears on a new host
    detectors: [service-on-new-host]
    events:
      - {time: 0, repeat: 40, every: 1d, source: svc-backup, target: db, type: LOGIN}
      - {time: 39d1h, source: svc-backup, target: vault, type: LOGIN}
    alerts: [{time: 39d1h, nodes: [svc-backup, vault]}]
  - name: a person appears on a new host
    detectors: [service-on-new-host]
    events:
      - {time: 0, repeat: 40, every: 1d, source: ann, target: db, type: LOGIN}
      - {time: 39d1h, source: ann, target: vault, type: LOGIN}
    alerts: []

  - name: a role is still held after eight hours
    detectors: [privilege-kept]
    events:
      - {time: 1h, source: ann, target: admin, type: GRANT}
      - {time: 1h, source: bob, target: admin, type: GRANT}
      - {time: 2h, source: bob, target: admin, type: REVOKE}
    until: 12h
    alerts: [{time: 9h, nodes: [ann, admin]}]
  - name: a role is revoked in time
    detectors: [privilege-kept]
    events:
      - {time: 1h, source: ann, target: admin, type: GRANT}
      - {time: 8h, source: ann, target: admin, type: REVOKE}
    until: 12h
    alerts: []
