"""A delimited table, read row by row, whose errors name the line."""

import csv
import io
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from copy import copy
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

from graphvigil.files.dates import DateError, is_plain, plain_time, read_times
from graphvigil.files.header import Columns, Header, Layouts, find_header
from graphvigil.files.numerals import TWO_WAYS, number_in, shows_decimal
from graphvigil.files.sheets import has_sheets, sheets_in
from graphvigil.files.text import open_text
from graphvigil.stream.errors import InputError

log = logging.getLogger(__name__)

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "-", "?"])
TOTALS = frozenset(["total", "totals", "grand total", "sum"])
RENAME = "For a column of another name, give --column, as in --column source=src_ip"
_HEADER_WITHIN = 20
_SAMPLED = 10_000
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+\d+")
_NOT_SECONDS = {
    "years": r"(19|20)\d\d",
    "years and weeks or months": r"(19|20)\d\d[0-5]\d",
    "a spreadsheet's days": r"[345]\d{4}(\.\d+)?",
}

Row = list[str]


class LayoutError(InputError):
    """The file is not the kind of table that was looked for."""


class Table:
    """The header is a line that has all the columns of one of `layouts`.

    `columns` names the user's own column for a role. Of several sheets, exactly one must fit.
    """

    def __init__(
        self, path: Path, *layouts: Collection[str], columns: Columns | None = None
    ) -> None:
        self.path, self.columns = path, columns or {}
        sheets: Mapping[str, str | None] = sheets_in(path) if has_sheets(path) else {"": None}
        fitting: dict[str, Header] = {}
        for name, self._text in sheets.items():
            delimiters = ",;\t|" if self._text is None else ","
            if header := find_header(self._top(), delimiters, layouts, self.columns):
                fitting[name] = header
        name = next(iter(fitting or sheets))
        if len(fitting) > 1:
            raise InputError(
                f"{path}: name one of the sheets {', '.join(fitting)}, as in {path.name}#{name}"
            )
        self._text = sheets[name]
        if not fitting:
            raise self._no_header(layouts)
        self._header, self._warned = fitting[name], set[str]()
        self.line = self._header.line
        names = [name for name in self.header if name]
        if len(set(names)) < len(names):
            raise self.error(f"two columns are named `{max(names, key=names.count)}`")

    def _open(self) -> AbstractContextManager[IO[str]]:
        return open_text(self.path) if self._text is None else io.StringIO(self._text, newline="")

    def _top(self) -> list[str]:
        with self._open() as file:
            return list(islice(file, _HEADER_WITHIN))

    def _no_header(self, layouts: Layouts) -> LayoutError:
        wanted = ", or ".join(" and ".join(f"`{role}`" for role in layout) for layout in layouts)
        first = next((line.rstrip() for line in self._top() if line.strip()), "")
        found = f"it starts {first[:80]!r}. {RENAME}" if first else "it is empty"
        if re.match(r'(""|__index_level_0__)?[,;\t]|.*__index_level_0__$', first):
            found += ". If an index without a name holds the ids or times, name it"
        return LayoutError(f"{self.path}, line 1: found no header with {wanted}; {found}")

    @property
    def header(self) -> list[str]:
        return self._header.names

    def column(self, role: str) -> int | None:
        return self._header.column(role)

    def has(self, role: str) -> bool:
        return self.column(role) is not None

    def names_outright(self, role: str) -> bool:
        return self._header.names_outright(role)

    def cell(self, role: str) -> Callable[[Row], str]:
        """Reads that column of a row; as empty if there is no such column."""
        at = self.column(role)
        return (lambda row: "") if at is None else (lambda row: row[at])

    def ids(self, role: str) -> Callable[[Row], str]:
        """As `cell`, for a column of ids."""
        at = self.column(role) or 0

        def node(row: Row) -> str:
            if not (text := row[at]):
                raise self.error(f"`{self.header[at]}` is empty, but must name a node")
            if "+" in text and _ROUNDED_ID.fullmatch(text):
                raise self.error(f"the id {text!r} was rounded as a number; save ids as text")
            return text

        return node

    def rows(self) -> Iterator[Row]:
        """Stripped cells, as many as the header has. Blank rows and notes are passed over."""
        header, delimiter, skipped = self.header, self._header.delimiter, self._header.line
        width, last, apart = len(header), [""], False
        needed = max(i for i, name in enumerate(header, 1) if name)
        # No slip can shift a sheet's cells, so any beside its table are only remarks.
        typed, kept = (True, None) if self._text is None else (False, needed)
        with self._open() as file:
            lines = islice(file, skipped, None)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            try:
                for cells in reader:
                    self.line, row = skipped + reader.line_num, [c.strip() for c in cells[:kept]]
                    if not any(row) or row == header[:kept] or (apart and self._is_note(row)):
                        apart = True
                        continue
                    if len(row) < needed or any(row[needed:]):
                        raise self.error(f"it has {len(row)} cells, but the header has {needed}")
                    if typed and any(
                        "\n" in c and c.count(delimiter) >= needed - 1 > 0 for c in row
                    ):
                        raise self.error("a quote that opens on or before it swallows whole rows")
                    last, apart = row if len(row) == width else (row + [""] * width)[:width], False
                    yield last
            except csv.Error as error:
                self.line = skipped + reader.line_num
                raise self.error(str(error)) from None
        keys = (next(filter(None, last)), self.cell("node")(last)) if any(last) else ()
        if any(key.lower().rstrip(":") in TOTALS for key in keys):
            raise self.error(
                "the last row looks like a sum of the others; delete it, or move it up"
            )

    def _is_note(self, row: Row) -> bool:
        """Words alone on a line, such as a credit below the table."""
        words, *others = filter(None, row)
        if others or " " not in words or sum(map(bool, self.header)) < 2:
            return False
        self.warn(f"passed over the note {words[:40]!r} on line {self.line}.")
        return True

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def warn(self, doubt: str) -> None:
        """Once, however often the table is read."""
        if doubt not in self._warned:
            self._warned.add(doubt)
            log.warning("%s: %s", self.path, doubt)

    def as_number(self, text: str, column: str) -> float | None:
        """1,234 and 1.234 are read only where their mark is known to be decimal."""
        mark = text[-4:-3]
        if mark in (".", ",") and TWO_WAYS.fullmatch(text) and not self._is_decimal(mark, column):
            raise self.error(
                f"`{column}` is {text!r}, where {mark!r} could mark decimals or thousands; "
                "save it without thousands separators"
            )
        return number_in(text)

    def _is_decimal(self, mark: str, column: str) -> bool:
        semicolons, shown = self._header.delimiter == ";", self._decimal_columns
        if column in shown[mark]:
            return True
        if mark == ",":
            return semicolons
        return not shown[","] and (bool(shown["."]) or not semicolons)

    @cached_property
    def _decimal_columns(self) -> dict[str, set[str]]:
        """For each mark, the columns in which it can only be decimal, by name and by role."""
        shown: dict[str, set[int]] = {".": set(), ",": set()}
        for row in islice(copy(self).rows(), _SAMPLED):
            for mark, places in shown.items():
                places.update(
                    at for at, t in enumerate(row) if at not in places and shows_decimal(mark, t)
                )
        names = (*self.header, *map(str.lower, self.header), "count", "value", "p", "baseline")
        place = {name: self.column(name) for name in names}
        return {mark: {name for name in names if place[name] in shown[mark]} for mark in shown}

    def number(self, text: str, column: str) -> float:
        if (number := self.as_number(text, column)) is None:
            raise self.not_a_number(text, column)
        return number

    def not_a_number(self, text: str, column: str) -> InputError:
        return self.error(f"`{column}` is {text[:40]!r}, which is not a plain number like 1234.5")

    @cached_property
    def times(self) -> Callable[[Row], float]:
        """Reads the time column."""
        cell, lines = self.time_cell(), dict[str, int]()
        if all(is_plain(cell(row)) for row in self.rows()):
            if what := self.times_resemble:
                self.warn(
                    f"its times look like {what}, but numbers are read as Unix seconds. "
                    "Write dates like 2020-03-02."
                )
            return lambda row: plain_time(cell(row))
        for row in self.rows():
            lines.setdefault(cell(row), self.line)
        try:
            reading = read_times(lines)
        except DateError as error:
            self.line = lines[error.text]
            raise self.error(error) from None
        return lambda row: reading[cell(row)]

    def time_cell(self) -> Callable[[Row], str]:
        """A `time` beside a `date` may be only the time of day."""
        time, date = self.cell("time"), self.cell("date")
        if self.column("date") in (None, self.column("time")):
            return time
        first = next(map(time, self.rows()), "")
        if re.match(r"\d\d?:\d\d", first):
            return lambda row: f"{date(row)} {time(row)}".strip()
        if re.fullmatch(r"\d{1,6}", first) and "time" not in self.columns:
            raise self.error(
                f"beside a date, the time {first!r} could be an hour or Unix seconds; "
                "write it like 14:30, or choose as in --column time=date"
            )
        return time

    @cached_property
    def times_resemble(self) -> str | None:
        """What else than Unix seconds all its times could be."""
        cell = self.time_cell()
        for what, spelling in _NOT_SECONDS.items():
            if any(self.rows()) and all(re.fullmatch(spelling, cell(row)) for row in self.rows()):
                return what
        return None
