"""Counts with a column for each node, or for each date, read as one count a row."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from graphvigil.files.dates import is_date
from graphvigil.files.header import Columns
from graphvigil.files.table import MISSING, RENAME, TOTALS, LayoutError, Row, Table
from graphvigil.stream.errors import InputError


class WideTable(Table):
    """An empty cell is no count. Beside dates, the columns that are none are passed over."""

    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table), columns={})
        names = ["time", "node", "count", *["stream"] * table.has("stream")]
        self._header = replace(table._header, names=names, own={})
        self._wide, self._by_date = table, table.has("node")
        if not self._by_date:
            self._refuse_a_long_table()

    def rows(self) -> Iterator[Row]:
        wide = self._wide
        key = wide.ids("node") if self._by_date else wide.time_cell()
        stream, header = wide.cell("stream"), wide.header
        for row in wide.rows():
            self.line = wide.line
            for at in self._counted:
                if row[at].lower() not in MISSING:
                    place = [header[at], key(row)] if self._by_date else [key(row), header[at]]
                    yield [*place, row[at], stream(row)]

    @cached_property
    def _counted(self) -> list[int]:
        wide, header = self._wide, self._wide.header
        if self._by_date:  # A mistyped date is kept, to be refused as a time.
            dated = re.compile(r"\d+[-/.]\d+").match
            return [at for at, name in enumerate(header) if is_date(name) or dated(name)]
        for name in TOTALS.intersection(map(str.lower, header)):
            raise InputError(
                f"{self.path}: the column `{name}` looks like a sum of the others; delete it"
            )
        keys = set(map(wide.column, ("time", "date", "stream")))
        return [at for at, name in enumerate(header) if name and at not in keys]

    def _refuse_a_long_table(self) -> None:
        """One whose columns have unknown names, as `date,county,ill` has, repeats its times."""
        wide, seen = self._wide, set[tuple[str, str]]()
        time, stream = wide.time_cell(), wide.cell("stream")
        for row in wide.rows():
            if (key := (time(row), stream(row))) in seen and time(row):
                raise LayoutError(
                    f"{self.path}, line {wide.line}: it has no `node` and `count`, nor `source` "
                    f"and `target`, and as the time {time(row)[:40]!r} comes twice, its columns "
                    f"are not nodes either. {RENAME}"
                )
            seen.add(key)

    def not_a_number(self, text: str, column: str) -> InputError:
        each = "date" if self._by_date else "node"
        return self.error(
            f"it was read as counts with a column for each {each}, but {text[:40]!r} is not a "
            f"plain number like 1234.5. {RENAME}"
        )


def long_or_wide(path: Path, *layouts: Collection[str], columns: Columns | None) -> Table:
    """A table of one of `layouts`, or else wide counts."""
    try:
        return _lengthened(Table(path, *layouts, columns=columns))
    except LayoutError as error:
        try:
            table = Table(path, ("node",), ("time",), columns=columns)
        except LayoutError:
            raise error from None
        if not isinstance(table := _lengthened(table), WideTable):
            raise
        return table


def _lengthened(table: Table) -> Table:
    """The table with one count a row, if it is a wide one."""
    if table.has("source") and table.has("target"):
        return table
    if table.has("node"):
        wide = (
            not (table.has("time") or table.has("count")) and sum(map(is_date, table.header)) >= 2
        )
    else:
        wide = (
            table.has("time")
            and sum(map(bool, table.header)) > 2
            and not any(map(table.has, ("count", "value", "p")))
        )
    return WideTable(table) if wide else table
