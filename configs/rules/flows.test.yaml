# graphvigil test configs/rules/flows.yaml configs/rules/flows.test.yaml
tests:
  - name: port 22 on twenty hosts
    detectors: [host-sweep]
    events:
      - {repeat: 20, every: 1s, source: 203.0.113.9, target: 10.0.0.$n, attrs: {port: 22}}
    alerts: [{time: 19s, evidence: {group: {client: 203.0.113.9, f.port: 22}}}]
  - name: twenty hosts, each on another port
    detectors: [host-sweep]
    events:
      - {repeat: 20, every: 1s, source: 203.0.113.9, target: 10.0.0.$n, attrs: {port: $n}}
    alerts: []
  - name: a browser calls twenty sites
    detectors: [host-sweep]
    events:
      - {repeat: 20, every: 1s, source: 10.0.0.1, target: 203.0.113.$n, attrs: {port: 443}}
    alerts: []

  - name: a hundred ports
    detectors: [port-scan]
    events:
      - {repeat: 100, every: 1s, source: 203.0.113.9, target: 10.0.0.1, attrs: {port: $n}}
    alerts: [{time: 99s, nodes: [10.0.0.1, 203.0.113.9]}]
  - name: one port a hundred times
    detectors: [port-scan]
    events:
      - {repeat: 100, every: 1s, source: 203.0.113.9, target: 10.0.0.1, attrs: {port: 443}}
    alerts: []

  - name: in by SSH, and on by RDP
    detectors: [pivot]
    events:
      - {time: 1m, source: 203.0.113.9, target: 10.0.0.1, attrs: {port: 22}}
      - {time: 5m, source: 10.0.0.1, target: 10.0.0.2, attrs: {port: 3389}}
    alerts: [{time: 5m, evidence: {group: {host: 10.0.0.1}}}]
  - name: an administrator hops from inside
    detectors: [pivot]
    events:
      - {time: 1m, source: 10.0.0.9, target: 10.0.0.1, attrs: {port: 22}}
      - {time: 5m, source: 10.0.0.1, target: 10.0.0.2, attrs: {port: 3389}}
    alerts: []
  - name: the second hop came first
    detectors: [pivot]
    events:
      - {time: 5m, source: 203.0.113.9, target: 10.0.0.1, attrs: {port: 22}}
      - {time: 1m, source: 10.0.0.1, target: 10.0.0.2, attrs: {port: 3389}}
    alerts: []

  - name: a call every five minutes
    detectors: [beacon]
    events:
      - {repeat: 24, every: 5m, source: 10.0.0.1, target: 203.0.113.9, attrs: {port: 443}}
    alerts: [{nodes: [10.0.0.1, 203.0.113.9]}]
  - name: calls in bursts
    detectors: [beacon]
    events:
      - {time: 0, repeat: 8, every: 20s, source: 10.0.0.1, target: 203.0.113.9, attrs: {port: 443}}
      - {time: 25m, repeat: 8, every: 20s, source: 10.0.0.1, target: 203.0.113.9, attrs: {port: 443}}
      - {time: 70m, repeat: 8, every: 20s, source: 10.0.0.1, target: 203.0.113.9, attrs: {port: 443}}
    until: 3h
    alerts: []
  - name: the time service
    detectors: [beacon]
    events:
      - {repeat: 24, every: 5m, source: 10.0.0.1, target: 203.0.113.9, attrs: {port: 123}}
    alerts: []

  - name: a gigabyte in ten parts
    detectors: [exfiltration]
    events:
      - {repeat: 10, every: 5m, source: 10.0.0.1, target: 203.0.113.9, attrs: {bytes: 100000000}}
    alerts: [{time: 45m, nodes: [10.0.0.1, 203.0.113.9]}]
  - name: a backup to one of our own
    detectors: [exfiltration]
    events:
      - {repeat: 10, every: 5m, source: 10.0.0.1, target: 10.0.0.2, attrs: {bytes: 100000000}}
    alerts: []
