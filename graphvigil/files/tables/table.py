"""The one table that files, data frames and graphs all become. Its errors name the row."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphvigil.files.formats.amounts import decimal_marks, undressed
from graphvigil.files.formats.column import MISSING, Coded, Column, joined
from graphvigil.files.formats.header import EDGES, Header, key_of
from graphvigil.files.formats.messages import advice, listed, option
from graphvigil.files.formats.numerals import TWO_WAYS
from graphvigil.files.tables.ids import DRESSED, twins_among
from graphvigil.runtime.arrays import Array, Mask
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.checks import MAX_ID_LENGTH, NO_ID
from graphvigil.stream.settings.tables import RowFilter, TableSettings

log = logging.getLogger(__name__)

TOTALS = (
    r"(?i)((grand |sub)?total(s|e|es|t| general| g.n.ral| geral)?|sum|summe|(ins)?gesamt|zusammen"
    r"|totaal|ensemble|razem|og.łem|celkem|i alt|yhteens.|toplam|итого|всего|合計|合计|総数|总计):?"
)
"""A pattern for what people call a row or a column that adds up the others."""
DEFAULTS = TableSettings()
_COMPARED = 100_000
_OF_GRAPH = {"id": "id", "node": "id", "source": "source", "target": "target"}
"""The columns that hold a graph's ids. No attribute and no option can take over these roles."""
_ROUNDED_ID = r"\d([.,]\d+[eE]\+\d+|e\+\d\d)"


@dataclass(frozen=True, eq=False)
class Table:
    """An input table: named columns of equal length, and each row's line for error messages.
    Indexing it by a role, such as `source` or `time`, gives the column that serves as that."""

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
        """The table's `Header`, which has the columns' names and finds the column for a role such
        as `source` or `time`."""
        own = dict[str, str](self.options.columns.items()) | (_OF_GRAPH if self.of_graph else {})
        return Header([column.name for column in self.columns], own)

    def has(self, *roles: str) -> bool:
        """Whether the table has a column that serves as each of `roles`, such as `source` or
        `time`."""
        return self.header.fits([roles])

    def get(self, role: str) -> Column | None:
        """Return the column that serves as `role`, such as `source` or `time`, by the user's choice
        or a usual name. Return None if there is none."""
        return None if (at := self.header.place(role)) is None else self.columns[at]

    def __getitem__(self, role: str) -> Column:
        if (column := self.get(role)) is None:
            roles = EDGES if role in EDGES else [role]
            raise self.error(f"it has no `{role}`. {advice([roles], self.header.names)}")
        return column

    def named(self, name: str) -> Column | None:
        """Return the column with this name, in upper or lower case, or None."""
        return None if (at := self.header.named(name)) is None else self.columns[at]

    def others(self, *read: Column | None) -> list[Column]:
        """Return all the table's columns except the given ones."""
        names = {column.name for column in read if column is not None}
        return [column for column in self.columns if column.name not in names]

    def with_roles(self, **names: str | None) -> "Table":
        """Return a copy of the table in which chosen columns serve as `source`, `time` and so on,
        as with `--column ROLE=NAME`. For example, pass `time="date"`; `time=None` undoes that
        choice."""
        return replace(self, options=with_roles(self.options, **names))

    def with_column(self, new: Column) -> "Table":
        """Return the table with a new column in place of the one of that name."""
        return replace(self, columns=[new if c.name == new.name else c for c in self.columns])

    def take(self, rows: Array) -> "Table":
        """Return a table of only some rows, given by their indices or by a mask."""
        if rows.dtype == bool:
            return self if rows.all() else self.take(np.flatnonzero(rows))
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])

    def selected(self) -> "Table":
        """Return the table filtered by its `--where` options. Raise `InputError` if one asks for a
        value that its column never has, or no row is left."""
        for test in self.options.where:
            column = self.named(test.column)
            if test.equal and column is not None and test.value not in column.coded.names:
                said = f"is never {test.value!r}; it is {listed(column.coded.names)}"
                raise self.error(f"--where: `{column.name}` {said}")
        if not (kept := self.meeting(self.options.where)).any() and len(self):
            raise self.error(f"no row meets --where {', '.join(map(str, self.options.where))}")
        return self.take(kept)

    def meeting(self, where: Sequence[RowFilter]) -> Mask:
        """Return a mask of the rows that pass the `where` filters, ignoring those on columns that
        the table lacks. Several values for one column are alternatives."""
        kept = np.ones(len(self), bool)
        for column in self.columns:
            if tests := [test for test in where if self.named(test.column) is column]:
                codes, names = column.coded
                wanted, barred = ({t.value for t in tests if t.equal == e} for e in (True, False))
                passing = [name not in barred and (name in wanted or not wanted) for name in names]
                kept &= np.array(passing, bool)[codes]
        return kept

    def error(self, cause: object, row: int | None = None) -> InputError:
        """Build an `InputError` that names the table, and the row if one is given."""
        return InputError(f"{self.name if row is None else self.place(row)}: {cause}")

    def place(self, row: int) -> str:
        """Say where a row is, for a message, as in `cases.csv, line 7`."""
        if self.of_graph:
            ids = (column.at(row) for column in self.columns[: 1 + self.has(*EDGES)])
            return f"{self.name}, at {' to '.join(map(repr, ids))}"
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def refuse(self, faulty: Mask, cause: str | Callable[[int], str]) -> None:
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
                    remedy = f", or give {option('where', f'{column.name}!={last[at]}')}"
                    remedy *= not self.header.names_outright("id")  # It chooses no nodes.
                    cause = f"the last row looks like a sum of the others; delete it{remedy}"
                    raise self.error(cause, len(self) - 1)

    def ids(self, *roles: str, gaps: bool = False) -> Coded:
        """Read and check the node ids in the columns of these roles, joined end to end. With
        `gaps`, a cell that holds no id is not refused."""
        columns = [self[role] for role in roles]
        codes, distinct = (joined("", columns) if columns[1:] else columns[0]).encoded
        absent = np.zeros(len(distinct), bool) if gaps else self.no_ids(distinct)
        rounded, long = distinct.matches(_ROUNDED_ID), distinct.lengths > MAX_ID_LENGTH
        if (faulty := absent | rounded | long).any():
            which, row = divmod(at := int(faulty[codes].argmax()), len(self))
            name, text = columns[which].name, columns[which].at(row)
            if long[codes[at]]:
                raise self.error(f"`{name}` has over {MAX_ID_LENGTH} characters", row)
            if rounded[codes[at]]:
                raise self.error(f"the id {text!r} was rounded as a number; save ids as text", row)
            remedy = f"{option('where', f'{name}!={text}')} reads the other rows"
            remedy = "fill it in, or delete the row" if roles != ("node",) else remedy
            shown = repr(text) if text else "empty"
            raise self.error(f"`{name}` is {shown}, but must name a node; {remedy}", row)
        names = distinct.texts.to_pylist()
        dressed = np.flatnonzero(distinct.matches(DRESSED))[:_COMPARED].tolist()
        doubt = twins_among(names, [names[at] for at in dressed])
        if doubt and not (gaps and "" in names):  # then they are read again, without the gaps
            self.warn(doubt)
        return Coded(codes, names)

    def no_ids(self, column: Column) -> Mask:
        """Return a mask of the column's cells that hold no node id, such as `-`. In a table made
        from a graph, only empty cells do."""
        codes = {*NO_ID, *(code for code in self.options.missing if not code.isdecimal())}
        return column.empty if self.of_graph else column.matches("|".join(map(re.escape, codes)))

    def numbers(self, column: Column, gaps: str | None = MISSING) -> Array:
        """Read a column that must be numbers. Cells that match the pattern `gaps` become NaN."""
        numbers = self.read_numbers(column)
        faulty = np.isnan(numbers) | column.is_moment
        if gaps is not None:
            faulty &= ~column.among(faulty, gaps)
        self.refuse(faulty, lambda row: self.not_a_number(column, row))
        return numbers

    def not_a_number(self, column: Column, row: int) -> str:
        """Return the error message for a cell that should be a number but is not."""
        text = column.at(row)[:40]
        remedy = f"; if it means no value, give {option('missing', text)}"
        remedy *= not re.fullmatch(MISSING, text)
        return f"`{column.name}` is {text!r}, which is not a plain number like 1234.5{remedy}"

    def read_numbers(self, column: Column) -> Array:
        """Return a column's numbers, with NaN for its other cells. Refuse two currencies, and a
        number such as 1,234 if nothing shows whether its mark is for decimals or thousands."""
        numbers = column.numbers()
        if not column.is_text:
            return numbers
        is_whole = column in map(self.get, ("count", "controls", "denominator", "population"))
        currencies: list[str] = []
        if not is_whole and (gaps := np.isnan(numbers) & ~column.empty).any():
            plain, currencies = undressed(column, gaps)
            if len(currencies) > 1:
                cause = f"`{column.name}` has amounts in {listed(currencies)}; convert them to one"
                self.refuse(column.contains(currencies[1]), cause)
            column, numbers = plain, numbers if plain is column else plain.numbers()
        decimal = self._decimal_of(column)
        for mark in {".", ","} - {decimal}:
            if (two_ways := column.among(column.contains(mark), TWO_WAYS)).any():
                is_usual = mark == ("," if self.delimiter == ";" else ".")
                is_doubtful = is_whole or currencies or "," in self._marks  # as €1.200 is
                if is_usual and mark == "." and not (decimal or is_doubtful):
                    continue
                among_whole = is_whole and not is_usual and not self._marks
                among_whole = among_whole and bool(column.matches(r"\d{1,3}").any())
                if not (decimal or among_whole):
                    text = column.at(row := int(two_ways.argmax()))
                    cause = f"`{column.name}` is {text!r}, where {mark!r} could mark decimals or"
                    raise self.error(f"{cause} thousands; give --decimal . or --decimal ,", row)
                numbers[two_ways] = np.round(numbers[two_ways] * 1000)
        return numbers

    def _decimal_of(self, column: Column) -> str | None:
        """Return a column's decimal mark: the one that it shows, the option's, or the table's."""
        if len(own := decimal_marks([column])) == 1:
            return own.pop()
        if self.options.decimal or not (column.contains(".") | column.contains(",")).any():
            return self.options.decimal
        # Beside other delimiters, a cell such as 1,2 may well be a list.
        usable = self._marks <= {"."} or (self._marks == {","} and self.delimiter == ";")
        return min(self._marks, default=None) if usable else None

    @cached_property
    def _marks(self) -> set[str]:
        return decimal_marks(self.columns)


def with_roles(options: TableSettings, **names: str | None) -> TableSettings:
    """Return table-reading options in which each named column serves as its keyword's role, as with
    `--column ROLE=NAME`. None removes such a choice."""
    columns = dict[str, str | None](options.columns.items()) | names
    return options.model_copy(update={"columns": {r: name for r, name in columns.items() if name}})


def refuse_unknown_columns(headers: Mapping[str, Sequence[str]], options: TableSettings) -> None:
    """Refuse a `where` or `strata` that names a column which none of the tables' `headers` has."""
    names = list(dict.fromkeys(name for header in headers.values() for name in header))
    given = [("where", test.column) for test in options.where]
    for key, name in [*given, *(("strata", name) for name in options.strata)]:
        if key_of(name) not in map(key_of, names):
            raise InputError(
                f"{', '.join(headers)}: --{key}: no column `{name}` is among {listed(names, 20)}"
            )
