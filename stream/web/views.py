"""What the API tells of a running core. Looking changes nothing that a restart would miss."""

import math
from typing import Any

import numpy as np

from graphvigil.kernels import Array
from graphvigil.stream.detectors.scan.analyst import WARM_UP
from graphvigil.stream.detectors.scan.detector import ScanDetector
from graphvigil.stream.detectors.subgraph.detector import SubgraphDetector
from graphvigil.stream.engine.engine import Detector, Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import format_duration, format_time
from graphvigil.stream.graph import pictures

_BINS = 40


class UnknownError(InputError):
    """There is nothing of that name."""


def status_of(detector: Detector) -> dict[str, Any]:
    """Reads only plain values, and so is safe from any thread."""
    problems = sorted(n.split()[0] for i in list(detector.health.open) for n in i.nodes)
    status = {"name": detector.name, "open": len(detector.incidents), "problems": problems}
    if isinstance(detector, SubgraphDetector):
        return status | {
            "kind": "subgraph",
            "state": "watching" if detector.query else "stopped",
            "template": detector.settings.template.text,
            "matches": detector.matches,
            "threshold": detector.rule.threshold if detector.settings.alert == "outliers" else None,
        }
    settings, learnt = detector.settings, detector.analyst.expectation.baselines.periods
    return status | {
        "kind": "cluster",
        "state": "watching" if detector.ready else "warming-up",
        "subject": settings.subject,
        "statistic": settings.compiled.statistic,
        "period": format_duration(settings.period),
        "recurrence": format_duration(round(settings.period / settings.alpha, 3)),
        "warm_up": {"done": WARM_UP if detector.ready else min(learnt, WARM_UP), "of": WARM_UP},
    }


def detector(core: Engine, name: str) -> dict[str, Any]:
    found = next((d for d in core.detectors if d.name == name), None)
    if found is None:
        raise UnknownError(f"there is no detector named `{name}`")
    if isinstance(found, ScanDetector):
        return status_of(found) | {"windows": _windows(found)}
    if not (query := found.query):
        return status_of(found)
    return status_of(found) | {
        "attributes": query.values.scaling.report(),
        "histogram": histogram(query.scorer.scores[query.scorer.matches.slots]),
    }


def histogram(scores: Array) -> dict[str, list[float]]:
    low, high = (scores.min(), scores.max()) if len(scores) else (0.0, 0.0)
    spare = 0.5 * max(1, abs(high)) * (high - low <= 1e-9 * max(1, abs(high)))
    bins = int(np.clip(2 * math.sqrt(len(scores)), 5, _BINS))
    counts, edges = np.histogram(scores, bins, (low - spare, high + spare))
    return {"edges": edges.round(9).tolist(), "counts": counts.tolist()}


def matches(core: Engine, name: str | None, top: int) -> dict[str, Any]:
    """As of the last tick."""
    found = next((d for d in core.subgraphs if name in (None, d.name)), None)
    if found is None:
        raise UnknownError(f"there is no subgraph detector{f' named `{name}`' if name else ''}")
    entries = []
    if query := found.query:
        slots, judged = query.scorer.matches.slots, found.settings.alert == "outliers"
        if len(slots) > top:  # `ranked` would sort every tie by its ids
            slots = slots[np.argpartition(query.scorer.scores[slots], -top)[-top:]]
        for entry in map(query.describe, query.ranked(slots)):
            entries.append(entry | {"outlier": not judged or entry["score"] > found.rule.threshold})
    return {"detector": found.name, "match_count": found.matches, "matches": entries}


def node(core: Engine, name: str, hops: int, most: int) -> dict[str, Any]:
    live = core.graph
    live.flush()
    number = live.numbers.get(name)
    if number is None or not live.present()[number]:
        raise UnknownError(f"there is no node `{name}`")
    return {
        "id": name,
        **pictures.facts_of(live, number, live.columns),
        "degree": len(live.edges.adjacency.neighbours(number)),
        "neighbourhood": pictures.of_node(live, number, hops, most),
        "counts": [_counts(scan, name) for scan in core.scans],
    }


def _counts(scan: ScanDetector, name: str) -> dict[str, Any]:
    recent, start = scan.analyst.recent, scan.periods.start
    place = recent.places.get(name)
    rows = [] if place is None else recent.rows
    return {
        "detector": scan.name,
        "periods": [format_time(start(row.period)) for row in rows],
        "observed": [float(row.counts[place]) for row in rows],
        "expected": [round(float(row.means[place]), 6) for row in rows],
        "unclosed": {
            format_time(start(p)): count for p, count in scan.ledger.unclosed(name).items()
        },
    }


def _windows(scan: ScanDetector) -> list[dict[str, Any]]:
    trace, windows = scan.analyst.trace, []
    for length in scan.settings.window_lengths:
        rows = [(period, *scores[length]) for period, scores in trace if length in scores]
        windows.append(
            {
                "length": length,
                "periods": [format_time(scan.periods.start(row[0])) for row in rows],
                "scores": [row[1] for row in rows],
                "thresholds": [row[2] for row in rows],
                "histogram": histogram(np.array([row[1] for row in rows])),
            }
        )
    return windows
