"""Records the changes of edges and node attributes since an outlier detector's scores were last all
up to date."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, NodeNumbers
from graphvigil.scoring.adjacency import EdgeChanges

_MOST = 200_000
"""The most changes of each kind that are remembered for a detector that is behind."""


@dataclass(frozen=True)
class Recent:
    """A log of the changes to edges and to nodes' attribute values since an outlier detector's
    scores were last up to date, oldest first."""

    edges: EdgeChanges = field(default_factory=lambda: np.empty((0, 3), np.int32))
    """The changed edges, as rows of (u, v, 1 if added or 0 if removed)."""
    nodes: NodeNumbers = field(default_factory=lambda: np.empty(0, np.int32))
    moves: Array = field(default_factory=lambda: np.empty((0, 0)))
    """For each of `nodes`, what was added to each scaled value. NaN if it had no values before."""

    def then(self, later: "Recent") -> "Recent":
        """Return this log of edge and node-attribute changes followed by a `later` one. If the two
        have different numbers of attributes, the earlier attribute changes are dropped."""
        edges = np.concatenate([self.edges[-_MOST:], later.edges])
        if not len(self.nodes) or self.moves.shape[1] != later.moves.shape[1]:
            return Recent(edges, later.nodes, later.moves)
        nodes = np.concatenate([self.nodes[-_MOST:], later.nodes])
        return Recent(edges, nodes, np.concatenate([self.moves[-_MOST:], later.moves]))

    def moves_of(self, nodes: NodeNumbers, attributes: int) -> Array:
        """Return how much each scaled attribute of `nodes` has changed, net, since outlier scores
        were last up to date. There is a row for each node, which is NaN for a new node."""
        moved, moves = self._by_node
        sums = np.zeros((len(nodes), attributes))
        if len(moved) and moves.shape[1] == attributes:
            at = np.minimum(moved.searchsorted(nodes), len(moved) - 1)
            found = moved[at] == nodes
            sums[found] = moves[at[found]]
        return sums

    def are_new(self, first: Array | int, second: Array) -> Mask:
        """Return whether each of these edges, which must be in the graph, was added recently."""
        keys = np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
        return np.asarray(self._added[self._added.searchsorted(keys)] == keys)

    @cached_property
    def _added(self) -> Array:
        added = np.sort(self.edges[self.edges[:, 2] == 1, :2]).astype(np.int64)
        return np.append(np.sort(added[:, 0] << 32 | added[:, 1]), np.iinfo(np.int64).max)

    @cached_property
    def _by_node(self) -> tuple[Array, Array]:
        moved, places = np.unique(self.nodes, return_inverse=True)
        moves = np.zeros((len(moved), self.moves.shape[1]))
        np.add.at(moves, places, self.moves)
        return moved, moves
