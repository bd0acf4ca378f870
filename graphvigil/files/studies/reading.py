"""Reads the input of a one-off scan from tables: the adjacency graph, and the observed and expected
counts."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphvigil.files.formats.column import first_rows
from graphvigil.files.formats.header import EDGES
from graphvigil.files.formats.messages import listed
from graphvigil.files.formats.satscan import is_cas
from graphvigil.files.studies.baselines import Expectations
from graphvigil.files.studies.cells import LazyColumns, PlacedRows
from graphvigil.files.studies.controls import Controls, shared_periods
from graphvigil.files.studies.nodes import CaseIds, ScanData
from graphvigil.files.studies.population import population_table
from graphvigil.files.studies.settings import OneScan
from graphvigil.files.studies.timeline import Timeline, as_one_period, in_periods
from graphvigil.files.tables.batches import Events
from graphvigil.files.tables.boundaries import Boundaries, read_boundaries
from graphvigil.files.tables.counts import CountTable, amounts_in, refuse_a_node_of_sums
from graphvigil.files.tables.events import edge_events, node_table
from graphvigil.files.tables.ids import warn_of_strangers
from graphvigil.files.tables.line_lists import latest, place_column, read_counted, warn_of_unread
from graphvigil.files.tables.points import has_only_points, located, read_points
from graphvigil.files.tables.reading import read_table
from graphvigil.files.tables.table import DEFAULTS, Table, refuse_unknown_columns, with_roles
from graphvigil.files.tables.times import time_like
from graphvigil.files.tables.wide import long_or_wide
from graphvigil.runtime.arrays import Array, Mask
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.nodes import COORDINATES, NEIGHBOURS, coordinates_among
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import EDGE
from graphvigil.stream.events.times import format_time
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

_AMOUNTS = ("count", "value", "p")
_READ_BY_NAME = (*_AMOUNTS, *COORDINATES, "population")
"""The columns that a study reads from a table of counts, besides those that the counts need."""
_PLAIN = OneScan.model_validate({})


def read_scan_data(
    edges: Any,
    counts: Any,
    nodes: Any = None,
    *,
    boundaries: Any = None,
    population: Any = None,
    controls: Any = None,
    time: object = None,
    stream: str | None = None,
    among: Sequence[str] = (),
    settings: OneScan = _PLAIN,
    options: TableSettings = DEFAULTS,
) -> ScanData:
    """Read a one-off scan's adjacency graph and counts, at one time or over time. Each source is a
    path, a frame or a NetworkX graph, and `stream` chooses one named series of counts.

    A node without a row counts 0. Without `counts`, the nodes or the boundaries have them. Without
    `edges`, the boundaries say which nodes are adjacent, or else their coordinates do. If the
    stream is scanned jointly with those in `among`, the nodes and periods cover them all.
    """
    if population is not None and (settings.permutation or settings.baseline):
        flag = "--permutation" if settings.permutation else "--baseline"
        raise InputError(f"--population and {flag} both say what is expected; give one")
    links = None
    if edges is not None:
        edge_table = read_table(edges, EDGES, options=options, name="edges")
        links = edge_events(edge_table, as_map=True, bare=True)
    areas = None if boundaries is None else read_boundaries(boundaries, options)
    facts = [] if nodes is None else [node_table(nodes, options, links.ids if links else ())]
    facts += [areas.as_nodes(), areas.table] if areas else []
    mapped = _mapped(links, facts)
    table, own_points = _counts_table(counts, facts, options, mapped, areas)
    every = latest(read_counted(table, once=True))
    refuse_a_node_of_sums(every, lambda: links.ids if links else mapped)
    counted = _chosen(every, time, stream, settings.over_time)
    if among and every.streams:
        every = every.take(np.isin(np.array(every.streams.names), among)[every.streams.codes])
    warn_of_unread(counted, {*settings.compiled.columns, *_READ_BY_NAME})
    compared, points = None, [own_points]
    if controls is not None:
        if counted.controls is not None:
            raise table.error("it has controls of its own; give those or --controls")
        other, its_points = _controls_table(controls, options, mapped, areas)
        compared = _chosen(latest(read_counted(other, once=True)), time, None, settings.over_time)
        warn_of_unread(compared)
        points.append(its_points)
    facts += [each for each in points if each is not None]
    mapped.update(*(each["id"].coded.names for each in points if each is not None))
    people, own_options = None, options if table.is_wide else table.options
    if population is not None:
        people = population_table(population, own_options, timed=bool(counted.times.columns))
    _refuse_unknown_columns(table, people, options)
    _refuse_unknown_expectations([table, *facts, *([] if people is None else [people])], options)

    names, source = set[str](), links.name if links is not None else facts[0].name if facts else ""
    spanned = every if among else compared
    for each in (counted,) if spanned is None else (counted, spanned):
        own = {each.nodes.names[code] for code in np.unique(each.nodes.codes)}
        warn_of_strangers(own, each.table.name, mapped or own, source)
        names |= own
    ids = sorted(mapped | names)
    place = {node: i for i, node in enumerate(ids)}
    rows, timeline, controlled = _placed(counted, compared, spanned, place, settings)
    described = [PlacedRows(each, each.ids("id"), place) for each in facts]
    # A line list's other columns are about its patients, and so is its `name`.
    tables = described if counted.is_line_list and facts else [rows, *described]
    censuses = None if people is None else PlacedRows(people, people.ids("node"), place)
    if people is not None:
        warn_of_strangers(people["node"].coded.names, people.name, ids, source or table.name)
    expecting = Expectations(ids, counted, rows, tables, censuses, timeline, settings, controlled)
    snapshot = replace(
        _observed(expecting, LazyColumns(tables)),
        names=_names(described if counted.is_line_list else tables, ids),
        areas=areas.areas if areas else None,
        cases=_cases(counted, rows, timeline, expecting.left_out),
    )
    return replace(snapshot, graph=map_from(_pairs(links, areas, snapshot, place), len(ids)))


def _placed(
    counted: CountTable,
    compared: CountTable | None,
    spanned: CountTable | None,
    place: Mapping[str, int],
    settings: OneScan,
) -> tuple[PlacedRows, Timeline, Controls | None]:
    """Assign each row of counts to its node and time period, and return those rows, the timeline
    and any controls. Controls come from the table `compared`, or else from the counts' own. The
    periods also cover the times in `spanned`."""
    rows, controls = PlacedRows(counted.table, counted.nodes, place), None
    if compared is not None:
        others = PlacedRows(compared.table, compared.nodes, place)
        controls = Controls(compared, others, compared.amounts)
    elif counted.controls is not None:
        controls = Controls(counted, rows, counted.controls)
    if not settings.over_time:
        return rows, as_one_period(counted), controls
    if spanned is None:
        timeline = in_periods(counted, settings.period, len(place))
    else:
        timeline, periods = shared_periods(counted, spanned, settings.period, len(place))
        if compared is not None:
            others.spread_over(periods, len(timeline.starts))
    rows.spread_over(timeline.rows, len(timeline.starts))
    return rows, timeline, controls


def _mapped(links: Events | None, facts: list[Table]) -> set[str]:
    """Return the ids in the edge and node tables, and warn of any that the first node table
    lacks."""
    mapped = set(links.ids if links is not None else ())
    for table in facts:
        table.refuse_a_last_row_of_sums()
        mapped.update(table.ids("id").names)
    if facts:
        declared, name = facts[0]["id"].coded.names, facts[0].name
        if links is not None:
            warn_of_strangers(links.ids, links.name, declared, name)
        warn_of_strangers(facts[-1]["id"].coded.names, facts[-1].name, declared, name)
    return mapped


def _counts_table(
    source: Any,
    facts: list[Table],
    options: TableSettings,
    mapped: Collection[str],
    areas: Boundaries | None,
) -> tuple[Table, Table | None]:
    """Read a scan's table of counts from `source`, or without one take it from the node tables,
    `facts`. Also return a node table for cases that have only coordinates and lie in no area, or
    None."""
    if source is None:
        for table, role in ((t, role) for t in facts for role in _AMOUNTS if t.has(role)):
            own = replace(table, options=with_roles(options, node=table["id"].name))
            return own.take(~table[role].empty), None  # In a graph, some nodes lack the key.
        raise InputError(
            "give `counts`, or give the nodes a `count`, a `value` or a `p`, as with "
            "--column count=NAME"
        )
    if (name := options.columns.get("id")) and "node" not in options.columns:
        options = with_roles(options, node=name)
    layouts = [("node", amount) for amount in _AMOUNTS]
    read = partial(long_or_wide, source, *layouts, name="counts")
    try:
        table = read(options=options)
    except InputError as error:
        if name := place_column(source, options, mapped):
            return read(options=with_roles(options, node=name)), None
        table = read_points(source, options, error)
    return located(table, areas) if has_only_points(table) else (table, None)


def _controls_table(
    source: Any, options: TableSettings, mapped: Collection[str], areas: Boundaries | None
) -> tuple[Table, Table | None]:
    """Read a case-control scan's controls as a table of counts: from a column `controls`, or else
    as a table of cases is read. Also return a node table for any rows that are only points."""
    own = with_roles(options, count=options.columns.get("controls", "controls"), controls="none")
    with suppress(InputError):
        table, points = _counts_table(source, [], own, mapped, areas)
        if table.has("count"):
            return table, points
    return _counts_table(source, [], options, mapped, areas)


def _refuse_unknown_columns(counts: Table, people: Table | None, options: TableSettings) -> None:
    """Refuse `strata` that the counts lack, and a `where` that neither they nor the population
    fit."""
    own = {counts.name: counts.header.names}
    refuse_unknown_columns(own, options.model_copy(update={"where": []}))
    refuse_unknown_columns(own | ({people.name: people.header.names} if people else {}), options)


def _refuse_unknown_expectations(tables: list[Table], options: TableSettings) -> None:
    """Refuse a `--column` for a baseline, denominator or population that is in none of the
    tables."""
    for role in ("baseline", "denominator", "population"):
        name = options.columns.get(role, "none")
        if name != "none" and not any(table.has(role) for table in tables):
            names = list(dict.fromkeys(each for table in tables for each in table.header.names))
            raise InputError(f"--column {role}: no column `{name}` is among {listed(names, 20)}")


def _chosen(counts: CountTable, time: object, stream: str | None, over_time: bool) -> CountTable:
    """Filter a table of counts to the given `stream` and `time`, raising `InputError` if a needed
    choice is missing. Without a `time`, a list of cases or a scan `over_time` keeps all times."""
    table = counts.table
    streams = sorted(set(counts.streams.names if counts.streams else ()) - {""})
    if stream not in streams and (stream or len(streams) > 1):
        names = ", ".join(streams[:10]) or "none"
        raise table.error(f"choose one of its streams with --stream: {names}")
    if stream and counts.streams:
        counts = counts.take(counts.streams.codes == counts.streams.names.index(stream))
    if over_time and time is not None:
        raise InputError("--time chooses one time and --over-time searches all; give one")
    times = np.unique(counts.times.seconds[~np.isnan(counts.times.seconds)])
    if time is None and (len(times) <= 1 or over_time or counts.is_line_list or is_cas(table.name)):
        return counts
    if not len(times):
        raise table.error("it has no times for --time to choose from")
    if time is None or (wanted := time_like(time, table)) not in times:
        first, last = (format_time(t) if abs(t) > 1e6 else f"{t:g}" for t in times[[0, -1]])
        raise table.error(
            f"choose one of its {len(times)} times, {first} to {last}, with --time, or search "
            "them all with --over-time"
        )
    return counts.take(counts.times.seconds == wanted)


def _observed(expecting: Expectations, columns: LazyColumns) -> ScanData:
    """Assemble a scan's observed and expected numbers, with a graph that has no edges yet. Counts
    and values add up over strata, and a p-value is given once."""
    counts, rows, table = expecting.counts, expecting.rows, expecting.counts.table
    if table.has("p"):
        again = first_rows(rows.cells) != np.arange(len(table))
        table.refuse(again, lambda r: f"the node {counts.nodes.at(r)!r} has a second row with a p")
    if baselines := expecting.baselines():
        log.info("Expected counts: %s.", baselines.basis)
    if expecting.has_people:
        columns.worked_out["population"] = expecting.at_risk

    def given(role: str) -> Array | None:
        if role != counts.role and not table.has(role):
            return None
        amounts = counts.amounts if role == counts.role else amounts_in(table, role)
        sums = rows.summed(np.nan_to_num(amounts, nan=role == "p"))
        sums[expecting.left_out.reshape(rows.shape)] = np.nan
        return np.nan_to_num(sums, nan=role == "p")

    timeline, over_time = expecting.timeline, expecting.settings.over_time
    return ScanData(
        ids=expecting.ids,
        graph=map_from(np.empty((0, 2), np.int64), len(expecting.ids)),
        counts=given("count"),
        baselines=baselines.expected.reshape(rows.shape) if baselines else None,
        values=given("value"),
        p=given("p"),
        columns=columns,
        code=raw_value,
        periods=len(timeline.starts) if over_time else None,
        redraw=baselines.redraw if baselines else None,
        trials=expecting.labelled.trials.reshape(rows.shape) if expecting.labelled else None,
        labels=timeline.labels if over_time else (),
        last_days=dict(zip(timeline.labels, timeline.last_days, strict=True)) if over_time else {},
        span=timeline.span if counts.times.columns and len(table) else None,
        period=timeline.length,
    )


def _pairs(
    links: Events | None, areas: Boundaries | None, nodes: ScanData, place: Mapping[str, int]
) -> Array:
    """Return the adjacent pairs of nodes: by the edge table, else the boundaries, else coordinates.
    In an edge table, the last row about a pair says whether it is linked."""
    if links is not None:
        places = np.array([place[node] for node in links.ids], np.int64)
        newest = np.argsort(np.nan_to_num(links.times), kind="stable")[::-1]
        pairs = np.sort(places[links.texts["node", "target"].codes.T], axis=1)[newest]
        rows = np.unique(pairs[:, 0] * len(place) + pairs[:, 1], return_index=True)[1]
        return np.asarray(pairs[rows[links.ops[newest][rows] == EDGE]])
    if areas:
        return np.array([place[node] for node in areas.areas.ids], np.int64)[areas.adjacent()]
    if not coordinates_among(nodes.columns)[0]:
        raise InputError(
            "a scan needs a map: give --edges, --boundaries, or --nodes with the coordinates "
            "`lat` and `lon`, or `x` and `y`"
        )
    log.info("There are no edges, so each node is adjacent to the %d nearest.", NEIGHBOURS)
    return nodes.places.neighbours()


def _names(tables: list[PlacedRows], ids: list[str]) -> dict[str, str]:
    return {
        ids[place]: name
        for rows in tables
        if (column := rows.table.get("name")) is not None
        for place, name in zip(rows.places, column.texts.to_pylist(), strict=True)
    }


def _cases(
    counts: CountTable, rows: PlacedRows, timeline: Timeline, left_out: Mask
) -> CaseIds | None:
    """Return the id, period and node of each case that has an id, in order of time, or None if the
    table has no ids. Cases in the periods and nodes marked in `left_out` are skipped."""
    if counts.keys is None:
        return None
    ids = np.array(counts.keys.names, object)[counts.keys.codes]
    order = np.argsort(counts.times.seconds, kind="stable")
    order = order[((ids != "") & (counts.amounts > 0) & ~left_out.ravel()[rows.cells])[order]]
    return CaseIds(ids[order], timeline.rows[order], rows.places[order])
