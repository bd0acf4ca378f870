"""Decodes one partition of Debezium's records."""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.checks import check
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Event
from graphvigil.stream.records import Record
from graphvigil.stream.sources.debezium.changes import change_of, key_of
from graphvigil.stream.sources.debezium.drafts import Drafter
from graphvigil.stream.sources.debezium.rows import Effect, Rows
from graphvigil.stream.sources.partition import Records
from graphvigil.stream.sources.rules import Draft, event_of

_NO_TABLE = (
    "the row names no table, and no rule is for the one that ends its topic's name; add `table` to "
    "the `add.fields` of `ExtractNewRecordState`"
)


class MemoRecord(Record):
    """What is kept with a record that is set aside. Its events cannot be worked out again, since
    its row is remembered as having made them."""

    events: list[Draft]
    faults: int
    """How many rows of faults followed them."""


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

    def __call__(self, records: Records, now: float) -> Batch:
        """A row for each event and for each fault. Unlike a `map`'s, each is refused alone."""
        arrivals = np.broadcast_to(records.arrivals, len(records.values)).tolist()
        events: list[Event | None] = []
        keys = list(records.keys or [None] * len(arrivals))
        faults, sizes = dict[int, str](), []
        for index, arrival in enumerate(arrivals):
            # A retry is committed apart from the partition, so its shares are apart too.
            effect = Effect(
                "retried" if records.retried else self._partition, now, now + self._horizon
            )
            if records.retried and records.retried.memo:
                self._decode_again(records, keys[0], arrival, effect)
            else:
                self._decode(records, index, keys[index], arrival, effect)
            start = len(events)
            events += map(event_of, effect.events)
            faults |= dict(enumerate(effect.faults, len(events)))
            events += [None] * max(len(effect.faults), not effect.events)
            records.notes += ((index, note) for note in effect.notes)
            records.memos.append(MemoRecord(effect.events, len(effect.faults)))
            sizes.append(len(events) - start)
        batch = batch_of(events)
        batch["offset"][:] = np.repeat(np.arange(len(sizes)), sizes)
        batch.refuse(faults, faults.__getitem__)
        return check(batch, now)

    def _decode(
        self, records: Records, index: int, key: bytes | None, arrival: float, effect: Effect
    ) -> None:
        try:
            if fault := records.faults.get(index):
                raise EventError(fault)
            if (change := change_of(records.values[index], self._drafter.times)) is None:
                return
            named, change.table = change.table, change.table or self._table
            if change.op != "tombstone" and not self._drafter.rules_for(change.table):
                if named or change.source:
                    return
                raise EventError(_NO_TABLE)
            time = arrival if change.time is None else change.time
            reached = max(self._latest, self._reached())
            if change.op == "tombstone" and reached > -math.inf:
                time = min(time, reached)
            self._rows.follow(change, key_of(key), records.position(index).number, time, effect)
            self._latest = max(self._latest, min(time, arrival))
        except EventError as error:
            effect.faults.append(str(error))

    def _decode_again(
        self, records: Records, key: bytes | None, arrival: float, effect: Effect
    ) -> None:
        """The events that were refused, and those that could not be made, unless a later change of
        the row has made them needless."""
        assert records.retried
        parts = records.retried.parts
        memo = msgspec.json.decode(records.retried.memo or b"", type=MemoRecord)
        if memo.faults and not self._rows.has_changed(key_of(key), records.position(0).number):
            self._decode(records, 0, key, arrival, effect)
        if not key and effect.events:  # then they were all made anew
            effect.events = [e for e in effect.events if e not in memo.events]
        effect.events[:0] = [e for n, e in enumerate(memo.events) if not parts or n in parts]
