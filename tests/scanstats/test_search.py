import json
import os

import networkx as nx
import numpy as np
import pytest

import graphvigil
from graphvigil.scanstats import exact
from tests.support.oracles.scans import Case, Problem, problems, program
from tests.support.programs.broker import ROOT
from tests.support.running import cli

COUNT = int(os.environ.get("EXAMPLES", "105"))


def first(graph, **options):
    return graphvigil.scan(graph, replicates=0, **options)["clusters"][0]


def check_exact(problem):
    best, found = problem.best(), problem.found(exact=True)
    if found is None:
        assert best is None or best <= 1e-9, problem.text
        return None
    assert found["score"] == pytest.approx(best, rel=1e-5, abs=1e-5), problem.text
    assert found["optimal"]
    return best


@pytest.mark.slow
def test_exact_equals_brute_force_and_the_default_is_close():
    shares = []
    for problem in problems(COUNT, 10, 4):
        if (best := check_exact(problem) or 0) > 0:
            shares.append(problem.found()["score"] / best)
    assert np.mean(shares) > 0.99


@pytest.mark.slow
def test_the_integer_programme_equals_brute_force(monkeypatch):
    monkeypatch.setattr(exact, "BRANCHING", 0)
    for problem in problems(COUNT // 3, 9, 4, first_seed=500):
        check_exact(problem)


@pytest.mark.slow
def test_the_default_is_close_on_200_nodes():
    shares = []
    for problem in problems(COUNT // 2, 200, 8):
        if problem.connected and (best := problem.found(exact=True)) and best["score"] > 0:
            shares.append(problem.found()["score"] / best["score"])
    assert np.mean(shares) > 0.99


@pytest.mark.parametrize("constraint", ["none", "contains", "at most", "share"])
def test_large_sets_are_close_to_the_proven_optimum(constraint):
    problem = Problem(Case(4, 60), "poisson", constraint, most=60)
    best = problem.found(exact=True)
    assert best["optimal"]
    assert problem.found()["score"] > 0.97 * best["score"]


def test_a_proof_that_runs_out_of_time_gives_a_true_gap():
    problem = Problem(Case(1, 200), "kulldorff", "none", most=12)
    hurried, proven = problem.found(exact=True, time_limit="0.001ms"), problem.found(exact=True)
    assert not hurried["optimal"]
    assert hurried["score"] <= proven["score"] + 1e-9 < hurried["score"] + hurried["gap"] < 1e3


def test_the_command_prints_a_proof_that_was_cut_short():
    tables = [f"--{name}={ROOT}/configs/ny_leukemia/{name}.csv" for name in ("edges", "counts")]
    options = "--exact", "--time-limit=0.001ms", "--replicates=0", "--top=1", "--format=json"
    (cluster,) = json.loads(cli("scan", *tables, *options).stdout)["clusters"]
    assert cluster["optimal"] is False
    assert cluster["gap"] > 0


def test_a_quiet_node_is_crossed_to_join_two_hot_ones():
    counts = dict(enumerate([2, 9, 0, 9, 2]))
    assert first(nx.path_graph(5), counts=counts, baseline=1, max_size=3)["nodes"] == list("123")


def test_clusters_do_not_overlap():
    clusters = graphvigil.scan(Case(1, 200).as_graph(), replicates=0, top=50)["clusters"]
    nodes = [node for cluster in clusters for node in cluster["nodes"]]
    assert len(set(nodes)) == len(nodes) > 50


@pytest.mark.parametrize("statistic", ["poisson", "kulldorff", "elevated-mean", "berk-jones"])
def test_islands_zero_counts_zero_baselines_and_corrections(statistic):
    def graph(counts, baselines):
        islands = nx.empty_graph(3)
        for node in islands:
            islands.nodes[node].update(count=counts[node], baseline=baselines[node])
        return islands

    assert not graphvigil.scan(graph([0, 0, 0], [1, 0, 1]), statistic=statistic)["clusters"]
    found = first(graph([5, -4, 1], [0, 0.5, 2]), statistic=statistic, exact=True)
    assert found == first(graph([5, 0, 1], [0.5, 0.5, 2]), statistic=statistic, exact=True)


@pytest.mark.parametrize(
    "rules",
    [
        ["{0, 9} ⊆ S", "|S| < 10"],
        ["{0, 9} ⊆ S", "5 ∉ S"],
        ["3 in S", "3 not in S"],
        ["|S| > 3", "|S| < 4"],
        ["|S ∩ {0, 9}| == 2", "radius(S) ≤ 4"],
    ],
)
def test_constraints_that_cannot_be_met_are_reported(rules):
    text = program("maximize poisson(S)", *(f"constrain({r})" for r in [*rules, "S is connected"]))
    with pytest.raises(graphvigil.InputError, match="cannot be met"):
        graphvigil.scan(nx.path_graph(10), text, counts={1: 5})
