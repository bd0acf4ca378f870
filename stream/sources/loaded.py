"""The events that `graphvigil load` hands to the service, as one more source.

The command leaves them in the state, and the service applies and then deletes them. Its position
among them is committed like any other, so a load that is interrupted goes on where it was.
"""

import time
from collections.abc import Callable
from typing import Protocol

import msgspec
import numpy as np

from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import SKIP, Batch
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.decoding.decoders import unmapped
from graphvigil.stream.sources.partitions.memory import Memory
from graphvigil.stream.sources.partitions.merge import PATIENCE
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Committed, Position

KEY = "load"
EXPORTS = b"exports"
"""The key in the state's memory under which the loaded rows are kept, to compare the next with."""
_AT_A_TIME, _LOOK_EVERY = 50_000, 0.25
_SETTLED, _LONGEST = PATIENCE + 1, 600.0
"""The least and the most seconds that the detectors get to deal with a load that is applied."""


class Load(msgspec.Struct):
    """The events of one `graphvigil load`, as JSON, and the time at which each became known."""

    name: str
    after: str
    """The name of the load before, with which it was compared. If another has come between, it is
    not applied."""
    events: list[bytes]
    places: list[float]
    until: float
    """The time up to which the tables are complete."""
    remembered: dict[str, bytes]
    """New values for the parts of `EXPORTS`. An empty one deletes its part."""


class WaitingLoad(Protocol):
    """The storage for the one batch of events that `graphvigil load` has left for the service to
    apply."""

    def read(self) -> bytes | None:
        """Return the encoded events that `graphvigil load` has left for the service, or None."""

    def delete(self) -> None:
        """Delete the stored events of a `graphvigil load`, so that the next load can be stored."""


class LoadedSource(Source):
    """A source that reads the events that `graphvigil load` has left in the state, and deletes them
    once the detectors have dealt with them.

    It has no partition until the first load, since even an idle one delays the others a little.
    """

    def __init__(
        self,
        settings: Settings,
        pending: WaitingLoad,
        memory: Memory,
        committed: Callable[[], Committed | None],
        busy: Callable[[], bool],
    ) -> None:
        """Open the source of `graphvigil load`'s events. `committed` returns its stored position,
        and `busy` whether any detector has work left."""
        super().__init__()
        self._pending, self._memory, self._looked_at = pending, memory, 0.0
        self._committed, self._busy = committed, busy
        self._partition = RecordPartition(
            KEY, KEY, settings, unmapped(settings.timezone), lambda at: {"loaded": at.number}
        )
        self._load: Load | None = None
        self._next, self._active_at = 0, 0.0
        """The index of the next event to read, and when one was last waiting to be applied."""
        if last := committed():
            self.partitions = [self._partition]
            self._partition.resume(last)

    def read(self, *, only_empty: bool) -> bool:
        """Queue the next events that `graphvigil load` has left for the service, and return whether
        there were any."""
        partition, now = self._partition, time.time()
        if only_empty and partition.waiting:
            return False
        load = self._load or self._open(now)
        if load and self._next <= len(load.events):
            self._push(load, now)
            return True
        partition.drained(now)
        self._active_at = now if partition.unapplied else self._active_at
        if now - self._active_at > (_LONGEST if self._busy() else _SETTLED):
            self.settle()
        return False

    def settle(self) -> None:
        """Delete the stored events of a `graphvigil load`, if all of them have been applied and
        committed."""
        if self._load and self._stored_offset(self._load) > len(self._load.events):
            self._pending.delete()
            self._load = None

    def _open(self, now: float) -> Load | None:
        if abs(now - self._looked_at) < _LOOK_EVERY:
            return None
        self._looked_at = now
        if (data := self._pending.read()) is None:
            return None
        load, last = msgspec.msgpack.decode(data, type=Load), self._committed()
        if (last.position.identity if last else "") not in (load.after, load.name):
            self._pending.delete()
            return None
        self._load, self._next, self._active_at = load, self._stored_offset(load), now
        return load

    def _stored_offset(self, load: Load) -> int:
        last = self._committed()
        return last.position.offset if last and last.position.identity == load.name else 0

    def _push(self, load: Load, now: float) -> None:
        """Queue the next chunk of a load's events. After the last, queue one empty record that
        moves event time to the load's end, and stores its rows for the next load to compare its own
        with."""
        first, name, batch = self._next, load.name, None
        events, places = (each[first : first + _AT_A_TIME] for each in (load.events, load.places))
        records = Records(events, lambda i: Position(first + i + 1, first + i + 1, name), now)
        if not events:
            records.values, places, batch = [b""], [load.until], Batch.blank(1, SKIP)
            records.notes = [
                (0, self._memory.note(EXPORTS, part, data, None if data else 0.0))
                for part, data in load.remembered.items()
            ]
        records.sent = np.array(places), np.zeros(len(places), np.int64)
        self.partitions, self._next, self._active_at = [self._partition], first + len(places), now
        self._partition.push(records, now, batch, stamps=False)
