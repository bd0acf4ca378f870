"""Makes the events that turn the rows that were loaded before into those of a new export."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from graphvigil.files.exports.rows import Export, ExportedEvent, Series, key_of, periods_of, time_of
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Count, Edge, Event, Node, RemoveEdge

log = logging.getLogger(__name__)

_SUMMARY = "%s: %d new rows, %d revised, %d withdrawn and %d unchanged."
_FEW = 3
"""So many counts may be withdrawn at nodes or in strata that an export no longer has at all."""


def withdrawn_by(export: Export) -> set[bytes]:
    """Return the identities of previously loaded counts that a new export deletes by omitting them
    within its dates. If it omits half or more, it deletes none, and a list of cases without ids is
    refused."""
    if not export.stream:
        return set()
    times = [time_of(row) for row in export.rows.values()]
    first, last = min(times), max(times)
    covered = {i: _place(row) for i, row in export.former.items() if first <= time_of(row) <= last}
    nodes, strata = map(set, zip(*map(_place, export.rows.values()), strict=True))
    elsewhere = {i for i, (node, own) in covered.items() if node not in nodes or own not in strata}
    if len(elsewhere) > _FEW:
        covered = {i: place for i, place in covered.items() if i not in elsewhere}
    lacking = covered.keys() - export.rows.keys()
    if 2 * len(lacking) < len(covered) or not lacking:
        return lacking
    if export.lists_cases and not any(map(key_of, export.rows.values())):
        raise InputError(
            f"{export.name}: it lacks most of the cases that were loaded for its dates, and "
            "without ids a new case cannot be told from those. Export all the cases of its dates, "
            "or give --column key=NAME"
        )
    log.info("%s lacks most of what was loaded for its dates, so it only adds to it.", export.name)
    return set()


def _place(row: ExportedEvent) -> tuple[object, object]:
    assert isinstance(row.event, Count)
    return row.event.node, row.event.stratum


def moved_back(export: Export) -> Iterator[ExportedEvent]:
    """Yield the removal of each edge with a key that is now dated earlier, and count that in its
    `moves`. Under one key the later time would win, so the edge goes on under a new one.

    The removal comes twice: dated before the edge, which takes it out of the scans' counts, and at
    its time, which takes it out of the graph.
    """
    for identity, old in export.former.items() if not export.stream else ():
        if key_of(old) is not None and (new := export.rows.get(identity)):
            both_edges = isinstance(old.event, Edge) and isinstance(new.event, Edge)
            moved = both_edges and time_of(new) < time_of(old)
            if moved:
                for time in (new.event.time, old.event.time):
                    removal = RemoveEdge(time=time, key=key_of(old))
                    yield ExportedEvent(-math.inf, -1, removal, old.moves)
            if moves := old.moves + moved:
                export.put(identity, [r._replace(moves=moves) for r in export.versions(identity)])


def as_sent(row: ExportedEvent) -> Event:
    """Return a row's event, with a suffix on its key if its edge has moved to an earlier time."""
    return replace(row.event, key=f"{key_of(row)} ({row.moves + 1})") if row.moves else row.event


def differences(
    export: Export, withdrawn: set[bytes], current: Series, settings: Settings
) -> Iterator[ExportedEvent]:
    """Yield the events that turn an export's previously loaded rows into the `current` ones."""
    outcomes, totals = Counter[str](), _PeriodTotals(export, current, settings)
    former = export.former
    for identity, row in export.rows.items():
        if (old := former.get(identity)) is None:
            outcomes["new"] += 1
            yield from export.versions(identity)
        elif old.event != row.event:
            outcomes["revised"] += 1
            yield from (each for each in export.earlier.get(identity, ()) if each.place > old.place)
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
    log.info(_SUMMARY, name, new, revised, len(withdrawn), len(export.rows) - new - revised)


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

    def __init__(self, export: Export, series: Series, settings: Settings) -> None:
        self._export, self._series, self._periods = export, series, periods_of(export, settings)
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
