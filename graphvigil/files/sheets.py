"""Reads workbooks, Parquet and GraphML into sheets of CSV text, so that one reader serves all."""

import csv
import io
import math
from collections.abc import Callable, Iterable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

from graphvigil.files.graphs import graphml_sheets
from graphvigil.files.text import open_bytes, sheet_of
from graphvigil.stream.errors import InputError

Sheets = dict[str, Iterable[Iterable[Any]]]


def _workbook(data: io.BytesIO, *, merges: bool = True) -> Sheets:
    """Those in view. A cell that is merged over several rows holds for each of them."""
    book, sheets = CalamineWorkbook.from_filelike(data), Sheets()
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
            rows: list[list[Any]] = sheet.to_python(False, preserve_errors=True)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            sheets[about.name] = rows
    return sheets


def _parquet(data: io.BytesIO) -> Sheets:
    from pyarrow import parquet

    table = parquet.ParquetFile(data).read()
    columns: dict[str, Iterable[Any]] = {}
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:  # pandas keeps a run of numbers only here
            columns[index["name"]] = range(index["start"], index["stop"], index["step"])
    for name, column in zip(table.column_names, table.columns, strict=True):
        short = column.type == "float32"  # as a double, 0.1 would gain nine digits
        columns[name] = (column.cast("string").cast("float64") if short else column).to_pylist()
    return {"": [list(columns), *zip(*columns.values(), strict=True)]}


_READERS: dict[str, tuple[str, Callable[[io.BytesIO], Sheets]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb"), ("a workbook", _workbook)),
    ".ods": ("a workbook", partial(_workbook, merges=False)),
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", _parquet)),
    **dict.fromkeys((".graphml", ".graphmlz"), ("GraphML", graphml_sheets)),
}


def has_sheets(path: Path) -> bool:
    return _suffix(path) in _READERS


def sheets_in(path: Path) -> dict[str, str]:
    """By name; only the one that the path names after a `#`, if it does."""
    kind, read = _READERS[_suffix(path)]
    with open_bytes(path) as file:
        data = io.BytesIO(file.read())
    try:
        sheets = {name: _as_csv(rows) for name, rows in read(data).items()}
    except Exception as error:  # each library has its own
        raise InputError(f"{path}: cannot read it as {kind}: {str(error)[:200]}") from None
    if (wanted := sheet_of(path)[1]) and wanted not in sheets:
        raise InputError(f"{path}: its sheets are {', '.join(sheets)}")
    return {wanted: sheets[wanted]} if wanted else sheets or {"": ""}


def _suffix(path: Path) -> str:
    return Path(sheet_of(path)[0].name.lower().removesuffix(".gz")).suffix


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: Any) -> str:
    """On one line, so that a line is a row."""
    match cell:
        case str():
            return " ".join(cell.splitlines())
        case float() if cell.is_integer() and abs(cell) < 2**53:
            return str(int(cell))  # a workbook has no whole numbers, and the id 7 is not 7.0
        case float() if math.isnan(cell):
            return ""
        case date():
            return cell.isoformat().removesuffix("T00:00:00")
        case bytes():
            return cell.decode(errors="backslashreplace")
        case CellError():
            return cell.value
    return "" if cell is None else str(cell)
