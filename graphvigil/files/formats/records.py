"""Reads a file of JSON records: a record a line, or one document that is or wraps a list."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graphvigil.files.formats.text import open_bytes, read_utf8
from graphvigil.runtime.arrays import Array
from graphvigil.stream.errors import EventError, InputError
from graphvigil.stream.sources.decoding.decoders import items_of
from graphvigil.stream.sources.file import filled_lines

Chunk = tuple[Array, list[bytes]]
"""The numbers and the bytes of some records."""
NOT_JSON = msgspec.DecodeError, UnicodeDecodeError, RecursionError
_CHUNK = 1 << 20


def lines_in(path: Path) -> Iterator[Chunk]:
    """Yield a file's lines that are not blank, a megabyte at a time."""
    with open_bytes(path) as file:
        first = 1
        while lines := file.readlines(_CHUNK):
            filled, places = filled_lines(lines)
            if filled:
                yield first + np.fromiter(places, np.int64), filled
            first += len(lines)


def records_in(path: Path, each: str | None = None) -> Iterator[Chunk]:
    """Yield a JSON file's records in chunks of (numbers, bytes), numbered by line. With `each`, the
    path of a list in every record, yield those lists' items instead, numbered in sequence."""
    count = 1
    for numbers, records in _document(path) or lines_in(path):
        if not each:
            yield numbers, records
            continue
        for number, record in zip(numbers.tolist(), records, strict=True):
            try:
                items = items_of(msgspec.json.decode(record), each)
            except (EventError, *NOT_JSON) as error:
                raise InputError(f"{path}, line {number}: {error}") from None
            yield from [(count + np.arange(len(items)), items)] * bool(items)
            count += len(items)


def _document(path: Path) -> list[Chunk]:
    """Read the records of a file that is a single JSON document: one list, or one object over
    several lines. Return an empty list for any other file, such as JSON lines."""
    if not next((lines[0] for _, lines in lines_in(path)), b"}").endswith(b"}"):
        with suppress(InputError, *NOT_JSON):
            whole = msgspec.json.decode(read_utf8(path))
            records = list(map(msgspec.json.encode, whole if isinstance(whole, list) else [whole]))
            return [(np.arange(len(records)) + 1, records)]
    return []


def wrapping(records: list[dict[str, Any]]) -> str | None:
    """Return the key of a list of objects that makes up most of every record, if there is one."""

    def is_bulk(record: dict[str, Any], key: str) -> bool:
        items = record.get(key)
        is_list = isinstance(items, list) and all(isinstance(item, dict) for item in items)
        return is_list and (len(record) == 1 or len(str(items)) > 0.8 * len(str(record)))

    keys = records[0] if records else ()
    return next((key for key in keys if all(is_bulk(record, key) for record in records)), None)


def flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each field of a record, but for lists."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.") if prefix.count(".") < 3 else ()
        elif not isinstance(value, list):
            yield prefix + key, value
