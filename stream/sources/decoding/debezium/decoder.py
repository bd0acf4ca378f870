"""Decodes one partition of Debezium's records."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

import msgspec
import numpy as np
from msgspec.structs import replace

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import NODE, Batch
from graphvigil.stream.events.checks import check
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Event
from graphvigil.stream.records import Record
from graphvigil.stream.sources.decoding.debezium.changes import (
    Change,
    changes_of,
    is_called,
    keys_of,
)
from graphvigil.stream.sources.decoding.debezium.differences import Effect
from graphvigil.stream.sources.decoding.debezium.drafts import TABLES, WHOLE_ROWS, Drafter
from graphvigil.stream.sources.decoding.debezium.rows import Rows
from graphvigil.stream.sources.decoding.mappings import (
    Draft,
    Row,
    tested_by,
    why_unmapped,
)
from graphvigil.stream.sources.partitions.partition import Records
from graphvigil.stream.sources.partitions.usage import mark_unmapped

log = logging.getLogger(__name__)

_WARNED = 20
_AT_A_TIME = 256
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
        self._unread, self._about = set[str | None](), lru_cache(TABLES)(self._about_table)
        self._deleted: Row | None = None
        """The key of the last delete in a table with a `primary_key`."""

    def __call__(self, records: Records, now: float) -> Batch:
        """Decode some records into a batch, with a row for each event and for each fault. One bad
        event does not refuse the others of its record."""
        effects = list(chain.from_iterable(self._effects(records, now)))
        rows: list[Sequence[Draft | None]] = [effect.events for effect in effects]
        odd = [i for i, effect in enumerate(effects) if effect.faults or not effect.events]
        for index in odd:
            rows[index] = [*rows[index], *[None] * max(len(effects[index].faults), 1)]
        sizes = list(map(len, rows))
        ends = np.cumsum(sizes)
        faults, unmapped = dict[int, str](), dict[int, str]()
        for index in odd:
            effect = effects[index]
            faults |= dict(enumerate(effect.faults, int(ends[index]) - len(effect.faults)))
            if effect.unmapped and not effect.faults:
                unmapped[index] = effect.unmapped
        records.notes += [(i, note) for i, effect in enumerate(effects) for note in effect.notes]
        records.memos += [MemoRecord(effect.events, len(effect.faults)) for effect in effects]
        snapshots = [effect.snapshot for effect in effects]
        batch = batch_of(msgspec.convert(list(chain.from_iterable(rows)), list[Event | None]))
        batch["offset"][:] = np.repeat(np.arange(len(sizes)), sizes)
        # A snapshot says when it read a row, and not since when its node has been so.
        read = np.repeat(np.array(snapshots, float), sizes)
        batch["undated"][:] = (batch["op"] == NODE) & (batch["time"] == read)
        batch.refuse(faults, faults.__getitem__)
        return mark_unmapped(check(batch, now), unmapped)

    def has_pending_events(self) -> bool:
        """Whether another partition has read a TRUNCATE that this one has yet to apply."""
        return bool(self._rows.truncations.pending())

    def _effects(self, records: Records, now: float) -> Iterator[list[Effect]]:
        """Yield the events, faults and state changes of each Debezium record, for a few hundred at
        a time. These are parsed, mapped to events table by table, and then applied in order."""
        count = len(records.values)
        arrivals = np.broadcast_to(records.arrivals, count).tolist()
        keys, offsets = list(records.keys or [None] * count), _offsets(records)
        # A retry is committed apart from the partition, so its shares are apart too.
        part, expires = "retried" if records.retried else self._partition, now + self._horizon
        self._latest = max(self._latest, self._reached())
        for start in range(0, count, _AT_A_TIME):
            some = slice(start, start + _AT_A_TIME)
            effects = [Effect(part, now, expires) for _ in offsets[some]]
            if not (start or records.retried):
                self._rows.catch_up(effects[0])
            read = changes_of(records.values[some], self._drafter.times)
            for index, fault in records.faults.items():
                if start <= index < some.stop:
                    read[index - start] = EventError(fault)
            changes = self._drafted(self._identified(read, keys[some], effects), effects)
            if records.retried or not self._insert(changes, offsets[some], arrivals[some], effects):
                with self._rows.loading(list(changes.values())):
                    if records.retried and records.retried.memo:
                        self._retry(records, changes.pop(0, None), arrivals[0], effects[0])
                    for at, change in changes.items():
                        self._follow(change, offsets[start + at], arrivals[start + at], effects[at])
            yield effects

    def _identified(
        self,
        read: list[Change | EventError | None],
        keys: list[bytes | None],
        effects: list[Effect],
    ) -> dict[int, Change]:
        """Return, by index, the changes of the tables that some mapping reads, each with its row's
        key and identity. Why any other record is left out goes into its entry in `effects`."""
        changes: dict[int, Change] = {}
        for at, (change, key) in enumerate(zip(read, keys_of(keys), strict=True)):
            if not isinstance(change, Change):
                effects[at].faults += [str(change)] if change else []
                continue
            named, change.key = change.table, key
            change.table, is_read, primary = self._about(named)
            try:
                if not (is_read or change.op == "tombstone"):
                    self._pass_over(change, named, effects[at])
                elif not primary or self._complete_key(change, primary):
                    changes[at] = change
            except EventError as error:
                effects[at].faults.append(str(error))
        keyed = [c for c in changes.values() if c.key is not None and c.op != "t"]
        identities = self._rows.identities([change.key for change in keyed])
        for change, identity in zip(keyed, identities, strict=True):
            change.identity = identity
        return changes

    def _about_table(self, named: str | None) -> tuple[str | None, bool, set[str]]:
        """Return the table that a record's name for it stands for, whether a mapping reads it, and
        its `primary_key`."""
        is_own = not named or ("." not in named and is_called(self._table, named))
        table = self._table if is_own else named
        return table, bool(self._drafter.rules_for(table)), self._drafter.primary_key(table)

    def _pass_over(self, change: Change, named: str | None, effect: Effect) -> None:
        if not (named or change.source):
            raise EventError(_NO_TABLE)
        effect.unmapped = f"no rule of the `map` reads the table `{change.table!s:.200}`"
        if change.table not in self._unread and len(self._unread) < _WARNED:
            self._unread.add(change.table)
            log.warning("No rule reads the table %.200r.", change.table)

    def _complete_key(self, change: Change, primary: set[str]) -> bool:
        """Add the columns of its table's `primary_key` to a change's key. Return False for a
        tombstone that lacks them, and only follows the delete of its row."""
        if (key := change.key) is None or change.op == "t" or primary <= key.keys():
            return True
        if change.op == "tombstone":
            if key != self._deleted:
                raise EventError(_LONE_TOMBSTONE)
            return False
        row, self._deleted = change.after or change.before or {}, None if change.after else key
        if lacking := primary - row.keys() - key.keys():
            raise EventError(f"the row lacks its `primary_key` `{min(lacking)}`; {WHOLE_ROWS}")
        change.key = {column: row.get(column) for column in primary} | key
        return True

    def _drafted(self, changes: dict[int, Change], effects: list[Effect]) -> dict[int, Change]:
        """Map the changed rows to events, which are stored on the changes. A change with unreadable
        ids is left out of the result, and the reason goes into its entry in `effects`."""
        by_table = defaultdict[str | None, dict[int, Change]](dict)
        for at, change in changes.items():
            if change.after:
                by_table[change.table][at] = change
        for table, own in by_table.items():
            bare = [at for at, change in own.items() if not change.has_schema]
            rows = [own[at].after or {} for at in bare]
            for place, fault in self._drafter.decimal_ids(table, rows).items():
                effects[bare[place]].faults.append(fault)
                del changes[bare[place]], own[bare[place]]
            self._drafter.draft(table, list(own.values()))
        return changes

    def _insert(
        self,
        by_index: dict[int, Change],
        offsets: Sequence[int],
        arrivals: list[float],
        effects: list[Effect],
    ) -> bool:
        """Do at once what `_follow` does for each record, if all bring new rows, as in a snapshot
        or a table that only grows. Otherwise do nothing, and return False."""
        changes = list(by_index.values())
        if not len(changes) == len(offsets) == offsets[-1] - offsets[0] + 1 or effects[0].events:
            return False
        pairs = zip(changes, arrivals, strict=True)
        times = [arrival if change.time is None else change.time for change, arrival in pairs]
        if not self._rows.insert(changes, offsets, times, effects):
            return False
        for change, time, effect in zip(changes, times, effects, strict=True):
            if change.op == "r" or not change.made:
                self._describe(change, time, effect)
        self._latest = max(self._latest, float(np.minimum(times, arrivals).max()))
        return True

    def _describe(self, change: Change, time: float, effect: Effect) -> None:
        """Note in `effect` whether a snapshot has read the row, and why no mapping applies."""
        if change.after and not change.made:
            rules = self._drafter.rules_for(change.table).values()
            effect.unmapped = why_unmapped(tested_by(rules), change.after)
        effect.snapshot = time if change.op == "r" else None

    def _follow(self, change: Change, offset: int, arrival: float, effect: Effect) -> None:
        time = arrival if change.time is None else change.time
        if change.op == "tombstone" and self._latest > -math.inf:
            time = min(time, self._latest)
        self._describe(change, time, effect)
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
        return replace(gone, key=key, identity=self._rows.identities([key])[0])

    def _retry(
        self, records: Records, change: Change | None, arrival: float, effect: Effect
    ) -> None:
        """Retry a set-aside change: add its refused events, and make those that had failed, unless
        the row has changed since."""
        assert records.retried
        parts, offset = records.retried.parts, records.position(0).number
        memo = msgspec.json.decode(records.retried.memo or b"", type=MemoRecord)
        key = keys_of(records.keys)[0] if records.keys else None
        identity = change.identity if change else self._rows.identities([key])[0]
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
