"""Slow, obvious twins of the fast paths, built on NetworkX and SciPy's HiGHS."""

import math
from itertools import combinations

import networkx as nx
import numpy as np
from scipy.optimize import linprog

from graphvigil.scoring.attributes import digest


def graph_after(events, ttl=math.inf, watermark=-math.inf):
    """The graph that `events` leave, by applying them in order of time."""
    graph = nx.Graph()
    for event in sorted(events, key=lambda event: event["time"]):
        op, pair = event["op"], (event.get("source"), event.get("target"))
        if op == "node":
            graph.add_node(event["id"], **event.get("attrs", {}))
            if "label" in event:
                graph.nodes[event["id"]]["label"] = event["label"]
        elif op == "remove_node":
            graph.remove_nodes_from([event["id"]])
        elif op == "edge" and pair[0] != pair[1]:
            graph.add_edge(*pair, time=event["time"])
        elif op == "remove_edge":
            graph.remove_edges_from([pair])
    graph.remove_edges_from(
        [(u, v) for u, v, t in graph.edges(data="time") if t + ttl <= watermark]
    )
    return graph


def matches(graph, edges, forbidden=(), tests=None):
    """Node sets onto which `edges` map. `tests` maps a template node to a test of node data."""
    pattern = nx.Graph(edges)
    nx.set_node_attributes(pattern, tests or {}, "test")
    matcher = nx.isomorphism.GraphMatcher(
        graph, pattern, node_match=lambda node, role: role.get("test", lambda _: True)(node)
    )
    found = set()
    for mapping in matcher.subgraph_monomorphisms_iter():
        image = {role: node for node, role in mapping.items()}
        if not any(graph.has_edge(image[a], image[b]) for a, b in forbidden):
            found.add(frozenset(mapping))
    return found


def neighbourhood(graph, match, attributes, limit=math.inf):
    def complete(nodes):
        return [n for n in nodes if all(graph.nodes[n].get(a) is not None for a in attributes)]

    around = complete({other for node in match for other in graph[node]} - set(match))
    ordered = complete(match) + sorted(around, key=digest)
    return ordered[:limit] if limit < math.inf else ordered


def pair_differences(graph, nodes, attributes):
    """The x of the linked pairs, and of the unlinked."""

    def difference(a, b):
        return float(a != b) if isinstance(a, str) else abs(a - b)

    sides = [], []
    for u, v in combinations(nodes, 2):
        x = [difference(graph.nodes[u][name], graph.nodes[v][name]) for name in attributes]
        sides[not graph.has_edge(u, v)].append(x)
    return [np.array(side).reshape(-1, len(attributes)) for side in sides]


def margin_score(linked, unlinked, c=100.0):
    """The LP as printed, over w, H, L and a slack for each pair; then the least H - L it allows."""
    if not len(linked) or not len(unlinked):
        return 0.0
    size, pairs = linked.shape[1], len(linked) + len(unlinked)
    k = min(pairs / c, len(linked) / 2, len(unlinked) / 2) * (1 + 1e-6)
    rows = np.block(
        [
            [linked, np.tile([-1, 0], (len(linked), 1))],
            [-unlinked, np.tile([0, 1], (len(unlinked), 1))],
        ]
    )
    result = linprog(
        # Scaled up, so that the 1e-6 that breaks ties is well above the solver's tolerance.
        1e4 * np.r_[np.zeros(size), 1, -1, np.full(pairs, 1 / k)],
        np.hstack([rows, -np.eye(pairs)]),
        np.zeros(pairs),
        [np.r_[np.ones(size), np.zeros(2 + pairs)]],
        [1],
        [(0, None)] * size + [(None, None)] * 2 + [(0, None)] * pairs,
        method="highs-ds",
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9},
    )
    return result.x[size] - result.x[size + 1]


def scores(graph, found, attributes, c=100.0, limit=math.inf):
    solved, result = {}, {}
    for match in found:
        nodes = frozenset(neighbourhood(graph, match, attributes, limit))
        if nodes not in solved:
            solved[nodes] = margin_score(*pair_differences(graph, nodes, attributes), c)
        result[match] = solved[nodes]
    return result


def connected_sets(graph, limit):
    level = {frozenset([node]) for node in graph}
    for size in range(1, limit + 1):
        yield from level
        if size < limit:
            level = {s | {v} for s in level for u in s for v in graph[u] if v not in s}
