# Rules for logins: edges of the types LOGIN and FAILED_LOGIN from user to host, with the client's
# `address` and `country`; and GRANT and REVOKE from a user to a privileged role.
# After an edit: graphvigil test configs/rules/logins.yaml configs/rules/logins.test.yaml
detectors:
  # A user fails to log in again and again, on any hosts.
  - name: brute-force
    subgraph:
      template: "(user)-[:FAILED_LOGIN]->(host)"
      alert: any-match
      within: 10m
      group_by: [user]
      having: "count >= 10"

  # A login succeeds after five failures on the same host, so the password may have been guessed.
  - name: guessed-password
    subgraph:
      template: "(user)-[failure:FAILED_LOGIN]->(host), (user)-[:LOGIN]->(host)"
      alert: any-match
      within: 10m
      in_order: true
      group_by: [user, host]
      having: "count(distinct failure) >= 5"

  # A user logs in from two countries within an hour.
  - name: two-countries
    subgraph:
      template: "(user)-[login:LOGIN]->(host)"
      alert: any-match
      within: 1h
      group_by: [user]
      having: "count(distinct login.country) >= 2"
