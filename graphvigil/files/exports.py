"""Compares exports with those that were loaded before, and gives the events that differ.

A row is known again by its key, or else by its node, stratum and time, whatever its file is called.
The state remembers the loaded rows in *series*, one for each file, and an export continues each
series with which it shares a row. A count of those that the export lacks is withdrawn only if it
lies within the export's dates, nodes and strata, and the export repeats more such counts than it
lacks. So no rolling window, region or list of corrections takes anything away.
"""

import logging
import math
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from graphvigil.files.inputs import Inputs
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.digests import digests
from graphvigil.stream.events.schema import Count, Edge, Event, Node, RemoveEdge, encode
from graphvigil.stream.events.times import DAY, Periods, format_time
from graphvigil.stream.sources.loaded import Load
from graphvigil.stream.sources.partitions.watermark import CLAIM, Watermark

log = logging.getLogger(__name__)

_SUMMARY = "%s: %d new rows, %d revised, %d withdrawn and %d unchanged."
_FEW = 3
"""So many counts may be withdrawn at nodes or in strata that an export no longer has at all."""
_STEP = 1.5
"""A date is always believed if it is within so many periods of the one before."""


class ExportedEvent(NamedTuple):
    """One row of a file given to `graphvigil load`: its event, the time at which it became known
    (`place`), and its position in the input."""

    place: float
    number: int
    event: Event
    moves: int = 0
    """How often its edge has been corrected to an earlier time."""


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
    former: Series = field(default_factory=dict)
    """The rows that were loaded before, and that this file now answers for."""
    _seen: Counter[bytes] = field(default_factory=Counter)

    def add(self, row: ExportedEvent) -> None:
        """File a row under its identity: its key, or else its node, stratum and time. Keyless rows
        that look the same, such as two cases on one day, are numbered."""
        event = row.event
        if (key := _key(row)) is not None:
            identity = encode((self.stream, key))
        else:
            cell = isinstance(event, Count) and (self.stream, event.node, event.stratum, event.time)
            self._seen[identity := encode(cell or event)] += 1
            identity += b"%d" % self._seen[identity]
        self.versions[identity].append(row)

    def overlap(self, series: Series) -> int:
        """Return how many of some previously loaded rows this file has too, changed or not."""
        return len(self.versions.keys() & series.keys())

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
    exports = _scanned(_exports_in(inputs, now), settings)
    owners, remembered, others = _owners(exports), dict[str, bytes](), Series()
    zone = str(settings.timezone or "UTC")
    for part, data in stored.items():
        read_in, series = msgspec.msgpack.decode(zlib.decompress(data), type=tuple[str, Series])
        for export in exports:
            _refuse_if_disguised(export, series, same_zone=read_in == zone)
        heir = max(exports, key=lambda export: export.overlap(series), default=None)
        if heir and heir.overlap(series):
            remembered[part] = b""
            for identity, row in series.items():
                owners.get(identity, heir).former[identity] = row
        else:
            others |= series
    sent, exports = list[ExportedEvent](), [export for export in exports if export.versions]
    for export in exports:
        withdrawn = _withdrawn(export)
        sent += _moved_back(export)
        current = {i: row for i, row in export.former.items() if i not in withdrawn} | export.rows
        sent += _differences(export, withdrawn, current, settings)
        remembered[uuid.uuid4().hex] = zlib.compress(msgspec.msgpack.encode((zone, current)), 1)
        others |= current
    reached = _reached(others.values(), settings)
    sent = [row._replace(place=min(row.place, reached.get(_stream(row), math.inf))) for row in sent]
    sent.sort(key=_order)
    events, places = [encode(_as_sent(row)) for row in sent], [row.place for row in sent]
    until = _complete_until(exports, reached, settings, now)
    return Load(uuid.uuid4().hex, after, events, places, until, remembered)


def _exports_in(inputs: Inputs, now: float) -> list[_Export]:
    exports = dict[tuple[str, str | None], _Export]()
    blanks = {one.name: one.blank_node for one in inputs.each if one.blank_node}
    for number, (name, place, event) in enumerate(inputs.events(now, named=False)):
        key = name, event.stream if isinstance(event, Count) else None
        if isinstance(event, Count) and event.time is None:
            raise InputError(f"{name}: its counts have no times; give --column time=NAME")
        if isinstance(event, Node) and (blank := blanks.get(name)):
            place, event = -math.inf, _as_of_now(event, blank)
        if key not in exports:
            exports[key] = _Export(*key)
        exports[key].add(ExportedEvent(place, number, event))
    return list(exports.values())


def _as_of_now(node: Node, blank: Node) -> Node:
    """Return the event for a row of a node table without times. It has no time, so that it
    overrides earlier loads, and it takes away what is empty in the row, which `blank` names."""
    label = blank.label if node.label is msgspec.UNSET else node.label
    return replace(node, time=None, label=label, attrs=blank.attrs | node.attrs)


def _scanned(exports: list[_Export], settings: Settings) -> list[_Export]:
    """Leave out the counts of streams that no scan reads, so that they are still new once one does.
    Refuse files that have nothing else."""
    unread = [e for e in exports if e.stream and e.stream not in settings.streams]
    for export in unread:
        cause = f"{export.name}: no scan reads the stream {export.stream!r}"
        if len(unread) == len(exports):
            raise InputError(cause)
        log.warning("%s, so its counts are not loaded.", cause)
    return [e for e in exports if not e.stream or e.stream in settings.streams]


def _owners(exports: list[_Export]) -> dict[bytes, _Export]:
    """Return the file that has each row, by identity. The last of several takes the others'
    versions of other times. A count or an edge without a key is then refused, as it may be one
    thing or two."""
    owners = dict[bytes, _Export]()
    for export in exports:
        for identity in sorted(export.versions.keys() & owners.keys()):
            rows = owners[identity].versions.pop(identity)
            if isinstance(event := rows[-1].event, Count | Edge) and event.key is None:
                what = f"a count of {event.node!r}" if isinstance(event, Count) else "an edge"
                raise InputError(
                    f"{owners[identity].name} and {export.name} both have {what} at "
                    f"{format_time(_time(rows[-1]))}. If one repeats the other, load them one "
                    "after another. If they add up, put them in one table, or give the rows ids"
                )
            times = {*map(_known, own := export.versions[identity])}
            own[:] = sorted([*(row for row in rows if _known(row) not in times), *own], key=_known)
        owners |= dict.fromkeys(export.versions, export)
    return owners


def _refuse_if_disguised(export: _Export, series: Series, *, same_zone: bool) -> None:
    """Refuse a file that repeats previously loaded rows in a form in which most are not known
    again, as when it has lost its ids or is read in another time zone. They would count twice."""
    own = {i: row for i, row in export.rows.items() if isinstance(row.event, Count | Edge)}
    known = {i for i in own.keys() & series.keys() if same_zone or own[i].event == series[i].event}
    lacking = [r for i, r in series.items() if i not in known and _stream(r) == export.stream]
    unknown = [row for i, row in own.items() if i not in known]
    if not (lacking and unknown):
        return
    for label in ("key", "stratum") if same_zone else ("key",):
        if all(getattr(row.event, label, None) is not None for row in (*lacking, *unknown)):
            return
    first, last = min(map(_time, series.values())), max(map(_time, series.values()))
    cell = partial(_cell, exactly=same_zone)
    meanwhile = {cell(row) for row in own.values() if first <= _time(row) <= last}
    if 2 * len(meanwhile & {*map(cell, unknown)} & {*map(cell, lacking)}) > len(meanwhile):
        raise InputError(
            f"{export.name}: its nodes and dates are loaded already, but most of its rows are not "
            "known again, so they would count twice. Give it the columns, ids, --strata and "
            "--timezone of the earlier load, or start a new state"
        )


def _cell(row: ExportedEvent, *, exactly: bool) -> object:
    """Return a row's nodes, with its time or else the nearest midnight."""
    nodes = (getattr(row.event, field, None) for field in ("node", "source", "target"))
    return *nodes, _time(row) if exactly else round(_time(row) / DAY)


def _moved_back(export: _Export) -> Iterator[ExportedEvent]:
    """Yield the removal of each edge with a key that is now dated earlier, and count that in its
    `moves`. Under one key the later time would win, so the edge goes on under a new one."""
    for identity, old in export.former.items() if not export.stream else ():
        if _key(old) is not None and (versions := export.versions.get(identity)):
            moved = isinstance(old.event, Edge) and isinstance(versions[-1].event, Edge)
            if moved := moved and _time(versions[-1]) < _time(old):
                removal = RemoveEdge(time=old.event.time, key=_key(old))
                yield ExportedEvent(-math.inf, -1, removal, old.moves)
            versions[:] = (row._replace(moves=old.moves + moved) for row in versions)


def _as_sent(row: ExportedEvent) -> Event:
    return replace(row.event, key=f"{_key(row)} ({row.moves + 1})") if row.moves else row.event


def _withdrawn(export: _Export) -> set[bytes]:
    """Return the identities of previously loaded counts that a new export deletes by omitting them
    within its dates. If it omits half or more, it deletes none, and a list of cases without ids is
    refused."""
    if not export.stream:
        return set()
    times = [_time(row) for row in export.rows.values()]
    first, last = min(times), max(times)
    covered = {i: _place(row) for i, row in export.former.items() if first <= _time(row) <= last}
    nodes, strata = map(set, zip(*map(_place, export.rows.values()), strict=True))
    elsewhere = {i for i, (node, own) in covered.items() if node not in nodes or own not in strata}
    if len(elsewhere) > _FEW:
        covered = {i: place for i, place in covered.items() if i not in elsewhere}
    lacking = covered.keys() - export.versions.keys()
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
    export: _Export, withdrawn: set[bytes], current: Series, settings: Settings
) -> Iterator[ExportedEvent]:
    """Yield the events that turn an export's previously loaded rows into the `current` ones."""
    outcomes, totals = Counter[str](), _PeriodTotals(export, current, settings)
    former = export.former
    for identity, versions in export.versions.items():
        row, old = versions[-1], former.get(identity)
        if old is None:
            outcomes["new"] += 1
            yield from versions
        elif old.event != row.event:
            outcomes["revised"] += 1
            yield from (earlier for earlier in versions[:-1] if earlier.place > old.place)
            yield _revision(old.event, row, totals)
        elif isinstance(row.event, Node) and row.event.time is None:
            yield row  # A later table may have overridden its attributes.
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
    """Return the row to send so that one that was loaded as `old` is corrected.

    A row with a key and a total replace the old one by themselves. Other counts add up, so their
    difference is sent, or the period's total where no difference can say it.
    """
    new = row.event
    if not isinstance(new, Count) or new.key is not None or new.total is not None or new.missing:
        return row
    assert isinstance(old, Count)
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
        for row in () if self._by_node else self._series.values():
            event = row.event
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


def _reached(rows: Iterable[ExportedEvent], settings: Settings) -> dict[str | None, float]:
    """Return how far each stream's counts have come in time. As in a source, a few that lie far
    beyond the others do not move it, or one mistyped date would close periods before their time."""
    by_stream, reached = defaultdict(list), dict[str | None, float]()
    for row in rows:
        if isinstance(row.event, Count):
            by_stream[row.event.stream].append((_known(row), row.event.node))
    usual = max([settings.grace, *(_STEP * scan.period for scan in settings.scans)])
    for stream, counts in by_stream.items():
        times, nodes = zip(*sorted(counts), strict=True)
        claims = np.zeros(len(times), CLAIM)
        claims["time"], claims["sender"] = times, digests(nodes)
        watermark = float(Watermark(usual, settings.horizon).advance(claims)[-1])
        reached[stream] = max(times[0], watermark)
    return reached


def _complete_until(
    exports: list[_Export], reached: Mapping[str | None, float], settings: Settings, now: float
) -> float:
    """Return the time to which a load brings the scans: the furthest up to which all the files of
    one scan are complete."""
    ends = [(e.stream, _end_of(e, reached[e.stream], settings, now)) for e in exports if e.stream]
    by_scan = (
        min((end for stream, end in ends if stream in scan.counted_streams), default=-math.inf)
        for scan in settings.scans
    )
    return max(by_scan, default=-math.inf)


def _end_of(export: _Export, reached: float, settings: Settings, now: float) -> float:
    """Return the time up to which a file of counts is complete, so that a period which it fills is
    scanned at once: the end of its last day, week or month, plus `grace`. Return -inf if that is
    still to come. Rows past the time `reached` are not believed."""
    times, scanned = np.unique([*map(_known, export.rows.values())]), _periods_of(export, settings)
    if not len(times := times[times <= reached]):
        return -math.inf
    longest = min([periods.length for periods in scanned] + [DAY] * export.lists_cases, default=0)
    step = float(np.diff(times).min(initial=longest))
    until = times[-1] + step
    for periods in scanned:  # Months differ in length, and so do days when the clocks change.
        end = periods.start(periods.holding(times[-1]) + 1)
        until = end if abs(end - until) < step / 2 else until
    return float(until) + settings.grace if until + settings.grace < now else -math.inf


def _periods_of(export: _Export, settings: Settings) -> list[Periods]:
    return [scan.periods for scan in settings.scans if export.stream in scan.counted_streams]


def _time(row: ExportedEvent) -> float:
    return float(row.event.time or 0)


def _order(row: ExportedEvent) -> tuple[float, int]:
    return row.place, row.number


def _place(row: ExportedEvent) -> tuple[object, object]:
    assert isinstance(row.event, Count)
    return row.event.node, row.event.stratum


def _known(row: ExportedEvent) -> float:
    return max(row.place, _time(row))


def _stream(row: ExportedEvent) -> str | None:
    return row.event.stream if isinstance(row.event, Count) else None


def _key(row: ExportedEvent) -> Any:
    return getattr(row.event, "key", None)
