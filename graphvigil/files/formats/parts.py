"""Reads a folder of Parquet files, its parts, as one table."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from graphvigil.files.formats.header import EDGES, Header, key_of, tidy_name
from graphvigil.files.formats.text import open_bytes, read_bytes
from graphvigil.stream.errors import InputError

log = logging.getLogger(__name__)


def read_parquet(path: Path) -> Any:
    """Read a whole Parquet file, or a folder of parts."""
    from pyarrow import parquet

    tables = {}
    for part in parts_of(path) or [path]:
        with blaming(part):
            table = parquet.ParquetFile(pa.BufferReader(read_bytes(part))).read(use_threads=False)
        tables[part] = with_folders(table, part, path)
    return stacked(tables)[0]


def parts_of(path: Path) -> list[Path]:
    """List the files in a folder that holds Parquet, without those that Spark and Hive hide by `_`
    or `.`. Links are followed last, and only to what has not been reached."""
    files, seen, waiting = [], set(), deque([path] * path.is_dir())
    while waiting:
        if (real := os.path.realpath(entry := waiting.popleft())) in seen:
            continue
        if entry.is_dir():
            with blaming(entry):
                for child in sorted(c for c in entry.iterdir() if c.name[0] not in "_."):
                    (waiting.append if child.is_symlink() else waiting.appendleft)(child)
        elif entry.is_file() or not entry.exists():  # A broken link is a part that is missing.
            files.append(entry)
        if entry.is_dir() or not entry.is_symlink():
            seen.add(real)
    return sorted(files) if any(map(_is_parquet, files)) else []


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in (".parquet", ".pq"):
        return True
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn a failure to read Parquet into an `InputError` that names this file or folder."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot read it as Parquet: {str(error)[:200]}") from None


def with_folders(table: Any, part: Path, root: Path) -> Any:
    """Add Hive-style partition columns to the table of the Parquet file `part`: a folder such as
    `day=5` in its path below `root` gives a column `day`."""
    for name, value in re.findall(r"([^/=]+)=([^/]*)/", part.relative_to(root).as_posix()):
        text = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(text, len(table)))
    return table


def stacked(tables: Mapping[Path, Any]) -> tuple[Any, dict[Path, list[str]]]:
    """Concatenate the Arrow tables of a folder's Parquet files. Return the combined table, and for
    each file the names that its columns have there.

    Columns are the same if their names differ only in case, or are usual names for the same end of
    an edge. A warning names the first file that lacks a column.
    """
    spellings, names, alike, schemas = dict[object, str](), {}, [], list[Any]()
    for part, table in tables.items():
        own = table.column_names
        header = Header(list(map(tidy_name, own)), {})
        ends = {header.place(end): (end,) for end in EDGES if header.fits([EDGES])}
        keys = (ends.get(at) or key_of(header.names[at] or name) for at, name in enumerate(own))
        usual = map(spellings.setdefault, keys, own)
        names[part] = [old if new in own else new for old, new in zip(own, usual, strict=True)]
        alike.append(table if names[part] == own else table.rename_columns(names[part]))
        if len(tables) > 1:
            with blaming(part):
                schemas = [*schemas, alike[-1].schema]
                schemas = [pa.unify_schemas(schemas, promote_options="permissive")]
    whole = pa.concat_tables(alike, promote_options="permissive")
    for name in filter(tidy_name, whole.column_names):
        if lacking := [part for part in tables if name not in names[part]]:
            log.warning(
                "%s: it lacks the column `%s`, which is therefore empty for %d of the %d parts.",
                *(lacking[0], name, len(lacking), len(tables)),
            )
    return whole, names
