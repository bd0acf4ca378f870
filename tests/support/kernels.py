"""Compiles the kernels of each kind of detector and of Kafka. `make kernels` runs this."""

from graphvigil.stream.config import Settings
from graphvigil.stream.kafka import batches
from graphvigil.stream.service.warmup import warm_up

DETECTORS = [
    {"name": "outliers", "subgraph": {"template": "triangle"}},
    {"name": "rule", "subgraph": {"template": "triangle", "alert": "any-match"}},
    {"name": "limited", "scan": {"stream": "s"}},
    {"name": "unlimited", "scan": {"stream": "s", "max_size": None}},
]

if __name__ == "__main__":
    warm_up(Settings(detectors=DETECTORS))
    batches.warm_up()
