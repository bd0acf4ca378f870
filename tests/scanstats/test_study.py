import os
from itertools import islice

import numpy as np
import pytest
from scipy import stats

from graphvigil.scanstats import study
from graphvigil.scanstats.apdl.model import Model, compile_model
from graphvigil.scanstats.errors import InfeasibleError
from graphvigil.scanstats.intervals import Intervals
from tests.support.oracles.scans import STATISTICS, Case, Problem, problems
from tests.support.oracles.studies import CIRCLES, CONNECTED, Over, nodes_of, null_p_values

COUNT = int(os.environ.get("EXAMPLES", "42"))


def check_exact(over):
    best = over.best()
    try:
        found = next(over.scan().clusters(60), None)
    except InfeasibleError:
        found = None
    if found is None:
        assert best is None or best <= 1e-9, over.problem.text
        return
    assert found.score == pytest.approx(best, rel=1e-5, abs=1e-5), over.problem.text
    own = over.value_of(set(found.nodes.tolist()), *found.interval)
    assert own == pytest.approx(best, rel=1e-5, abs=1e-5)
    assert found.bound == found.score


@pytest.mark.slow
@pytest.mark.parametrize("thorough", [0, 10**6], ids=["screened", "thorough"])
def test_exact_equals_brute_force(monkeypatch, thorough):
    monkeypatch.setattr(study, "_THOROUGH", thorough)
    for n, problem in enumerate(problems(COUNT, 6, 3, first_seed=1000 * bool(thorough))):
        check_exact(Over(problem, Intervals(3 + n % 2, 2 + n % 3 // 2, n % 5 == 0)))


@pytest.mark.slow
@pytest.mark.parametrize("statistic", STATISTICS)
def test_circles_equal_brute_force(statistic):
    check_exact(Over(Problem(Case(2, 6), statistic, "circle", "", False, 3), Intervals(4, 2)))


def planted(periods, *outbreaks):
    case = Case(1, 150)
    baselines = np.tile(case.baseline, (periods, 1))
    counts = 1.0 * case.random.poisson(baselines)
    for nodes, first, end in outbreaks:
        counts[first:end, nodes] += 4 * baselines[first:end, nodes].round()
    return nodes_of(case, periods, counts=counts, baselines=baselines)


PLACE = np.sort(np.argsort(Case(1, 150).apart[7])[:3])


@pytest.mark.parametrize("text", [CIRCLES, CONNECTED], ids=["circles", "connected"])
def test_two_outbreaks_in_one_place_are_two_clusters(text):
    nodes = planted(20, (PLACE, 2, 6), (PLACE, 15, 17))
    scan = compile_model(text).scan(nodes, intervals=Intervals(20, 8))
    first, second, *others = islice(scan.clusters(), 6)
    assert (first.interval, second.interval) == ((2, 6), (15, 17))
    assert first.nodes.tolist() == second.nodes.tolist() == PLACE.tolist()
    assert first.observed == nodes.counts[2:6, PLACE].sum()
    cells = [(t, v) for c in (first, second, *others) for t in range(*c.interval) for v in c.nodes]
    assert len(set(cells)) == len(cells)


def test_screening_finds_the_interval_among_tens_of_thousands():
    intervals = Intervals(400, 200)
    scan = Model.named("poisson").scan(planted(400, (PLACE, 123, 160)), 3, intervals=intervals)
    assert "most promising of 60,100 intervals" in scan.method
    best = next(scan.clusters())
    assert (best.nodes.tolist(), best.interval) == (PLACE.tolist(), (123, 160))
    assert best.tested == best.score
    assert next(scan.clusters(1e-6)).bound == np.inf


@pytest.mark.parametrize("intervals", [Intervals(1, 1), Intervals(50, 20), Intervals(9, 7, True)])
def test_every_interval_has_most_of_its_periods_in_a_sparse_one(intervals):
    every, (firsts, ends) = list(intervals.every()), intervals.sparse().T
    assert len(set(every)) == intervals.total
    assert set(zip(firsts, ends, strict=True)) <= set(every)
    for first, end in every:
        shared = np.minimum(end, ends) - np.maximum(first, firsts)
        assert (shared / np.maximum(end - first, ends - firsts)).max() > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("expected", "text"), [("strata", CONNECTED), ("permutation", CIRCLES)])
def test_p_values_are_uniform_under_the_null(expected, text):
    values = null_p_values(expected, text, 150, 9)
    tenths = np.bincount(np.ceil(values * 10 - 1e-9).clip(1).astype(int) - 1, minlength=10)
    assert stats.chisquare(tenths).pvalue > 0.01
