import networkx as nx
import numpy as np
import pytest
from scipy import stats

from scanstats.arrays import map_from
from scanstats.baselines import Baselines
from scanstats.clusters import Scan
from scanstats.significance import p_value
from scoring.solving import quietly
from tests.support import reference

both = pytest.mark.parametrize("statistic", ["poisson", "kulldorff"])


def scan_of(graph, counts, baselines, *settings):
    edges = np.array(graph.edges, int).reshape(-1, 2)
    arrays = np.array(counts, float), np.array(baselines, float)
    return Scan(map_from(edges, len(graph)), *arrays, *settings)


@both
def test_the_search_is_close_to_brute_force_and_its_clusters_are_sound(statistic):
    shares = []
    for seed in range(120):
        random, limit = np.random.default_rng(seed), 1 + seed % 6
        graph = nx.random_geometric_graph(16, 0.33, seed=seed)
        baselines = random.uniform(0.3, 6, 16)
        counts = random.poisson(baselines * random.gamma(3, 0.4, 16))
        clusters = list(scan_of(graph, counts, baselines, statistic, limit).clusters())
        for cluster in clusters:
            assert len(cluster.nodes) <= limit
            assert nx.is_connected(graph.subgraph(cluster.nodes))
            expected = reference.scan_score(statistic, counts, baselines, cluster.nodes)
            assert cluster.score == pytest.approx(expected)
        nodes = np.concatenate([cluster.nodes for cluster in clusters])
        assert len(set(nodes)) == len(nodes)
        sets = reference.connected_sets(graph, limit)
        best = max(reference.scan_score(statistic, counts, baselines, s) for s in sets)
        shares.append(clusters[0].score / best)
    assert np.mean(shares) > 0.99


def test_a_quiet_node_is_crossed_to_join_two_hot_ones():
    best = next(
        scan_of(nx.path_graph(5), [2, 9, 0, 9, 2], [1.5, 1, 1, 1, 1.5], "poisson", 3).clusters()
    )
    assert best.nodes.tolist() == [1, 2, 3]


@both
def test_zero_counts_zero_baselines_and_corrections(statistic):
    graph = nx.empty_graph(3)
    assert not list(scan_of(graph, [0, 0, 0], [1, 1, 1], statistic).clusters())
    found = next(scan_of(graph, [5, -4, 1], [0, 0.5, 2], statistic).clusters())
    assert found.score == pytest.approx(
        reference.scan_score(statistic, [5, 0, 1], [0.5, 0.5, 2], [0])
    )


@both
def test_p_values_are_uniform_without_a_cluster(statistic):
    random = np.random.default_rng(1)
    graph, baselines = nx.random_geometric_graph(20, 0.3, seed=1), random.uniform(5, 20, 20)
    values = []
    for seed in range(150):
        scan = scan_of(graph, random.poisson(baselines), baselines, statistic, 4)
        best = next(scan.clusters()).score
        values.append(p_value(best, scan.null_scores(best, 39, seed, quietly)))
    assert stats.kstest(values, "uniform").pvalue > 0.01


def test_a_p_value_is_never_zero():
    assert 0 < p_value(1e6, np.random.default_rng(0).gumbel(8, 1, 99)) < 1e-9


def test_a_late_count_leaves_the_baseline_as_a_timely_one_would():
    timely, late = Baselines(), Baselines()
    for period in range(6):
        timely.learn(period, {"a": 10 + 7 * (period == 2)})
        late.learn(period, {"a": 10})
    late.revise(2, "a", 7)
    late.revise(-1, "a", 99)
    assert late.expected(["a", "new"]) == pytest.approx(timely.expected(["a", "new"]))
    assert late.expected(["a", "new"])[1] > 0
