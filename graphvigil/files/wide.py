"""Counts with a column for each node, or for each date, read as one count a row."""

from collections.abc import Iterator
from functools import cached_property

from graphvigil.files.table import MISSING, TOTALS, Row, Table, is_date
from stream.errors import InputError

_LONG = ["time", "node", "count"]


class WideTable(Table):
    """An empty cell is no count. Beside dates, the columns that are none are passed over."""

    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table), header=_LONG, columns={})
        self._wide, self._by_date = table, table.has("node")

    def rows(self) -> Iterator[Row]:
        wide = self._wide
        key = wide.column("node" if self._by_date else "time")
        for row in wide.rows():
            self.line = wide.line
            for at in self._counted:
                if row[at].lower() not in MISSING:
                    own, other = row[key or 0], wide.header[at]
                    yield [other, own, row[at]] if self._by_date else [own, other, row[at]]

    @cached_property
    def _counted(self) -> list[int]:
        wide, header = self._wide, self._wide.header
        if self._by_date:
            return [at for at, name in enumerate(header) if is_date(name)]
        for name in TOTALS.intersection(map(str.lower, header)):
            raise InputError(
                f"{self.path}: the column `{name}` looks like a sum of the others; delete it"
            )
        return [at for at, name in enumerate(header) if name and at != wide.column("time")]


def lengthened(table: Table) -> Table:
    """The table with one count a row, if it is a wide one."""
    if table.has("source") and table.has("target"):
        return table
    if table.has("node"):
        wide = not table.has("time") and sum(map(is_date, table.header)) >= 2
    else:
        wide = (
            table.has("time")
            and len(table.header) > 2
            and not any(map(table.has, ("count", "value", "p")))
        )
    return WideTable(table) if wide else table
