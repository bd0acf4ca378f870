import math
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from graphvigil.scanstats.surveillance.control import Control
from graphvigil.scanstats.surveillance.detection.candidates import best_sets, group_of
from graphvigil.scanstats.surveillance.detection.layout import edge_keys, layout_of, union

SIZES = np.array([1, 2, 4])


def laid_out(graph, hubs, limit):
    pairs = np.array(graph.edges, int).reshape(-1, 2)
    return layout_of(Control(), edge_keys(pairs), len(graph), hubs, limit)


def score(counts, means, nodes, relative=False):
    c, m, total = counts[nodes].sum(), means[nodes].sum(), counts.sum()
    if c <= m:
        return 0.0
    return c * np.log(c / m) + (
        (total - c) * np.log((total - c) / (total - m)) if relative else m - c
    )


@pytest.mark.parametrize("relative", [False, True])
def test_each_size_gets_the_best_connected_set(relative):
    exact = 0
    for seed in range(20):
        random, graph = np.random.default_rng(seed), nx.gnm_random_graph(12, 18, seed)
        means, banned = random.uniform(0.5, 4, 12), np.arange(12) == seed % 12
        counts = random.poisson(1.5 * means).astype(float)
        means *= counts.sum() / means.sum() if relative else 1
        layout = laid_out(graph, None, 15)
        best = best_sets(layout, counts, means, counts.sum() * relative, banned, SIZES, 40)
        for size, value, found in zip(SIZES, best.values, best.sets, strict=False):
            nodes, free = found[found >= 0], np.flatnonzero(~banned)
            assert len(nodes) <= size
            assert not banned[nodes].any()
            assert nx.is_connected(graph.subgraph(nodes))
            assert value == pytest.approx(score(counts, means, nodes, relative))
            sets = (list(s) for k in range(size) for s in combinations(free, k + 1))
            connected = (s for s in sets if nx.is_connected(graph.subgraph(s)))
            most = max(score(counts, means, s, relative) for s in connected)
            assert 0.8 * most <= value <= most + 1e-9
            exact += value > most - 1e-9
    assert exact >= 57


def test_a_disc_is_the_nodes_that_are_fewest_hops_away():
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(7, 7))
    for centre, disc in enumerate(laid_out(graph, None, 13).discs):
        hops = nx.single_source_shortest_path_length(graph, centre)
        assert [hops[node] for node in disc] == sorted(hops.values())[:13]


def test_a_disc_is_found_though_no_node_of_it_stands_out():
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(7, 7))
    layout, counts = (
        laid_out(graph, None, 13),
        np.full(49, 10.0),
    )
    counts[layout.discs[24]] += 3
    best = best_sets(layout, counts, np.full(49, 10.0), 0.0, counts < 0, np.array([1, 13]), 40)
    assert set(best.sets[2]) == set(layout.discs[24])


def test_a_hub_joins_many_warm_neighbours_but_not_two_hot_ones():
    layout = laid_out(nx.star_graph(40), "auto", 15)
    means, nobody = np.full(41, 50.0), np.zeros(41, bool)
    warm, hot = means + 30 * (np.arange(41) > 28), means + 1e6 * (np.arange(41) > 38)
    value, nodes = group_of(layout.whole, layout.hubs[0], warm, means, nobody)
    assert (value > 25, sorted(nodes)) == (True, list(range(29, 41)))
    assert group_of(layout.whole, layout.hubs[0], hot, means, nobody)[0] == 0


def hubbed(random):
    """A graph with isolated nodes, small components and a few nodes of high degree."""
    graph = nx.gnm_random_graph(nodes := int(random.integers(1, 90)), nodes // 2, random)
    for hub in random.integers(nodes, size=random.integers(5)).tolist():
        near = np.flatnonzero(random.random(nodes) < random.random()).tolist()
        graph.add_edges_from((hub, node) for node in near if node != hub)
    return graph


@pytest.mark.parametrize("hubs", ["auto", 3, None])
def test_a_layout_has_the_hubs_links_and_discs_that_networkx_gives(hubs):
    for seed in range(60):
        graph = hubbed(np.random.default_rng(seed))
        layout, (least, times) = laid_out(graph, hubs, 9), Control().hub_degree
        usual = max(least, times * np.median([d for _, d in graph.degree if d] or [0]))
        most = {"auto": usual, None: np.inf}.get(hubs, hubs)
        assert layout.hubs.tolist() == [node for node, degree in graph.degree if degree > most]
        links = nx.restricted_view(graph, [], graph.edges(layout.hubs.tolist()))
        for own, known in ((layout.whole, graph), (layout.links, links)):
            assert [own.beside(n).tolist() for n in graph] == [sorted(known[n]) for n in graph]
        hops = dict(nx.all_pairs_shortest_path_length(links))
        discs = {d[0]: [hops[d[0]][node] for node in d[d >= 0]] for d in layout.discs}
        assert discs == {n: sorted(own.values())[:9] for n, own in hops.items() if len(own) > 4}


def slow_group(near, counts, means):
    """The score of a hub's best group, straight from its definition."""
    capped = np.minimum(counts, means + 3 * np.sqrt(means) + 1.5)
    high = [node for node in near if counts[node] > means[node]]
    high.sort(key=lambda node: (means[node] - capped[node]) / np.sqrt(means[node]))
    sizes = range(3, len(high) + 1)
    some = [score(capped, means, high[:k]) - math.log(math.comb(len(near), k)) for k in sizes]
    return max(0, score(capped, means, near), *some) if some else 0


@pytest.mark.parametrize("relative", [False, True])
def test_no_hub_that_the_search_passes_over_has_a_better_group(relative):
    groups = 0
    for seed in range(150):
        graph = hubbed(random := np.random.default_rng(seed))
        means = random.lognormal(random.uniform(-3, 3), 1, len(graph))
        counts = random.poisson(means * random.choice([1, 1, 1.5, 8], len(graph))).astype(float)
        means *= counts.sum() / means.sum() if relative and counts.any() else 1
        layout, banned = laid_out(graph, 3, 15), random.random(len(graph)) < 0.1
        near = ([node for node in graph[hub] if not banned[node]] for hub in layout.hubs)
        most = max((slow_group(own, counts, means) for own in near), default=0)
        best = best_sets(layout, counts, means, counts.sum() * relative, banned, SIZES, 40)
        assert best.values[-1] == pytest.approx(most)
        groups += most > 0
    assert groups > 50


def test_the_union_of_edge_keys_is_that_of_numpy():
    random = np.random.default_rng(0)
    for sizes in random.integers(12, size=(50, 2)):
        one, other = (edge_keys(random.integers(-1, 5, size=(size, 2))) for size in sizes)
        assert union(one, other).tolist() == np.union1d(one, other).tolist()
