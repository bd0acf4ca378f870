"""One ordered input, such as a Kafka partition or a file, on its way to being merged."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from graphvigil.runtime.arrays import Array, Indices
from graphvigil.runtime.kernels import kernel
from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import ABSENT, NODE, NOTHING, REMOVE_NODE, SKIP, Batch
from graphvigil.stream.sources.partitions.memory import MemoryNote, MemoryRun
from graphvigil.stream.sources.partitions.positions import (
    Applied,
    Committed,
    Place,
    Position,
    Rejected,
)
from graphvigil.stream.sources.partitions.usage import Usage
from graphvigil.stream.sources.partitions.watermark import Watermark, claims_of, time_at_end

NOWHERE = Place(-math.inf, 0)
_REST_APPLIED = "; the record's other events were applied"


class Partition:
    """One ordered input's queue of events, which wait there to be merged by time with other inputs.

    Each event's `place`, by which it is merged, is the partition's watermark just after that event.
    """

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.key = name, name
        """The partition's name in messages, and its key in the state."""
        self.waiting: deque[Batch] = deque()
        self.front, self.unapplied = NOWHERE, 0
        self.drained_at = -math.inf
        """The last wall-clock time at which the input had been read to its end."""
        self.reachable, self.ended = True, False
        self.resumed: Committed | None = None
        """The committed position from which reading resumed, or None."""
        self._limits = settings.grace, settings.horizon
        self._watermark = Watermark(*self._limits)
        self._usage = Usage()

    def add(self, batch: Batch, now: float, arrivals: Any = None, *, stamps: bool = True) -> Array:
        """Queue a batch of events to be merged with other inputs, and advance the watermark. Return
        what the watermark was fed for each event: its time, sender and kind of time. The batch's
        `order` column must be filled in.

        An event without a time gets its arrival time. An untimed node event does not move the
        watermark: a node table has no times, and sending one must not make the history that follows
        it late. Without `stamps`, no untimed event does. A merge time (`place`) that the sender has
        filled in is believed.
        """
        times, ops, arrivals = batch["time"], batch["op"], now if arrivals is None else arrivals
        untimed = np.isnan(times)
        np.copyto(times, arrivals, where=untimed)
        batch["undated"][:] |= untimed
        silent = (ops >= NOTHING) | (batch["fault"] != ABSENT)
        silent |= untimed & (ops == NODE) if stamps else untimed
        claims = claims_of(batch, untimed, silent, now)
        np.maximum(batch["place"], self._watermark.advance(claims), out=batch["place"])
        # A node that is dated ahead must not outrank the updates that arrive just after it.
        np.copyto(times, arrivals, where=(times > now) & ((ops == NODE) | (ops == REMOVE_NODE)))
        if len(batch):
            _run_forward(batch.rows, *self.front, now)
            self.front = place_of(batch, -1)
            self.waiting.append(batch)
            self.unapplied += len(batch)
        return claims

    def drained(self, at: float) -> None:
        """Record that the input had been read to its end at the wall-clock time `at`. If the
        partition's only event is dated about now, its time becomes the watermark, since no older
        history has followed it."""
        self.drained_at = at
        if self.front.time == -math.inf:
            self.front = Place(self._watermark.present, self.front.order)

    def time_at_end(self, reached: float, now: float) -> float:
        """Return the event time to which this partition's last events bring the time `reached`,
        given that no more will come."""
        return time_at_end(reached, self._watermark.latest, self._limits[1], now)

    def take(self, bound: Place) -> list[Batch]:
        """Remove and return this partition's queued events up to and including `bound`, a position
        in the order in which all partitions' events are merged by time."""
        taken = []
        while self.waiting:
            batch = self.waiting.popleft()
            count = len(batch)
            if place_of(batch, -1) > bound:
                count = bisect_right(range(count), bound, key=lambda row: place_of(batch, row))
                self.waiting.appendleft(batch[count:])
            if count:
                taken.append(batch[:count])
            if count < len(batch):
                break
        return taken

    def applied(self, batch: Batch, rows: Indices, now: float, result: Applied) -> None:
        """Update this partition's counts of pending and used events, after the engine has applied
        its events at the indices `rows` of `batch`. Add any that were refused to `result` as
        rejected records."""
        self.unapplied -= len(rows)
        before = len(result.rejected)
        self._set_aside(batch, rows, result)
        self._usage.count(batch, rows, result.rejected[before:])

    def take_usage(self) -> Usage:
        """Return, and reset, the counts of the records that were used, set aside or unmapped."""
        usage, self._usage = self._usage, Usage()
        return usage

    def _set_aside(self, batch: Batch, rows: Indices, result: Applied) -> None:
        faults = batch["fault"][rows]
        if not len(refused := np.flatnonzero(faults != ABSENT)):
            return
        offsets = batch["offset"][rows]
        starts = np.flatnonzero(np.append(True, offsets[1:] != offsets[:-1]))
        ends = np.append(starts[1:], len(rows))
        for record in np.unique(np.searchsorted(starts, refused, "right") - 1).tolist():
            own = faults[starts[record] : ends[record]]
            parts = np.flatnonzero(own != ABSENT).tolist()
            partly = len(parts) < len(own)
            reason = batch.texts[own[parts[0]]] + _REST_APPLIED * partly
            result.rejected.append(
                self.rejected(int(offsets[starts[record]]), reason, parts * partly)
            )

    def rejected(self, offset: int, reason: str, parts: list[int]) -> Rejected:
        """Build the rejection entry for the input record at an offset. `parts` are the indexes of
        its refused events, if its others were applied."""
        return Rejected(self.key, {"file": self.name, "line": offset}, reason, b"", parts)


@dataclass
class Records:
    """Some consecutive records of a partition, as they were read."""

    values: Sequence[Any]
    position: Callable[[int], Position]
    """Returns the position of the record at an index."""
    arrivals: Any
    """The wall-clock time at which each record reached the source, or one time for all."""
    keys: Sequence[bytes | None] | None = None
    sent: tuple[Array, Array] | None = None
    """The times and the sequence numbers that `send` put in the records' headers, if all have
    them."""
    faults: dict[int, str] = field(default_factory=dict)
    """The reason for each record that could not be read at all, by index."""
    retried: Rejected | None = None
    """The set-aside record that this is a retry of, or None."""
    notes: list[tuple[int, MemoryNote | MemoryRun]] = field(default_factory=list)
    """The memory notes that the decoder made, by record index, to be committed with that record. A
    run has the index of its first record."""
    memos: list[Any] = field(default_factory=list)
    """For each record, any data that the decoder wants stored with it if it is set aside."""

    def decoded(self, decoder: "Decoder", now: float) -> Batch:
        """Decode these raw input records into a batch of events. The events of a record that was
        damaged when read are marked as rejected."""
        batch = decoder(self, now)
        if self.faults:
            indexes = batch["offset"]
            unread = np.flatnonzero(np.isin(indexes, list(self.faults)))
            batch["fault"][unread] = ABSENT
            batch.refuse(unread, lambda row: self.faults[indexes[row]])
        return batch

    def take_notes(self, count: int) -> list[MemoryNote | MemoryRun]:
        """Remove and return the memory notes of the first `count` records."""
        due = bisect_left(self.notes, count, key=itemgetter(0))
        taken = [note for _, note in self.notes[:due]]
        start, rest = self.notes[due - 1][0] if due else 0, []
        if taken and isinstance(run := taken[-1], MemoryRun) and start + len(run.keys) > count:
            taken[-1], rest = run[: count - start], [(count, run[count - start :])]
        self.notes[:due] = rest
        return taken

    def memo(self, index: int) -> bytes | None:
        """Return the decoder's notes on the input record at `index`, as JSON, or None if it keeps
        none. They are stored if the record is rejected, so that it can be retried later."""
        return msgspec.json.encode(self.memos[index]) if self.memos else None


Decoder = Callable[[Records, float], Batch]
"""A function from records and the wall clock to a batch. The batch has at least one row for each
record, whose `offset` is that record's index."""


class RecordPartition(Partition):
    """A partition of raw records. It keeps each until its events are applied, so that its position
    can be committed, or the record set aside as it came."""

    def __init__(
        self,
        name: str,
        key: str,
        settings: Settings,
        decoder: Decoder,
        where: Callable[[Position], dict[str, str | int]],
        number: int | None = None,
    ) -> None:
        """Make a partition that decodes raw records with `decoder`. `where` describes a position
        for people, such as by file and line, and `number` is the Kafka partition's number."""
        super().__init__(name, settings)
        self.key, self.decoder, self.number, self._where = key, decoder, number, where
        self._records: deque[tuple[int, Records]] = deque()
        """The unapplied records, in runs, each with the count of all records pushed before it."""
        self._pushed = 0
        self.has_pending_events: Callable[[], bool] = lambda: False
        """Whether the decoder has events that wait for a record, which may be an empty one."""
        self._claims: deque[Array] = deque()
        """The watermark claims of the events that are not yet applied."""
        self._settled = Watermark(*self._limits)
        """The watermark as of the last applied event, which is stored with that event's
        position."""

    def resume(self, committed: Committed) -> None:
        """Restore the partition's watermark, and how far it had come in the merge of all inputs,
        from its last commit."""
        self.front, self.resumed = committed.front, committed
        self._watermark = Watermark(*self._limits, committed.watermark)
        self._settled = Watermark(*self._limits, committed.watermark)

    def push(
        self, records: Records, now: float, batch: Batch | None = None, *, stamps: bool = True
    ) -> None:
        """Decode some records, unless their `batch` is given, and queue their events for merging.
        Without `stamps`, events that have no time do not move the watermark."""
        batch = records.decoded(self.decoder, now) if batch is None else batch
        indexes = batch["offset"].copy()
        arrivals = records.arrivals[indexes] if np.ndim(records.arrivals) else records.arrivals
        batch["offset"][:] += self._pushed
        self._records.append((self._pushed, records))
        self._pushed += len(records.values)
        if records.sent:
            batch["place"][:], batch["order"][:] = (column[indexes] for column in records.sent)
        else:
            batch["order"][:] = arrivals * 1e9
        self._claims.append(self.add(batch, now, arrivals, stamps=stamps))

    def skip_to(self, position: Position, now: float) -> None:
        """Advance the partition's read position without a record, by queueing an empty placeholder.
        So `position` is committed only after the records that came before it."""
        self.push(Records([b""], lambda _: position, 0.0), now, Batch.blank(1, SKIP))

    def applied(self, batch: Batch, rows: Indices, now: float, result: Applied) -> None:
        """Note that the engine has applied this partition's events at `rows` of a batch. Add what
        the next commit must store to `result`: the new read position, the rejected records, and the
        decoder's pending writes."""
        super().applied(batch, rows, now, result)
        left = len(rows)
        while left:
            claims = self._claims.popleft()
            self._settled.advance(claims[:left])
            self._claims.extendleft([claims[left:]] * (len(claims) > left))
            left = max(0, left - len(claims))
        records, index = self._find(last := int(batch["offset"][rows[-1]]))
        result.positions[self.key] = Committed(
            records.position(index), place_of(batch, rows[-1]), self._settled.record(), now
        )
        while self._records:
            first, records = self._records[0]
            result.notes += records.take_notes(last + 1 - first)
            if first + len(records.values) > last + 1:
                break
            self._records.popleft()

    def rejected(self, offset: int, reason: str, parts: list[int]) -> Rejected:
        """Build the rejection entry for the input record at an offset, with its raw bytes and its
        location."""
        records, index = self._find(offset)
        value, where = records.values[index], self._where(records.position(index))
        key, memo = records.keys[index] if records.keys else None, records.memo(index)
        return Rejected(
            self.key, where, reason, b"" if value is None else value, parts, key=key, memo=memo
        )

    def _find(self, offset: int) -> tuple[Records, int]:
        first, records = self._records[bisect_right(self._records, offset, key=lambda r: r[0]) - 1]
        return records, offset - first


def place_of(batch: Batch, row: int) -> Place:
    """Return the merge sort key, a time and a tie-breaker, of the event in one row of a batch."""
    return Place(float(batch["place"][row]), int(batch["order"][row]))


@kernel
def _run_forward(events: Array, time: float, order: int, now: float) -> None:
    """Make the sort keys by which one partition's events are merged with others non-decreasing, in
    place, starting from `time` and `order`. A key is a time (`place`), capped at `now`, and a
    tie-breaker (`order`). The events of one record get one key, and so are committed together."""
    for event in events:
        claim = min(event["place"], now)
        if claim > time or (claim == time and event["order"] > order):
            time, order = claim, event["order"]
        event["place"], event["order"] = time, order
    for row in range(len(events) - 2, -1, -1):
        if events[row]["offset"] == events[row + 1]["offset"]:
            events[row]["place"] = events[row + 1]["place"]
            events[row]["order"] = events[row + 1]["order"]
