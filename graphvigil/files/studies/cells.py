"""The columns of a scan's tables as arrays by node, or by period and node."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import numpy as np

from graphvigil.files.formats.column import MISSING, Coded, Column, first_rows, grouped
from graphvigil.files.tables.counts import amounts_in
from graphvigil.files.tables.table import Table
from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.nodes import COORDINATES
from graphvigil.scoring.attributes import raw_value


class PlacedRows:
    """A table together with each row's index in an array by node, or by period and node, so that
    its columns can be gathered into such arrays."""

    def __init__(self, table: Table, ids: Coded, place: Mapping[str, int]) -> None:
        self.table = table
        self.places = self.cells = np.array([place.get(n, -1) for n in ids.names], int)[ids.codes]
        self.shape: tuple[int, ...] = (len(place),)

    def spread_over(self, periods: Array, count: int) -> None:
        """Switch from indexing the table's rows by node to indexing them by period and node. There
        are `count` periods, and `periods` gives each row's."""
        self.cells, self.shape = periods * self.shape[0] + self.places, (count, *self.shape)

    @property
    def filled(self) -> Array:
        """A boolean array by node, or by period and node, that is true where the table has at least
        one row."""
        return np.bincount(self.cells, minlength=math.prod(self.shape)).reshape(self.shape) > 0

    def summed(self, amounts: Array) -> Array:
        """Sum `amounts`, one for each table row, into an array by node, or by period and node. An
        element with no row is NaN."""
        sums = np.bincount(self.cells, amounts, math.prod(self.shape)).reshape(self.shape)
        return np.where(self.filled, sums, np.nan)

    def netted(self, amounts: Array, strata: Array) -> Array:
        """Return `amounts` with the rows of each node, period and stratum summed onto the first of
        them, and 0 in the rest. A negative sum becomes 0."""
        firsts = first_rows(grouped(strata, self.cells))
        return np.asarray(np.maximum(np.bincount(firsts, amounts, len(firsts)), 0))

    def once(self, name: str, values: Array) -> Array:
        """Gather a column's `values` into an array by node, or by period and node if they vary over
        time. Raises `InputError` if two rows of one node and period disagree."""
        known = ~np.isnan(values)
        for cells, shape in (self.places, self.shape[-1:]), (self.cells, self.shape):
            column = np.full(math.prod(shape), np.nan)
            column[cells[known][::-1]] = values[known][::-1]
            if not (differing := known & (column[cells] != values)).any():
                return column.reshape(shape)
        row = int(differing.argmax())
        node = self.table["node"].at(row)
        raise self.table.error(f"the id {node!r} has another row, with another `{name}`", row)


class LazyColumns(Mapping[str, Array]):
    """Maps the column names of a scan's tables to arrays, each read at its first use. If names
    clash, a computed column in `worked_out` wins, and then the earlier table's. Only missing
    coordinates are filled from later tables."""

    def __init__(self, tables: list[PlacedRows]) -> None:
        self._tables = tables
        self.worked_out: dict[str, Callable[[], Array]] = {}
        self._where: dict[str, tuple[PlacedRows, Column]] = {}
        for rows in reversed(tables):
            self._where |= {column.name.lower(): (rows, column) for column in rows.table.columns}
            for role in ("denominator", "label"):
                if (column := rows.table.get(role)) is not None:
                    self._where[role] = rows, column
        self._read: Callable[[str], Array] = cache(self._column)

    def __getitem__(self, name: str) -> Array:
        return self._read(name.lower())

    def __contains__(self, name: object) -> bool:
        return str(name).lower() in {*self}

    def __iter__(self) -> Iterator[str]:
        return iter(self._where.keys() | self.worked_out.keys())

    def __len__(self) -> int:
        return len({*iter(self)})

    def _column(self, name: str) -> Array:
        if name in self.worked_out:
            return self.worked_out[name]()
        rows, column = self._where[name]
        if column is rows.table.get("denominator"):
            return rows.summed(amounts_in(rows.table, "denominator"))
        values = rows.once(column.name, _raw(rows.table, column, is_label=name == "label"))
        for later in self._tables if name in COORDINATES else ():
            if np.isnan(values).any() and (same := later.table.named(name)) is not None:
                more = later.once(same.name, _raw(later.table, same, is_label=False))
                values = np.where(np.isnan(values), more, values)
        return values


def _raw(table: Table, column: Column, *, is_label: bool) -> Array:
    """Encode a table's column as floats for conditions to compare: numbers stay as they are, and
    each text becomes a numeric code (see `raw_value`). Missing values become NaN, but with
    `is_label` only an empty cell is missing."""
    numbers = table.read_numbers(column)
    if column.is_text:
        codes, texts = column.coded
        absent = "" if is_label else MISSING
        raw = np.array([np.nan if re.fullmatch(absent, t) else raw_value(t) for t in texts])[codes]
        numbers = np.where(np.isnan(numbers) | column.matches(r"\d+"), raw, numbers)
    return numbers
