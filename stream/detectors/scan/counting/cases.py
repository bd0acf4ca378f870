"""Tracks the counts that have a `key`, such as a case's id, so that each counts once and an alert
can list the ids of the cases in its cluster."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import repeat
from operator import eq
from typing import Self

import numpy as np

from graphvigil.runtime.arrays import Array, Indices, Mask, Times
from graphvigil.runtime.dates import parse_time
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.attributes import digest
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.scan.counting.entries import COUNT, DENOMINATOR, ENTRY, joined
from graphvigil.stream.detectors.scan.counting.periods import PeriodCounts, by_value
from graphvigil.stream.events.batch import ABSENT, Batch
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record, frozen

MAX_CASES = 1000
"""The most cases that an alert lists. Of more, it lists the latest."""
_RETIRED = 2_000_000
"""The most cases, too old to be revised, whose repeats are still recognised."""
_TIME, _PART, _VALUE, _DENOMINATOR = range(4)
"""The numbers of a case. Those of a mention are its time, its value, and the first period whose
scan knows of it."""


class CaseTable(Record):
    """Cases by row: the key of each, the id of its node, and some numbers. They are held in
    columns, since an object for each would cost more than all else in a scan."""

    keys: list[str]
    nodes: list[str]
    numbers: Array
    """It may have spare rows at the end."""

    @classmethod
    def empty(cls, width: int) -> Self:
        """Build a table with no cases, which will have so many numbers for each."""
        return cls([], [], np.empty((0, width)))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Indices) -> Self:
        """Return a copy of the table with some of its rows."""
        if len(rows) == len(self) and (rows[1:] > rows[:-1]).all():
            return self.copy()
        keys, nodes = (list(map(own.__getitem__, rows.tolist())) for own in (self.keys, self.nodes))
        return type(self)(keys, nodes, self.numbers.take(rows, axis=0))

    def __setitem__(self, rows: Indices, other: Self) -> None:
        """Give the cases in some distinct rows the nodes and numbers in another table."""
        self.numbers[rows] = other.numbers[: len(other)]
        for row, node in zip(rows.tolist(), other.nodes, strict=True):
            self.nodes[row] = node

    def column(self, number: int) -> Array:
        """Return one of the numbers of every case."""
        return self.numbers[: len(self), number]

    def rows(self) -> Iterator[tuple[str, str, list[float]]]:
        """Yield the key, the node and the numbers of each case."""
        return zip(self.keys, self.nodes, self.numbers[: len(self)].tolist(), strict=True)

    def copy(self) -> Self:
        """Return a table that shares nothing with this one, and has no spare rows."""
        return type(self)(list(self.keys), list(self.nodes), self.numbers[: len(self)].copy())

    def extend(self, other: Self) -> None:
        """Append the cases of another table."""
        first, last = len(self), len(self) + len(other)
        if last > len(self.numbers):
            self.numbers = extended(self.numbers, max(last, 2 * first))
        self.numbers[first:last] = other.numbers[: len(other)]
        self.keys += other.keys
        self.nodes += other.nodes


class CasesRecord(Record):
    """The saved cases of a scan, which are counts that have a key. `latest` has the last version of
    each. `mentions` logs by period each case that was added to it, or with a negative value taken
    out again. `told` has, for each open incident, the keys that its alerts have listed."""

    latest: CaseTable
    mentions: dict[int, CaseTable]
    told: dict[str, list[str]]
    retired: Array


class Cases:
    """Tracks a scan's cases: counts that have a key. A count replaces the last one with its key,
    and is not added to it.

    The cases that an alert lists depend on when the counts arrived in the stream, and not on when
    the scan ran.
    """

    def __init__(
        self, counts: PeriodCounts, graph: LiveGraph, horizon: float, *, by_stream: bool
    ) -> None:
        """Track the keyed cases that a scan counts. A case can be revised for as long as a late
        count is still looked at. With `by_stream`, the same key in two streams is two cases."""
        self._by_stream = by_stream
        self._counts, self._graph, self._horizon = counts, graph, horizon
        self._span = counts.reach * counts.periods.length
        self._latest, self._rows = CaseTable.empty(4), dict[str, int]()
        """The last version of each case, and its row there by key."""
        self._mentions: dict[int, CaseTable] = defaultdict(lambda: CaseTable.empty(3))
        self._told: dict[str, set[str]] = {}
        self._retired = frozen(np.empty(0, np.uint64))
        """The fingerprints of the cases that are too old to be revised, the oldest first."""

    def add(
        self, events: Batch, entries: Array, rows: Indices, complete: float
    ) -> tuple[Array, Array]:
        """Add the counts in `entries` to a scan's periods. A count with a key, such as a case id,
        replaces the previous one with that key. `rows` has each count's index in `events`. Return
        the indices of the events that came late, and for each event the time up to which periods
        could then close."""
        if any_keyed := (events["key"][rows] != ABSENT).any():
            entries, rows = self._revised(events, entries, rows)
        own, seen, closable = self._counts.add(entries, rows, events["place"].copy(), complete)
        for period, some in by_value(own, _cases_among(events, entries, rows)) if any_keyed else ():
            keys = events.texts_of(events["key"][rows[some]])
            nodes = list(map(self._graph.ids.__getitem__, entries["node"][some].tolist()))
            numbers = np.column_stack([entries["time"][some], entries["amount"][some], seen[some]])
            self._mentions[period].extend(CaseTable(keys, nodes, numbers))
        return rows[seen > own], closable

    def list_in(self, alerts: list[Alert], period: int, former: Incidents) -> None:
        """Add to each alert of one period's scan the keys of the cases that it covers. `former` has
        the incidents as they were before that period."""
        if not (self._mentions or len(self._retired)):
            return
        periods, incidents = self._counts.periods, {i.name: i for i in former.open}
        for alert in sorted(alerts, key=lambda alert: "merged_into" not in alert.evidence):
            told, evidence = self._told.setdefault(alert.incident, set()), alert.evidence
            if alert.status == "resolved":
                del self._told[alert.incident]
                ended = incidents[alert.incident]
                nodes, first, last = ended.told_nodes, int(periods.holding(ended.began)), period
            else:
                first = int(periods.holding(parse_time(evidence["period_start"])))
                nodes, last = frozenset(alert.nodes), first + evidence["window"] - 1
            cases = self._within(nodes, range(first, last + 1), period)
            new = [key for key in cases if key not in told]
            evidence |= {"case_count": len(cases), "cases": cases[-MAX_CASES:]}
            evidence["new_cases"] = new[-MAX_CASES:]
            told.update(cases)
            if heir := evidence.get("merged_into"):
                self._told.setdefault(heir, set()).update(told)

    def forget(self, before: float, incidents: Incidents, window: int) -> None:
        """Forget the cases (count events with a key) that are too old to be revised, now that the
        limit for late events has reached the time `before`, and keep only their hashes to detect
        repeats. Alerts can still list the cases of the open `incidents`, and those of `window`
        periods before any period whose counts are kept."""
        before -= self._span - self._horizon
        if (old := self._latest.column(_TIME) < before).any():
            gone = _fingerprints(self._latest[np.flatnonzero(old)])
            self._retired = frozen(np.append(self._retired, gone)[-_RETIRED:])
            self._hold(self._latest[np.flatnonzero(~old)])
        counts, periods = self._counts, self._counts.periods
        since = min([before, counts.oldest, counts.due, *(i.began for i in incidents.open)])
        for period in [p for p in self._mentions if periods.start(p + window + 2) < since]:
            del self._mentions[period]

    def record(self) -> CasesRecord:
        """Return the cases in their stored form."""
        mentions = {period: own.copy() for period, own in self._mentions.items()}
        told = {incident: sorted(keys) for incident, keys in self._told.items()}
        return CasesRecord(self._latest.copy(), mentions, told, self._retired)

    def restore(self, record: CasesRecord) -> None:
        """Load from a checkpoint the scan's counts that have a key, such as a case's id, and which
        keys each incident's alerts have listed."""
        self._hold(record.latest)
        self._retired = frozen(record.retired)
        self._mentions |= record.mentions
        self._told = {incident: set(keys) for incident, keys in record.told.items()}

    def _hold(self, latest: CaseTable) -> None:
        self._latest, self._rows = latest, dict(zip(latest.keys, range(len(latest)), strict=True))

    def _revised(self, events: Batch, entries: Array, rows: Indices) -> tuple[Array, Array]:
        """Apply the keys of cases to new counts: drop unchanged repeats, and add negative counts
        that cancel the former version of each revised case. Return the resulting counts, and their
        rows in `events`."""
        counts = _cases_among(events, entries, rows)
        own, places = rows[counts], events["place"][rows[counts]]
        cases = self._cases_in(events, own, entries["part"][counts])
        repeats = self._are_retired(cases, places)
        again, former = self._store(cases)
        if not (len(again) or repeats.any()):
            return entries, rows
        latest = cases[again]
        same = np.fromiter(map(eq, former.nodes, latest.nodes), bool)
        repeats[again] = same = same & (former.numbers == latest.numbers).all(axis=1)
        since = np.minimum(latest.column(_TIME), places[again] - self._span)
        revised = np.flatnonzero(~same & (former.column(_TIME) >= since))
        undone, sources = self._taken_back(former[revised], own[again[revised]])
        fresh = ~np.isin(rows, own[repeats])
        order = np.argsort(rows := np.append(sources, rows[fresh]), kind="stable")
        return joined([undone, entries[fresh]])[order], rows[order]

    def _cases_in(self, events: Batch, rows: Indices, parts: Array) -> CaseTable:
        keys, nodes = (events.texts_of(events[name][rows]) for name in ("key", "node"))
        if self._by_stream:
            keys = list(map(repr, zip(events[rows].spelt("stream"), keys, strict=True)))
        times, values, people = (events[name][rows] for name in ("time", "value", "denominator"))
        numbers = np.column_stack([times, parts, values, np.nan_to_num(people)])
        return CaseTable(keys, nodes, numbers)

    def _store(self, cases: CaseTable) -> tuple[Indices, CaseTable]:
        """Make each of some cases, in turn, the last version of its key. Return the indices of the
        cases whose key had a version before, and those versions."""
        latest = self._latest
        next_row = map(len, repeat(self._rows))
        rows = np.fromiter(map(self._rows.setdefault, cases.keys, next_row), np.int64, len(cases))
        new = rows > np.maximum.accumulate(np.append(len(latest) - 1, rows))[:-1]
        latest.extend(cases[np.flatnonzero(new)])
        again = np.flatnonzero(~new)
        again = again[np.argsort(rows[again], kind="stable")]
        former, followed = latest[rows[again]], np.diff(rows[again], append=-1) == 0
        former[np.flatnonzero(followed) + 1] = cases[again[followed]]
        latest[rows[again[~followed]]] = cases[again[~followed]]
        return again, former

    def _are_retired(self, cases: CaseTable, places: Times) -> Mask:
        """Return, for each case (a count event with a key), whether it is an exact repeat of one
        that is too old to be revised. `places` has the stream's time at each one's arrival."""
        old = np.flatnonzero(cases.column(_TIME) < places - self._horizon)
        known = np.zeros(len(cases), bool)
        if len(old) and len(self._retired):
            known[old] = np.isin(_fingerprints(cases[old]), self._retired)
        return known

    def _taken_back(self, cases: CaseTable, rows: Indices) -> tuple[Array, Array]:
        """Return the counts and denominators that cancel some cases, and for each of them its
        case's element of `rows`."""
        undone = np.zeros((len(cases), 2), ENTRY)
        undone["time"], undone["part"] = cases.numbers[:, [_TIME]], cases.numbers[:, [_PART]]
        undone["field"] = COUNT, DENOMINATOR
        undone["amount"] = -cases.numbers[:, [_VALUE, _DENOMINATOR]]
        nodes = np.fromiter(map(self._graph.numbers.get, cases.nodes, repeat(ABSENT)), int)
        undone["node"] = nodes[:, None]
        kept = (undone["node"] != ABSENT) & ((undone["field"] == COUNT) | (undone["amount"] != 0))
        return undone[kept], rows.repeat(2)[kept.ravel()]

    def _within(self, nodes: Collection[str], periods: range, now: int) -> list[str]:
        """List by time the keys of some nodes' cases in `periods`, as known in period `now`."""
        values: dict[tuple[float, str], float] = defaultdict(float)
        for mentions in (own for period, own in self._mentions.items() if period in periods):
            chosen = np.flatnonzero(np.fromiter(map(nodes.__contains__, mentions.nodes), bool))
            for key, _, (time, value, seen) in mentions[chosen].rows():
                if seen <= now:
                    values[time, key] += value
        return list(
            dict.fromkeys(key for (_, key), value in sorted(values.items()) if value > 1e-9)
        )


def _cases_among(events: Batch, entries: Array, rows: Indices) -> Indices:
    """Return the indices of the entries that are the counts of cases."""
    keyed = (events["key"][rows] != ABSENT) & ~np.isnan(events["value"][rows])
    return np.flatnonzero(keyed & (entries["field"] == COUNT))


def _fingerprints(cases: CaseTable) -> Array:
    """Return a hash of each case. They are stored, so their text can never change."""
    rows = ((key, time, node, int(part), *rest) for key, node, (time, part, *rest) in cases.rows())
    return np.array([digest(repr(row)) for row in rows], np.uint64)
