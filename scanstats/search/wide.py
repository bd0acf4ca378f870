"""Searches for large sets. At a fixed relative risk a score is a sum of node weights, so this
alternates: the heaviest set for some weights, then the weights at that set's own relative risk."""

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.laws import NORMAL
from graphvigil.scanstats.scores import SUM, height
from graphvigil.scanstats.search.spanning import heaviest
from graphvigil.scanstats.search.steps import tangent
from graphvigil.scanstats.search.task import Task
from graphvigil.scanstats.space import BANNED, Marks

_WORK = 5_000_000
"""The nodes and edges that polishing a large set may visit, beyond its first two rounds."""
_ALTERNATIONS = 3
_PRICINGS = 10


def wide_sets(task: Task, marks: Marks, small: Array, *, polished: bool) -> list[Array]:
    """Propose large sets of nodes that may score well, given the best `small` one. They may break a
    limit on a sum. If `polished`, the best is refined further, which takes nearly all the time."""
    curve, a, b, _ = task.guide
    alone = tangent(curve, float(a[small].sum()), float(b[small].sum()))
    null = 0.0 if curve.kind >= NORMAL else 1.0  # a / b where nothing is unusual
    raised = (curve.sign * (a - null * b) > 0) & (marks != BANNED)
    sum_a, sum_b = float(a[raised].sum()), float(b[raised].sum())
    slopes = [alone] * bool(len(small))
    if curve.kind == SUM:
        slopes = [(1.0, 0.0)]
    elif raised.any():
        excess = sum_a - null * sum_b
        slopes += [tangent(curve, null * sum_b + share * excess, sum_b) for share in (1.0, 0.5)]
    found = []
    for slope in slopes:
        last = -np.inf
        for _ in range(_ALTERNATIONS):
            value, nodes = _valued(task, _within_quotas(task, marks, slope))
            if value <= last:
                break
            found.append((value, nodes))
            last, slope = value, tangent(curve, float(a[nodes].sum()), float(b[nodes].sum()))
    if not found:
        return []
    found.sort(key=lambda pair: -pair[0])
    sets = [nodes for _, nodes in found[:3]]
    return [
        nodes
        for nodes in ([_polished(task, marks, sets[0])] if polished else []) + sets
        if len(nodes)
    ]


def _polished(task: Task, marks: Marks, best: Array) -> Array:
    curve, a, b, _ = task.guide
    weights = _weights(task, marks, tangent(curve, float(a[best].sum()), float(b[best].sum())))
    rounds = min(100, 2 + _WORK // (len(marks) + len(task.space.neighbours)))
    return _heaviest(task, weights, rounds, best)


def _valued(task: Task, nodes: NodeNumbers) -> tuple[float, Array]:
    curve, a, b, _ = task.guide
    if not len(nodes):
        return -np.inf, nodes
    value = height(curve, float(a[nodes].sum()), float(b[nodes].sum()))
    return value + task.terms.prior[nodes].sum(), nodes


def _weights(task: Task, marks: Marks, slope: tuple[float, float]) -> Array:
    """Return node weights whose sum over a set is a linear approximation of the scan's objective.
    `slope` is the score's gradient in the set's two sums, such as observed and expected counts.

    A required node outweighs any path to it, and a banned one gets -inf. Each weight is less the
    penalty for one edge of a Steiner tree.
    """
    weights = slope[0] * task.guide.a + slope[1] * task.guide.b + task.terms.prior
    weights -= task.terms.steiner
    if task.space.needed:
        weights[task.space.required > 0] = abs(weights).sum() + 1
    return np.where(marks == BANNED, -np.inf, weights)


def _heaviest(task: Task, weights: Array, rounds: int, best: Array | None = None) -> Array:
    space = task.space
    if space.connected:
        return heaviest(Map(space.starts, space.neighbours), weights, rounds, best)
    order = np.argsort(-weights, kind="stable")[: space.most].astype(np.int32)
    return order[: max(space.least, int((weights > 0).sum()))][: int((weights > -np.inf).sum())]


def _within_quotas(task: Task, marks: Marks, slope: tuple[float, float]) -> Array:
    """Find a set of nodes with a high total weight, where `slope` gives the weights of a linear
    approximation of the score. If the set breaks limits on its size or on sums over its nodes, try
    to meet the most broken one by bisecting on a Lagrange multiplier."""
    space, weights = task.space, _weights(task, marks, slope)
    nodes = _heaviest(task, weights, 1)
    used = np.append(space.uses[nodes].sum(axis=0), len(nodes))
    lows, highs = np.append(space.lows, space.least), np.append(space.highs, space.most)
    over, under = used - highs, lows - used
    worst = int((np.maximum(over, under) / np.maximum(np.maximum(used, lows), 1e-30)).argmax())
    if not len(nodes) or (over[worst] <= 0 and (under[worst] <= 0 or lows[worst] <= 1)):
        return nodes
    uses = space.uses[:, worst] if worst < len(space.lows) else np.ones(len(marks))
    sign, priced = (
        (-1 if over[worst] > 0 else 1),
        (uses > 0) & (marks != BANNED) & (space.required == 0),
    )
    low, high = 0.0, 2 * float((abs(weights[priced]) / uses[priced]).max(initial=0))
    for _ in range(_PRICINGS):
        price = (low + high) / 2 if low else high / 4
        trial = _heaviest(task, weights + sign * price * uses, 1)
        if uses[trial].sum() > highs[worst] if sign < 0 else uses[trial].sum() < lows[worst]:
            low = price
        else:
            high, nodes = price, trial if len(trial) else nodes
    return nodes
