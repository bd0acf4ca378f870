"""Chooses the nodes through which an incident may join others in an episode.

An incident is tied to each of its nodes that is no hub. A hub, such as a DNS server, takes part in
many unrelated incidents, and so it counts only where it is what the incident is about.

A scan of edges reports only one end of them: the victim of a flood, or its source. So its cluster
is also tied to the node at the other end of most of its edges, if there is one.
"""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphvigil.stream.alerts import Alert
from graphvigil.stream.graph.live import LiveGraph

_HUB_DEGREE, _HUB_FACTOR = 10, 4
"""A hub has more neighbours than the first, and more than the second times the median."""
_SAMPLED = 4096
"""The median is taken over about so many nodes."""


class Tie(NamedTuple):
    """A node by which an incident can be linked to other incidents that involve it, to group them
    into one episode."""

    node: str
    own: bool
    """Whether the node is in the incident, and not only at the other end of its edges."""


class Ties:
    """Chooses, from the live graph as it is now, the nodes through which each incident can be
    linked to related incidents."""

    def __init__(self, graph: LiveGraph, scans_of_edges: Collection[str]) -> None:
        self._graph, self._scans_of_edges = graph, scans_of_edges
        self._degrees = graph.edges.adjacency.degrees[: len(graph.ids)]
        self._plain: dict[str, Tie | None] = {}
        """For each node that has been looked at, its tie, or None if it is a hub."""

    def of(self, alert: Alert) -> set[Tie]:
        """Return the nodes through which a `firing` or `updated` alert's incident can be linked to
        others: its nodes that are not hubs, the nodes that it is about, and for a scan of edges,
        the node at the other end of most of them."""
        known = self._plain
        for node in alert.nodes:
            if node not in known:
                known[node] = None if self._is_hub(node) else Tie(node, True)
        plain = list(filter(None, map(known.get, alert.nodes)))
        ties = {*plain, *(Tie(node, True) for node in _subjects(alert))}
        if alert.detector not in self._scans_of_edges:
            return ties
        peer = self._main_peer([tie.node for tie in plain])
        return ties if peer is None or Tie(peer, True) in ties else ties | {Tie(peer, False)}

    @cached_property
    def _median_degree(self) -> float:
        sample = self._degrees[:: 1 + len(self._degrees) // _SAMPLED]
        return float(np.median(sample[sample > 0])) if sample.any() else 0.0

    def _degree(self, node: str) -> int:
        number = self._graph.numbers.get(node, len(self._degrees))
        return int(self._degrees[number]) if number < len(self._degrees) else 0

    def _is_hub(self, node: str) -> bool:
        degree = self._degree(node)
        return degree > _HUB_DEGREE and degree > _HUB_FACTOR * self._median_degree

    def _main_peer(self, nodes: list[str]) -> str | None:
        """Return the node at the other end of over half of some nodes' live edges, if any."""
        graph = self._graph
        near = [
            graph.edges.adjacency.neighbours(graph.numbers[n]) for n in nodes if self._degree(n)
        ]
        if not near:
            return None
        peers, counts = np.unique(np.concatenate(near), return_counts=True)
        return graph.ids[int(peers[counts.argmax()])] if 2 * counts.max() > counts.sum() else None


def _subjects(alert: Alert) -> list[str]:
    """Return the nodes that an incident is about: the nodes that count in a cluster, an outlier's
    culprit, or the one node by which a rule groups its matches."""
    evidence = alert.evidence
    if counted := evidence.get("by_node"):
        return [node for node, counts in counted.items() if not counts.get("bridge")]
    if blamed := evidence.get("blamed"):
        return [blamed]
    roles = evidence["matches"][0]["roles"] if "group" in evidence else {}
    grouped = [node for role, node in roles.items() if role in evidence["group"]]
    return grouped if len(grouped) == 1 else []
