"""The events that wait in a matcher for their time to come."""

import math
from bisect import bisect_right

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.rules.rows import joined, picked


class EventQueue:
    """A rule matcher's queue of the events that are not yet due, with their attribute values. They
    are applied in order of their due time, `at`, and then of their sequence numbers."""

    def __init__(self, events: Array, values: Array) -> None:
        self._parts, self._sorted = [(events, values)], False
        self.soonest = float(events["at"].min(initial=math.inf))
        """When the first takes effect."""

    def __len__(self) -> int:
        return sum(len(events) for events, _ in self._parts)

    @property
    def events(self) -> Array:
        """The events, in order."""
        return self.in_order()[0]

    def add(self, events: Array, values: Array) -> None:
        """Queue some events."""
        if len(events):
            self._parts.append((events, values))
            self.soonest, self._sorted = min(self.soonest, float(events["at"].min())), False

    def ready(self, until: float) -> int:
        """Count the events whose time has come by `until`."""
        return bisect_right(self.events["at"], until) if self.soonest <= until else 0

    def bring_forward(self, start: int, at: float) -> None:
        """Make the queued events from index `start` on take effect at the earlier time `at`, but
        not before the events ahead of them."""
        times = self.events["at"]
        times[start:] = max(at, times[start - 1]) if start else at
        self.soonest, self._sorted = float(times[0]), False

    def drop(self, count: int) -> None:
        """Forget the first events, which have been applied."""
        events, values = self.in_order()
        self._parts = [(events[count:], values[count:])]
        self.soonest = float(events["at"][count]) if count < len(events) else math.inf

    def in_order(self) -> tuple[Array, Array]:
        """Return the queued events and their values, in the order in which they take effect."""
        if not self._sorted:
            parts = [part for part in self._parts if len(part[0])] or self._parts[:1]
            events, values = map(joined, zip(*parts, strict=True)) if parts[1:] else parts[0]
            at, serials = events["at"], events["serial"]
            if np.where(at[1:] == at[:-1], serials[1:] < serials[:-1], at[1:] < at[:-1]).any():
                order = np.lexsort((serials, at))
                events, values = picked(events, order), values[order]
            self._parts, self._sorted = [(events, values)], True
        return self._parts[0]
