"""Synthetic graphs after Gupta et al. (2014). Their generator is not published; this is our own.

Nodes have uniform attributes and fall into 10 groups. Each group draws its own weights from
Dirichlet(0.5) and links its closest pairs, up to a mean degree of 4.
"""

import networkx as nx
import numpy as np

from graphvigil.stream.events.schema import Edge, Node

GROUPS = 10


def clean_graph(nodes, attributes, random):
    """The graph, its values by node, and its triangles in random order."""
    values, graph = random.random((nodes, attributes)), nx.empty_graph(nodes)
    for group in np.array_split(np.arange(nodes), GROUPS):
        first, second = (group[side] for side in np.triu_indices(len(group), 1))
        distances = np.abs(values[first] - values[second]) @ random.dirichlet([0.5] * attributes)
        closest = np.argsort(distances)[: 2 * len(group)]
        graph.add_edges_from(zip(first[closest].tolist(), second[closest].tolist(), strict=True))
    triangles = sorted(
        (u, v, w) for u, v in graph.edges for w in nx.common_neighbors(graph, u, v) if w > max(u, v)
    )
    return graph, values, random.permutation(triangles)


def node_event(node, values, time=0.0):
    attrs = {f"a{i}": value for i, value in enumerate(values[node].tolist())}
    return Node(str(node), attrs=attrs, time=time)


def events_for(graph, values):
    edges = [Edge(str(u), str(v), time=0.0) for u, v in graph.edges]
    return [node_event(node, values) for node in graph] + edges
