"""Opens a user's file, so that every failure names it."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from graphvigil.stream.errors import InputError


def sheet_of(path: Path) -> tuple[Path, str]:
    """The file and the sheet, for a path such as `cases.xlsx#2020`."""
    name, mark, sheet = path.name.partition("#")
    return (path.with_name(name), sheet) if mark and name and not path.exists() else (path, "")


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    path = sheet_of(path)[0]
    if path.is_dir():
        raise InputError(f"{path}: it is a folder; name the files in it")
    zipped = path.suffix.lower() in (".gz", ".graphmlz")
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            yield cast(io.BufferedReader, file)
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: it is not UTF-8 text; save it as UTF-8 (a table as CSV)"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
