"""Decodes one partition of Debezium's records."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain, repeat

import msgspec
import numpy as np
from msgspec.structs import replace

from graphvigil.runtime.arrays import Times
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
_AT_A_TIME = 1024
"""So many records' objects stay in the processor's cache from one step to the next."""
_NO_TABLE = (
    "the row names no table, and no rule is for the one that ends its topic's name; add `table` to "
    "the `add.fields` of `ExtractNewRecordState`"
)
_LONE_TOMBSTONE = (
    "a tombstone came without its delete, and its key lacks the `primary_key`, so the row is not "
    "known; do not compact a topic whose keys `message.key.columns` has chosen, or drop its deletes"
)

Effects = defaultdict[int, Effect]
"""By a record's index. New rows that are applied at once mostly have none."""


class MemoRecord(Record, gc=False):
    """The graph events made from a rejected Debezium change, stored with it for a retry. They
    cannot be worked out again, since the decoder already remembers the database row as having made
    them."""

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
        event does not refuse the others of its record.

        A few hundred records at a time are parsed, mapped to events table by table, and applied in
        order; or all at once if they only bring new rows, as in a snapshot.
        """
        count = len(records.values)
        # A retry is committed apart from the partition, so its shares are apart too.
        part = "retried" if records.retried else self._partition
        effects: Effects = defaultdict(partial(Effect, part, now, now + self._horizon))
        if count and not records.retried:
            self._rows.catch_up(effects[0])
        self._latest = max(self._latest, self._reached())
        arrivals, offsets = np.broadcast_to(records.arrivals, count).tolist(), _offsets(records)
        events, snapshots = list[list[Draft]](), np.full(count, np.nan)
        for start in range(0, count, _AT_A_TIME):
            some = range(start, min(start + _AT_A_TIME, count))
            changes = self._drafted(self._identified(records, some, effects), effects)
            times = [arrivals[i] if c.time is None else c.time for i, c in changes.items()]
            read = {i: t for (i, c), t in zip(changes.items(), times, strict=True) if c.op == "r"}
            snapshots[list(read)] = list(read.values())
            own = offsets[start : some.stop]
            gapless = len(changes) == len(own) == own[-1] - own[0] + 1
            is_plain = gapless and not (records.retried or (not start and effects[0].notes))
            if is_plain and (new := self._rows.insert(list(changes.values()), own, times, now)):
                events += new[0]
                records.notes.append((start, new[1]))
                reached = np.minimum(times, arrivals[start : some.stop]).max()
                self._latest = max(self._latest, float(reached))
                for index in [index for index, change in changes.items() if not change.made]:
                    self._explain(changes[index], effects[index])
                continue
            with self._rows.loading(list(changes.values())):
                if records.retried and records.retried.memo:
                    self._retry(records, changes.pop(0, None), arrivals[0], effects[0])
                for index, change in changes.items():
                    self._follow(change, offsets[index], arrivals[index], effects[index])
            events += [effects[index].events for index in some]
            records.notes += [(index, note) for index in some for note in effects[index].notes]
        return _batch_of(records, events, effects, snapshots, now)

    def has_pending_events(self) -> bool:
        """Whether another partition has read a TRUNCATE that this one has yet to apply."""
        return bool(self._rows.truncations.pending())

    def _identified(self, records: Records, some: range, effects: Effects) -> dict[int, Change]:
        """Parse some records, and return by index the changes of the tables that a mapping reads,
        each with its row's key and identity. Why any other is left out goes into `effects`."""
        read = changes_of(records.values[some.start : some.stop], self._drafter.times)
        keys = keys_of(records.keys[some.start : some.stop]) if records.keys else [None] * len(some)
        for index in records.faults.keys() & some if records.faults else ():
            read[index - some.start] = EventError(records.faults[index])
        changes: dict[int, Change] = {}
        for at, change, key in zip(some, read, keys, strict=True):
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

    def _drafted(self, changes: dict[int, Change], effects: Effects) -> dict[int, Change]:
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

    def _explain(self, change: Change, effect: Effect) -> None:
        """Note in `effect` why no mapping applies to a row, if none does."""
        if change.after and not change.made:
            rules = self._drafter.rules_for(change.table).values()
            effect.unmapped = why_unmapped(tested_by(rules), change.after)

    def _follow(self, change: Change, offset: int, arrival: float, effect: Effect) -> None:
        time = arrival if change.time is None else change.time
        if change.op == "tombstone" and self._latest > -math.inf:
            time = min(time, self._latest)
        self._explain(change, effect)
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
        """Retry a rejected database change record, putting its events in `effect`. Events that were
        decoded but refused are sent again. Those that could not be decoded are tried afresh, unless
        the database row has changed since."""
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


def _batch_of(
    records: Records, events: list[list[Draft]], effects: Effects, snapshots: Times, now: float
) -> Batch:
    """Build one batch from the `events` that some Debezium records have made, with a refused row
    for each error in their `effects`. Keep with each record what a retry of it would need.
    `snapshots` has the time at which a snapshot read each row, or NaN."""
    records.memos += map(MemoRecord, events, repeat(0))
    odd = {i: effect for i, effect in effects.items() if effect.faults or not events[i]}
    rows: list[Sequence[Draft | None]] = list(events)
    for index, effect in odd.items():
        rows[index] = [*events[index], *[None] * max(len(effect.faults), 1)]
        records.memos[index].faults = len(effect.faults)
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    ends, faults = sizes.cumsum(), dict[int, str]()
    for index, effect in sorted(odd.items()):
        faults |= dict(enumerate(effect.faults, int(ends[index]) - len(effect.faults)))
    batch = batch_of(msgspec.convert(list(chain.from_iterable(rows)), list[Event | None]))
    batch["offset"][:] = np.repeat(np.arange(len(rows)), sizes)
    # A snapshot says when it read a row, and not since when its node has been so.
    batch["undated"][:] = (batch["op"] == NODE) & (batch["time"] == np.repeat(snapshots, sizes))
    batch.refuse(faults, faults.__getitem__)
    unmapped = {
        i: each.unmapped for i, each in sorted(odd.items()) if each.unmapped and not each.faults
    }
    return mark_unmapped(check(batch, now), unmapped)


def _offsets(records: Records) -> Sequence[int]:
    """Return each record's offset. They rise, so the first and the last show if there is a gap."""
    if count := len(records.values):
        first, last = (records.position(index).number for index in (0, count - 1))
        if last - first == count - 1:
            return range(first, last + 1)
    return [records.position(index).number for index in range(count)]
