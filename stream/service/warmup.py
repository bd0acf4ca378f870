"""Runs kernels on made-up input, so that they are compiled before real events need them.

Run as a program, it does the rehearsals that its arguments name.
"""

import gc
import math
import random
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import combinations

import numpy as np
from numba.core import event

from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.outliers.lp.certificate import MAX_ATTRIBUTES
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph
from graphvigil.scoring.outliers.lp.solving import Solver, cores
from graphvigil.scoring.outliers.shared_nodes import turning
from graphvigil.scoring.patterns.templates import template_from
from graphvigil.scoring.rules.matcher import RuleMatcher
from graphvigil.scoring.rules.plan import Limits
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.matching.settings import SubgraphSettings
from graphvigil.stream.detectors.registry import kind_for
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Count, Edge, Event, Node
from graphvigil.stream.settings.ignoring import NOBODY
from graphvigil.stream.sources.batches import BatchSource, Finite

_DETECTORS = {
    "subgraph": {"template": "a:n-b-c", "threshold": 0},
    "scan": {"stream": "s", "period": 10},
    "rule": {"template": "a-->b", "alert": "any-match", "within": 9, "having": "count > 0"},
}
KINDS = frozenset(_DETECTORS)
_PAIRS = list(combinations(range(8), 2))[::2]


class Compiling(event.Listener):  # type: ignore[misc]
    """Follows this process's compiling of kernels. When that first begins, it starts a second
    process that runs the named warm-up routines."""

    def __init__(self, rehearsals: Collection[str]) -> None:
        self._rehearsals = rehearsals
        self.process: subprocess.Popen[bytes] | None = None
        self._under_way, self._until = 0, -math.inf

    def until(self) -> float:
        """Return the last wall-clock time at which either process was known to be compiling."""
        if self._under_way or (self.process and self.process.poll() is None):
            self._until = time.time()
        return self._until

    def on_start(self, _: object) -> None:
        """Note that Numba begins to compile a function. It holds its lock meanwhile."""
        self._under_way += 1
        if self._rehearsals and not self.process and cores() > 1:
            command = [sys.executable, "-P", "-m", __name__, *self._rehearsals]
            self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def on_end(self, _: object) -> None:
        """Note that Numba has compiled a function."""
        self._until = time.time()
        self._under_way -= 1


@contextmanager
def compiling_aside(rehearsals: Collection[str]) -> Iterator[Compiling]:
    """Within the block, once this process has any Numba kernel to compile, a second process runs
    the named warm-up routines on another core. This process later finds their compiled kernels on
    disk."""
    compiling = Compiling(rehearsals)
    try:
        with event.install_listener("numba:compile", compiling):
            yield compiling
    finally:
        if compiling.process:
            compiling.process.kill()
            compiling.process.wait()


def rehearsals_for(settings: Settings) -> list[str]:
    """Return the names of the warm-up routines that a second process should run to compile a
    configuration's slowest kernels."""
    kinds, wide = _kinds(settings), len(settings.graph.attributes or ()) > MAX_ATTRIBUTES
    scored = "subgraph" in kinds
    wanted = {"margins": scored, "wide-margins": scored and wide, "rules": "rule" in kinds}
    return [name for name in wanted if wanted[name]]


def warm_up(settings: Settings, between: Callable[[], None] = lambda: None) -> None:
    """Load or compile the kernels that events would wait for. `between` may raise to stop it.

    A rule and a scan lose nothing by starting late, so their jobs compile on their own threads and
    hold up no other detector. An outlier would be missed if it came and went meanwhile.
    """
    kinds = _kinds(settings)
    awaited = kinds - {"rule"} if _all_plain(settings) else kinds
    rehearse_engine(awaited or kinds, between, expiry=bool(settings.graph.edge_ttl))
    if "subgraph" in kinds:
        REHEARSALS["margins"]()


def _kinds(settings: Settings) -> set[str]:
    """Return the kinds of detector (`subgraph`, `scan`, `rule`) whose kernels a configuration
    needs. An outlier template that is matched as a rule's is adds `rule`."""
    kinds = {kind_for(entry.key, entry.options).stored_as for entry in settings.detectors}
    return kinds if _all_plain(settings) else kinds | {"rule"}


def _all_plain(settings: Settings) -> bool:
    """Whether every outlier detector's template is a simple undirected pattern, so that none needs
    the general rule matcher to be compiled."""
    entries = (e for e in settings.detectors if kind_for(e.key, e.options).stored_as == "subgraph")
    return all(entry.options.template.plain for entry in entries)


def rehearse_engine(
    kinds: Collection[str], between: Callable[[], None] = lambda: None, *, expiry: bool = True
) -> None:
    """Compile the engine's kernels by running a few made-up events through detectors of these
    `kinds`, and taking a checkpoint record."""
    detectors = [
        {"name": kind, "subgraph" if kind == "rule" else kind: _DETECTORS[kind]}
        for kind in KINDS.intersection(kinds)
    ]
    if not detectors:
        return
    graph = {"attributes": {"x": [0, 1], "y": [0, 1]}, "edge_ttl": 100 if expiry else None}
    settings = Settings.model_validate({"graph": graph, "detectors": detectors})
    draw = random.Random(0).random
    events: list[Event] = [Node(n, "n", {"x": draw(), "y": draw()}, time=0.0) for n in range(8)]
    events += [Edge(u, v, time=0.0) for u, v in _PAIRS]
    events += [Count(0, "s", time=t, event_id=int(t)) for t in (0.0, 30.0) if "scan" in kinds]
    batches = batch_of(events[:-1]), batch_of(events[-1:])
    driver = Driver(Engine(settings))
    if "scan" in kinds:
        driver.engine.detectors["scan"].divert = id  # type: ignore[attr-defined]  # no analysis
    driver.follow([source := BatchSource([Finite("", iter(batches), True)], settings, 99.0)])
    while driver.read() or not source.ended:
        driver.turn(source.now)
        between()
    driver.flush(source.now)
    driver.engine.admission.event_ids.known(np.zeros(1, np.int64))
    driver.engine.record()


def _margins(attributes: int, nodes: int = 200) -> None:
    """Compile the outlier score's kernels by scoring an edge of a made-up graph with a hub. That is
    about half of the compiling that an outlier waits for, and the engine's kernels are the rest."""
    from graphvigil.scoring.outliers.explanation import neighbourhood  # which rules never need
    from graphvigil.scoring.outliers.scorer import Scorer

    draw, adjacency = np.random.default_rng(0), Adjacency(nodes)
    pairs = (pair for n in range(2, nodes) for pair in ((0, n), (n - 1, n)))
    adjacency.apply(np.array([(*pair, 1) for pair in pairs]))
    turning(adjacency, np.zeros(nodes, bool))
    values = draw.random((nodes, attributes))
    graph = Graph(adjacency, values, np.ones(nodes, bool), np.arange(nodes))
    scorer, edge = Scorer(template_from("a-b"), solver=Solver(1)), np.array([0, 2], np.int32)
    scorer.view(graph)
    scorer.matches.insert(edge[None])
    scorer.admit()
    scorer.score(graph)
    neighbourhood(graph, scorer, edge)


def _rules() -> None:
    rule = SubgraphSettings.model_validate(_DETECTORS["rule"]).rule(NOBODY)
    RuleMatcher(rule, Limits()).step(0.0, 0.0)


REHEARSALS: dict[str, Callable[[], None]] = {
    "margins": partial(_margins, 4),
    "wide-margins": partial(_margins, MAX_ATTRIBUTES + 1),
    "rules": _rules,
}
"""By name, functions that compile the slowest kernels without needing the engine's."""

if __name__ == "__main__":
    gc.disable()  # compiling makes many objects, and this process is short
    for name in sys.argv[1:]:
        REHEARSALS[name]()
