"""Sorts more events than memory holds by their times: a merge sort of compressed blocks."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.stream.archive.segments import Segment, packed, unpacked
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.events.batch import EDGE, NODE, REMOVE_EDGE, REMOVE_NODE, Batch

RUN = 1 << 20
"""So many events are sorted in memory at a time."""
BLOCK = 8192
"""The events in a block. Merging holds one block of each run that overlaps the others in time."""
_MERGED = 16
"""So many further blocks are read for each batch that the merge gives."""
_ARRIVAL = "value"
"""The column, otherwise used only by counts, that numbers the events as they came."""


class Block(NamedTuple):
    """Some stored events in order of time, which are all about nodes or all about edges."""

    earliest: float
    arrival: float
    """The first event's time, and its number in the order in which all came."""
    latest: float
    of_nodes: bool
    segment: Segment


class Sorter:
    """The first half of an external sort: takes events in any order, and stores those about nodes
    and edges in blocks sorted by time."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self._blocks, self._run = shelf, list[Block](), list[Batch]()
        self._added = self._stored = 0

    def add(self, events: Batch) -> None:
        """Add a batch of events to be sorted. Its `value` column is overwritten with the order of
        arrival."""
        events[_ARRIVAL][:] = np.arange(self._added, self._added + len(events))
        self._added += len(events)
        self._run.append(events)
        if sum(map(len, self._run)) >= RUN:
            self._store_run()

    def blocks(self) -> list[Block]:
        """Store any events still buffered, and return all the time-sorted blocks of this external
        sort, in order of their first events."""
        self._store_run()
        return sorted(self._blocks)

    def _store_run(self) -> None:
        run, self._run = self._run, []
        times = np.concatenate([[], *map(_times, run)])
        if (times[1:] < times[:-1]).any():
            run = [Batch.join(run)[np.argsort(times, kind="stable")]]
        for batch in run:
            for kinds in ((NODE, REMOVE_NODE), (EDGE, REMOVE_EDGE)):
                wanted = np.isin(batch["op"], kinds)
                events = batch if wanted.all() else batch[wanted]
                for start in range(0, len(events), BLOCK):
                    self._store(events[start : start + BLOCK], of_nodes=NODE in kinds)

    def _store(self, events: Batch, *, of_nodes: bool) -> None:
        (segment, data), times = packed(events, self._stored, 0.0), _times(events)
        self.shelf.put(segment, data)
        first = float(times[0]), float(events[_ARRIVAL][0])
        self._blocks.append(Block(*first, float(times[-1]), of_nodes, segment))
        self._stored = segment.stop


def merged(
    blocks: Iterable[Block], read: Callable[[Segment], bytes]
) -> Iterator[tuple[Batch, float]]:
    """Merge time-sorted blocks of stored events, and yield batches in order of time, with ties in
    order of arrival. With each batch comes the time of the next event, which after the last is
    infinite."""
    blocks, held = sorted(blocks), list[Batch]()
    for stop in range(_MERGED, len(blocks) + _MERGED, _MERGED):
        held += (unpacked(read(block.segment)) for block in blocks[stop - _MERGED : stop])
        time, arrival = blocks[stop][:2] if stop < len(blocks) else (math.inf, math.inf)
        cuts = [_count_before(events, time, arrival) for events in held]
        ready = Batch.join([events[:cut] for events, cut in zip(held, cuts, strict=True)])
        held = [events[cut:] for events, cut in zip(held, cuts, strict=True) if cut < len(events)]
        yield ready[np.lexsort((ready[_ARRIVAL], _times(ready)))], time


def _count_before(events: Batch, time: float, arrival: float) -> int:
    times = _times(events)
    return int(np.count_nonzero((times < time) | ((times == time) & (events[_ARRIVAL] < arrival))))


def _times(events: Batch) -> Array:
    """The events' times. One that has none is from before all time."""
    return np.where(np.isnan(events["time"]), -math.inf, events["time"])
