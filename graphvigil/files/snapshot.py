"""The map and the numbers of one scan, read from tables."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from graphvigil.files.doubts import warn_of_strangers
from graphvigil.files.header import Columns
from graphvigil.files.records import EDGES, NODES, edge_events
from graphvigil.files.table import MISSING, Row, Table
from graphvigil.files.wide import long_or_wide
from graphvigil.kernels import Array
from graphvigil.scanning import nodes_from
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Edge
from graphvigil.stream.events.times import format_time

_AMOUNTS = ("count", "value", "p")
Rows = list[tuple[int, Row]]


def read_snapshot(
    edges: Path,
    counts: Path,
    nodes: Path | None = None,
    *,
    time: float | None = None,
    stream: str | None = None,
    baseline: float | None = None,
    columns: Columns | None = None,
) -> Nodes:
    """A node without a row counts 0. A constant `baseline` overrides the tables."""
    links: dict[tuple[str, str], bool] = {}
    for event in sorted(
        edge_events(Table(edges, EDGES, columns=columns)), key=lambda e: np.nan_to_num(e.time)
    ):
        links[min(event.source, event.target), max(event.source, event.target)] = (
            type(event) is Edge
        )
    table = long_or_wide(counts, *(("node", amount) for amount in _AMOUNTS), columns=columns)
    rows = _chosen_rows(table, time, stream)
    tables = [(table, rows)]
    if nodes:
        facts = Table(nodes, NODES, columns=columns)
        tables.append((facts, [(facts.line, row) for row in facts.rows()]))
    counted, *declared = (set(_ids(*pair)) for pair in tables)
    linked = {node for link in links for node in link}
    if nodes:
        warn_of_strangers(linked, edges, declared[0], nodes)
    mapped = linked.union(*declared)
    warn_of_strangers(counted, counts, mapped, edges)
    ids = sorted(mapped | counted)
    place = {node: i for i, node in enumerate(ids)}
    given = {
        role: _amounts(table, rows, role, place)
        for role in (*_AMOUNTS, *["baseline"] * (baseline is None))
        if table.has(role)
    }
    pairs = [(place[a], place[b]) for (a, b), present in links.items() if present]
    names = {
        node: row[at]
        for source, own in tables
        if (at := source.column("name")) is not None
        for node, (_, row) in zip(_ids(source, own), own, strict=True)
    }
    return replace(nodes_from(ids, pairs, given, _Columns(tables, place), baseline), names=names)


def _ids(table: Table, rows: Rows) -> Iterator[str]:
    cell = table.ids("node" if any(map(table.has, _AMOUNTS)) else "id")
    for table.line, row in rows:
        yield cell(row)


def _amounts(table: Table, rows: Rows, role: str, place: Mapping[str, int]) -> Array:
    """NaN for a node without a row. Counts and values add up; any other is given once."""
    amounts, cell = np.full(len(place), np.nan), table.cell(role)
    for node, (_, row) in zip(_ids(table, rows), rows, strict=True):
        amount, before = table.number(cell(row), role), amounts[place[node]]
        low, high = {"p": (0, 1), "baseline": (0, 1e12)}.get(role, (-1e12, 1e12))
        if not low <= amount <= high:
            raise table.error(f"`{role}` must be from {low:g} to {high:g}")
        if not math.isnan(before) and (role in ("p", "baseline") or table.has("baseline")):
            raise table.error(
                f"the node {node!r} has a second row with a {'p' if role == 'p' else 'baseline'}"
            )
        amounts[place[node]] = amount if math.isnan(before) else before + amount
    return amounts


class _Columns(Mapping[str, Array]):
    """The tables' columns, each read only if it is asked for. The counts table's come first."""

    def __init__(self, tables: list[tuple[Table, Rows]], place: Mapping[str, int]) -> None:
        self._place = place
        self._where = {
            name.lower(): (table, rows, at)
            for table, rows in reversed(tables)
            for at, name in enumerate(table.header)
        }
        self._read: Callable[[str], Array] = cache(self._column)

    def __getitem__(self, name: str) -> Array:
        return self._read(name.lower())

    def __iter__(self) -> Iterator[str]:
        return iter(self._where)

    def __len__(self) -> int:
        return len(self._where)

    def _column(self, name: str) -> Array:
        table, rows, at = self._where[name]
        column = np.full(len(self._place), np.nan)
        for node, (_, row) in zip(_ids(table, rows), rows, strict=True):
            if name == "population" and not 0 <= table.number(row[at], name) < 1e100:
                raise table.error("`population` cannot be negative or endless")
            number = None if row[at].isdecimal() else table.as_number(row[at], name)
            value = raw_value(row[at] if number is None else number)
            if row[at].lower() in MISSING and name != "label":
                value = np.nan
            if not math.isnan(before := column[self._place[node]]) and before != value:
                raise table.error(f"the id {node!r} has another row, with another {name}")
            column[self._place[node]] = value
        return column


def _chosen_rows(table: Table, time: float | None, stream: str | None) -> Rows:
    stream_of = table.cell("stream")
    time_of = table.times if table.has("time") else None
    rows = [(table.line, row) for row in table.rows()]
    streams = sorted({stream_of(row) for _, row in rows} - {""})
    if stream not in streams and (stream or len(streams) > 1):
        listed = ", ".join(streams[:10]) or "none"
        raise InputError(f"{table.path}: choose one of its streams with --stream: {listed}")
    rows = [(line, row) for line, row in rows if stream in (None, stream_of(row))]
    times = sorted({time_of(row) for _, row in rows}) if time_of else []
    if time not in times and (time is not None or len(times) > 1):
        if not times:
            raise InputError(f"{table.path}: it has no times for --time to choose from")
        first, last = (format_time(t) if t > 1e6 else f"{t:g}" for t in (times[0], times[-1]))
        raise InputError(
            f"{table.path}: choose one of its {len(times)} times, {first} to {last}, with --time"
        )
    return [(line, row) for line, row in rows if not time_of or time in (None, time_of(row))]
