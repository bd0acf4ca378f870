"""Files of JSON lines: events, or a system's own records that a source's `map` makes events of."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graphvigil.files.formats.frames import tabulated
from graphvigil.files.formats.header import COUNTS, EDGES
from graphvigil.files.formats.sheets import has_sheets
from graphvigil.files.formats.text import open_bytes
from graphvigil.files.tables.ids import twins_among
from graphvigil.files.tables.table import Table, read_table
from graphvigil.files.tables.times import refuse_a_time_passed_over
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, NOTHING, OPS, Batch
from graphvigil.stream.settings.connections import Source
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.stream.sources.file import filled_lines
from graphvigil.stream.sources.mapping import decoder_for, unmapped
from graphvigil.stream.sources.partition import Decoder, Records
from graphvigil.stream.sources.positions import Position
from graphvigil.stream.sources.usage import Reasons

log = logging.getLogger(__name__)

_CHUNK = 1 << 20
_SAMPLED = 1000
_ATTRS = 20
_UNITS = {"ms": 1e11, "us": 1e14, "ns": 1e17}
"""Above these, a time is not in the coarser unit."""


class NoUsableEventError(InputError):
    """A file is in the right form, but every one of its records is set aside."""


def holds_events(path: Path) -> bool:
    """Whether the file is JSON lines, and no table."""
    first = b"" if has_sheets(path) else next(_filled_lines(path), (0, b""))[1]
    return first.startswith(b"{") or bool({".jsonl", ".ndjson", ".json"} & set(path.suffixes))


class EventFile:
    """JSON lines, read in their own order. A batch's `offset` is the line."""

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
            if source is None and _are_records(path):
                remedy = "such records need a source with a `map`, which `graphvigil init` writes"
            elif _sample(path):
                reasons = Reasons()
                for reason in faults.values():
                    reasons.add(reason)
                raise NoUsableEventError(
                    f"{path}: all {self._size:,} records were set aside. "
                    f"The commonest reason: {reasons.commonest}"
                )
            raise InputError(f"{path}, line {first['offset'][0]}: {faults[0]}; {remedy}")
        self.ids = first.texts_of(first.used(first["node"], first["target"]))
        """The nodes of its first lines."""
        if doubt := twins_among((), self.ids):
            log.warning("%s: %s", path, doubt)

    def __len__(self) -> int:
        return self._size

    def batches(self) -> Iterator[Batch]:
        """A line that is no event gives a row that is marked as refused."""
        now = time.time()
        for numbers, lines in _chunks(self._path):
            batch = _decoded(self._decode, lines, now)
            batch["offset"][:] = numbers[batch["offset"]]
            yield batch


def source_for(path: Path, settings: Settings) -> Source | None:
    """The source whose `map` applies to a file.

    That is the one that follows the file. Records from elsewhere, such as an older log or a
    topic's dump, take the map that makes events of most of them.
    """
    for source in settings.sources:
        if source.file and source.file.resolve() == path.resolve():
            return source
    mapped = [source for source in settings.sources if source.map]
    if not (mapped and _are_records(path)):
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


def map_for(path: Path, options: TableSettings) -> list[dict[str, Any]]:
    """A `map` for a file of records, by the names that a table's columns go by. None for events."""
    if not _are_records(path):
        return []
    records = [dict(_flat(record)) for record in _sample(path)]
    table = read_table(tabulated(records), EDGES, COUNTS, options=options, name=str(path))
    op = "edge" if table.has(*EDGES) else "count"
    roles = {"edge": (*EDGES, "type"), "count": ("node", "count", "stream")}[op]
    columns = {role: table[role] for role in (*roles, "time") if table.has(role)}
    when = _conditions(table, roles[:2])
    others = [c for c in table.others(*columns.values()) if c.name not in when]
    if "time" not in columns:
        refuse_a_time_passed_over(table, others)
    fields = {role.replace("count", "value"): column.name for role, column in columns.items()}
    rule: dict[str, Any] = {"op": op, "fields": fields}
    if "time" in columns:
        latest = np.nan_to_num(columns["time"].numbers()).max()
        units = [unit for unit, least in _UNITS.items() if latest > least]
        rule |= {"time_unit": unit} if (unit := options.time_unit or [None, *units][-1]) else {}
    if op == "edge" and others:
        fullest = sorted(others, key=lambda column: column.empty.sum())[:_ATTRS]
        rule["attrs"] = {c.name.replace(".", "_"): c.name for c in fullest if "[" not in c.name}
    return [rule | ({"when": when} if when else {})]


def _conditions(table: Table, needed: tuple[str, ...]) -> dict[str, list[str]]:
    """Those of `where`, and the kinds of record that are wanted from Suricata's mixed log."""
    when: dict[str, list[str]] = {}
    for test in table.options.where:
        if (column := table.named(test.column)) is not None:
            if not test.equal:
                raise table.error(f"--where {test}: a `map` can only name the values to keep")
            when.setdefault(column.name, []).append(test.value)
    if (kinds := table.named("event_type")) is not None and kinds.name not in when:
        whole = ~np.any([table[role].empty for role in needed], axis=0)
        names = kinds.take(np.flatnonzero(whole)).coded.names
        if "flow" in names or not whole.all():  # A flow has other records too, such as its alerts.
            when[kinds.name] = ["flow"] if "flow" in names else names
    return when


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.") if prefix.count(".") < 3 else ()
        elif not isinstance(value, list):
            yield prefix + key, value


def _are_records(path: Path) -> bool:
    records = _sample(path)
    return bool(records) and not any(record.get("op") in OPS for record in records)


def _sample(path: Path) -> list[dict[str, Any]]:
    records = []
    for _, line in islice(_filled_lines(path), _SAMPLED):
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            records.append(msgspec.json.decode(line, type=dict[str, Any]))
    return records


def _filled_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    for numbers, lines in _chunks(path):
        yield from zip(numbers.tolist(), lines, strict=True)


def _chunks(path: Path) -> Iterator[tuple[np.ndarray, list[bytes]]]:
    """The lines that are not blank, a good many at a time, with their numbers."""
    with open_bytes(path) as file:
        first = 1
        while lines := file.readlines(_CHUNK):
            filled, places = filled_lines(lines)
            if filled:
                yield first + np.fromiter(places, np.int64), filled
            first += len(lines)
