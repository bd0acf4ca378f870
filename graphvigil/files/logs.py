"""Reads files of JSON lines: events, or a system's own records that a `map` turns into events."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graphvigil.files.formats.sheets import has_sheets
from graphvigil.files.formats.text import open_bytes
from graphvigil.files.tables.ids import twins_among
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, NOTHING, OPS, Batch
from graphvigil.stream.settings.connections import Source
from graphvigil.stream.sources.decoding.decoders import decoder_for, unmapped
from graphvigil.stream.sources.file import filled_lines
from graphvigil.stream.sources.partitions.partition import Decoder, Records
from graphvigil.stream.sources.partitions.positions import Position
from graphvigil.stream.sources.partitions.usage import Reasons

log = logging.getLogger(__name__)

_CHUNK = 1 << 20
_SAMPLED = 1000


class NoUsableEventError(InputError):
    """A file is in the right form, but every one of its records is set aside."""


def holds_events(path: Path) -> bool:
    """Whether the file is JSON lines, and no table."""
    first = b"" if has_sheets(path) else next(_filled_lines(path), (0, b""))[1]
    return first.startswith(b"{") or bool({".jsonl", ".ndjson", ".json"} & set(path.suffixes))


class EventFile:
    """A file of JSON lines, read as batches in its own order. An event's `offset` is its line."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.name, self._path = str(path), path
        source = source_for(path, settings)
        self._decode = (
            decoder_for(source, settings.timezone) if source else unmapped(settings.timezone)
        )
        self._size = sum(len(lines) for _, lines in _chunks(path))
        batches = self.batches()
        first = next(batches, Batch.blank(0))
        faults = first.faults()
        if len(first) == len(faults) > 0 and all(len(b) == len(b.faults()) for b in batches):
            remedy = "no line holds a whole JSON event; write one object a line, in UTF-8"
            if source is None and holds_records(path):
                remedy = "such records need a source with a `map`, which `graphvigil init` writes"
            elif first_records(path):
                reasons = Reasons()
                for reason in faults.values():
                    reasons.add(reason)
                raise NoUsableEventError(
                    f"{path}: all {self._size:,} records were set aside. "
                    f"The commonest reason: {reasons.commonest}"
                )
            raise InputError(f"{path}, line {first['offset'][0]}: {faults[0]}; {remedy}")
        self.ids = first.texts_of(first.used(first["node"], first["target"]))
        """The ids of the nodes in the file's first lines."""
        if doubt := twins_among((), self.ids):
            log.warning("%s: %s", path, doubt)

    def __len__(self) -> int:
        return self._size

    def batches(self) -> Iterator[Batch]:
        """Yield the file's events. A line that is no event gives a row that is marked as
        refused."""
        now = time.time()
        for numbers, lines in _chunks(self._path):
            batch = _decoded(self._decode, lines, now)
            batch["offset"][:] = numbers[batch["offset"]]
            yield batch


def source_for(path: Path, settings: Settings) -> Source | None:
    """Return the configured source whose `map` applies to a file, if any.

    That is the one that follows the file. Records from elsewhere, such as an older log or a
    topic's dump, take the map that makes events of most of them.
    """
    for source in settings.sources:
        if source.file and source.file.resolve() == path.resolve():
            return source
    mapped = [source for source in settings.sources if source.map]
    if not (mapped and holds_records(path)):
        return None
    lines = [line for _, line in islice(_filled_lines(path), _SAMPLED)]
    fits = [_events_by(source, lines) for source in mapped]
    best = [source for source, fit in zip(mapped, fits, strict=True) if fit == max(fits)]
    if max(fits) and any(source.map != best[0].map for source in best):
        raise InputError(
            f"{path}: the `map` of several sources fits it; name it as the `file` of one of them"
        )
    return best[0]


def _events_by(source: Source, lines: list[bytes]) -> int:
    batch = _decoded(decoder_for(source, None), lines, time.time())
    return len(np.unique(batch["offset"][(batch["fault"] == ABSENT) & (batch["op"] != NOTHING)]))


def _decoded(decoder: Decoder, lines: list[bytes], now: float) -> Batch:
    return decoder(Records(lines, lambda line: Position(line, line, ""), now), now)


def holds_records(path: Path) -> bool:
    """Whether a file of JSON lines holds a system's own records, and not events with an `op`."""
    records = first_records(path)
    return bool(records) and not any(record.get("op") in OPS for record in records)


def first_records(path: Path) -> list[dict[str, Any]]:
    """Return the JSON objects among the first lines of a file."""
    records = []
    for _, line in islice(_filled_lines(path), _SAMPLED):
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            records.append(msgspec.json.decode(line, type=dict[str, Any]))
    return records


def _filled_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    for numbers, lines in _chunks(path):
        yield from zip(numbers.tolist(), lines, strict=True)


def _chunks(path: Path) -> Iterator[tuple[np.ndarray, list[bytes]]]:
    """Yield the numbers and the bytes of a file's lines that are not blank, a megabyte at a
    time."""
    with open_bytes(path) as file:
        first = 1
        while lines := file.readlines(_CHUNK):
            filled, places = filled_lines(lines)
            if filled:
                yield first + np.fromiter(places, np.int64), filled
            first += len(lines)
