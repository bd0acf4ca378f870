"""Opens a user's file, so that every failure names it."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from charset_normalizer import from_bytes

from graphvigil.stream.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def sheet_of(path: Path) -> tuple[Path, str]:
    """The file and the sheet, for a path such as `cases.xlsx#2020`."""
    name, mark, sheet = path.name.partition("#")
    return (path.with_name(name), sheet) if mark and name and not path.exists() else (path, "")


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The file, unzipped if its name says that it is gzipped."""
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
    """All of the file."""
    with open_bytes(path) as file:
        return file.read()


def read_text(path: Path) -> str:
    """All of a text file. What is valid UTF-8 is UTF-8, however little it looks like prose."""
    readings = from_bytes(read_bytes(path), cp_isolation=_ENCODINGS, threshold=float("inf"))
    if not readings:
        raise InputError(f"{path}: it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(min(readings, key=lambda r: _ENCODINGS.index(r.encoding))).removeprefix("\ufeff")
