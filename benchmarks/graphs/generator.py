"""Synthetic graphs after Gupta et al. (2014). Their generator is not published; this is our own.

Nodes have uniform attributes and fall into 10 groups. Each group draws its own weights from
Dirichlet(0.5) and links its closest pairs, up to a mean degree of 4.
"""

import networkx as nx
import numpy as np
import pandas as pd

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


def frames_for(graph, values):
    """The node table and the edge table."""
    nodes = pd.DataFrame(values).add_prefix("a").assign(id=range(len(values)))
    return nodes, pd.DataFrame(graph.edges, columns=["source", "target"])
