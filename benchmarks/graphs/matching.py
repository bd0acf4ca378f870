"""Matching alone: every four_area edge is inserted, then deleted, and each change searched."""

from collections import defaultdict

import networkx as nx
import numpy as np

from benchmarks.common import files_of, timed
from graphvigil.files.tables.events import graph_batches
from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.outliers.matching import Matcher
from graphvigil.scoring.patterns import plans
from graphvigil.scoring.patterns.templates import template_from
from graphvigil.stream.graph.live import LiveGraph, as_starting


def _same_search(edges, removals, size):
    """The product's search on NetworkX: the same plans and pruning, and the same index by node."""
    template = template_from(f"clique:{size}")
    degrees = plans.signatures(template)[:, -1].tolist()
    orders = [
        [
            (role, *([i for i in range(size) if mask >> i & 1] for mask in masks))
            for role, *masks, _ in plan
        ]
        for plan in plans.edge_plans(template, template.edges).tolist()
    ]
    graph, matches, by_node = nx.Graph(), set(), defaultdict(set)

    def extend(steps, chosen):
        if len(chosen) == size:
            yield frozenset(chosen)
            return
        role, linked, unlinked, above = steps[len(chosen)]
        first, *others = sorted((graph[chosen[i]] for i in linked), key=len)
        floor = max((chosen[i] for i in above), default=-1)
        for node in first:
            if (
                node > floor
                and all(node in other for other in others)
                and node not in chosen
                and graph.degree[node] >= degrees[role]
                and not any(graph.has_edge(node, chosen[i]) for i in unlinked)
            ):
                yield from extend(steps, (*chosen, node))

    def around(*pair):
        for steps in orders:
            if all(graph.degree[n] >= degrees[s[0]] for n, s in zip(pair, steps, strict=False)):
                yield from extend(steps, pair)

    for u, v in edges:
        graph.add_edge(u, v)
        for match in around(u, v):
            matches.add(match)
            for node in match:
                by_node[node].add(match)
    count = len(matches)
    for u, v in removals:
        for match in around(u, v):
            matches.remove(match)
            for node in match:
                by_node[node].remove(match)
        graph.remove_edge(u, v)
    return count, len(matches)


def _clique_search(edges, removals, size):
    """A sterner baseline: written for cliques alone, on set operations, and with no index."""
    graph, matches = nx.Graph(), set()

    def around(chosen, candidates):
        if len(chosen) == size:
            yield frozenset(chosen)
            return
        for node in candidates:
            rest = len(chosen) + 1 < size and {
                n for n in candidates if n > node and n in graph[node]
            }
            yield from around((*chosen, node), rest)

    for u, v in edges:
        graph.add_edge(u, v)
        matches.update(around((u, v), nx.common_neighbors(graph, u, v)))
    count = len(matches)
    for u, v in removals:
        matches.difference_update(around((u, v), nx.common_neighbors(graph, u, v)))
        graph.remove_edge(u, v)
    return count, len(matches)


def matching():
    live = LiveGraph()
    for batch in graph_batches(*files_of("four_area")):
        live.apply(live.number(as_starting(batch)))
    draw = np.random.default_rng(0)
    added, removed = (draw.permutation(live.edges.adjacency.edges()) for _ in range(2))
    changes = [np.c_[added, added[:, 0] * 0 + 1], np.c_[removed, removed[:, 0] * 0]]
    for size in (3, 4, 5):
        times = []
        for _ in range(5):
            graph, matcher = Adjacency(live.capacity), Matcher(template_from(f"clique:{size}"))
            counts = []
            with timed() as ours:
                for batch in changes:
                    matcher.follow(graph, batch)
                    counts.append(len(matcher.matches))
            times.append(ours.cpu)
        middle = np.median(times)
        print(f"{size}-cliques: {counts[0]:,} after inserting, {counts[1]} after deleting")
        print(f"  ours {middle:.3f} s")
        for name, search in (("the same search", _same_search), ("cliques only", _clique_search)):
            with timed() as theirs:
                assert list(search(added.tolist(), removed.tolist(), size)) == counts
            print(f"  NetworkX, {name}: {theirs.cpu:.1f} s, ratio {theirs.cpu / middle:.0f}")
