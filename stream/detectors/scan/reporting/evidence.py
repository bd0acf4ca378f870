"""Puts a cluster into the words and numbers of an alert."""

from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.surveillance.control import TINY
from graphvigil.scanstats.surveillance.detection.judge import Found
from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.stream.alerts import MAX_NODES
from graphvigil.stream.detectors.scan.reading import stratum_and_stream
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import format_time

_CELLS = 5000
"""The most counts by node and period in one alert."""
_REST = "(other)"
"""The name of the counts that have no stratum, or one that is not followed apart."""
_SHOWN = 7
"""An alert shows at least so many periods."""


def cells_of(windows: Windows, found: Found) -> tuple[Array, Array, Array]:
    """Return three arrays for a cluster's alert: observed and expected counts by recent period and
    node, and a mask of the periods that are in the cluster's time window."""
    counts, means = windows.cells(found.reference, found.length, _SHOWN)
    return counts, means, np.arange(len(counts)) >= len(counts) - len(windows.within(found.length))


def by_part(windows: Windows, found: Found) -> dict[str, Array]:
    """Return a cluster's observed and expected count in each stream or stratum. The expected ones
    are scaled to add up to the cluster's."""

    def sums(view: Windows) -> Array:
        cells = view.cells(found.reference, found.length)
        return np.array([own[:, found.nodes].sum() for own in cells])

    parts = {name: sums(windows.only([name])) for name in windows.parts}
    scale = sums(windows)[1] / (sum(own[1] for own in parts.values()) + TINY) if parts else 1
    return {name: own * [1, scale] for name, own in parts.items()}


def score_of(settings: ScanSettings, windows: Windows, found: Found) -> float:
    """Return the score that a cluster's alert shows. If the cluster was found in particular strata,
    or the scan has several streams, that is the sum of the Poisson log-likelihood ratios of the
    strata or streams in which its count is high."""
    if not (found.parts or (settings.streams and windows.parts)):
        return windows.score(found.reference, found.length, found.nodes)
    observed, expected = np.array(list(by_part(windows, found).values())).T
    return float(windows.ratios(np.maximum(observed, 0), expected).sum())


def describe(
    settings: ScanSettings,
    ids: list[str],
    windows: Windows,
    found: Found,
    began: float,
    *,
    everywhere: bool = False,
) -> tuple[str, dict[str, Any]]:
    """Return the summary and the evidence of a `firing` or `updated` alert on the cluster that a
    scan has `found`. `everywhere` says that the counts rose at all nodes together."""
    periods, names = settings.periods, [ids[node] for node in found.nodes.tolist()]
    counts, means, inside = cells_of(windows, found)
    counts, means = counts[:, found.nodes], means[:, found.nodes]
    own_counts, own_means = counts[inside].sum(axis=0), means[inside].sum(axis=0)
    bridges = (own_counts == 0) & settings.seeks_excess
    order = np.lexsort((names, -abs(own_counts - own_means), bridges)).tolist()
    observed, expected = float(own_counts.sum()), float(own_means.sum())
    span = f" in {found.length} periods" * (found.length > 1)
    counted = named([names[i] for i in order if not bridges[i]] or names)
    summary = f"{settings.subject}: {observed:.10g} counted at {counted}{span}, {where(expected)}."
    summary += " The rise is everywhere." * everywhere
    parts = by_part(windows, found)
    if carriers := [name for name in found.parts if parts[name][0] > parts[name][1]]:
        own = np.sum([parts[name] for name in carriers], axis=0)
        labels = [" ".join(filter(None, stratum_and_stream(c)[::-1])) or _REST for c in carriers]
        summary += f" Carried by {named(labels)}: {own[0]:.10g}, {where(own[1])}."
    p = found.p_value and float(f"{found.p_value:.6g}")
    return summary, {
        "began": format_time(began),
        "period_start": format_time(periods.start(windows.period - found.length + 1)),
        "window": found.length,
        "statistic": settings.compiled.statistic,
        "reference": ("fast", "slow")[found.reference],
        "observed": observed,
        "expected": round(expected, 9),
        "p_value": p,
        "recurrence_periods": p and float(f"{1 / p:.3g}"),
        "at_size_limit": len(names) == settings.limit,
        "periods": [format_time(periods.start(row.period)) for row in windows.rows[-len(counts) :]],
        **({"everywhere": True} if everywhere else {}),
        **_breakdowns(parts, found.parts),
        "by_node": {
            names[i]: {
                "observed": float(own_counts[i]),
                "expected": round(float(own_means[i]), 6),
                "observed_by_period": counts[:, i].tolist(),
                "expected_by_period": means[:, i].round(6).tolist(),
                **({"bridge": True} if bridges[i] else {}),
            }
            for i in order[: min(MAX_NODES, _CELLS // len(counts))]
        },
    }


def _breakdowns(parts: dict[str, Array], carriers: tuple[str, ...]) -> dict[str, Any]:
    """Return an alert's `by_stratum` and `by_stream` evidence: a cluster's observed and expected
    count in each, and whether that one drives the rise. A key is left out if the counts have no
    strata, or no streams."""
    evidence: dict[str, Any] = {}
    for half, key in enumerate(("by_stratum", "by_stream")):
        labels = {name: stratum_and_stream(name)[half] for name in parts}
        for label in sorted(set(labels.values())) if any(labels.values()) else ():
            own = [name for name in parts if labels[name] == label]
            observed, expected = np.sum([parts[name] for name in own], axis=0).tolist()
            carries = observed > expected and (not carriers or any(n in carriers for n in own))
            figures = {"observed": observed, "expected": round(expected, 6), "carries": carries}
            evidence.setdefault(key, {})[label or _REST] = figures
    return evidence


def named(names: list[str]) -> str:
    """List the first few names, and say how many more there are."""
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def where(expected: float) -> str:
    """Format an expected count for an alert's summary, such as "where 3.2 were expected"."""
    return f"where {expected:.{1 if expected > 0.1 else 3}f} were expected"
