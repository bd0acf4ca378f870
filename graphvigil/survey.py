"""What a user's files hold, as far as a first configuration depends on it."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphvigil.files.inputs import Inputs, any_table, holds_counts, holds_events
from graphvigil.files.records import EDGES
from graphvigil.files.sheets import has_sheets, sheets_in
from graphvigil.files.table import Columns
from scanstats.nodes import COORDINATES
from stream.events import Count, Edge, Node
from stream.settings.service import Settings
from stream.times import DAY, WEEK

_PERIODS = (60.0, 600.0, 3600.0, DAY, WEEK)
_ENOUGH = 60
"""A period is the longest that gives this many, so that a scan warms up and has some left."""


@dataclass
class Survey:
    nodes: Path | None = None
    edges: Path | None = None
    timed: list[Path] = field(default_factory=list)
    """The files to replay."""
    attributes: set[str] = field(default_factory=set)
    has_edges: bool = False
    count_times: dict[str, set[float]] = field(default_factory=dict)
    """By stream."""
    edge_times: set[float] = field(default_factory=set)


def survey(paths: list[Path], columns: Columns) -> Survey:
    found = Survey()
    detectors = [{"name": "any", "scan": {"stream": "cases"}}]
    settings = Settings.model_validate({"columns": columns, "detectors": detectors})
    for path in (sheet for file in paths for sheet in _sheets(file)):
        table = None if holds_events(path) else any_table(path, columns)
        if table and not table.has("time") and all(map(table.has, EDGES)) and not found.edges:
            found.edges = path
        elif table and not (holds_counts(table) or all(map(table.has, EDGES)) or found.nodes):
            found.nodes = path
        else:
            found.timed.append(path)
        for event in (item.event for item in Inputs([path], settings)):
            timed = [event.time] * (not math.isnan(event.time))
            if isinstance(event, Count):
                found.count_times.setdefault(event.stream or "cases", set()).update(timed)
            elif isinstance(event, Edge):
                found.has_edges = True
                found.edge_times.update(time // 60 * 60 for time in timed)
            elif isinstance(event, Node):
                found.attributes.update(event.attrs)
    found.attributes = {
        n for n in found.attributes if n.lower() not in (*COORDINATES, "population")
    }
    return found


def period_for(times: set[float]) -> float:
    """No shorter than the usual step between times, which for dated counts is their own period."""
    steps = np.diff(sorted(times))
    if not len(steps):
        return DAY
    step, span = float(np.median(steps)), float(steps.sum())
    if step >= 0.95 * DAY:
        return round(step / DAY) * DAY if steps.min() > 1.5 * DAY else DAY
    return max(
        [p for p in _PERIODS[:4] if span / p >= _ENOUGH] + [min(p for p in _PERIODS if p >= step)]
    )


def _sheets(path: Path) -> list[Path]:
    names = list(sheets_in(path)) if has_sheets(path) else []
    return [path.with_name(f"{path.name}#{name}") for name in names] if len(names) > 1 else [path]
