"""Remembers what each row of a table stands for, so that its next change can take that back.

A change's own `before` cannot serve: by default it holds only the key, a tombstone has none, and a
snapshot that is repeated gives no sign of it. So the events of a change are the difference between
what its row stood for and what it stands for now.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.checks import fault_of_time
from graphvigil.stream.records import Record
from graphvigil.stream.sources.debezium.changes import Change
from graphvigil.stream.sources.debezium.columns import is_unavailable
from graphvigil.stream.sources.debezium.drafts import (
    UNDOABLE,
    WHOLE_ROWS,
    Drafter,
    Outcome,
    subject_of,
    undoing,
)
from graphvigil.stream.sources.memory import Memory, Note
from graphvigil.stream.sources.rules import Draft, Row

_SHORT = 16
"""A value of so few characters is never left out of an update."""
_encode = msgspec.json.Encoder(order="sorted").encode


class RowRecord(Record, array_like=True):
    """One row as of its last change."""

    alive: bool
    made: list[Draft]
    long_values: Row
    """Those that an update may leave out."""
    time: float
    offset: int
    log_place: list[Any] | None
    repeated_delete: bool
    """Whether the last record was a delete that had come before, whose tombstone is to follow."""


class ShareRecord(Record, array_like=True):
    """How many rows of one partition stand for a node, a total or an edge with a key of its own,
    and the time of their last event about it."""

    rows: int
    time: float


_read_row = msgspec.json.Decoder(RowRecord).decode
_read_share = msgspec.json.Decoder(ShareRecord).decode


@dataclass
class Effect:
    """What one change comes to."""

    partition: str
    """Whose shares it changes."""
    now: float
    expires: float
    """When to forget whatever it has removed."""
    events: list[Draft] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Why some events could not be made."""
    notes: list[Note] = field(default_factory=list)

    def sound(self, outcomes: list[Outcome]) -> list[Draft]:
        """The events among some outcomes. The others join its faults, and so does one far in the
        future, since the row's later events would have to come after it."""
        events = []
        for outcome in outcomes:
            if isinstance(outcome, str):
                self.faults.append(outcome)
            elif fault := fault_of_time(outcome.get("time", self.now), self.now):
                self.faults.append(fault)
            else:
                events.append(outcome)
        return events


class Rows:
    """The rows of a topic.

    `inherited` are the kinds of event that a row may stand for although it is not remembered.
    """

    def __init__(
        self, drafter: Drafter, memory: Memory, topic: str, inherited: Collection[str]
    ) -> None:
        self._drafter, self._memory, self._topic = drafter, memory, topic
        self._inherited = inherited

    def follow(
        self, change: Change, key: Row | None, offset: int, time: float, effect: Effect
    ) -> None:
        """Add to `effect` what follows from a change, which happened at `time`."""
        if fault := fault_of_time(time, effect.now):
            raise EventError(fault)
        if key is None:
            return self._follow_unkeyed(change, time, effect)
        identity = _digest(self._topic, key)
        row = self._recall(identity)
        if row and _is_repeat(change, row, time):
            row.repeated_delete = change.op == "d"
        else:
            row = self._changed(change, key, identity.hex(), row, time, effect)
        row.offset, expires = offset, None if row.alive else effect.expires
        effect.notes.append(self._memory.note(identity, "", _encode(row), expires))

    def has_changed(self, key: Row | None, offset: int) -> bool:
        """Whether a row has had a change after the one at an offset."""
        row = None if key is None else self._recall(_digest(self._topic, key))
        return row is not None and row.offset > offset

    def _recall(self, identity: bytes) -> RowRecord | None:
        stored = self._memory.recall(identity)
        return _read_row(stored[""]) if stored else None

    def _follow_unkeyed(self, change: Change, time: float, effect: Effect) -> None:
        """Without a key, only `before` can say what a row was."""
        if change.op == "tombstone":
            return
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
        """The events of some kinds that a row stood for, and whether it had an unknown edge.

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
        self,
        change: Change,
        key: Row,
        name: str,
        row: RowRecord | None,
        time: float,
        effect: Effect,
    ) -> RowRecord:
        """The row after a change. Its order in the partition decides, so its time never falls."""
        if row:
            old, unkeyed, time = row.made, False, max(time, row.time)
        else:
            old, unkeyed = self._unremembered(change, key, self._inherited, effect)
        after = _completed(change, row)
        new = effect.sound(self._drafter.made(change.table, after, name) if after else [])
        former = {subject: draft for draft in old if (subject := subject_of(draft))}
        for draft in new:  # an edge from before the memory has no key, and no key can remove it
            if draft["op"] == "edge" and (unkeyed or _pair_of(draft) in former):
                draft.pop("key", None)
        place = change.log_place or (row.log_place if row and change.op == "r" else None)
        quiet = change.op == "r" or bool(row and place and place == row.log_place)
        subjects = set(map(subject_of, new))
        added = [draft for draft in new if not subject_of(draft)]
        for draft in old:
            if (subject := subject_of(draft)) is None and draft in added:
                added.remove(draft)
                if not (quiet or draft["op"] == "count"):
                    effect.events.append({"time": time} | draft)
            elif subject is None or subject not in subjects:
                time = max(time, draft.get("time", time) if draft["op"] == "edge" else time)
                self._emit(undoing(draft, time), draft, name, -bool(row), effect, removes=True)
        effect.events += ({"time": time} | draft for draft in added)
        for draft in new:
            if subject := subject_of(draft):
                was = former.get(subject)
                event = _event(
                    draft, was if row else None, change.op, time, bool(row or was), quiet
                )
                self._emit(event, draft, name, int(not (row and was)), effect)
        if not row and self._inherited:
            _name_counts(effect.events, change)
        long = {
            column: value
            for column, value in after.items()
            if column in self._drafter.columns and isinstance(value, str | list | dict)
            if len(str(value)) > _SHORT and not is_unavailable(value)
        }
        return RowRecord(bool(after), new, long, time, 0, place, False)

    def _emit(
        self,
        event: Draft | None,
        made: Draft,
        name: str,
        gained: int,
        effect: Effect,
        *,
        removes: bool = False,
    ) -> None:
        """Add an event about what a row has `made`, for which `gained` more rows now stand.

        Several rows can stand for one node, so it is removed only with the last. They may be in
        several partitions, so each event is given a time after that of the one decoded before it.
        """
        if event is None:
            return
        subject = subject_of(made)
        if subject and subject[0] != "pair" and not subject[1].startswith(name):
            identity = _digest(*subject)
            shares = {p: _read_share(data) for p, data in self._memory.recall(identity).items()}
            others = max((share.time for share in shares.values()), default=-math.inf)
            event["time"] = max(event["time"], math.nextafter(others, math.inf))
            own = shares[effect.partition].rows if effect.partition in shares else 0
            share = shares[effect.partition] = ShareRecord(own + gained, float(event["time"]))
            expires = None if share.rows else effect.expires
            effect.notes.append(
                self._memory.note(identity, effect.partition, _encode(share), expires)
            )
            if removes and sum(share.rows for share in shares.values()) > 0:
                return
        effect.events.append(event)


def _event(
    draft: Draft, was: Draft | None, op: str, time: float, known: bool, quiet: bool
) -> Draft | None:
    """The event that sets a row's node, total or edge, which it `was` setting before. None if that
    would tell nothing new. An edge's draft is given the time of its event."""
    if draft["op"] != "edge":
        if draft == was and (quiet or draft["op"] == "count"):
            return None
        return (
            draft | {"time": time} if (op, draft["op"]) == ("u", "node") else {"time": time} | draft
        )
    own = draft.get("time")
    if (
        was
        and draft | {"time": 0} == was | {"time": 0}
        and (quiet if own is None else own <= was["time"])
    ):
        draft["time"] = was["time"]
        return None
    if own is None:
        draft["time"] = max(time, was["time"]) if was else time
    elif was and _pair_of(was) == _pair_of(draft):
        draft["time"] = max(own, was["time"])
    elif known:  # it must outdo what the row has removed
        draft["time"] = max(own, time, was["time"] if was else time)
    return dict(draft)


def _pair_of(edge: Draft) -> tuple[str, ...] | None:
    return subject_of({name: value for name, value in edge.items() if name != "key"})


def _is_repeat(change: Change, row: RowRecord, time: float) -> bool:
    """A connector that restarts sends its last changes again. After a failover the log's places
    can fall too, but then the time has not."""
    if change.op == "tombstone":
        return row.repeated_delete or not row.alive
    place = change.log_place
    return bool(place and row.log_place and place < row.log_place and time <= row.time)


def _completed(change: Change, row: RowRecord | None) -> Row:
    """The new row, with the long values that the change has left out as far as they are known."""
    after = change.after or {}
    for column, value in after.items():
        if isinstance(value, str | list) and is_unavailable(value):
            known = (row.long_values if row else {}).get(column, (change.before or {}).get(column))
            after[column] = value if known is None else known
    return after


def _name_counts(events: list[Draft], change: Change) -> None:
    """Where no row is remembered, an id from the database's log shows a count to be a repeat."""
    if change.logged:
        facts = repr((change.source, change.before, change.after)).encode()
        name = blake2b(facts, digest_size=12).hexdigest()
        for number, event in enumerate(events):
            event |= {"event_id": f"{name}-{number}"} if event["op"] == "count" else {}


def _digest(*parts: object) -> bytes:
    return blake2b(_encode(parts), digest_size=16).digest()
