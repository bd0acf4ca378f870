"""Runs every compiled kernel once, so that no real event waits for the compiler."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

import numpy as np
from numba.core import event

from graphvigil.scanstats.apdl.model import Model
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.scores import value_of
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.schema import Clock, Edge, Node

_SETTINGS = {
    "graph": {"attributes": {"x": [0, 1], "y": [0, 1]}, "edge_ttl": 10},
    "detectors": [{"name": "warm-up", "subgraph": {"template": "a:n-b-c", "threshold": 0}}],
}
_PAIRS = list(combinations(range(8), 2))[::2]


class _Aside(event.Listener):  # type: ignore[misc]
    """If there is compiling to do, another process puts the scans' kernels into the cache."""

    def __init__(self, limits: list[int | None]) -> None:
        self._limits = limits
        self.process: subprocess.Popen[bytes] | None = None

    def on_start(self, _: object) -> None:
        if self._limits and not self.process:
            command = [sys.executable, "-P", "-m", __name__, *(str(n or 0) for n in self._limits)]
            self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def on_end(self, _: object) -> None:
        pass


def warm_up(scoring: bool, scans: Sequence[ScanSettings], between: Callable[[], None]) -> None:
    limits = list({scan.limit for scan in scans})
    aside = _Aside(limits)
    try:
        with event.install_listener("numba:compile", aside):
            _graph(scoring, between)
        while aside.process and aside.process.poll() is None:
            between()
            time.sleep(0.1)
    finally:
        if aside.process:
            aside.process.kill()
            aside.process.wait()
    _scans(limits, between)


def _graph(scoring: bool, between: Callable[[], None]) -> None:
    core, draw = Engine(Settings.model_validate(_SETTINGS)), random.Random(0).random
    for node in range(8):
        core.apply(Node(str(node), "n", {"x": draw(), "y": draw()}, time=0.0))
    for u, v in _PAIRS:
        core.apply(Edge(str(u), str(v), time=0.0))
    core.graph.flush(0.0)
    core.graph.forget(-1.0)
    core.graph.edges.additions()
    between()
    if scoring:
        core.advance(Clock(0.0, 0.0, 0.0))
        between()


def _scans(limits: Iterable[int | None], between: Callable[[], None]) -> None:
    for limit in limits:
        nodes = Nodes([""] * 30, map_from(np.array(_PAIRS), 30), np.arange(30.0), np.ones(30))
        found = Model.named("poisson").scan(nodes, limit)
        value_of(found.statistic.score, next(found.clusters()).nodes)
        found.search.value(found.statistic, np.zeros(1))
        between()


if __name__ == "__main__":
    _scans((int(limit) or None for limit in sys.argv[1:]), lambda: None)
