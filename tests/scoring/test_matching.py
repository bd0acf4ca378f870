import random
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.outliers.matching import Matcher, TooManyMatches
from graphvigil.scoring.patterns import plans
from graphvigil.scoring.patterns.conditions import Values
from graphvigil.scoring.patterns.templates import template_from
from tests.support.engines import linking
from tests.support.oracles import reference


def found_by(matcher):
    rows = matcher.matches.nodes[matcher.matches.slots].tolist()
    assert len(rows) == len(matcher.matches) == len(set(map(tuple, rows)))
    return set(map(frozenset, rows))


@given(seed=st.integers(0, 10**6), size=st.integers(2, 6))
def test_any_template_matches_as_networkx_does_while_edges_and_labels_change(seed, size):
    draw = random.Random(seed)
    shape = nx.Graph((node, draw.randrange(node)) for node in range(1, size))
    density = draw.random()
    shape.add_edges_from(p for p in combinations(range(size), 2) if draw.random() < density)
    edges = list(shape.edges)
    forbidden = [pair for pair in nx.non_edges(shape) if draw.random() < 0.3]
    wanted = {node: draw.choice("xy") for node in shape if seed % 2 and draw.random() < 0.5}
    shape.add_edges_from(forbidden, forbidden=True)
    nx.set_node_attributes(shape, wanted, "label")
    tests = {node: (lambda data, x=x: data.get("label") == x) for node, x in wanted.items()}

    template, graph = template_from(shape), nx.empty_graph(8)
    matcher, adjacency = Matcher(template), Adjacency(8)
    for round_ in range(5):
        nodes = np.array(draw.sample(range(8), 3))
        for node in nodes:
            graph.nodes[node]["label"] = draw.choice("xy")
        labels = Values.of(graph.nodes[node]["label"] for node in nodes)
        matcher.recast(adjacency, nodes, template.playable(lambda _: labels, len(nodes)))  # noqa: B023
        pairs = draw.sample(list(combinations(graph, 2)), 5 if round_ else 17)
        matcher.follow(adjacency, np.array([(*p, not graph.has_edge(*p)) for p in pairs], np.int32))
        for pair in pairs:
            (graph.remove_edge if graph.has_edge(*pair) else graph.add_edge)(*pair)
        assert found_by(matcher) == reference.matches(graph, edges, forbidden, tests)


def test_a_clique_is_searched_for_in_one_order_only():
    template = template_from("clique:5")
    (steps,) = plans.edge_plans(template, template.edges)
    assert steps[:, plans.ABOVE].tolist() == [0, 0, 0, 0b100, 0b1100]


def test_too_many_matches_stop_the_search_but_not_the_graph():
    edges, graph = [(0, leaf) for leaf in range(1, 3000)], Adjacency(3000)
    with pytest.raises(TooManyMatches, match="more than 1,000 matches"):
        Matcher(template_from("star:6"), 1000).follow(graph, linking(edges))
    assert list(map(tuple, graph.edges().tolist())) == edges


def test_exactly_the_limit_is_allowed():
    matcher = Matcher(template_from("a-b"), 64)
    matcher.follow(Adjacency(65), linking((0, leaf) for leaf in range(1, 65)))
    assert len(found_by(matcher)) == 64


def test_a_long_search_without_matches_can_be_abandoned():
    def pause():
        raise InterruptedError

    edges, graph = nx.complete_bipartite_graph(120, 120).edges, Adjacency(240)
    with pytest.raises(InterruptedError):
        Matcher(template_from("cycle:5")).follow(graph, linking(edges), pause)
    assert len(graph.edges()) < 1000
