import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.certificate import is_optimal
from graphvigil.scoring.margin import Glop
from graphvigil.scoring.pairs import budget, merged_pairs
from tests.scoring.test_matching import linking
from tests.support import reference


@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([1, 2, 3, 6, 40]),
    grid=st.sampled_from([1, 3, 10**6]),
    c=st.sampled_from([100.0, 10.0, 4.0, 1.0]),
)
def test_the_reduced_lp_and_the_certificate_agree_with_the_printed_lp(seed, size, grid, c):
    random = np.random.default_rng(seed)
    graph = nx.gnp_random_graph(int(random.integers(4, 26)), random.uniform(0.1, 0.7), seed)
    graph.add_edge(0, 1)
    graph.remove_edges_from([(2, 3)])
    values = random.integers(0, grid + 1, (len(graph), size)) / grid
    for node in graph:
        graph.nodes[node].update(enumerate(values[node]))
    expected = reference.margin_score(*reference.pair_differences(graph, graph, range(size)), c)

    adjacency, nodes = Adjacency(len(graph)), np.arange(len(graph), dtype=np.int32)
    adjacency.apply(linking(graph.edges))
    pairs, split, *sizes = merged_pairs(
        adjacency.rows, adjacency.pool, values, nodes, nodes * 0 - 1
    )
    problem, levels = (values, pairs, split, budget(*sizes, c)), np.zeros(2)
    for guess in (*np.eye(size)[:6], random.dirichlet(np.ones(size))):
        if is_optimal(*problem, guess, levels):
            assert levels.sum() == pytest.approx(expected, abs=1e-7)
        Glop().solve(*problem, guess, levels)
        assert levels.sum() == pytest.approx(expected, abs=1e-7)
        assert guess.sum() == pytest.approx(1)
    if size <= 3:
        assert is_optimal(*problem, guess, levels)
