# Rules on network flows. To try them on a few made-up ones:
#   graphvigil replay configs/rules/intrusion.yaml configs/rules/flows.csv
detectors:
  # Someone outside logs in to a host, which then logs in to another inside.
  - name: pivot
    subgraph:
      template: >
        (outsider)-[first]->(host)-[second]->(next)
        where first.port in [22, 3389] and second.port in [22, 445, 3389]
        and not outsider.id in cidr("10.0.0.0/8") and next.id in cidr("10.0.0.0/8")
      alert: any-match
      within: 10m
      in_order: true
      group_by: [host]
    ignore: [10.0.0.2] # the jump host, whose job this is
  # One host tries one port on many others, or many ports on a few.
  - name: port-sweep
    subgraph:
      template: "(scanner)-[flow]->(target)"
      alert: any-match
      within: 1m
      group_by: [scanner]
      having: "count(distinct target) >= 20 or count(distinct flow.port) >= 100"
    ignore: [{cidr: 10.9.0.0/16}] # our own scanners
