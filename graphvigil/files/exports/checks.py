"""Refuses, or leaves out, the rows of a `graphvigil load` that would be lost or count twice."""

import logging
from functools import partial

from graphvigil.files.exports.rows import (
    Export,
    ExportedEvent,
    Series,
    known_at,
    stream_of,
    time_of,
)
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Count, Edge
from graphvigil.stream.events.times import DAY, format_time

log = logging.getLogger(__name__)


def only_scanned(exports: list[Export], settings: Settings) -> list[Export]:
    """Leave out the counts of streams that no scan reads, so that they are still new once one does.
    Refuse files that have nothing else."""
    unread = [e for e in exports if e.stream and e.stream not in settings.streams]
    for export in unread:
        cause = f"{export.name}: no scan reads the stream {export.stream!r}"
        if len(unread) == len(exports):
            raise InputError(cause)
        log.warning("%s, so its counts are not loaded.", cause)
    return [e for e in exports if not e.stream or e.stream in settings.streams]


def owners_of(exports: list[Export]) -> dict[bytes, Export]:
    """Return the file that has each row, by identity. The last of several takes the others'
    versions of other times. A count or an edge without a key is then refused, as it may be one
    thing or two."""
    owners = dict[bytes, Export]()
    for export in exports:
        for identity in sorted(export.rows.keys() & owners.keys()):
            rows = owners[identity].versions(identity)
            del owners[identity].rows[identity]
            if isinstance(event := rows[-1].event, Count | Edge) and event.key is None:
                what = f"a count of {event.node!r}" if isinstance(event, Count) else "an edge"
                raise InputError(
                    f"{owners[identity].name} and {export.name} both have {what} at "
                    f"{format_time(time_of(rows[-1]))}. If one repeats the other, load them one "
                    "after another. If they add up, put them in one table, or give the rows ids"
                )
            times = {*map(known_at, own := export.versions(identity))}
            others = (row for row in rows if known_at(row) not in times)
            export.put(identity, sorted([*others, *own], key=known_at))
        owners |= dict.fromkeys(export.rows, export)
    return owners


def refuse_if_disguised(export: Export, series: Series, *, same_zone: bool) -> None:
    """Refuse a file that repeats previously loaded rows in a form in which most are not known
    again, as when it has lost its ids or is read in another time zone. They would count twice."""
    rows = export.rows
    known = {
        i for i in series.keys() & rows.keys() if same_zone or rows[i].event == series[i].event
    }
    known = {i for i in known if isinstance(rows[i].event, Count | Edge)}
    lacking = [r for i, r in series.items() if i not in known and stream_of(r) == export.stream]
    if not lacking:
        return
    own = {i: row for i, row in rows.items() if isinstance(row.event, Count | Edge)}
    if not (unknown := [row for i, row in own.items() if i not in known]):
        return
    for label in ("key", "stratum") if same_zone else ("key",):
        if all(getattr(row.event, label, None) is not None for row in (*lacking, *unknown)):
            return
    first, last = min(map(time_of, series.values())), max(map(time_of, series.values()))
    cell = partial(_cell, exactly=same_zone)
    meanwhile = {cell(row) for row in own.values() if first <= time_of(row) <= last}
    if 2 * len(meanwhile & {*map(cell, unknown)} & {*map(cell, lacking)}) > len(meanwhile):
        raise InputError(
            f"{export.name}: its nodes and dates are loaded already, but most of its rows are not "
            "known again, so they would count twice. Give it the columns, ids, --strata and "
            "--timezone of the earlier load, or start a new state"
        )


def _cell(row: ExportedEvent, *, exactly: bool) -> object:
    """Return a row's nodes, with its time or else the nearest midnight."""
    nodes = (getattr(row.event, field, None) for field in ("node", "source", "target"))
    return *nodes, time_of(row) if exactly else round(time_of(row) / DAY)
