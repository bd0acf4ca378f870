"""Solves one neighbourhood's max-margin LP with GLOP, in its dual form over a working set.

    minimise z   subject to   Σ β·x - Σ α·x ≤ z  for each attribute,   Σ α = Σ β = 1,

with a share α for each linked pair and β for each unlinked one, both within [0, mass/k]. The
multipliers of the attribute rows are the weights, and those of the last two rows are H and L.

Only pairs near the margin are columns. One far on the right side has share 0, and one far on
the wrong side has its full share. A pair that the solution contradicts becomes a column, until
there is none: the solution is then optimal for all pairs. Of many attributes, likewise, only the
promising are rows, until the shares break no other's constraint.

A call of GLOP costs about as much as solving one such small LP. So several LPs, which share no
variable, go to it as one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from ortools.linear_solver.python import model_builder_helper as glop
from scipy.sparse import csr_matrix

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.arrays import mix
from graphvigil.scoring.outliers.lp.certificate import MAX_ATTRIBUTES
from graphvigil.scoring.outliers.lp.levels import (
    TOLERANCE,
    MarginLevels,
    Pairs,
    Weights,
    excesses,
    largest,
    level,
    set_levels,
)
from graphvigil.scoring.outliers.lp.pairs import Classes, Shortlist, widen
from graphvigil.scoring.outliers.lp.wide import narrowed

_RIGHT, _COLUMN, _WRONG = 0, 1, 2
"""A pair's state in the working set: clear of the margin, a column of the LP, or far past it."""
_LEFT_OUT, _ROW, _JOINING = 0, 1, 2
"""An attribute's state in the working set: left out, a row of the LP, or about to become one."""
_EXACT = "primal_feasibility_tolerance: 1e-12 dual_feasibility_tolerance: 1e-12"
_SETTINGS = (
    f"use_preprocessing: false use_scaling: false use_dual_simplex: true {_EXACT}",
    _EXACT,
    "",
)
"""GLOP's settings, the fastest first. The others take over where it meets numerical trouble."""
_BAND = 20
"""The pairs of each side that become columns of the LP at a time; more if it has many rows."""
_Model = tuple[Array, Array, Array, Array, Array, Array]
"""An LP: its columns' bounds and costs, its rows' bounds, its matrix's entries by row, their
columns, the number of entries in each row, and the pair of nodes that each column stands for."""


@dataclass
class Request:
    """An LP that waits for GLOP, which fills in its rows' multipliers and its columns' shares."""

    model: _Model
    multipliers: Array = field(init=False)
    shares: Array = field(init=False)


def solving(
    classes: Classes, short: Shortlist, k: float, weights: Weights, levels: MarginLevels
) -> Iterator[Request]:
    """Find the attribute weights that best separate a neighbourhood's linked pairs of nodes from
    its unlinked ones. It yields each LP that `Glop` must solve before it can go on.

    `weights` holds a guess, and gets the optimum. `levels` gets H and -L: linked pairs should lie
    within the distance H, and unlinked ones beyond L.
    """
    rows, band = np.full(len(weights), _ROW, np.int8), _BAND // 2 + len(weights)
    if wide := len(weights) > MAX_ATTRIBUTES:
        short, rows[:] = narrowed(classes, short, k, weights)
        band = _BAND + int(rows.sum()) * 3 // 4
    places, model = _first_model(short.pairs, k, weights, band, rows)
    while True:
        yield (request := Request(model))
        joining = wide and _add_rows(short.pairs, k, places, model[-1], request.shares, rows)
        working = places, rows, joining
        revised = _revised(classes, short, k, working, request.multipliers, weights, levels)
        if not revised:
            return
        short, places, model = revised


class Glop:
    """Solves the linear programs behind outlier scores with OR-Tools' GLOP. Each finds the
    attribute weights that best separate linked from unlinked node pairs. Each thread needs its own
    instance."""

    def __init__(self) -> None:
        self._solvers = [glop.ModelSolverHelper("glop") for _ in _SETTINGS]
        for solver, settings in zip(self._solvers, _SETTINGS, strict=True):
            solver.set_solver_specific_parameters(settings)

    def serve(self, askers: Iterable[Iterator[Request]]) -> None:
        """Run some iterators of requests to their ends, solving one request of each at a time."""
        while waiting := {asker: request for asker in askers if (request := next(asker, None))}:
            self._answer(list(waiting.values()))
            askers = waiting

    def _answer(self, requests: list[Request]) -> None:
        model, tops, lefts = _stacked([request.model for request in requests])
        for solver in self._solvers:
            solver.solve(model)
            if solver.status() == glop.SolveStatus.OPTIMAL:
                break
            if len(requests) > 1:  # one LP's trouble must not loosen the others' tolerances
                for request in requests:
                    self._answer([request])
                return
        else:
            raise ArithmeticError(f"GLOP did not solve a margin LP: {solver.status()}")
        multipliers, shares = solver.dual_values(), solver.variable_values()
        for i, request in enumerate(requests):
            request.multipliers = multipliers[tops[i] : tops[i + 1]]
            request.shares = shares[lefts[i] : lefts[i + 1]]


def _stacked(models: list[_Model]) -> tuple[glop.ModelBuilderHelper, list[int], list[int]]:
    """Join some LPs into one with a block-diagonal matrix. Also returns the rows and the columns at
    which the blocks begin, and the last one ends."""
    columns, rows, entries, indices, lengths, pairs = zip(*models, strict=True)
    tops, lefts = [0, *accumulate(map(len, lengths))], [0, *accumulate(map(len, pairs))]
    shifts = np.array(lefts[:-1], np.int32).repeat([*map(len, indices)])
    starts = np.concatenate([[0], *lengths]).cumsum(dtype=np.int32)
    matrix = np.concatenate(entries), np.concatenate(indices) + shifts, starts
    model = glop.ModelBuilderHelper()
    model.fill_model_from_sparse_data(
        *np.concatenate(columns, 1),
        *np.concatenate(rows, 1),
        csr_matrix(matrix, shape=(tops[-1], lefts[-1])),
    )
    return model, tops, lefts


@kernel
def _first_model(
    pairs: Pairs, k: float, guess: Weights, band: int, attributes: Array
) -> tuple[Array, _Model]:
    """Return each pair's state in the first working set, and the LP of that."""
    places = _first_working_set(pairs, k, guess, band)
    return places, _model(pairs, k, places, attributes)


@kernel
def _revised(
    classes: Classes,
    short: Shortlist,
    k: float,
    working: tuple[Array, Array, bool],
    multipliers: Array,
    weights: Weights,
    levels: MarginLevels,
) -> tuple[Shortlist, Array, _Model] | None:
    """Read the weights and levels from a solution, and return None if they are optimal for all
    pairs. Otherwise return the shortlist, its pairs' new states, and the next LP. `working` has the
    states of the pairs and of the attributes, and whether some attribute is about to join."""
    places, attributes, grown = working
    while not (
        _add_columns(short.pairs, k, places, attributes, multipliers, weights, levels) or grown
    ):
        if short.radius < np.inf:
            short = widen(classes, short, weights, -levels[1])
        if len(short.pairs.mass) == len(places):
            return None
        known, places = places, np.zeros(len(short.pairs.mass), np.int8)
        for i in range(len(known)):
            places[i] = known[i]
    for d in range(len(attributes)):
        attributes[d] = min(attributes[d], _ROW)
    return short, places, _model(short.pairs, k, places, attributes)


@kernel
def _first_working_set(pairs: Pairs, k: float, guess: Weights, band: int) -> Array:
    """Choose the node pairs with which to start solving a match's max-margin LP: those nearest the
    margin under the attribute weights `guess`. Return, for each pair, whether it is chosen, or else
    on which side of the margin it lies. The guess is blurred, so that ties go to pairs that are
    extreme on every attribute."""
    blurred, mass = np.empty(len(guess)), pairs.mass
    for d in range(len(guess)):
        blurred[d] = guess[d] + 0.002 / len(guess)
    excess = excesses(pairs.x, blurred)
    places, nearness = np.empty(len(mass), np.int8), np.empty(len(mass))
    for low, high in ((0, pairs.split), (pairs.split, len(mass))):
        at, placed = level(excess[low:high], mass[low:high], k), 0.0
        for i in range(low, high):
            places[i], nearness[i] = _WRONG if excess[i] > at else _RIGHT, -abs(excess[i] - at)
        for i in largest(nearness, low, high, band, -np.inf):
            places[i] = _COLUMN
        for i in range(low, high):
            placed += mass[i] * (places[i] != _RIGHT)
        for i in range(low, high):
            if placed < k and places[i] == _RIGHT and excess[i] == at:
                placed += mass[i]
                places[i] = _WRONG if placed < k else _COLUMN
    return places


@kernel
def _model(pairs: Pairs, k: float, places: Array, attributes: Array) -> _Model:
    """Build the LP of a working set for GLOP. Column 0 is z. Equal pairs share a column."""
    x, mass, split = pairs
    used = np.flatnonzero(attributes)
    size, chosen = len(used), 1
    rows = np.zeros((2, size + 2))
    rows[1, size] = rows[1, size + 1] = 1.0
    for place in places:
        chosen += place == _COLUMN
    digests, caps, pair_of = (
        np.zeros(chosen, np.uint64),
        np.zeros(chosen),
        np.zeros(chosen, np.intp),
    )
    count = 1
    for i in range(len(mass)):
        if places[i] == _WRONG:
            share = mass[i] / k
            rows[1, size + (i >= split)] -= share
            for row in range(size):
                rows[1, row] += share * x[used[row], i]
        elif places[i] == _COLUMN:
            digest = mix(i >= split)
            for d in range(len(x)):
                digest = mix(digest + np.float64(x[d, i]).view(np.uint64))
            digests[count], pair_of[count], equal = digest, i, 1
            while digests[equal] != digest:
                equal += 1
            caps[equal] += mass[i] / k
            count += equal == count

    columns = np.zeros((3, count))
    for j in range(count):
        columns[1, j] = min(caps[j], 2.0)
    columns[0, 0], columns[1, 0], columns[2, 0] = -2.0, 2.0, 1.0
    entries, indices = np.empty(count * (size + 2)), np.empty(count * (size + 2), np.int32)
    lengths, filled = np.zeros(size + 2, np.int32), 0
    for row in range(size + 2):
        rows[0, row] = -np.inf if row < size else rows[1, row]
        for j in range(count):
            if row < size:
                entry = -x[used[row], pair_of[j]] if j else -1.0
            else:
                entry = 1.0 * (j > 0 and row - size == (pair_of[j] >= split))
            if entry:
                entries[filled], indices[filled] = entry, j
                filled, lengths[row] = filled + 1, lengths[row] + 1
    return columns, rows, entries[:filled], indices[:filled], lengths, pair_of[:count]


@kernel
def _add_rows(
    pairs: Pairs, k: float, places: Array, pair_of: Array, shares: Array, attributes: Array
) -> bool:
    """Check the solution of a reduced LP against the constraints that it left out, one for each
    attribute, and mark the most violated in `attributes` to be added. Returns whether any is
    violated."""
    wrong, broken = np.flatnonzero(places == _WRONG), np.full(len(attributes), -np.inf)
    for d in np.flatnonzero(attributes == _LEFT_OUT):
        broken[d] = -shares[0]
        for i in wrong:
            broken[d] -= pairs.mass[i] / k * pairs.x[d, i]
        for j in range(1, len(pair_of)):
            broken[d] -= shares[j] * pairs.x[d, pair_of[j]]
    if broken.max() <= TOLERANCE / 100:
        return False
    for d in largest(broken, 0, len(broken), 2 * _BAND, -broken.max()):
        attributes[d] = _JOINING
    return True


@kernel
def _add_columns(
    pairs: Pairs,
    k: float,
    places: Array,
    attributes: Array,
    multipliers: Array,
    weights: Weights,
    levels: MarginLevels,
) -> bool:
    """Do one step of column generation for a match's outlier LP. Read the attribute `weights` from
    the last solution's dual `multipliers`, and mark in `places`, as new columns, the pairs of nodes
    that contradict that solution most. Returns whether there were any."""
    size = 0
    for d in range(len(weights)):
        weights[d] = 0.0
        if attributes[d] == _ROW:
            weights[d], size = -multipliers[size] if multipliers[size] < -1e-14 else 0.0, size + 1
    excess = excesses(pairs.x, weights)
    error, grown = np.zeros(len(excess)), False
    for side in range(2):
        low, high = (pairs.split, len(excess)) if side else (0, pairs.split)
        for i in range(low, high):
            error[i] = (excess[i] + multipliers[size + side]) * (_COLUMN - places[i])
        for i in largest(error, low, high, _BAND + size // 2, TOLERANCE):
            places[i], grown = _COLUMN, True
    if not grown:
        set_levels(pairs, excess, k, levels)
    return grown
