"""Proves that given attribute weights w are still optimal for a match's outlier LP, so that the LP
need not be solved again.

The LP separates linked from unlinked pairs of nodes by their distance w·x, where x holds a pair's
attribute differences, and lets k pairs of each kind violate the margin. Give the pairs of each kind
dual variables, or shares, that sum to 1: mass/k for one that violates the margin (its mass is the
number of equal pairs that it stands for), 0 for one clear of it, and anything between for one on
it. Let g = Σ share·x over the unlinked pairs, less the same over the linked. Every such g has w·g =
z, the objective of w. By duality w is optimal exactly when some choice of the free shares keeps
every component of g at or below z.

The search for that choice is non-negative least squares over the corners of the set of g's, which a
sort produces on demand. It never changes w, and a failure only costs a solve.
"""

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.outliers.lp.levels import (
    TOLERANCE,
    MarginLevels,
    Pairs,
    Weights,
    excesses,
    largest,
    set_levels,
)

MAX_ATTRIBUTES = 32
"""The most attributes for which optimality is tested. With more, a solve costs about the same."""
_RESIDUAL = 2e-13
"""The tolerance of the test: far below the 1e-6 that separates tied optima, and above rounding."""


@kernel
def _free_pairs(
    pairs: Pairs, excess: Array, k: float, levels: MarginLevels
) -> tuple[Array, Array, Array, int, Array]:
    """For an optimality proof of a match's max-margin LP, split its node pairs into those off the
    margin, whose dual variables are fixed, and those on it, whose dual variables are free.

    Returns the fixed pairs' sum of dual variable times signed attribute differences. Then come each
    free pair's signed differences and upper limit, how many free pairs have an edge, and what the
    free variables must sum to among the pairs with an edge and among those without.
    """
    x, mass, split = pairs
    size, free = len(x), np.empty(len(mass), np.int64)
    fixed, left = np.zeros(size), np.ones(2)
    count, linked = 0, 0
    for i in range(len(mass)):
        side = int(i >= split)
        if excess[i] > levels[side] + TOLERANCE:
            share = mass[i] / k
            left[side] -= share
            for d in range(size):
                fixed[d] -= share * x[d, i]
        elif excess[i] >= levels[side] - TOLERANCE:
            free[count] = i
            count += 1
            linked += 1 - side
    signed, caps = np.empty((count, size)), np.empty(count)
    for j in range(count):
        caps[j] = mass[free[j]] / k
        for d in range(size):
            signed[j, d] = -x[d, free[j]]
    return fixed, signed, caps, linked, left


@kernel
def _corner(
    fixed: Array, signed: Array, caps: Array, linked: int, left: Array, k: float, towards: Array
) -> Array:
    """Find the extreme point, in the direction `towards`, of the sums that an outlier score's dual
    LP allows. Each is `fixed` plus the attribute differences of the node pairs on the margin
    (`signed`), weighted by dual variables of at most `caps`. Those of the first `linked` pairs add
    up to `left[0]`, and the rest to `left[1]`."""
    gain = np.zeros(len(caps))
    for j in range(len(caps)):
        for d in range(len(fixed)):
            gain[j] += towards[d] * signed[j, d]
    corner = fixed.copy()
    for side in range(2):
        rest = left[side]
        low, high = (linked, len(caps)) if side else (0, linked)
        for j in largest(gain, low, high, int(rest * k) + 2, -np.inf):
            share = min(rest, caps[j])
            rest -= share
            for d in range(len(fixed)):
                corner[d] += share * signed[j, d]
    return corner


@kernel
def _fit_last_axis(columns: Array, count: int) -> Array:
    """Find the combination of the first `count` columns nearest to (0, ..., 0, 1), by Gram-Schmidt.

    Empty if the columns are dependent.
    """
    size = columns.shape[1]
    basis, upper = np.zeros((count + 1, size)), np.zeros((count + 1, count + 1))
    basis[count, size - 1] = 1.0
    for j in range(count):
        for d in range(size):
            basis[j, d] = columns[j, d]
    for i in range(count):
        for d in range(size):
            upper[i, i] += basis[i, d] ** 2
        upper[i, i] = np.sqrt(upper[i, i])
        if upper[i, i] < 1e-13:
            return np.empty(0)
        for d in range(size):
            basis[i, d] /= upper[i, i]
        for j in range(i + 1, count + 1):
            for d in range(size):
                upper[i, j] += basis[i, d] * basis[j, d]
            for d in range(size):
                basis[j, d] -= upper[i, j] * basis[i, d]
    amounts = np.empty(count)
    for i in range(count - 1, -1, -1):
        amounts[i] = upper[i, count]
        for j in range(i + 1, count):
            amounts[i] -= upper[i, j] * amounts[j]
        amounts[i] /= upper[i, i]
    return amounts


@kernel
def _refit(columns: Array, amounts: Array, count: int) -> int:
    """Run the inner loop of non-negative least squares: move the coefficients `amounts` of the
    first `count` columns to their best fit of (0, ..., 0, 1), dropping any column whose coefficient
    would turn negative.

    Returns the number of columns left, or 0 if they are linearly dependent.
    """
    while True:
        fit = _fit_last_axis(columns, count)
        if not len(fit):
            return 0
        step, leaving = 1.0, -1
        for j in range(count):
            if fit[j] < 0 and amounts[j] / (amounts[j] - fit[j]) < step:
                step, leaving = amounts[j] / (amounts[j] - fit[j]), j
        for j in range(count):
            amounts[j] = max(0.0, amounts[j] + step * (fit[j] - amounts[j]))
        if leaving < 0:
            return count
        count -= 1
        amounts[leaving] = amounts[count]
        for d in range(columns.shape[1]):
            columns[leaving, d] = columns[count, d]


@kernel
def is_optimal(pairs: Pairs, k: float, weights: Weights, levels: MarginLevels) -> bool:
    """Whether these attribute `weights` provably solve a match's max-margin linear program. Either
    way, write their margin to `levels` as H and -L: node pairs with an edge should lie within the
    weighted distance H, and pairs without one beyond L."""
    excess = excesses(pairs.x, weights)
    set_levels(pairs, excess, k, levels)
    size = len(weights)
    if size == 1 or size > MAX_ATTRIBUTES:
        return size == 1
    fixed, signed, caps, linked, left = _free_pairs(pairs, excess, k, levels)
    corner = _corner(fixed, signed, caps, linked, left, k, np.full(size, -1.0))
    objective = 0.0
    for d in range(size):
        objective += weights[d] * corner[d]

    # Seek a mix of corners (g - z, 1) and slacks (unit vector, 0) that equals (0, 1).
    columns, amounts = np.zeros((size + 2, size + 1)), np.zeros(size + 2)
    count, slack = 0, -1
    for _ in range(8 * size):
        for d in range(size):
            columns[count, d] = corner[d] - objective if slack < 0 else d == slack
        columns[count, size], amounts[count] = slack < 0, 0.0
        count = _refit(columns, amounts, count + 1)
        if not 0 < count <= size + 1:
            return False
        gap, overshoot = np.zeros(size + 1), np.zeros(size + 1)
        for j in range(count):
            for d in range(size + 1):
                gap[d] -= amounts[j] * columns[j, d]
                overshoot[d] += amounts[j] * columns[j, d] * columns[j, size]
        worst, slack, reach, norm = -np.inf, 0, 0.0, 0.0
        for d in range(size):
            worst = max(worst, overshoot[d])
            norm += gap[d] ** 2
            slack = d if gap[d] > gap[slack] else slack
        if overshoot[size] > 0 and worst <= _RESIDUAL * overshoot[size]:
            return True
        if gap[slack] > 1e-3 * np.sqrt(norm):
            continue
        slack = -1
        corner = _corner(fixed, signed, caps, linked, left, k, gap)
        for d in range(size):
            reach += gap[d] * (corner[d] - objective)
        if reach < -0.5 * norm:  # even the best corner stays on the wrong side
            return False
    return False
