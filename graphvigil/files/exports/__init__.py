"""Compares exports with those that were loaded before, and gives the events that differ.

A row is known again by its key, or else by its node, stratum and time, whatever its file is called.
The state remembers the loaded rows in *series*, one for each file, and an export continues each
series with which it shares a row. A count of those that the export lacks is withdrawn only if it
lies within the export's dates, nodes and strata, and the export repeats more such counts than it
lacks. So no rolling window, region or list of corrections takes anything away.
"""

import math
import uuid
import zlib
from collections.abc import Mapping

import msgspec

from graphvigil.files.exports.checks import only_scanned, owners_of, refuse_if_disguised
from graphvigil.files.exports.completeness import complete_until, last_change, times_reached
from graphvigil.files.exports.revisions import as_sent, differences, moved_back, withdrawn_by
from graphvigil.files.exports.rows import ExportedEvent, Series, exports_in, stream_of
from graphvigil.files.inputs import Inputs
from graphvigil.stream.config import Settings
from graphvigil.stream.events.schema import encode
from graphvigil.stream.sources.loaded import Load


def changes(
    inputs: Inputs, stored: Mapping[str, bytes], after: str, settings: Settings, now: float
) -> Load:
    """Compare input files with the `stored` rows of earlier loads, log a summary, and return a
    `Load` of the events for new, revised and withdrawn rows. `after` is the id of the previous
    load."""
    exports = only_scanned(exports_in(inputs, now), settings)
    owners, remembered, others = owners_of(exports), dict[str, bytes](), Series()
    zone = str(settings.timezone or "UTC")
    for part, data in stored.items():
        read_in, series = msgspec.msgpack.decode(zlib.decompress(data), type=tuple[str, Series])
        for export in exports:
            refuse_if_disguised(export, series, same_zone=read_in == zone)
        heir = max(exports, key=lambda export: export.overlap(series), default=None)
        if heir and heir.overlap(series):
            remembered[part] = b""
            for identity, row in series.items():
                owners.get(identity, heir).former[identity] = row
        else:
            others |= series
    sent, exports = list[ExportedEvent](), [export for export in exports if export.rows]
    for export in exports:
        withdrawn = withdrawn_by(export)
        sent += moved_back(export)
        current = {i: row for i, row in export.former.items() if i not in withdrawn} | export.rows
        sent += differences(export, withdrawn, current, settings)
        remembered[uuid.uuid4().hex] = zlib.compress(msgspec.msgpack.encode((zone, current)), 1)
        others |= current
    reached = times_reached(others.values(), settings)
    sent = [
        row._replace(place=min(row.place, reached.get(stream_of(row), math.inf))) for row in sent
    ]
    sent.sort(key=_order)
    events, places = [encode(as_sent(row)) for row in sent], [row.place for row in sent]
    until = max(
        complete_until(exports, reached, settings, now), last_change(exports, settings, now)
    )
    return Load(uuid.uuid4().hex, after, events, places, until, remembered)


def _order(row: ExportedEvent) -> tuple[float, int]:
    return row.place, row.number
