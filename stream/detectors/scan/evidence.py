"""Puts a cluster into words and numbers."""

from typing import Any

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.apdl.algebra import Number
from graphvigil.scanstats.apdl.fields import BASELINES
from graphvigil.stream.alerts import MAX_NODES
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.detectors.scan.testing import Found
from graphvigil.stream.detectors.scan.windows import Windows
from graphvigil.stream.events.times import format_time

_CELLS = 5000
"""The most counts by node and period in one alert."""


def expected_by(settings: ScanSettings, windows: Windows, length: int) -> Array:
    """What the model's null expects, by period and node."""
    means, model = windows.means(length), settings.compiled
    if not model.of_rates:
        return np.asarray(windows.statistic(1).expected[None])
    if model.relative:
        inside = windows.ages < length
        return np.asarray(means * windows.counts[inside].sum() / means[inside].sum())
    if model.likelihood:
        return means * (model.likelihood.mean.multiple_of(Number.of(BASELINES)) or 1.0)
    return means


def describe(
    settings: ScanSettings, ids: list[str], windows: Windows, found: Found, began: float
) -> tuple[str, dict[str, Any]]:
    periods, last = settings.periods, windows.rows[-1].period
    inside = windows.ages < found.length
    counts, means = windows.counts, expected_by(settings, windows, found.length)
    own_counts, own_means = counts[inside].sum(axis=0), means[inside].sum(axis=0)
    nodes = sorted(found.nodes.tolist(), key=lambda node: -abs(own_counts[node] - own_means[node]))
    observed, expected = float(own_counts[nodes].sum()), float(own_means[nodes].sum())
    named = ", ".join(ids[node] for node in nodes[:3])
    more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
    span = f" in {found.length} periods" * (found.length > 1)
    summary = (
        f"{settings.subject}: {observed:.10g} counted at {named}{more}{span}, "
        f"where {expected:.{1 if expected > 0.1 else 3}f} were expected."
    )
    p = found.p_value and float(f"{found.p_value:.6g}")
    return summary, {
        "began": format_time(began),
        "period_start": format_time(periods.start(last - found.length + 1)),
        "window": found.length,
        "statistic": settings.compiled.statistic,
        "observed": observed,
        "expected": round(expected, 9),
        "p_value": p,
        "recurrence_periods": p and float(f"{1 / p:.3g}"),
        "at_size_limit": len(nodes) == settings.limit,
        "periods": [format_time(periods.start(row.period)) for row in windows.rows],
        "by_node": {
            ids[node]: {
                "observed": float(own_counts[node]),
                "expected": round(float(own_means[node]), 6),
                "observed_by_period": counts[:, node].tolist(),
                "expected_by_period": means[:, node].round(6).tolist(),
            }
            for node in nodes[: min(MAX_NODES, _CELLS // len(counts))]
        },
    }
