from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from graphvigil.scanstats.surveillance.control import Control
from graphvigil.scanstats.surveillance.detection.candidates import best_sets, group_of
from graphvigil.scanstats.surveillance.detection.windows import layout_of

SIZES = np.array([1, 2, 4])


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
        layout = layout_of(Control(), np.array(graph.edges), 12, None, 15)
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
    for centre, disc in enumerate(layout_of(Control(), np.array(graph.edges), 49, None, 13).discs):
        hops = nx.single_source_shortest_path_length(graph, centre)
        assert [hops[node] for node in disc] == sorted(hops.values())[:13]


def test_a_disc_is_found_though_no_node_of_it_stands_out():
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(7, 7))
    layout, counts = layout_of(Control(), np.array(graph.edges), 49, None, 13), np.full(49, 10.0)
    counts[layout.discs[24]] += 3
    best = best_sets(layout, counts, np.full(49, 10.0), 0.0, counts < 0, np.array([1, 13]), 40)
    assert set(best.sets[2]) == set(layout.discs[24])


def test_a_hub_joins_many_warm_neighbours_but_not_two_hot_ones():
    layout = layout_of(Control(), np.array(nx.star_graph(40).edges), 41, "auto", 15)
    means, nobody = np.full(41, 50.0), np.zeros(41, bool)
    warm, hot = means + 30 * (np.arange(41) > 28), means + 1e6 * (np.arange(41) > 38)
    value, nodes = group_of(layout.whole, layout.hubs[0], warm, means, nobody)
    assert (value > 25, sorted(nodes)) == (True, list(range(29, 41)))
    assert group_of(layout.whole, layout.hubs[0], hot, means, nobody)[0] == 0
