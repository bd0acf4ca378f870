"""Reads JSON files: of graphvigil's own events, or of another system's log records, which become
events by a source's `map` or are read as a table."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from graphvigil.files.formats.frames import tabulated
from graphvigil.files.formats.header import ANY, EDGES, ENDS
from graphvigil.files.formats.records import NOT_JSON, flattened, lines_in, records_in, wrapping
from graphvigil.files.formats.sheets import has_sheets
from graphvigil.files.tables.ids import twins_among
from graphvigil.files.tables.reading import table_among
from graphvigil.files.tables.table import Table
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, NOTHING, OPS, Batch
from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.stream.sources.decoding.decoders import decoder_for, unmapped
from graphvigil.stream.sources.partitions.partition import Decoder, Records
from graphvigil.stream.sources.partitions.positions import Position
from graphvigil.stream.sources.partitions.usage import Reasons

log = logging.getLogger(__name__)

_BATCH = 2**13
_SAMPLED = 1000
_object = msgspec.json.Decoder(dict[str, Any]).decode


class NoUsableEventError(InputError):
    """A file is valid JSON, but every one of its records was rejected as an event."""


def holds_events(path: Path) -> bool:
    """Whether the file is JSON lines, and no table."""
    first = b"" if has_sheets(path) else next((lines[0] for _, lines in lines_in(path)), b"")
    return first.startswith(b"{") or bool({".jsonl", ".ndjson", ".json"} & set(path.suffixes))


class EventFile:
    """Reads a JSON file as batches of events. Native events keep the file's order, and log records
    converted by a `map` are sorted by time. An event's `offset` is its line."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.name, self._path = str(path), path
        source = source_for(path, settings)
        self._each = source.each if source else None
        self._is_log = bool(source and source.map and not source.debezium)
        self._decode = (
            _decoder(source, settings.timezone) if source else unmapped(settings.timezone)
        )
        if self._is_log and not self._each and (key := wrapping(first_records(path))):
            log.warning(
                "%s: if the items of `%s` are its records, give `each: %s`.", path, key, key
            )
        self._size = sum(len(lines) for _, lines in records_in(path, self._each))
        batches = self._as_written()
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
        if not self._is_log:
            yield from self._as_written()
            return
        whole = Batch.join([batch.compact() for batch in self._as_written()])
        # A record's events stay together, and one without a time stays after the record before it.
        firsts = np.searchsorted(whole["offset"], whole["offset"])
        dated = np.maximum.accumulate(np.where(np.isnan(whole["time"][firsts]), 0, firsts))
        order = np.argsort(np.nan_to_num(whole["time"][dated], nan=-np.inf), kind="stable")
        whole, firsts = whole[order], firsts[order]
        starts = np.flatnonzero(np.diff(firsts, prepend=-1))[::_BATCH].tolist()
        for start, stop in pairwise([*starts, len(whole)]):
            yield whole[start:stop].compact()

    def _as_written(self) -> Iterator[Batch]:
        now = time.time()
        for numbers, lines in records_in(self._path, self._each):
            batch = _decoded(self._decode, lines, now)
            batch["offset"][:] = numbers[batch["offset"]]
            yield batch


def source_for(path: Path, settings: Settings) -> SourceSettings | None:
    """Return the configured source whose `map` should convert a JSON file's records to events, or
    None.

    A source that names this file wins. Otherwise, as for an older log or a topic's dump, it is the
    source whose map converts the most records.
    """
    for source in settings.sources:
        if source.file and source.file.resolve() == path.resolve():
            return source
    mapped = [source for source in settings.sources if source.map]
    if not (mapped and holds_records(path)):
        return None
    fits = [_events_by(source, path) for source in mapped]
    best = [source for source, fit in zip(mapped, fits, strict=True) if fit == max(fits)]
    if max(fits) and any((s.map, s.each) != (best[0].map, best[0].each) for s in best):
        raise InputError(
            f"{path}: the `map` of several sources fits it; name it as the `file` of one of them"
        )
    return best[0]


def _decoder(source: SourceSettings, zone: ZoneInfo | None) -> Decoder:
    """Return a source's decoder from records to events, with `each` turned off because `records_in`
    has already split the records' lists into items."""
    return decoder_for(source.model_copy(update={"each": None}), zone)


def _events_by(source: SourceSettings, path: Path) -> int:
    lines = []
    with suppress(InputError):
        lines = [line for _, line in islice(_numbered(path, source.each), _SAMPLED)]
    batch = _decoded(_decoder(source, None), lines, time.time())
    return len(np.unique(batch["offset"][(batch["fault"] == ABSENT) & (batch["op"] != NOTHING)]))


def _decoded(decoder: Decoder, lines: list[bytes], now: float) -> Batch:
    return decoder(Records(lines, lambda line: Position(line, line, ""), now), now)


def holds_records(path: Path) -> bool:
    """Whether a file of JSON lines holds another system's log records, and not graphvigil events
    with an `op`."""
    records = first_records(path)
    return bool(records) and not any(record.get("op") in OPS for record in records)


def first_records(path: Path) -> list[dict[str, Any]]:
    """Return the JSON objects among the first lines of a file."""
    records = []
    for _, line in islice(_numbered(path), _SAMPLED):
        with suppress(*NOT_JSON):
            records.append(_object(line))
    return records


def records_table(path: Path, options: TableSettings, most: int | None = None) -> Table:
    """Read a JSON log as a table, with a column for each field. If `most` is given, read only that
    many lines, and skip malformed ones instead of raising an error."""
    rows = {}
    for number, line in islice(_numbered(path, wrapping(first_records(path))), most):
        try:
            rows[number] = dict(flattened(_object(line)))
        except NOT_JSON as error:
            if most is None:
                raise InputError(f"{path}, line {number}: {error}") from None
    table = table_among({"": tabulated(list(rows.values()))}, [ANY], options, str(path))
    table = replace(table, lines=np.array(list(rows), int)[table.lines], unit="line")
    # Another kind of record in the log may have fields such as `from` and `to`.
    pairs = [pair for ends in ENDS if None not in (pair := [*map(table.named, ends)])]
    pairs.sort(key=lambda pair: sum(column.empty.sum() for column in pair if column))
    ends = {role: c.name for pair in pairs[:1] for role, c in zip(EDGES, pair, strict=True) if c}
    return table.with_roles(**{role: n for role, n in ends.items() if role not in options.columns})


def _numbered(path: Path, each: str | None = None) -> Iterator[tuple[int, bytes]]:
    chunks = records_in(path, each)
    return chain.from_iterable(zip(n.tolist(), lines, strict=True) for n, lines in chunks)
