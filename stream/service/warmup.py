"""Runs every compiled kernel once, so that no real event waits for the compiler."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from itertools import combinations

import numpy as np
from numba.core import event

from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.registry import kind_for
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Count, Edge, Event, Node
from graphvigil.stream.sources.batches import BatchSource, Finite

_GRAPH = {"attributes": {"x": [0, 1], "y": [0, 1]}, "edge_ttl": 100}
_DETECTORS = {
    "subgraph": {"template": "a:n-b-c", "threshold": 0},
    "scan": {"stream": "s", "period": 10},
    "rule": {"template": "a-->b", "alert": "any-match", "within": 9, "having": "count > 0"},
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


def warm_up(settings: Settings, between: Callable[[], None] = lambda: None) -> None:
    """Load or compile the kernels that a configuration needs. `between` may raise to stop it."""
    limits = list({scan.limit for scan in settings.scans})
    aside = _Aside(limits)
    try:
        with event.install_listener("numba:compile", aside):
            _engine(_kinds(settings), between)
        while aside.process and aside.process.poll() is None:
            between()
            time.sleep(0.1)
    finally:
        if aside.process:
            aside.process.kill()
            aside.process.wait()
    if limits:
        _scans(limits, between)


def _kinds(settings: Settings) -> set[str]:
    """As they are stored. A template that is not plain is matched as a rule's is."""
    kinds = {kind_for(entry.key, entry.options).stored_as for entry in settings.detectors}
    templates = (entry.options.template for entry in settings.detectors if entry.key == "subgraph")
    return kinds if all(template.plain for template in templates) else kinds | {"rule"}


def _engine(keys: set[str], between: Callable[[], None]) -> None:
    """Takes a few events of each kind all the way, and stores the result."""
    detectors = [
        {"name": key, "subgraph" if key == "rule" else key: _DETECTORS[key]}
        for key in keys & _DETECTORS.keys()
    ]
    if not detectors:
        return
    settings, draw = (
        Settings.model_validate({"graph": _GRAPH, "detectors": detectors}),
        random.Random(0).random,
    )
    events: list[Event] = [Node(n, "n", {"x": draw(), "y": draw()}, time=0.0) for n in range(8)]
    events += [Edge(u, v, time=0.0) for u, v in _PAIRS]
    events += [Count(0, "s", time=t, event_id=int(t)) for t in (0.0, 30.0) if "scan" in keys]
    batches = batch_of(events[:-1]), batch_of(events[-1:])
    driver = Driver(Engine(settings))
    if "scan" in keys:
        driver.engine.detectors["scan"].divert = id  # type: ignore[attr-defined]  # see `_scans`
    driver.follow([source := BatchSource([Finite("", iter(batches), True)], settings, 99.0)])
    while driver.read() or not source.ended:
        driver.turn(source.now)
        between()
    if "rule" in keys:
        driver.flush(source.now)
    driver.engine.admission.event_ids.known(np.zeros(1, np.int64))
    driver.engine.record()


def _scans(limits: Iterable[int | None], between: Callable[[], None]) -> None:
    from graphvigil.scanstats.apdl.model import Model  # slow to load, where there is no scan
    from graphvigil.scanstats.arrays import map_from
    from graphvigil.scanstats.nodes import Nodes
    from graphvigil.scanstats.scores import value_of

    for limit in limits:
        nodes = Nodes([""] * 30, map_from(np.array(_PAIRS), 30), np.arange(30.0), np.ones(30))
        found = Model.named("poisson").scan(nodes, limit)
        value_of(found.statistic.score, next(found.clusters()).nodes)
        found.search.value(found.statistic, np.zeros(1))
        between()


if __name__ == "__main__":
    _scans((int(limit) or None for limit in sys.argv[1:]), lambda: None)
