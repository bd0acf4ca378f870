"""Reads workbooks, Parquet and GraphML into sheets of CSV text, so that one reader serves all."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import Any

import networkx as nx

from graphvigil.files.text import open_bytes, sheet_of
from stream.errors import InputError

Sheets = dict[str, Iterable[Iterable[Any]]]


def _workbook(data: io.BytesIO) -> Sheets:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(data)
    return {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}


def _parquet(data: io.BytesIO) -> Sheets:
    from pyarrow import parquet

    table = parquet.ParquetFile(data).read()
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    return {"": [names, *zip(*(table[name].to_pylist() for name in names), strict=True)]}


def _graphml(data: io.BytesIO) -> Sheets:
    graph = nx.read_graphml(data, force_multigraph=True)
    nodes = [graph.graph["node_default"] | facts | {"id": n} for n, facts in graph.nodes(data=True)]
    edges = [
        graph.graph["edge_default"] | facts | {"source": a, "target": b}
        for a, b, facts in graph.edges(data=True)
    ]
    return {"nodes": _tabulated(nodes, "id"), "edges": _tabulated(edges, "source", "target")}


def _tabulated(records: list[dict[str, Any]], *first: str) -> Iterator[Iterable[Any]]:
    names = list(dict.fromkeys([*first, *(name for record in records for name in record)]))
    yield names
    for record in records:
        yield map(record.get, names)


_READERS: dict[str, tuple[str, Callable[[io.BytesIO], Sheets]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), ("a workbook", _workbook)),
    ".parquet": ("Parquet", _parquet),
    ".graphml": ("GraphML", _graphml),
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
    return {wanted: sheets[wanted]} if wanted else sheets


def _suffix(path: Path) -> str:
    return Path(sheet_of(path)[0].name.lower().removesuffix(".gz")).suffix


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: Any) -> str:
    """A workbook has no whole numbers, and an id of 7 must not become 7.0."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return "" if cell is None else cell.isoformat() if isinstance(cell, date) else str(cell)
