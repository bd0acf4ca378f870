"""Decodes one partition of Debezium's records."""

import logging
import math
from collections.abc import Callable
from itertools import repeat

import msgspec
import numpy as np

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import NODE, Batch
from graphvigil.stream.events.checks import check
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Event
from graphvigil.stream.records import Record
from graphvigil.stream.sources.decoding.debezium.changes import change_of, is_called
from graphvigil.stream.sources.decoding.debezium.drafts import Drafter
from graphvigil.stream.sources.decoding.debezium.rows import Effect, Key, Rows
from graphvigil.stream.sources.decoding.mappings import (
    Draft,
    applies,
    event_of,
    tested_by,
    why_unmapped,
)
from graphvigil.stream.sources.partitions.partition import Records
from graphvigil.stream.sources.partitions.usage import mark_unmapped

log = logging.getLogger(__name__)

_WARNED = 20
_NO_TABLE = (
    "the row names no table, and no rule is for the one that ends its topic's name; add `table` to "
    "the `add.fields` of `ExtractNewRecordState`"
)


class MemoRecord(Record):
    """The events that a set-aside change has made, stored with it for a retry. They cannot be
    worked out again, since the row is remembered as having made them."""

    events: list[Draft]
    faults: int
    """The number of events that could not be made."""


class DebeziumDecoder:
    """Turns change events into the events that keep the graph and the counts like their tables.

    `table` is the one to assume where a record names none. `reached` gives the time that events
    have come to, which is that of a tombstone.
    """

    def __init__(
        self,
        drafter: Drafter,
        rows: Rows,
        table: str | None,
        partition: str,
        horizon: float,
        reached: Callable[[], float],
    ) -> None:
        self._drafter, self._rows, self._table, self._partition = drafter, rows, table, partition
        self._horizon, self._reached, self._latest = horizon, reached, -math.inf
        self._unread = set[str | None]()

    def __call__(self, records: Records, now: float) -> Batch:
        """Decode some records into a batch, with a row for each event and for each fault. One bad
        event does not refuse the others of its record."""
        events: list[Event | None] = []
        faults, unmapped, sizes = dict[int, str](), dict[int, str](), []
        for index, effect in enumerate(effects := self._effects(records, now)):
            start = len(events)
            events += map(event_of, effect.events)
            if effect.faults or not effect.events:
                faults |= dict(enumerate(effect.faults, len(events)))
                events += [None] * max(len(effect.faults), 1)
            if effect.unmapped and not (effect.events or effect.faults):
                unmapped[index] = effect.unmapped
            records.notes.extend(zip(repeat(index), effect.notes))
            records.memos.append(MemoRecord(effect.events, len(effect.faults)))
            sizes.append(len(events) - start)
        batch = batch_of(events)
        batch["offset"][:] = np.repeat(np.arange(len(sizes)), sizes)
        # A snapshot says when it read a row, and not since when its node has been so.
        read = np.repeat(np.array([effect.snapshot for effect in effects], float), sizes)
        batch["undated"][:] = (batch["op"] == NODE) & (batch["time"] == read)
        batch.refuse(faults, faults.__getitem__)
        return mark_unmapped(check(batch, now), unmapped)

    def has_pending_events(self) -> bool:
        """Whether another partition has read a TRUNCATE that this one has yet to apply."""
        return bool(self._rows.truncations.pending())

    def _effects(self, records: Records, now: float) -> list[Effect]:
        arrivals = np.broadcast_to(records.arrivals, len(records.values)).tolist()
        keys = list(map(self._rows.key, records.keys or [None] * len(arrivals)))
        # A retry is committed apart from the partition, so its shares are apart too.
        part = "retried" if records.retried else self._partition
        effects = [Effect(part, now, now + self._horizon) for _ in keys]
        self._latest = max(self._latest, self._reached())
        if effects and not records.retried:
            self._rows.catch_up(effects[0])
        with self._rows.loading(keys):
            for index, (key, arrival, effect) in enumerate(
                zip(keys, arrivals, effects, strict=True)
            ):
                if records.retried and records.retried.memo:
                    self._decode_again(records, key, arrival, effect)
                else:
                    self._decode(records, index, key, arrival, effect)
        return effects

    def _decode(
        self, records: Records, index: int, key: Key | None, arrival: float, effect: Effect
    ) -> None:
        try:
            if fault := records.faults.get(index):
                raise EventError(fault)
            if (change := change_of(records.values[index], self._drafter.times)) is None:
                return
            named = change.table
            if not named or ("." not in named and is_called(self._table, named)):
                change.table = self._table
            rules = [rule for _, rule in self._drafter.rules_for(change.table)]
            if change.op != "tombstone" and not rules:
                if named or change.source:
                    effect.unmapped = (
                        f"no rule of the `map` reads the table `{change.table!s:.200}`"
                    )
                    return self._pass_over(change.table)
                raise EventError(_NO_TABLE)
            if (row := change.after) and not any(applies(rule, row) for rule in rules):
                effect.unmapped = why_unmapped(tested_by(rules), row)
            if row and not change.has_schema:
                self._drafter.refuse_decimal_ids(change.table, row)
            time = arrival if change.time is None else change.time
            if change.op == "tombstone" and self._latest > -math.inf:
                time = min(time, self._latest)
            effect.snapshot = time if change.op == "r" else None
            self._rows.follow(change, key, records.position(index).number, time, effect)
            self._latest = max(self._latest, min(time, arrival))
        except EventError as error:
            effect.faults.append(str(error))

    def _pass_over(self, table: str | None) -> None:
        if table not in self._unread and len(self._unread) < _WARNED:
            self._unread.add(table)
            log.warning("No rule reads the table %.200r.", table)

    def _decode_again(
        self, records: Records, key: Key | None, arrival: float, effect: Effect
    ) -> None:
        """Retry a set-aside change: add its refused events, and make those that had failed, unless
        the row has changed since."""
        assert records.retried
        parts = records.retried.parts
        memo = msgspec.json.decode(records.retried.memo or b"", type=MemoRecord)
        if memo.faults and not self._rows.has_changed(key, records.position(0).number):
            self._decode(records, 0, key, arrival, effect)
        if not key and effect.events:  # then they were all made anew
            effect.events = [e for e in effect.events if e not in memo.events]
        effect.events[:0] = [e for n, e in enumerate(memo.events) if not parts or n in parts]
