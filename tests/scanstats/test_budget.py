import math
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest

import graphvigil
from graphvigil.scanstats import clusters, exact
from graphvigil.scanstats.apdl.model import Model
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.exact import budget
from graphvigil.scanstats.nodes import Nodes
from tests.support.oracles.scans import Case, program


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    monkeypatch.setattr(budget, "time", SimpleNamespace())


@pytest.mark.parametrize("size", [12, 100], ids=["branching", "programme"])
def test_a_proof_that_runs_out_of_steps_always_ends_in_the_same_place(size):
    case = Case(1, 200)
    graph = map_from(np.array(case.graph.edges), 200)
    nodes = Nodes(list(map(str, range(200))), graph, 1.0 * case.count, case.baseline)
    scan, none = Model.named("kulldorff").scan(nodes, size), np.empty(0, np.int32)

    def proof(steps):
        allowed = budget.Budget(steps)
        found = exact.prove(scan.search, scan.statistic, scan.marks, -math.inf, none, allowed)
        return found.value, found.nodes.tolist(), found.bound, allowed.meter[0]

    steps = 1e6 if size == 12 else 5e7
    value, _, bound, left = first = proof(steps)
    assert first == proof(steps)
    assert left <= 0
    assert value < bound
    assert next(scan.clusters()).score <= bound


def test_hard_constraints_are_given_up_on_by_work_and_not_by_time(monkeypatch):
    corners = "constrain({0, 11, 132, 143} ⊆ S and S is connected and |S| <= 30)"
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(12, 12))
    monkeypatch.setattr(clusters, "_FEASIBILITY_STEPS", 1e5)
    with pytest.raises(graphvigil.InputError, match="nor a proof that there is none"):
        graphvigil.scan(grid, program("maximize poisson(S)", corners), counts={1: 5})
