"""Runs a scan over past periods, and over copies of them with outbreaks planted."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphvigil.scoring.solving import Progress, quietly
from graphvigil.stream.detectors.scan.analyst import Analyst
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings

_USUAL_OVER = 8
_FLOOR = 3.0
"""Added to a node's usual count, so that a quiet node gets cases too."""


@dataclass(frozen=True)
class Plan:
    """Each of `nodes` adjacent nodes gets Poisson(size × (its recent mean + 3)) more a period."""

    sizes: Sequence[float] = (1, 2, 5)
    lasting: Sequence[int] = (1, 4)
    nodes: int = 4
    trials: int = 100
    seed: int = 0


@dataclass
class Outcome:
    periods: int = 0
    """Those in which an alert could be raised."""
    opened: int = 0
    firing: int = 0
    found: dict[float, list[tuple[int, float] | None]] = field(default_factory=dict)
    """By size and trial: the delay in periods, and the Jaccard overlap of the first alert."""


def backtest(
    settings: ScanSettings, readings: Sequence[Reading], plan: Plan, progress: Progress = quietly
) -> Outcome:
    """A planted outbreak is seen by a copy of the analyst, so it changes no later trial."""
    analyst, outcome = Analyst.new("backtest", settings), Outcome(found={s: [] for s in plan.sizes})
    longest, starts = max(plan.lasting), None
    for i, reading in enumerate(readings):
        if analyst.ready and starts is None and i >= _USUAL_OVER:
            last = len(readings) - longest
            starts = np.linspace(i, last, plan.trials * (last >= i)).round()
        for trial in np.flatnonzero(starts == i).tolist() if starts is not None else ():
            random = np.random.default_rng([plan.seed, trial])
            past = readings[i - _USUAL_OVER : i]
            usual = {
                node: max(0.0, float(np.mean([r.counts.get(node, 0.0) for r in past])))
                for node in _patch(analyst, settings, plan.nodes, random)
            }
            for size in plan.sizes if usual else ():
                rates = {node: size * (mean + _FLOOR) for node, mean in usual.items()}
                found = _trial(analyst, settings, readings[i : i + longest], rates, random)
                outcome.found[size].append(found)
        alerts = analyst.step(settings, reading, quietly)[0]
        outcome.periods += analyst.ready
        outcome.opened += sum(alert.status == "firing" for alert in alerts)
        outcome.firing += len(analyst.incidents) > 0
        progress(i + 1, len(readings))
    return outcome


def _patch(
    analyst: Analyst, settings: ScanSettings, size: int, random: np.random.Generator
) -> list[str]:
    """Random adjacent nodes that are in no open incident; fewer where no more adjoin."""
    recent = analyst.recent
    graph = recent.map_of(recent.rows, settings.hubs)
    free = ~analyst.members(analyst.incidents.open)
    patch, choices = list[int](), np.flatnonzero(free)
    while len(choices) and len(patch) < size:
        patch.append(int(random.choice(choices)))
        free[patch[-1]] = False
        beside = np.unique(np.concatenate([graph.beside(v) for v in patch]))
        choices = beside[free[beside]]
    return [recent.ids[node] for node in patch]


def _trial(
    analyst: Analyst,
    settings: ScanSettings,
    readings: Sequence[Reading],
    rates: dict[str, float],
    random: np.random.Generator,
) -> tuple[int, float] | None:
    analyst = copy.deepcopy(analyst)
    for delay, reading in enumerate(readings):
        more = {n: reading.counts.get(n, 0.0) + random.poisson(rate) for n, rate in rates.items()}
        planted = replace(reading, counts={**reading.counts, **more})
        for alert in analyst.step(settings, planted, quietly)[0]:
            if alert.status != "resolved" and (shared := rates.keys() & alert.nodes):
                return delay, len(shared) / len(rates.keys() | alert.nodes)
    return None
