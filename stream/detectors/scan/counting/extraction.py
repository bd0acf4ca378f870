"""Picks from a batch of events what a scan counts: its streams' counts, or the edge events."""

import numpy as np

from graphvigil.runtime.arrays import Array, Indices, Mask
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.detectors.scan.counting.entries import (
    BASELINE,
    DENOMINATOR,
    ENTRY,
    compacted,
    joined,
    taken,
)
from graphvigil.stream.detectors.scan.reading import part_name
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.events.batch import ABSENT, COUNT, EDGE, Batch
from graphvigil.stream.events.checks import MAX_AMOUNT


def counts_in(events: Batch, settings: ScanSettings, parts: dict[str, int]) -> tuple[Array, Array]:
    """Pick out of a batch the count events of a scan's streams. Return them as a structured array
    of `ENTRY`, with each one's index in the batch. `parts` numbers the streams and strata by name,
    and gains any new ones.

    A count that came before any stream was scanned names no stream, and belongs to the scan's
    first.
    """
    (rows,), streams = (events["op"] == COUNT).nonzero(), settings.counted_streams
    rows = rows[_of_streams(events, rows, streams, bare=True)]
    entries, totals = _entries(events, rows, "node_number"), events["total"][rows]
    entries["replaces"] = ~np.isnan(totals)
    entries["amount"] = np.where(np.isnan(totals), events["value"][rows], totals)
    apart: list[str | None] = [*settings.streams] if settings.streams else [None]
    for stream in apart:
        own = (
            _of_streams(events, rows, [stream], bare=stream == streams[0])
            if stream
            else slice(None)
        )
        codes, places = compacted(events["stratum"][rows[own]] - ABSENT)
        strata = (
            "" if code == ABSENT else events.texts[code] for code in (codes + ABSENT).tolist()
        )
        names = (part_name(stratum, stream) for stratum in strata)
        numbers = [parts.setdefault(name, len(parts) + 1) if name else 0 for name in names]
        entries["part"][own] = np.array(numbers, int)[places]
    pieces, sources = [entries], [rows]
    for field, name in ((DENOMINATOR, "denominator"), (BASELINE, "baseline")):
        if (given := ~np.isnan(amounts := events[name][rows])).any():
            more = entries[given]
            more["field"], more["amount"] = field, amounts[given]
            more["replaces"] |= field == BASELINE
            pieces.append(more)
            sources.append(rows[given])
    return _in_order(pieces, sources)


def edges_in(events: Batch, settings: ScanSettings) -> tuple[Array, Array]:
    """Turn a batch's edge events into counts at their end nodes, for a scan of edges. Return the
    count records (`ENTRY`) and the batch row that each came from. When distinct neighbours are
    counted, a record's `part` holds the edge's other end."""
    edges = (events["op"] == EDGE) & (events["node_number"] != events["target_number"])
    rows = np.flatnonzero(edges & ~unfit(events, settings.field) if settings.field else edges)
    amounts = np.nan_to_num(_field_of(events, settings.field)[rows]) if settings.field else 1.0
    ends = [("node_number", "target_number")] * (settings.at != "target")
    ends += [("target_number", "node_number")] * (settings.at != "source")
    pieces = []
    for own, other in ends:
        pieces.append(entries := _entries(events, rows, own))
        entries["amount"] = amounts
        if settings.count != "edges":
            entries["part"] = events[other][rows]
    return _in_order(pieces, [rows] * len(pieces))


def unfit(events: Batch, field: str) -> Array:
    """Mark the edge events whose `field` is text, or a number too large to be counted."""
    return np.asarray((np.abs(_field_of(events, field)) > MAX_AMOUNT) & (events["op"] == EDGE))


def _of_streams(events: Batch, rows: Indices, streams: list[str], *, bare: bool) -> Mask:
    """Mark which of the counts at `rows` name one of some streams, or with `bare` none. Each of
    a thousand scans may ask this of a thousand streams, so no function is called for each."""
    codes, chosen = events["stream"][rows], np.zeros(len(events.texts) + 1, bool)
    used = events.used(codes)
    names = np.array(events.texts_of(used), object)
    for stream in streams:
        chosen[used[names == stream]] = True
    chosen[ABSENT] = bare
    return np.asarray(chosen[codes])


def _field_of(events: Batch, name: str) -> Array:
    """Return the attribute `name` of each event as a float, or NaN if it is absent. Text that
    spells no number becomes a code too large to be a real value."""
    numbers, texts = events.attribute(name)
    return np.where(texts == ABSENT, numbers, events.mapped(texts, raw_value, np.nan))


def _entries(events: Batch, rows: Indices, node: str) -> Array:
    entries = np.zeros(len(rows), ENTRY)
    entries["node"], entries["time"] = events[node][rows], events["time"][rows]
    return entries


def _in_order(pieces: list[Array], sources: list[Array]) -> tuple[Array, Array]:
    if len(pieces) == 1:
        return pieces[0], sources[0]
    order = np.argsort(rows := np.concatenate(sources), kind="stable")
    return taken(joined(pieces), order), rows[order]
