# Rules for network flows: edges from client to server, whose ids are IP addresses, with the
# server's `port` and the `bytes` that the client sent.
# After an edit: graphvigil test configs/rules/flows.yaml configs/rules/flows.test.yaml
lists:
  inside: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
detectors:
  # A host tries one port on many of ours. Put your own scanners in `ignore`.
  - name: host-sweep
    subgraph:
      template: "(client)-[f]->(server) where f.port is not null and server.id in list('inside')"
      alert: any-match
      within: 5m
      group_by: [client, f.port]
      having: "count(distinct server) >= 20"

  # A host tries many ports on one of ours.
  - name: port-scan
    subgraph:
      template: "(client)-[f]->(server) where f.port is not null and server.id in list('inside')"
      alert: any-match
      within: 5m
      group_by: [client, server]
      having: "count(distinct f.port) >= 100"

  # Someone outside opens a shell or a desktop on a host, which then does so on another of ours.
  # Put jump hosts in `ignore`.
  - name: pivot
    subgraph:
      template: >
        (outsider)-[first]->(host)-[second]->(next)
        where first.port in [22, 3389] and second.port in [22, 445, 3389]
        and not outsider.id in list('inside')
        and host.id in list('inside') and next.id in list('inside')
      alert: any-match
      within: 10m
      in_order: true
      group_by: [host]

  # One of our hosts calls an outside address at a steady beat, as malware calls its controller.
  # Port 123 is the time service, which is meant to.
  - name: beacon
    subgraph:
      template: >
        (client)-[f]->(server)
        where client.id in list('inside') and not server.id in list('inside') and f.port != 123
      alert: any-match
      within: 1h
      group_by: [client, server]
      having: "count >= 10 and avg(gap) >= 10 and stddev(gap) <= 0.1 * avg(gap)"

  # One of our hosts sends a gigabyte to one outside address within an hour.
  - name: exfiltration
    subgraph:
      template: >
        (client)-[f]->(server)
        where client.id in list('inside') and not server.id in list('inside') and f.bytes > 0
      alert: any-match
      within: 1h
      group_by: [client, server]
      having: "sum(f.bytes) >= 1e9"
