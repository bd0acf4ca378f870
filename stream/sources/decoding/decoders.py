"""The decoders of a source's records: plain events, its own records by a `map`, or Debezium's."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.decoding import decode, gathered, parsed
from graphvigil.stream.settings.connections import EventMapping, SourceSettings
from graphvigil.stream.sources.decoding.debezium.decoder import DebeziumDecoder
from graphvigil.stream.sources.decoding.debezium.drafts import Drafter
from graphvigil.stream.sources.decoding.debezium.rows import Rows
from graphvigil.stream.sources.decoding.mappings import (
    Row,
    applying,
    checked_events,
    drafts_of,
    suffixes_of,
    tested_by,
    why_unmapped,
)
from graphvigil.stream.sources.decoding.mappings import field as field_of
from graphvigil.stream.sources.partitions.memory import Memory
from graphvigil.stream.sources.partitions.partition import Decoder, Records
from graphvigil.stream.sources.partitions.usage import mark_unmapped

log = logging.getLogger(__name__)

_UNMAPPED = 100
_json = msgspec.json.Decoder().decode


@dataclass(frozen=True)
class Origin:
    """The Kafka partition that Debezium's records come from, and the state needed to follow its
    rows. The defaults serve a file."""

    table: str | None = None
    """The table of a record that names none: the topic's name, which ends with the table's."""
    topic: str = ""
    partition: str = ""
    """The names of the topic and of the partition in the `memory`."""
    memory: Memory = field(default_factory=Memory)
    inherited: Collection[str] = ()
    """The kinds of event that a row may stand for although it is not remembered."""
    horizon: float = 0.0
    """How long a deleted row is remembered."""
    reached: Callable[[], float] = lambda: -math.inf
    """Returns the event time that the engine or the partition has reached."""


def unmapped(zone: ZoneInfo | None) -> Decoder:
    """Return the decoder for a source without a `map`, whose records are already events."""
    return lambda records, now: decode(records.values, now, zone)


def decoder_for(
    source: SourceSettings, zone: ZoneInfo | None, origin: Origin | None = None
) -> Decoder:
    """Build the decoder that turns the records of one of a source's partitions into events."""
    if source.each:
        return _of_items(source.each, decoder_for(source.model_copy(update={"each": None}), zone))
    if source.debezium:
        at, drafter = origin or Origin(), Drafter(source.map, zone)
        rows = Rows(drafter, at.memory, at.topic, at.partition, at.inherited)
        return DebeziumDecoder(drafter, rows, at.table, at.partition, at.horizon, at.reached)
    return _MappingDecoder(source.map, zone) if source.map else unmapped(zone)


class _MappingDecoder:
    """Makes events of a system's own JSON records by a source's `map`. A record is refused whole if
    one of its events is."""

    def __init__(self, rules: Sequence[EventMapping], zone: ZoneInfo | None) -> None:
        self._mappings, self._tested = list(_with_their_suffixes(rules)), tested_by(rules)
        self._zone, self._passed_over = zone, 0.0

    def __call__(self, records: Records, now: float) -> Batch:
        rows, outcomes = dict[int, Row](), list[Any]()
        for index, raw in enumerate(records.values):
            try:
                if not isinstance(record := parsed(raw, _json), dict):
                    raise EventError("the record is not a JSON object")
                rows[index] = record
                outcomes.append([])
            except EventError as error:
                outcomes.append(error.with_traceback(None))
        indexes, objects = list(rows), list(rows.values())
        for rule, suffixes in self._mappings:
            chosen = applying(rule, objects)
            drafts = drafts_of(rule, [objects[at] for at in chosen], suffixes)
            for at, event in zip(chosen, checked_events(rule.op, drafts), strict=True):
                if type(made := outcomes[indexes[at]]) is list:
                    made.append(event)
                    outcomes[indexes[at]] = EventError(event) if type(event) is str else made
        reasons = {i: why_unmapped(self._tested, rows[i]) for i in indexes if not outcomes[i]}
        self._warn_if_none_applies(rows, reasons)
        return mark_unmapped(gathered(outcomes, now, self._zone), reasons)

    def _warn_if_none_applies(self, rows: dict[int, Row], passed_over: Collection[int]) -> None:
        for index, row in rows.items() if self._passed_over < _UNMAPPED else ():
            self._passed_over += 1 if index in passed_over else math.inf
            if self._passed_over == _UNMAPPED:
                log.warning(
                    "No rule of the `map` has applied to the first %d records. One has %.200r.",
                    *(_UNMAPPED, {path: field_of(row, path) for path in self._tested}),
                )


def _with_their_suffixes(
    rules: Sequence[EventMapping],
) -> Iterator[tuple[EventMapping, dict[str, str]]]:
    """Yield each record-to-event mapping with the suffixes to append to its `event_id` and `key`,
    which keep the events of one record distinct. A mapping that removes an edge by its `key` comes
    once more for each suffix of a key, so that it removes all the edges made from a record."""
    pairs = list(zip(rules, suffixes_of(rules), strict=True))
    of_edges = sorted({own["key"] for rule, own in pairs if rule.op == "edge" and "key" in own})
    for rule, own in pairs:
        yield rule, own
        if rule.op == "remove_edge" and "key" in rule.fields:
            for suffix in of_edges:
                yield rule, {"key": suffix, "event_id": f"{own.get('event_id', '')} key{suffix}"}


def items_of(record: object, path: str) -> list[bytes]:
    """Return, as JSON, the items of the list that a record has at the path `each`."""
    if not isinstance(items := field_of(record, path), list):
        raise EventError(f"the record has no list at `{path}`, which `each` names")
    return list(map(msgspec.json.encode, items))


def _of_items(path: str, decoder: Decoder) -> Decoder:
    """Return a decoder for JSON records that each hold a list of inner records at `path`. It
    decodes those with `decoder`, and a bad one is rejected without affecting the others."""

    def decoded(records: Records, now: float) -> Batch:
        batches = []
        for index, raw in enumerate(records.values):
            try:
                items = items_of(parsed(raw, _json), path)
                batch = decoder(replace(records, values=items), now) if items else Batch.blank(1)
            except EventError as error:
                batch = gathered([error], now)
            batch["offset"][:] = index
            batches.append(batch)
        return Batch.join(batches)

    return decoded
