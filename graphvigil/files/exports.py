"""Compares exports with those that were loaded before, and gives the events that differ.

The state remembers the loaded rows in *series*. An export continues each series with which it
shares a row, whatever its file is called. A row is known again by its key, or else by its node,
stratum and time. A count that the export lacks is withdrawn only if it lies within the export's
dates, and the export repeats more such counts than it lacks. So neither a rolling window nor a list
of corrections takes anything away.
"""

import logging
import math
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from graphvigil.files.inputs import Inputs
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Count, Event, encode
from graphvigil.stream.events.times import DAY, Periods
from graphvigil.stream.sources.loaded import Load

log = logging.getLogger(__name__)

_SUMMARY = "%s: %d new rows, %d revised, %d withdrawn and %d unchanged."


class ExportedEvent(NamedTuple):
    """One row of a file given to `graphvigil load`: its event, the time at which it became known
    (`place`), and its position in the input."""

    place: float
    number: int
    event: Event


Series = dict[bytes, ExportedEvent]
"""Rows by their identities."""


@dataclass
class _Export:
    """The rows that one file given to `graphvigil load` has for one stream of counts, or else its
    node and edge rows."""

    name: str
    stream: str | None
    versions: dict[bytes, list[ExportedEvent]] = field(default_factory=lambda: defaultdict(list))
    """By identity, its row. A case has several if the file lists each of its revisions."""
    continued: dict[str, Series] = field(default_factory=dict)
    _seen: Counter[bytes] = field(default_factory=Counter)

    def add(self, row: ExportedEvent) -> None:
        """File a row under its identity: its key, or else its node, stratum and time. Keyless rows
        that look the same, such as two cases on one day, are numbered."""
        event = row.event
        if isinstance(event, Count) and event.key is not None:
            identity = encode((self.stream, event.key))
        else:
            cell = isinstance(event, Count) and (self.stream, event.node, event.stratum, event.time)
            self._seen[identity := encode(cell or event)] += 1
            identity += b"%d" % self._seen[identity]
        self.versions[identity].append(row)

    def overlap(self, series: Series) -> tuple[int, int]:
        """Compare this file with previously loaded rows, `series`. Return how many it repeats
        unchanged, and how many it has, changed or not."""
        shared = self.versions.keys() & series.keys()
        return sum(self.versions[i][-1].event == series[i].event for i in shared), len(shared)

    @property
    def rows(self) -> Series:
        """The latest version of each of the file's rows, by the row's identity."""
        return {identity: versions[-1] for identity, versions in self.versions.items()}

    @property
    def lists_cases(self) -> bool:
        """Whether each row is one case, as in a line list."""
        events = (row.event for row in self.rows.values())
        return all(isinstance(event, Count) and event.value == 1 for event in events)


def changes(
    inputs: Inputs, stored: Mapping[str, bytes], after: str, settings: Settings, now: float
) -> Load:
    """Compare input files with the `stored` rows of earlier loads, log a summary, and return a
    `Load` of the events for new, revised and withdrawn rows. `after` is the id of the previous
    load."""
    exports = _exports_in(inputs, now)
    for part, data in stored.items():
        series = msgspec.msgpack.decode(zlib.decompress(data), type=Series)
        best = max(exports, key=lambda export: export.overlap(series), default=None)
        if best and any(best.overlap(series)):
            best.continued[part] = series
    sent, remembered = list[ExportedEvent](), dict[str, bytes]()
    for export in exports:
        former = {i: row for series in export.continued.values() for i, row in series.items()}
        withdrawn = _withdrawn(export, former)
        # A case that has moved to another file of this load is that file's to count.
        moved = {i for i in withdrawn if _key(former[i]) and any(i in e.versions for e in exports)}
        current = {i: row for i, row in former.items() if i not in withdrawn} | export.rows
        sent += _differences(export, former, withdrawn - moved, current, settings)
        remembered |= dict.fromkeys(export.continued, b"")
        remembered[uuid.uuid4().hex] = zlib.compress(msgspec.msgpack.encode(current), 1)
    sent.sort(key=lambda row: row[:2])
    until = min((_complete_until(e, settings, now) for e in exports if e.stream), default=-math.inf)
    events, places = [encode(row.event) for row in sent], [row.place for row in sent]
    return Load(uuid.uuid4().hex, after, events, places, until, remembered)


def _exports_in(inputs: Inputs, now: float) -> list[_Export]:
    exports = dict[tuple[str, str | None], _Export]()
    for number, (name, place, event) in enumerate(inputs.events(now, named=False)):
        key = name, event.stream if isinstance(event, Count) else None
        if isinstance(event, Count) and event.time is None:
            raise InputError(f"{name}: its counts have no times; give --column time=NAME")
        if key not in exports:
            exports[key] = _Export(*key)
        exports[key].add(ExportedEvent(place, number, event))
    return list(exports.values())


def _withdrawn(export: _Export, former: Series) -> set[bytes]:
    """Return the identities of previously loaded counts that a new export deletes by omitting them
    within its dates. If it omits half or more, it deletes none, and a list of cases without ids is
    refused."""
    if not export.stream:
        return set()
    times = [_time(row) for row in export.rows.values()]
    first, last = min(times), max(times)
    covered = {i for i, row in former.items() if first <= _time(row) <= last}
    lacking = covered - export.versions.keys()
    if 2 * len(lacking) < len(covered) or not lacking:
        return lacking
    if export.lists_cases and not any(map(_key, export.rows.values())):
        raise InputError(
            f"{export.name}: it lacks most of the cases that were loaded for its dates, and "
            "without ids a new case cannot be told from those. Export all the cases of its dates, "
            "or give --column key=NAME"
        )
    log.info("%s lacks most of what was loaded for its dates, so it only adds to it.", export.name)
    return set()


def _differences(
    export: _Export, former: Series, withdrawn: set[bytes], current: Series, settings: Settings
) -> Iterator[ExportedEvent]:
    """Yield the events that turn the `former` rows into the `current` ones."""
    outcomes, totals = Counter[str](), _PeriodTotals(export, current, settings)
    for identity, versions in export.versions.items():
        row, old = versions[-1], former.get(identity)
        if old is None:
            outcomes["new"] += 1
            yield from versions
        elif old.event != row.event:
            outcomes["revised"] += 1
            yield from (earlier for earlier in versions[:-1] if earlier.place > old.place)
            yield _revision(old.event, row, totals)
        elif row.event.time is None:  # A later table may have overridden this node's attributes.
            yield row
    for event in (former[identity].event for identity in sorted(withdrawn)):
        assert isinstance(event, Count)
        amount = "value" if event.total is None else "total"
        zeros: dict[str, Any] = {amount: 0.0, "denominator": event.denominator and 0.0}
        yield _revision(
            event, ExportedEvent(-math.inf, -1, replace(event, missing=False, **zeros)), totals
        )
    new, revised = outcomes["new"], outcomes["revised"]
    name = export.name + f" ({export.stream})" * bool(export.stream and len(settings.streams) > 1)
    log.info(_SUMMARY, name, new, revised, len(withdrawn), len(export.versions) - new - revised)


def _revision(old: Event, row: ExportedEvent, totals: "_PeriodTotals") -> ExportedEvent:
    """Return the row to send so that a count that was loaded as `old` is corrected to its new
    value.

    A keyed count and a total replace the old one by themselves. Other counts add up, so their
    difference is sent, or the period's total where no difference can say it.
    """
    new = row.event
    assert isinstance(old, Count)
    assert isinstance(new, Count)
    if new.key is not None or new.total is not None or new.missing:
        return row
    people = (new.denominator or 0) - (old.denominator or 0)
    if old.value is None or people < 0:
        return ExportedEvent(row.place, 2**62, totals.up_to(new))  # after the values that it sums
    return row._replace(
        event=replace(new, value=(new.value or 0) - old.value, denominator=people or None)
    )


class _PeriodTotals:
    """Sums a loaded file's counts by node, stratum and scan period, for corrections that must be
    sent as totals."""

    def __init__(self, export: _Export, series: Series, settings: Settings) -> None:
        self._export, self._series, self._periods = export, series, _periods_of(export, settings)
        self._by_node: dict[object, list[Count]] = defaultdict(list)

    def up_to(self, count: Count) -> Count:
        """Convert a count event to a `total`: the sum of its node's and stratum's counts from the
        start of its scan period up to its own time."""
        for _, _, event in () if self._by_node else self._series.values():
            assert isinstance(event, Count)
            self._by_node[event.node, event.stratum].append(event)
        time, own = float(count.time or 0), self._by_node[count.node, count.stratum]
        starts = {float(periods.start(periods.holding(time))) for periods in self._periods}
        parts = [[c for c in own if start <= float(c.time or 0) <= time] for start in starts]
        if len({len(part) for part in parts}) > 1:
            raise InputError(
                f"{self._export.name}: a missing count or a denominator of {count.node!r} is "
                "revised, which scans of different periods cannot both take. Give each of them a "
                "configuration and a state of its own"
            )
        summed = parts[0] if parts else [count]
        if any(part.missing for part in summed):
            return replace(count, value=None, missing=True)
        total = sum(part.value or 0 for part in summed)
        people = sum(part.denominator or 0 for part in summed)
        stated = None if count.denominator is None else people
        return replace(count, value=None, total=total, denominator=stated)


def _complete_until(export: _Export, settings: Settings, now: float) -> float:
    """Return the time up to which a file of counts is complete, so that a period which it fills is
    scanned at once: the end of its last day, week or month, plus `grace`. Return -inf if that is
    still to come."""
    rows, scanned = export.rows.values(), _periods_of(export, settings)
    times = np.unique([max(row.place, _time(row)) for row in rows])
    longest = min([periods.length for periods in scanned] + [DAY] * export.lists_cases, default=0)
    step = float(np.diff(times).min(initial=longest))
    until = times[-1] + step
    for periods in scanned:  # Months differ in length, and so do days when the clocks change.
        end = periods.start(periods.holding(times[-1]) + 1)
        until = end if abs(end - until) < step / 2 else until
    return float(until) + settings.grace if until + settings.grace < now else -math.inf


def _periods_of(export: _Export, settings: Settings) -> list[Periods]:
    return [scan.periods for scan in settings.scans if export.stream == scan.stream]


def _time(row: ExportedEvent) -> float:
    return float(row.event.time or 0)


def _key(row: ExportedEvent) -> object:
    return isinstance(row.event, Count) and row.event.key
