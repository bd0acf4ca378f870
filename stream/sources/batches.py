"""Inputs that have an end, such as the files of a replay, as a source."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partitions.merge import Merger, Release
from graphvigil.stream.sources.partitions.partition import Partition, place_of


class Finite(NamedTuple):
    """An input that has an end, such as a file to replay: its name, its batches of events, and
    whether the events have times.

    An event's `offset` is its line. An event that became known after its time says when in `place`.
    """

    name: str
    batches: Iterator[Batch]
    is_timed: bool


class BatchSource(Source):
    """A source that reads finite inputs, each as one partition.

    At equal times the earlier input goes first. An input without times goes before all others and
    takes their first time, so that a table of nodes can go with old history.
    """

    def __init__(self, inputs: Sequence[Finite], settings: Settings, now: float) -> None:
        super().__init__()
        self._inputs = sorted(inputs, key=lambda one: one.is_timed)
        self.partitions = [Partition(one.name, settings) for one in self._inputs]
        self.now, self._grace, self._start = now, settings.grace, math.inf
        for order, partition in enumerate(self.partitions):
            while (
                self._inputs[order].is_timed
                and not partition.ended
                and partition.front.time == -math.inf
            ):
                self._read(order)
            times = np.concatenate([[math.inf], *(batch["time"] for batch in partition.waiting)])
            earliest = times[times >= self._first_place(partition) - settings.horizon].min()
            self._start = min(self._start, float(earliest))
        # A file's first event has no place yet, and would go before the inputs without times.
        for partition in () if all(one.is_timed for one in inputs) else self.partitions:
            for batch in partition.waiting:
                np.maximum(batch["place"], min(self._start, now), out=batch["place"])
                partition.front = place_of(batch, -1)

    @property
    def ended(self) -> bool:
        """Whether every input has been read to its end, and all its events have been merged."""
        return all(partition.ended and not partition.waiting for partition in self.partitions)

    def read(self, *, only_empty: bool = True) -> bool:
        """Read one more batch from each unfinished input that has no events waiting to be merged,
        whatever `only_empty` says. Return whether there was such an input."""
        empty = [i for i, p in enumerate(self.partitions) if not (p.waiting or p.ended)]
        for order in empty:
            self._read(order)
        return bool(empty)

    def merged(self) -> Iterator[Release]:
        """Yield all the inputs' events in order of time, for a caller that has no engine."""
        merger = Merger()
        while not self.ended:
            self.read()
            yield merger.release(self.partitions, self.now, self._grace)

    @staticmethod
    def _first_place(partition: Partition) -> float:
        """Return the first finite watermark among a partition's queued events, or -inf. An event
        long before that time is likely to have a mistyped date."""
        places = (batch["place"][batch["place"] > -math.inf] for batch in partition.waiting)
        return next((float(some[0]) for some in places if len(some)), -math.inf)

    def _read(self, order: int) -> None:
        one, partition = self._inputs[order], self.partitions[order]
        if (batch := next(one.batches, None)) is None:
            partition.ended = True
            return
        batch["order"][:] = order
        if not one.is_timed and self._start < math.inf:
            batch["time"][:] = self._start
        partition.add(batch, self.now)
