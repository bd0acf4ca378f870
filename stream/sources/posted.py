"""The events posted to the API, as one more source."""

import logging
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import NODE, Batch
from graphvigil.stream.events.decoding import decode
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.decoding.decoders import unmapped
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Committed, Position
from graphvigil.stream.sources.partitions.watermark import NEAR

log = logging.getLogger(__name__)

KEY = "api"
_KEPT = 4
_AT_A_TIME = 50_000
Requests = Callable[[int, int], list[tuple[int, float, list[bytes]]]]
"""Reads stored POST requests: given an event's number and a count, it returns the next requests,
until they hold more than that many events. Each is its last event's number, its arrival and its
events."""


class PostedSource(Source):
    """Feeds the events that were posted to the HTTP API into the service, as one more source. It
    has no partition until the first post, since even an idle partition delays the others a little.

    While the other sources, `others`, are ahead of it but still catching up on the past, a posted
    event without a time does not move the watermark. Otherwise one test post would make all their
    remaining events late.
    """

    def __init__(
        self,
        requests: Requests,
        committed: Committed | None,
        settings: Settings,
        others: Sequence[Source],
        reached: Callable[[], float],
    ) -> None:
        super().__init__()
        self._requests, self._others, self._reached = requests, others, reached
        self._partition = RecordPartition(
            KEY, KEY, settings, unmapped(settings.timezone), lambda at: {"posted": at.number}
        )
        self._last, self._arrival, self._warned = 0, 0.0, False
        self._zone, self._decoded = settings.timezone, dict[tuple[bytes, ...], Batch]()
        if committed:
            self.partitions, self._last = [self._partition], committed.position.offset
            self._partition.resume(committed)

    def faults(self, events: list[bytes], now: float) -> dict[int, str]:
        """Check a request's events, and return the reason for each bad one by its index. Any thread
        may call this. A sound request's batch is kept, so that it need not be decoded again."""
        batch = decode(events, now, self._zone)
        if not (faults := batch.faults()):
            if len(self._decoded) >= _KEPT:
                self._decoded.clear()
            self._decoded[tuple(events)] = batch
        return faults

    def read(self, *, only_empty: bool) -> bool:
        """Push the requests that were stored since the last call, and return whether there were
        any."""
        partition, now = self._partition, time.time()
        if only_empty and partition.waiting:
            return False
        before, requests = self._last, self._requests(self._last, _AT_A_TIME)
        for last, at, events in requests:
            self._push(events[max(0, len(events) - (last - self._last)) :], last, at, now)
        if self._last - before <= _AT_A_TIME:
            partition.drained(now)
        return bool(requests)

    def _push(self, events: list[bytes], last: int, at: float, now: float) -> None:
        first, self._last, self._arrival = last + 1 - len(events), last, max(self._arrival, at)
        records = Records(events, lambda i: Position(first + i, first + i, ""), self._arrival)
        batch = self._decoded.pop(tuple(events), None) or self._partition.decoder(records, now)
        leads = not self._follows(now)
        if not (leads or self._warned) and (np.isnan(batch["time"]) & (batch["op"] != NODE)).any():
            self._warned = True
            log.warning(
                "Posted events without a `time` close no period while the sources are in the past."
            )
        self.partitions = [self._partition]
        self._partition.push(records, now, batch, stamps=leads)

    def _follows(self, now: float) -> bool:
        fronts = [partition.front.time for other in self._others for partition in other.partitions]
        ahead = max(fronts, default=-math.inf)
        return ahead > self._partition.front.time and max(ahead, self._reached()) < now - NEAR
