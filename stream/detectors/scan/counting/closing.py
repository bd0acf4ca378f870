"""How far one stream of counts has come, and so which of its periods may close.

A period closes when the stream's own counts have passed its end by the grace time, or when a
heartbeat has. Where the stream falls silent, the other input closes it instead, once as much time
has passed as the stream habitually runs late. A period that the stream has not even begun waits
one period longer, since it is more likely late than empty. Unless a heartbeat closes it, a period
also waits for its `reporters`.
"""

import math
from typing import Any

import numpy as np
from msgspec.structs import astuple

from graphvigil.runtime.arrays import Array, Times
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scoring.arrays import extended
from graphvigil.stream.detectors.scan.counting import reporters as reports
from graphvigil.stream.detectors.scan.counting.reporters import (
    MARGIN,
    NEW,
    REPORTER,
    WAIT,
    ReportersRecord,
)
from graphvigil.stream.records import Record

_CLOSABLE, _FRONT, _FRONT_END, _LATENESS, _HEARTBEAT, _FIRST_END, _FRONT_PLACE = range(7)
_FADING = 0.8
"""What is left, a period later, of a lateness that has not recurred."""
COUNTED = np.dtype([("time", "f8"), ("end", "f8"), ("node", "i8"), ("row", "i8")])
"""A count: its time, its period's end, its reporter or -1, and its row among the events."""


class ProgressRecord(Record):
    """The saved watermark of one stream of counts: the time up to which its periods may close, its
    latest count and heartbeat, and how late it usually runs."""

    closable: float
    front: float
    front_end: float
    lateness: float
    heartbeat: float
    first_end: float
    front_place: float
    """The place of the count that last moved the front."""
    reporters: ReportersRecord


class StreamProgress:
    """The watermark of one stream: the time up to which its periods may close.

    It depends only on the counts, the heartbeats, and how far the input had come with each.
    """

    def __init__(self, length: float, grace: float) -> None:
        self._rule = length, grace
        self._state = np.array([*[-math.inf] * 3, 0.0, -math.inf, math.inf, math.inf])
        self._reporters, self._delays = np.empty(0, REPORTER), reports.no_delays()
        self._habit = np.zeros(3)

    @property
    def heartbeat(self) -> float:
        """The event time of the latest heartbeat, up to which the stream is known to have sent all
        its counts."""
        return float(self._state[_HEARTBEAT])

    @property
    def front(self) -> float:
        """The latest event time among the count events that this stream has sent."""
        return float(self._state[_FRONT])

    @property
    def lateness(self) -> float:
        """How long after a period's end its counts have lately come, if past the grace time."""
        return float(max(self._state[_LATENESS], self._habit[WAIT] / MARGIN))

    def follow(self, counts: Array, places: Times, complete: float) -> tuple[Array, Array]:
        """Advance a stream's watermark over a batch of events. `places` has the input's event time
        at each event's arrival, and `counts` the count events as `COUNTED` rows. Other events move
        time only up to `complete`. Return two arrays of the time up to which periods could close:
        as each count came, and after each event."""
        if (nodes := int(counts["node"].max(initial=-1)) + 1) > len(self._reporters):
            self._reporters = extended(self._reporters, nodes, NEW)
        by_count, by_event = _follow(*self._arguments, counts, places, complete)
        passed = self.passed(places[counts["row"]]), self.passed(np.minimum(places, complete))
        return np.minimum(by_count, passed[0]), np.minimum(by_event, passed[1])

    def passed(self, places: Any) -> Any:
        """Return the latest time up to which periods could close once the input is at each of some
        times: that time less the grace time, or later if a heartbeat allows."""
        return np.maximum(places - self._rule[1], np.minimum(places, self.heartbeat))

    def begin(self, end: float) -> None:
        """Set the end of a stream's first period, before any count has come."""
        self._state[_FIRST_END] = end

    def vouch(self, time: float) -> None:
        """Note a heartbeat, which says that the stream has sent all its counts up to `time`."""
        self._state[_HEARTBEAT] = max(self.heartbeat, time)

    def closable(self, complete: float) -> float:
        """Return the time up to which the stream's periods may close, now that all input has come
        up to the time `complete`."""
        return float(min(_closable(*self._arguments, complete), self.passed(complete)))

    def would_close(self, complete: float) -> float:
        """Return the time up to which the stream's periods could close if all input had come up to
        the time `complete`. It changes nothing."""
        state, reporters, delays, habit, length, grace = self._arguments
        copies = state.copy(), reporters, delays, habit.copy()
        return float(min(_closable(*copies, length, grace, complete), self.passed(complete)))

    def record(self) -> ProgressRecord:
        """Return the stream's watermark and its learnt reporting delays, as a record for a
        checkpoint."""
        ends, streaks = self._reporters["end"].copy(), self._reporters["streak"].copy()
        fields: list[Any] = [
            *self._state.tolist(),
            ReportersRecord(ends, streaks, self._delays.copy()),
        ]
        return ProgressRecord(*fields)

    def restore(self, record: ProgressRecord) -> None:
        """Load the stream's watermark and its learnt reporting delays from a checkpoint's
        record."""
        self._state[:] = astuple(record)[: len(self._state)]
        stored = record.reporters
        self._reporters, self._delays = np.empty(len(stored.ends), REPORTER), stored.delays
        self._reporters["end"], self._reporters["streak"] = stored.ends, stored.streaks
        reports.set_wait(self._delays, self._habit, self._rule[0])

    @property
    def _arguments(self) -> tuple[Array, Array, Array, Array, float, float]:
        return self._state, self._reporters, self._delays, self._habit, *self._rule


@inlined
def _closed(
    state: Array, reporters: Array, habit: Array, length: float, grace: float, place: float
) -> float:
    waited = place - max(grace, MARGIN * state[_LATENESS])
    own = max(state[_FRONT] - grace, min(waited, state[_FRONT_END]), waited - length)
    own = min(own, reports.awaited(reporters, habit, state[_FRONT_END], place, length))
    own = max(own, min(state[_HEARTBEAT], place))
    if own >= state[_FIRST_END]:  # until the first period can close, an earlier one may still open
        state[_CLOSABLE] = max(state[_CLOSABLE], own)
    return float(state[_CLOSABLE])


@kernel
def _closable(
    state: Array, reporters: Array, _: Array, habit: Array, length: float, grace: float, at: float
) -> float:
    return _closed(state, reporters, habit, length, grace, at)


@kernel
def _follow(
    state: Array,
    reporters: Array,
    delays: Array,
    habit: Array,
    length: float,
    grace: float,
    counts: Array,
    places: Times,
    complete: float,
) -> tuple[Array, Array]:
    by_count, by_event, row = np.empty(len(counts)), np.empty(len(places)), 0
    for i in range(len(counts) + 1):
        while row < (counts[i].row if i < len(counts) else len(places)):
            place = min(places[row], complete)
            by_event[row], row = _closed(state, reporters, habit, length, grace, place), row + 1
        if i == len(counts):
            break
        time, end, node, row = counts[i].time, counts[i].end, counts[i].node, counts[i].row
        place, borne_out = places[row], time <= places[row]
        if borne_out and time > state[_FRONT]:
            state[_FRONT], state[_FRONT_PLACE] = time, place
        by_count[i] = _closed(state, reporters, habit, length, grace, place)
        if state[_FIRST_END] == math.inf or (borne_out and state[_FRONT_END] == -math.inf):
            state[_FIRST_END] = end
        if borne_out and end > state[_FRONT_END]:
            state[_FRONT_END], state[_LATENESS] = end, state[_LATENESS] * _FADING
            reports.fade(delays, habit, length)
        if borne_out and end == state[_FRONT_END] and place - end > grace:
            state[_LATENESS] = max(state[_LATENESS], place - end)
        if node >= 0 and end > reporters[node].end and time <= place + length:
            age = (end - state[_FIRST_END]) / length
            regular = reports.report(reporters, habit, node, end, age, length)
            behind = (place - time) - (state[_FRONT_PLACE] - state[_FRONT])
            awaited = regular or place - end < reports.BRIEF * length
            straggles = awaited and min(behind, place - end) > grace
            reports.learn(delays, habit, place - end if straggles else 0.0, length)
    return by_count, by_event
