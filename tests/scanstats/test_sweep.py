from dataclasses import replace

import numpy as np
import pytest

from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.apdl.model import Model, compile_model
from graphvigil.scanstats.nodes import Places
from graphvigil.scanstats.search import Search
from tests.support.oracles.scans import STATISTICS, Case, Problem
from tests.support.oracles.studies import CIRCLES, nodes_of


def nodes_in(case):
    return nodes_of(case, counts=1.0 * case.count, baselines=case.baseline, values=case.value)


@pytest.mark.parametrize("statistic", list(STATISTICS)[:17])
def test_replicates_swept_together_score_as_when_every_circle_is_scored(statistic, monkeypatch):
    case = Case(len(statistic), 40)
    problem = Problem(case, statistic, "circle", "", len(statistic) % 2 == 0, 25)
    scan = compile_model(problem.text).scan(nodes_in(case))
    swept = scan.null_scores(np.inf, 12, 0, quietly)
    monkeypatch.setattr(Search, "sweeps", lambda *_: False)
    assert swept == pytest.approx(scan.null_scores(np.inf, 12, 0, quietly), rel=1e-9)


@pytest.mark.parametrize("model", [Model.named("poisson"), compile_model(CIRCLES)])
def test_all_members_lie_within_the_radius_of_one(model):
    case = Case(1, 200)
    case.count = case.count + 9 * (case.x < 0.4)
    assert len(next(model.scan(nodes_in(case), 60).clusters()).nodes) > 30
    for cluster in model.scan(nodes_in(case), 60, 0.1).clusters():
        assert case.apart[np.ix_(cluster.nodes, cluster.nodes)].max(axis=1).min() <= 0.1
    assert len(next(model.scan(nodes_in(case), 60, 0.1).clusters()).nodes) > 4


def test_a_radius_is_in_kilometres_along_the_globe():
    case = Case(1, 2)
    columns = {"lon": np.array([179.5, -179.5]), "lat": np.zeros(2)}  # 111.2 km apart
    nodes = nodes_of(case, counts=np.full(2, 9.0), baselines=np.ones(2))
    model = compile_model(CIRCLES.replace("kulldorff", "poisson").replace("0.5", "1"))
    for radius, size in ((111.1, 1), (111.3, 2)):
        scan = model.scan(replace(nodes, columns=columns), None, radius)
        assert len(next(scan.clusters()).nodes) == size


def test_near_neighbours_do_not_depend_on_the_order_of_ties():
    grid = np.indices((5, 5)).reshape(2, -1).T.astype(float)
    links = Places(grid, False).neighbours()
    assert sorted(links[links[:, 0] == 12, 1]) == [6, 7, 8, 11, 12, 13, 16, 17, 18]
    assert len(Places(grid[:1], False).neighbours()) == 0
