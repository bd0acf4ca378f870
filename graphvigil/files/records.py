"""Turns the rows of node, edge and count tables into events."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import compress, islice
from pathlib import Path
from time import time as wall_clock
from unicodedata import normalize

import numpy as np

from graphvigil.files.doubts import warn_of_strangers
from graphvigil.files.header import Columns
from graphvigil.files.table import MISSING, Row, Table
from graphvigil.kernels import Array
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import (
    UNTIMED,
    Count,
    Edge,
    Event,
    Node,
    RemoveEdge,
    check_time,
)

NODES, EDGES, COUNTS = ("id",), ("source", "target"), ("node", "count")
_CATEGORIES = 1000
"""No more of a column's values are compared for spelling."""
_FLAGS = {"true": 1.0, "false": 0.0}
_DRESSED_NUMBER = re.compile(r"(?=.*[,%$€£\s−])[-+−($€£\s]*\d[\d.,\s]*[%$€£)\s]*")  # noqa: RUF001
_FORMULA_ERROR = re.compile(r"#[A-Z][A-Z/0]+[!?]")
_CODE = re.compile(r"0\d+")


def node_events(table: Table) -> Iterator[Node]:
    """Every column but id, label, name and time is an attribute.

    A column that is nearly all numbers must be all numbers, or a typo would make it a category.
    """
    node_id, label, title = table.ids("id"), table.cell("label"), table.cell("name")
    own = [table.column(role) for role in ("id", "label", "name")]
    timed = table.names_outright("time")
    own += [table.column("time")] * timed
    times = table.times if timed else _untimed
    columns = [(i, name) for i, name in enumerate(table.header) if name and i not in own]
    numbers, texts, strays = Counter[str](), Counter[str](), dict[str, InputError]()
    seen = array("q")
    words: defaultdict[str, set[str]] = defaultdict(set)
    for row in table.rows():
        attrs: dict[str, float | str | bool | None] = {}
        for i, name in columns:
            text = row[i]
            if _CODE.fullmatch(text):
                attrs[name] = text
            elif (number := table.as_number(text, name)) is not None:
                attrs[name] = number
                numbers[name] += 1
            elif _DRESSED_NUMBER.fullmatch(text) or _FORMULA_ERROR.fullmatch(text):
                raise table.not_a_number(text, name)
            elif text.lower() not in MISSING:
                attrs[name] = _FLAGS.get(text.lower(), text)
                texts[name] += 1
                if len(words[name]) < _CATEGORIES and text.lower() not in _FLAGS:
                    words[name].add(text)
                if name not in strays:
                    strays[name] = table.not_a_number(text, name)
        if not timed:
            seen.extend((hash(node_id(row)), hash(tuple(row)), table.line))
        with _located(table):
            event = Node(
                node_id(row), label(row) or None, attrs, title(row) or None, time=times(row)
            )
            check_time(event.time, wall_clock())
        yield event
    _refuse_two_rows_for_one_id(table, np.array(seen, np.int64).reshape(-1, 3))
    for name, stray in strays.items():
        if numbers[name] >= 4 * texts[name]:
            raise stray
        _warn_of_near_twins(table, name, words[name])


def _refuse_two_rows_for_one_id(table: Table, seen: Array) -> None:
    """`seen` has each row's hash of its id, hash of its cells, and line."""
    ids, cells, lines = seen[np.argsort(seen[:, 0], kind="stable")].T
    for i in np.flatnonzero((ids[1:] == ids[:-1]) & (cells[1:] != cells[:-1]))[:1]:
        node = next(table.cell("id")(row) for row in table.rows() if table.line == lines[i + 1])
        raise table.error(f"the id {node!r} has another row, with other values, on line {lines[i]}")


def _warn_of_near_twins(table: Table, column: str, words: Collection[str]) -> None:
    spellings: dict[str, str] = {}
    for word in sorted({normalize("NFC", word) for word in words}):
        twin = spellings.setdefault(normalize("NFKC", word).casefold().rstrip("."), word)
        if twin != word:
            table.warn(f"in `{column}`, {twin!r} and {word!r} are two categories.")
            return


def edge_events(table: Table, fields: Collection[str] = ()) -> Iterator[Edge | RemoveEdge]:
    """The columns in `fields` become `attrs`."""
    cells = {name: table.cell(name.lower()) for name in fields if table.has(name.lower())}
    source, target, op = table.ids("source"), table.ids("target"), table.cell("op")
    times, now = _times(table), wall_clock()
    kinds: dict[str, type[Edge | RemoveEdge]] = {"": Edge, "edge": Edge, "remove_edge": RemoveEdge}
    with _located(table):
        for row in table.rows():
            if op(row) not in kinds:
                raise ValueError(f"`op` is {op(row)[:40]!r}, not `edge` or `remove_edge`")
            event = kinds[op(row)](source(row), target(row), time=times(row))
            check_time(event.time, now)
            if cells and type(event) is Edge:
                texts = {name: cell(row) for name, cell in cells.items()}
                event.attrs = {
                    n: table.number(t, n) for n, t in texts.items() if t.lower() not in MISSING
                }
            yield event


def count_events(table: Table, *, totals: bool = False) -> Iterator[Count]:
    """A `total` column, or with `totals` the `count` column, replaces what the node had."""
    amount = next(role for role in ("count", "value", "total") if table.has(role))
    node = table.ids("node")
    stream, count, baseline = map(table.cell, ("stream", amount, "baseline"))
    times, now = _times(table), wall_clock()
    replaces = totals or amount == "total"
    with _located(table):
        for row in table.rows():
            number, stated = table.number(count(row), amount), baseline(row).lower() not in MISSING
            check_time(times(row), now)
            yield Count(
                node(row),
                stream(row) or None,
                value=None if replaces else number,
                total=number if replaces else None,
                baseline=table.number(baseline(row), "baseline") if stated else None,
                time=times(row),
            )


def graph_events(
    nodes: Path | None, edges: Path | None, columns: Columns | None = None
) -> Iterator[Event]:
    """The graph of a node table and an edge table."""
    declared, others = array("q", [2**63 - 1]), set[str]()  # the first entry ends every search
    if nodes:
        for node in node_events(Table(nodes, NODES, columns=columns)):
            declared.append(
                hash(node.id)
            )  # a set of a million ids would take four times the memory
            yield node
    known = np.frombuffer(declared, np.int64)
    known.sort()
    events = edge_events(Table(edges, EDGES, columns=columns)) if edges else iter(())
    while batch := list(islice(events, 10_000)):
        ends = [end for edge in batch for end in (edge.source, edge.target)] if nodes else []
        hashes = np.fromiter(map(hash, ends), np.int64)
        others.update(compress(ends, known[np.searchsorted(known, hashes)] != hashes))
        yield from batch
    if nodes and edges and others:
        table = Table(nodes, NODES, columns=columns)
        warn_of_strangers(others, edges, ids_in(table), nodes)


def ids_in(table: Table) -> Iterator[str]:
    """Of an edge table or a node table."""
    cells = list(map(table.cell, EDGES if all(map(table.has, EDGES)) else NODES))
    return (cell(row) for row in table.rows() for cell in cells)


def _times(table: Table) -> Callable[[Row], float]:
    if table.has("time"):
        return table.times
    if "time" in table.columns and sum(map(bool, table.header)) > 2:
        table.warn(f"it has no column `{table.columns['time']}`, so its rows have no time.")
    return _untimed


def _untimed(row: Row) -> float:
    return UNTIMED


@contextmanager
def _located(table: Table) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if type(error) is InputError:
            raise
        raise table.error(error) from None
