"""Reads the archive, by position or by time."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, Times
from graphvigil.stream.archive.segments import Segment, times_and_ops, unpacked
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.events.batch import Batch

_SLICE, _SLICES = 131_072, 16
"""A slice has so many events, unless a segment would then be read more than so many times."""
_SAMPLED = 64
"""Slices are cut by the time of one event in so many."""


class RecentEvents(NamedTuple):
    """Some consecutive events that are still in memory."""

    start: int
    stop: int
    events: Batch


class Stretch(NamedTuple):
    """A filter for archived events: those of some kinds, from the time `low` up to but not
    including `high`."""

    low: float
    high: float
    ops: int
    """A bit for each kind of event that is wanted."""

    def meets(self, segment: Segment) -> bool:
        """Return whether a stored chunk of the event archive may hold any event of this filter's
        kinds and time range."""
        overlaps = self.low <= segment.latest and segment.earliest < self.high
        return overlaps and bool(self.ops & segment.ops)

    def holds(self, times: Times, ops: Array) -> Mask:
        """Return a mask of the events that pass this filter: their time is in its range, and their
        kind (`ops`) is one that it wants."""
        kinds = (self.ops >> np.arange(8) & 1).astype(bool)
        return np.asarray((times >= self.low) & (times < self.high) & kinds[ops])


@dataclass(frozen=True)
class View:
    """A read-only snapshot of the event archive, which any thread may read while events are added.

    What it returns does not depend on how the events are divided up in storage. An event keeps its
    `place`, the time by which the inputs were merged, but has no event id and no node numbers, and
    must not be changed.
    """

    start: int
    end: int
    """`start` is the position of the view's first event, and `end` the one after its last."""
    lost_until: float
    """The latest time of an event that has left the archive, or -inf if none has."""
    shelf: Shelf
    segments: Sequence[Segment]
    recent: tuple[RecentEvents, ...]

    @property
    def earliest(self) -> float:
        """The approximate earliest event time in the archive, or infinity if there is none. A
        compressed block of events is passed over whole if any of them has no time."""
        times = [segment.earliest for segment in self.segments]
        for part in self.recent:
            dated = part.events["time"][part.events["time"] > -math.inf]
            times.append(float(dated.min(initial=math.inf)))
        return min((time for time in times if time > -math.inf), default=math.inf)

    def read(self, start: int, stop: int) -> Batch:
        """The events from one position up to another."""
        return Batch.join([self._events(part)[rows] for part, rows in self._parts(start, stop)])

    def pieces(self, stretch: Stretch, stop: int | None = None) -> Iterator[Batch]:
        """Yield batches of the archived events before position `stop` that lie in the time range
        and are of the event kinds that `stretch` gives. They come in archive order, each with its
        archive position as its `offset`."""
        for part, rows, _ in self._found(stretch, self.end if stop is None else stop):
            events = self._events(part)[rows]
            events["offset"][:] = part.start + rows
            yield events.compact() if 4 * len(rows) < len(events.texts) else events

    def sliced(self, stretches: Iterable[Stretch], stop: int) -> list[Stretch]:
        """Split time ranges of the archive into shorter ones, each with few enough events before
        position `stop` to sort in memory."""
        slices = []
        for whole in stretches:
            found = self._found(whole, stop)
            samples = (times[(part.start + rows) % _SAMPLED == 0] for part, rows, times in found)
            times = np.sort(np.concatenate([[], *samples]))
            size = max(_SLICE // _SAMPLED, len(times) // _SLICES)
            cuts = sorted({whole.low, *times[size::size].tolist(), whole.high})
            slices += [Stretch(low, high, whole.ops) for low, high in pairwise(cuts)]
        return slices

    def place_at(self, position: int) -> float:
        """Return the input's watermark as it stood just before the event at an archive `position`,
        or -inf at the archive's start."""
        if position <= self.start:
            return -math.inf
        return float(self.read(position - 1, position)["place"][0])

    def _parts(self, start: int, stop: int) -> Iterator[tuple[Segment | RecentEvents, slice]]:
        """Yield the pieces of the archive, compressed blocks or batches still in memory, that hold
        the events from position `start` up to `stop`, each with the slice of its rows in that
        range."""
        at, stop = max(start, self.start), min(stop, self.end)
        in_memory = self.recent[0].start if self.recent else self.end
        while at < stop:
            held = self.segments if at < in_memory else self.recent
            part = held[bisect_right(held, at, key=itemgetter(0)) - 1]
            yield part, slice(at - part.start, min(stop, part.stop) - part.start)
            at = part.stop

    def _found(
        self, stretch: Stretch, stop: int
    ) -> Iterator[tuple[Segment | RecentEvents, Array, Array]]:
        """Find the archived events before position `stop` that pass `stretch`, a filter by time and
        kind. Yield each stored or in-memory chunk that has any, with their row indices and
        times."""
        for part, some in self._parts(self.start, stop):
            if isinstance(part, RecentEvents):
                times, ops = part.events["time"], part.events["op"]
            elif stretch.meets(part):
                times, ops = times_and_ops(self.shelf.get(part))
            else:
                continue
            if len(rows := np.flatnonzero(stretch.holds(times[some], ops[some])) + some.start):
                yield part, rows, times[rows]

    def _events(self, part: Segment | RecentEvents) -> Batch:
        return part.events if isinstance(part, RecentEvents) else unpacked(self.shelf.get(part))
