"""Keeps the running totals of a scan's open incident, and writes the summary and evidence of its
`resolved` alert."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from graphvigil.scanstats.surveillance.detection.windows import Windows
from graphvigil.stream.alerts import MAX_NODES
from graphvigil.stream.detectors.scan.reading import Amendment
from graphvigil.stream.detectors.scan.reporting.evidence import named, where
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.times import format_time


@dataclass
class Totals:
    """One node's observed and expected counts in an incident, summed from the period `first` to the
    incident's last unusual period. Those of the quiet periods since are kept apart, in case it
    becomes unusual again."""

    first: int
    observed: float = 0.0
    expected: float = 0.0
    quiet_observed: float = 0.0
    quiet_expected: float = 0.0


class Earlier(NamedTuple):
    """An incident's observed and expected totals before the period `until`, loaded from a state
    saved by a release that kept no totals by node."""

    until: float = -math.inf
    observed: float = 0.0
    expected: float = 0.0


@dataclass
class Course:
    """The running state of a scan's open incident: observed and expected totals by node, its last
    unusual period, and the baseline that it is measured against."""

    reference: int
    """The reference by which the incident last stood out, which gives its expected counts."""
    last: int
    """The period in which it last stood out."""
    everywhere: bool = False
    """Whether it opened while all nodes rose together."""
    parts: list[str] = field(default_factory=list)
    """The streams or strata that have carried it."""
    totals: dict[str, Totals] = field(default_factory=dict)
    """By each node that has ever been in it."""
    accepted: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By node that has found a new level, that count a period and the one expected before."""
    earlier: Earlier = field(default_factory=Earlier)

    @property
    def total(self) -> tuple[float, float]:
        """The incident's (observed, expected) counts, summed over its nodes up to its last unusual
        period."""
        each = ((own.observed, own.expected) for _, own in sorted(self.totals.items()))
        observed, expected = np.sum([self.earlier[1:], *each], axis=0).tolist()
        return observed, expected

    @property
    def ratio(self) -> float:
        """The incident's total observed count divided by the expected one: at least 1, and infinite
        if nothing was expected."""
        observed, expected = self.total
        return max(1.0, observed / expected) if expected > 0 else math.inf

    @property
    def excess(self) -> float:
        """The incident's mean excess of observed over expected counts per period, up to its last
        unusual period."""
        first = min((own.first for own in self.totals.values()), default=self.last)
        excess = sum(own.observed - own.expected for own in self.totals.values())
        return excess / max(1, self.last - first + 1)

    def add(self, node: str, period: int, observed: float, expected: float) -> None:
        """Add a node's observed and expected counts in one period to its running totals in an open
        incident. Periods after the incident's last unusual one are summed apart."""
        own = self.totals.setdefault(node, Totals(period))
        own.first = min(own.first, period)
        if period <= self.last:
            own.observed, own.expected = own.observed + observed, own.expected + expected
        else:
            own.quiet_observed += observed
            own.quiet_expected += expected

    def amend(
        self, amendments: Iterable[Amendment], windows: Windows, places: Mapping[str, int]
    ) -> None:
        """Correct an open incident's totals by node for counts that came late, in the periods that
        those totals cover. The `windows` have the corrected counts, with the nodes at `places`.

        Nothing is expected of a missing count. An amendment does not tell a count that was missing
        from a 0, so a node with either is summed anew if the windows reach back to its first
        period. If they do not, only a count that has become missing takes back its expected one.
        """
        rows, doubtful = {row.period: row for row in windows.rows}, set()
        for period, node, before, after, *_ in amendments:
            if node not in self.totals or period < self.totals[node].first:
                continue
            lost = 0.0
            if node in places and windows.of_rates and (before == 0 or math.isnan(after)):
                if self.totals[node].first in rows:
                    doubtful.add(node)
                elif before and period in rows and not windows.parts:
                    known = replace(rows[period], unknown=np.zeros_like(rows[period].unknown))
                    lost = float(known.means(self.reference)[places[node]])
            self.add(node, period, float(np.nan_to_num(after) - np.nan_to_num(before)), -lost)
        for node in doubtful:
            self._sum_anew(node, windows, places[node])

    def _sum_anew(self, node: str, windows: Windows, place: int) -> None:
        """Replace a node's totals with its counts in the `windows`, without the newest period."""
        first = self.totals[node].first
        self.totals[node], length = Totals(first), windows.period - first + 1
        counts, means = windows.cells(self.reference, length)
        for at, row in enumerate(windows.within(length)[:-1]):
            self.add(node, row.period, float(counts[at, place]), float(means[at, place]))

    def stands_out(self, period: int) -> None:
        """Record that the incident is unusual in the newest `period`, and add the counts of the
        quiet periods before that to its totals."""
        self.last = period
        for node, own in self.totals.items():
            sums = own.observed + own.quiet_observed, own.expected + own.quiet_expected
            self.totals[node] = Totals(own.first, *sums)

    def absorb(self, other: "Course") -> None:
        """Merge into this incident's running totals those of another that has merged into it. Both
        must have the same last unusual period."""
        for node, own in other.totals.items():
            if node not in self.totals or own.first < self.totals[node].first:
                self.totals[node] = own
        self.parts = sorted({*self.parts, *other.parts})
        self.accepted |= other.accepted
        sums = np.add(self.earlier[1:], other.earlier[1:]).tolist()
        self.earlier = Earlier(max(self.earlier.until, other.earlier.until), *sums)
        self.everywhere |= other.everywhere

    def confirm(self, recent: list[float]) -> None:
        """Check again the nodes whose changed level was accepted as normal during the incident.
        `recent` has each one's recent count per period, which becomes its new level; a node that is
        nearer its old level is no longer listed as accepted."""
        self.accepted = {
            node: (count, old)
            for (node, (new, old)), count in zip(self.accepted.items(), recent, strict=True)
            if (count**2 > new * old) == (new > old)
        }

    def ending(
        self, settings: ScanSettings, outcome: str, periods: int, last: tuple[float, float]
    ) -> tuple[str, dict[str, Any]]:
        """Return the summary and the evidence for the `resolved` alert of a scan's incident. `last`
        has the observed and expected counts of the last so many `periods`, and `outcome` is `back`
        (to normal), `faded` or `unknown`."""
        observed, expected = (0.0, 0.0) if outcome == "unknown" else last
        subject, start = settings.subject, settings.periods.start
        counted = f"{subject}: {observed:.10g} counted in the last {periods} periods"
        summary = {
            "back": f"Back at the old level. {counted}, {where(expected)}.",
            "faded": f"No longer unusual, but above the old level. {counted}, {where(expected)}.",
            "unknown": f"No longer known. {subject}: counts of these nodes are missing.",
        }[outcome]
        if self.accepted:
            new, old = np.sum(list(self.accepted.values()), axis=0)
            summary = f"Accepted as the new level. {subject}: about {new:.1f} counted a period"
            summary += f" at {named(sorted(self.accepted))}, {where(old)} before."
        totals, total = sorted(self.totals.items()), self.total
        if any(total):  # Otherwise its counts have all been revised to missing.
            summary += f" While it lasted: {total[0]:.10g}, {where(total[1])}."
        return summary, {
            "outcome": "accepted" if self.accepted else outcome,
            "window": periods,
            "observed": observed,
            "expected": round(expected, 6),
            "total_observed": total[0],
            "total_expected": round(total[1], 6),
            "total_until": format_time(start(self.last + 1)),
            "total_by_node": {
                node: {
                    "from": format_time(start(own.first)),
                    "observed": own.observed,
                    "expected": round(own.expected, 6),
                }
                for node, own in totals[:MAX_NODES]
            },
            **({"accepted": sorted(self.accepted)[:MAX_NODES]} if self.accepted else {}),
        }
