"""The shortcuts of greedy growth, each held to the plain way of doing the same."""

import networkx as nx
import numpy as np
import pytest

from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.intervals import accumulated
from graphvigil.scanstats.scores import height
from graphvigil.scanstats.search.screening import best_seeds, screen
from graphvigil.scanstats.search.seeded import promises
from graphvigil.scanstats.search.task import Task, workspace
from graphvigil.scanstats.space import BANNED, no_terms, open_space
from graphvigil.scanstats.statistics import likelihood
from graphvigil.scanstats.statistics.likelihood import CountRatio

NODES, MOST = 40, 9


def case(seed):
    """A graph with Poisson counts, from sparse to large, scanned for an excess or a deficit."""
    random, graph = np.random.default_rng(seed), nx.gnm_random_graph(NODES, 80, seed)
    means = random.lognormal(random.uniform(-1, 4), 1, NODES)
    counts = random.poisson(means * random.lognormal(0, seed % 3 / 2, NODES)).astype(float)
    effects = (0.0, np.inf) if seed % 5 else (-np.inf, 0.0)
    counts += seed % 5 == 0  # as a deficit's slope at a count of 0 is infinite
    statistic = CountRatio(likelihood.Test("Poisson", bool(seed % 2), *effects), counts, means)
    terms = no_terms(NODES)._replace(prior=random.normal(0, 0.3, NODES) * (seed % 7 == 0))
    space = open_space(map_from(np.array(graph.edges), NODES), MOST)
    marks = np.where(random.random(NODES) < 0.1, BANNED, 0).astype(np.int8)
    return graph, Task(statistic.score, statistic.guides()[0], space, terms), marks


def grown_plainly(graph, task, marks, start):
    """The best value that growth reaches when every step that it may take is scored in full."""
    (curve, a, b, _), prior = task.guide, task.terms.prior

    def score(nodes):
        return height(curve, a[nodes].sum(), b[nodes].sum())

    nodes, best = [start], -np.inf
    while True:
        best = max(best, max(0, score(nodes)) + prior[nodes].sum())
        frontier = {v for v in nx.node_boundary(graph, nodes) if not marks[v]}
        if len(nodes) == MOST or not frontier:
            return best
        x, y, tiny = a[nodes].sum(), b[nodes].sum(), 1e-6 * b[nodes].sum()
        offers = prior + a * (height(curve, x + tiny, y) - height(curve, x - tiny, y)) / (2 * tiny)
        offers += b * (height(curve, x, y + tiny) - height(curve, x, y - tiny)) / (2 * tiny)
        steps = [[v] for v in frontier]
        for v in frontier if len(nodes) + 2 <= MOST else ():
            beyond = [w for w in graph[v] if not marks[w] and w not in {*frontier, *nodes}]
            if beyond and offers[beyond].max() > 0:
                steps.append([v, max(beyond, key=offers.__getitem__)])
        nodes += max(
            steps, key=lambda s: (score(nodes + s) - score(nodes) + prior[s].sum()) / len(s)
        )


@pytest.mark.slow
def test_growth_takes_the_steps_that_scoring_all_of_them_would():
    for seed in range(150):
        graph, task, marks = case(seed)
        plainly = grown_plainly(graph, task, marks, int(promises(task, marks).argmax()))
        a, b, work = *(accumulated(x[None]) for x in task.guide[1:3]), workspace(marks, 0, 0)
        (value,) = screen(task, work, a, b, np.empty((0, 0)), np.array([[0, 1]]), 1)
        assert value == pytest.approx(plainly), seed
        assert (work.marks == marks).all()


@pytest.mark.slow
def test_the_best_seeds_are_those_of_rating_every_node():
    for seed in range(150):
        _, task, marks = case(seed)
        worth, count = promises(task, marks), (1, 6, NODES)[seed % 3]
        order = np.argsort(-worth, kind="stable")[: min(count, (marks == 0).sum())]
        assert best_seeds(task, marks, count).tolist() == order.tolist(), seed


@pytest.mark.parametrize("against_outside", [False, True])
def test_a_redrawn_statistic_is_as_one_fitted_afresh(against_outside):
    random = np.random.default_rng(0)
    test, means = likelihood.Test("Poisson", against_outside), random.uniform(0.1, 5, NODES)
    for scale in (1.0, 0.7):
        statistic = CountRatio(test, scale * random.poisson(2 * means), means)
        drawn = statistic.drawn(random).drawn(random)
        fresh = CountRatio(test, drawn.observed, means)
        assert drawn.expected == pytest.approx(fresh.expected)
        for ours, theirs in zip(drawn.score, fresh.score, strict=True):
            assert ours == pytest.approx(theirs)
