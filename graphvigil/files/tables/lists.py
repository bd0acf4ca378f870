"""Reads a watch list from a file that has an entry a line, or from one column of a table."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from graphvigil.files.formats.delimited import TableStart, Text
from graphvigil.files.formats.frames import as_text
from graphvigil.files.formats.header import NODES, Header
from graphvigil.files.formats.sheets import sheets_in
from graphvigil.scoring.patterns.lists import WatchList
from graphvigil.stream.errors import InputError

log = logging.getLogger(__name__)

_REMARK = re.compile(r"\s+#(\s.*)?$")


def read_list(path: Path, column: str | None = None) -> WatchList:
    """Read a watch list from a file: the entries under the header `column`, or else `id`, or else
    in the first column."""
    sheet = next(iter(sheets_in(path).values()))
    try:
        cells = _cells(path, sheet, column) if isinstance(sheet, Text) else _column(sheet, column)
        entries = (_REMARK.sub("", cell) if "#" in cell else cell for cell in cells)
        return WatchList.of(filter(None, map(str.strip, entries)))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _place(names: list[str], column: str | None) -> int | None:
    return Header(names, {}).named(column or "id")


def _column(table: Any, column: str | None) -> Iterator[str]:
    """Yield the cells of one column of an Arrow table."""
    if (place := _place(table.column_names, column)) is None and column:
        raise ValueError(f"it has no column `{column}`")
    return map(as_text, table.column(place or 0).drop_null().to_pylist())


def _cells(path: Path, text: Text, column: str | None) -> Iterator[str]:
    """Yield the cells of one column of delimited text, leaving out comments."""
    start = text.start([NODES], {"id": column or "id"})
    place = _place(start.header.names, column) if start else None
    if start and place is not None and (column or _is_plainly_a_header(text, start)):
        delimiter, skipped = start.delimiter, start.line
    elif column:
        raise ValueError(f"it has no column `{column}`")
    else:
        delimiter, skipped, place = _delimiter(path, text), 0, 0
        if delimiter != "\0":
            log.warning("%s has no column `id`, so the list is its first column.", path)
    lines = islice(io.TextIOWrapper(io.BytesIO(text.data), "utf-8", newline=""), skipped, None)
    rows = csv.reader(map(_uncommented, lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            if place < len(row):
                if "\n" in row[place]:
                    raise csv.Error("a quote before here is never closed")
                yield row[place]
            elif "".join(row).strip():
                raise csv.Error("it has too few cells")
    except csv.Error as error:
        raise ValueError(f"line {skipped + rows.line_num}: {error}") from None


def _uncommented(line: str) -> str:
    return "" if line[0] == "#" and line[1:2] in "# \t\r\n" else line


def _is_plainly_a_header(text: Text, start: TableStart) -> bool:
    """Whether the line with `id` at `start` of a watch-list file is a header, and not an entry or a
    comment: it is the first line, or is split into columns as the lines below it are."""
    below = "".join(text.top[start.line :][:20]).strip() or start.delimiter
    parted = len(start.header.names) > 1 and start.delimiter in below
    return start.delimiter != " " and (parted or (start.line == 1 and len(start.header.names) == 1))


def _delimiter(path: Path, text: Text) -> str:
    """Return the sign that parts most lines, or NUL if none does. Outside a CSV file a comma is
    part of the entry, as in `Smith, Ann`."""
    lines = [line for line in text.top if line.strip() and not line.startswith("#")]
    signs = "\t;," if text.from_cells or ".csv" in path.name.lower() else "\t;"
    shares = {sign: sum(sign in line for line in lines) for sign in signs}
    best = max(shares, key=shares.__getitem__)
    return best if 2 * shares[best] > len(lines) else "\0"
