"""The map and the numbers of one scan, read from tables."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from graphvigil.files.batches import Events
from graphvigil.files.column import MISSING, Coded, Column, first_rows, grouped
from graphvigil.files.counts import Counts, amounts_in, read_counts
from graphvigil.files.doubts import warn_of_strangers
from graphvigil.files.header import EDGES
from graphvigil.files.records import edge_events, node_table
from graphvigil.files.table import DEFAULTS, Table, listed, read_table, refuse_unknown_columns
from graphvigil.files.times import time_like
from graphvigil.files.wide import long_or_wide
from graphvigil.kernels import Array
from graphvigil.scanning import nodes_from
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import EDGE
from graphvigil.stream.events.times import format_time
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

_AMOUNTS = ("count", "value", "p")


class _Rows:
    """A table's rows, with each one's place among the nodes."""

    def __init__(self, table: Table, ids: Coded, place: Mapping[str, int]) -> None:
        self.table, self.size = table, len(place)
        self.places = np.array([place.get(node, -1) for node in ids.names], int)[ids.codes]

    def summed(self, amounts: Array) -> Array:
        """By node; NaN for one without a row."""
        sums = np.bincount(self.places, amounts, self.size).astype(float)
        return np.where(np.bincount(self.places, minlength=self.size) > 0, sums, np.nan)

    def once(self, name: str, values: Array) -> Array:
        """By node, of a column in which a node's rows must agree."""
        column, known = np.full(self.size, np.nan), ~np.isnan(values)
        column[self.places[known][::-1]] = values[known][::-1]
        self.table.refuse(
            known & (column[self.places] != values),
            lambda row: (
                f"the id {self.table['node'].at(row)!r} has another row, with another `{name}`"
            ),
        )
        return column


def read_snapshot(
    edges: Any,
    counts: Any,
    nodes: Any = None,
    *,
    time: object = None,
    stream: str | None = None,
    baseline: float | None = None,
    options: TableSettings = DEFAULTS,
) -> Nodes:
    """The nodes of one time and stream. Each source is a path, a frame or a NetworkX graph.

    A node without a row counts 0. A constant `baseline` overrides the tables. Without `counts`,
    the node table has them.
    """
    edge_table = read_table(edges, EDGES, options=options, name="edges")
    links = edge_events(edge_table, as_map=True, bare=True)
    facts = None if nodes is None else node_table(nodes, options, links.ids)
    layouts = (("node", amount) for amount in _AMOUNTS)
    if counts is None:
        if facts is None or not (role := next(filter(facts.has, _AMOUNTS), None)):
            raise InputError("give `counts`, or give the nodes a `count`, a `value` or a `p`")
        counts = facts.take(~facts[role].empty)  # As in a graph, where some nodes lack the key.
        own = options.columns | {"node": facts["id"].name}
        counts = replace(counts, options=options.model_copy(update={"columns": own}))
    table = long_or_wide(counts, *layouts, options=options, name="counts")
    refuse_unknown_columns({table.name: table.header.names}, options)
    counted = _chosen(read_counts(table, once=True), time, stream)
    mapped = set(links.ids)
    if facts is not None:
        facts.refuse_a_last_row_of_sums()
        declared = facts.ids("id")
        warn_of_strangers(links.ids, links.name, declared.names, facts.name)
        mapped.update(declared.names)
    names = {counted.nodes.names[code] for code in np.unique(counted.nodes.codes)}
    warn_of_strangers(names, table.name, mapped, links.name)
    ids = sorted(mapped | names)
    place = {node: i for i, node in enumerate(ids)}
    tables = [_Rows(counted.table, counted.nodes, place)]
    tables += [] if facts is None else [_Rows(facts, declared, place)]
    columns = _Columns(tables, counted)
    given = _given(tables, counted, with_baselines=baseline is None)
    absent = _unjudged(ids, given, tables[0], columns, by_population=baseline is None)
    snapshot = nodes_from(ids, _pairs(links, place), given, columns, baseline, absent)
    return replace(snapshot, names=_names(tables, ids))


def _pairs(links: Events, place: Mapping[str, int]) -> Array:
    """The pairs of nodes that are linked once the table's last row has been applied."""
    places = np.array([place[node] for node in links.ids], np.int64)
    latest = np.argsort(np.nan_to_num(links.times), kind="stable")[::-1]
    pairs = np.sort(places[links.texts["node", "target"].codes.T], axis=1)[latest]
    rows = np.unique(pairs[:, 0] * len(place) + pairs[:, 1], return_index=True)[1]
    return np.asarray(pairs[rows[links.ops[latest][rows] == EDGE]])


def _chosen(counts: Counts, time: object, stream: str | None) -> Counts:
    """The rows of one stream and one time."""
    table = counts.table
    streams = sorted(set(counts.streams.names if counts.streams else ()) - {""})
    if stream not in streams and (stream or len(streams) > 1):
        names = ", ".join(streams[:10]) or "none"
        raise table.error(f"choose one of its streams with --stream: {names}")
    if stream and counts.streams:
        counts = counts.take(counts.streams.codes == counts.streams.names.index(stream))
    times = np.unique(counts.times.seconds[~np.isnan(counts.times.seconds)])
    if time is None and len(times) <= 1:
        return counts
    if not len(times):
        raise table.error("it has no times for --time to choose from")
    if time is None or (wanted := time_like(time, table)) not in times:
        first, last = (format_time(t) if abs(t) > 1e6 else f"{t:g}" for t in times[[0, -1]])
        doubt = f". They look like {counts.times.doubt}" * bool(counts.times.doubt and time)
        raise table.error(
            f"choose one of its {len(times)} times, {first} to {last}, with --time{doubt}"
        )
    return counts.take(counts.times.seconds == wanted)


def _given(tables: list[_Rows], counts: Counts, *, with_baselines: bool) -> dict[str, Array]:
    """By node. Counts, values and baselines add up over strata, and a p-value is given once."""
    rows, table = tables[0], counts.table
    given = {
        role: rows.summed(counts.amounts if role == counts.role else amounts_in(table, role))
        for role in _AMOUNTS
        if table.has(role)
    }
    if "p" in given:
        again = first_rows(rows.places) != np.arange(len(table))
        table.refuse(again, lambda r: f"the node {counts.nodes.at(r)!r} has a second row with a p")
    source = next((each for each in tables if each.table.has("baseline")), None)
    if source and with_baselines:
        stated, counted = amounts_in(source.table, "baseline"), ~np.isnan(given[counts.role])
        source.table.refuse(
            np.isnan(stated) & counted[source.places],
            lambda row: source.table.not_a_number(source.table["baseline"], row),
        )
        given["baseline"] = (
            rows.summed(stated) if source is rows else source.once("baseline", stated)
        )
    return given


def _unjudged(
    ids: list[str],
    given: dict[str, Array],
    rows: _Rows,
    columns: "_Columns",
    *,
    by_population: bool,
) -> Array:
    """Which nodes have a suppressed count, or cases but nobody to have them."""
    role = next(iter(given))
    out = np.isnan(given[role]) & (np.bincount(rows.places, minlength=len(ids)) > 0)
    if by_population and role == "count" and "baseline" not in given:
        people = np.nan_to_num(columns.get("population", np.zeros(len(ids))))
        if people.any() and (empty := (people == 0) & (given[role] > 0)).any():
            log.warning(
                "%d nodes have cases but no population, and take no part: %s.",
                *(empty.sum(), listed([ids[node] for node in np.flatnonzero(empty)])),
            )
            out |= empty
    return np.asarray(out)


def _names(tables: list[_Rows], ids: list[str]) -> dict[str, str]:
    return {
        ids[place]: name
        for rows in tables
        if (column := rows.table.get("name")) is not None
        for place, name in zip(rows.places, column.texts.to_pylist(), strict=True)
    }


class _Columns(Mapping[str, Array]):
    """The tables' columns, each read only if it is asked for. The counts table's come first."""

    def __init__(self, tables: list[_Rows], counts: Counts) -> None:
        self._where: dict[str, tuple[_Rows, Column]] = {}
        for rows in reversed(tables):
            self._where |= {column.name.lower(): (rows, column) for column in rows.table.columns}
            for role in ("denominator", "population", "label"):
                if (column := rows.table.get(role)) is not None:
                    self._where[role] = rows, column
        if "denominator" in self._where:
            self._where.setdefault("population", self._where["denominator"])
        self._counts, self._counted = counts, tables[0]
        self._read: Callable[[str], Array] = cache(self._column)

    def __getitem__(self, name: str) -> Array:
        return self._read(name.lower())

    def __iter__(self) -> Iterator[str]:
        return iter(self._where)

    def __len__(self) -> int:
        return len(self._where)

    def _column(self, name: str) -> Array:
        rows, column = self._where[name]
        table, counts = rows.table, self._counts
        if column is table.get("denominator") and rows is self._counted:
            return rows.summed(amounts_in(table, "denominator"))
        if name != "population":
            return rows.once(column.name, _raw(table, column, is_label=name == "label"))
        people = amounts_in(table, "population" if table.has("population") else "denominator")
        if rows is self._counted and counts.strata:
            cells = grouped(rows.places, counts.strata.codes)
            return rows.summed(people * (first_rows(cells) == np.arange(len(cells))))
        return rows.once(column.name, people)


def _raw(table: Table, column: Column, *, is_label: bool) -> Array:
    """Numbers as they are, and text as its code."""
    numbers, unclear = table.read_numbers(column)
    table.refuse(unclear, lambda row: table.unclear(column, row))
    if column.is_text:
        codes, texts = column.coded
        absent = "" if is_label else MISSING
        raw = np.array([np.nan if re.fullmatch(absent, t) else raw_value(t) for t in texts])[codes]
        numbers = np.where(np.isnan(numbers) | column.matches(r"\d+"), raw, numbers)
    return numbers
