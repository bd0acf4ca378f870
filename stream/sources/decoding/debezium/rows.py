"""Remembers what each row of a table stands for, so that its next change can take that back.

A change's own `before` cannot serve: by default it holds only the key, a tombstone has none, and a
snapshot that is repeated gives no sign of it. So the events of a change are the difference between
what its row stood for and what it stands for now.
"""

import math
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.checks import fault_of_time
from graphvigil.stream.records import Record
from graphvigil.stream.sources.decoding.debezium.changes import Change, key_of
from graphvigil.stream.sources.decoding.debezium.columns import is_unavailable
from graphvigil.stream.sources.decoding.debezium.drafts import (
    UNDOABLE,
    WHOLE_ROWS,
    Drafter,
    Outcome,
    Subject,
    subject_of,
    undoing,
)
from graphvigil.stream.sources.decoding.debezium.truncations import TruncationRecord, Truncations
from graphvigil.stream.sources.decoding.mappings import Draft, Row
from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote

_SHORT = 16
"""A value of so few characters is never left out of an update."""
_SHARED_KEY = (
    "a new row came under the key of a live one, and has taken its place; unless the table was "
    "just truncated, make the connector's `message.key.columns` unique to a row"
)
_UNKNOWN_ROWS = (
    "a table was truncated, and the events of its rows that are not remembered stay: rows without "
    "a key, rows from the starting tables, and rows last read by version 0.2.0 or earlier"
)
_encode = msgspec.json.Encoder(order="sorted").encode


class TableRowRecord(Record, array_like=True):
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


class ShareRecord(Record, array_like=True):
    """The number of one partition's rows that stand for the same node, total or keyed edge, and the
    time of their last event about it."""

    rows: int
    time: float


_read_row = msgspec.json.Decoder(TableRowRecord).decode
_read_share = msgspec.json.Decoder(ShareRecord).decode


class Key(NamedTuple):
    """A database row's key: its columns, and the digest under which the row is stored."""

    columns: Row
    identity: bytes


@dataclass(slots=True)
class Effect:
    """The result of decoding one change: its events, its faults, and the notes to store."""

    partition: str
    """The partition under whose name the change updates `ShareRecord`s."""
    now: float
    expires: float
    """The wall-clock time at which rows that the change deletes may be forgotten."""
    events: list[Draft] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """The reason for each event that could not be made."""
    notes: list[MemoryNote] = field(default_factory=list)
    unmapped: str | None = None
    """The reason why no mapping applies to the row, or None."""
    snapshot: float | None = None
    """The time at which a snapshot read the row, or None if the change is no snapshot."""

    def sound(self, outcomes: list[Outcome]) -> list[Draft]:
        """Return the usable events among some outcomes, and add the rest to `faults`. An event far
        in the future is a fault, since the row's later events would have to come after it."""
        events = []
        for outcome in outcomes:
            if isinstance(outcome, str):
                self.faults.append(outcome)
            elif fault := fault_of_time(outcome.get("time", self.now), self.now):
                self.faults.append(fault)
            else:
                events.append(outcome)
        return events


@dataclass(slots=True)
class _Step:
    """The facts about one row's change that decide the times and the keys of its events."""

    name: str
    """The row's digest in hexadecimal, with which the keys of its edges start."""
    time: float
    updated: bool
    remembered: bool
    again: bool
    """Whether the change may be a repeat of the row's known values, as a snapshot is."""


class Rows:
    """The rows of the tables in one partition of a topic.

    A row is stored in the memory under its key, in a part that stands for its partition and table.
    `inherited` are the kinds of event that a row may stand for although it is not remembered.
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
        self._part = cache(lambda table: _digest(partition, table).hex()[:16])
        self._shared_keys = set[str | None]()
        """The tables that were reported to have two rows under one key. That is said only once,
        since a TRUNCATE that another partition has yet to read makes every new row look so."""
        self._unbroken = range(0)
        """The latest offsets with no gap, in which compaction cannot have removed a delete."""
        self.truncations = Truncations(memory, topic, partition)

    def key(self, raw: bytes | None) -> Key | None:
        """Parse a record's key into the row's `Key`, or None if the record has none."""
        columns = key_of(raw)
        return None if columns is None else Key(columns, _digest(self._topic, columns))

    def loading(self, keys: Iterable[Key | None]) -> AbstractContextManager[None]:
        """Return a context in which the rows with these keys are read from the state in one
        query."""
        return self._memory.loading([key.identity for key in keys if key])

    def follow(
        self, change: Change, key: Key | None, offset: int, time: float, effect: Effect
    ) -> None:
        """Apply a change at `time` to the remembered rows, and add its events and notes to
        `effect`."""
        if fault := fault_of_time(time, effect.now):
            raise EventError(fault)
        first = self._unbroken.start if offset == self._unbroken.stop else offset
        self._unbroken = range(first, offset + 1)
        if change.op == "t":
            return self._truncate(change, offset, time, effect)
        if key is None:
            return self._follow_unkeyed(change, time, effect)
        part, row = self._recall(key)
        last = self.truncations.applied.get(str(change.table))
        truncated = last and change.op != "tombstone" and last.follows(time, change.log_place)
        if row and (truncated or _is_repeat(change, row, time)):
            row.repeated_delete = change.op == "d"
        elif truncated:
            return None
        else:
            row = self._changed(change, key, row, time, effect)
        row.offset, own = offset, self._part(change.table)
        if part is not None and not change.after:
            own = part
        elif part not in (None, own):  # as when the topic has been given more partitions
            effect.notes.append(self._memory.note(key.identity, str(part), b"", effect.now))
        self._store(key.identity, own, row, effect)

    def catch_up(self, effect: Effect) -> None:
        """Take back this partition's rows of each table whose TRUNCATE came in another one."""
        for table, truncation in self.truncations.pending():
            self._take_back(table, truncation, -1, effect)

    def has_changed(self, key: Key | None, offset: int) -> bool:
        """Whether a row has changed again since the record at `offset`."""
        row = key and self._recall(key)[1]
        return row is not None and row.offset > offset

    def _recall(self, key: Key) -> tuple[str | None, TableRowRecord | None]:
        """Return the part of the memory that has a row, and the row. Its former parts are empty."""
        for part, data in self._memory.recall(key.identity).items():
            if data:
                return part, _read_row(data)
        return None, None

    def _store(self, identity: bytes, part: str, row: TableRowRecord, effect: Effect) -> None:
        expires = None if row.alive else effect.expires
        effect.notes.append(self._memory.note(identity, part, _encode(row), expires))

    def _truncate(self, change: Change, offset: int, time: float, effect: Effect) -> None:
        """Take back a table's rows, and report it if there may be some that are not remembered."""
        table, truncation = str(change.table), TruncationRecord(time, change.log_place)
        self._take_back(table, truncation, offset, effect)
        ops = {rule.op for _, rule in self._drafter.rules_for(table)}
        if (
            not self._topic
            or ops.intersection(self._inherited)
            or self._memory.recall(_digest("unkeyed", self._topic, table))
            or any(data and _read_row(data).alive for data in self._memory.recall_part("").values())
        ):
            effect.faults.append(_UNKNOWN_ROWS)

    def _take_back(
        self, table: str, truncation: TruncationRecord, offset: int, effect: Effect
    ) -> None:
        """Delete the rows that came before a truncation, by the database's log or by `offset`."""
        if not self.truncations.is_new(table, truncation):
            return
        for identity, data in self._memory.recall_part(part := self._part(table)).items():
            if not (data and (row := _read_row(data)).alive):
                continue
            if row.offset < offset or truncation.follows(row.time, row.log_place):
                step = _Step(identity.hex(), max(truncation.time, row.time), False, True, False)
                self._replace(row.made, [], step, effect)
                gone = TableRowRecord(False, [], {}, step.time, row.offset, row.log_place, False)
                self._store(identity, part, gone, effect)
        effect.notes.append(self.truncations.note(table, truncation))

    def _follow_unkeyed(self, change: Change, time: float, effect: Effect) -> None:
        """Follow a change that has no key, for which only its `before` says what to take back."""
        if change.op == "tombstone":
            return
        if change.table not in self._unkeyed:
            self._unkeyed.add(change.table)
            mark = _digest("unkeyed", self._topic, change.table)
            effect.notes.append(self._memory.note(mark, effect.partition, b"", None))
        old, _ = self._unremembered(change, {}, UNDOABLE, effect)
        made = self._drafter.made(change.table, change.after, None) if change.after else []
        new = effect.sound(made)
        subjects = set(map(subject_of, new)) - {None}
        effect.events += filter(
            None, (undoing(d, time) for d in old if subject_of(d) not in subjects)
        )
        for draft in new:  # an update must outdo any removal since the row was made
            dated = change.op == "u" and draft["op"] != "count"
            effect.events.append(draft | {"time": time} if dated else {"time": time} | draft)
        _name_counts(effect.events, change)

    def _unremembered(
        self, change: Change, key: Row, ops: Collection[str], effect: Effect
    ) -> tuple[list[Draft], bool]:
        """Return the events to take back for a row that is not remembered, of the kinds in `ops`,
        and whether it had an edge whose ends are unknown.

        Its node is always among them: to remove one that no row stands for can do no harm.
        """
        if change.op in ("c", "r"):
            return [], False
        old, rules = self._drafter.formerly_made(change.table, change.before, key)
        if change.op == "u":  # a node or a total is simply set anew
            rules = [rule for rule in rules if rule.op != "node" and "total" not in rule.fields]
        unknown = [rule.op for rule in rules if rule.op in ops]
        fault = f"the {{}} that this row stood for is not known, and so stays; {WHOLE_ROWS}"
        if change.op == "u" and "count" in unknown:  # its new count would come on top of the old
            raise EventError(fault.format("count"))
        effect.faults += map(fault.format, unknown)
        return [d for d in old if d["op"] == "node" or d["op"] in ops], "edge" in unknown

    def _changed(
        self, change: Change, key: Key, row: TableRowRecord | None, time: float, effect: Effect
    ) -> TableRowRecord:
        """Add a change's events to `effect`, and return the row's new state. The order in the
        partition decides, so a row's time never falls."""
        if row:
            old, unkeyed, time = row.made, False, max(time, row.time)
        else:
            old, unkeyed = self._unremembered(change, key.columns, self._inherited, effect)
        after, long = _completed(change, row, self._drafter.columns)
        name, place = key.identity.hex(), change.log_place
        new = effect.sound(self._drafter.made(change.table, after, name)) if after else []
        pairs = {subject_of(draft) for draft in old if "key" not in draft}
        for draft in new:  # an edge from before the memory has no key, and no key can remove it
            if draft["op"] == "edge" and (unkeyed or (pairs and _pair_of(draft) in pairs)):
                draft.pop("key", None)
        if change.op == "r":
            place, again = row.log_place if row else None, True
        else:
            again = bool(row and place and place == row.log_place)
        step = _Step(name, time, change.op == "u", row is not None, again)
        known = len(effect.events)
        self._replace(old, new, step, effect)
        shared = row and len(effect.events) > known and _is_another_row(change, row, self._unbroken)
        if shared and change.table not in self._shared_keys:
            self._shared_keys.add(change.table)
            effect.faults.append(_SHARED_KEY)
        if not row and self._inherited:
            _name_counts(effect.events, change)
        return TableRowRecord(bool(after), new, long, step.time, 0, place, False)

    def _replace(self, old: list[Draft], new: list[Draft], step: _Step, effect: Effect) -> None:
        """Add to `effect` the events that lead from a row's `old` events to its `new` ones."""
        subjects, former = list(map(subject_of, new)), {}
        added = [draft for draft, subject in zip(new, subjects, strict=True) if not subject]
        for draft in old:
            subject = subject_of(draft)
            if subject and subject in subjects:
                former[subject] = draft
            elif draft in added and (step.again or draft["op"] == "count"):
                added.remove(draft)
            else:
                if draft["op"] == "edge":
                    step.time = max(step.time, draft.get("time", step.time))
                if (event := undoing(draft, step.time)) and not (
                    self._share(event, subject, -step.remembered, step, effect) > 0
                ):
                    effect.events.append(event)
        effect.events += ({"time": step.time} | draft for draft in added)
        for draft, subject in zip(new, subjects, strict=True):
            if subject and (event := _event(draft, was := former.get(subject), step)):
                self._share(event, subject, not (step.remembered and was), step, effect)
                effect.events.append(event)

    def _share(
        self, event: Draft, subject: Subject | None, gained: int, step: _Step, effect: Effect
    ) -> int:
        """Count `gained` more rows as standing for an event's node, total or edge, and return how
        many do.

        Several rows can stand for one node, and it is removed only with the last. They may be in
        several partitions, so the event is given a time after that of the one decoded before it.
        """
        if not subject or subject[0] == "pair" or subject[1].startswith(step.name):
            return 0
        identity, own = _digest(*subject), effect.partition
        shares = {part: _read_share(data) for part, data in self._memory.recall(identity).items()}
        latest = max((share.time for share in shares.values()), default=-math.inf)
        event["time"] = max(float(event["time"]), math.nextafter(latest, math.inf))
        rows = gained + (shares[own].rows if own in shares else 0)
        shares[own], expires = ShareRecord(rows, event["time"]), None if rows else effect.expires
        effect.notes.append(self._memory.note(identity, own, _encode(shares[own]), expires))
        return sum(share.rows for share in shares.values())


def _event(draft: Draft, former: Draft | None, step: _Step) -> Draft | None:
    """Return the event that sets a row's node, total or edge, or None if the `former` event said
    the same.

    An edge's draft is given the time of its event, which its replacement must not fall behind.
    """
    was = former if step.remembered else None
    if draft["op"] != "edge":
        if draft == was and (step.again or draft["op"] == "count"):
            return None
        if step.updated and draft["op"] == "node":  # it must outdo any removal since it was made
            return draft | {"time": step.time}
        return {"time": step.time} | draft
    own, floor = draft.get("time"), was["time"] if was else -math.inf
    if was and draft | {"time": floor} == was and (step.again if own is None else own <= floor):
        draft["time"] = floor
        return None
    if own is not None and was and _pair_of(was) == _pair_of(draft):
        draft["time"] = max(own, floor)
    elif own is None or former or step.remembered:
        draft["time"] = max(step.time, floor, -math.inf if own is None else own)
    return dict(draft)


def _pair_of(edge: Draft) -> Subject | None:
    return subject_of({name: value for name, value in edge.items() if name != "key"})


def _is_repeat(change: Change, row: TableRowRecord, time: float) -> bool:
    """Whether a change was already applied, as when a restarted connector sends its last changes
    again. After a failover the log's positions can fall too, but then the time has not."""
    if change.op == "tombstone":
        return row.repeated_delete or not row.alive
    place = change.log_place
    return bool(place and row.log_place and place < row.log_place and time <= row.time)


def _is_another_row(change: Change, row: TableRowRecord, unbroken: range) -> bool:
    """Whether a change brings a second row under the key of a live one: it comes from the same
    snapshot, or is a later insert within the `unbroken` offsets."""
    if not row.alive or change.time is None or row.offset == unbroken[-1]:  # the last: a retry
        return False
    if change.op == "r":
        return bool(change.source) and not row.log_place and change.time == row.time
    later = change.log_place and row.log_place and change.log_place > row.log_place
    return change.op == "c" and row.offset in unbroken and bool(later or change.time > row.time)


def _completed(
    change: Change, row: TableRowRecord | None, read: Collection[str]
) -> tuple[Row, Row]:
    """Return the changed row with the long values that the update left out filled in, and the long
    values to remember, of the columns in `read`."""
    after, long = change.after or {}, {}
    for column in after.keys() & read:
        value = after[column]
        if isinstance(value, list | dict) or (isinstance(value, str) and len(value) > _SHORT):
            if is_unavailable(value):
                value = (row.long_values if row else {}).get(column)
                value = (change.before or {}).get(column) if value is None else value
            if not (value is None or is_unavailable(value)):
                after[column] = long[column] = value
    return after, long


def _name_counts(events: list[Draft], change: Change) -> None:
    """Give counts an `event_id` from the database's log, so that a repeat is dropped even though
    their row is not remembered."""
    if change.logged:
        facts = repr((change.source, change.before, change.after)).encode()
        name = blake2b(facts, digest_size=12).hexdigest()
        for number, event in enumerate(events):
            event |= {"event_id": f"{name}-{number}"} if event["op"] == "count" else {}


def _digest(*parts: object) -> bytes:
    return blake2b(_encode(parts), digest_size=16).digest()
