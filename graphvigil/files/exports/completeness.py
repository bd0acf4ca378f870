"""Works out up to which time the exports of a `graphvigil load` are complete, so that the periods
that they fill can close, and the waits of rules can end."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from graphvigil.files.exports.rows import Export, ExportedEvent, known_at, periods_of
from graphvigil.stream.config import Settings
from graphvigil.stream.events.digests import digests
from graphvigil.stream.events.schema import Count
from graphvigil.stream.events.times import DAY
from graphvigil.stream.sources.partitions.watermark import CLAIM, Watermark, time_at_end

_STEP = 1.5
"""A date is always believed if it is within so many periods of the one before."""


def times_reached(rows: Iterable[ExportedEvent], settings: Settings) -> dict[str | None, float]:
    """Return how far each stream's counts have come in time. As in a source, a few that lie far
    beyond the others do not move it, or one mistyped date would close periods before their time."""
    by_stream, reached = defaultdict(list), dict[str | None, float]()
    for row in rows:
        if isinstance(row.event, Count):
            by_stream[row.event.stream].append((known_at(row), row.event.node))
    usual = max([settings.grace, *(_STEP * scan.period for scan in settings.scans)])
    for stream, counts in by_stream.items():
        times, nodes = zip(*sorted(counts), strict=True)
        claims = np.zeros(len(times), CLAIM)
        claims["time"], claims["sender"] = times, digests(nodes)
        watermark = float(Watermark(usual, settings.horizon).advance(claims)[-1])
        reached[stream] = max(times[0], watermark)
    return reached


def complete_until(
    exports: list[Export], reached: Mapping[str | None, float], settings: Settings, now: float
) -> float:
    """Return the time to which a load brings the scans: the furthest up to which all the files of
    one scan are complete."""
    ends = [(e.stream, _end_of(e, reached[e.stream], settings, now)) for e in exports if e.stream]
    by_scan = (
        min((end for stream, end in ends if stream in scan.counted_streams), default=-math.inf)
        for scan in settings.scans
    )
    return max(by_scan, default=-math.inf)


def last_change(exports: list[Export], settings: Settings, now: float) -> float:
    """Return the time to which the last nodes and edges of some files bring a load, as they would
    a replay."""
    files = [list(export.rows.values()) for export in exports if not export.stream]
    reached = max((row.place for rows in files for row in rows), default=-math.inf)
    dates = (np.array([row.event.time or math.nan for row in rows]) for rows in files)
    return max((time_at_end(reached, d, settings.horizon, now) for d in dates), default=reached)


def _end_of(export: Export, reached: float, settings: Settings, now: float) -> float:
    """Return the time up to which a file of counts is complete, so that a period which it fills is
    scanned at once: the end of its last day, week or month, plus `grace`. Return -inf if that is
    still to come. Rows past the time `reached` are not believed."""
    times, scanned = np.unique([*map(known_at, export.rows.values())]), periods_of(export, settings)
    if not len(times := times[times <= reached]):
        return -math.inf
    longest = min([periods.length for periods in scanned] + [DAY] * export.lists_cases, default=0)
    step = float(np.diff(times).min(initial=longest))
    until = times[-1] + step
    for periods in scanned:  # Months differ in length, and so do days when the clocks change.
        end = periods.start(periods.holding(times[-1]) + 1)
        until = end if abs(end - until) < step / 2 else until
    return float(until) + settings.grace if until + settings.grace < now else -math.inf
