"""Exact scores and bounds of one neighbourhood, against the LP as printed in HiGHS."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.outliers.lp import margin
from graphvigil.scoring.outliers.lp.bounds import TERMS, bound, descend
from graphvigil.scoring.outliers.lp.certificate import is_optimal
from graphvigil.scoring.outliers.lp.levels import budget, excesses, level
from graphvigil.scoring.outliers.lp.margin import Glop, solving
from graphvigil.scoring.outliers.lp.pairs import classes_of, completed, linked_pairs, shortlist
from tests.support.engines import linking
from tests.support.oracles import reference


def neighbourhood(random, nodes, size, grid):
    """A random graph's classes, and the differences of its linked and its unlinked pairs."""
    graph = nx.gnp_random_graph(nodes, random.uniform(0.05, 0.7), int(random.integers(10**6)))
    graph.add_edge(0, 1)
    graph.remove_edges_from([(2, 3)])
    values = random.integers(0, grid + 1, (nodes, size)) / grid
    categories = random.random(size) < 0.2
    values[:, categories] = random.choice([7, 8, 2**51, 2**51 + 1], (nodes, categories.sum()))
    for node in graph:
        graph.nodes[node].update(
            (d, str(v) if categories[d] else v) for d, v in enumerate(values[node])
        )
    adjacency, members = Adjacency(nodes), np.arange(nodes, dtype=np.int32)
    adjacency.apply(linking(graph.edges))
    classes = classes_of(adjacency.rows, adjacency.pool, values, members, members * 0 - 1)
    return classes, reference.pair_differences(graph, graph, range(size))


def listed_for(classes, weights, k):
    return completed(classes, shortlist(classes, linked_pairs(classes), weights, k), weights, k)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    nodes=st.sampled_from([4, 9, 25, 50]),
    size=st.sampled_from([1, 2, 3, 6, 40]),
    grid=st.sampled_from([1, 3, 10**6]),
    c=st.sampled_from([100.0, 10.0, 4.0, 1.0]),
)
def test_solutions_certificates_and_bounds_agree_with_the_printed_lp(seed, nodes, size, grid, c):
    random = np.random.default_rng(seed)
    classes, sides = neighbourhood(random, nodes, size, grid)
    expected, k = reference.margin_score(*sides, c), budget(*map(len, sides), c)
    levels, terms = np.zeros(2), np.zeros(TERMS)
    assert (classes.linked, classes.unlinked) == tuple(map(len, sides))
    for guess in (*np.eye(size)[:3], random.dirichlet(np.ones(size))):
        short = listed_for(classes, guess, k)
        for pairs in (short.pairs, linked_pairs(classes)):
            assert bound(pairs, k, guess, expected + 1e-3, levels, terms) >= expected
        if is_optimal(short.pairs, k, guess, levels):
            assert levels.sum() == pytest.approx(expected, abs=1e-7)
        Glop().serve([solving(classes, short, k, guess, levels)])
        assert levels.sum() == pytest.approx(expected, abs=1e-7)
        assert guess.sum() == pytest.approx(1)
    pairs = listed_for(classes, guess, k).pairs
    assert bound(pairs, k, guess, expected + 1e-3, levels, terms) >= expected
    assert size > 3 or is_optimal(pairs, k, guess, levels)


@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), size=st.sampled_from([1, 2, 5]), grid=st.sampled_from([9, 999]))
def test_a_shortlist_is_completed_for_any_other_weights(seed, size, grid):
    random = np.random.default_rng(seed)
    classes, (_, unlinked) = neighbourhood(random, 90, size, grid)
    short = shortlist(classes, linked_pairs(classes), random.dirichlet(np.ones(size)), 20.5)
    for weights in random.dirichlet(np.full(size, 0.5), 3):
        x, mass, split = (short := completed(classes, short, weights, 20.5)).pairs
        found = np.repeat(-excesses(x, weights)[split:], mass[split:].astype(int))
        assert np.sort(found)[:21] == pytest.approx(np.sort(unlinked @ weights)[:21], abs=1e-10)


@given(seed=st.integers(0, 10**6), count=st.integers(1, 400), grid=st.sampled_from([2, 10**6]))
def test_a_level_is_the_kth_largest_by_mass(seed, count, grid):
    random = np.random.default_rng(seed)
    excess, mass = (random.integers(-grid, grid, count) / grid) ** 9, random.integers(1, 4, count)
    k = random.uniform(0, mass.sum())
    assert level(excess, mass * 1.0, k) == np.sort(np.repeat(excess, mass))[-int(np.ceil(k))]


def test_a_large_neighbourhood_is_bounded_closely_without_a_solve():
    classes, sides = neighbourhood(np.random.default_rng(3), 120, 2, 10**6)
    k, weights, levels = budget(*map(len, sides), 100.0), np.full(2, 0.5), np.zeros(2)
    best = weights.copy()
    Glop().serve([solving(classes, listed_for(classes, best, k), k, best, levels)])
    score = levels.sum()
    descend(listed_for(classes, weights, k).pairs, k, weights, 12, -np.inf)
    pairs = listed_for(classes, weights, k).pairs
    assert score <= bound(pairs, k, weights, score + 0.06, levels, np.zeros(TERMS)) < score + 0.06


@pytest.mark.parametrize("first", ["", "use_preprocessing: false max_number_of_iterations: 0"])
def test_lps_of_any_sizes_are_solved_together_or_else_each_alone(first, monkeypatch):
    if first:
        monkeypatch.setattr(margin, "_SETTINGS", (first, *margin._SETTINGS))
    random, askers, expected, levels = np.random.default_rng(0), [], [], np.zeros((6, 2))
    for i, own in enumerate(levels):
        classes, sides = neighbourhood(random, 9 + 5 * i, 2 + i % 3, 10**6)
        k, guess = budget(*map(len, sides), 10.0), random.dirichlet(np.ones(2 + i % 3))
        askers.append(solving(classes, listed_for(classes, guess, k), k, guess, own))
        expected.append(reference.margin_score(*sides, 10.0))
    Glop().serve(askers)
    assert levels.sum(axis=1) == pytest.approx(expected, abs=1e-7)
