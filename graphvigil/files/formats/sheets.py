"""The registry of file formats. Each reader gives a file's sheets: Arrow tables, or text."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

from graphvigil.files.formats import satscan
from graphvigil.files.formats.delimited import Text
from graphvigil.files.formats.frames import arrow_table, as_text, is_frame, refusing_surrogates
from graphvigil.files.formats.parts import parts_of, read_parquet
from graphvigil.files.formats.shapes import BOUNDARIES, attribute_sheets
from graphvigil.files.formats.text import read_bytes, read_utf8, sheet_of
from graphvigil.stream.errors import InputError

Sheets = dict[str, Any]
"""A file's sheets by name, each a `pyarrow.Table` or a delimited `Text`."""


class FormatError(InputError):
    """The file is in a format that is not read."""


class Format(NamedTuple):
    """A file format: its name in messages, and its reader, any error of which blames the file."""

    name: str
    read: Callable[[Path], Sheets]


def _workbook(path: Path, *, merges: bool = True) -> Sheets:
    """Read a workbook's visible sheets. A cell that is merged over several rows fills each of
    them."""
    book, sheets = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path))), Sheets()
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
            rows: list[list[Any]] = sheet.to_python(False, preserve_errors=True)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            sheets[about.name] = _as_csv(rows)
    return sheets


def _as_csv(rows: Iterable[Iterable[Any]]) -> Text:
    """Write a sheet's cells as CSV, a line a row, so that titles and notes are found as in text."""
    text = io.StringIO()
    for row in rows:
        cells = (cell.value if isinstance(cell, CellError) else as_text(cell) for cell in row)
        csv.writer(text).writerow(" ".join(cell.splitlines()) for cell in cells)
    return Text(text.getvalue().encode(), from_cells=True)


def _graph(reader: str) -> Callable[[Path], Sheets]:
    """Return a function that calls this reader in `graphs`, and only then imports NetworkX."""
    return lambda path: getattr(import_module("graphvigil.files.formats.graphs"), reader)(path)


FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".xlsb"), Format("a workbook", _workbook)),
    ".ods": Format("a workbook", partial(_workbook, merges=False)),
    **dict.fromkeys((".parquet", ".pq"), Format("Parquet", lambda path: {"": read_parquet(path)})),
    **dict.fromkeys((".graphml", ".graphmlz"), Format("GraphML", _graph("graphml"))),
    ".gexf": Format("GEXF", _graph("gexf")),
    ".mtx": Format("Matrix Market", _graph("matrix_market")),
    **dict.fromkeys(BOUNDARIES, Format("boundaries", attribute_sheets)),
    ".cas": Format("SaTScan's cases", satscan.cases),
    ".ctl": Format("SaTScan's controls", satscan.cases),
    ".pop": Format("SaTScan's populations", satscan.population),
    ".geo": Format("SaTScan's coordinates", satscan.coordinates),
}
"""The file formats by suffix. A file with any other suffix is read as delimited text."""
_NOT_READ = {
    "a GAL file of neighbours": ".gal",
    "a GWT file of weights": ".gwt",
    "a GML graph": ".gml",
    "a Pajek network": ".net .paj",
    "a Graphviz drawing": ".dot .gv",
    "an adjacency list": ".adjlist",
    "an Arrow file": ".arrow .feather",
    "a packet capture": ".pcap .pcapng",
    "a file of R's": ".rds .rda .rdata",
    "a statistics package's file": ".dta .sav .sas7bdat .xpt .mat",
    "a file of Python's": ".pkl .pickle .npy .npz",
    "a database": ".db .sqlite .mdb .accdb",
    "an archive": ".zip .tar .tgz .7z .bz2 .xz .zst",
    "a document": ".pdf .doc .docx .numbers",
}
_STARTS = {
    "binary data": r"[^\0]{0,1000}\0",
    "JSON": r'\s*(\{\s*"|\[\s*[\[{])',
    "HTML, or XML with no suffix .graphml or .gexf": r"(?i)\s*<(\?xml|!doc|html|graphml|gexf)",
    "Matrix Market, with no suffix .mtx": r"%%MatrixMarket",
    "a bipartite network, in which one number names two nodes": r"%\s*bip\b",
    "a Pajek network": r"(?i)\*(vertices|network)\b",
    "a graph in GML or Graphviz's language": r"\s*(strict )?(di)?graph\s*(\w+\s*)?[\[{]",
}
"""Patterns for how files in unreadable formats begin, whatever their names are."""


def has_sheets(path: Path) -> bool:
    """Whether a file's suffix is that of one of `FORMATS`, so that it is not plain text."""
    return _suffix(path) in FORMATS


def sheets_of(source: Any, name: str) -> Sheets:
    """Read the sheets of a path, a data frame or a NetworkX graph, which messages call `name`."""
    if isinstance(source, str | os.PathLike):
        return sheets_in(Path(source))
    if is_frame(source):
        with refusing_surrogates(name):
            return {"": arrow_table(source)}
    if hasattr(source, "is_multigraph"):
        return Sheets(_graph("graph_sheets")(source))
    raise InputError(f"{name}: give a data frame or a path, not a {type(source).__name__}")


def sheets_in(path: Path) -> Sheets:
    """Read a file's sheets, or only the one that the path names after a `#`."""
    if not has_sheets(path):
        return {"": _text(path)}
    kind, read = FORMATS[_suffix(path)]
    try:
        sheets = read(path)
    except InputError:
        raise
    except Exception as error:  # each library has its own
        raise InputError(f"{path}: cannot read it as {kind}: {str(error)[:200]}") from None
    if (wanted := sheet_of(path)[1]) and wanted not in sheets:
        raise InputError(f"{path}: its sheets are {', '.join(sheets)}")
    return {wanted: sheets[wanted]} if wanted else sheets or {"": Text(b"")}


def _text(path: Path) -> Text:
    kinds = (kind for kind, suffixes in _NOT_READ.items() if _suffix(path) in suffixes.split())
    if not (kind := next(kinds, "")):
        text = Text(read_utf8(path))
        top = "".join(text.top[:20])
        if not (kind := next((k for k, start in _STARTS.items() if re.match(start, top)), "")):
            return text
    raise not_read(str(path), kind)


def not_read(name: str, kind: str) -> FormatError:
    """Build the error that says that the file `name` is in an unsupported format, `kind`, and which
    formats to use instead."""
    return FormatError(
        f"{name}: it is {kind}, which cannot be read here. Save a table as CSV, a workbook or "
        "Parquet, and a graph as an edge list or GraphML"
    )


def _suffix(path: Path) -> str:
    if path.is_dir() and parts_of(path):
        return ".parquet"
    return Path(sheet_of(path)[0].name.lower().removesuffix(".gz")).suffix
