"""Turns tables of nodes, edges and counts into events."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import UNSET

from graphvigil.files.formats.column import Coded, Column, first_rows, grouped
from graphvigil.files.formats.frames import has_plain_index, with_index_as
from graphvigil.files.formats.header import EDGES, NODES
from graphvigil.files.formats.messages import option
from graphvigil.files.tables.attributes import attributes_of, warn_of_near_twins
from graphvigil.files.tables.batches import Events, Texts
from graphvigil.files.tables.counts import CountTable
from graphvigil.files.tables.ids import warn_of_strangers
from graphvigil.files.tables.reading import LayoutError, read_table
from graphvigil.files.tables.table import DEFAULTS, TOTALS, Table, refuse_unknown_columns
from graphvigil.files.tables.times import (
    TimeColumn,
    read_times,
    refuse_a_time_passed_over,
    time_columns,
)
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import COUNT, EDGE, NODE, REMOVE_EDGE, Batch
from graphvigil.stream.events.checks import MAX_ID_LENGTH, NO_ID
from graphvigil.stream.events.columns import MAX_NAME
from graphvigil.stream.events.schema import Node
from graphvigil.stream.settings.tables import TableSettings

_EDGE_OPS = {"": EDGE, "edge": EDGE, "remove_edge": REMOVE_EDGE}


def node_events(table: Table) -> Events:
    """Turn a node table into events. Each column but id, label, name and time is an attribute."""
    table.refuse_a_last_row_of_sums()
    ids, timed = table.ids("id"), table.header.names_outright("time") and not table.of_graph
    times = read_times(table) if timed else _untimed(table)
    if not timed:
        refuse_two_rows_for_one_id(table)
    texts = {("node",): Texts.of(ids), **_texts(table, "label")}
    if (name := table.get("name")) is not None:
        texts["name",] = _texts_in(name.replaced(f"(?s)^(.{{{MAX_NAME}}}).+", r"\1"))
    columns = _attribute_columns(table, *times.columns)
    ops = np.full(len(table), NODE, np.uint8)
    numbers, attributes = {"time": times.seconds}, attributes_of(table, columns, strict=True)
    return Events(table.name, "nodes", ops, table.lines, ids.names, numbers, texts, attributes)


def blank_node(table: Table) -> Node:
    """Return an event that takes away all that the columns of a node table without times hold."""
    names = (column.name for column in _attribute_columns(table))
    return Node("", None if table.has("label") else UNSET, dict.fromkeys(names))


def _attribute_columns(nodes: Table, *times: Column) -> list[Column]:
    return nodes.others(*map(nodes.get, ("id", "label", "name")), *times)


def refuse_two_rows_for_one_id(table: Table) -> None:
    """Refuse a node table that lists a node twice with different values."""
    codes, distinct = table["id"].encoded
    if len(distinct) == len(table):
        return
    first = first_rows(codes)
    for column in table.columns:
        values = column.encoded[0]
        table.refuse(
            values != values[first],
            lambda row, name=column.name: (  # type: ignore[misc]
                f"the id {table['id'].at(row)!r} has another row, with another `{name}`, on "
                f"{table.unit} {table.lines[first[row]]}"
            ),
        )


def edge_events(
    table: Table, fields: Collection[str] = (), *, as_map: bool = False, bare: bool = False
) -> Events:
    """Turn an edge table into events. Columns other than the ends, time, `op`, `type` and `key`
    become the edges' attributes, unless `bare`.

    The columns in `fields` are summed by scans, and so must be numbers. With `as_map`, the edges
    are a static graph, and need no times.
    """
    table = table.selected() if time_columns(table) and not as_map else table
    table.refuse_a_last_row_of_sums()
    table, ids = _with_both_ends(table)
    times = _times_of_map(table) if as_map else read_times(table)
    keys = _edge_keys(table, ids)
    columns = table.others(*map(table.get, (*EDGES, "op", "type")), keys, *times.columns)
    if not (times.columns or as_map):
        refuse_a_time_passed_over(table, columns)
    ops = np.full(len(table), EDGE, np.uint8)
    if (op := table.get("op")) is not None and not table.of_graph:
        codes, names = op.coded
        table.refuse(
            np.array([name not in _EDGE_OPS for name in names], bool)[codes],
            lambda row: f"`op` is {op.at(row)[:40]!r}, not `edge` or `remove_edge`",
        )
        ops = np.array([_EDGE_OPS[name] for name in names], np.uint8)[codes]
    counted = {column.name: name for name in fields if (column := table.named(name)) is not None}
    for column in columns:
        if column.name in counted:
            table.numbers(column)
    columns = [replace(column, name=counted.get(column.name, column.name)) for column in columns]
    return Events(
        *(table.name, "edges", ops, table.lines, ids.names, {"time": times.seconds}),
        texts={
            ("node", "target"): Texts.of(ids, 2),
            **_texts(table, "type", *["key"] * bool(keys)),
        },
        attributes=[] if bare else attributes_of(table, columns, strict=False),
        doubt=times.doubt,
    )


def _with_both_ends(table: Table) -> tuple[Table, Coded]:
    """Leave out the rows of an edge table that lack a source or a target, and read the others'."""
    ids = table.ids(*EDGES, gaps=not table.has("op"))
    for end in map(table.__getitem__, EDGES) if len(table) and not table.of_graph else ():
        if re.fullmatch(TOTALS, last := end.at(len(table) - 1)):
            remedy = option("where", f"{end.name}!={last}")
            table.warn(f"{last!r} is read as a node. If its rows are sums, give {remedy}.")
    if {*NO_ID, *table.options.missing}.isdisjoint(ids.names):
        return table, ids
    gaps = table.no_ids(table["source"]) | table.no_ids(table["target"])
    if gaps.any() and not gaps.all():
        table.warn(
            f"left out {gaps.sum():,} of its {len(table):,} rows, which have no source or no "
            f"target. The first is {table.unit} {table.lines[gaps.argmax()]}."
        )
        holed = [end for end in EDGES if table[end].empty.any()]
        table = table.take(~gaps)
        # Data frames write a column of whole numbers with a gap in it as 1.0, 2.0 and so on.
        for end in (table[end] for end in holed if table[end].matches(r"\d+\.0").all()):
            table = table.with_column(end.replaced(r"\.0$", ""))
    return table, table.ids(*EDGES)


def _edge_keys(table: Table, ids: Coded) -> Column | None:
    """Return an edge table's `key` column, or None if it only numbers each pair's edges from 0."""
    if (keys := table.get("key")) is None or table.options.columns.get("key") == "none":
        return None
    codes, distinct = keys.encoded
    if len(distinct) == len(table) or table.has("op"):
        return keys
    pairs = grouped(*ids.codes.reshape(2, -1))
    moved = (pairs != pairs[first_rows(codes)]) & ~keys.empty
    numbering = (keys.numbers() < np.bincount(pairs)[pairs]).all()
    if numbering and moved.any() and np.bincount(grouped(pairs, codes)).max() == 1:
        return None
    if 2 * moved.sum() > len(table):
        table.warn(
            f"most edges replace one between other nodes, since they have the same `{keys.name}`. "
            "If that is not meant, give --column key=none."
        )
    return keys


def count_events(counts: CountTable, *, totals: bool = False) -> Events:
    """Turn a table of counts into count events. Those from a `total` column, or with `totals` from
    the `count` column, replace the node's count for the period instead of adding to it."""
    totals = totals and not counts.is_line_list
    table, field = counts.table, "total" if totals or counts.role == "total" else "value"
    numbers = {
        "time": counts.times.seconds,
        field: counts.amounts,
        "baseline": counts.baselines,
        "denominator": counts.denominators,
        "place": counts.reported,
    }
    texts = {"node": counts.nodes, "stream": counts.streams, "stratum": counts.strata}
    texts["key"] = counts.keys
    return Events(
        *(table.name, "counts", np.full(len(table), COUNT, np.uint8), table.lines),
        ids=counts.nodes.names,
        numbers={name: column for name, column in numbers.items() if column is not None},
        texts={(name,): Texts.of(coded) for name, coded in texts.items() if coded},
        doubt=counts.times.doubt,
    )


def graph_tables(
    nodes: Any,
    edges: Any,
    options: TableSettings = DEFAULTS,
    *,
    alone: bool = False,
    timed: bool = False,
) -> list[Events]:
    """Read a node table and an edge table as events. Either may be None.

    `alone` says that they are the whole input, not a starting graph for other files, so the `where`
    filters apply to the edges. With `timed`, the edges' times are read as in a replay.
    """
    links = None
    if edges is not None:
        table = read_table(edges, EDGES, options=options, name="edges")
        if alone:
            refuse_unknown_columns({table.name: table.header.names}, options)
            table = table.selected()
        links = edge_events(table, as_map=not timed)
    if nodes is None:
        return [] if links is None else [links]
    declared = node_events(node_table(nodes, options, links.ids if links else ()))
    if links:
        warn_of_strangers(links.ids, links.name, declared.ids, declared.name)
    return [declared] if links is None else [declared, links]


def graph_batches(
    nodes: Any, edges: Any, options: TableSettings = DEFAULTS, **use: bool
) -> Iterator[Batch]:
    """Yield the events of a node table and an edge table, each a path, a frame or a graph."""
    for events in graph_tables(nodes, edges, options, **use):
        yield from events.batches()


def node_table(source: Any, options: TableSettings, linked: Collection[str] = ()) -> Table:
    """Read a table of nodes. A pandas frame without an `id` column has its ids in its index.

    An index that only numbers the rows does not serve if a column holds the `linked` nodes.
    """
    try:
        return read_table(source, NODES, options=options, name="nodes")
    except LayoutError:
        if (indexed := with_index_as(source, "id")) is None:
            raise
    table = read_table(indexed, NODES, options=options, name="nodes")
    for column in table.others(table["id"]) if has_plain_index(source) and linked else ():
        names = column.coded.names
        if len(names) == len(table) and {*names} >= {*linked} and names != table["id"].coded.names:
            raise table.error(
                f"it has no `id`, and its index only numbers the rows, while `{column.name}` holds "
                f"the edges' nodes. Give {option('column', f'id={column.name}')}, or name the "
                "index `id`"
            )
    return table


def _times_of_map(table: Table) -> TimeColumn:
    """Read the times, if any, of a static graph's edges. A NetworkX graph may have anything under
    `time`, such as a travel time, so its edges get no times if they cannot be read."""
    with suppress(*[InputError] * table.of_graph):
        return read_times(table) if table.has("time") else _untimed(table)
    return _untimed(table)


def _untimed(table: Table) -> TimeColumn:
    return TimeColumn(np.full(len(table), np.nan), [])


def _texts(table: Table, *roles: str) -> dict[tuple[str, ...], Texts]:
    columns = {role: column for role in roles if (column := table.get(role)) is not None}
    for column in columns.values():
        long = column.lengths > MAX_ID_LENGTH
        table.refuse(long, f"`{column.name}` has over {MAX_ID_LENGTH} characters")
    for role in columns.keys() - {"key"}:
        distinct = columns[role].encoded[1]
        warn_of_near_twins(table, distinct, ~distinct.empty)
    return {(role,): _texts_in(column) for role, column in columns.items()}


def _texts_in(column: Column) -> Texts:
    codes, distinct = column.encoded
    return Texts.among(codes, distinct, ~distinct.empty)
