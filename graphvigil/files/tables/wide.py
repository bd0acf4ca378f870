"""Converts wide tables of counts, with a column for each node or date, to one count a row."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from graphvigil.files.formats.column import Column, column_of, grouped, joined
from graphvigil.files.formats.header import COUNTS, EDGES
from graphvigil.files.formats.messages import advice, listed
from graphvigil.files.formats.sheets import sheets_of
from graphvigil.files.tables.counts import AMOUNTS, SUPPRESSED, strata_columns
from graphvigil.files.tables.line_lists import is_line_list
from graphvigil.files.tables.points import describes_cases, has_only_points
from graphvigil.files.tables.reading import LayoutError, name_of, table_among
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import time_columns
from graphvigil.runtime.dates import is_date
from graphvigil.scanstats.nodes import coordinates_among
from graphvigil.stream.settings.tables import TableSettings

_WIDE = ("node",), ("time",), ("year",), ("week",), ("month",)
_REMARKS = ("note", "notes", "remark", "remarks", "comment", "comments")
_YEAR = r"(?:19|20)\d\d"
_DATED = re.compile(r"\d+[-/.]\d+")


def long_or_wide(
    source: Any, *layouts: Collection[str], options: TableSettings, name: str = ""
) -> Table:
    """Read a table that has the columns of one of `layouts`, or has one case a row. A wide table of
    counts, with a column for each node or date, is converted to one count a row."""
    if isinstance(source, Table):
        return source
    name = name_of(source, name)
    sheets = sheets_of(source, name)
    try:
        table = table_among(sheets, layouts, options, name)
    except LayoutError as error:
        try:
            table = table_among(sheets, _WIDE, options, name)
        except LayoutError:
            raise error from None
        if (long := _lengthened(table)) is table and not is_line_list(table):
            raise
        return long
    return _lengthened(table)


def _is_of_points(table: Table) -> bool:
    """Whether a table has cases at coordinates. `x` and `y` may also be nodes of a wide table,
    which has one row a time and no ids of cases."""
    if table.has("node") or not has_only_points(table):
        return False
    times = [column.encoded[0] for column in time_columns(table).values()]
    repeats = not times or np.bincount(grouped(*times)).max(initial=0) > 1
    return repeats or coordinates_among(table.header.names)[1] or describes_cases(table)


def _lengthened(table: Table) -> Table:
    """Convert a wide table of counts to one count a row. Return any other table as it is."""
    if table.has(*EDGES) or table.of_graph or _is_of_points(table):
        return table
    if table.has("node"):
        if not any(map(table.has, ("time", "year", *AMOUNTS))) and not table.named("id"):
            years = [column for column in table.columns if re.fullmatch(_YEAR, column.name)]
            if len(years) > 1:
                return _melted(table, years, "year")
        dates = sum(map(is_date, table.header.names))
        if table.has("time") or table.has("count") or dates < 2:
            return table
        # A mistyped date is kept, to be refused as a time.
        counted = [c for c in table.columns if is_date(c.name) or _DATED.match(c.name)]
        return _melted(table, counted, "time")
    times = list(time_columns(table).values())
    keys = [*times, *map(table.get, ("date", "stream")), *strata_columns(table)]
    keys += [table.named(test.column) for test in table.options.where]
    counted = table.others(*keys, *map(table.get, ("year", "month", "week", "day", *_REMARKS)))
    if not times or len(counted) < 2 or any(map(table.has, {*AMOUNTS} - {"total"})):
        return table
    table = table.selected()
    _refuse_a_long_table(table, [table.named(key.name) for key in keys if key is not None])
    return _melted(table, counted, "node")


def with_populations(table: Table) -> Table:
    """Convert a table with a population column for each year, such as `POP2020`, to one population
    a row. Return any other table as it is."""
    found = {c: m for c in table.columns if (m := re.fullmatch(rf"(\D*?)[ _]?({_YEAR})", c.name))}
    if table.has("population") or not found:
        return table
    stems = list(dict.fromkeys(match[1] for match in found.values()))
    named = table.options.columns.get("population")
    fitting = [stem for stem in stems if stem.lower() == (named or stem).lower()]
    if len(fitting) != 1:
        raise table.error(f"choose among {listed(stems)}, as in --column population={stems[0]}")
    years = [replace(c, name=match[2]) for c, match in found.items() if match[1] == fitting[0]]
    table = replace(table, columns=table.others(*found) + years)
    return _melted(table, years, "year", "population")


def _melted(table: Table, counted: list[Column], role: str, amount: str = "count") -> Table:
    """Unpivot a wide table: each filled cell in the `counted` columns becomes a row, with its
    column's name under `role` and its value under `amount`."""
    table = table.selected()
    table.refuse_a_last_row_of_sums()
    counted = [c for c in table.columns if c.name in {column.name for column in counted}]
    cells, height = joined(amount, counted), len(table)
    numbers = cells.numbers()
    gaps = np.isnan(numbers)
    if (faulty := gaps & ~cells.among(gaps, SUPPRESSED)).any():
        at = int(faulty.argmax())
        raise table.error(
            f"it was read as counts with a column for each {role}, but {cells.at(at)[:40]!r} is "
            f"not a plain number like 1234.5. {advice([COUNTS], table.header.names)}",
            at % height,
        )
    kept = np.flatnonzero(~cells.empty.reshape(len(counted), height).T)
    rows, which = np.divmod(kept, len(counted))
    names = column_of(role, [column.name for column in counted]).take(which)
    rest = [column.take(rows) for column in table.others(*counted)]
    columns = [names, cells.take(which * height + rows), *rest]
    long = replace(table, columns=columns, lines=table.lines[rows], is_wide=True)
    return long.with_roles(**{role: role, amount: None})


def _refuse_a_long_table(table: Table, keys: list[Column | None]) -> None:
    """Refuse to read a table as wide if its times repeat, as those of `date,county,ill` do."""
    columns = [key for key in keys if key is not None]
    groups = grouped(*(column.coded.codes for column in columns))
    again = ~columns[0].empty
    again[np.unique(groups, return_index=True)[1]] = False
    if again.any():
        row = int(again.argmax())
        time = " ".join(column.at(row) for column in time_columns(table).values())
        raise LayoutError(
            f"{table.place(row)}: it has no `node` and `count`, nor `source` and `target`, and as "
            f"the time {time[:40]!r} comes twice, its columns are not nodes either. "
            f"{advice([COUNTS, EDGES], table.header.names)}"
        )
