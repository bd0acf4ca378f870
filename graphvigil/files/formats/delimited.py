"""Delimited text: finds the header below any title or comments, and splits the rest in columns."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from graphvigil.files.formats.column import Column, column_of, joined, to_numpy
from graphvigil.files.formats.header import ALIASES, EDGES, ChosenNames, Header, Layouts, tidy_name
from graphvigil.files.formats.numerals import ADDRESS
from graphvigil.runtime.arrays import Array
from graphvigil.runtime.dates import is_date

_HEADER_WITHIN = 20
_SAMPLED = 1000
_COMMENT = ("#", "%")
_BLOCK = 2**23
"""The bytes of text that are parsed at a time, and so the most that a row may have."""


class SplitRows(NamedTuple):
    """A table's columns and line numbers, before blank rows and notes are left out."""

    columns: list[Column]
    lines: Array
    widths: dict[int, int]
    """By line, the number of cells in each row that has too few or too many."""


class SplitError(ValueError):
    """Delimited text cannot be split into rows, because of a fault on `line`."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class TableStart:
    """Where a table begins in delimited text: its header, its delimiter and its line."""

    header: Header
    delimiter: str
    line: int
    """The number of the last line before the table's rows."""


@dataclass
class Text:
    """Delimited text in UTF-8, whose header is still to be found."""

    data: bytes = field(repr=False)
    from_cells: bool = False
    """Whether the text was made from a workbook. If so, no stray delimiter has shifted its cells,
    and any beside the table are only remarks."""

    def __post_init__(self) -> None:
        with io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="") as file:
            self.top = list(islice(file, _SAMPLED))
        self._comments = next(
            (i for i, line in enumerate(self.top) if line.lstrip()[:1] not in ("", *_COMMENT)),
            len(self.top),
        )

    def start(self, layouts: Layouts, own: ChosenNames) -> TableStart | None:
        """Find the table's header line and delimiter: of the lines that have all the columns of one
        of `layouts`, the one with the most names. `own` gives the user's names for columns.

        The first such line may be only a title, such as `ID,R-17`. Without a header, the text may
        still be an edge list. Otherwise this returns None.
        """
        named = {role: name for role, name in own.items() if not name.isdecimal()}
        if start := self._headed(layouts, named):  # A row of numbers is no header of numbers.
            return replace(start, header=Header(start.header.names, own))
        return self._headless(layouts, own) or (
            self._headed(layouts, own) if own != named else None
        )

    def _headed(self, layouts: Layouts, own: ChosenNames) -> TableStart | None:
        for delimiters in [","] if self.from_cells else [",;\t|", " "]:
            if fitting := [s for s in self._starts(delimiters, own) if s.header.fits(layouts)]:
                return max(fitting, key=_fullness)
        return None

    @property
    def is_matrix(self) -> bool:
        """Whether the text is an adjacency matrix: a row and a column for each node."""
        rows = [re.split(r"\s*[,;\t|]\s*| +", line.strip("\r\n")) for line in self.top[:50]]
        names, firsts = rows[0][1:], [row[0] for row in rows[1:]]
        is_named = len(names) > 2 and names[:49] == firsts
        is_square = len(rows[0]) > 2 and min(len(rows[0]), _SAMPLED) == len(self.top)
        return is_named or (is_square and all({*row} <= {"0", "1"} for row in rows))

    def _starts(self, delimiters: str, own: ChosenNames) -> Iterator[TableStart]:
        lines = self.top[: self._comments + _HEADER_WITHIN]
        for at, line in enumerate(lines):
            line = re.sub(r"^(#fields\t|[#%] )", "", line)  # Zeek's header, or one in a comment
            if delimiters == " ":  # Any title has spaces, but hardly as many as a row.
                below = lines[max(at + 1, self._comments) :][:1]
                if [len(line.split())] == [len(row.split()) for row in below]:
                    yield TableStart(Header(list(map(tidy_name, line.split())), own), " ", at + 1)
                continue
            for delimiter in [d for d in delimiters if d in line] or delimiters[0]:
                reader = _reader([line, *lines[at + 1 :]], delimiter)
                with suppress(csv.Error):
                    header = Header(list(map(tidy_name, next(reader, []))), own)
                    last = max(at + reader.line_num, self._comments if line != lines[at] else 0)
                    yield TableStart(header, delimiter, last)

    def _headless(self, layouts: Layouts, own: ChosenNames) -> TableStart | None:
        """Read the text as a table with no header, whose columns are named by their numbers. One
        that is plainly an edge list gets `source` and `target` without any option."""
        lines = [line for line in self.top[self._comments :] if line.strip()[:1] not in "#%"]
        delimiter = next((d for d in ",;\t|" if lines and d in lines[0].strip()), " ")
        if delimiter == "\t" and not all("\t" in line for line in lines):
            delimiter = " "
        try:
            rows = [line.split() for line in lines]
            rows = rows if delimiter == " " else list(_reader(lines, delimiter))
        except csv.Error:
            return None
        if not rows or self.is_matrix:
            return None
        names = [str(number) for number in range(1, len(rows[0]) + 1)]
        if not Header(names, own).fits(layouts):
            if EDGES not in layouts or not _is_edge_list(rows, alone=len(layouts) == 1):
                return None
            names[:2] = EDGES
            is_konect = re.match(r"%\s*a?sym\b", self.top[0])
            if is_konect:
                names[2:] = ["weight", "time"][: len(names) - 2]
            elif len(names) > 2 and _is_time(rows[0][-1].strip()):
                names[-1] = "time"
        return TableStart(Header(names, own), delimiter, self._comments)

    @property
    def _declared(self) -> dict[str, list[str]]:
        """What the header of a Zeek log declares, by key such as `#types`. Empty for other text."""
        rows = (line.rstrip().split("\t") for line in self.top[: self._comments])
        declared = {key: values for key, *values in rows}
        return declared if "#fields" in declared else {}

    def split(self, start: TableStart) -> SplitRows:
        """Split the lines below the header into columns. This frees the text, so call it only
        once."""
        data, self.data, delimiter = self.data, b"", start.delimiter
        skipped = sum(len(line.encode()) for line in self.top[: start.line])
        zeek = self._declared
        quoted = not zeek and data.find(b'"', skipped) >= 0
        if delimiter == " " or (quoted and b' "' in data):
            data, skipped = _without_padding(data[skipped:], delimiter), 0
        names = start.header.names
        needed = max(at for at, name in enumerate(names, 1) if name)
        ragged = _Ragged(delimiter, len(names), needed)
        try:
            cells = _parsed(pa.py_buffer(data)[skipped:], delimiter, len(names), quoted, ragged)
        except pa.ArrowInvalid:
            raise SplitError(start.line + 1, "a quote below here is never closed") from None
        del data
        cells, records = ragged.put_back(cells)
        lines = records + start.line
        widths = ragged.widths
        columns = []
        for name in names:
            column = Column(name, cells.pop(0))
            if quoted and column.contains("\n").any():
                lines += _breaks(
                    column.cells, records + start.line, delimiter, needed, self.from_cells
                )
            columns.append(column.stripped())
        for at, column in enumerate(columns[needed:] * (not self.from_cells), needed + 1):
            widths |= dict.fromkeys(records[~column.empty][:1].tolist(), at)
        places = np.searchsorted(records, list(widths))
        if zeek:
            unset = (*zeek.get("#unset_field", ["-"]), *zeek.get("#empty_field", ["(empty)"]))
            columns = [c.replaced(f"^({'|'.join(map(re.escape, unset))})$", "") for c in columns]
            for at, kind in enumerate(zeek.get("#types", [])[: len(columns)]):
                if kind == "bool":
                    columns[at] = columns[at].replaced("^T$", "true").replaced("^F$", "false")
        widths = dict(zip(lines[places].tolist(), widths.values(), strict=True))
        return SplitRows(columns[:needed], lines, widths)


class _Ragged:
    """Arrow's handler for rows with the wrong number of cells, which keeps them to be put back."""

    def __init__(self, delimiter: str, width: int, needed: int) -> None:
        self._delimiter, self._width, self._needed = delimiter, width, needed
        self._left_out: list[int] = []
        self._rows: dict[int, list[str]] = {}
        self.widths: dict[int, int] = {}

    def __call__(self, row: Any) -> str:
        self._left_out.append(row.number)
        if not row.text.lstrip().startswith(_COMMENT) and len(self.widths) < _SAMPLED:
            try:
                cells: list[str] = next(_reader([row.text], self._delimiter), [])
            except csv.Error:
                cells = [row.text]
            if len(cells) < self._needed or any(map(str.strip, cells[self._needed :])):
                self.widths[row.number] = len(cells)
            self._rows[row.number] = (cells + [""] * self._width)[: self._width]
        return "skip"

    def put_back(self, cells: list[Any]) -> tuple[list[Any], Array]:
        """Reinsert into the parsed columns the rows that had too few or too many cells. Also return
        each row's number from 1."""
        numbers = np.arange(1, len(cells[0]) + len(self._left_out) + 1)
        if self._left_out:
            numbers = np.delete(numbers, np.array(self._left_out) - 1)
        if not self._rows:
            return cells, numbers
        numbers = np.r_[numbers, list(self._rows)]
        order = np.argsort(numbers, kind="stable")
        added = zip(cells, zip(*self._rows.values(), strict=True), strict=True)
        whole = (joined("", [Column("", old), column_of("", new)]) for old, new in added)
        return [column.take(order).cells for column in whole], numbers[order]


def _parsed(data: Any, delimiter: str, width: int, quoted: bool, ragged: _Ragged) -> list[Any]:
    if not data.size:
        return [column_of("", []).cells] * width
    names = [str(at) for at in range(width)]
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=ragged,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return list(table.columns)


def _breaks(cells: Any, lines: Array, delimiter: str, needed: int, from_cells: bool) -> Array:
    """Count, for each row, the line breaks inside the column's quoted cells above it."""
    breaks = to_numpy(pc.count_substring(cells, "\n"))
    if needed > 1 and not from_cells:
        rows = (breaks > 0) & (to_numpy(pc.count_substring(cells, delimiter)) >= needed - 1)
        if rows.any():
            raise SplitError(lines[rows.argmax()], "a quote that opens here swallows whole rows")
    return np.asarray(np.cumsum(breaks) - breaks)


def _without_padding(data: bytes, delimiter: str) -> bytes:
    """Remove spaces that pad cells, which Arrow would take for delimiters or let hide a quote."""
    if delimiter != " ":
        cell = rb'(?<![^\r\n%s]) *("(?:[^"]++|"")*+")' % re.escape(delimiter.encode())
        return re.sub(cell, rb"\1", data)
    if any(odd in data for odd in (b"\t", b"  ", b" \n", b" \r", b"\n ")) or data[:1] == b" ":
        return b"\n".join(b" ".join(line.split()) for line in data.splitlines())
    return data


def _reader(lines: Sequence[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _fullness(start: TableStart) -> tuple[int, int]:
    header = start.header
    return sum(map(bool, header.names)), len({*map(header.place, ALIASES)} - {None})


def _is_edge_list(rows: list[list[str]], *, alone: bool) -> bool:
    """Whether rows without a known header are edges, the first row included.

    `alone` says that the file was given as edges, and need not be told from other tables.
    """
    if not 2 <= len(rows[0]) <= 4 + 4 * alone:
        return False
    sources, targets = ([row[end].strip() for row in rows if row[1:]] for end in (0, 1))
    first = sources[0], targets[0]
    numbered = all(re.fullmatch(rf"\d+|{ADDRESS}", end) for end in first)
    recurs = not {*first}.isdisjoint(sources[1:] + targets[1:])
    return (numbered or recurs) and (alone or not {*sources}.isdisjoint(targets))


def _is_time(text: str) -> bool:
    return bool(re.fullmatch(r"([5-9]|[12]\d)\d{8}(\.\d+)?", text)) or is_date(text)
