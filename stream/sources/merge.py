"""Merges partitions and files by event time, and says how far they have come.

A lane vouches for the latest place that it has shown. One that was read to its end also vouches
for whatever any lane had shown a little earlier. So a lane that lags holds the others back,
while an idle one costs only that little: `SETTLE` before events are applied, and the longer
`PATIENCE` before periods close, since that cannot be taken back.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from operator import itemgetter
from zoneinfo import ZoneInfo

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import Event, stamp
from graphvigil.stream.sources.mapping import Decoder, unmapped

SETTLE = 0.25
PATIENCE = 3.0
NEAR_PRESENT = 900.0
"""The wall clock moves the watermark only for a stream whose last event was this fresh."""
BUFFERED = 100_000
"""Past this many waiting records, only lanes with none are read."""

Place = tuple[float, int]
"""An event time, and a number that orders equal times."""
Position = tuple[int, int, str, bytes]
"""Where reading goes on, the offset or line to show, the topic's or file's identity, and for a file
the bytes just before."""
Record = tuple[Place, Event | EventError | None, "Lane", Position, bytes | None, float]
"""Place, event or the reason that there is none, lane, position, bytes, and when it was read."""
_NOWHERE: Place = (-math.inf, 0)
_first = itemgetter(0)


@dataclass(eq=False)
class Lane:
    """One partition or file."""

    source: str
    partition: int | None = None
    key: str = ""
    """Its name in the state."""
    decoder: Decoder = unmapped
    zone: ZoneInfo | None = None
    waiting: list[Record] = field(default_factory=list)
    front: Place = _NOWHERE
    drained_at: float = -math.inf
    """Everything that it held at this time on the wall clock has been read."""
    reachable: bool = True

    def push(
        self,
        raw: bytes | None,
        position: Position,
        arrival: float,
        now: float,
        sent: Place | None = None,
    ) -> None:
        """The events of one record get one place, and so are applied and committed together."""
        try:
            events = self.decoder(raw, now)
        except EventError as error:
            self.waiting.append((self.front, error.with_traceback(None), self, position, raw, now))
            return
        for event in events:
            time = stamp(event, arrival, self.zone)
            place = (time, int(arrival * 1e9)) if sent is None else (max(time, sent[0]), sent[1])
            if place[0] > now:
                place = now, place[1]
            if place > self.front:
                self.front = place
        for made in events or (None,):
            self.waiting.append((self.front, made, self, position, raw, now))

    def skip_to(self, position: Position) -> None:
        """Have a position committed that no record has."""
        self.waiting.append((self.front, None, self, position, None, math.inf))

    def where(self, position: Position) -> dict[str, str | int]:
        if self.partition is None:
            return {"file": self.source, "line": position[1]}
        return {"topic": self.source, "partition": self.partition, "offset": position[1]}


@dataclass(frozen=True)
class Release:
    records: list[Record]
    complete: float
    """No record of these or later ones is expected before this event time."""
    quiet_until: float
    """The event time that has been reached after these records."""


class Merger:
    def __init__(self, grace: float, reached: float = -math.inf) -> None:
        """`reached` is how far events had been released before a restart."""
        self.lanes: list[Lane] = []
        self._near = NEAR_PRESENT + grace
        self._shown: list[tuple[float, Place]] = [(-math.inf, _NOWHERE)]
        """When the latest place over all lanes moved, and to where."""
        self._moved_at = -math.inf
        self._reached = reached

    @property
    def waiting(self) -> int:
        return sum(len(lane.waiting) for lane in self.lanes)

    def drained_since(self, time: float, *, but_unreachable: bool = False) -> bool:
        lanes = (lane for lane in self.lanes if lane.reachable or not but_unreachable)
        return all(lane.drained_at >= time for lane in lanes)

    def release(self, now: float, *, ended: bool = False) -> Release:
        """Take the records that no lane can still precede; all of them if the input has `ended`."""
        latest = max((lane.front for lane in self.lanes), default=_NOWHERE)
        if latest > self._shown[-1][1]:
            self._moved_at = now if latest[0] > self._shown[-1][1][0] else self._moved_at
            self._shown.append((now, latest))
        bound, complete = latest, latest[0]
        if not ended:
            reachable = (self._vouched(lane, SETTLE) for lane in self.lanes if lane.reachable)
            bound = min(reachable, default=latest)
            complete = min(
                (self._vouched(lane, PATIENCE)[0] for lane in self.lanes), default=complete
            )
        self._thin_out(now)

        records: list[Record] = []
        for lane in self.lanes:
            count = bisect_right(lane.waiting, bound, key=_first)
            records += lane.waiting[:count]
            del lane.waiting[:count]
        records.sort(key=_first)
        self._reached = max(self._reached, records[-1][0][0] if records else -math.inf)
        if ended or self.waiting or not self.lanes or self._moved_at - latest[0] > self._near:
            return Release(records, complete, self._reached)
        # The stream keeps the delay that its last event had.
        quiet = min(lane.drained_at for lane in self.lanes) - PATIENCE - self._moved_at
        if quiet > 0:
            return Release(records, latest[0] + quiet, latest[0] + quiet)
        return Release(records, complete, self._reached)

    def _vouched(self, lane: Lane, delay: float) -> Place:
        earlier = bisect_right(self._shown, lane.drained_at - delay, key=_first)
        return max(lane.front, self._shown[earlier - 1][1])

    def _thin_out(self, now: float) -> None:
        """Forgetting when the front moved only makes lanes vouch for less."""
        if len(self._shown) > 10_000:
            old = bisect_right(self._shown, now - 2 * PATIENCE, key=_first)
            self._shown[1:old] = self._shown[1:old][::-100][::-1]
