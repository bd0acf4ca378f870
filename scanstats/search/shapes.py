"""Searches circles and rectangles of nodes. All are tried, so the best one is proven.

Both come as chains: ordered lists of nodes, some of whose prefixes are circles or rectangles.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import kernel, tight
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.nodes import Places
from graphvigil.scanstats.scores import MEAN, SUM, height
from graphvigil.scanstats.search.task import Task, Workspace, better
from graphvigil.scanstats.space import (
    BANNED,
    INSIDE,
    OUTSIDE,
    Marks,
    Space,
    falls_short,
    fits,
    has_compactness,
    objective,
    spend,
)

MAX_SHAPES = 100_000_000


@dataclass(frozen=True)
class Circles:
    """The circular sets of a map: each has all nodes within some distance of one (Kulldorff,
    1997)."""

    chains: Array
    """By centre, the nodes in order of distance, and then -1 if a radius cuts them short."""
    ends: Array
    """By centre and position in its chain, whether the next node is farther, so a circle ends
    here."""
    name = "circle"

    @classmethod
    def on(cls, places: Places, most: int, radius: float | None = None) -> "Circles":
        """List the circles of up to `most` nodes, and up to `radius`, around each of the places."""
        points, reach = places.straight, math.inf if radius is None else places.chord(radius)
        if radius is not None:
            tree = scipy.spatial.KDTree(points)
            most = min(most, int(tree.query_ball_point(points, reach, return_length=True).max()))
        _check(len(points) * most * 4, cls.name)
        distances, nearest = places.nearest(most + 1)
        ends = distances[:, 1:] > distances[:, :-1] * (1 + 1e-12)
        return cls(np.where(distances <= reach, nearest, -1)[:, :most].astype(np.int32), ends)

    def best(self, task: Task, work: Workspace) -> tuple[float, Array]:
        return _best_circle(task, work, self.chains, self.ends)


@dataclass(frozen=True)
class Rectangles:
    """The rectangular sets of a map: each has all nodes in a rectangle aligned with the axes."""

    x: Array
    y: Array
    order: Array
    name = "rectangle"

    @classmethod
    def on(cls, places: Places, most: int) -> "Rectangles":
        nodes = len(places.points)
        _check(nodes * (nodes / 20 + most**3 * (1 + math.log(nodes / most)) / 2), cls.name)
        x, y = map(np.ascontiguousarray, places.points.T)
        return cls(x, y, np.argsort(x, kind="stable").astype(np.int32))

    def best(self, task: Task, work: Workspace) -> tuple[float, Array]:
        return _best_rectangle(task, work, self.x, self.y, self.order)


def _check(shapes: float, name: str) -> None:
    if shapes > MAX_SHAPES:
        raise ScanError(f"there are too many {name}s to try them all; limit |S| further")


@tight
def is_connected(space: Space, marks: Marks, nodes: NodeNumbers, size: int, queue: Array) -> bool:
    """Whether the set `nodes[:size]` is connected. Its marks must be `OUTSIDE`."""
    for i in range(1, size):
        marks[nodes[i]] = INSIDE
    queue[0], done, found = nodes[0], 0, 1
    while done < found:
        for at in range(space.starts[queue[done]], space.starts[queue[done] + 1]):
            if marks[space.neighbours[at]] == INSIDE:
                marks[space.neighbours[at]], queue[found] = OUTSIDE, space.neighbours[at]
                found += 1
        done += 1
    for i in range(size):
        marks[nodes[i]] = OUTSIDE
    return found == size


@tight
def _offer(
    task: Task, work: Workspace, chain: NodeNumbers, ends: Array, best: float, kept: int
) -> tuple[float, int]:
    """Score each prefix of the list of nodes `chain` that `ends` marks as a whole shape. Returns
    the value and size of the best set so far, which is kept in `work.chosen`."""
    score, guide, space, terms = task
    plain = guide.exact and not has_compactness(terms)
    floor = -math.inf if score.kind == SUM or score.kind == MEAN else 0.0
    a, b, gained, held = 0.0, 0.0, 0.0, 0
    for j in range(len(work.used)):
        work.used[j] = 0.0
    for size in range(1, min(len(chain), space.most) + 1):
        node = chain[size - 1]
        if node < 0 or work.marks[node] == BANNED or not fits(space, work.used, node):
            break
        spend(space, work.used, node, 1.0)
        a, b, gained = a + guide.a[node], b + guide.b[node], gained + terms.prior[node]
        held += space.required[node]
        if not ends[size - 1] or size < space.least or falls_short(space, work.used, held):
            continue
        if plain:
            value = max(floor, height(guide.curve, a, b)) + gained
        else:
            value = objective(score, space, terms, chain, size, work.marks, work.spare)
        if better(value, size, best, kept) and (
            not space.connected or is_connected(space, work.marks, chain, size, work.queue)
        ):
            best, kept = value, size
            for i in range(size):
                work.chosen[i] = chain[i]
    return best, kept


@kernel
def _best_circle(task: Task, work: Workspace, chains: Array, ends: Array) -> tuple[float, Array]:
    best, kept = -math.inf, 0
    for centre in range(len(chains)):
        best, kept = _offer(task, work, chains[centre], ends[centre], best, kept)
    return best, work.chosen[:kept].copy()


@kernel
def _best_rectangle(
    task: Task, work: Workspace, x: Array, y: Array, order: Array
) -> tuple[float, Array]:
    """Return the score and the nodes of the best axis-aligned rectangle over the nodes' coordinates
    `x` and `y`. `order` sorts the nodes by x.

    Each node in turn is an `anchor` on the left side, and the right side sweeps away from it.
    `strip` holds the nodes between the sides, sorted by y, as far from the anchor as the size limit
    allows. A rectangle is scored only if it holds a node that the right side has just passed.
    """
    count, reach = len(order), task.space.most
    strip, ends = np.empty(2 * reach + 2, np.int32), np.empty(2 * reach + 2, np.bool_)
    best, kept, left = -math.inf, 0, 0
    for i in range(count):
        anchor = order[i]
        left = left if x[order[left]] == x[anchor] else i
        strip[0], size, at, changed = anchor, 1, 0, True
        for j in range(left, count):
            node = order[j]
            below = y[node] < y[anchor]
            full = (at if below else size - 1 - at) == reach
            if j != i and not (
                full and (y[node] <= y[strip[0]] if below else y[node] >= y[strip[size - 1]])
            ):
                place = size
                while place and y[strip[place - 1]] > y[node]:
                    strip[place], place = strip[place - 1], place - 1
                strip[place], changed = node, True
                for k in range(size if full and below else 0):
                    strip[k] = strip[k + 1]
                size, at = size + (not full), at + (below and not full)
            if not changed or (j + 1 < count and x[order[j + 1]] == x[node]):
                continue
            changed = False
            for first in range(max(0, at - reach + 1), at + 1):
                if first and y[strip[first - 1]] == y[strip[first]]:
                    continue
                new = False
                for k in range(first, min(size, first + reach)):
                    new |= x[strip[k]] == x[node]
                    ends[k] = new and k >= at and (k + 1 == size or y[strip[k + 1]] > y[strip[k]])
                if new:
                    best, kept = _offer(task, work, strip[first:size], ends[first:size], best, kept)
    return best, work.chosen[:kept].copy()
