"""Merges partitions by event time, and says up to which time the input is complete.

Each partition is complete up to its own watermark. One that was read to its end also counts as
complete up to the highest watermark of any partition a little earlier. So a lagging partition holds
the others back, while an idle one costs only that short delay: `SETTLE` before events are applied,
and the longer `PATIENCE` before periods close.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from graphvigil.stream.events.batch import Batch
from graphvigil.stream.sources.partitions.partition import NOWHERE, Partition
from graphvigil.stream.sources.partitions.positions import Applied, Place
from graphvigil.stream.sources.partitions.watermark import NEAR

SETTLE = 0.25
PATIENCE = 3.0
BUFFERED = 100_000
"""The number of unmerged events past which only partitions that hold none are read."""
_first = itemgetter(0)


@dataclass(frozen=True)
class Release:
    """A batch of events in order of time, which no partition can still precede."""

    batch: Batch
    partitions: Sequence[Partition]
    """The partitions, in the order in which the batch's `partition` column numbers them."""
    complete: float
    """The time before which no further event is expected, so that earlier periods may close."""
    until: float
    """The event time that is reached once the batch is applied."""

    def report(self, count: int, now: float, result: Applied) -> None:
        """Tell the input partitions from which this merged batch came that its first `count` events
        have been applied, and with what `result`."""
        origins = self.batch["partition"][:count]
        for number in np.flatnonzero(np.bincount(origins)).tolist():
            rows = np.flatnonzero(origins == number)
            self.partitions[number].applied(self.batch, rows, now, result)


class Merger:
    """Merges the events of several partitions by time, for the service, `replay`, `send` and
    `Monitor`."""

    def __init__(self, reached: float = -math.inf) -> None:
        """Start a merge of partitions by time. `reached` is the event time up to which events were
        released before a restart."""
        self._shown: list[tuple[float, Place]] = [(-math.inf, NOWHERE)]
        """The history of the latest place over all partitions: when it moved, and to where."""
        self._moved_at, self._reached = -math.inf, reached

    def release(
        self, partitions: Sequence[Partition], now: float, grace: float, *, ended: bool = False
    ) -> Release:
        """Take from the partitions the events that no other can still precede, or all of them if
        the input has `ended`."""
        latest = max((partition.front for partition in partitions), default=NOWHERE)
        if latest > self._shown[-1][1]:
            if latest.time > self._shown[-1][1].time:  # it moved now, unless before a restart
                before = [p.resumed for p in partitions if p.resumed]
                self._moved_at = min([now, *(c.at for c in before if c.front.time == latest.time)])
            self._shown.append((now, latest))
            self._thin_out(now)
        going = [partition for partition in partitions if not (ended or partition.ended)]
        bound = min((self._vouched(p, SETTLE) for p in going if p.reachable), default=latest)
        complete = min((self._vouched(p, PATIENCE).time for p in going), default=latest.time)
        # Partitions that are cut off together keep their order, and do not empty their buffers.
        cut_off = min([bound, *(self._vouched(p, SETTLE) for p in going if not p.reachable)])
        batch = _merged([p.take(bound if p.reachable else cut_off) for p in partitions])
        if len(batch):
            self._reached = max(self._reached, float(batch["place"][-1]))
        waiting = any(partition.waiting for partition in partitions)
        # The wall clock moves only a stream whose last event was fresh. It keeps that delay.
        if going and not waiting and self._moved_at - latest.time <= NEAR + grace:
            quiet = min(partition.drained_at for partition in going) - PATIENCE - self._moved_at
            if quiet > 0:
                time = latest.time + quiet
                return Release(batch, partitions, time, max(time, self._reached))
        return Release(batch, partitions, complete, self._reached)

    def _vouched(self, partition: Partition, delay: float) -> Place:
        earlier = bisect_right(self._shown, partition.drained_at - delay, key=_first)
        return max(partition.front, self._shown[earlier - 1][1])

    def _thin_out(self, now: float) -> None:
        """Drop most of the old entries in the log of how the highest partition watermark rose, once
        it is long. That is safe: the log lets idle partitions advance, so at worst they delay the
        merge a little longer."""
        if len(self._shown) > 10_000:
            old = bisect_right(self._shown, now - 2 * PATIENCE, key=_first)
            self._shown[1:old] = self._shown[1:old][::-100][::-1]


def _merged(taken: list[list[Batch]]) -> Batch:
    for number, batches in enumerate(taken):
        for batch in batches:
            batch["partition"][:] = number
    whole = Batch.join([batch for batches in taken for batch in batches])
    if sum(map(bool, taken)) < 2:
        return whole
    return whole[np.lexsort((whole["order"], whole["place"]))]  # type: ignore[no-any-return]
