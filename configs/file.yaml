# Follows a file, so it needs no broker:
#   graphvigil run configs/file.yaml
# Append a line to events.jsonl while it runs, and it is applied.
sources:
  - file: events.jsonl
graph:
  attributes: {load: [0, 1]}
detectors:
  - name: odd-triangles
    # A graph this small has too few matches to learn a threshold from.
    subgraph: {template: triangle, threshold: 0.2}
