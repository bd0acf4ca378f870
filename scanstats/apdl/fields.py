"""Computes the values of an APDL program's symbols from the data on the nodes."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.apdl.algebra import Field, Polynomial
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.nodes import Nodes, Places

COUNTS, BASELINES = Field("counts"), Field("baselines")
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PLAIN: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    "same": lambda value: value,
    "not": np.logical_not,
    "and": np.logical_and,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
    "power": np.power,
}


class Evaluator:
    """Evaluates the symbolic expressions of a scan model's program (APDL) on the nodes' data, as
    arrays. Each operation of a `Field`, a symbol with a value at every node, has a method here."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self._count = nodes, len(nodes.ids)

    def numbers(self, symbol: Polynomial, what: str) -> Array:
        """Compute a symbolic number for each node, or each period and node. All must be finite."""
        values = self._by_node(symbol).astype(np.float64)
        self.nodes.refuse(~(abs(values) < 1e100), f"{what} is missing or not a finite number")
        return values

    def truths(self, symbol: Field | bool) -> Array:
        return self._by_node(symbol).astype(bool)

    def _by_node(self, symbol: object) -> Array:
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._value(symbol), self.nodes.shape).ravel()

    def _value(self, symbol: object) -> Any:
        if isinstance(symbol, Polynomial):
            total = np.float64(0)
            for monomial, factor in sorted(
                symbol.terms.items(), key=lambda t: repr(Polynomial([t]))
            ):
                term: Any = np.float64(factor)
                for atom, power in sorted(monomial, key=repr):
                    term = term * np.asarray(self._value(atom), np.float64) ** power
                total = total + term
            return total
        if not isinstance(symbol, Field):
            return symbol
        arguments = map(self._value, symbol.arguments)
        return (_PLAIN.get(symbol.operation) or getattr(self, f"_{symbol.operation}"))(*arguments)

    def _counts(self) -> Array:
        counts = self.nodes.values if self.nodes.counts is None else self.nodes.counts
        if counts is None:
            raise ScanError("the model's counts need a column `count` or `value`")
        return counts

    def _baselines(self) -> Array:
        if self.nodes.baselines is None:
            raise ScanError("the model's baselines need a column `baseline` or `count`")
        return self.nodes.baselines

    def _column(self, name: str) -> Array:
        given = {"value": self.nodes.values, "p": self.nodes.p}.get(name)
        return self.nodes.numbers(name) if given is None else given

    def _is(self, name: str, text: str) -> Array:
        return np.asarray(self.nodes.raw(name) == self.nodes.code(text))

    def _total(self, values: Array) -> float:
        values = np.broadcast_to(values, self.nodes.shape)
        self.nodes.refuse(np.isnan(values), "a number that is summed is missing")
        return float(values.sum())

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {node: i for i, node in enumerate(self.nodes.ids)}

    def _listed(self, ids: tuple[str, ...]) -> Array:
        members = np.zeros(self._count, bool)
        members[[self._numbers[node] for node in ids]] = True
        return members

    def _near(self, members: Array, hops: float) -> Array:
        sources = np.flatnonzero(
            np.broadcast_to(members, (self.nodes.periods or 1, self._count)).any(0)
        )
        if not len(sources):
            return np.zeros(self._count, bool)
        graph = self.nodes.graph.matrix
        reach = scipy.sparse.csgraph.dijkstra(
            graph, indices=sources, unweighted=True, limit=hops, min_only=True
        )
        return np.asarray(np.isfinite(reach))

    def _circle(self, x: float, y: float, radius: float) -> Array:
        places = self.nodes.places
        centre = Places(np.array([[x, y]]), places.globe).straight
        distances = places.true_distance(np.linalg.norm(places.straight - centre, axis=1))
        return np.asarray(distances <= radius * (1 + 1e-12))

    def _rectangle(self, *corners: float) -> Array:
        points, (low, high) = self.nodes.places.points, np.sort(np.reshape(corners, (2, 2)), axis=0)
        return np.asarray(((low <= points) & (points <= high)).all(axis=1))
