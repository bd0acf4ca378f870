"""Reads the table of known incidents against which `backtest` measures a detector."""

from pathlib import Path

import numpy as np

from graphvigil.files.tables.reading import read_table
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import times_in
from graphvigil.runtime.arrays import Array
from graphvigil.stream.detectors.labels import EventLabel
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.stream.spreadsheets import unguarded


def read_labels(path: Path, options: TableSettings) -> list[EventLabel]:
    """Read known incidents from rows of `node`, and perhaps `name`, `start` and `end`. A row
    without a name is an incident by itself, and one without a time is open at that end."""
    table = read_table(path, ("node",), options=options)
    if not len(table):
        raise table.error("it has no rows, so there is no event to look for")
    codes, ids = table.ids("node")
    nodes, column = [unguarded(ids[code]) for code in codes.tolist()], table.named("name")
    starts, ends = _times(table, "start", -np.inf), _times(table, "end", np.inf)
    table.refuse(ends < starts, "its `end` is before its `start`")
    names = (
        (column and column.at(row)) or f"{node}, {table.unit} {table.lines[row]}"
        for row, node in enumerate(nodes)
    )
    return list(map(EventLabel, names, nodes, starts.tolist(), ends.tolist()))


def _times(table: Table, name: str, absent: float) -> Array:
    times = np.full(len(table), absent)
    if (column := table.named(name)) and len(given := np.flatnonzero(~column.empty)):
        times[given] = times_in(table, column, given)
    return times
