"""Adds events to the archive, and lets the oldest go."""

import math
import sys
from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise
from operator import attrgetter

import numpy as np

from graphvigil.stream.archive.segments import Segment, packed
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.archive.view import RecentEvents, View
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.records import Record

SEGMENT = 16_384
"""The newest events become a segment once there are so many."""
_BATCHES = 256
"""So many batches of the newest events are joined into one, which costs far less to hold and to
store."""
_PARTS = 8
"""The newest events also become a segment after this fraction of the horizon, or at this fraction
of the size limit."""
_IN_MEMORY = 131_072
"""So many of the newest events stay in memory for a reader that has yet to take them."""


class ArchiveRecord(Record):
    """The stored bounds of the archive: its first and last positions, and the events that it has
    lost. See `View`."""

    start: int
    end: int
    lost_until: float
    overflow: tuple[float, int]
    starting: int


class Archive:
    """The accepted events. Only the engine's thread may use it; other threads read a `view`.

    The newest events are the *tail*, which is in memory until it is long enough for a segment.
    Meanwhile each commit stores what is new of it, as a small segment that the whole one replaces.
    """

    def __init__(self, shelf: Shelf | None = None, record: ArchiveRecord | None = None) -> None:
        """Open the event archive on the segment storage `shelf`, with the bounds in `record`. The
        storage may hold events past that end, which replaying the journal will add again."""
        self._shelf = shelf or Shelf()
        stored = self._shelf.segments()
        self.start, self.end = (stored[0].start, stored[-1].stop) if stored else (0, 0)
        self._tail = self._saved = self.end
        """`_tail` is the position at which the tail begins, and `_saved` the position up to which
        it is on the shelf."""
        self._lost_until = -math.inf
        self._overflow = -math.inf, 0
        """When the last segment arrived that was dropped for lack of room, and the limit then."""
        self.starting = record.starting if record else 0
        """The events before this position are those of the starting graph."""
        if record:
            self.start, self.end, self._lost_until = record.start, record.end, record.lost_until
            self._overflow = record.overflow
            self._tail = self._saved = max(self._tail, record.end)
        self._segments = tuple(segment for segment in stored if segment.stop > self.start)
        self._recent: tuple[RecentEvents, ...] = ()
        self._arrivals: tuple[float, float] = math.inf, -math.inf
        """When the first and the last events of the tail were added."""
        self._sums = list(accumulate((segment.size for segment in self._segments), initial=0))
        """The running total of bytes before each segment, and after the last."""
        self._settled, self._tail_size = self.end, 0
        self.overfull = False
        """Whether the last `prune` left the archive past its limit, to keep unread events."""

    @property
    def size(self) -> int:
        """The number of bytes that the archive's compressed events take."""
        return self._sums[-1] - self._sums[0] + self._tail_size

    def wanted_size(self, since: float, unread: int) -> int:
        """The bytes of the events that arrived `since` a time, or are `unread`. If some of those
        have been dropped for lack of room, it is at least the limit that they did not fit in."""
        first = min(
            bisect_left(self._segments, since, key=attrgetter("arrived")),
            bisect_right(self._segments, unread, key=attrgetter("stop")),
        )
        arrived, limit = self._overflow
        return max(self._sums[-1] - self._sums[first] + self._tail_size, limit * (arrived >= since))

    @property
    def view(self) -> View:
        """A view of the archive's present events, which any thread may read."""
        held = self._shelf, self._segments, self._recent
        return View(self.start, self.end, self._lost_until, *held)

    def add(self, events: Batch, now: float) -> None:
        """Append a batch of events to the archive. The caller must not modify the batch
        afterwards."""
        self.offer(events)
        self.accept(self.end + len(events))
        self.settle(now)

    def offer(self, events: Batch) -> None:
        """Stage a batch of events for the archive. The caller then calls `accept`, perhaps several
        times, to say how many of them to keep, and `settle` to drop the rest."""
        stored = max(0, self._tail - self.end)
        if len(events) > stored:
            self._recent += (
                RecentEvents(self.end + stored, self.end + len(events), events[stored:]),
            )

    def accept(self, end: int) -> None:
        """Extend the event archive up to the position `end`, over events that were staged by
        `offer`."""
        self.end = end

    def settle(self, now: float) -> None:
        """Finish adding to the event archive the batch last given to `offer`: drop its events that
        were not accepted, and compress the newest events into a stored chunk if there are
        enough."""
        if self._recent and (last := self._recent[-1]).stop > self.end:
            taken = RecentEvents(last.start, self.end, last.events[: max(0, self.end - last.start)])
            self._recent = self._recent[:-1] + (taken,) * (self.end > last.start)
        if self.end > max(self._tail, self._settled):
            self._arrivals, self._settled = (min(self._arrivals[0], now), now), self.end
        sealed = bisect_left(self._recent, self._tail, key=attrgetter("start"))
        if self.end - self._tail >= SEGMENT:
            self._seal()
        elif len(self._recent) - sealed >= _BATCHES:
            whole = RecentEvents(
                self._tail, self.end, self.view.read(self._tail, self.end).compact()
            )
            self._recent = (*self._recent[:sealed], whole)
            self._saved, self._tail_size = self._tail, 0

    def follow(self, shelf: Shelf) -> bool:
        """Switch a standby's archive to newer segment storage, in which the leader has stored the
        events that the journal is about to add. Return False, and change nothing, if that storage
        lacks events that the archive has."""
        stored = shelf.segments()
        if not stored or stored[-1].stop < self.end:
            return False
        self._shelf, self._tail, self._saved = shelf, stored[-1].stop, stored[-1].stop
        self._segments = tuple(segment for segment in stored if segment.stop > self.start)
        self._sums = list(accumulate((segment.size for segment in self._segments), initial=0))
        self._recent, self._arrivals, self._tail_size = (), (math.inf, -math.inf), 0
        return True

    def skip_to_stored(self) -> None:
        """After a restart has replayed the journal, move the event archive's end position past all
        the events already stored in it. After an upgrade, the journal may account for fewer events
        than are stored."""
        self.end = max(self.end, self._tail)

    def save(self) -> None:
        """Compress the events added since the last save, and hand them to the segment storage for
        the next commit."""
        if self.end > self._saved:
            events = self.view.read(self._saved, self.end)
            segment, data = packed(events, self._saved, self._arrivals[-1])
            self._shelf.put(segment, data)
            self._saved, self._tail_size = self.end, self._tail_size + segment.size

    def release(self, unread: int) -> None:
        """Drop the in-memory copies of archived events that are already in storage, keeping a
        limited number of recent ones from the position `unread` on."""
        kept = min(self._tail, max(unread, self.end - _IN_MEMORY))
        if self._recent and self._recent[0].stop <= kept:
            self._recent = tuple(part for part in self._recent if part.stop > kept)

    def prune(self, now: float, horizon: float, needed: float, unread: int, max_size: int) -> None:
        """Drop the oldest segments: any that arrived over `horizon` ago and lie before the time
        that is `needed`, and any that take the archive past `max_size`. Events from the position
        `unread` on always stay."""
        if self._arrivals[0] < now - horizon / _PARTS or self._tail_size > max_size / _PARTS:
            self._seal()
        count, size = 0, self.size
        for segment in self._segments:
            expired = segment.arrived < now - horizon and segment.place < needed
            if segment.stop > min(unread, self.end) or not (expired or size > max_size):
                break
            self._overflow = self._overflow if expired else (segment.arrived, max_size)
            latest = max(min(segment.latest, segment.arrived), -sys.float_info.max)
            self.start, self._lost_until = segment.stop, max(self._lost_until, latest)
            count, size = count + 1, size - segment.size
        if count:
            self._shelf.drop(list(self._segments[:count]))
            self._segments, self._sums = self._segments[count:], self._sums[count:]
        self.overfull = self.size > max_size

    def record(self) -> ArchiveRecord:
        """Return, for a checkpoint, the range of positions that the event archive holds and what it
        has dropped, without the events themselves."""
        return ArchiveRecord(self.start, self.end, self._lost_until, self._overflow, self.starting)

    def _seal(self) -> None:
        """Compress all the newest events, which are still in memory, into permanent segments."""
        count, view = max(1, (self.end - self._tail) // SEGMENT), self.view
        sealed: list[Segment] = []
        for start, stop in pairwise(
            np.linspace(self._tail, self.end, count + 1, dtype=int).tolist()
        ):
            segment, data = packed(view.read(start, stop), start, self._arrivals[-1])
            self._shelf.put(segment, data)
            sealed.append(segment)
        self._segments += tuple(sealed)
        self._sums += accumulate((segment.size for segment in sealed), initial=self._sums.pop())
        self._tail = self._saved = self.end
        self._arrivals, self._tail_size = (math.inf, -math.inf), 0
