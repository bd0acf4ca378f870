"""A delimited table, read row by row, whose errors name the line."""

import csv
import io
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from copy import copy
from datetime import datetime
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import IO, Any

from graphvigil.files.sheets import has_sheets, sheets_in
from graphvigil.files.text import open_text
from stream.errors import InputError
from stream.times import parse_time, seconds_of

log = logging.getLogger(__name__)

ALIASES = {
    "source": ("source", "from", "src"),
    "target": ("target", "to", "dst"),
    "id": ("id", "node"),
    "node": ("node", "id"),
    "time": ("time", "date", "timestamp", "datetime"),
    "count": ("count", "cases", "counts"),
    "baseline": ("baseline", "expected"),
}
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "-", "?"])
TOTALS = frozenset(["total", "totals", "grand total", "sum"])
_RENAME = "For a column of another name, give --column, as in --column source=src_ip"
_HEADER_WITHIN = 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_THOUSANDS_POINT = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
_DATES = (
    *("%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"),
    *("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")

Row = list[str]
Columns = Mapping[Any, str]


class Table:
    """The header is the first line that has all the columns of one of `layouts`.

    `columns` names the user's own column for a role. Of several sheets, exactly one must fit.
    """

    def __init__(
        self, path: Path, *layouts: Collection[str], columns: Columns | None = None
    ) -> None:
        self.path, self.line, self.columns = path, 0, columns or {}
        sheets: Mapping[str, str | None] = sheets_in(path) if has_sheets(path) else {"": None}
        fitting = [name for name, text in sheets.items() if self._find_header(text, layouts)]
        if len(fitting) > 1:
            example = f"{path.name}#{fitting[0]}"
            raise InputError(
                f"{path}: name one of the sheets {', '.join(fitting)}, as in {example}"
            )
        if not self._find_header(sheets[(fitting or list(sheets))[0]], layouts):
            wanted = ", or ".join(" and ".join(f"`{c}`" for c in layout) for layout in layouts)
            found = next(
                (f"it starts {t.strip()[:80]!r}" for t in self._top() if t.strip()), "it is empty"
            )
            raise InputError(f"{path}, line 1: found no header with {wanted}; {found}. {_RENAME}")
        self.line = self._skipped
        names = [name for name in self.header if name]
        if len(set(names)) < len(names):
            raise self.error(f"two columns are named `{max(names, key=names.count)}`")

    def _open(self) -> AbstractContextManager[IO[str]]:
        return open_text(self.path) if self._text is None else io.StringIO(self._text, newline="")

    def _top(self) -> list[str]:
        with self._open() as file:
            return list(islice(file, _HEADER_WITHIN))

    def _find_header(self, text: str | None, layouts: Collection[Collection[str]]) -> bool:
        self._text = text
        for number, line in enumerate(self._top(), 1):
            self._skipped = number
            delimiters = ",;\t|" if text is None else ","
            splits = {d: next(csv.reader([line[:100_000]], delimiter=d), []) for d in delimiters}
            self._delimiter = max(splits, key=lambda d: len(splits[d]))
            self.header = [" ".join(name.split()) for name in splits[self._delimiter]]
            if any(all(self.has(column) for column in layout) for layout in layouts):
                return True
        return False

    def column(self, role: str) -> int | None:
        lowered = [name.lower() for name in self.header]
        usual = ALIASES.get(role, (role,))
        own = [self.columns[name].lower() for name in usual if name in self.columns]
        return next((lowered.index(name) for name in (*own, *usual) if name in lowered), None)

    def has(self, role: str) -> bool:
        return self.column(role) is not None

    def cell(self, role: str) -> Callable[[Row], str]:
        """Reads that column of a row; as empty if there is no such column."""
        at = self.column(role)
        return (lambda row: "") if at is None else (lambda row: row[at])

    def rows(self) -> Iterator[Row]:
        """Stripped cells, as many as the header has. Blank rows are passed over."""
        width, last = len(self.header), ""
        needed = max(i for i, name in enumerate(self.header, 1) if name)
        with self._open() as file:
            lines = islice(file, self._skipped, None)
            reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
            try:
                for cells in reader:
                    self.line, row = self._skipped + reader.line_num, [c.strip() for c in cells]
                    if not any(row) or row == self.header:
                        continue
                    if len(row) < needed or any(row[needed:]):
                        raise self.error(f"it has {len(row)} cells, but the header has {needed}")
                    if any("\n" in c and c.count(self._delimiter) >= needed - 1 > 0 for c in row):
                        raise self.error("a quote that opens on or before it swallows whole rows")
                    last = row[0]
                    yield row if len(row) == width else (row + [""] * width)[:width]
            except csv.Error as error:
                self.line = self._skipped + reader.line_num
                raise self.error(str(error)) from None
        if last.lower().rstrip(":") in TOTALS:
            raise self.error(
                "the last row looks like a sum of the others; delete it, or move it up"
            )

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {cause}")

    def as_number(self, text: str) -> float | None:
        """Beside semicolons a comma is a decimal mark. Elsewhere 1,234 could be either."""
        if self._delimiter == ";":
            if _THOUSANDS_POINT.fullmatch(text) and not self._has_decimal_points:
                raise self.error(f"in {text!r} the point could mark decimals or thousands")
            text = text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
        return float(text) if _NUMBER.fullmatch(text) else None

    @cached_property
    def _has_decimal_points(self) -> bool:
        cells = (cell for row in copy(self).rows() for cell in row if "." in cell)
        return any(_NUMBER.fullmatch(c) and not _THOUSANDS_POINT.fullmatch(c) for c in cells)

    def number(self, text: str, column: str) -> float:
        if (number := self.as_number(text)) is None:
            raise self.not_a_number(text, column)
        return number

    def not_a_number(self, text: str, column: str) -> InputError:
        return self.error(f"`{column}` is {text[:40]!r}, which is not a plain number like 1234.5")

    def _question_seconds(self) -> None:
        cell = self.cell("time")
        for what, spelling in (
            ("years", r"(19|20)\d\d"),
            ("a spreadsheet's days", r"[345]\d{4}(\.\d+)?"),
        ):
            if any(self.rows()) and all(re.fullmatch(spelling, cell(row)) for row in self.rows()):
                log.warning(
                    "%s: its times look like %s, but numbers are read as Unix seconds. "
                    "Write dates like 2020-03-02.",
                    *(self.path, what),
                )

    @cached_property
    def times(self) -> Callable[[Row], float]:
        """Reads the time column. One spelling must fit all of it, and mean only one thing."""
        cell, lines = self.cell("time"), dict[str, int]()
        if all(_is_plain_time(cell(row)) for row in self.rows()):
            self._question_seconds()
            return lambda row: parse_time(cell(row))
        for row in self.rows():
            lines.setdefault(cell(row), self.line)
        readings, failures = [], []
        compact = all(_COMPACT_DATE.fullmatch(text) for text in lines)
        spellings = ["%Y%m%d"] * compact + ["", *map("".join, product(_DATES, _CLOCKS))]
        for spelling in spellings:
            reading: dict[str, float] = {}
            try:
                for text in lines:
                    reading[text] = _read_time(text, spelling)
            except ValueError:
                failures.append((len(reading), text))
                continue
            readings.append(reading)
            if spelling in ("", "%Y%m%d"):
                break
        advice = "write dates like 2020-03-02 or 2020-03-02T14:30:00Z"
        if not readings:
            text = max(failures, key=lambda failure: failure[0])[1]
            self.line = lines[text]
            raise self.error(f"cannot read the time {text[:40]!r}; {advice}")
        for text, self.line in lines.items():
            if readings[0][text] != readings[-1][text]:
                raise self.error(f"{text!r} could be day first or month first; {advice}")
        return lambda row: readings[0][cell(row)]


def is_date(text: str) -> bool:
    for spelling in _DATES:
        with suppress(ValueError):
            return bool(datetime.strptime(text.removesuffix("T00:00:00"), spelling))
    return False


def _is_plain_time(text: str) -> bool:
    try:
        parse_time(text)
    except ValueError:
        return False
    return not _COMPACT_DATE.fullmatch(text)


def _read_time(text: str, spelling: str) -> float:
    return seconds_of(datetime.strptime(text, spelling)) if spelling else parse_time(text)
