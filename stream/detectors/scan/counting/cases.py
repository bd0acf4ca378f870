"""Counts that have a `key`, such as a case's id. Each counts once, and alerts list their own."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Indices, Times
from graphvigil.runtime.dates import parse_time
from graphvigil.scoring.attributes import digest
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.scan.counting.entries import COUNT, DENOMINATOR, ENTRY, joined
from graphvigil.stream.detectors.scan.counting.periods import PeriodCounts
from graphvigil.stream.events.batch import ABSENT, Batch
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record, frozen

MAX_CASES = 1000
"""The most cases that an alert lists. Of more, it lists the latest."""
_RETIRED = 2_000_000
"""The most cases, too old to be revised, whose repeats are still recognised."""


class Case(NamedTuple):
    """The latest version of a case, which is a count that has a key."""

    time: float
    node: str
    part: int
    value: float
    denominator: float


class Mention(NamedTuple):
    """A log entry saying that a case (a count with a key) was added to a period, or with a negative
    `value` taken out again. Alerts list their cases from this log."""

    seen: int
    """The first period whose scan knows of it."""
    key: str
    time: float
    node: str
    value: float


class CasesRecord(Record):
    """The saved cases of a scan, which are counts that have a key. `told` has, for each open
    incident, the keys that its alerts have listed."""

    latest: dict[str, Case]
    mentions: dict[int, list[Mention]]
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
        self._latest: dict[str, Case] = {}
        self._mentions: dict[int, list[Mention]] = defaultdict(list)
        self._told: dict[str, set[str]] = {}
        self._retired = frozen(np.empty(0, np.uint64))
        """The fingerprints of the cases that are too old to be revised, the oldest first."""

    def add(
        self, events: Batch, entries: Array, rows: Indices, complete: float
    ) -> tuple[Array, Array]:
        """Add counts to their periods, where one with a key replaces the last with that key. `rows`
        has the row in `events` of each count in `entries`. Return the rows that came late, and for
        each event the time up to which periods could close."""
        keys: dict[int, str] = {}
        if (events["key"][rows] != ABSENT).any():
            entries, rows, keys = self._revised(events, entries, rows)
        own, seen, closable = self._counts.add(entries, rows, events["place"].copy(), complete)
        ids, chosen = self._graph.ids, list(keys)
        columns = (entries[name][chosen].tolist() for name in ("time", "node", "amount"))
        for at, key, time, node, value in zip(chosen, keys.values(), *columns, strict=True):
            self._mentions[int(own[at])].append(Mention(int(seen[at]), key, time, ids[node], value))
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
        """Forget the keyed cases that are too old to be revised, now that the horizon has reached
        `before`, and keep only hashes to detect repeats. Cases stay listable for the open
        `incidents`, and for `window` periods before any period whose counts are kept."""
        before -= self._span - self._horizon
        if gone := [(key, case) for key, case in self._latest.items() if case.time < before]:
            self._retired = frozen(np.append(self._retired, _fingerprints(gone))[-_RETIRED:])
            for key, _ in gone:
                del self._latest[key]
        counts, periods = self._counts, self._counts.periods
        since = min([before, counts.oldest, counts.due, *(i.began for i in incidents.open)])
        for period in [p for p in self._mentions if periods.start(p + window + 2) < since]:
            del self._mentions[period]

    def record(self) -> CasesRecord:
        """Return the cases in their stored form."""
        mentions = {period: list(own) for period, own in self._mentions.items()}
        told = {incident: sorted(keys) for incident, keys in self._told.items()}
        return CasesRecord(dict(self._latest), mentions, told, self._retired)

    def restore(self, record: CasesRecord) -> None:
        """Take over stored cases."""
        self._latest, self._retired = record.latest, frozen(record.retired)
        self._mentions |= record.mentions
        self._told = {incident: set(keys) for incident, keys in record.told.items()}

    def _revised(
        self, events: Batch, entries: Array, rows: Indices
    ) -> tuple[Array, Array, dict[int, str]]:
        """Apply the keys of cases to new counts: drop unchanged repeats, and add negative counts
        that cancel the former version of each revised case.

        Return the resulting counts, their rows in `events`, and each case's key by its index among
        those counts.
        """
        keyed = (events["key"][rows] != ABSENT) & ~np.isnan(events["value"][rows])
        counts = np.flatnonzero(keyed & (entries["field"] == COUNT))
        repeats, undone, sources = [], [], []
        cases = _cases_in(events, rows[counts], entries["part"][counts])
        if self._by_stream:
            streams = events[rows[counts]].spelt("stream")
            cases = [(repr((s, key)), case) for s, (key, case) in zip(streams, cases, strict=True)]
        retired = self._are_retired(cases, events["place"][rows[counts]])
        for row, (key, case), old in zip(rows[counts].tolist(), cases, retired, strict=True):
            former, self._latest[key] = self._latest.get(key), case
            if former == case or (old and not former):
                repeats.append(row)
            elif former and former.time >= min(case.time, events["place"][row] - self._span):
                own = self._taken_back(former)
                undone += own
                sources += [row] * len(own)
        fresh = ~np.isin(rows, repeats)
        order = np.argsort(rows := np.r_[sources, rows[fresh]].astype(int), kind="stable")
        entries, rows = joined([np.array(undone, ENTRY), entries[fresh]])[order], rows[order]
        keyed = (events["key"][rows] != ABSENT) & ~np.isnan(events["value"][rows])
        counts = np.flatnonzero(keyed & (entries["field"] == COUNT))
        keys = events.texts_of(events["key"][rows[counts]])
        return entries, rows, dict(zip(counts.tolist(), keys, strict=True))

    def _are_retired(self, cases: list[tuple[str, Case]], places: Times) -> list[bool]:
        """Mark the cases that repeat, unchanged, one that is too old to be revised."""
        old = np.flatnonzero([case.time for _, case in cases] < places - self._horizon)
        known = np.zeros(len(cases), bool)
        if len(old) and len(self._retired):
            known[old] = np.isin(_fingerprints(cases[i] for i in old), self._retired)
        return list(known)

    def _taken_back(self, case: Case) -> list[tuple[float, float, int, int, int, bool]]:
        node = self._graph.numbers.get(case.node)
        amounts = {COUNT: case.value} | (
            {DENOMINATOR: case.denominator} if case.denominator else {}
        )
        if node is None:
            return []
        return [(case.time, -n, node, case.part, field, False) for field, n in amounts.items()]

    def _within(self, nodes: Collection[str], periods: range, now: int) -> list[str]:
        """List by time the keys of some nodes' cases in `periods`, as known in period `now`."""
        values: dict[tuple[float, str], float] = defaultdict(float)
        for period in (period for period in self._mentions if period in periods):
            for mention in self._mentions[period]:
                if mention.seen <= now and mention.node in nodes:
                    values[mention.time, mention.key] += mention.value
        return list(
            dict.fromkeys(key for (_, key), value in sorted(values.items()) if value > 1e-9)
        )


def _cases_in(events: Batch, rows: Indices, parts: Array) -> list[tuple[str, Case]]:
    keys, nodes = (events.texts_of(events[name][rows]) for name in ("key", "node"))
    times, values = events["time"][rows].tolist(), events["value"][rows].tolist()
    denominators = np.nan_to_num(events["denominator"][rows]).tolist()
    cases = map(Case, times, nodes, parts.tolist(), values, denominators)
    return list(zip(keys, cases, strict=True))


def _fingerprints(cases: Iterable[tuple[str, Case]]) -> Array:
    return np.array([digest(repr((key, *case))) for key, case in cases], np.uint64)
