"""Decodes one partition of Debezium's records."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import NODE, Batch
from graphvigil.stream.events.checks import check
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.records import Record
from graphvigil.stream.sources.decoding.debezium.changes import Change, change_of, is_called, key_of
from graphvigil.stream.sources.decoding.debezium.differences import Effect
from graphvigil.stream.sources.decoding.debezium.drafts import WHOLE_ROWS, Drafter
from graphvigil.stream.sources.decoding.debezium.rows import Rows
from graphvigil.stream.sources.decoding.mappings import (
    Draft,
    Row,
    event_of,
    tested_by,
    why_unmapped,
)
from graphvigil.stream.sources.partitions.partition import Records
from graphvigil.stream.sources.partitions.usage import mark_unmapped

log = logging.getLogger(__name__)

_WARNED = 20
_AT_A_TIME = 250
"""So many records' objects stay in the processor's cache from one step to the next."""
_NO_TABLE = (
    "the row names no table, and no rule is for the one that ends its topic's name; add `table` to "
    "the `add.fields` of `ExtractNewRecordState`"
)
_LONE_TOMBSTONE = (
    "a tombstone came without its delete, and its key lacks the `primary_key`, so the row is not "
    "known; do not compact a topic whose keys `message.key.columns` has chosen, or drop its deletes"
)


class MemoRecord(Record, gc=False):
    """The events that a set-aside change has made, stored with it for a retry. They cannot be
    worked out again, since the row is remembered as having made them."""

    events: list[Draft]
    faults: int
    """The number of events that could not be made."""


class DebeziumDecoder:
    """Decodes Debezium's change records into events that keep the graph and the counts in step with
    the database's tables.

    `table` is assumed where a record names none. `reached` returns the current event time, which
    dates a tombstone.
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
        self._deleted: Row | None = None
        """The key of the last delete in a table with a `primary_key`."""

    def __call__(self, records: Records, now: float) -> Batch:
        """Decode some records into a batch, with a row for each event and for each fault. One bad
        event does not refuse the others of its record."""
        drafts: list[Draft | None] = []
        faults, unmapped, sizes, snapshots = dict[int, str](), dict[int, str](), [], []
        for index, effect in enumerate(self._effects(records, now)):
            start = len(drafts)
            drafts += effect.events
            if effect.faults or not effect.events:
                faults |= dict(enumerate(effect.faults, len(drafts)))
                drafts += [None] * max(len(effect.faults), 1)
                if effect.unmapped and not (effect.events or effect.faults):
                    unmapped[index] = effect.unmapped
            for note in effect.notes:
                records.notes.append((index, note))
            records.memos.append(MemoRecord(effect.events, len(effect.faults)))
            sizes.append(len(drafts) - start)
            snapshots.append(effect.snapshot)
        batch = batch_of([event_of(draft) if draft else None for draft in drafts])
        batch["offset"][:] = np.repeat(np.arange(len(sizes)), sizes)
        # A snapshot says when it read a row, and not since when its node has been so.
        read = np.repeat(np.array(snapshots, float), sizes)
        batch["undated"][:] = (batch["op"] == NODE) & (batch["time"] == read)
        batch.refuse(faults, faults.__getitem__)
        return mark_unmapped(check(batch, now), unmapped)

    def has_pending_events(self) -> bool:
        """Whether another partition has read a TRUNCATE that this one has yet to apply."""
        return bool(self._rows.truncations.pending())

    def _effects(self, records: Records, now: float) -> Iterator[Effect]:
        """Yield the events, faults and state changes of each Debezium record. A few hundred records
        at a time are parsed, mapped to events table by table, and then applied in order."""
        count = len(records.values)
        arrivals = np.broadcast_to(records.arrivals, count).tolist()
        keys, offsets = list(records.keys or [None] * count), _offsets(records)
        # A retry is committed apart from the partition, so its shares are apart too.
        part, expires = "retried" if records.retried else self._partition, now + self._horizon
        self._latest = max(self._latest, self._reached())
        for start in range(0, count, _AT_A_TIME):
            indexes = range(start, min(start + _AT_A_TIME, count))
            effects = {index: Effect(part, now, expires) for index in indexes}
            if not (start or records.retried):
                self._rows.catch_up(effects[0])
            changes, by_table = dict[int, Change](), defaultdict[str | None, list[int]](list)
            for index, effect in effects.items():
                try:
                    if fault := records.faults.get(index):
                        raise EventError(fault)
                    if change := self._read(records.values[index], keys[index], effect):
                        changes[index] = change
                        by_table[change.table].append(index)
                except EventError as error:
                    effect.faults.append(str(error))
            for table, own in by_table.items():
                self._draft(table, own, changes, effects)
            with self._rows.loading(list(changes.values())):
                if records.retried and records.retried.memo:
                    self._retry(records, changes.pop(0, None), arrivals[0], effects[0])
                for index, change in changes.items():
                    self._follow(change, offsets[index], arrivals[index], effects[index])
            yield from effects.values()

    def _read(self, value: bytes | None, key: bytes | None, effect: Effect) -> Change | None:
        """Parse a record into a change of a table that some mapping reads, or else return None."""
        if (change := change_of(value, self._drafter.times)) is None:
            return None
        named = change.table
        if not named or ("." not in named and is_called(self._table, named)):
            change.table = self._table
        if change.op == "tombstone" or self._drafter.rules_for(change.table):
            change.key = key_of(key)
            return self._identified(change)
        if not (named or change.source):
            raise EventError(_NO_TABLE)
        effect.unmapped = f"no rule of the `map` reads the table `{change.table!s:.200}`"
        if change.table not in self._unread and len(self._unread) < _WARNED:
            self._unread.add(change.table)
            log.warning("No rule reads the table %.200r.", change.table)
        return None

    def _identified(self, change: Change) -> Change | None:
        """Give a change the identity of its row: its record's key, and the table's `primary_key`
        if a mapping names one. A tombstone that only follows a delete of such a row gives None."""
        if (key := change.key) is None or change.op == "t":
            return change
        if (primary := self._drafter.primary_key(change.table)) and not primary <= key.keys():
            if change.op == "tombstone":
                if key != self._deleted:
                    raise EventError(_LONE_TOMBSTONE)
                return None
            row, self._deleted = change.after or change.before or {}, None if change.after else key
            if lacking := primary - row.keys() - key.keys():
                raise EventError(f"the row lacks its `primary_key` `{min(lacking)}`; {WHOLE_ROWS}")
            change.key = {column: row.get(column) for column in primary} | key
        change.identity = self._rows.identity(change.key)
        return change

    def _draft(
        self,
        table: str | None,
        indexes: list[int],
        changes: dict[int, Change],
        effects: dict[int, Effect],
    ) -> None:
        """Map one table's changed rows to events, which are stored on the changes. A change with
        unreadable ids is removed from `changes`, and the reason is added to its entry in
        `effects`."""
        bare = {i: row for i in indexes if (row := changes[i].after) and not changes[i].has_schema}
        places = list(bare)
        for at, fault in self._drafter.decimal_ids(table, list(bare.values())).items():
            effects[places[at]].faults.append(fault)
            del changes[places[at]]
        self._drafter.draft(table, [c for c in map(changes.get, indexes) if c and c.after])

    def _follow(self, change: Change, offset: int, arrival: float, effect: Effect) -> None:
        time = arrival if change.time is None else change.time
        if change.op == "tombstone" and self._latest > -math.inf:
            time = min(time, self._latest)
        if change.after and not change.made:
            rules = self._drafter.rules_for(change.table).values()
            effect.unmapped = why_unmapped(tested_by(rules), change.after)
        effect.snapshot = time if change.op == "r" else None
        try:
            if change.before and change.after and (deletion := self._of_former_key(change)):
                self._rows.follow(deletion, offset, time, effect)
                change.op = "c"
            self._rows.follow(change, offset, time, effect)
        except EventError as error:
            effect.faults.append(str(error))
        else:
            if time > self._latest:
                self._latest = max(self._latest, min(time, arrival))

    def _of_former_key(self, change: Change) -> Change | None:
        """Return the deletion of the old row, if an update has changed the `primary_key`. Debezium
        sends that itself only where the record's key changes."""
        primary, before = self._drafter.primary_key(change.table), change.before or {}
        key = change.key and change.key | {c: before[c] for c in primary & before.keys()}
        if key == change.key:
            return None
        gone = replace(change, op="d", after=None, made=None, long_values=None)
        return replace(gone, key=key, identity=self._rows.identity(key))

    def _retry(
        self, records: Records, change: Change | None, arrival: float, effect: Effect
    ) -> None:
        """Retry a set-aside change: add its refused events, and make those that had failed, unless
        the row has changed since."""
        assert records.retried
        parts, offset = records.retried.parts, records.position(0).number
        memo = msgspec.json.decode(records.retried.memo or b"", type=MemoRecord)
        key = key_of(records.keys[0]) if records.keys else None
        identity = change.identity if change else self._rows.identity(key)
        if not memo.faults or self._rows.has_changed(identity, offset):
            effect.faults.clear()
        elif change:
            self._follow(change, offset, arrival, effect)
        if key is None and effect.events:  # then they were all made anew
            effect.events = [e for e in effect.events if e not in memo.events]
        effect.events[:0] = [e for n, e in enumerate(memo.events) if not parts or n in parts]


def _offsets(records: Records) -> Sequence[int]:
    """Return each record's offset. They rise, so the first and the last show if there is a gap."""
    if count := len(records.values):
        first, last = (records.position(index).number for index in (0, count - 1))
        if last - first == count - 1:
            return range(first, last + 1)
    return [records.position(index).number for index in range(count)]
