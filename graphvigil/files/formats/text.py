"""Opens a user's file, so that every failure names it."""

import gzip
import io
import logging
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from charset_normalizer import from_bytes

from graphvigil.stream.errors import InputError

log = logging.getLogger(__name__)

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAVE = 'Save it as UTF-8, which Excel calls "CSV UTF-8"'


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
    bytes. Nearly any bytes pass for Windows-1252, so a warning says that it was assumed."""
    data = read_bytes(path)
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=float("inf"))
    if not readings:
        raise InputError(f"{path}: it is not text in UTF-8, UTF-16 or Windows-1252. {_SAVE}")
    best = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding))
    if best.encoding == "cp1252" and not data.isascii() and b"\0" not in data:
        log.warning(
            "%s: it is not UTF-8, so it is read as Windows-1252, which garbles the letters of all "
            "but Western European languages. %s.",
            *(path, _SAVE),
        )
    return (data if best.encoding == "utf_8" else str(best).encode()).removeprefix(BOM_UTF8)
