"""The one table that files, data frames and graphs all become. Its errors name the row."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphvigil.files.formats import numerals
from graphvigil.files.formats.column import MISSING, Coded, Column, joined
from graphvigil.files.formats.delimited import SplitError, SplitRows, TableStart, Text
from graphvigil.files.formats.frames import INDEX, OF_GRAPH, columns_of
from graphvigil.files.formats.header import COUNTS, EDGES, Header, Layouts, key_of
from graphvigil.files.formats.sheets import Sheets, not_read, sheets_of
from graphvigil.files.tables.ids import DRESSED, twins_among
from graphvigil.runtime.kernels import Array
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.checks import MAX_ID_LENGTH
from graphvigil.stream.settings.tables import Condition, TableSettings

log = logging.getLogger(__name__)

TOTALS = r"(?i)(totals?|grand total|sum):?"
"""A pattern for what people call a row or a column that adds up the others."""
DEFAULTS = TableSettings()
_SAMPLED, _MARKED = 10_000, 200
"""A decimal mark is judged by so many rows, and in each column by so many cells that have it."""
_COMPARED = 100_000
_OF_GRAPH = {"id": "id", "node": "id", "source": "source", "target": "target"}
"""The columns that hold a graph's ids. No attribute and no option can take over these roles."""
_ROUNDED_ID = r"\d([.,]\d+[eE]\+\d+|e\+\d\d)"


class LayoutError(InputError):
    """The source is not the kind of table that was looked for."""


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. A role, such as `source`, stands for its column."""

    name: str
    """The name of the table's file or argument, for messages."""
    columns: list[Column]
    lines: Array
    """Each row's line in a file, or its place from 0 in a frame."""
    options: TableSettings = DEFAULTS
    unit: str = "line"
    delimiter: str = ","
    of_graph: bool = False
    is_wide: bool = False
    """Whether the table was converted from wide form, so that one line gave many rows."""
    _warned: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def header(self) -> Header:
        """The columns' names, and their roles."""
        own = dict[str, str](self.options.columns.items()) | (_OF_GRAPH if self.of_graph else {})
        return Header([column.name for column in self.columns], own)

    def has(self, *roles: str) -> bool:
        """Whether there is a column for each role."""
        return self.header.fits([roles])

    def get(self, role: str) -> Column | None:
        """Return the column that has a role, or None."""
        return None if (at := self.header.place(role)) is None else self.columns[at]

    def __getitem__(self, role: str) -> Column:
        if (column := self.get(role)) is None:
            raise self.error(f"it has no `{role}`. {advice([[role]], self.header.names)}")
        return column

    def named(self, name: str) -> Column | None:
        """Return the column with this name, in upper or lower case, or None."""
        return None if (at := self.header.named(name)) is None else self.columns[at]

    def others(self, *read: Column | None) -> list[Column]:
        """Return all the table's columns except the given ones."""
        names = {column.name for column in read if column is not None}
        return [column for column in self.columns if column.name not in names]

    def take(self, rows: Array) -> "Table":
        """Return a table of only some rows, given by their indices or by a mask."""
        if rows.dtype == bool:
            return self if rows.all() else self.take(np.flatnonzero(rows))
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])

    def selected(self) -> "Table":
        """Return a table of the rows that meet the `where` conditions on its own columns.

        Several values for one column are alternatives.
        """
        kept = np.ones(len(self), bool)
        for column in self.columns:
            if tests := [test for test in self.options.where if self.named(test.column) is column]:
                kept &= self._passing(column, tests)
        if len(self) and not kept.any():
            raise self.error(f"no row meets --where {', '.join(map(str, self.options.where))}")
        return self.take(kept)

    def _passing(self, column: Column, tests: Sequence[Condition]) -> Array:
        codes, names = column.coded
        wanted, barred = ({t.value for t in tests if t.equal == kind} for kind in (True, False))
        if absent := wanted - set(names):
            raise self.error(
                f"--where: `{column.name}` is never {min(absent)!r}; it is {listed(names)}"
            )
        passing = [name not in barred and (name in wanted or not wanted) for name in names]
        return np.asarray(np.array(passing, bool)[codes])

    def error(self, cause: object, row: int | None = None) -> InputError:
        """Build an `InputError` that names the table, and the row if one is given."""
        return InputError(f"{self.name if row is None else self.place(row)}: {cause}")

    def place(self, row: int) -> str:
        """Say where a row is, for a message, as in `cases.csv, line 7`."""
        if self.of_graph:
            ids = (column.at(row) for column in self.columns[: 1 + self.has(*EDGES)])
            return f"{self.name}, at {' to '.join(map(repr, ids))}"
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def refuse(self, faulty: Array, cause: str | Callable[[int], str]) -> None:
        """Raise an error for the first row where `faulty` is true."""
        if faulty.any():
            row = int(faulty.argmax())
            raise self.error(cause if isinstance(cause, str) else cause(row), row)

    def warn(self, doubt: str) -> None:
        """Log a warning that names the table, unless the same one has been logged already."""
        if doubt not in self._warned:
            self._warned.add(doubt)
            log.warning("%s: %s", self.name, doubt)

    def refuse_a_last_row_of_sums(self) -> None:
        """Refuse a table that ends in a row such as `Total`, which would be read as one more
        node."""
        last = [column.at(len(self) - 1) for column in self.columns] if len(self) else []
        first = next((at for at, text in enumerate(last) if text), None)
        for at in {first, self.header.place("node")} if last and not self.of_graph else ():
            if at is not None and re.fullmatch(TOTALS, last[at]):
                column = self.columns[at]
                if column.matches(TOTALS).sum() == 1:
                    cause = "the last row looks like a sum of the others; delete it, or move it up"
                    raise self.error(cause, len(self) - 1)

    def ids(self, *roles: str) -> Coded:
        """Read and check the node ids in the columns of these roles, joined end to end."""
        columns = [self[role] for role in roles]
        codes, distinct = joined("", columns).encoded()
        faults = {
            "`{column}` is empty, but must name a node; {remedy}": distinct.empty,
            "the id {id!r} was rounded as a number; save ids as text": distinct.matches(
                _ROUNDED_ID
            ),
            f"`{{column}}` has over {MAX_ID_LENGTH} characters": distinct.lengths > MAX_ID_LENGTH,
        }
        for cause, faulty in faults.items():
            if faulty.any():
                which, row = divmod(int(faulty[codes].argmax()), len(self))
                name = columns[which].name
                remedy = f"{option('where', f'{name}!=')} reads the other rows"
                remedy = "fill it in, or delete the row" if roles != ("node",) else remedy
                said = cause.format(column=name, id=columns[which].at(row), remedy=remedy)
                raise self.error(said, row)
        names = distinct.texts.to_pylist()
        dressed = np.flatnonzero(distinct.matches(DRESSED))[:_COMPARED].tolist()
        if doubt := twins_among(names, [names[at] for at in dressed]):
            self.warn(doubt)
        return Coded(codes, names)

    def numbers(self, column: Column, gaps: str | None = MISSING) -> Array:
        """Read a column that must be numbers. Cells that match the pattern `gaps` become NaN."""
        numbers, unclear = self.read_numbers(column)
        self.refuse(unclear, lambda row: self.unclear(column, row))
        faulty = np.isnan(numbers) | column.is_moment
        if gaps is not None:
            faulty &= ~column.among(faulty, gaps)
        self.refuse(faulty, lambda row: self.not_a_number(column, row))
        return numbers

    def not_a_number(self, column: Column, row: int) -> str:
        """Word the error for a cell that should be a number."""
        return (
            f"`{column.name}` is {column.at(row)[:40]!r}, which is not a plain number like 1234.5"
        )

    def unclear(self, column: Column, row: int) -> str:
        """Word the error for a number such as 1,234, whose mark could be for decimals or
        thousands."""
        text = column.at(row)
        return (
            f"`{column.name}` is {text!r}, where {text[-4]!r} could mark decimals or thousands; "
            "save it without thousands separators"
        )

    def read_numbers(self, column: Column) -> tuple[Array, Array]:
        """Return a column's numbers, with NaN for its other cells, and a mask of the unclear ones.

        Numbers such as 1,234 and 1.234 are unclear unless the table shows what their mark stands
        for.
        """
        numbers, unclear = column.numbers(), np.zeros(len(column), bool)
        for mark in ".," if column.is_text else ():
            if not self._is_decimal(mark, column):
                two_ways = column.among(column.contains(mark), numerals.TWO_WAYS)
                if two_ways.any() and self._marks_thousands(mark, column):
                    numbers[two_ways] = np.round(numbers[two_ways] * 1000)
                else:
                    unclear |= two_ways
        return numbers, unclear

    def _is_decimal(self, mark: str, column: Column) -> bool:
        shown, semicolons = self._decimal_columns, self.delimiter == ";"
        if column.name in shown[mark] or mark == ",":
            return column.name in shown[mark] or semicolons
        return not shown[","] and (bool(shown["."]) or not semicolons)

    def _marks_thousands(self, mark: str, column: Column) -> bool:
        """Whether a point or comma in a column separates thousands.

        It does if the table's decimal mark is the other one, or if the column counts whole people
        and also has numbers below 1,000.
        """
        shown, other = self._decimal_columns, ".,"[mark == "."]
        if shown[mark] or self.delimiter != {",": ",", ".": ";"}[mark]:
            return False
        is_whole = column in map(self.get, ("count", "denominator", "population"))
        plainly = rf"\d{{1,3}}([{mark}]\d{{3}}){{2,}}.*|.*\d[{mark}]\d{{3}}[{other}]\d+"
        return bool(shown[other] or column.matches(plainly + r"|\d{1,3}" * is_whole).any())

    @cached_property
    def _decimal_columns(self) -> dict[str, set[str]]:
        """For the point and the comma, the columns that show it to be a decimal mark."""
        shown: dict[str, set[str]] = {".": set(), ",": set()}
        for column in (column for column in self.columns if column.is_text):
            top = Column(column.name, column.cells.slice(0, _SAMPLED))
            for mark, other, spelling in (
                (".", ",", numerals.PLAIN),
                (",", ".", numerals.DECIMAL_COMMA),
            ):
                marked = top.take(np.flatnonzero(top.contains(mark))[:_MARKED])
                after_groups = rf"|[+-]?\d{{1,3}}([{other}]\d{{3}})+[{mark}]\d{{1,2}}"
                if (
                    len(marked)
                    and marked.among(
                        ~marked.matches(numerals.TWO_WAYS), spelling + after_groups
                    ).any()
                ):
                    shown[mark].add(column.name)
        return shown


def read_table(
    source: Any, *layouts: Collection[str], options: TableSettings = DEFAULTS, name: str = ""
) -> Table:
    """Read from a file, data frame or graph the table that has all the roles of one of `layouts`.

    `name` is what messages call a source that is no file.
    """
    if isinstance(source, Table):
        return source
    name = name_of(source, name)
    return table_among(sheets_of(source, name), layouts, options, name)


def name_of(source: Any, name: str) -> str:
    """Return what messages call a source: its path, or else the argument `name`."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"`{name or 'table'}`"


def table_among(sheets: Sheets, layouts: Layouts, options: TableSettings, name: str) -> Table:
    """Build a table from the one sheet whose columns fit one of `layouts`."""
    found = {title: _header(sheet, layouts, options) for title, sheet in sheets.items()}
    fitting = {title: start for title, start in found.items() if start is not None}
    if len(fitting) > 1:
        example = f"{Path(name).name}#{next(iter(fitting))}"
        raise InputError(f"{name}: name one of the sheets {', '.join(fitting)}, as in {example}")
    if not fitting:
        raise _no_header(next(iter(sheets.values())), layouts, name)
    ((title, start),) = fitting.items()
    sheet = sheets[title]
    if isinstance(start, TableStart):
        try:
            rows = sheet.split(start)
        except SplitError as error:
            raise InputError(f"{name}, line {error.line}: {error}") from None
        table = Table(name, [], rows.lines, options, delimiter=start.delimiter)
    else:
        rows = SplitRows(start, np.arange(len(sheet)), {})
        of_graph = OF_GRAPH in (sheet.schema.metadata or ())
        table = Table(name, [], rows.lines, options, "row", of_graph=of_graph)
    table = replace(table, columns=[c.composed() for c in _named(rows.columns, options)])
    if len(set(names := table.header.names)) < len(names):
        raise table.error(f"two columns are named `{max(names, key=names.count)}`")
    return _without_asides(table, rows)


def _named(columns: list[Column], options: TableSettings) -> Iterator[Column]:
    """Yield the columns that have names, passing over one without, such as a row index.

    But words or dates beside counts or edges may tell rows apart, and go by the column's number.
    """
    is_long = Header([column.name for column in columns], options.columns).fits((EDGES, COUNTS))
    for number, column in enumerate(columns, 1):
        if column.name:
            yield column
        elif is_long and len(column) and not re.fullmatch(r"\d*", column.at(0)):
            yield replace(column, name=str(number))


def _header(
    sheet: Any, layouts: Layouts, options: TableSettings
) -> TableStart | list[Column] | None:
    """Return where a text's table starts, or an Arrow table's columns; None if no layout fits."""
    if isinstance(sheet, Text):
        return sheet.start(layouts, options.columns)
    columns = list(columns_of(sheet))
    fits = Header([column.name for column in columns], options.columns).fits(layouts)
    return columns if fits else None


def _without_asides(table: Table, rows: SplitRows) -> Table:
    """Drop a table's blank rows, comments, repeated headers, and notes that follow those."""
    filled = sum((~column.empty for column in table.columns), np.zeros(len(table), np.int32))
    aside, first = filled == 0, table.columns[0]
    if table.unit == "line":
        comments = first.among(first.starts_with("#") | first.starts_with("%"), r"(?s)[#%]( .*)?")
        if table.delimiter != " " and (full := comments & (filled == len(table.columns))).any():
            table.warn(f"passed over line {table.lines[full.argmax()]} as a comment.")
        aside |= comments
        again = first.starts_with(first.name) & (not first.name.isdecimal())
        for column in table.columns:
            again = column.among(again, re.escape(column.name))
        aside |= again
    after = (np.flatnonzero(aside) + 1).tolist() if len(table.columns) > 1 else ()
    for row in after:
        while row < len(table) and filled[row] == 1 and not aside[row]:
            if " " not in (words := "".join(column.at(row) for column in table.columns)):
                break
            table.warn(f"passed over the note {words[:40]!r} on {table.unit} {table.lines[row]}.")
            aside[row] = True
            row += 1
    ragged = np.zeros(len(table), bool)
    ragged[np.searchsorted(table.lines, list(rows.widths))] = True
    table.refuse(
        ragged & ~aside,
        lambda row: (
            f"it has {rows.widths[table.lines[row]]} cells, but the header has {len(rows.columns)}"
        ),
    )
    return table.take(~aside)


def _no_header(sheet: Any, layouts: Layouts, name: str) -> InputError:
    wanted = ", or ".join(" and ".join(f"`{role}`" for role in layout) for layout in layouts)
    if isinstance(sheet, Text):
        first = next((line.rstrip() for line in sheet.top if line.strip()), "")
        if not first:
            return LayoutError(f"{name}: it is empty")
        if sheet.is_matrix:
            return not_read(name, "an adjacency matrix")
        found = f"it starts {first[:200]!r}. {advice(layouts)}"
        found += ". Without a header, NAME is the column's number"
        name, has_index = f"{name}, line 1", bool(re.match(r'("")?[,;\t]', first))
    else:
        names = [column.name for column in columns_of(sheet)]
        found, has_index = advice(layouts, names), INDEX in sheet.column_names
    found += ". If an index without a name holds the ids or times, name it" * has_index
    return LayoutError(f"{name}: found no header with {wanted}; {found}")


def advice(layouts: Layouts, names: Sequence[str] = ()) -> str:
    """Word the advice on using `--column` to give columns the roles of one of `layouts`."""
    ways = (" ".join(f"--column {role}=NAME" for role in layout) for layout in layouts)
    has = f"Its columns are {listed([name for name in names if name], 20)}. " * any(names)
    return f"{has}For columns of other names, give {', or '.join(ways)}"


def option(name: str, value: str) -> str:
    """Write a command-line option with its value, quoted if a shell needs that."""
    plain = re.fullmatch(r"[\w@%+=:,./-]*(!=[\w@%+=:,./-]*)?", value)
    return f"--{name} {value if plain else repr(value)}"


def listed(texts: Sequence[str], most: int = 6) -> str:
    """Quote the first few texts for a message, and say how many more there are."""
    more = f" and {len(texts) - most:,} more" * (len(texts) > most)
    return ", ".join(repr(text[:40]) for text in texts[:most]) + more


def refuse_unknown_columns(headers: Mapping[str, Sequence[str]], options: TableSettings) -> None:
    """Refuse a `where` or `strata` that names a column which none of the tables' `headers` has."""
    names = list(dict.fromkeys(name for header in headers.values() for name in header))
    given = [("where", test.column) for test in options.where]
    for key, name in [*given, *(("strata", name) for name in options.strata)]:
        if key_of(name) not in map(key_of, names):
            raise InputError(
                f"{', '.join(headers)}: --{key}: no column `{name}` is among {listed(names, 20)}"
            )
