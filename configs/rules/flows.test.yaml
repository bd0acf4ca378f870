# graphvigil test configs/rules/flows.yaml configs/rules/flows.test.yaml
tests:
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
