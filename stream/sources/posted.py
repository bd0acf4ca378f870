"""The events posted to the API, as one more source."""

import time
from zoneinfo import ZoneInfo

from stream.sources.base import Mark
from stream.sources.merge import Lane
from stream.state import inbox
from stream.state.store import Store

_PAGE = 5000


class _Posted(Lane):
    def where(self, position: tuple[int, int, str, bytes]) -> dict[str, str | int]:
        return {"posted": position[0]}


class PostedSource:
    """It has no lane until it is first used, as even an idle lane delays the others a little."""

    def __init__(self, store: Store, mark: Mark | None, zone: ZoneInfo | None) -> None:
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
        for number, at, raw in page:
            self.lanes, self._last, self._arrival = [lane], number, max(self._arrival, at)
            lane.push(raw, (number, number, "", b""), self._arrival, now)
        if len(page) < _PAGE:
            lane.drained_at = now
        return bool(page)

    def lag(self) -> dict[Lane, int]:
        return {}

    def trouble(self) -> str | None:
        return None

    def end(self) -> None:
        pass

    def close(self) -> None:
        pass
