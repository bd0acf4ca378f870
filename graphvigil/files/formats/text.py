"""Opens a user's file, so that every failure names it."""

import gzip
import io
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from charset_normalizer import from_bytes

from graphvigil.stream.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def sheet_of(path: Path) -> tuple[Path, str]:
    """Split a path such as `cases.xlsx#2020` into the file and the sheet, which may be empty."""
    name, mark, sheet = path.name.partition("#")
    return (path.with_name(name), sheet) if mark and name and not path.exists() else (path, "")


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file for reading, through gzip if its name says so. Any failure is an `InputError`."""
    path = sheet_of(path)[0]
    if path.is_dir():
        raise InputError(f"{path}: it is a folder; name the files in it")
    zipped = path.suffix.lower() in (".gz", ".graphmlz")
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            yield cast(io.BufferedReader, file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_bytes(path: Path) -> bytes:
    """Read a whole file, through gzip if its name says so."""
    with open_bytes(path) as file:
        return file.read()


def read_utf8(path: Path) -> bytes:
    """Read a text file in UTF-8, UTF-16 or Windows-1252, preferred in that order, as UTF-8
    bytes."""
    data = read_bytes(path)
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=float("inf"))
    if not readings:
        raise InputError(f"{path}: it is not text in UTF-8, UTF-16 or Windows-1252")
    best = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding))
    return (data if best.encoding == "utf_8" else str(best).encode()).removeprefix(BOM_UTF8)
