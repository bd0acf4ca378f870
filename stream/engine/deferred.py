"""Gathers events that come a few at a time into a batch, for as long as none can raise an alert.

A batch of one event costs as much as one of several hundred.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.times import in_zone

_FEW, _MOST = 200, 20_000
_OTHER_TIMES = frozenset(["timestamp", "ts", "@timestamp", "date"])


class Deferred:
    """Buffers events that come a few at a time, as dictionaries, for as long as none could raise an
    alert, so that the engine can apply them in one batch."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._events: list[dict[str, Any]] = []
        self._arrivals: list[float] = []
        self._last = 0
        """The number of events that the last call added."""
        self._quiet = math.inf, -math.inf
        """The span of event time within which an event can raise no alert, and so can wait."""

    def add(self, given: object, now: float) -> bool:
        """Buffer an event or a short list of events, if none of them could raise an alert yet.
        Return whether they were buffered; if not, the caller must apply them."""
        events = [given] if isinstance(given, dict) else given
        if not isinstance(events, list) or len(events) > _FEW or len(self._events) > _MOST:
            return False
        if not self._events:
            self._quiet = self._engine.clock.watermark, self._engine.quiet_until
        if not all(self._quiet[0] <= self._time(event, now) < self._quiet[1] for event in events):
            return False
        self._events += map(_copied, events)  # the caller may use its mapping again
        self._arrivals += [now] * len(events)
        self._last = len(events)
        return True

    def take(self) -> Iterator[tuple[list[dict[str, Any]], Array]]:
        """Empty this buffer of events that wait to be applied. Yield (events, arrival times) at
        most twice: first for all but the latest call of `add`, and then for that call."""
        events, arrivals, cut = self._events, self._arrivals, len(self._events) - self._last
        self._events, self._arrivals, self._last = [], [], 0
        for some in (slice(cut), slice(cut, None)):
            if events[some]:
                yield events[some], np.array(arrivals[some])

    def _time(self, event: object, now: float) -> float:
        """Return an event's time, or NaN if it is a heartbeat or its time needs full parsing."""
        if not isinstance(event, dict) or event.get("op") == "heartbeat":
            return math.nan
        if (time := event.get("time")) is None:
            return now if _OTHER_TIMES.isdisjoint(event) else math.nan
        if isinstance(time, str):
            try:
                return in_zone(parse_time(time), self._engine.settings.timezone)
            except (ValueError, OverflowError):
                return math.nan
        return time if isinstance(time, float | int) else math.nan


def _copied(event: dict[str, Any]) -> dict[str, Any]:
    attrs = event.get("attrs")
    return event | {"attrs": dict(attrs)} if isinstance(attrs, dict) else dict(event)
