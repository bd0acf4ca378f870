"""Solves one neighbourhood's max-margin LP with GLOP, in its dual form over a working set.

    minimise z   subject to   Σ β·x - Σ α·x ≤ z  for each attribute,   Σ α = Σ β = 1,

with a share α for each linked pair and β for each unlinked one, both within [0, mass/k]. The
multipliers of the attribute rows are the weights, and those of the last two rows are H and L.

Only pairs near the margin are columns. One far on the right side has share 0, and one far on
the wrong side has its full share. A pair that the solution contradicts becomes a column, until
there is none: the solution is then optimal for all pairs.
"""

import numpy as np
from ortools.linear_solver.python import model_builder_helper as glop
from scipy.sparse import csr_matrix

from graphvigil.kernels import Array, kernel
from graphvigil.scoring.arrays import mix
from graphvigil.scoring.pairs import (
    FIRST,
    MASS,
    SECOND,
    TOLERANCE,
    difference,
    excesses,
    largest,
    level,
)

_RIGHT, _COLUMN, _WRONG = 0, 1, 2
_EXACT = "primal_feasibility_tolerance: 1e-12 dual_feasibility_tolerance: 1e-12"
_SETTINGS = (
    f"use_preprocessing: false use_scaling: false use_dual_simplex: true {_EXACT}",
    _EXACT,
    "",
)
"""The fastest first; the others take over where it meets numerical trouble."""


class Glop:
    """A solver for one thread."""

    def __init__(self) -> None:
        self._solvers = [glop.ModelSolverHelper("glop") for _ in _SETTINGS]
        for solver, settings in zip(self._solvers, _SETTINGS, strict=True):
            solver.set_solver_specific_parameters(settings)
        self._matrix = csr_matrix((1, 1))
        self.calls = 0

    def solve(
        self, values: Array, pairs: Array, split: int, k: float, weights: Array, levels: Array
    ) -> None:
        """Replace the guess in `weights` by the optimum, and write H and -L to `levels`."""
        places = _first_working_set(values, pairs, split, k, weights)
        while True:
            multipliers = self._multipliers(*_model(values, pairs, split, k, places))
            if not _grow(values, pairs, split, k, places, multipliers, weights, levels):
                return

    def _multipliers(
        self, columns: Array, rows: Array, entries: Array, indices: Array, starts: Array
    ) -> Array:
        # SciPy's constructor would check the arrays for about as long as GLOP takes to solve.
        matrix = self._matrix
        matrix.data, matrix.indices, matrix.indptr = entries, indices, starts
        matrix._shape = rows.shape[1], columns.shape[1]  # type: ignore[attr-defined]
        model = glop.ModelBuilderHelper()
        model.fill_model_from_sparse_data(
            columns[0], columns[1], columns[2], rows[0], rows[1], matrix
        )
        for solver in self._solvers:
            self.calls += 1
            solver.solve(model)
            if solver.status() == glop.SolveStatus.OPTIMAL:
                return np.asarray(solver.dual_values())
        raise ArithmeticError(f"GLOP did not solve a margin LP: {solver.status()}")


@kernel
def _band(attributes: int) -> int:
    """How many pairs of each side become columns at a time."""
    return 12 + attributes // 2


@kernel
def _first_working_set(values: Array, pairs: Array, split: int, k: float, guess: Array) -> Array:
    """Place the pairs by `guess`, blurred so that ties go to pairs extreme on every attribute."""
    blurred = np.empty(len(guess))
    for d in range(len(guess)):
        blurred[d] = guess[d] + 0.05 / len(guess)
    excess = excesses(values, pairs, split, blurred)
    places = np.full(len(pairs), _RIGHT, np.int8)
    band = _band(len(guess))
    for low, high in ((0, split), (split, len(pairs))):
        worst = largest(excess, low, high, int(k) + 1 + band, -np.inf)
        margin, mass = 0, pairs[worst[0], MASS]
        while mass < k:
            margin += 1
            mass += pairs[worst[margin], MASS]
        for rank in range(min(len(worst), margin + 1 + band)):
            places[worst[rank]] = _WRONG if rank < margin - band else _COLUMN
    return places


@kernel
def _model(
    values: Array, pairs: Array, split: int, k: float, places: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """Column bounds and costs, row bounds, and the matrix in CSR form. Column 0 is z."""
    size = values.shape[1]
    rows = np.zeros((2, size + 2))
    rows[1, size] = rows[1, size + 1] = 1.0
    chosen = 1
    for place in places:
        chosen += place == _COLUMN
    dense, digests = np.zeros((chosen, size + 2)), np.zeros(chosen, np.uint64)
    caps = np.zeros(chosen)
    count = 1
    for i in range(len(pairs)):
        if places[i] == _RIGHT:
            continue
        side, share = int(i >= split), pairs[i, MASS] / k
        sign = 2.0 * side - 1
        if places[i] == _WRONG:
            rows[1, size + side] -= share
            for d in range(size):
                rows[1, d] -= (
                    share * sign * difference(values, pairs[i, FIRST], pairs[i, SECOND], d)
                )
            continue
        digest = mix(side)
        dense[count, size], dense[count, size + 1] = 1 - side, side
        for d in range(size):
            x = difference(values, pairs[i, FIRST], pairs[i, SECOND], d)
            dense[count, d] = sign * x
            digest = mix(digest + np.float64(x).view(np.uint64))
        digests[count], equal = digest, 1
        while digests[equal] != digest:
            equal += 1
        caps[equal] += share
        count += equal == count

    columns = np.zeros((3, count))
    for j in range(count):
        columns[1, j] = min(caps[j], 2.0)
    columns[0, 0], columns[1, 0], columns[2, 0] = -2.0, 2.0, 1.0
    entries, indices = np.empty(count * (size + 2)), np.empty(count * (size + 2), np.int32)
    starts, filled = np.zeros(size + 3, np.int32), 0
    for d in range(size + 2):
        dense[0, d] = -1.0 if d < size else 0.0
        rows[0, d] = -np.inf if d < size else rows[1, d]
        for j in range(count):
            if dense[j, d]:
                entries[filled], indices[filled] = dense[j, d], j
                filled += 1
        starts[d + 1] = filled
    return columns, rows, entries[:filled], indices[:filled], starts


@kernel
def _grow(
    values: Array,
    pairs: Array,
    split: int,
    k: float,
    places: Array,
    multipliers: Array,
    weights: Array,
    levels: Array,
) -> bool:
    """Take over a solution, and make columns of the pairs that contradict it most, if any."""
    size = len(weights)
    for d in range(size):
        weights[d] = -multipliers[d] if multipliers[d] < -1e-14 else 0.0
    excess = excesses(values, pairs, split, weights)
    error = np.zeros(len(pairs))
    grown = False
    for side in range(2):
        low, high = (split, len(pairs)) if side else (0, split)
        for i in range(low, high):
            if places[i] != _COLUMN:
                beyond = excess[i] + multipliers[size + side]
                error[i] = beyond if places[i] == _RIGHT else -beyond
        for i in largest(error, low, high, 2 * _band(size), TOLERANCE):
            places[i] = _COLUMN
            grown = True
    if not grown:
        levels[0] = level(excess, pairs, 0, split, k)
        levels[1] = level(excess, pairs, split, len(pairs), k)
    return grown
