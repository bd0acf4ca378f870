"""Runs a scan over past periods, and over copies of them with outbreaks planted."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal

import numpy as np

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings

Shape = Literal["step", "ramp"]
Hit = tuple[int, float]
"""The delay in periods, and the Jaccard overlap of the first alert with the outbreak."""
Kind = tuple[Shape, int, float]
"""An outbreak's shape, duration and size."""
USUAL_OVER = 8
_UNDER_WAY = 32
"""The most trials that a pool is given at once. Each holds a copy of the scanner."""
_FLOOR = 3.0
"""Added to a node's usual count, so that a quiet node gets cases too."""


@dataclass(frozen=True)
class PlantedOutbreak:
    """The artificial outbreaks that a backtest adds to real counts, to measure how well a scan
    detects them.

    Each of `nodes` adjacent nodes gets Poisson(size × (its recent mean + 3)) more a period. A
    `step` outbreak adds that in each period. A `ramp` doubles each period, and reaches that in its
    last.
    """

    sizes: Sequence[float] = (1, 2, 5)
    lasting: Sequence[int] = (1, 4)
    nodes: int = 4
    trials: int = 100
    seed: int = 0
    shapes: Sequence[Shape] = ("step", "ramp")

    @property
    def kinds(self) -> list[Kind]:
        """Every (shape, duration, size) of outbreak to plant. A ramp of one period is left out if
        steps are planted too, since it equals a step."""
        kinds = product(self.shapes, self.lasting, self.sizes)
        return [k for k in kinds if k[:2] != ("ramp", 1) or "step" not in self.shapes]


@dataclass
class Outcome:
    """The alerts that a scan raised over a history, and the planted outbreaks that it found."""

    periods: int = 0
    """The number of periods in which an alert could be raised."""
    firing: int = 0
    alerts: list[Alert] = field(default_factory=list)
    found: dict[Kind, list[Hit | None]] = field(default_factory=dict)
    """By kind of outbreak, each trial's hit, or None for a miss."""

    @property
    def opened(self) -> int:
        """The number of incidents."""
        return sum(alert.status == "firing" for alert in self.alerts)


def backtest(
    settings: ScanSettings,
    readings: Sequence[Reading],
    plan: PlantedOutbreak,
    progress: Progress,
    pool: Executor,
) -> Outcome:
    """Run a scan over past periods, and over copies with the artificial outbreaks of `plan`
    planted. Return its real alerts, and which planted outbreaks it found.

    Each outbreak is shown to a copy of the scanner, so it changes no later trial, and the results
    do not depend on the `pool`.
    """
    scanner, outcome = Scanner.new("backtest", settings), Outcome()
    outcome.found = {kind: [] for kind in plan.kinds}
    starts, waiting = None, deque[Future[list[tuple[Kind, Hit | None]]]]()

    def note(hits: Iterable[tuple[Kind, Hit | None]]) -> None:
        for kind, hit in hits:
            outcome.found[kind].append(hit)

    for i, reading in enumerate(readings):
        if scanner.ready and starts is None and i >= USUAL_OVER:
            last = len(readings) - max(plan.lasting)
            starts = np.linspace(i, last, plan.trials * (last >= i)).round()
        for number in np.flatnonzero(starts == i).tolist() if starts is not None else ():
            around = readings[i - USUAL_OVER : i + max(plan.lasting)]
            # The pool would pickle them later, when the scanner has gone on.
            arguments = pickle.dumps((scanner, settings, around, plan, number))
            waiting.append(pool.submit(_sent, arguments))
            if len(waiting) > _UNDER_WAY:
                note(waiting.popleft().result())
        outcome.alerts += scanner.step(settings, reading, quietly)[0]
        outcome.periods += scanner.can_alert(settings)
        outcome.firing += len(scanner.incidents) > 0
        progress(i + 1, len(readings))
    for future in waiting:
        note(future.result())
    return outcome


def patch(
    scanner: Scanner, settings: ScanSettings, size: int, random: np.random.Generator
) -> list[str]:
    """Choose a random connected set of `size` nodes outside the open incidents, in which to plant
    an outbreak. Return their ids, which are fewer if no more adjoin."""
    graph = scanner.layout(settings, scanner.baseline.rows[-1].period).links
    free = ~scanner.members(scanner.incidents.open)
    nodes, choices = list[int](), np.flatnonzero(free)
    while len(choices) and len(nodes) < size:
        nodes.append(int(random.choice(choices)))
        free[nodes[-1]] = False
        beside = np.unique(np.concatenate([graph.beside(node) for node in nodes]))
        choices = beside[free[beside]]
    return [scanner.nodes.ids[node] for node in nodes]


def trial(
    scanner: Scanner,
    settings: ScanSettings,
    readings: Iterable[Reading],
    extra: Iterable[Mapping[str, float]],
) -> Hit | None:
    """Test whether a copy of the scanner detects a planted outbreak: the `extra` cases by node,
    added to each period of `readings`. Return the first alert's delay in periods and its Jaccard
    overlap with the outbreak, or None for a miss."""
    scanner = pickle.loads(pickle.dumps(scanner))
    for delay, (reading, cases) in enumerate(zip(readings, extra, strict=False)):
        planted = with_cases(reading, cases)
        for alert in scanner.step(settings, planted, quietly)[0]:
            local = alert.status != "resolved" and "everywhere" not in alert.evidence
            if local and (shared := cases.keys() & alert.nodes):
                return delay, len(shared) / len(cases.keys() | alert.nodes)
    return None


def with_cases(reading: Reading, cases: Mapping[str, float]) -> Reading:
    """Return a copy of a period's counts with extra `cases` added by node. The cases are also split
    at random among its streams or strata, in proportion to their counts."""
    more = {node: reading.counts.get(node, 0.0) + count for node, count in cases.items()}
    parts = dict(reading.parts)
    sizes = np.array([np.nansum(np.abs([*part.counts.values()])) for part in parts.values()]) + 1e-9
    if parts:
        random = np.random.default_rng(reading.period % 2**32)
        shared = random.multinomial(np.array([*cases.values()], np.int64), sizes / sizes.sum())
        for name, own in zip(reading.parts, shared.T.tolist(), strict=True):
            parts[name] = with_cases(parts[name], dict(zip(cases, own, strict=True)))
    return replace(reading, counts={**reading.counts, **more}, parts=parts)


def _sent(arguments: bytes) -> list[tuple[Kind, Hit | None]]:
    return list(_trials(*pickle.loads(arguments)))


def _trials(
    scanner: Scanner,
    settings: ScanSettings,
    readings: Sequence[Reading],
    plan: PlantedOutbreak,
    number: int,
) -> Iterator[tuple[Kind, Hit | None]]:
    """Plant each kind of outbreak in the `plan` on one random set of nodes, after the first
    `USUAL_OVER` periods, and yield each kind with its detection result. The longest constant
    ("step") outbreak also gives the results of the shorter ones."""
    random, longest = np.random.default_rng([plan.seed, number]), max(plan.lasting)
    nodes, past = patch(scanner, settings, plan.nodes, random), readings[:USUAL_OVER]
    counts = np.nan_to_num([[r.counts.get(node, 0.0) for node in nodes] for r in past])
    usual, hits = np.maximum(counts.mean(axis=0), 0) + _FLOOR, {}
    for shape, lasting, size in plan.kinds if nodes else ():
        periods = longest if shape == "step" else lasting
        if (key := (shape, periods, size)) not in hits:
            growth = 2.0 ** (np.arange(1 - periods, 1) * (shape == "ramp"))
            drawn = random.poisson(np.minimum(size * np.outer(growth, usual), 1e18)).tolist()
            extra = (dict(zip(nodes, cases, strict=True)) for cases in drawn)
            hits[key] = trial(scanner, settings, readings[USUAL_OVER:][:periods], extra)
        hit = hits[key]
        yield (shape, lasting, size), hit if hit and hit[0] < lasting else None
