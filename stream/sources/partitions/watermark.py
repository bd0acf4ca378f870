"""Works out how far event time has come in one partition, so that no single wrong date moves it.

An event moves time if it is dated within a usual step of it, or if the wall clock bears it out.
A step is usual if the stream has lately made ones like it, or if it is within many times the
*pace*, the mean time from one event to the next. After a longer leap, time goes to the median over
the recent senders, and on from there by usual steps. The result depends only on the events so far,
and never on how they were cut into batches.
"""

import math

import numpy as np
from msgspec.structs import astuple

from graphvigil.runtime.arrays import Array, Digests, Mask, Times
from graphvigil.runtime.kernels import kernel
from graphvigil.stream.events.batch import ABSENT, HEARTBEAT, Batch
from graphvigil.stream.events.digests import digests
from graphvigil.stream.events.times import DAY
from graphvigil.stream.records import Record

NEAR = 900.0
"""The seconds from the wall clock within which an event's time counts as the present."""
_EVENTS, _SENDERS = 64, 7
"""The median is over the last so many senders within the last so many events."""
_STEPS, _SLACK = 32, 1.5
"""A step is usual up to `_SLACK` times the second longest of the last `_STEPS`."""
_PACES, _LONGEST = 16, 180 * DAY
"""It is also usual up to so many paces, which a Poisson stream exceeds about once in a million
events. No pace excuses a step so long that it may be a mistyped year."""
_FIRST_PACE = DAY / _PACES
"""Until time has first moved, nothing is known of the pace, and a step of a day is usual."""
_DATED, _PRESENT, _ARRIVED, _HEARTBEAT = range(4)
"""What a claim rests on: a date; a date of the present; an arrival just now; or a heartbeat."""

CLAIM = np.dtype([("time", "f8"), ("sender", "i8"), ("basis", "i8")])
"""An event's evidence of how far time has come: its time, capped at the wall clock, or -inf for
none."""
_STATE = np.dtype(
    [
        ("time", "f8"),
        ("heartbeat", "f8"),  # the last event's time, if it is a heartbeat that was not believed
        ("present", "f8"),  # its time, if that was of the present
        ("events", "i8"),
        ("moves", "i8"),
        ("pace", "f8"),
        ("paced", "i8"),  # how many events that is the mean over, up to `_EVENTS`
    ]
)
_UNUSED = -math.inf, math.inf, -math.inf, 0, 0, _FIRST_PACE, 1


class WatermarkRecord(Record):
    """The stored form of a `Watermark`: the event time that one partition has reached, the times
    and senders of its latest events, and the sizes of its latest advances. Those decide whether a
    leap in time is real or a wrong date."""

    time: float
    heartbeat: float
    present: float
    events: int
    moves: int
    pace: float
    paced: int
    times: list[float]
    senders: list[int]
    steps: list[float]


def claims_of(batch: Batch, untimed: Mask, silent: Mask, now: float) -> Array:
    """Extract from each event what is needed to advance a partition's watermark: its time capped at
    `now`, a hash of its sender (its node, or an edge's source), and the kind of time. The kinds are
    a timestamp near `now`, any other timestamp, an arrival time, and a heartbeat.

    Events in the mask `untimed` have their arrival for a time, and those in `silent` do not move
    the watermark.
    """
    claims, times = np.zeros(len(batch), CLAIM), batch["time"]
    claims["time"] = np.where(silent, -math.inf, np.minimum(times, now))
    senders, used = np.zeros(len(batch.texts) + 1, np.int64), batch.used(batch["node"])
    senders[used], senders[ABSENT] = digests(batch.texts_of(used)), 0
    claims["sender"] = senders[batch["node"]]
    basis = np.where(batch["op"] == HEARTBEAT, _HEARTBEAT, _DATED)
    claims["basis"] = np.where(np.abs(times - now) <= NEAR, _PRESENT + untimed, basis)
    return claims


def time_at_end(reached: float, latest: Times, horizon: float, now: float) -> float:
    """Return how far event time has come when an input ends, from the time `reached` so far and the
    times of its `latest` events, in the order of arrival.

    No further event can bear out a leap, so time goes on to the last event, by steps of up to
    `horizon`. A longer step may be a mistyped year, and a date that is still to come is wrong.
    """
    past, time = latest[latest < now - NEAR], reached
    for date in np.sort(past[(past > reached) & (past <= past[-1:])]).tolist():
        time = date if date <= time + horizon else time
    return time


class Watermark:
    """The event time that one partition has reached, which a single wrong date cannot move.

    An advance of up to `grace` seconds is always accepted. A heartbeat is believed at once, but one
    that leaps more than `horizon` seconds needs the next event to be as late.
    """

    def __init__(self, grace: float, horizon: float, record: WatermarkRecord | None = None) -> None:
        self._limits, self._state = (grace, horizon), np.zeros(1, _STATE)
        self._rings = np.zeros(_EVENTS), np.zeros(_EVENTS, np.int64), np.zeros(_STEPS)
        """The recent claims' times and senders, and the recent steps, by `events` and `moves`."""
        self._state[0] = astuple(record)[:-3] if record else _UNUSED
        for ring, stored in zip(self._rings, astuple(record)[-3:] if record else (), strict=False):
            ring[:] = stored

    @property
    def present(self) -> float:
        """The last event's time if that was close to the wall clock, and otherwise -inf."""
        return float(self._state["present"][0])

    def advance(self, claims: Array) -> Array:
        """Advance the watermark by the next events' times, senders and kinds of time (`claims`),
        and return its value after each event."""
        return _advance(self._state, *self._rings, claims, *self._limits)

    @property
    def latest(self) -> Times:
        """The times of the last few dozen events, believed or not, in the order of arrival."""
        events = int(self._state["events"][0])
        return np.roll(self._rings[0], -events)[max(0, _EVENTS - events) :]

    def record(self) -> WatermarkRecord:
        """Return the watermark in its stored form."""
        return WatermarkRecord(*self._state[0].tolist(), *(ring.tolist() for ring in self._rings))


@kernel
def _advance(
    states: Array,
    times: Times,
    senders: Digests,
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
                state.pace = max(state.pace, _pace_ahead(times, state.events, time))
                usual = _usual(steps, state.pace, grace)
                leaps = claim.time > time + usual
                time = _agreed(times, senders, state.events, time, usual) if leaps else claim.time
            step = time - state.time if state.time > -math.inf else 0.0
            if step:
                longest = grace if step <= grace else _usual(steps, state.pace, grace)
                steps[state.moves % _STEPS] = step
                state.moves += 1
                step = min(step, longest)  # a gap is no pace
            if state.moves:
                state.paced = min(state.paced + 1, _EVENTS)
                state.pace += (step - state.pace) / state.paced
            state.time = time
        results[row] = state.time
    return results


@kernel
def _usual(steps: Array, pace: float, grace: float) -> float:
    """Return the most seconds by which a single event may move the watermark. It is a multiple of
    the second longest of its recent advances, `steps`, or a capped multiple of the mean time
    between events, `pace`, whichever is more, and at least `grace`."""
    longest = second = 0.0
    for step in steps:
        longest, second = max(longest, step), max(second, min(longest, step))
    return max(grace, _SLACK * second, min(_PACES * pace, _LONGEST))


@kernel
def _pace_ahead(times: Times, events: int, time: float) -> float:
    """Estimate the new gap between events when a stream has become sparser: the shorter gap among
    the last three, if they lie in order after the watermark `time`. Otherwise the result is at most
    0. `times` is a ring buffer, into which so many `events` have gone."""
    first, second = times[(events - 3) % _EVENTS], times[(events - 2) % _EVENTS]
    gap = min(second - first, times[(events - 1) % _EVENTS] - second)
    return float(gap) if events >= 3 and first > time else 0.0


@kernel
def _agreed(times: Times, senders: Digests, events: int, time: float, usual: float) -> float:
    """Return the watermark after a suspiciously long leap: the lower median of the recent senders'
    last event times, raised through each later one within `usual` seconds, and at least `time`. A
    lone sender's last two events are used instead."""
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
