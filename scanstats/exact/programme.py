"""The heaviest feasible set of any size, as an integer programme for OR-Tools.

A connected set is an arborescence: each member but the root has one arc into it, from a member.
So every set of nodes that holds a member, and not the root, has an arc into it. There are too many
such cuts to list. Maximum flows find the ones that GLOP's solution breaks, and SCIP finishes what
stays fractional.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from ortools.linear_solver import pywraplp
from scipy.sparse import csgraph, csr_array

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.exact.budget import Budget
from graphvigil.scanstats.space import Space

_SCALE = 1_000_000
_CUTS_A_ROUND = 200
_COEFFICIENT, _PIVOT = 400, 10
"""The steps charged for setting a coefficient, and for each row and column in a simplex pivot."""
_START, _NODE = 50, 20
"""The cost, in simplex pivots, charged for starting a solve and for each node of SCIP's tree."""
Row = tuple[Array, Array, float, float]


class Programme:
    """The integer programme that finds the set of nodes with the greatest total weight, within the
    nodes `among` and the scan's constraints.

    Its variables are those nodes, the arcs between them, and the arcs that leave the set.

    `gains` has the weight of each node of the whole graph, and each edge that leaves the set costs
    `lasso`.
    """

    def __init__(
        self,
        space: Space,
        among: Array,
        root: int | None,
        gains: Array,
        lasso: float,
        sizes: tuple[int, int],
    ) -> None:
        links = Map(space.starts, space.neighbours).matrix[among][:, among]
        n, arcs = len(among), links.nnz
        self._among, self._connected, self._rows = among, space.connected, list[Row]()
        self._tails, self._heads = np.repeat(np.arange(n), np.diff(links.indptr)), links.indices
        self._root = int(np.searchsorted(among, root or 0))
        outward = np.diff(space.starts)[among] - np.diff(links.indptr)
        others = np.zeros(arcs * space.connected), np.full(arcs * (lasso > 0), -lasso)
        self._gains = np.concatenate([gains[among] - lasso * outward, *others])
        self._add(range(n), 1, *sizes)
        self._add(np.flatnonzero(space.required[among]), 1, space.needed, space.needed)
        if root is not None:
            self._add([self._root], 1, 1, 1)
        for uses, low, high in zip(space.uses[among].T, space.lows, space.highs, strict=True):
            self._add(np.flatnonzero(uses), uses[uses > 0], low, high)
        if space.connected:
            self._add_arborescence(links.indptr)
        for arc in range(arcs * (lasso > 0)):
            cut = len(self._gains) - arcs + arc
            self._add([self._tails[arc], self._heads[arc], cut], [1, -1, -1], -math.inf, 0)
        self._solver = _Solver(self._gains, whole=False)

    def heaviest(self, floor: float, budget: Budget) -> tuple[float, Array | None]:
        """Solve for the heaviest allowed set of nodes that has not been returned before. Returns a
        bound on the weight of such sets, and the set.

        The set is None if the bound is at most `floor`, or if the budget ran out.
        """
        n, bound = len(self._among), math.inf
        while not budget.spent:
            reached, values = self._solver.solve(self._rows, budget)
            bound = min(bound, reached)
            if values is None or bound <= floor:
                break
            if self._connected and self._separate(values, budget):
                continue
            members = values[:n] > 0.5
            if self._solver.whole or abs(values[:n] - members).max() < 1e-6:
                self._add(range(n), np.where(members, 1, -1), -n, members.sum() - 1)
                return bound, self._among[members].astype(np.int32)
            self._solver = _Solver(self._gains, whole=True)
        return bound, None

    def _add(self, columns: Iterable[int], factors: Any, low: float, high: float) -> None:
        places = np.fromiter(columns, np.int64)
        self._rows.append((places, np.broadcast_to(factors, places.shape), low, high))

    def _add_arborescence(self, starts: Array) -> None:
        n, tails, heads = len(self._among), self._tails, self._heads.astype(np.int64)
        keys = tails * n + heads
        order = np.argsort(keys)
        back = order[np.searchsorted(keys[order], heads * n + tails)]
        for node in range(n):
            into = n + back[starts[node] : starts[node + 1]]
            self._add([node, *into], [-(node != self._root)] + [1] * len(into), 0, 0)
        for arc in range(len(heads)):
            self._add([tails[arc], n + arc, n + back[arc]], [-1, 1, 1], -math.inf, 0)

    def _separate(self, values: Array, budget: Budget) -> bool:
        """Add the connectivity cuts that the solution `values` breaks. Returns whether there were
        any."""
        n, tails, heads = len(self._among), self._tails, self._heads
        flows = (values[n : n + len(heads)] * _SCALE).round().astype(np.int32)
        # A trickle on every arc favours the cuts with the fewest, which bind the most.
        network = csr_array((flows + 1, (tails, heads)), shape=(n, n))
        covered, added = values[:n] < 1e-3, 0
        for node in np.argsort(-values[:n], kind="stable").tolist():
            if covered[node] or node == self._root:
                continue
            if added == _CUTS_A_ROUND or budget.spent:
                return True
            budget.spend(_COEFFICIENT * (500 + len(heads) // 5))
            flow = csgraph.maximum_flow(network, self._root, node)
            if flow.flow_value < (values[node] - 1e-3) * _SCALE:
                residual = ((network - flow.flow) > 0).T
                side = np.zeros(n, bool)
                side[csgraph.breadth_first_order(residual, node, return_predecessors=False)] = True
                into = n + np.flatnonzero(side[heads] & ~side[tails])
                self._add([node, *into], [-1] + [1] * len(into), 0, math.inf)
                covered, added = covered | side, added + 1
        return added > 0


class _Solver:
    """An OR-Tools model over [0, 1], which takes on new rows between solves."""

    def __init__(self, gains: Array, *, whole: bool) -> None:
        self._model = model = pywraplp.Solver.CreateSolver("SCIP" if whole else "GLOP")
        self.whole, self._unit, self._taken = whole, max(1.0, abs(gains).max() / 1e4), 0
        self._variables = [model.Var(0, 1, whole, "") for _ in gains]
        model.Objective().SetMaximization()
        for variable, gain in zip(self._variables, gains.tolist(), strict=True):
            model.Objective().SetCoefficient(variable, gain / self._unit)

    def _limit(self, seconds: float | None, pivots: int) -> None:
        """Limit the next solve's time and pivots. GLOP is also set to go on from its last basis."""
        if seconds is not None:
            self._model.SetTimeLimit(max(1, int(1000 * seconds)))
        self._model.SetSolverSpecificParametersAsString(
            f"limits/totalnodes = {1 + pivots // (2 * _NODE)}\nlp/iterlim = {pivots}"
            if self.whole
            else f"use_preprocessing:false use_dual_simplex:true max_number_of_iterations:{pivots}"
        )

    def solve(self, rows: list[Row], budget: Budget) -> tuple[float, Array | None]:
        """Add any new linear constraints in `rows`, and solve the linear or integer programme
        within `budget`. Returns an upper bound on the objective, and the variables' values if the
        optimum was found."""
        model = self._model
        for columns, factors, low, high in rows[self._taken :]:
            budget.spend(_COEFFICIENT * (5 + len(columns)))
            row = model.Constraint(float(low), float(high))
            for column, factor in zip(columns.tolist(), factors.tolist(), strict=True):
                row.SetCoefficient(self._variables[column], float(factor))
        self._taken = len(rows)
        pivot = _PIVOT * (len(rows) + len(self._variables))
        self._limit(budget.seconds, int(min(1e9, budget.steps / pivot)) + 1)
        parameters = pywraplp.MPSolverParameters()
        parameters.SetDoubleParam(parameters.RELATIVE_MIP_GAP, 0.0)
        status = model.Solve(parameters)
        budget.spend(pivot * (_START + model.iterations() + _NODE * (self.whole and model.nodes())))
        if status == model.INFEASIBLE:
            return -math.inf, None
        if status != model.OPTIMAL:
            partial = self.whole and status == model.FEASIBLE
            return model.Objective().BestBound() * self._unit if partial else math.inf, None
        values = np.array([variable.solution_value() for variable in self._variables])
        return model.Objective().Value() * self._unit, values
