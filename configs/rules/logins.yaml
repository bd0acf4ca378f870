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

  # One address fails to log in as many users, too seldom each to lock an account.
  - name: password-spray
    subgraph:
      template: "(user)-[failure:FAILED_LOGIN]->(host)"
      alert: any-match
      within: 1h
      group_by: [failure.address]
      having: "count(distinct user) >= 10"

  # A user logs in from two countries within an hour.
  - name: two-countries
    subgraph:
      template: "(user)-[login:LOGIN]->(host)"
      alert: any-match
      within: 1h
      group_by: [user]
      having: "count(distinct login.country) >= 2"

  # A service account logs in to a host that it has not used for 30 days.
  - name: service-on-new-host
    subgraph:
      template: "(user)-[:LOGIN]->(host) where user.id =~ '(?i)svc[-_].*'"
      alert: any-match
      within: 1h
      not_preceded_by: {template: "(user)-[:LOGIN]->(host)", within: 30d}

  # A privileged role that was granted for a task has not been revoked after eight hours.
  - name: privilege-kept
    subgraph:
      template: "(user)-[:GRANT]->(role)"
      alert: any-match
      within: 1h
      not_followed_by: {template: "(user)-[:REVOKE]->(role)", within: 8h}
