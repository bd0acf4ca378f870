"""Finds the times that nothing bears out, so that no single event moves time.

An event that is ahead of its partition is put to a vote among the events that follow it, a node a
vote. If they carry on from its time, time moves there. If they carry on from where the partition
was, it moves nothing, and is set aside if it is far ahead of them. With no event to follow it, the
wall clock and the partition's usual pace decide, or it waits for the next one.
"""

import math
from enum import Enum, auto

import numpy as np

from graphvigil.kernels import Array, kernel
from graphvigil.stream.events.batch import ABSENT, COUNT, EDGE, HEARTBEAT, NODE, REMOVE_NODE, Batch
from graphvigil.stream.events.times import DAY, format_time
from graphvigil.stream.records import Record

NEAR = 900.0
"""A time this close to the wall clock is borne out by it, and one this close to its neighbours is
never set aside."""
_VOTERS = 7
_NEARBY, _FAR, _FARTHEST = 16, 256, 5000
"""The rows of its kind that are looked through for the voters on a usual step and on a longer one,
and the rows in all."""
_ESTABLISHED = 8
"""After so many steps forward, a partition has a pace."""
_MOMENT = 3.0
_ZONES = 14 * 3600.0
"""Today's date can begin so far ahead of UTC."""
_FRONT, _STEP, _LONGEST, _STEPS = range(4)
_FOR, _STRAY, _OPEN, _NO_VOTE = range(4)
_OF_EDGES, _OF_NODES = -2, -3


class Supply(Enum):
    """What may follow the events that are being judged."""

    MORE = auto()
    """Events that are yet to be read."""
    LIVE = auto()
    """None just now, but the question will come again in a moment."""
    NONE = auto()
    """None, until the one who sent these has heard what became of them."""
    ENDED = auto()


class _Verdict(Enum):
    MOVES = auto()
    STAYS = auto()
    WAITS = auto()
    STRAY = auto()


class PaceRecord(Record):
    """How a partition's time has moved: its longest step lately and ever, and how many it made."""

    step: float
    longest: float
    steps: float


class Screen:
    """Judges the times of one partition's events, in order."""

    def __init__(self, grace: float, horizon: float) -> None:
        self._grace, self._horizon = grace, horizon
        self._state = np.array([-math.inf, 0.0, 0.0, 0.0])
        self._begun: set[str | int] | None = set()
        """The kinds of event that have come. None if the partition's beginning is long past."""
        self._leader: str | None = None
        """The node of the last event that was borne out."""
        self._doubted: tuple[float, str] | None = None
        """The time and the node of the last event, if it was ahead with nothing to bear it out."""

    def record(self) -> PaceRecord:
        """Its pace, as it is stored."""
        return PaceRecord(*self._state[_STEP:].tolist())

    def restore(self, front: float, pace: PaceRecord) -> None:
        """Go on from a stored position."""
        self._state[:] = front, pace.step, pace.longest, pace.steps
        self._begun = None if front > -math.inf else set()

    def judge(self, batch: Batch, untimed: Array, now: float, beside: float, supply: Supply) -> int:
        """Judge the times that the events claim in `place`, and take the claim from those that
        must not move time. Returns how many events are decided; the rest must come again.

        `beside` is how far the topic's other partitions have come.
        """
        claims, kinds, row, more = batch["place"], _kinds(batch), 0, supply is Supply.MORE
        if self._begun is not None and self._refuse_long_past(batch, kinds, more):
            return 0
        while True:
            columns, first = (claims, kinds, batch["node"], batch["op"]), row
            row, vote, median = _next_doubt(self._state, *columns, row, self._grace, now, more)
            if len(passed := np.flatnonzero(claims[first:row] > -math.inf)):
                self._leader, self._doubted = _node(batch, first + passed[-1]), None
            if row == len(batch) or vote == _OPEN:
                return row
            time, timed, node = float(claims[row]), not untimed[row], _node(batch, row)
            if vote == _STRAY:
                verdict = _Verdict.STAYS if timed and abs(time - now) <= NEAR else _Verdict.STRAY
            else:
                verdict, median = self._alone(batch[row:], timed, now, beside), self._state[_FRONT]
            if verdict is _Verdict.WAITS and supply is not Supply.ENDED:
                # A change of the graph that has no time is meant for now, and cannot wait long.
                fresh = supply is Supply.LIVE and now < time + _MOMENT
                if timed or fresh or batch["op"][row] == COUNT:
                    return row
                verdict = _Verdict.STAYS
            if verdict is _Verdict.MOVES:
                _move(self._state, min(time, now))
                self._leader, self._doubted = node, None
            else:
                claims[row], self._doubted = -math.inf, (time, node) if vote == _NO_VOTE else None
                if verdict is not _Verdict.STAYS:
                    batch.refuse([row], _reason(time if timed else None, median))
            row += 1

    def _alone(self, rest: Batch, timed: bool, now: float, beside: float) -> _Verdict:
        """The verdict on the first of some events, which no other node's follows."""
        front, step, longest, steps = self._state.tolist()
        time, later, node = float(rest["place"][0]), rest["place"][1:], _node(rest, 0)
        if rest["op"][0] == HEARTBEAT or (node == self._leader and (later >= time).any()):
            return _Verdict.MOVES
        usual = time - front <= 3 * step + self._grace or time <= beside + self._grace
        if time > now + NEAR:
            today = time % NEAR == 0 and time <= now + _ZONES
            return _Verdict.MOVES if usual or today or front == -math.inf else _Verdict.STRAY
        if usual or steps < _ESTABLISHED or (timed and time >= now - NEAR):
            return _Verdict.MOVES
        # A doubted event just before it bears it out, unless both are of one host among others.
        since, host = self._doubted or (math.inf, node)
        if time >= since and (node != host or node == self._leader):
            return _Verdict.MOVES
        if time - front <= max(DAY / 4, 5 * longest):
            return _Verdict.STAYS
        carries_on = (np.abs(later - front) < time - later).any()
        return _Verdict.STRAY if carries_on else _Verdict.WAITS

    def _refuse_long_past(self, batch: Batch, kinds: Array, more: bool) -> bool:
        """The first counts of a stream, or the first edges, are refused if they are one or two and
        long before the rest. Returns True if that cannot be told until more has been read."""
        assert self._begun is not None
        counted = ((batch["op"] == COUNT) | (batch["op"] == EDGE)) & (batch["place"] > -math.inf)
        for kind in np.unique(kinds[counted]).tolist():
            name = batch.texts[kind] if kind >= 0 else kind
            if name in self._begun:
                continue
            rows = np.flatnonzero(counted & (kinds == kind))[:_FARTHEST]
            if more and len(batch) < _FARTHEST and len(rows) < _FAR:
                return True
            self._begun.add(name)
            times = batch["place"][rows]
            if len(rest := np.unique(times[2:])) and len(rows) > 2 + _VOTERS:
                pace = np.median(np.diff(rest)) if len(rest) > 1 else 40 * DAY
                first = float(np.median(times[2 : 2 + _VOTERS]))
                early = rows[:2][first - times[:2] > max(self._horizon, 20 * pace)]
                batch.refuse(early, lambda row, first=first: _reason(batch["time"][row], first))  # type: ignore[misc]
                batch["place"][early] = -math.inf
        if len(self._begun) > _FAR or self._state[_STEPS] > _FAR:
            self._begun = None
        return False


def _kinds(batch: Batch) -> Array:
    """The events that vote on each other: the counts of a stream, the edges, or the nodes."""
    ops = batch["op"]
    of_graph = np.where((ops == NODE) | (ops == REMOVE_NODE), _OF_NODES, _OF_EDGES)
    return np.where((ops == COUNT) | (ops == HEARTBEAT), batch["stream"], of_graph)


def _node(batch: Batch, row: int) -> str:
    return batch.texts[code] if (code := int(batch["node"][row])) != ABSENT else ""


def _reason(time: float | None, around: float) -> str:
    others = f"the events around it, which are of {format_time(around)}"
    if time is None:
        return f"it has no time, and its arrival is far from {others}"
    return f"its time, {format_time(time)}, is far from {others}"


@kernel
def _move(state: Array, time: float) -> None:
    step = time - state[_FRONT]
    if 0 < step < math.inf:
        state[_STEP] = max(step, 0.98 * state[_STEP])
        state[_LONGEST], state[_STEPS] = max(step, state[_LONGEST]), state[_STEPS] + 1
    state[_FRONT] = max(state[_FRONT], time)


@kernel
def _next_doubt(
    state: Array,
    claims: Array,
    kinds: Array,
    nodes: Array,
    ops: Array,
    first: int,
    grace: float,
    now: float,
    more: bool,
) -> tuple[int, int, float]:
    """Move the front over the events that are borne out, and take the claim from those that are
    only a little ahead, up to one that is in doubt. Returns its row, how the vote went, and the
    voters' median time."""
    votes, voters = np.empty(_VOTERS), np.empty(_VOTERS, np.int32)
    for row in range(first, len(claims)):
        time, front = claims[row], state[_FRONT]
        jump = time - front
        usual = jump <= 2 * state[_STEP]
        if jump > grace and not (ops[row] == HEARTBEAT and (usual or jump <= NEAR)):
            # Events that are far behind the front are late, and say nothing of what is ahead of it.
            window = claims, kinds, nodes, row, front - jump / 2, _NEARBY if usual else _FAR
            count, whole = _gather(window, votes, voters, True)
            if not count and (whole or not more):
                count, _ = _gather(window, votes, voters, False)
            if more and not whole:
                return row, _OPEN, 0.0
            if not count:
                return row, _NO_VOTE, 0.0
            enough = time - (max(grace, jump / 2) if front > -math.inf else grace)
            ayes = 0
            for vote in votes[:count]:
                ayes += vote >= enough
            if 2 * ayes < count:
                median = np.median(votes[:count])
                disorder = np.median(np.abs(np.diff(votes[:count]))) if count > 1 else 0.0
                least = NEAR + grace if state[_STEPS] > 2 or disorder else DAY / 2
                far = time - max(front, median) > max(least, 2 * state[_STEP], 10 * disorder)
                known = count > 2 or state[_STEPS] >= _ESTABLISHED
                if far and known:
                    return row, _STRAY, median
                if ops[row] != HEARTBEAT:
                    claims[row] = -math.inf
                    continue
        if time > front:
            _move(state, min(time, now))
    return len(claims), _FOR, 0.0


@kernel
def _gather(
    window: tuple[Array, Array, Array, int, float, int], votes: Array, voters: Array, alike: bool
) -> tuple[int, bool]:
    """Fill in the times of the first event of each of the next few other nodes, or failing those
    of the node's own next events. Returns how many, and whether more rows could change that."""
    claims, kinds, nodes, row, since, most = window
    count = own = looked = 0
    for other in range(row + 1, min(len(claims), row + 1 + _FARTHEST)):
        if claims[other] < since or claims[other] == -math.inf:
            continue
        if alike and kinds[other] != kinds[row]:
            continue
        fresh = nodes[other] != nodes[row]
        for voter in voters[:count]:
            fresh = fresh and voter != nodes[other]
        if fresh:
            votes[count], voters[count], count = claims[other], nodes[other], count + 1
        elif not count and own < _VOTERS:
            votes[own], own = claims[other], own + 1
        looked += 1
        if count == _VOTERS or looked == most:
            return count if count else own, True
    whole = len(claims) > row + _FARTHEST
    return count if count else own * (own == _VOTERS or whole), whole
