"""Works out how far event time has come in one partition, so that no single wrong date moves it.

An event moves time if it is dated within a usual step of it, or if the wall clock bears it out.
After a longer leap, time goes to the median over the recent senders, and on from there by usual
steps. The result depends only on the events so far, and never on how they were cut into batches.
"""

import math

import numpy as np
from msgspec.structs import astuple

from graphvigil.kernels import Array, kernel
from graphvigil.stream.events.batch import ABSENT, HEARTBEAT, Batch
from graphvigil.stream.events.digests import digests
from graphvigil.stream.records import Record

NEAR = 900.0
"""A time this close to the wall clock is of the present."""
_EVENTS, _SENDERS = 64, 7
"""The median is over the last so many senders within the last so many events."""
_STEPS, _SLACK = 8, 1.5
"""A usual step is at most `_SLACK` times the second longest of the last `_STEPS`."""
_DATED, _PRESENT, _ARRIVED, _HEARTBEAT = range(4)
"""What a claim rests on: a date; a date of the present; an arrival just now; or a heartbeat."""

CLAIM = np.dtype([("time", "f8"), ("sender", "i8"), ("basis", "i8")])
"""The time that an event says it is, up to the wall clock, or -inf if it says nothing."""
_STATE = np.dtype(
    [
        ("time", "f8"),
        ("heartbeat", "f8"),  # the last event's time, if it is a heartbeat that was not believed
        ("present", "f8"),  # its time, if that was of the present
        ("events", "i8"),
        ("moves", "i8"),
    ]
)


class WatermarkRecord(Record):
    """A partition's time, with the recent claims and steps that its next move depends on."""

    time: float
    heartbeat: float
    present: float
    events: int
    moves: int
    times: list[float]
    senders: list[int]
    steps: list[float]


def claims_of(batch: Batch, untimed: Array, silent: Array, now: float) -> Array:
    """The `CLAIM` of each event. The `untimed` have their arrival for a time, and the `silent`
    claim nothing. An event's sender is its node, or an edge's source."""
    claims, times = np.zeros(len(batch), CLAIM), batch["time"]
    claims["time"] = np.where(silent, -math.inf, np.minimum(times, now))
    senders, used = np.zeros(len(batch.texts) + 1, np.int64), batch.used(batch["node"])
    senders[used], senders[ABSENT] = digests(batch.texts_of(used)), 0
    claims["sender"] = senders[batch["node"]]
    basis = np.where(batch["op"] == HEARTBEAT, _HEARTBEAT, _DATED)
    claims["basis"] = np.where(np.abs(times - now) <= NEAR, _PRESENT + untimed, basis)
    return claims


class Watermark:
    """The time of one partition.

    A step of `grace` is always usual. A heartbeat is believed at once, but one that leaps more
    than `horizon` needs the next event to be as late.
    """

    def __init__(self, grace: float, horizon: float, record: WatermarkRecord | None = None) -> None:
        self._limits, self._state = (grace, horizon), np.zeros(1, _STATE)
        self._rings = np.zeros(_EVENTS), np.zeros(_EVENTS, np.int64), np.zeros(_STEPS)
        """The recent claims' times and senders, and the recent steps, by `events` and `moves`."""
        self._state[0] = astuple(record)[:5] if record else (-math.inf, math.inf, -math.inf, 0, 0)
        for ring, stored in zip(self._rings, astuple(record)[5:] if record else (), strict=False):
            ring[:] = stored

    @property
    def present(self) -> float:
        """The time of the last event if that was of the present, and otherwise -inf."""
        return float(self._state["present"][0])

    def advance(self, claims: Array) -> Array:
        """Take the next claims, and return the time after each."""
        return _advance(self._state, *self._rings, claims, *self._limits)

    def record(self) -> WatermarkRecord:
        """The watermark, as it is stored."""
        return WatermarkRecord(*self._state[0].tolist(), *(ring.tolist() for ring in self._rings))


@kernel
def _advance(
    states: Array,
    times: Array,
    senders: Array,
    steps: Array,
    claims: Array,
    grace: float,
    horizon: float,
) -> Array:
    state, results = states[0], np.empty(len(claims))
    for row, claim in enumerate(claims):
        if claim.time > -math.inf:
            time = state.time
            if claim.time + grace >= state.heartbeat:
                time = max(time, state.heartbeat)
            arrived = claim.basis == _ARRIVED
            sure = claim.basis == _PRESENT or (arrived and state.present > -math.inf)
            state.heartbeat, state.present = math.inf, claim.time if sure or arrived else -math.inf
            times[state.events % _EVENTS] = claim.time
            senders[state.events % _EVENTS] = claim.sender
            state.events += 1
            if claim.basis == _HEARTBEAT and math.inf > claim.time - time > horizon:
                state.heartbeat = claim.time
            elif sure or claim.basis == _HEARTBEAT or claim.time <= time + grace:
                time = max(time, claim.time)
            else:
                usual = max(grace, _SLACK * _second_longest(steps))
                leaps = claim.time > time + usual
                time = _agreed(times, senders, state.events, time, usual) if leaps else claim.time
            if time > state.time > -math.inf:
                steps[state.moves % _STEPS] = time - state.time
                state.moves += 1
            state.time = time
        results[row] = state.time
    return results


@kernel
def _second_longest(steps: Array) -> float:
    longest = second = 0.0
    for step in steps:
        longest, second = max(longest, step), max(second, min(longest, step))
    return second


@kernel
def _agreed(times: Array, senders: Array, events: int, time: float, usual: float) -> float:
    """The lower median of the recent senders' last times, carried on through each higher one that
    is a usual step further. A sender that is alone has its last two events for votes."""
    if events < 2:
        return time
    votes, voters, count = np.empty(_SENDERS), np.empty(_SENDERS, np.int64), 0
    for back in range(1, min(events, _EVENTS) + 1):
        at, known = (events - back) % _EVENTS, count == _SENDERS
        for voter in voters[:count]:
            known = known or voter == senders[at]
        if not known:
            votes[count], voters[count], count = times[at], senders[at], count + 1
    if count == 1:
        votes[1], count = times[(events - 2) % _EVENTS], 2
    for end in range(1, count):  # NumPy's sort would take seconds to compile
        for i in range(end, 0, -1):
            votes[i - 1], votes[i] = min(votes[i - 1], votes[i]), max(votes[i - 1], votes[i])
    time = max(time, votes[(count - 1) // 2])
    for vote in votes[:count]:
        time = max(time, vote) if vote <= time + usual else time
    return time
