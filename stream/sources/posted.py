"""The events posted to the API, as one more source."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from zoneinfo import ZoneInfo

from graphvigil.stream.sources.base import Mark, Source
from graphvigil.stream.sources.merge import NEAR_PRESENT, Lane, Place, Position
from graphvigil.stream.state import inbox
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)

_PAGE = 5000


class _Posted(Lane):
    def where(self, position: Position) -> dict[str, str | int]:
        return {"posted": position[0]}

    def hold_back(self, front: Place) -> None:
        """The last record is applied without moving the lane past `front`."""
        self.front, self.waiting[-1] = front, (front, *self.waiting[-1][1:])


class PostedSource:
    """It has no lane until it is first used, as even an idle lane delays the others a little.

    While the `others` lead a stream that lies in the past, an event without a time does not move
    the watermark. One try of the API would make all that they still have to bring late.
    """

    def __init__(
        self,
        store: Store,
        mark: Mark | None,
        zone: ZoneInfo | None,
        others: Sequence[Source],
        reached: Callable[[], float],
    ) -> None:
        self._others, self._reached, self._warned = others, reached, False
        self._store, self._lane = store, _Posted(inbox.LANE, key=inbox.LANE, zone=zone)
        self._last, self._arrival = 0, 0.0
        self.lanes, self.gaps = list[Lane](), list[str]()
        if mark:
            self.lanes, self._lane.front = [self._lane], mark.front

    def read(self, *, only_empty: bool) -> bool:
        lane, now = self._lane, time.time()
        if only_empty and lane.waiting:
            return False
        page = inbox.page(self._store, self._last, _PAGE)
        following = bool(page) and self._follows(now)
        for number, at, raw in page:
            front = lane.front
            self.lanes, self._last, self._arrival = [lane], number, max(self._arrival, at)
            lane.push(raw, (number, number, "", b""), self._arrival, now)
            if following and getattr(lane.waiting[-1][1], "time", None) == self._arrival:
                self._warn(lane.front > front)
                lane.hold_back(front)
        if len(page) < _PAGE:
            lane.drained_at = now
        return bool(page)

    def _follows(self, now: float) -> bool:
        fronts = [lane.front[0] for source in self._others for lane in source.lanes]
        ahead = max(fronts, default=-math.inf)
        return ahead > self._lane.front[0] and max(ahead, self._reached()) < now - NEAR_PRESENT

    def _warn(self, would_move: bool) -> None:
        if would_move and not self._warned:
            self._warned = True
            log.warning(
                "Posted events without a `time` close no period while the sources are in the past."
            )

    def lag(self) -> dict[Lane, int]:
        return {}

    def trouble(self) -> str | None:
        return None

    def end(self) -> None:
        pass

    def close(self) -> None:
        pass
