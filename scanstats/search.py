"""Finds a connected set with a high score.

Sets grow from the most promising nodes. A step adds one node, or a node and one of its
neighbours, whichever gains more per node, so growth crosses a quiet node to reach a hot one. It
also goes on through losses, and its best stage is kept. The best few sets are then regrown
without each of their nodes in turn, until that stops helping.
"""

import math

import numpy as np

from scanstats.arrays import Array, kernel
from scanstats.statistics import score

Problem = tuple[Array, Array, Array, Array, int, float, int]
"""The map's `starts` and `neighbours`, counts, expected counts, the statistic, the total count,
and the size limit."""

OUTSIDE, FRONTIER, INSIDE, BANNED = range(4)
_SEEDS = 200
_POLISHED = 3
_PATIENCE = 12
"""Steps without a new best, beyond a quarter of the set's size, after which growth gives up."""
_SMALL = 40
"""Larger sets are not polished, and no other set is grown from their nodes."""


@kernel
def _grow(
    problem: Problem, marks: Array, chosen: Array, size: int, frontier: Array
) -> tuple[float, int]:
    """Extend the connected `chosen[:size]`, and return the score and size of its best stage."""
    starts, neighbours, counts, expected, statistic, total, limit = problem
    count, baseline, edge, taken = 0.0, 0.0, 0, 0
    best, best_size = -1.0, size
    while True:
        for i in range(taken, size):
            marks[chosen[i]] = INSIDE
        for i in range(taken, size):
            count, baseline = count + counts[chosen[i]], baseline + expected[chosen[i]]
            for at in range(starts[chosen[i]], starts[chosen[i] + 1]):
                if marks[neighbours[at]] == OUTSIDE:
                    marks[neighbours[at]], frontier[edge] = FRONTIER, neighbours[at]
                    edge += 1
        taken, current = size, score(statistic, count, baseline, total)
        if current > best * (1 + 1e-12):
            best, best_size = current, size
        if size >= limit or size - best_size > _PATIENCE + best_size // 4:
            break
        # At the set's relative risk, a node helps if its own rate is above this.
        risk = count / baseline if current > 0 else 1.0
        even = (risk - 1) / math.log(risk) if risk > 1 else 1.0
        gain, first, second, kept = -np.inf, -1, -1, 0
        for i in range(edge):
            node = frontier[i]
            if marks[node] != FRONTIER:
                continue
            frontier[kept] = node
            kept += 1
            c, b = count + counts[node], baseline + expected[node]
            alone = score(statistic, c, b, total) - current
            if alone > gain:
                gain, first, second = alone, node, -1
            partner, worth = -1, 0.0
            for at in range(starts[node], starts[node + 1] if size + 2 <= limit else 0):
                other = neighbours[at]
                if marks[other] == OUTSIDE and counts[other] - even * expected[other] > worth:
                    partner, worth = other, counts[other] - even * expected[other]
            if partner >= 0:
                both = score(statistic, c + counts[partner], b + expected[partner], total)
                if (both - current) / 2 > gain:
                    gain, first, second = (both - current) / 2, node, partner
        edge = kept
        if first < 0:
            break
        chosen[size], chosen[size + 1] = first, second
        size += 1 + (second >= 0)
    for i in range(edge):
        marks[frontier[i]] = OUTSIDE
    for i in range(size):
        marks[chosen[i]] = OUTSIDE
    return best, best_size


@kernel
def _take_component(problem: Problem, marks: Array, left: Array, chosen: Array) -> int:
    """Move one connected part of `left`, whose spent places hold -1, into `chosen`."""
    starts, neighbours = problem[0], problem[1]
    size = 0
    for node in left:
        if node >= 0:
            marks[node] = INSIDE if size else OUTSIDE
            if not size:
                chosen[0], size = node, 1
    done = 0
    while done < size:
        for at in range(starts[chosen[done]], starts[chosen[done] + 1]):
            if marks[neighbours[at]] == INSIDE:
                marks[neighbours[at]], chosen[size] = OUTSIDE, neighbours[at]
                size += 1
        done += 1
    for i in range(len(left)):
        if left[i] >= 0 and marks[left[i]] == INSIDE:
            marks[left[i]] = OUTSIDE
        else:
            left[i] = -1
    return size


@kernel
def _polish(
    problem: Problem, marks: Array, nodes: Array, best: float, chosen: Array, frontier: Array
) -> tuple[float, Array]:
    i, unhelpful = 0, 0
    while unhelpful < len(nodes) <= _SMALL:
        i, unhelpful = (i + 1) % len(nodes), unhelpful + 1
        left = nodes.copy()
        banned = nodes[i]
        left[i], marks[banned] = -1, BANNED
        while left.max() >= 0:
            size = _take_component(problem, marks, left, chosen)
            found, size = _grow(problem, marks, chosen, size, frontier)
            if found > best * (1 + 1e-12):
                best, nodes, unhelpful = found, chosen[:size].copy(), 0
        marks[banned] = OUTSIDE
    return best, nodes


@kernel
def _promise(problem: Problem, marks: Array) -> Array:
    """Each elevated node's score, alone or with its elevated neighbours, negated for sorting."""
    starts, neighbours, counts, expected, statistic, total, _ = problem
    promise = np.zeros(len(counts))
    for node in range(len(counts)):
        if marks[node] == OUTSIDE and counts[node] > expected[node]:
            c, b = counts[node], expected[node]
            alone = score(statistic, c, b, total)
            for at in range(starts[node], starts[node + 1]):
                other = neighbours[at]
                if marks[other] == OUTSIDE and counts[other] > expected[other]:
                    c, b = c + counts[other], b + expected[other]
            promise[node] = -alone - min(alone, score(statistic, c, b, total) / 2)
    return promise


@kernel
def _search(problem: Problem, marks: Array, seeds: Array) -> tuple[float, Array]:
    chosen, frontier = np.empty(len(marks) + 2, np.int32), np.empty(len(marks), np.int32)
    covered = np.zeros(len(marks), np.bool_)
    scores, sets = np.zeros(_POLISHED), [np.empty(0, np.int32) for _ in range(_POLISHED)]
    for seed in seeds:
        if covered[seed]:
            continue
        chosen[0] = seed
        found, size = _grow(problem, marks, chosen, np.int64(1), frontier)  # type: ignore[arg-type]
        for i in range(size):
            covered[chosen[i]] |= size > _SMALL
        worst, repeated = 0, False
        for i in range(_POLISHED):
            worst = i if scores[i] < scores[worst] else worst
            repeated |= abs(scores[i] - found) <= 1e-9 * found
        if found > scores[worst] and not repeated:
            scores[worst], sets[worst] = found, chosen[:size].copy()
    best, nodes = 0.0, np.empty(0, np.int32)
    for i in range(_POLISHED):
        found, polished = _polish(problem, marks, sets[i], scores[i], chosen, frontier)
        if found > best:
            best, nodes = found, polished
    return best, nodes


def best_connected(problem: Problem, marks: Array) -> tuple[float, Array]:
    """The best set found and its score; empty if no node is elevated.

    `marks` holds a byte for each node, `OUTSIDE` or `BANNED`, and ends as it began.
    """
    promise = _promise(problem, marks)
    elevated = np.flatnonzero(promise)
    seeds = elevated[np.argsort(promise[elevated], kind="stable")[:_SEEDS]]
    return _search(problem, marks, seeds)
