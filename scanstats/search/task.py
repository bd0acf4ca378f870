"""The problem that the compiled searches for a set of nodes are given, and their scratch arrays."""

import math
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import kernel, tight
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.scores import Guide, Score
from graphvigil.scanstats.space import Marks, Space, Terms


class Task(NamedTuple):
    """The problem given to a compiled search: the score to maximise, a quick stand-in for it, the
    allowed sets, and the objective's other terms."""

    score: Score
    guide: Guide
    space: Space
    terms: Terms


class PlainTask(NamedTuple):
    """The core of a `Task`: to find a connected set of at most `most` nodes in `graph` with a high
    sum of the `guide`'s score and its nodes' `prior`."""

    graph: Map
    guide: Guide
    prior: Array
    most: int


class Workspace(NamedTuple):
    """The scratch arrays of the search kernels. `used` goes by quota, and most others by node."""

    marks: Marks
    chosen: NodeNumbers
    frontier: NodeNumbers
    spare: Array
    used: Array
    costs: Array
    parents: Array
    steps: Array
    queue: Array
    trodden: Array
    """Hashes of the sets that seeds have grown through."""
    leaders: Array
    """For each size, the highest value that any set grown from a seed has had."""


@kernel
def workspace(marks: Marks, quotas: int, observations: int) -> Workspace:
    """Allocate the scratch arrays for a search outside the banned `marks`, under so many limits on
    sums, by a score with so many observations."""
    rooms = np.empty((5, len(marks) + 2), np.int32)
    return Workspace(
        marks.copy(),
        rooms[0],
        rooms[1],
        np.empty(max(observations, len(marks) + 2), np.int32),
        np.zeros(quotas),
        np.full(len(marks), np.inf),
        rooms[2],
        rooms[3],
        rooms[4],
        np.zeros(4096, np.int64),
        np.zeros(64),
    )


@tight
def better(value: float, size: int, best: float, best_size: int) -> bool:
    """Whether a set beats the best so far: by a higher value, or by an equal one with fewer
    nodes."""
    margin = 1e-11 * abs(value)
    return value - margin > best or (value + margin >= best > -math.inf and size < best_size)
