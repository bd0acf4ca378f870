"""Roughly solves an outlier score's LP that has many attributes, so that the exact solver (GLOP)
can be given a smaller one.

The LP is a saddle point: the least, over attribute weights w, of the greatest w·Σ share·x, where
each node pair has attribute differences x and a dual variable, its share. Primal-dual steps
(Chambolle and Pock, 2011) in single precision show which attributes carry weight and which pairs
lie near the margin. No score depends on their accuracy.
"""

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel, tight
from graphvigil.scoring.outliers.lp.bounds import project
from graphvigil.scoring.outliers.lp.levels import Pairs, Weights, excesses, largest
from graphvigil.scoring.outliers.lp.pairs import Classes, Shortlist, completed

_STAGES = 7
"""The number of times that the pairs near the margin are chosen anew, with steps in between."""
_STEPS = 200


def narrowed(
    classes: Classes, short: Shortlist, k: float, weights: Weights
) -> tuple[Shortlist, Array]:
    """Roughly solve a linear program that has many attributes, improving `weights` in place.
    Returns the pairs of nodes that matter under the new weights, and a mask of the attributes worth
    keeping for the exact solve."""
    shares = np.zeros(0)
    for _ in range(_STAGES):
        pairs = short.pairs
        shares = np.append(shares, np.zeros(len(pairs.mass) - len(shares)))
        slope = _stage(pairs, k, weights, shares)
        short = completed(classes, short, weights, k)
    useful = weights > 0
    idle = np.flatnonzero(~useful)
    useful[idle[np.argsort(slope[idle], kind="stable")[: 20 + useful.sum() // 5]]] = True
    return short, useful


@tight
def _combine(matrix: Array, amounts: Array, offset: Array, into: Array) -> None:
    """Set `into` to `offset` plus the rows of `matrix` times their `amounts`, most of which are
    0."""
    for i in range(len(into)):
        into[i] = offset[i]
    for row in range(len(amounts)):
        amount = np.float32(amounts[row])
        if amount:
            for i in range(len(into)):
                into[i] += amount * matrix[row, i]


@tight
def _share_out(wanted: Array, caps: Array, shift: float, shares: Array) -> float:
    """Project the vector `wanted` onto the vectors that lie between 0 and `caps` and sum to 1,
    writing the result to `shares`. It is `wanted` less one constant, clipped. Newton's method finds
    that constant from the guess `shift`, and it is returned."""
    low, high = -np.inf, np.inf
    for _ in range(40):
        total, free = 0.0, 0
        for i in range(len(wanted)):
            shares[i] = share = min(max(wanted[i] - shift, 0.0), caps[i])
            total, free = total + share, free + ((share > 0) & (share < caps[i]))
        if abs(total - 1) < 1e-4:
            break
        low, high = (shift, high) if total > 1 else (low, shift)
        shift += (total - 1) / max(free, 1)
        if not low < shift < high:
            shift = (low + high) / 2
    return shift


@kernel
def _centred(x: Array, chosen: Array, split: int) -> tuple[Array, Array, Array]:
    """Double-centre the `chosen` columns of `x`, which has node pairs' differences by attribute,
    the linked pairs before `split`. It subtracts each attribute's mean among linked and among
    unlinked pairs, and then each pair's mean.

    Returns the matrix, and the means subtracted by pair and by attribute.

    The LP's primal and dual variables have fixed sums, so nothing is lost, and gradient steps can
    be far longer.
    """
    matrix = np.empty((len(x), len(chosen)), np.float32)
    by_pair, by_attribute = np.zeros(len(chosen), np.float32), np.zeros(len(x), np.float32)
    for d in range(len(x)):
        for low, high in ((0, split), (split, len(chosen))):
            mean = 0.0
            for j in range(low, high):
                mean += x[d, chosen[j]] / (high - low)
            by_attribute[d] += mean
            for j in range(low, high):
                matrix[d, j] = x[d, chosen[j]] - mean
                by_pair[j] += matrix[d, j] / len(x)
    for d in range(len(x)):
        for j in range(len(chosen)):
            matrix[d, j] -= by_pair[j]
    return matrix, by_pair, by_attribute


@kernel
def _norm(matrix: Array, transposed: Array) -> float:
    """Estimate a matrix's largest singular value, by power iteration."""
    left, right = matrix[:, 0].copy(), matrix[0].copy()
    no_left, no_right, norm = np.zeros_like(left), np.zeros_like(right), 0.0
    for _ in range(5):
        _combine(transposed, right, no_left, left)
        left /= np.float32(np.sqrt((left * left).sum()) + 1e-20)
        _combine(matrix, left, no_right, right)
        norm = np.sqrt((right * right).sum())
    return max(norm, 1e-3)


@kernel
def _stage(pairs: Pairs, k: float, weights: Weights, all_shares: Array) -> Array:
    """Move toward the optimum of a match's outlier LP by one round of primal-dual steps, using only
    the pairs of nodes that violate its margin most. Improves the attribute `weights` and the pairs'
    dual variables, `all_shares`, in place. Returns the objective's slope along each weight."""
    excess, most = excesses(pairs.x, weights), int(1.5 * k) + len(weights)
    for i in range(len(excess)):
        excess[i] += 2.0 * (all_shares[i] > 0)
    linked = largest(excess, 0, pairs.split, most, -np.inf)
    chosen = np.concatenate((linked, largest(excess, pairs.split, len(excess), most, -np.inf)))
    split, shares, caps = len(linked), all_shares[chosen], pairs.mass[chosen] / k
    matrix, by_pair, by_attribute = _centred(pairs.x, chosen, split)
    transposed = np.ascontiguousarray(matrix.T)
    length = 1 / _norm(matrix, transposed)
    gain, slope = np.empty_like(by_pair), np.empty_like(by_attribute)
    ahead, wanted, shifts = weights.copy(), np.empty(len(chosen)), np.zeros(2)
    for _ in range(_STEPS):
        _combine(matrix, ahead, by_pair, gain)
        for j in range(len(chosen)):
            wanted[j] = shares[j] + 2 * length * gain[j]
        shifts[0] = _share_out(wanted[:split], caps[:split], shifts[0], shares[:split])
        shifts[1] = _share_out(wanted[split:], caps[split:], shifts[1], shares[split:])
        _combine(transposed, shares, by_attribute, slope)
        for d in range(len(weights)):
            ahead[d], weights[d] = weights[d], weights[d] - length / 2 * slope[d]
        project(weights)
        for d in range(len(weights)):
            ahead[d] = 2 * weights[d] - ahead[d]
    all_shares[:] = 0.0
    for j in range(len(chosen)):
        all_shares[chosen[j]] = shares[j]
    return slope
