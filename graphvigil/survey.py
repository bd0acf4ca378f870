"""What a user's files hold, as far as a first configuration depends on it."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from graphvigil.files.header import Columns
from graphvigil.files.inputs import Inputs, any_table, holds_counts, holds_events
from graphvigil.files.records import EDGES, graph_events
from graphvigil.files.sheets import has_sheets, sheets_in
from graphvigil.files.table import RENAME, LayoutError, Table
from graphvigil.scanstats.nodes import COORDINATES
from graphvigil.stream.config import Settings
from graphvigil.stream.events.schema import Count, Edge, Event, Node
from graphvigil.stream.events.times import DAY, WEEK, YEAR

log = logging.getLogger(__name__)

MONTH = YEAR / 12
_PERIODS = (60.0, 600.0, 3600.0, DAY, WEEK)
_ENOUGH = 60
"""A period is the longest that gives this many, so that a scan warms up and has some left."""
_ROLES = {
    "edges": ("source", "target", "time", "date", "op"),
    "counts": ("node", "count", "value", "total", "baseline", "time", "date", "stream"),
}


@dataclass
class Survey:
    nodes: Path | None = None
    edges: Path | None = None
    timed: list[Path] = field(default_factory=list)
    """The files to replay."""
    counts: list[Table] = field(default_factory=list)
    """Those of them that are tables of counts."""
    attributes: set[str] = field(default_factory=set)
    has_edges: bool = False
    count_times: dict[str, set[float]] = field(default_factory=dict)
    """By stream."""
    edge_times: set[float] = field(default_factory=set)

    @property
    def edges_recur(self) -> bool:
        """Edges that stop long before the counts do are a map, which must not expire."""
        last = max(chain(self.edge_times, *self.count_times.values()), default=0)
        first = min(self.edge_times, default=0)
        return len(self.edge_times) > 1 and max(self.edge_times) - first > (last - first) / 2

    def note(self, event: Event) -> None:
        timed = [event.time] * (not math.isnan(event.time))
        if isinstance(event, Count):
            self.count_times.setdefault(event.stream or "cases", set()).update(timed)
        elif isinstance(event, Edge):
            self.has_edges = True
            self.edge_times.update(time // 60 * 60 for time in timed)
        elif isinstance(event, Node):
            self.attributes.update(
                name for name in event.attrs if name.lower() not in (*COORDINATES, "population")
            )


def survey(paths: list[Path], columns: Columns) -> Survey:
    """Says what it takes each file for. Of several node tables, the widest starts the graph."""
    found, files = Survey(), list(_recognised(paths, columns))
    node_tables = [table for _, kind, table in files if table and kind == "nodes"]
    widest = max(node_tables, key=lambda table: len(table.header), default=None)
    for path, kind, table in files:
        if table and kind == "nodes" and table is not widest and len(table.header) == 1:
            log.warning("Passed over %s: it is only a list of ids.", path)
            continue
        log.info("%s: %s%s.", path, kind, _unused(table, kind) if table else "")
        if table and table is widest:
            found.nodes = path
        elif table and kind == "edges" and not (table.has("time") or found.edges):
            found.edges = path
        else:
            found.timed.append(path)
            found.counts += [table] if table and kind == "counts" else []
    settings = Settings.model_validate(
        {
            "columns": columns,
            "graph": {"nodes": found.nodes, "edges": found.edges},
            "detectors": [{"name": "any", "scan": {"stream": "cases"}}],
        }
    )
    for event in graph_events(found.nodes, found.edges, columns):
        found.note(event)
    for event in Inputs(found.timed, settings).as_written():
        found.note(event)
    return found


def _recognised(paths: list[Path], columns: Columns) -> Iterator[tuple[Path, str, Table | None]]:
    """A file or sheet that is none of our tables is passed over, unless all are."""
    sheets, errors = list(chain.from_iterable(map(_sheets, paths))), []
    for path in sheets:
        try:
            table = None if holds_events(path) else any_table(path, columns)
            yield path, _kind(table) if table else "events", table
        except LayoutError as error:
            errors.append(error)
    if len(errors) == len(sheets):
        raise errors[0]
    for passed in errors:
        log.warning("Passed over %s.", passed)


def _kind(table: Table) -> str:
    if all(map(table.has, EDGES)):
        return "edges"
    if holds_counts(table):
        return "counts"
    if table.has("time") and not table.names_outright("id"):
        raise LayoutError(table.error(f"it has times and nodes, but no `count`. {RENAME}"))
    return "nodes"


def _unused(table: Table, kind: str) -> str:
    used = set(map(table.column, _ROLES.get(kind, table.header)))
    names = [name for at, name in enumerate(table.header) if name and at not in used]
    return f"; no use is made of {', '.join(names[:10])}" if names and kind in _ROLES else ""


def period_for(times: set[float]) -> float:
    """No shorter than the usual step between times, which for dated counts is their own period."""
    steps = np.diff(sorted(times))
    if not len(steps):
        return DAY
    step, span = float(np.median(steps)), float(steps.sum())
    if steps.min() >= 27.5 * DAY and (np.round(steps / DAY) % 7).any():
        return min(round(step / MONTH), 12) * MONTH
    if step >= 0.95 * DAY:
        return min(round(step / DAY), 364) * DAY if steps.min() > 1.5 * DAY else DAY
    return max(
        [p for p in _PERIODS[:4] if span / p >= _ENOUGH] + [min(p for p in _PERIODS if p >= step)]
    )


def _sheets(path: Path) -> list[Path]:
    names = list(sheets_in(path)) if has_sheets(path) else []
    return [path.with_name(f"{path.name}#{name}") for name in names] if len(names) > 1 else [path]
