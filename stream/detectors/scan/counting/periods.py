"""Gathers one scan's counts into periods, and closes each once its stream has passed it."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Indices, Mask, NodeNumbers, Times
from graphvigil.scanstats.surveillance.control import Control
from graphvigil.scoring.arrays import extended
from graphvigil.stream.detectors.scan.counting.closing import (
    COUNTED,
    ProgressRecord,
    StreamProgress,
)
from graphvigil.stream.detectors.scan.counting.entries import (
    COUNT,
    NO_ENTRIES,
    Packed,
    is_history,
    joined,
    packed,
    settled,
    sums,
    taken,
    unpacked,
)
from graphvigil.stream.events.times import DAY, Periods, format_time
from graphvigil.stream.records import Record, frozen

log = logging.getLogger(__name__)

_FADED = 64
"""After so many empty periods, more of them would change nothing."""
_FEW = 2
"""So few periods with counts say nothing about a long gap that follows them."""
_SLIP = 300 * DAY
"""A gap this long, after so few periods, is taken for a mistyped year."""
_KEPT = 1024
"""The most closed periods whose entries are kept, for late totals to replace."""
_EARLY = 4096
"""The most periods that hold counts dated over `horizon` ahead. The nearest are kept."""
_DETAILED = 3125
"""So many entries keep their own times in a closed period, for a late total to fall among."""
_OPEN_DETAILED = 2_000_000
"""The same for an open period."""


@dataclass(frozen=True)
class Amended:
    """A period that had closed when late counts changed it. `before` and `after` are its count
    records, each with a time, a node and an amount, without and with the change."""

    period: int
    before: Array | None
    """None if the period is no longer held, in which case `after` is only what it gained."""
    after: Array


@dataclass(frozen=True)
class Closed:
    """A scan's period that has just closed and is ready for analysis: its counts, and the changes
    that late counts have made to earlier periods."""

    period: int
    entries: Array
    amended: list[Amended]
    """What late counts have changed since the period before."""
    late: int
    """How many counts those were, with any that came too late to change anything."""
    vouched: bool
    """Whether a heartbeat closed it, so that the feed is known to have been running."""
    first: bool = False
    """Whether the stream really begins here, and the few periods before were of wrong dates."""


class Added(NamedTuple):
    """The result of adding counts to a scan's periods: each count's own period, the period with
    which it will be scanned, and how far periods could close after each event."""

    periods: Array
    """By entry, its own period."""
    seen: Array
    """By entry, the period that it is handed over with, which is later if the entry is late."""
    closable: Times
    """By event, the time up to which periods could close once it had come."""


class PeriodCountsRecord(Record):
    """The saved counts of a scan's open and recently closed periods. Each item of `late` has the
    period with which some late counts are to be scanned, their own period, and the counts."""

    progress: ProgressRecord
    open: int | None
    counted: tuple[int, int]
    vouched: list[tuple[float, float]]
    tallies: dict[int, Packed]
    closed: dict[int, Packed]
    late: list[tuple[int, int, Packed]]
    kept_from: float
    """No entries are kept of the closed periods before this one."""
    too_late: dict[int, int]


class PeriodCounts:
    """Holds the counts of a scan's open periods, and of the recently closed ones, which late counts
    may amend.

    Whether a count is late depends on how far the stream's time had come when it arrived, and not
    on when `close` is called.
    """

    def __init__(self, periods: Periods, grace: float, horizon: float, *, reported: bool) -> None:
        """Start gathering a scan's counts into `periods`. `reported` is true for a stream of
        counts, which may be revised later, and false for counts of edges, which only add up."""
        self.periods, self.grace, self._reported = periods, grace, reported
        self._ahead = max(horizon, 2 * periods.length)
        self.reach = max(Control.revised, math.ceil(horizon / periods.length) + 2)
        """A count that is more periods late than this is not looked at."""
        self._kept, self._kept_from = min(self.reach, _KEPT) * reported, -math.inf
        self.progress = StreamProgress(periods.length, grace)
        self.open: int | None = None
        """The first open period; there is none before the stream's first count or heartbeat."""
        self._counted = 0, 0
        """How many closed periods had counts, and the last of them."""
        self._vouched: list[tuple[float, float]] = []
        """The spans in which the periods end that a heartbeat closed."""
        self._open_entries: dict[int, list[Array]] = defaultdict(list)
        self._closed: dict[int, Packed] = {}
        self._last_kept = np.empty(0)
        """By node, the last closed period that holds an entry of it."""
        self._late: dict[tuple[int, int], list[Array]] = defaultdict(list)
        self._too_late = Counter[int]()
        """By the period then open, how many entries came too late to be looked at."""
        self._crowded = False

    @property
    def due(self) -> float:
        """The event time at which the oldest period that is still collecting counts ends, or
        infinity if there is none."""
        return math.inf if self.open is None else float(self.periods.start(self.open + 1))

    def ending(self, reached: float) -> tuple[float, list[float]]:
        """For an input that has ended at the time `reached`, return the end of the last period that
        has counts left to scan, and the starts of the periods dated too far ahead to be
        believed."""
        start, held = self.periods.start, {*self._open_entries, *(then for then, _ in self._late)}
        limit = (reached if reached > -math.inf else self.due) + self._ahead
        ends = [start(period + 1) for period in held if start(period) <= limit]
        early = [float(start(period)) for period in sorted(held) if start(period) > limit]
        return float(max(ends, default=-math.inf)), early

    @property
    def oldest(self) -> float:
        """The start time of the earliest period whose counts are still kept, or infinity if there
        is none."""
        held = [*self._open_entries, *self._closed, *(period for _, period in self._late)]
        return float(self.periods.start(min(held))) if held else math.inf

    @property
    def revisable(self) -> float:
        """The event time before which a count is too late to be looked at."""
        return -math.inf if self.open is None else float(self.periods.start(self.open - self.reach))

    def nodes(self, *, peers: bool) -> Iterator[Array]:
        """Yield the numbers of the nodes that have counts in the periods held, and with `peers`
        also of their peers."""
        yield np.flatnonzero(self._last_kept >= min(self._closed, default=math.inf))
        for pieces in (*self._open_entries.values(), *self._late.values()):
            yield from (piece[end] for piece in pieces for end in ("node", "part")[: 1 + peers])

    def add(self, entries: Array, rows: Indices, places: Times, complete: float) -> Added:
        """Add the counts in `entries` to a scan's periods, as late corrections where a period has
        closed, and return which periods they went to. `rows` has the index of each count's event,
        and `places` the watermark at each event's arrival. All input has arrived up to the time
        `complete`."""
        counts = np.empty(len(entries), COUNTED)
        counts["time"], counts["row"] = entries["time"], rows
        counts["node"] = entries["node"] if self._reported else -1
        periods, counts["end"] = self._holding(entries["time"].copy())
        ends, arrivals = counts["end"], self._arrivals(entries)
        counts["time"][~arrivals] = math.inf  # which moves no watermark
        closed, closable = self.progress.follow(counts, places, complete)
        first = self.open if self._counted[0] and self.open is not None else -math.inf
        late = (ends <= closed) | (periods < first)
        for period, some in by_value(periods, (~late).nonzero()[0]):
            self._append(self._open_entries[period], taken(entries, some))
            self.open = period if self.open is None else min(self.open, period)
        then_open = np.where(late, first, periods)
        if late.any():
            passed = late & (closed > -math.inf)
            then_open[passed] = np.maximum(first, self.periods.holding(closed[passed]))
            too_late = late & (periods < then_open - self.reach)
            self._too_late.update(map(int, then_open[too_late & arrivals].tolist()))
            late &= ~too_late
            for then, some in by_value(then_open, np.flatnonzero(late)):
                for period, own in by_value(periods, some):
                    self._append(self._late[then, period], taken(entries, own))
        if len(self._open_entries) > _EARLY and len(rows):
            self._drop_farthest(max(float(places[-1]), self.due))
        return Added(periods, then_open, closable)

    def begin(self, time: float) -> None:
        """Open the scan's first period as the one that holds `time`, from which its stream of
        counts is known to be running. Do nothing if a period has been opened already."""
        if self.open is None:
            self.open = int(self.periods.holding(time))
            self._counted = 0, self.open
            self.progress.begin(self.due)

    def vouch(self, time: float, place_before: float, *, own: bool) -> None:
        """Record a heartbeat, a promise that all counts up to `time` have been sent, so that the
        periods up to then can close. Those that were waiting for it are marked as complete, so that
        an empty one means zero counts. `place_before` is the input's event time just before it.

        A heartbeat that is not this stream's `own` marks none, once a period has closed with no
        sign of the stream.
        """
        if self.open is not None and (since := self.progress.closable(place_before)) < time:
            start, holding = self.periods.start, self.periods.holding
            counted = holding(max(self.progress.front, start(self.open - _FADED)))
            heard = max([start(counted + 1), *(until for _, until in self._vouched[-1:])])
            if own or since < start(holding(heard) + 1):
                self._vouched.append((since, time))
        self.progress.vouch(time)

    def unclosed(self, node: int) -> dict[int, float]:
        """A node's counts so far, by open period."""
        counts: dict[int, float] = {}
        for period, pieces in sorted(self._open_entries.items()):
            own = settled(joined([piece[piece["node"] == node] for piece in pieces]))
            if len(count := sums(own, COUNT)[1]) and not np.isnan(count[0]):
                counts[period] = float(count[0])
        return counts

    def reopen(self) -> bool:
        """Reopen the kept closed periods, with their late counts merged in, so that all are scanned
        again. Do so only if the late counts now due are a history, and return whether they are."""
        assert self.open is not None
        due = sorted(key for key in self._late if key[0] <= self.open)
        late = defaultdict[int, list[Array]](list)
        for then, period in due:
            late[period] += self._late[then, period]
        all_kept = self._kept and self._kept_from <= self.open - self._kept
        if not (all_kept and is_history(self._closed, late)):
            return False
        self._open_entries |= {period: [unpacked(kept)] for period, kept in self._closed.items()}
        for key in due:
            pieces = self._late.pop(key)
            if key[1] >= self._kept_from:
                self._append(self._open_entries[key[1]], joined(pieces))
        self.open = min([self.open, *self._open_entries])
        self._closed, self._counted = {}, (0, self.open)
        return True

    def close(self, until: float) -> Closed:
        """Close the next period, which must end by `until`, and return its counts with the late
        changes to earlier periods. Long runs of empty periods that could change nothing are
        skipped."""
        assert self.open is not None
        period, (counted, last) = self.open, self._counted
        following = min([int(self.periods.holding(until)) - 1, *self._open_entries])
        following = min([following, *(then for then, _ in self._late)])
        gap = min(_FADED, max(_SLIP / self.periods.length, Control.warm_up))
        if period - last > _FADED or (counted <= _FEW and following - last > gap):
            period = max(period, following)
        first = counted <= _FEW and period - self.open >= gap
        self.open, end = period + 1, self.periods.start(period + 1)
        logged = joined(self._open_entries.pop(period, []))
        entries = settled(logged)
        self._counted = (counted + 1, period) if len(entries) else self._counted
        late = {key: joined(self._late.pop(key)) for key in sorted(self._late) if key[0] <= period}
        amended = [self._amend(when, some) for (_, when), some in late.items()]
        self._kept_from = max(self._kept_from, period + 1.0 - self._kept)
        self._closed = {p: kept for p, kept in self._closed.items() if p >= self._kept_from}
        self._keep(period, logged, entries)
        self._vouched = [span for span in self._vouched if span[1] >= end]
        vouched = any(since < end for since, _ in self._vouched)
        lost = sum(self._too_late.pop(then) for then in list(self._too_late) if then <= period)
        arrived = sum(int(self._arrivals(some).sum()) for some in late.values())
        return Closed(period, entries, amended, lost + arrived, vouched, first)

    def record(self) -> PeriodCountsRecord:
        """Return the periods in their stored form."""
        return PeriodCountsRecord(
            self.progress.record(),
            self.open,
            self._counted,
            list(self._vouched),
            {period: packed(joined(pieces)) for period, pieces in self._open_entries.items()},
            dict(self._closed),
            [(*key, packed(joined(pieces))) for key, pieces in self._late.items()],
            self._kept_from,
            dict(self._too_late),
        )

    def restore(self, record: PeriodCountsRecord) -> None:
        """Take over stored periods."""
        self.progress.restore(record.progress)
        self.open, self._counted, self._vouched = record.open, record.counted, record.vouched
        self._kept_from = record.kept_from
        self._too_late = Counter(record.too_late)
        self._open_entries |= {period: [unpacked(some)] for period, some in record.tallies.items()}
        self._closed = record.closed if self._kept else {}
        for period, kept in self._closed.items():
            frozen(kept.data)
            self._note_kept(period, unpacked(kept)["node"])
        self._late |= {(then, period): [unpacked(some)] for then, period, some in record.late}

    def _arrivals(self, entries: Array) -> Mask:
        """Mark the entries that tell how late the stream runs: all but those that take back a
        flow, which have the time of that flow."""
        return np.asarray(self._reported | (entries["amount"] >= 0))

    def _holding(self, times: Times) -> tuple[Array, Times | float]:
        """Return the period of each time, and its end. Mostly they lie in one period, or two."""
        if not len(times):
            return times, times
        first, latest = self.periods.holding(float(times.min())), times.max()
        if latest < (end := self.periods.start(first + 1)):
            return np.full(len(times), first, float), end
        if latest < (next_end := self.periods.start(first + 2)):
            return (later := times >= end) + float(first), np.where(later, next_end, end)
        return (periods := self.periods.holding(times)), self.periods.start(periods + 1)

    def _append(self, pieces: list[Array], entries: Array) -> None:
        """Append counts to a period's log, which is the list of arrays `pieces`. Small arrays are
        joined, and a very long one is compacted into sums."""
        while pieces and len(pieces[-1]) <= len(entries):
            entries = joined([pieces.pop(), entries])
        pieces.append(settled(entries) if len(entries) > _OPEN_DETAILED else entries)

    def _amend(self, period: int, late: Array) -> Amended:
        assert self.open is not None
        if period < max(self._kept_from, self.open - 1 - self._kept) or not self._kept:
            return Amended(period, None, settled(late))
        former = unpacked(self._closed[period]) if period in self._closed else NO_ENTRIES
        logged = joined([former, late])
        amended = Amended(period, settled(former), settled(logged))
        self._keep(period, logged, amended.after)
        return amended

    def _keep(self, period: int, logged: Array, entries: Array) -> None:
        if self._kept and len(logged):
            self._closed[period] = packed(logged if len(logged) <= _DETAILED else entries)
            self._note_kept(period, entries["node"])

    def _note_kept(self, period: int, nodes: NodeNumbers) -> None:
        if (size := int(nodes.max(initial=-1)) + 1) > len(self._last_kept):
            self._last_kept = extended(self._last_kept, size, -math.inf)
        self._last_kept[nodes] = np.maximum(self._last_kept[nodes], period)

    def _drop_farthest(self, place: float) -> None:
        limit = self.periods.holding(place + self._ahead)
        for period in sorted(period for period in self._open_entries if period > limit)[_EARLY:]:
            del self._open_entries[period]
            if not self._crowded:
                self._crowded, start = True, format_time(self.periods.start(period))
                log.warning("Too many counts wait for their time. Those of %s on are lost.", start)


def by_value(values: Array, rows: Indices) -> Iterator[tuple[int, Array]]:
    """Split some rows by their whole-numbered values, keeping their order."""
    own = values[rows]
    if (own[1:] < own[:-1]).any():
        order = np.argsort(own, kind="stable")
        own, rows = own[order], rows[order]
    start = 0
    while start < len(own):
        stop = own.searchsorted(own[start], "right")
        yield int(own[start]), rows[start:stop]
        start = stop
