"""Finds the *culprits*: the nodes to blame for outlying matches, judged by what has just changed.
An edge's length is the weighted distance between its ends' attributes. A match's score fits two
such distances: linked nodes should lie within H, and unlinked ones beyond L.

An edge in a match's neighbourhood is *odd* if it is at least H long, or long enough to make an
outlier alone. Its oddness is its length less L. A node is a suspect if its odd edges make up a
tenth of the match's oddness. Suspects are taken in this order:

1. One whose values have just moved.
2. One whose odd edges are new. Of two, the one that has more new edges of the sort anywhere.
3. One that is a culprit already. Failing that, any culprit or changed node without which all
   would be well.
4. The one with the most oddness, weighed by how much it differs from its neighbours.

A match keeps a culprit while that has an odd edge in it, and can gain another, so that one cause
does not hide the next.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scoring.outliers.changes import Recent
from graphvigil.scoring.outliers.explanation import CLOSE, differences, neighbourhood, strain
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph
from graphvigil.scoring.outliers.scorer import Scored, Scorer

Change = Literal["moved", "linked"]

_SHARE = 0.1
_MOVED = 0.25
"""A change of a node's values explains an odd edge if it makes up this share of the oddness."""
_PARTNERS = 10
_TRIED = 3


@dataclass
class Cause:
    """Why a node is blamed for outlying matches: the change that it made, if that is known, and the
    indices of those matches."""

    change: Change | None = None
    partners: list[int] = field(default_factory=list)
    """Some of the nodes that the culprit has newly linked to."""
    attribute: int = 0
    """The index of the culprit's attribute that moved most."""
    slots: set[int] = field(default_factory=set)

    @property
    def proven(self) -> bool:
        """Whether the culprit is certain: its values moved, or it has several odd new edges."""
        return self.change is not None and not self.unsure

    @property
    def unsure(self) -> bool:
        """Whether this node is blamed for outliers only because of one new edge, so that the edge's
        other end may be the real cause."""
        return self.change == "linked" and len(self.partners) == 1


class OddEdges(NamedTuple):
    """The edges around a match whose two ends have unusually different attributes, the most unusual
    first. Each is listed once from each end."""

    ends: Array
    others: Array
    oddness: Array


def odd_edges(graph: Graph, scorer: Scorer, match: Scored, threshold: float) -> OddEdges:
    """List the edges around a scored match whose ends are unusually unlike. `graph` is the scorer's
    view, in which the match must have an LP."""
    nodes, places = neighbourhood(graph, scorer, match.nodes)
    lengths = (differences(graph, *nodes[places.T]) @ match.weights).round(12)
    odd = np.flatnonzero(lengths >= min(match.high - CLOSE, match.low + max(threshold, CLOSE)))
    odd = odd[np.lexsort((*places[odd].T, -lengths[odd]))]
    edges, oddness = nodes[places[odd]], np.maximum(lengths[odd] - match.low, CLOSE)
    return OddEdges(edges.ravel(), edges[:, ::-1].ravel(), oddness.repeat(2))


class Blame:
    """Tracks the nodes that are blamed for each outlying match, its culprits, and why each is
    blamed."""

    def __init__(self) -> None:
        self.causes: dict[int, Cause] = {}
        self.culprits: dict[int, list[int]] = {}
        """The blamed nodes by match slot. None, if only a new scaling made the match an outlier."""
        self.changed: set[int] = set()
        """Culprits whose matches or scores have changed. The caller clears it."""
        self.absorbed: dict[int, set[int]] = defaultdict(set)
        """By culprit, the former culprits that turned out to be its victims. The caller clears
        it."""
        self.accused: Collection[int] = ()
        """Culprits from before the detector began afresh, whose causes are lost."""

    def drop(self, slot: int) -> None:
        """Forget which nodes were blamed for the match at index `slot`, which is no longer an
        outlier or is gone."""
        self.assign(slot, [])
        del self.culprits[slot]

    def assign(self, slot: int, culprits: list[int]) -> None:
        """Set the nodes that are blamed for the match at index `slot`, in place of any earlier
        ones."""
        former, self.culprits[slot] = self.culprits.get(slot, []), culprits
        self.changed.update(former, culprits)
        for node in culprits:
            self.causes.setdefault(node, Cause()).slots.add(slot)
        for node in set(former) - set(culprits):
            self.causes[node].slots.remove(slot)

    def tidy(self) -> None:
        """Forget each node that was blamed for outliers and is no longer blamed for any match."""
        for node in self.changed:
            if node in self.causes and not self.causes[node].slots:
                del self.causes[node]

    def judge(
        self,
        graph: Graph,
        scorer: Scorer,
        slot: int,
        threshold: float,
        recent: Recent,
        *,
        refitted: bool = False,
    ) -> None:
        """Choose the nodes to blame for the outlying match at index `slot`, which is new or has a
        new score.

        If the attributes' scaling was just `refitted`, a match that only this has changed gets no
        new node blamed for it.
        """
        match, former = scorer.scored(slot), self.culprits.get(slot)
        if not len(match.weights):
            self.assign(slot, [int(match.nodes[graph.ranks[match.nodes].argmin()])])
            return
        odd = odd_edges(graph, scorer, match, threshold)
        nodes, places = np.unique(odd.ends, return_inverse=True)
        shares = np.bincount(places, odd.oddness) * 2 / odd.oddness.sum()
        share_of = dict(zip(nodes.tolist(), shares.round(9).tolist(), strict=True))
        proven = [n for n in share_of if n in self.causes and self.causes[n].proven]
        own = ~np.isin(
            odd.others, proven
        )  # an edge to a proven culprit is held against nobody else
        fresh = self._fresh_culprit(graph, match, odd, own, share_of, recent)
        culprits = [node for node in self.culprits.get(slot, ()) if (odd.ends[own] == node).any()]
        culprits = [node for node in culprits if not _has_returned(graph, recent, node)]
        if fresh is not None:
            culprits += [fresh] * (fresh not in culprits)
        elif not culprits:
            suspects = [node for node, share in share_of.items() if share >= _SHARE]
            known = [node for node in suspects if node in self.causes or node in self.accused]
            if known := [node for node in known if not _has_returned(graph, recent, node)]:
                culprits = [_likeliest(graph, known, share_of)]
            elif spoiler := self._spoiler(graph, scorer, slot, threshold, recent):
                culprits = spoiler
            elif former or not (refitted or former == []):
                most = max(share_of.values())
                suspects = [node for node, share in share_of.items() if share >= most / 3]
                culprits = [_likeliest(graph, suspects, share_of)]
        self.assign(slot, culprits)

    def _fresh_culprit(
        self,
        graph: Graph,
        match: Scored,
        odd: OddEdges,
        own: Array,
        shares: dict[int, float],
        recent: Recent,
    ) -> int | None:
        """Return the node whose recent change of values, or new edges, made a match's edges
        unusual, and record that change as its cause. Returns None if there is no such node."""
        least = _SHARE * odd.oddness.sum() / 2
        shifts = _lengthening(graph, recent, odd.ends, odd.others) @ match.weights
        moves = np.where(shifts >= _MOVED * odd.oddness, np.minimum(shifts, odd.oddness), 0)
        if moved := _at_least(odd.ends, moves * own, least):
            node = max(moved, key=lambda n: (self._has_moved(n), moved[n], -graph.ranks[n]))
            cause = self.causes.setdefault(node, Cause())
            by_attribute = _lengthening(graph, recent, odd.ends, odd.others)[odd.ends == node]
            cause.change, cause.attribute = "moved", int(by_attribute.sum(axis=0).argmax())
            return node

        arrived = np.isnan(shifts)
        new = recent.are_new(odd.ends, odd.others) | arrived.reshape(-1, 2).any(axis=1).repeat(2)
        claims, partners = {}, {}
        for node in _at_least(odd.ends, odd.oddness * new, least):
            oddest = int(odd.others[np.argmax(new & (odd.ends == node))])
            partners[node] = _new_partners(graph, recent, node, oddest)
            known = self.causes.get(node, Cause())
            every = {*partners[node], *known.partners, *self._victims(graph, node)}
            claims[node] = (
                len(every) + self._has_moved(node),
                len(partners[node]),
                node in self.causes,
                bool(arrived[odd.ends == node][0]),
                shares[node] * strain(graph, node),
                -graph.ranks[node],
            )
        if not claims:
            return None
        node = max(claims, key=claims.__getitem__)
        self._note_links(graph, node, partners[node])
        return node

    def _spoiler(
        self, graph: Graph, scorer: Scorer, slot: int, threshold: float, recent: Recent
    ) -> list[int]:
        """Find a node whose removal would stop the match at index `slot` being an outlier, as a
        list of one node or none.

        The node must already be blamed for an outlier, or else have just changed and also halve the
        score by its removal. Such a node's edges may have forced attribute weights under which only
        other nodes' edges look anomalous.
        """
        nodes, places = neighbourhood(graph, scorer, scorer.matches.nodes[slot])
        edges, size = nodes[places], graph.values.shape[1]
        edges = edges[recent.are_new(edges[:, 0], edges[:, 1])]
        moves = np.nan_to_num(np.abs(recent.moves_of(nodes, size)))
        known = [node for node in nodes.tolist() if node in self.causes and self.causes[node].slots]
        fresh = nodes[moves.any(axis=1) | np.isin(nodes, edges)].tolist()
        for suspects, bar in ((known, threshold), (fresh, min(threshold, scorer.scores[slot] / 2))):
            for node in sorted(suspects, key=lambda node: -strain(graph, node))[:_TRIED]:
                if _score_without(graph, scorer, slot, node, bar) > bar:
                    continue
                if suspects is fresh and (move := moves[nodes == node][0]).any():
                    self.causes[node] = replace(
                        self.causes.get(node, Cause()), change="moved", attribute=int(move.argmax())
                    )
                elif suspects is fresh:
                    ends = edges[(edges == node).any(axis=1)].ravel()
                    others = ends[ends != node]
                    oddest = others[differences(graph, node, others).sum(axis=1).argmax()]
                    self._note_links(graph, node, _new_partners(graph, recent, node, int(oddest)))
                return [node]
        return []

    def _has_moved(self, node: int) -> bool:
        return node in self.causes and self.causes[node].change == "moved"

    def _victims(self, graph: Graph, node: int) -> list[int]:
        """Return the neighbours of `node` that are blamed for outlying matches only because of
        their one edge with it, so that `node` may be the real cause."""
        near = graph.adjacency.neighbours(node).tolist()
        named = sorted(self.causes.keys() & near, key=graph.ranks.__getitem__)
        return [n for n in named if self.causes[n].unsure and self.causes[n].partners == [node]]

    def _note_links(self, graph: Graph, node: int, partners: list[int]) -> None:
        cause, victims = self.causes.setdefault(node, Cause()), self._victims(graph, node)
        cause.partners = list(dict.fromkeys([*partners, *cause.partners, *victims]))[:_PARTNERS]
        cause.change = cause.change or "linked"
        for victim in victims:
            self.absorbed[node].add(victim)
            for slot in list(self.causes[victim].slots):
                others = [other for other in self.culprits[slot] if other not in (victim, node)]
                self.assign(slot, [*others, node])


def _at_least(nodes: NodeNumbers, amounts: Array, least: float) -> dict[int, float]:
    """Sum the amounts by node, and return the sums that reach `least`."""
    if not amounts.any():
        return {}
    distinct, places = np.unique(nodes, return_inverse=True)
    sums = np.bincount(places, amounts)
    return dict(zip(distinct[sums >= least].tolist(), sums[sums >= least].round(9), strict=True))


def _score_without(graph: Graph, scorer: Scorer, slot: int, node: int, bar: float) -> float:
    """Score a match as if `node` were absent. A result of at most `bar` may be only an upper
    bound."""
    twin, graph.complete[node] = scorer.twin(np.array([slot])), False
    try:
        twin.settle(graph, np.arange(1), bar)
    finally:
        graph.complete[node] = True
    return float(twin.scores[0])


def _lengthening(graph: Graph, recent: Recent, ends: Array, others: Array) -> Array:
    """For each edge and attribute, return how much the recent change in the values of its node in
    `ends` widened the difference from its node in `others`."""
    apart = graph.values[ends] - graph.values[others]
    before = apart - recent.moves_of(ends, apart.shape[1])
    return np.asarray(np.minimum(np.abs(apart), 1) - np.minimum(np.abs(before), 1))


def _has_returned(graph: Graph, recent: Recent, node: int) -> bool:
    """Whether a node's values have just moved to less than half as far from its neighbours'."""
    near = graph.adjacency.neighbours(node)
    if not len(recent.nodes) or not len(near := near[graph.complete[near]]):
        return False
    return bool(-_lengthening(graph, recent, near * 0 + node, near).mean() > strain(graph, node))


def _new_partners(graph: Graph, recent: Recent, node: int, oddest: int) -> list[int]:
    """Return the newly linked neighbours whose attributes differ strongly from those of `node`:
    first the neighbour `oddest`, and then any others that differ at least half as much as it
    does."""
    near = graph.adjacency.neighbours(node)
    near = near[recent.are_new(node, near) & graph.complete[near] & (near != oddest)]
    apart = differences(graph, node, np.append(near, oddest)).mean(axis=1)
    order = np.lexsort((graph.ranks[near], -apart[:-1]))
    return [oddest, *near[order[apart[order] >= apart[-1] / 2]].tolist()]


def _likeliest(graph: Graph, suspects: list[int], shares: dict[int, float]) -> int:
    return max(suspects, key=lambda node: (shares[node] * strain(graph, node), -graph.ranks[node]))
