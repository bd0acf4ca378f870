"""Sorts a program's constraints on S by what a search does with them, and binds them to data."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.apdl.algebra import ZERO, Polynomial, SetMeasure
from graphvigil.scanstats.apdl.fields import Evaluator
from graphvigil.scanstats.apdl.functions import WINDOWS
from graphvigil.scanstats.apdl.syntax import ApdlError, Location
from graphvigil.scanstats.apdl.values import Bound, Everywhere, Rule, ShapeRule
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.errors import InfeasibleError, ScanError
from graphvigil.scanstats.nodes import Nodes, Places
from graphvigil.scanstats.search.shapes import Circles, Rectangles
from graphvigil.scanstats.space import BANNED, SLACK, Space, open_space

MAX_WINDOWS = 50_000_000
"""The limit on the total size of all nodes' windows, as set by `radius` or `nearest`."""
MAX_QUOTAS = 100
_FLIPPED = str.maketrans("<>", "><")


@contextmanager
def located(place: Location) -> Iterator[None]:
    """Re-raise a `ScanError` as an `ApdlError` that points at this place in the program."""
    try:
        yield
    except (ApdlError, InfeasibleError):
        raise
    except ScanError as error:
        raise ApdlError(place, str(error), "change this statement, or the data") from None


def summed(number: Polynomial) -> tuple[Polynomial, Polynomial] | None:
    """Split a symbolic expression that is a sum over the nodes of the sought set, plus a constant,
    into each node's term and that constant. Return None if it has any other form."""
    parts = number.linear()
    if parts is None:
        return None
    rest, each = parts.pop(None, ZERO), ZERO
    for atom, factor in parts.items():
        if not (isinstance(atom, SetMeasure) and atom.kind == "total"):
            return None
        each += factor * atom.argument
    return each, rest


@dataclass
class Constraints:
    """A program's constraints on the sought set, sorted by how a search enforces them."""

    connected: bool = False
    shape: ShapeRule | None = None
    memberships: list[Everywhere] = field(default_factory=list)
    sums: list[Bound] = field(default_factory=list)
    windows: dict[str, tuple[int, Location]] = field(default_factory=dict)

    def add(self, rule: Rule) -> None:
        if isinstance(rule, Everywhere):
            self.memberships.append(rule)
        elif isinstance(rule, ShapeRule) and rule.name == "connected":
            self.connected = True
        elif isinstance(rule, ShapeRule):
            if self.shape and self.shape.name != rule.name:
                raise ApdlError(rule.place, "two shapes at once cannot be solved", "keep one")
            self.shape = rule
        elif summed(rule.difference) and rule.relation != "!=":
            self.sums.append(rule)
        else:
            self._add_window(rule)
        if len(self.sums) > MAX_QUOTAS:
            raise ApdlError(rule.place, f"there are over {MAX_QUOTAS} sums to limit", "drop some")
        if self.shape and self.windows:
            cause = "a shape together with `radius` or `nearest` cannot be solved"
            raise ApdlError(rule.place, cause, "limit the shape by |S| instead")

    def _add_window(self, rule: Bound) -> None:
        parts = {key: number.constant for key, number in (rule.difference.linear() or {}).items()}
        rest = parts.pop(None, 0.0)
        for atom, factor in parts.items() if len(parts) == 1 and rest is not None else ():
            if (
                isinstance(atom, SetMeasure)
                and atom.kind in WINDOWS
                and factor
                and rest is not None
            ):
                relation = rule.relation if factor > 0 else rule.relation.translate(_FLIPPED)
                most = (
                    math.ceil(-rest / factor) - 1 if relation == "<" else math.floor(-rest / factor)
                )
                if relation[0] == "<" and most >= (atom.kind == "nearest"):
                    most = min(most, self.windows.get(atom.kind, (10**9,))[0])
                    self.windows[atom.kind] = most, rule.place
                    return
        raise ApdlError(
            rule.place,
            "this constraint cannot be solved",
            "bound a sum over S, as in |S ∩ A| ≥ 2 or B(S) ≤ 0.1 * B(V), or write radius(S) ≤ 2",
        )

    def bind(
        self, data: Evaluator, max_size: int | None, radius: float | None
    ) -> tuple[Space, Array]:
        """Apply the constraints to data. Returns a `Space` that describes the sets a search may
        return, and an array by node that marks the banned nodes."""
        nodes = data.nodes
        allowed, required = np.ones(len(nodes.ids), bool), np.zeros(len(nodes.ids), bool)
        for rule in self.memberships:
            with located(rule.place):
                allowed &= data.truths(rule.members.inside)
                required |= ~data.truths(rule.members.outside)
        space = open_space(nodes.graph, max_size)
        least, most, quotas = max(1, int(required.sum())), space.most, []
        for bound in self.sums:
            with located(bound.place):
                uses, low, high = _quota(bound, data)
            allowed &= uses <= high
            most = min(most, int((np.sort(uses).cumsum() <= high).sum()))
            least = max(least, int((np.sort(uses)[::-1].cumsum() < low).sum()) + 1)
            if uses.min() < uses.max():  # or else it is about the size alone
                quotas.append((uses, low, high))
        if (required & ~allowed).any():
            node = nodes.ids[int((required & ~allowed).argmax())]
            raise InfeasibleError(
                f"the constraints cannot be met: they both demand and forbid {node!r}"
            )
        if least > min(most, allowed.sum()):
            raise InfeasibleError(
                f"the constraints cannot be met: they need a size of at least {least}, "
                f"and allow at most {min(most, allowed.sum())}"
            )
        space = space._replace(connected=self.connected, least=least, most=most)
        space = space._replace(required=required.astype(np.int8), needed=int(required.sum()))
        if quotas:
            uses, lows, highs = map(np.array, zip(*quotas, strict=True))
            space = space._replace(uses=uses.T.copy(), lows=lows, highs=highs)
        return self._windowed(space, nodes, radius), np.where(allowed, 0, BANNED).astype(np.int8)

    def shapes(self, nodes: Nodes, most: int, radius: float | None) -> Circles | Rectangles | None:
        """List the circles or rectangles to try, or return None if S need not have such a shape."""
        if self.shape is None:
            return None
        with located(self.shape.place):
            if self.shape.name == "circle":
                return Circles.on(nodes.places, most, radius)
            if radius is not None:
                raise ScanError("a rectangle together with a limit on the radius cannot be solved")
            return Rectangles.on(nodes.places, most)

    def _windowed(self, space: Space, nodes: Nodes, radius: float | None) -> Space:
        windows = None if radius is None or self.shape else _discs(nodes.places, radius)
        for kind, (most, place) in self.windows.items():
            with located(place):
                own = _balls(nodes, most) if kind == "radius" else _nearest(nodes, most)
            windows = own if windows is None else windows.multiply(own).tocsr()
        if windows is None:
            return space
        starts, members = windows.indptr.astype(np.int64), windows.indices.astype(np.int32)
        most = min(space.most, int(np.diff(starts).max()))
        return space._replace(window_starts=starts, windows=members, most=most)


def _quota(bound: Bound, data: Evaluator) -> tuple[Array, float, float]:
    """Turn a limit on a sum over the sought set S into each node's contribution to that sum, and
    the least and the greatest total allowed."""
    each, rest = summed(bound.difference) or (ZERO, ZERO)
    uses, edge = data.numbers(each, "what is summed"), -float(data.numbers(rest, "the limit")[0])
    relation = bound.relation
    if (uses < 0).any():
        uses, edge, relation = -uses, -edge, relation.translate(_FLIPPED)
    if (uses < 0).any():
        raise ScanError("a limit on a sum that some nodes raise and others lower cannot be solved")
    slack = (SLACK * abs(edge) + 1e-30) * (-1 if relation in "<>" else 1)
    low = edge - slack if relation[0] != "<" else -math.inf
    high = edge + slack if relation[0] != ">" else math.inf
    if (uses % 1 == 0).all():
        return uses, float(np.ceil(low)), float(np.floor(high))
    return uses, low, high


def _balls(nodes: Nodes, hops: int) -> "scipy.sparse.csr_array[np.bool_]":
    balls = scipy.sparse.eye_array(len(nodes.ids), dtype=np.bool_, format="csr")
    step, before = balls + nodes.graph.matrix, 0
    while hops and balls.nnz > before:
        if (
            np.minimum(balls @ np.diff(step.indptr).astype(np.int64), len(nodes.ids)).sum()
            > MAX_WINDOWS
        ):
            raise ScanError("this radius reaches too many nodes")
        balls, before, hops = balls @ step, balls.nnz, hops - 1
    return balls


def _discs(places: Places, radius: float) -> "scipy.sparse.csr_array[np.bool_]":
    tree, reach, count = (
        scipy.spatial.KDTree(places.straight),
        places.chord(radius),
        len(places.points),
    )
    if tree.count_neighbors(tree, reach) > MAX_WINDOWS:
        raise ScanError("this radius reaches too many nodes")
    pairs = map_from(tree.query_pairs(reach, output_type="ndarray"), count).matrix
    return scipy.sparse.eye_array(count, dtype=np.bool_, format="csr") + pairs


def _nearest(nodes: Nodes, most: int) -> "scipy.sparse.csr_array[np.bool_]":
    """Return a matrix that marks each node's `most` nearest nodes, always including itself."""
    count, points = len(nodes.ids), nodes.places.straight
    if count * (most := min(most, count)) > MAX_WINDOWS:
        raise ScanError("this reaches too many nodes")
    nearest = np.asarray(scipy.spatial.KDTree(points).query(points, list(range(1, most + 1)))[1])
    absent = np.flatnonzero((nearest != np.arange(count)[:, None]).all(axis=1))
    nearest[absent, -1] = absent
    rows = np.ones(nearest.size, bool), nearest.ravel(), np.arange(count + 1) * most
    return scipy.sparse.csr_array(rows, shape=(count, count))
