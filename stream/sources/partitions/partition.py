"""One ordered input, such as a Kafka partition or a file, on its way to being merged."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from graphvigil.runtime.kernels import Array, kernel
from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import ABSENT, NODE, NOTHING, REMOVE_NODE, SKIP, Batch
from graphvigil.stream.sources.partitions.memory import MemoryNote
from graphvigil.stream.sources.partitions.positions import (
    Applied,
    Committed,
    Place,
    Position,
    Rejected,
)
from graphvigil.stream.sources.partitions.usage import Usage
from graphvigil.stream.sources.partitions.watermark import Watermark, claims_of

NOWHERE = Place(-math.inf, 0)
_REST_APPLIED = "; the record's other events were applied"


class Partition:
    """Gives each event its place, and holds it until the merger takes it.

    An event's place is the time that the partition had come to with it; see `Watermark`.
    """

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.key = name, name
        """What it is called in messages, and in the state."""
        self.waiting: deque[Batch] = deque()
        self.front, self.unapplied = NOWHERE, 0
        self.drained_at = -math.inf
        """Everything that it held at this time on the wall clock has been read."""
        self.reachable, self.ended = True, False
        self.resumed: Committed | None = None
        """Where it went on from."""
        self._limits = settings.grace, settings.horizon
        self._watermark = Watermark(*self._limits)
        self._usage = Usage()

    def add(self, batch: Batch, now: float, arrivals: Any = None, *, stamps: bool = True) -> Array:
        """Take the next events, whose `order` is filled in, and return the times that they claim.

        An event without a time has its arrival. An untimed node moves no time: a node table has no
        times, and sending one must not make the history that follows it late. Without `stamps`, no
        untimed event does. A `place` that the sender has filled in is believed.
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
        """Note that nothing was left to read at some time. A lone first event that is of the
        present then moves time, since no history has followed it."""
        self.drained_at = at
        if self.front.time == -math.inf:
            self.front = Place(self._watermark.present, self.front.order)

    def take(self, bound: Place) -> list[Batch]:
        """Give up the events that are no later than `bound`."""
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

    def applied(self, batch: Batch, rows: Array, now: float, result: Applied) -> None:
        """Note that some rows of a merged batch, which came from here, have been applied."""
        self.unapplied -= len(rows)
        before = len(result.rejected)
        self._set_aside(batch, rows, result)
        self._usage.count(batch, rows, result.rejected[before:])

    def take_usage(self) -> Usage:
        """What has become of the records that were applied since the last call."""
        usage, self._usage = self._usage, Usage()
        return usage

    def _set_aside(self, batch: Batch, rows: Array, result: Applied) -> None:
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
        """The record at an offset, as it is set aside."""
        return Rejected(self.key, {"file": self.name, "line": offset}, reason, b"", parts)


@dataclass
class Records:
    """Some consecutive records of a partition, as they were read."""

    values: Sequence[Any]
    position: Callable[[int], Position]
    """Gives that of the record at an index."""
    arrivals: Any
    """When each reached the source, or all of them."""
    keys: Sequence[bytes | None] | None = None
    sent: tuple[Array, Array] | None = None
    """The times and the numbers of the places that `send` gave them, if it gave all one."""
    faults: dict[int, str] = field(default_factory=dict)
    """By index, why a record could not be read at all."""
    retried: Rejected | None = None
    """How its one record was set aside, if that is being fed in again."""
    notes: deque[tuple[int, MemoryNote]] = field(default_factory=deque)
    """The decoder adds what is to be stored with each record's position, by index."""
    memos: list[Any] = field(default_factory=list)
    """It may also add for each record what is to be kept with it, should it be set aside."""

    def decoded(self, decoder: "Decoder", now: float) -> Batch:
        """Their events. Those of a record with a fault are refused for it."""
        batch = decoder(self, now)
        if self.faults:
            indexes = batch["offset"]
            unread = np.flatnonzero(np.isin(indexes, list(self.faults)))
            batch["fault"][unread] = ABSENT
            batch.refuse(unread, lambda row: self.faults[indexes[row]])
        return batch

    def memo(self, index: int) -> bytes | None:
        """That of one record, as it is stored."""
        return msgspec.json.encode(self.memos[index]) if self.memos else None


Decoder = Callable[[Records, float], Batch]
"""Takes records and the wall clock. Gives at least a row for each, with its index as `offset`."""


class RecordPartition(Partition):
    """A partition of raw records, which it keeps until they are applied, for its position to be
    committed and for any to be set aside as it came."""

    def __init__(
        self,
        name: str,
        key: str,
        settings: Settings,
        decoder: Decoder,
        where: Callable[[Position], dict[str, str | int]],
        number: int | None = None,
    ) -> None:
        """`where` names a record's place for people. `number` is a Kafka partition's."""
        super().__init__(name, settings)
        self.key, self.decoder, self.number, self._where = key, decoder, number, where
        self._records: deque[tuple[int, Records]] = deque()
        """Each with the offset of its first record. Offsets count the records that were pushed."""
        self._pushed = 0
        self.has_pending_events: Callable[[], bool] = lambda: False
        """Whether the decoder has events that wait for a record, which may be an empty one."""
        self._claims: deque[Array] = deque()
        """The times that the events claim which have not been applied."""
        self._settled = Watermark(*self._limits)
        """The watermark as of the last event that has, which is stored with its position."""

    def resume(self, committed: Committed) -> None:
        """Go on from where a commit left it."""
        self.front, self.resumed = committed.front, committed
        self._watermark = Watermark(*self._limits, committed.watermark)
        self._settled = Watermark(*self._limits, committed.watermark)

    def push(
        self, records: Records, now: float, batch: Batch | None = None, *, stamps: bool = True
    ) -> None:
        """Take the next records, and decode them unless their `batch` is given. See `add`."""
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
        """Have a position committed that no record has."""
        self.push(Records([b""], lambda _: position, 0.0), now, Batch.blank(1, SKIP))

    def applied(self, batch: Batch, rows: Array, now: float, result: Applied) -> None:
        """Its position then is that of the last of them."""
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
            while records.notes and first + records.notes[0][0] <= last:
                result.notes.append(records.notes.popleft()[1])
            if first + len(records.values) > last + 1:
                break
            self._records.popleft()

    def rejected(self, offset: int, reason: str, parts: list[int]) -> Rejected:
        """With its bytes and its place."""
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
    """The place of one event."""
    return Place(float(batch["place"][row]), int(batch["order"][row]))


@kernel
def _run_forward(events: Array, time: float, order: int, now: float) -> None:
    """Make the places rise from the partition's front. The events of one record share the last
    one's, and so are applied and committed together."""
    for event in events:
        claim = min(event["place"], now)
        if claim > time or (claim == time and event["order"] > order):
            time, order = claim, event["order"]
        event["place"], event["order"] = time, order
    for row in range(len(events) - 2, -1, -1):
        if events[row]["offset"] == events[row + 1]["offset"]:
            events[row]["place"] = events[row + 1]["place"]
            events[row]["order"] = events[row + 1]["order"]
