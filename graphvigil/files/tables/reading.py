"""Reads a file, a data frame or a graph into a `Table`: finds its sheet and its header, and drops
its notes."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphvigil.files.formats.asides import asides_of
from graphvigil.files.formats.column import Column
from graphvigil.files.formats.delimited import SplitError, SplitRows, TableStart, Text
from graphvigil.files.formats.frames import INDEX, OF_GRAPH, columns_of
from graphvigil.files.formats.header import COUNTS, EDGES, Header, Layouts
from graphvigil.files.formats.messages import advice
from graphvigil.files.formats.sheets import Sheets, not_read, sheets_of
from graphvigil.files.tables.table import DEFAULTS, Table
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.tables import TableSettings

_KEYS = "id", "node", *EDGES, "key", "stream", "stratum", "year", "month", "week", "day"


class LayoutError(InputError):
    """An input table lacks the layout or the columns of the kind of table that it was read as."""


def read_table(
    source: Any, *layouts: Collection[str], options: TableSettings = DEFAULTS, name: str = ""
) -> Table:
    """Read a `Table` from a file, data frame or graph. It must have all the columns of one of
    `layouts`, each a set of roles such as (`source`, `target`).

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
    """Build a `Table` from the only one of a file's sheets that has the columns of one of
    `layouts`, dropping blank rows and notes. Raise `InputError` if none or several do."""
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
    if table.of_graph:
        return _without_codes(table)
    ragged = np.zeros(len(table), bool)
    ragged[np.searchsorted(table.lines, list(rows.widths))] = True
    aside, notes = asides_of(table.columns, ragged, is_text=table.unit == "line")
    if len(notes):
        words = " ".join(filter(None, (column.at(notes[0]) for column in table.columns)))[:40]
        more = f", and {len(notes) - 1} more" * (len(notes) > 1)
        table.warn(f"passed over the note {words!r} on {table.unit} {table.lines[notes[0]]}{more}.")
    width = len(rows.columns)
    table.refuse(
        ragged & ~aside,
        lambda row: f"it has {rows.widths[table.lines[row]]} cells, but the header has {width}",
    )
    return _without_codes(table.take(~aside))


def _without_codes(table: Table) -> Table:
    """Replace the user's codes for missing values, such as -99, by `NA` in a table's cells. Columns
    of ids, times and strata stay as they are."""
    if not table.options.missing:
        return table
    codes = "|".join(re.escape(code) + r"([.,]0+)?" for code in table.options.missing)
    kept = [*map(table.get, _KEYS), *map(table.named, table.options.strata)]
    found = ((c, np.flatnonzero(c.matches(codes) & (c not in kept))) for c in table.columns)
    columns = [c.with_texts(rows, ["NA"] * len(rows)) if len(rows) else c for c, rows in found]
    return replace(table, columns=columns)


def _named(columns: list[Column], options: TableSettings) -> Iterator[Column]:
    """Yield the columns that have names, skipping one without, such as a row index.

    In a table of counts or edges, an unnamed column of words or dates may tell rows apart, so it is
    kept, named by its number.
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
