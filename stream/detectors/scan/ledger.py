"""Gathers one scan's counts into periods, and says when each is due to close."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from graphvigil.stream.detectors.scan.expectation import REVISED
from graphvigil.stream.detectors.scan.reading import Amendment
from graphvigil.stream.events.schema import Count
from graphvigil.stream.events.times import Periods


class Amount(NamedTuple):
    """The numbers of a count, whose node may stand for a pair of peers."""

    node: str
    time: float
    value: float | None = None
    total: float | None = None
    baseline: float | None = None


@dataclass
class Tally:
    """The counts of one period."""

    counts: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    total_times: dict[str, float] = field(default_factory=dict)
    baseline_times: dict[str, float] = field(default_factory=dict)

    def add(self, event: Count | Amount) -> None:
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


@dataclass
class Book:
    """All that a ledger holds."""

    heartbeat: float = -math.inf
    due: float = math.inf
    """The end of the first open period; there is none before the first count."""
    open: int = 0
    closed_any: bool = False
    late: int = 0
    tallies: dict[int, Tally] = field(default_factory=dict)
    early_late: dict[int, list[Amount]] = field(default_factory=dict)
    """By the period that was to be open when they came."""
    amended: dict[tuple[int, str], float] = field(default_factory=dict)
    """By period and node, the count before the late ones."""


class Ledger:
    def __init__(self, periods: Periods, grace: float) -> None:
        self.periods, self.grace = periods, grace
        self.book = Book()
        self._current = math.inf, math.inf, Tally()

    def add(self, event: Count | Amount, front: float) -> bool:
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
        first = self.book.due == math.inf
        if not first and end <= (closable := self.closable(front)):
            then_open = int(self.periods.holding(closable))
            if then_open > self.book.open:
                amount = Amount(event.node, event.time, event.value, event.total, event.baseline)
                self.book.early_late.setdefault(then_open, []).append(amount)
                return False
        if first or (not self.book.closed_any and period < self.book.open):
            self._open_from(period)
        if period < self.book.open:
            self._add_late(event)
            return False
        self._current = start, end, self.book.tallies.setdefault(period, Tally())
        self._current[2].add(event)
        return True

    def closable(self, complete: float) -> float:
        """The time up to which periods may close. A heartbeat waives the grace time."""
        return max(complete - self.grace, min(complete, self.book.heartbeat))

    @property
    def last_counted(self) -> float:
        """The end of the last period that holds a count."""
        return self.periods.start(max(self.book.tallies) + 1) if self.book.tallies else -math.inf

    def unclosed(self, node: str) -> dict[int, float]:
        """The node's counts so far, by open period."""
        tallies = sorted(item for item in self.book.tallies.items() if item[0] >= self.book.open)
        return {period: tally.counts[node] for period, tally in tallies if node in tally.counts}

    def close(self, until: float) -> Closed:
        """Close a period that ends by `until`."""
        if min(self.book.tallies, default=self.book.open) >= self.book.open:
            # All earlier counts have faded, so further empty periods would change nothing.
            last = int(self.periods.holding(until)) - 1
            self.book.open = max(self.book.open, min([last, *self.book.tallies]))
        period = self.book.open
        for then_open in sorted(number for number in self.book.early_late if number <= period):
            for event in self.book.early_late.pop(then_open):
                self._add_late(event)
        self._open_from(period + 1)
        self.book.closed_any, self._current = True, (math.inf, math.inf, Tally())
        amendments = [
            (when, node, before, self.book.tallies[when].counts[node])
            for (when, node), before in self.book.amended.items()
        ]
        self.book.tallies.pop(period - REVISED, None)
        late, self.book.late, self.book.amended = self.book.late, 0, {}
        return Closed(period, self.book.tallies.get(period, Tally()), amendments, late)

    def _open_from(self, period: int) -> None:
        self.book.open, self.book.due = period, self.periods.start(period + 1)

    def _add_late(self, event: Count | Amount) -> None:
        self.book.late += 1
        period = int(self.periods.holding(event.time))
        if period >= self.book.open - REVISED:
            tally = self.book.tallies.setdefault(period, Tally())
            self.book.amended.setdefault((period, event.node), tally.counts.get(event.node, 0.0))
            tally.add(event)
