"""What the scorer knows stays true while edges come and go."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil.scoring.adjacency import Adjacency
from graphvigil.scoring.outliers.lp import solving
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph
from graphvigil.scoring.outliers.lp.solving import Solver
from graphvigil.scoring.outliers.matches import BOUNDED, DIRTY, SCORED
from graphvigil.scoring.outliers.scorer import PIECE, Scorer
from graphvigil.scoring.patterns.templates import template_from

SOLVER = Solver(1)


def follow(scorer, graph, changes, work=np.inf):
    """Returns how many pieces that took."""
    edges, pieces = np.array(changes, np.int32).reshape(-1, 3), 0
    while len(edges):
        some, edges = np.split(edges, [scorer.relink(graph, edges, work)])
        scorer.matcher.follow(graph.adjacency, some)
        scorer.admit()
        pieces += 1
    return pieces


def empty_graph(random, nodes, grid=1000):
    values = random.integers(0, grid + 1, (nodes, 2)) / grid
    return Graph(Adjacency(nodes), values, random.random(nodes) < 0.95, random.permutation(nodes))


@pytest.mark.slow
@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    template=st.sampled_from(["triangle", "a-b", "path:3"]),
    c=st.sampled_from([100, 12, 4]),
    limit=st.sampled_from([10, 14, 500]),
    grid=st.sampled_from([3, 1000]),
)
def test_adjusted_bounds_and_standing_scores_stay_true(seed, template, c, limit, grid):
    random = np.random.default_rng(seed)
    graph, pairs = empty_graph(random, 26, grid), list(combinations(range(26), 2))
    present = {p for p in pairs if random.random() < (0.6 if p[0] < 2 else 0.1)}
    scorer = Scorer(template_from(template), c, limit, solver=SOLVER)
    follow(scorer, graph, [(*pair, 1) for pair in present])
    for _ in range(8):
        dirty = np.flatnonzero(scorer.matches.status == DIRTY)
        scorer.settle(graph, dirty, random.uniform(0.1, 0.7, len(dirty)))
        if random.random() < 0.2:
            moved = random.integers(26, size=2).astype(np.int32)
            graph.values[moved], graph.complete[moved] = random.random(2), random.random(2) < 0.8
            scorer.revalue(graph, moved)
        gone = {sorted(present)[i] for i in random.integers(len(present), size=random.integers(4))}
        new = {pairs[i] for i in random.integers(random.choice([50, len(pairs)]), size=3)} - present
        present = present - gone | new
        follow(scorer, graph, [(*p, 0) for p in gone] + [(*p, 1) for p in new])

        fresh = Scorer(template_from(template), c, limit, solver=SOLVER)
        again = Graph(Adjacency(26), graph.values, graph.complete, graph.ranks)
        follow(fresh, again, [(*pair, 1) for pair in present])
        fresh.score(again)
        for status in (SCORED, BOUNDED):
            slots = np.flatnonzero(scorer.matches.status == status)
            twins = fresh.matches.slots_of(scorer.matches.nodes[slots])
            for column in ("sizes", "cutoffs"):
                ours, true = getattr(scorer.known, column), getattr(fresh.known, column)
                assert (ours[slots] == true[twins]).all()
            if status == SCORED:
                assert scorer.scores[slots] == pytest.approx(fresh.scores[twins], abs=1e-7)
            assert (scorer.scores[slots] >= fresh.scores[twins] - 1e-9).all()


def test_an_edge_at_a_hub_adjusts_its_bounds_and_solves_nothing():
    random, links = np.random.default_rng(0), nx.barabasi_albert_graph(400, 4, seed=0)
    graph, scorer = empty_graph(random, 400), Scorer(template_from("triangle"), solver=SOLVER)
    follow(scorer, graph, [(*pair, 1) for pair in links.edges])
    work = scorer.settle(graph, scorer.matches.slots, 0.9)
    bounded, hub = scorer.matches.status == BOUNDED, max(links, key=links.degree)
    assert (work.solved, bounded.sum()) == (0, len(scorer.matches))
    follow(scorer, graph, [(hub, min(nx.non_neighbors(links, hub)), 1)])
    assert (scorer.matches.status[: len(bounded)][bounded] == BOUNDED).all()


@pytest.mark.slow
def test_a_star_is_matched_and_scored_in_many_pieces():
    graph = empty_graph(np.random.default_rng(0), 20_001)
    scorer = Scorer(template_from("triangle"), solver=SOLVER)
    edges = [(0, n, 1) for n in range(1, 20_001)] + [(n, n + 1, 1) for n in range(1, 20_000)]
    assert follow(scorer, graph, edges, PIECE / 10) > 5
    assert len(scorer.matches) == 19_999
    assert 100 < scorer.piece(graph, scorer.matches.slots) < 1000


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "attributes", "grid"), [(0, 2, 1000), (1, 4, 3), (2, 6, 1000)])
def test_lps_score_the_same_alone_together_and_in_parcels(seed, attributes, grid, monkeypatch):
    monkeypatch.setattr(solving, "_PARCELS", 3)
    random, edges = np.random.default_rng(seed), nx.powerlaw_cluster_graph(200, 3, 0.7, seed).edges
    graph = empty_graph(random, 200)
    graph.values = random.integers(0, grid + 1, (200, attributes)) / grid
    scorer = Scorer(template_from("triangle"), 20, 40, solver=SOLVER)
    follow(scorer, graph, [(*edge, 1) for edge in edges])
    slots = scorer.matches.slots
    together, sent, alone = (scorer.twin(slots) for _ in range(3))
    with ThreadPoolExecutor(2) as cluster:
        sent.solver = Solver(1, cluster)
        work = together.score(graph)
        assert sent.score(graph) == work
    assert work.dirtied > 200
    assert work.solved > 32
    for ours, theirs in zip(sent.known, together.known, strict=True):
        assert (ours == theirs).all()
    for slot in range(len(slots)):
        alone.settle(graph, np.array([slot]), solving.EXACTLY)
    assert together.scores == pytest.approx(alone.scores, abs=1e-9)
