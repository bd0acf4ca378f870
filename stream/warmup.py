"""Runs every compiled kernel once, so that no real event waits for the compiler."""

import random
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from scanstats.apdl.model import Model
from scanstats.arrays import map_from
from scanstats.nodes import Nodes
from scanstats.scores import value_of
from stream.core import Core
from stream.events import Clock, Edge, Node
from stream.settings.scans import ScanSettings
from stream.settings.service import Settings

_SETTINGS = {
    "graph": {"attributes": {"x": [0, 1], "y": [0, 1]}, "edge_ttl": 10},
    "detectors": [{"name": "warm-up", "subgraph": {"template": "a:n-b-c", "threshold": 0}}],
}


def warm_up(scoring: bool, scans: Sequence[ScanSettings], between: Callable[[], None]) -> None:
    core, draw = Core(Settings.model_validate(_SETTINGS)), random.Random(0).random
    for node in range(8):
        core.apply(Node(str(node), "n", {"x": draw(), "y": draw()}, time=0.0))
    for pair in list(combinations(map(str, range(8)), 2))[::2]:
        core.apply(Edge(*pair, time=0.0))
    core.graph.flush(0.0)
    core.graph.forget(-1.0)
    between()
    if scoring:
        core.advance(Clock(0.0, 0.0, 0.0))
        between()
    edges = core.graph.edges.additions()[:, :2].astype(np.int64)
    for scan in scans:
        nodes = Nodes([""] * 30, map_from(edges, 30), np.arange(30.0), np.ones(30))
        found = Model.named("poisson").scan(nodes, scan.limit)
        value_of(found.statistic.score, next(found.clusters()).nodes)
        found.search.value(found.statistic, np.zeros(1))
        between()
