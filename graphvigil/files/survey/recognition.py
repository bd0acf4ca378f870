"""What a user's files hold, as far as a first configuration depends on it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphvigil.files.formats.header import COUNTS, EDGES, NODES
from graphvigil.files.formats.sheets import BOUNDARIES, FormatError, has_sheets, sheets_in
from graphvigil.files.formats.text import sheet_of
from graphvigil.files.inputs import Inputs, any_table, kind_of
from graphvigil.files.logs import holds_events, map_for
from graphvigil.files.tables.batches import Events
from graphvigil.files.tables.boundaries import read_boundaries
from graphvigil.files.tables.counts import strata_columns
from graphvigil.files.tables.events import edge_events, graph_tables, node_events
from graphvigil.files.tables.line_lists import is_line_list, place_column
from graphvigil.files.tables.table import LayoutError, Table, advice
from graphvigil.files.tables.times import refuse_a_time_passed_over, time_columns
from graphvigil.kernels import Array
from graphvigil.scanstats.nodes import COORDINATES, coordinates_among
from graphvigil.scoring.arrays import distinct
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, COUNT, EDGE, NODE, Batch
from graphvigil.stream.events.times import DAY, MONTH, WEEK
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

_PERIODS = (60.0, 600.0, 3600.0, DAY, WEEK)
_ENOUGH = 60
"""A period is the longest that gives this many, so that a scan warms up and has some left."""


@dataclass
class Survey:
    """What was found in the files."""

    tables: dict[str, Any]
    """How they are read: the options that were given, and any that the files make plain."""
    boundaries: Path | None = None
    population: Path | None = None
    nodes: Path | None = None
    edges: Path | None = None
    timed: list[Path] = field(default_factory=list)
    """The files to replay."""
    counts: list[Table] = field(default_factory=list)
    """Those of them that are tables of counts."""
    maps: dict[Path, list[dict[str, Any]]] = field(default_factory=dict)
    """Those of them that are a system's own records, each with a source's `map` for it."""
    attributes: set[str] = field(default_factory=set)
    has_edges: bool = False
    count_times: dict[str, set[float]] = field(default_factory=dict)
    """By stream."""
    edge_times: set[float] = field(default_factory=set)
    has_coordinates: bool = False
    report_delays: list[Array] = field(default_factory=list)
    """Of the cases that say when they were reported."""
    passed_over: dict[Path, InputError] = field(default_factory=dict)
    """Why some files are none of these."""
    _numbers: dict[str, int] = field(default_factory=dict)
    _pairs: list[Array] = field(default_factory=list)
    _seen: Array = field(default_factory=lambda: np.empty((2, 0)))
    """By number, the times of a node's first and last edge."""

    @property
    def usual_stay(self) -> float:
        """The median time from a node's first edge to its last."""
        stays = np.diff(self._seen, axis=0)
        return float(np.median(stays[stays >= 0])) if (stays >= 0).any() else 0.0

    @property
    def has_triangles(self) -> bool:
        """Whether all the edges together make one, which those of clients and servers do not."""
        keys = distinct(np.concatenate([np.empty(0, np.int64), *self._pairs]))
        ends, nodes = np.array([keys >> 32, keys & 0xFFFFFFFF]), len(self._numbers)
        # With each edge pointing to its busier end, a hub is the middle of few paths.
        rank = np.argsort(np.argsort(np.bincount(ends.ravel(), minlength=nodes)))
        upward = csr_array((np.ones(len(keys), bool), np.sort(rank[ends], axis=0)), (nodes, nodes))
        return bool((upward @ upward).multiply(upward).nnz)

    @property
    def edges_recur(self) -> bool:
        """Edges that stop long before the counts do are a map, which must not expire."""
        last = max(chain(self.edge_times, *self.count_times.values()), default=0)
        first = min(self.edge_times, default=0)
        return len(self.edge_times) > 1 and max(self.edge_times) - first > (last - first) / 2

    def note(self, batch: Batch) -> None:
        """Take in what some events show."""
        ops, times = np.where(batch["fault"] == ABSENT, batch["op"], -1), batch["time"]
        timed = ~np.isnan(times)
        for code in np.unique(batch["stream"][ops == COUNT]):
            own = np.unique(times[(ops == COUNT) & (batch["stream"] == code) & timed])
            self.count_times.setdefault(batch.texts[code], set()).update(own.tolist())
        self.has_edges |= bool((ops == EDGE).any())
        self._note_edges(batch, np.flatnonzero((ops == EDGE) & (batch["node"] != batch["target"])))
        self.edge_times.update(np.unique(times[(ops == EDGE) & timed] // 60 * 60).tolist())
        names = batch.texts_of(batch.used(batch.attrs["name"][ops[batch.attrs["row"]] == NODE]))
        self.has_coordinates |= bool(coordinates_among(names)[0])
        if len(delays := (batch["place"] - times)[batch["place"] > -np.inf]):
            self.report_delays.append(delays)
        self.attributes.update(n for n in names if n.lower() not in (*COORDINATES, "population"))

    def _note_edges(self, batch: Batch, rows: Array) -> None:
        codes, places = np.unique([batch["node"][rows], batch["target"][rows]], return_inverse=True)
        numbers = [self._numbers.setdefault(n, len(self._numbers)) for n in batch.texts_of(codes)]
        ends = np.sort(np.array(numbers, np.int64)[places].reshape(2, -1), axis=0)
        self._pairs.append(distinct(ends[0] << 32 | ends[1]))
        more = len(self._numbers) - self._seen.shape[1]
        self._seen = np.pad(self._seen, ((0, 0), (0, more)), constant_values=np.nan)
        for end in ends:
            np.fmin.at(self._seen[0], end, batch["time"][rows])
            np.fmax.at(self._seen[1], end, batch["time"][rows])


def survey(paths: list[Path], tables: dict[str, Any], boundaries: Path | None = None) -> Survey:
    """Says what it takes each file for. Of several node tables, the widest starts the graph."""
    shaped = (path for path in paths if sheet_of(path)[0].suffix.lower() in BOUNDARIES)
    found, options = Survey(tables, boundaries or next(shaped, None)), TableSettings(**tables)
    areas = found.boundaries and read_boundaries(found.boundaries, options)
    files = list(_recognised([p for p in paths if p != found.boundaries], options, found))
    if name := _unnamed_place(files, found, options, areas.areas.ids if areas else []):
        return survey(paths, tables | {"columns": {**options.columns, "node": name}}, boundaries)
    for error in found.passed_over.values():
        if not (isinstance(error, LayoutError | FormatError) and (files or areas)):
            raise error
        log.warning("Passed over %s.", error)
    node_tables = [table for _, kind, table in files if kind == "nodes" and table is not None]
    widest = max(node_tables, key=lambda table: len(table.columns), default=None)
    graph: dict[str, Table] = {}
    sources: list[Path | Table] = []
    for path, kind, table in files:
        if table is None:
            sources.append(path)
        elif kind == "population":
            found.population = path
        elif table is widest:
            found.nodes, graph["nodes"] = path, table
        elif kind == "nodes" and len(table.columns) == 1:
            log.warning("Passed over %s: it is only a list of ids.", path)
            continue
        elif kind == "edges" and not (time_columns(table) or found.edges):
            refuse_a_time_passed_over(table, table.others(table["source"], table["target"]))
            found.edges, graph["edges"] = path, table
        else:
            sources.append(table)
            found.counts += [table] * (kind == "counts")
        found.timed += [path] * (len(found.timed) < len(sources))
        log.info("%s: %s.", path, "cases, one a row" if table and is_line_list(table) else kind)
    settings = Settings.model_validate(
        tables
        | {
            "graph": {"nodes": found.nodes, "edges": found.edges, "boundaries": found.boundaries},
            "sources": [{"file": path, "map": rules} for path, rules in found.maps.items()],
            "detectors": [{"name": "any", "scan": {"stream": "cases"}}],
        }
    )
    known = set[str]()
    mapped = (
        [node_events(areas.as_nodes()), edge_events(areas.as_edges(), as_map=True)] if areas else []
    )
    for events in (*mapped, *graph_tables(graph.get("nodes"), graph.get("edges"), options)):
        known.update(events.ids)
        for batch in events.batches():
            found.note(batch)
    inputs = Inputs(sources, settings, sure_of_times=True)
    inputs.compare_with_graph(known)
    for one in inputs.each:
        if isinstance(one.events, Events) and one.events.unread:
            _say_what_is_unread(one.events)
        for batch in one.batches(named=False):
            for row, reason in batch.faults().items():
                inputs.reject(one.name, int(batch["offset"][row]), reason)
            found.note(batch)
    return found


def _recognised(
    paths: list[Path], options: TableSettings, found: Survey
) -> Iterator[tuple[Path, str, Table | None]]:
    """Each file or sheet that is one of our tables, or events. The others are `passed_over`."""
    for path in chain.from_iterable(map(_sheets, paths)):
        try:
            if not holds_events(path):
                table = any_table(path, options)
                yield path, _kind(table), table
            elif rules := map_for(path, options):
                found.maps[path] = rules
                yield path, f"records, each of which gives one {rules[0]['op']}", None
            else:
                yield path, "events", None
        except InputError as error:
            found.passed_over[path] = error


def _unnamed_place(
    files: list[tuple[Path, str, Table | None]],
    found: Survey,
    options: TableSettings,
    ids: list[str],
) -> str | None:
    """The column of a line list that holds the ids of the map, if no name shows that it does."""
    tables = [(kind, table) for _, kind, table in files if table is not None]
    dated = [table for kind, table in tables if kind == "nodes" and table.has("time")]
    if not (doubtful := [*found.passed_over, *dated]):
        return None
    known = set(ids)
    for kind, table in tables:
        if kind != "counts" and not any(table is other for other in dated):
            known.update(
                *(table[role].coded.names for role in (EDGES if kind == "edges" else NODES))
            )
    return next(filter(None, (place_column(source, options, known) for source in doubtful)), None)


def _kind(table: Table) -> str:
    kind = kind_of(table)
    if kind == "nodes" and _is_census(table):
        return "population"
    is_timed = time_columns(table).keys() - {"year"}
    if kind == "nodes" and is_timed and not table.header.names_outright("id"):
        remedy = advice([COUNTS[1:]], table.header.names)
        raise LayoutError(table.error(f"it has times and nodes, but no `count`. {remedy}"))
    return kind


def _is_census(table: Table) -> bool:
    """Whether it has several populations for a node, by years or by strata."""
    parted = "year" in time_columns(table) or strata_columns(table)
    several = len(table["id"].coded.names) < len(table)
    return table.has("population") and several and bool(parted)


def _say_what_is_unread(counts: Events) -> None:
    hint = ". If one holds the visits or tests behind each count, give --column denominator=NAME"
    hint *= "denominator" not in counts.numbers and ("key",) not in counts.texts
    log.info("%s: no use is made of %s%s.", counts.name, ", ".join(counts.unread[:20]), hint)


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
