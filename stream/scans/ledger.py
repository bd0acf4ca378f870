"""Gathers one scan's counts into periods, and says when each is due to close."""

import math
from dataclasses import dataclass, field

from stream.events import Count
from stream.scans.expectation import REVISED
from stream.scans.reading import Amendment
from stream.times import Periods


@dataclass
class Tally:
    """The counts of one period."""

    counts: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    total_times: dict[str, float] = field(default_factory=dict)
    baseline_times: dict[str, float] = field(default_factory=dict)

    def add(self, event: Count) -> None:
        """Of two totals or baselines, the later wins."""
        node, time = event.node, event.time
        if event.baseline is not None and time >= self.baseline_times.get(node, -math.inf):
            self.baselines[node], self.baseline_times[node] = event.baseline, time
        if event.total is None:
            added = 1.0 if event.value is None else event.value
            self.counts[node] = self.counts.get(node, 0.0) + added
        elif time >= self.total_times.get(node, -math.inf):
            self.counts[node], self.total_times[node] = event.total, time


@dataclass(frozen=True)
class Closed:
    period: int
    tally: Tally
    amendments: list[Amendment]
    """What late counts have changed since the period before."""
    late: int
    """How many there were."""


class Ledger:
    def __init__(self, periods: Periods, grace: float) -> None:
        self.periods, self.grace = periods, grace
        self.heartbeat = -math.inf
        self.due = math.inf
        """The end of the first open period; there is none before the first count."""
        self._open, self._closed_any, self._late = 0, False, 0
        self._tallies: dict[int, Tally] = {}
        self._early_late: dict[int, list[Count]] = {}
        self._amended: dict[tuple[int, str], float] = {}
        """By period and node, the count before the late ones."""
        self._current = math.inf, math.inf, Tally()

    def add(self, event: Count, front: float) -> bool:
        """Returns False if the count is late. `front` is the latest time that preceded it.

        A period may still be open only because an idle partition is being waited for. A count
        that `front` makes late is late all the same, or the number of partitions would matter.
        """
        start, end, tally = self._current
        if start <= event.time < end and front < end:
            tally.add(event)
            return True
        period = int(self.periods.holding(event.time))
        start, end = self.periods.start(period), self.periods.start(period + 1)
        first = self.due == math.inf
        if not first and end <= (closable := self.closable(front)):
            then_open = int(self.periods.holding(closable))
            if then_open > self._open:
                self._early_late.setdefault(then_open, []).append(event)
                return False
        if first or (not self._closed_any and period < self._open):
            self._open_from(period)
        if period < self._open:
            self._add_late(event)
            return False
        self._current = start, end, self._tallies.setdefault(period, Tally())
        self._current[2].add(event)
        return True

    def closable(self, complete: float) -> float:
        """The time up to which periods may close. A heartbeat waives the grace time."""
        return max(complete - self.grace, min(complete, self.heartbeat))

    @property
    def last_counted(self) -> float:
        """The end of the last period that holds a count."""
        return self.periods.start(max(self._tallies) + 1) if self._tallies else -math.inf

    def close(self, until: float) -> Closed:
        """Close a period that ends by `until`."""
        if min(self._tallies, default=self._open) >= self._open:
            # All earlier counts have faded, so further empty periods would change nothing.
            last = int(self.periods.holding(until)) - 1
            self._open = max(self._open, min([last, *self._tallies]))
        period = self._open
        for then_open in sorted(number for number in self._early_late if number <= period):
            for event in self._early_late.pop(then_open):
                self._add_late(event)
        self._open_from(period + 1)
        self._closed_any, self._current = True, (math.inf, math.inf, Tally())
        amendments = [
            (when, node, before, self._tallies[when].counts[node])
            for (when, node), before in self._amended.items()
        ]
        self._tallies.pop(period - REVISED, None)
        late, self._late, self._amended = self._late, 0, {}
        return Closed(period, self._tallies.get(period, Tally()), amendments, late)

    def _open_from(self, period: int) -> None:
        self._open, self.due = period, self.periods.start(period + 1)

    def _add_late(self, event: Count) -> None:
        self._late += 1
        period = int(self.periods.holding(event.time))
        if period >= self._open - REVISED:
            tally = self._tallies.setdefault(period, Tally())
            self._amended.setdefault((period, event.node), tally.counts.get(event.node, 0.0))
            tally.add(event)
