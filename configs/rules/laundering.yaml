# Rules on payments. To try them on a few made-up ones:
#   graphvigil replay configs/rules/laundering.yaml configs/rules/payments.csv
detectors:
  # Money that comes back to where it started, through two to four others.
  - name: ring
    subgraph:
      template: "(a)-[p:PAYS*3..5]->(a) where p.amount > 1000"
      alert: any-match
      within: 30d
      in_order: true
  # Many small payments that add up at one account.
  - name: fan-in
    subgraph:
      template: "(payer)-[p:PAYS]->(payee) where p.amount < 1000"
      alert: any-match
      within: 7d
      group_by: [payee]
      having: "count(distinct payer) >= 10 and sum(p.amount) > 5000"
    ignore: [grocer, {label: bank}]
  # One account that scatters money.
  - name: fan-out
    subgraph:
      template: "(payer)-[p:PAYS]->(payee)"
      alert: any-match
      within: 1d
      group_by: [payer]
      having: "count(distinct payee) >= 10 and sum(p.amount) > 5000"
    ignore: [payroll, {label: bank}]
