"""Puts a cluster, and the end of an incident, into words and numbers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.scanstats.surveillance.detection.judge import Found
from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.stream.alerts import MAX_NODES
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import format_time

_CELLS = 5000
"""The most counts by node and period in one alert."""


def cells_of(windows: Windows, found: Found, nodes: Array | slice) -> tuple[Array, Array, Array]:
    """Those nodes' counts and expected counts by period, and which periods are in the window."""
    rows, reference, length = windows.rows, found.reference, found.length
    counts = np.array([row.counts[nodes] for row in rows])
    means = np.array([windows.expected(reference, length, row)[nodes] for row in rows])
    return counts, means, np.array([windows.period - row.period < length for row in rows])


def describe(
    settings: ScanSettings, ids: list[str], windows: Windows, found: Found, began: float
) -> tuple[str, dict[str, Any]]:
    """The summary and the evidence of a `firing` or `updated` alert."""
    periods, names = settings.periods, [ids[node] for node in found.nodes.tolist()]
    counts, means, inside = cells_of(windows, found, found.nodes)
    own_counts, own_means = counts[inside].sum(axis=0), means[inside].sum(axis=0)
    bridges = (own_counts == 0) & settings.seeks_excess
    order = np.lexsort((names, -abs(own_counts - own_means), bridges)).tolist()
    observed, expected = float(own_counts.sum()), float(own_means.sum())
    span = f" in {found.length} periods" * (found.length > 1)
    counted = _named([names[i] for i in order if not bridges[i]] or names)
    summary = f"{settings.subject}: {observed:.10g} counted at {counted}{span}, {_where(expected)}."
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
        "periods": [format_time(periods.start(row.period)) for row in windows.rows],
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


@dataclass
class Course:
    """What an open incident has come to."""

    observed: float = 0.0
    expected: float = 0.0
    """Both are summed over the periods in which its nodes stood out."""
    accepted: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By node that has found a new level, that count a period and the one expected before."""

    @property
    def ratio(self) -> float:
        """Observed over expected, or 0 if nothing was expected."""
        return self.observed / self.expected if self.expected > 0 else 0.0

    def add(self, other: "Course") -> None:
        """Take in a further period, or an incident that has merged into this one."""
        self.observed += other.observed
        self.expected += other.expected
        self.accepted |= other.accepted

    def confirm(self, recent: list[float]) -> None:
        """Forget the accepted nodes whose `recent` counts a period are nearer the old level."""
        self.accepted = {
            node: (new, old)
            for (node, (new, old)), count in zip(self.accepted.items(), recent, strict=True)
            if (count**2 > new * old) == (new > old)
        }

    def ending(
        self, subject: str, periods: int, last: tuple[float, float] | None
    ) -> tuple[str, dict[str, Any]]:
        """The summary and the evidence of the `resolved` alert, given what was counted and expected
        in the `last` periods, if that is known."""
        (observed, expected), outcome = last or (0.0, 0.0), "back" if last else "unknown"
        summary = f"No longer known. {subject}: counts of these nodes are missing."
        if last:
            summary = f"Back at the old level. {subject}: {observed:.10g} counted in the last"
            summary += f" {periods} periods, {_where(expected)}."
        if self.accepted:
            new, old = np.sum(list(self.accepted.values()), axis=0)
            summary = f"Accepted as the new level. {subject}: about {new:.1f} counted a period"
            summary += f" at {_named(sorted(self.accepted))}, {_where(old)}."
        return f"{summary} While it lasted: {self.observed:.10g}, {_where(self.expected)}.", {
            "outcome": "accepted" if self.accepted else outcome,
            "window": periods,
            "observed": observed,
            "expected": round(expected, 6),
            "total_observed": self.observed,
            "total_expected": round(self.expected, 6),
            **({"accepted": sorted(self.accepted)[:MAX_NODES]} if self.accepted else {}),
        }


def _named(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _where(expected: float) -> str:
    return f"where {expected:.{1 if expected > 0.1 else 3}f} were expected"
