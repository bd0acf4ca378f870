"""Reads a table of edges in Parquet a piece at a time, since it may be larger than memory."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphvigil.files.formats.header import EDGES
from graphvigil.files.formats.parts import blaming, parts_of, stacked, with_folders
from graphvigil.files.tables.events import graph_tables
from graphvigil.files.tables.reading import table_among
from graphvigil.files.tables.table import Table, refuse_unknown_columns
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.settings.tables import TableSettings

PIECE = 1 << 20
"""The rows in a piece."""


def is_large_parquet(source: Any) -> bool:
    """Whether a source is a Parquet file, or a folder of them, with over `PIECE` rows, and so is to
    be read in chunks."""
    if not isinstance(source, str | os.PathLike) or not (parts := _parts(Path(source))):
        return False
    from pyarrow import parquet

    rows = 0
    for part in parts:
        if part.suffix.lower() == ".gz":  # which can only be read whole
            return False
        with blaming(part):
            rows += parquet.read_metadata(part).num_rows
    return rows > PIECE


def batches_by_piece(
    nodes: Any, path: Path, options: TableSettings, within: float | None, *, timed: bool
) -> Iterator[Batch]:
    """Yield batches of events from a table of `nodes` and then a large Parquet table of edges,
    which is read and sorted by time one chunk at a time. Times that look like step numbers are
    refused if one window of `within` seconds would hold them all."""
    doubts, first, last = list[str](), math.inf, -math.inf
    for table in _selected(path, options):
        *declared, edges = graph_tables(nodes, table, table.options, alone=True, timed=timed)
        for events in (*declared, edges):
            yield from events.batches()
        nodes, doubts = None, [*doubts, edges.doubt]
        first, last = min(first, edges.times.min()), max(last, edges.times.max())
        del table, edges, events  # so that two pieces are never held
    if all(doubts) and last - first < (within or 0):
        raise InputError(f"{path}: its times look like {doubts[0]}")


def _selected(path: Path, options: TableSettings) -> Iterator[Table]:
    """Yield a Parquet edge table in chunks, keeping the rows that meet the `where` filters. A value
    that a filter asks for need not be in every chunk, but must be in one."""
    unmet = {test for test in options.where if test.equal}
    plain, start, warned, found = options.model_copy(update={"where": []}), 0, set[str](), False
    for piece in _pieces(path):
        table = table_among({"": piece}, (EDGES,), plain, str(path))
        refuse_unknown_columns({table.name: table.header.names}, options)
        table, start = replace(table, lines=table.lines + start, _warned=warned), start + len(piece)
        unmet = {test for test in unmet if not table.meeting([test]).any()}
        if (kept := table.meeting(options.where)).any():
            found = True
            yield table.take(kept)
        del piece, table
    for test in sorted(unmet, key=str):
        raise InputError(f"{path}: --where: `{test.column}` is never {test.value!r}")
    if not found:
        raise InputError(f"{path}: no row meets --where {', '.join(map(str, options.where))}")


def _pieces(path: Path) -> Iterator[pa.Table]:
    """Yield a Parquet file or folder as Arrow tables of about `PIECE` rows, each with the columns
    and types of the whole."""
    from pyarrow import parquet

    empty = {}
    for part in _parts(path):
        with blaming(part):
            empty[part] = with_folders(parquet.read_schema(part).empty_table(), part, path)
    with blaming(path):
        blank, names = stacked(empty)
    held, rows = [blank], 0
    for part in empty:
        with (
            blaming(part),
            parquet.ParquetFile(part, buffer_size=1 << 20, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(max(1, PIECE // 16), use_threads=False):
                table = with_folders(pa.Table.from_batches([batch]), part, path)
                held.append(table.rename_columns(names[part]))
                if (rows := rows + len(batch)) >= PIECE:
                    yield pa.concat_tables(held, promote_options="permissive")
                    held, rows = [blank], 0
    if rows:
        with blaming(path):
            yield pa.concat_tables(held, promote_options="permissive")


def _parts(path: Path) -> list[Path]:
    return parts_of(path) or [path] * (
        path.suffix.lower() in (".parquet", ".pq") and path.is_file()
    )
