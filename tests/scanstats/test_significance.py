from decimal import Decimal

import networkx as nx
import numpy as np
import pytest
from scipy import stats

import graphvigil
from graphvigil.scanstats.apdl.model import Model
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.search import Search
from graphvigil.scanstats.significance import p_value
from tests.support.oracles.scans import NULLS, Case, null_p_values


@pytest.mark.slow
@pytest.mark.parametrize("statistic", NULLS)
def test_p_values_are_uniform_without_a_cluster(statistic):
    values = null_p_values(statistic, 60, 19)
    assert stats.kstest(values - 0.025, "uniform").pvalue > 0.005


def test_a_p_value_is_never_zero():
    assert 0 < p_value(1e6, np.random.default_rng(0).gumbel(8, 1, 99)) < 1e-9


def test_a_proven_answer_borrows_no_p_value_from_a_weaker_search(monkeypatch):
    def only_the_first_node(self, statistic, marks):
        return self.value(statistic, np.array([0])), np.array([0], np.int32)

    monkeypatch.setattr(Search, "best", only_the_first_node)
    graph = Case(1, 30).as_graph()
    graph.nodes[0].update(count=5, baseline=3)
    weak, proven = (graphvigil.scan(graph, exact=e, top=1)["clusters"][0] for e in (False, True))
    assert proven["score"] > 5 * weak["score"]
    assert proven["p_value"] == weak["p_value"]


def test_a_large_cluster_borrows_no_p_value_from_the_polish_that_replicates_go_without():
    random, edges = np.random.default_rng(0), np.array(nx.grid_2d_graph(20, 20).edges) @ [20, 1]
    nodes = Nodes([""] * 400, map_from(edges, 400), random.poisson(2, 400) * 1.0, np.full(400, 2.0))
    scan = Model.named("poisson").scan(nodes, None)
    best = next(scan.clusters())
    assert 0.8 * best.score < best.tested < best.score
    scan.statistic.drawn = lambda _: scan.statistic
    assert scan.replicate(random) == best.tested


def test_values_on_another_scale_are_not_taken_for_a_cluster():
    graph = Case(1, 200).as_graph()
    for node in graph:
        graph.nodes[node]["value"] *= 50
    (best,) = graphvigil.scan(graph, statistic="elevated-mean", top=1)["clusters"]
    assert best["p_value"] > 0.05


def p_of(counts, baseline, model=None):
    graph = nx.empty_graph(len(counts))
    result = graphvigil.scan(graph, model, counts=dict(enumerate(counts)), baseline=baseline)
    return result["clusters"][0]["p_value"]


def test_a_negative_score_that_every_replicate_ties_is_not_significant():
    assert p_of([0] * 8, 1e-4, "set S\nconstrain(|S| >= 3)\nmaximize sum(S)\nInfer S") == 1


@pytest.mark.parametrize(("nodes", "baseline", "count"), [(1, 1, 7), (10, 0.001, 2), (20, 0.1, 6)])
def test_the_tail_is_near_the_exact_one_for_sparse_counts(nodes, baseline, count):
    exact = nodes * stats.poisson.sf(count - 1, baseline)
    assert exact / 20 < p_of([count] + [0] * (nodes - 1), baseline) < 20 * exact


@pytest.mark.parametrize("statistic", ["sum", "elevated-mean"])
def test_a_few_values_of_another_law_are_not_taken_for_a_cluster(statistic):
    graph, p_values = nx.path_graph(20), []
    for seed in range(20):
        nx.set_node_attributes(
            graph, dict(enumerate(np.random.default_rng(seed).exponential(size=20))), "value"
        )
        p_values += [graphvigil.scan(graph, statistic=statistic, top=1)["clusters"][0]["p_value"]]
    assert np.mean(np.array(p_values) <= 0.05) <= 0.2


def test_counts_from_a_database_are_numbers_too():
    assert p_of([1, Decimal(50), 2], 1) < 1e-6
