"""Stores the events that each database row mapped to, so that the row's next change can undo them.

A change's own `before` cannot serve: by default it holds only the key, a tombstone has none, and a
repeated snapshot gives no sign of being one. So a change emits the difference between the row's old
and new events.
"""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import chain, repeat
from typing import Any

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.checks import fault_of_time
from graphvigil.stream.records import Record
from graphvigil.stream.sources.decoding.debezium.changes import Change
from graphvigil.stream.sources.decoding.debezium.columns import is_unavailable
from graphvigil.stream.sources.decoding.debezium.differences import (
    Effect,
    Step,
    add_difference,
    encode,
    first_events,
    is_unshared,
    pair_of,
    share_key,
    subject_of,
)
from graphvigil.stream.sources.decoding.debezium.drafts import Drafter
from graphvigil.stream.sources.decoding.debezium.keys import DIGEST_SIZE, digest, name_of, row_keys
from graphvigil.stream.sources.decoding.debezium.truncations import TruncationRecord, Truncations
from graphvigil.stream.sources.decoding.debezium.unremembered import (
    follow_unkeyed,
    former_events,
    name_counts,
)
from graphvigil.stream.sources.decoding.mappings import Draft, Row
from graphvigil.stream.sources.partitions.memory import Memory, MemoryRun

_SHARED_KEY = (
    "a new row came under the key of a live one, and has taken its place. Give the mapping its "
    "table's `primary_key`: with `message.key.columns` rows can share a key, and after a TRUNCATE "
    "they reuse one"
)
_UNKNOWN_ROWS = (
    "a table was truncated, and the events of its rows that are not remembered stay: rows without "
    "a key, rows from the starting tables, and rows last read by version 0.2.0 or earlier"
)


class TableRowRecord(Record, array_like=True, gc=False):
    """The stored state of one database row: whether it exists, the events that it has `made`, and
    when it last changed."""

    alive: bool
    made: list[Draft]
    long_values: Row
    """The row's long values, by column, which a later update may leave out as unchanged."""
    time: float
    offset: int
    log_place: list[Any] | None
    repeated_delete: bool
    """Whether the last record was a delete that had come before, whose tombstone is to follow."""


_read_row = msgspec.json.Decoder(TableRowRecord).decode


class Rows:
    """Remembers the events that each database row in one Debezium partition has produced, so that
    the row's next change can undo them.

    A row is stored in the key-value store `memory` under its key, with a subkey for its partition
    and table. `inherited` are the kinds of event that a row may have produced without being stored.
    """

    def __init__(
        self,
        drafter: Drafter,
        memory: Memory,
        topic: str,
        partition: str,
        inherited: Collection[str],
    ) -> None:
        self._drafter, self._memory, self._topic = drafter, memory, topic
        self._inherited, self._unkeyed = inherited, set[str | None]()
        self._part = cache(lambda table: digest(partition, table).hex()[:16])
        self._first, self._last = 0, -1
        """The latest offsets with no gap, in which compaction cannot have removed a delete."""
        self.truncations = Truncations(memory, topic, partition)
        self.identities = partial(row_keys, topic, ordered=memory.ordered)
        """Returns the keys under which the rows with some key columns are stored."""

    def loading(self, changes: list[Change]) -> AbstractContextManager[None]:
        """Return a context manager that prefetches, in one query, the state needed to decode these
        Debezium changes: the events that each database row last mapped to, and how many rows map to
        the same node, total or edge."""
        keys = [change.identity for change in changes if change.identity]
        for change in changes:
            for draft in change.made or ():
                if not isinstance(draft, str) and (subject := subject_of(draft)):
                    name = name_of(change.identity)
                    keys += filter(None, [share_key(subject, name, self._memory)])
        return self._memory.loading(keys)

    def follow(self, change: Change, offset: int, time: float, effect: Effect) -> None:
        """Process one database change at `time`: update what is stored about the rows that it
        affects, and add the resulting graph events and state writes to `effect`."""
        if fault := fault_of_time(time, effect.now):
            raise EventError(fault)
        self._first, self._last = self._first if offset == self._last + 1 else offset, offset
        if change.op == "t":
            return self._truncate(change, offset, time, effect)
        if not change.identity:
            return self._follow_unkeyed(change, time, effect)
        part, row = self._recall(change.identity)
        last = self.truncations.applied.get(str(change.table))
        truncated = last and change.op != "tombstone" and last.follows(time, change.log_place)
        if row and (truncated or _is_repeat(change, row, time)):
            row.repeated_delete = change.op == "d"
        elif truncated:
            return None
        else:
            row = self._changed(change, row, time, effect)
        row.offset, own = offset, self._part(change.table)
        if part is not None and not change.after:
            own = part
        elif part is not None and part != own:  # as when the topic has been given more partitions
            effect.notes.append(self._memory.note(change.identity, part, b"", effect.now))
        self._store(change.identity, own, row, effect)

    def insert(
        self, changes: list[Change], offsets: Sequence[int], times: list[float], now: float
    ) -> tuple[list[list[Draft]], MemoryRun] | None:
        """Do for all these changes at once what `follow` does for each, and return each one's
        events and the write of their rows. The `offsets` have no gap. Unless all are new rows of
        one table, with only sound counts and edges of their own, do nothing and return None."""
        made: list[Any] = [change.made for change in changes]
        if not (self._are_plain(changes, made, times, now) and self._are_new(changes, times)):
            return None
        rules = self._drafter.rules_for(table := changes[0].table).values()
        only_counts = all(rule.op == "count" for rule in rules)
        events = made if only_counts else list(map(first_events, made, times))
        for change, own in zip(changes, events, strict=True) if self._inherited else ():
            name_counts(own, change)
        rows = [
            encode(TableRowRecord(True, own, c.long_values or {}, time, offset, c.log_place, False))
            for c, own, time, offset in zip(changes, made, times, offsets, strict=True)
        ]
        self._first = self._first if offsets[0] == self._last + 1 else offsets[0]
        self._last, identities = offsets[-1], [change.identity for change in changes]
        return events, self._memory.note_new(identities, self._part(table), rows)

    def _are_plain(
        self, changes: list[Change], made: list[Any], times: list[float], now: float
    ) -> bool:
        """Whether changes add rows to one table, whose events are sound and shared with no row."""
        table = changes[0].table
        if [
            c for c in changes if c.op not in "cr" or c.table != table or c.before or not c.identity
        ]:
            return False
        if not all(map(is_unshared, self._drafter.rules_for(table).values())):
            return False
        drafts = list(chain.from_iterable(made))
        long = [value for c in changes if c.long_values for value in c.long_values.values()]
        if str in map(type, drafts) or any(map(is_unavailable, long)):
            return False
        every = times + list(map(dict.get, drafts, repeat("time"), repeat(now)))
        return not (fault_of_time(min(every), now) or fault_of_time(max(every), now))

    def _are_new(self, changes: list[Change], times: list[float]) -> bool:
        """Whether changes are about distinct rows that are neither remembered nor truncated."""
        last = self.truncations.applied.get(str(changes[0].table))
        if last and any(map(last.follows, times, (change.log_place for change in changes))):
            return False
        identities = [change.identity for change in changes]
        return len(set(identities)) == len(changes) and not self._memory.holds_any(identities)

    def catch_up(self, effect: Effect) -> None:
        """Apply the SQL TRUNCATEs that Debezium sent to the topic's other partitions: add to the
        output, `effect`, events that undo what this partition's rows of those tables had
        produced."""
        for table, truncation in self.truncations.pending():
            self._take_back(table, truncation, -1, effect)

    def has_changed(self, identity: bytes, offset: int) -> bool:
        """Whether a row has changed again since the record at `offset`."""
        row = self._recall(identity)[1]
        return row is not None and row.offset > offset

    def _recall(self, identity: bytes) -> tuple[str | None, TableRowRecord | None]:
        """Look up what is remembered of a database row, by the digest of its key. Return the subkey
        (a hash of partition and table) that holds it and the record, or two Nones. Subkeys that
        held it earlier are empty."""
        for part, data in self._memory.recall(identity).items():
            if data:
                return part, _read_row(data)
        return None, None

    def _store(self, identity: bytes, part: str, row: TableRowRecord, effect: Effect) -> None:
        expires = None if row.alive else effect.expires
        effect.notes.append(self._memory.note(identity, part, encode(row), expires))

    def _truncate(self, change: Change, offset: int, time: float, effect: Effect) -> None:
        """Apply a TRUNCATE: undo the events of the table's stored rows, and report a fault if the
        table may have rows that were never stored."""
        table, truncation = str(change.table), TruncationRecord(time, change.log_place)
        self._take_back(table, truncation, offset, effect)
        ops = {rule.op for rule in self._drafter.rules_for(table).values()}
        if (
            not self._topic
            or ops.intersection(self._inherited)
            or self._memory.recall(digest("unkeyed", self._topic, table))
            or self._has_rows_of_no_table()
        ):
            effect.faults.append(_UNKNOWN_ROWS)

    def _has_rows_of_no_table(self) -> bool:
        """Whether a live row was last stored by version 0.2.0, which did not note its table."""
        stored = {} if self._memory.ordered else self._memory.recall_part("")
        rows = (data for key, data in stored.items() if data and len(key) == DIGEST_SIZE)
        return any(_read_row(data).alive for data in rows)

    def _take_back(
        self, table: str, truncation: TruncationRecord, offset: int, effect: Effect
    ) -> None:
        """Undo the events of a table's rows that came before a TRUNCATE, by the database's log or
        by `offset`, and mark those rows as deleted."""
        if not self.truncations.is_new(table, truncation):
            return
        for identity, data in sorted(self._memory.recall_part(part := self._part(table)).items()):
            if not (data and (row := _read_row(data)).alive):
                continue
            if row.offset < offset or truncation.follows(row.time, row.log_place):
                step = Step(name_of(identity), max(truncation.time, row.time), False, True, False)
                add_difference(row.made, [], step, self._memory, effect)
                gone = TableRowRecord(False, [], {}, step.time, row.offset, row.log_place, False)
                self._store(identity, part, gone, effect)
        effect.notes.append(self.truncations.note(table, truncation))

    def _follow_unkeyed(self, change: Change, time: float, effect: Effect) -> None:
        if change.op == "tombstone":
            return
        if change.table not in self._unkeyed:
            self._unkeyed.add(change.table)
            mark = digest("unkeyed", self._topic, change.table)
            effect.notes.append(self._memory.note(mark, effect.partition, b"", None))
        follow_unkeyed(self._drafter, change, time, effect)

    def _changed(
        self, change: Change, row: TableRowRecord | None, time: float, effect: Effect
    ) -> TableRowRecord:
        """Add to the output, `effect`, the events that bring the graph and counts into line with a
        change of one database row, and return what to remember of the row. Changes count in the
        partition's order, so a row's time never falls."""
        if row:
            old, unkeyed, time = row.made, False, max(time, row.time)
        else:
            old, unkeyed = former_events(self._drafter, change, self._inherited, effect)
        if change.long_values and any(map(is_unavailable, change.long_values.values())):
            self._drafter.complete(change, row.long_values if row else {})
        new, place = effect.sound(change.made), change.log_place
        if unkeyed or old:  # an edge from before the memory has no key, and no key can remove it
            pairs = {subject_of(draft) for draft in old if "key" not in draft}
            for draft in new:
                if draft["op"] == "edge" and (unkeyed or (pairs and pair_of(draft) in pairs)):
                    draft.pop("key", None)
        if change.op == "r":
            place, again = row.log_place if row else None, True
        else:
            again = bool(row and place and place == row.log_place)
        step = Step(name_of(change.identity), time, change.op == "u", row is not None, again)
        known = len(effect.events)
        add_difference(old, new, step, self._memory, effect)
        if row and len(effect.events) > known and self._is_another_row(change, row):
            effect.faults.append(_SHARED_KEY)
        if not row and self._inherited:
            name_counts(effect.events, change)
        long = change.long_values or {}
        return TableRowRecord(bool(change.after), new, long, step.time, 0, place, False)

    def _is_another_row(self, change: Change, row: TableRowRecord) -> bool:
        """Whether a change brings a second row under the key of a live one: it comes from the same
        snapshot, or is a later insert with no offset missing since the first."""
        is_retry = row.offset == self._last
        if not row.alive or is_retry or change.time is None:
            return False
        if self._drafter.primary_key(change.table):
            return False
        if change.op == "r":
            return bool(change.source) and not row.log_place and change.time == row.time
        later = change.log_place and row.log_place and change.log_place > row.log_place
        unbroken = self._first <= row.offset <= self._last
        return change.op == "c" and unbroken and bool(later or change.time > row.time)


def _is_repeat(change: Change, row: TableRowRecord, time: float) -> bool:
    """Whether a database row's change was already applied, as when a restarted Debezium connector
    sends its last changes again. Its log position must be older than the stored `row`'s and its
    time no newer, since a database failover can lower positions too."""
    if change.op == "tombstone":
        return row.repeated_delete or not row.alive
    place = change.log_place
    return bool(place and row.log_place and place < row.log_place and time <= row.time)
