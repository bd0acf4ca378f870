# Rules for payments: edges from payer to payee, with an `amount`.
# After an edit: graphvigil test configs/rules/payments.yaml configs/rules/payments.test.yaml
lists:
  watched: watched.csv
detectors:
  # Money comes back to where it started, through two to four other accounts.
  - name: ring
    subgraph:
      template: "(a)-[p*3..5]->(a) where p.amount >= 1000"
      alert: any-match
      within: 30d
      in_order: true

  # A large sum moves down a chain of accounts, each of which keeps a tenth of it at most.
  - name: layering
    subgraph:
      template: >
        (origin)-[p*3..4]->(destination) where p.amount >= 5000
        and p.amount <= prev(p.amount) and p.amount >= 0.9 * prev(p.amount)
      alert: any-match
      within: 7d
      in_order: true
      group_by: [origin]

  # An account passes a large payment on within a day, nearly whole, as a money mule does.
  - name: pass-through
    subgraph:
      template: >
        (payer)-[received]->(mule)-[sent]->(payee) where received.amount >= 10000
        and sent.amount <= received.amount and sent.amount >= 0.9 * received.amount
      alert: any-match
      within: 1d
      in_order: true
      group_by: [mule]

  # Money is split over three or more accounts, and gathered again in one.
  - name: scatter-gather
    subgraph:
      template: >
        (origin)-[p]->(middle)-[q]->(destination) where p.amount >= 1000 and q.amount >= 1000
      alert: any-match
      within: 14d
      in_order: true
      group_by: [origin, destination]
      having: "count(distinct middle) >= 3"

  # Small payments from many accounts add up at one. Put shops and billers in `ignore`.
  - name: fan-in
    subgraph:
      template: "(payer)-[p]->(payee) where p.amount < 5000"
      alert: any-match
      within: 7d
      group_by: [payee]
      having: "count(distinct payer) >= 10 and sum(p.amount) >= 10000"

  # One account scatters money over many. Put employers in `ignore`.
  - name: fan-out
    subgraph:
      template: "(payer)-[p]->(payee) where p.amount > 0"
      alert: any-match
      within: 7d
      group_by: [payer]
      having: "count(distinct payee) >= 10 and sum(p.amount) >= 10000"

  # An account keeps paying just under the 10,000 at which a payment must be reported.
  - name: structuring
    subgraph:
      template: "(payer)-[p]->(payee) where p.amount >= 9000 and p.amount < 10000"
      alert: any-match
      within: 7d
      group_by: [payer]
      having: "count >= 3"

  # An account pays round thousands more than once between midnight and five. Set `timezone`.
  - name: round-at-night
    subgraph:
      template: >
        (payer)-[p]->(payee) where p.amount > 0 and p.amount % 1000 = 0 and hour(p.time) < 5
      alert: any-match
      within: 7d
      group_by: [payer]
      having: "count >= 2"

  # An account that has not paid or been paid for 90 days makes a large payment.
  - name: dormant-account
    subgraph:
      template: "(payer)-[p]->(payee) where p.amount >= 10000"
      alert: any-match
      within: 1d
      group_by: [payer]
      not_preceded_by: {template: "(payer)-[earlier]-() where earlier.amount > 0", within: 90d}

  # Someone pays an account on the watch list.
  - name: watched-payee
    subgraph:
      template: "(payer)-[p]->(payee) where p.amount > 0 and payee.id in list('watched')"
      alert: any-match
      within: 1d

  # An account pays itself a large sum, which only inflates its turnover.
  - name: self-payment
    subgraph:
      template: "(account)-[p]->(account) where p.amount >= 1000"
      alert: any-match
      within: 1d
