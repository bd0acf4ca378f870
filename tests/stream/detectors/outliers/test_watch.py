"""The work comes in bounded jobs, between which the detector can be stored, or fall behind."""

import math

import networkx as nx
import numpy as np
import pytest

from graphvigil.runtime.progress import quietly
from graphvigil.stream.archive.shelf import Shelf
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.outliers import findings, sample, watch
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Edge, Node, RemoveEdge
from tests.support.inputs.events import edges, node
from tests.support.monitors import after, detector_of, subgraph_monitor


@pytest.fixture
def short_jobs(monkeypatch):
    for module in (watch, findings):
        monkeypatch.setattr(module, "PIECE", 2e6)
    monkeypatch.setattr(sample, "FEW", 30)
    monkeypatch.setattr(sample, "MOST", 60)


class Rig:
    """An engine whose jobs the test runs, one at a time. It may be restarted before each."""

    def __init__(self, template="triangle", restarts=False):
        detector = {"name": "d", "subgraph": {"template": template}}
        self.settings = Settings.model_validate({"detectors": [detector]})
        self.shelf, self.restarts = Shelf(), restarts
        self.engine = Engine(self.settings, shelf=self.shelf)
        self.alerts, self.jobs, self.time = [], 0, 0.0

    @property
    def detector(self):
        return self.engine.detectors["d"]

    def feed(self, events):
        batch, self.time = batch_of(events), self.time + 1
        batch["time"][:] = batch["place"][:] = self.time
        self.engine.apply(batch, self.time, self.time, self.time, lambda: True)
        self.engine.flush(self.time)

    def work(self, most=math.inf):
        while most > 0:
            if self.restarts:
                self.engine.archive.save()
                self.engine = Engine(self.settings, shelf=self.shelf, record=self.engine.record())
            if not (job := self.engine.start(self.detector)):
                break
            self.alerts += self.engine.finish(self.detector, job(quietly))
            self.jobs, most = self.jobs + 1, most - 1


def town(size=250):
    graph = nx.random_geometric_graph(size, 1.5 / size**0.5, seed=2)
    nodes = [Node(str(n), "host", {"x": x, "y": y}) for n, (x, y) in graph.nodes(data="pos")]
    return graph, nodes + [Edge(str(u), str(v)) for u, v in graph.edges]


@pytest.mark.slow
@pytest.mark.usefixtures("short_jobs")
@pytest.mark.parametrize("template", ["triangle", "(a:host)-(b:host)"])
def test_a_restart_between_any_two_jobs_changes_nothing(template):
    def run(restarts):
        rig, random, (graph, events) = Rig(template, restarts), np.random.default_rng(0), town()
        rig.feed(events)
        for step in range(12):
            rig.work(random.choice([2, 5, 100]))
            u, v, w = map(str, random.choice(len(graph), 3, replace=False))
            gone = list(graph.edges)[step]
            moved = Node(w, "host" if step % 3 else "guest", {"x": random.random()})
            rig.feed([Edge(u, v), RemoveEdge(*map(str, gone)), moved])
            if step == 6:
                rig.feed([Node(str(n), attrs={"y": 1.0 + n}) for n in range(30)])
        rig.work()
        return rig.jobs, [alert.json() for alert in rig.alerts], rig.detector.ranking()

    jobs, alerts, _ = undisturbed = run(restarts=False)
    assert (jobs > 40, len(alerts) > 10) == (True, True)
    assert run(restarts=True) == undisturbed


@pytest.mark.usefixtures("short_jobs")
def test_a_detector_that_is_behind_takes_a_new_match_first_and_alerts_at_once():
    rig, (graph, events) = Rig(), town(600)
    rig.feed(events)
    rig.work()
    pos = nx.get_node_attributes(graph, "pos")
    rig.feed([Node(str(n), attrs={"x": 0.999 * x}) for n, (x, _) in pos.items()])
    rig.work(2)
    u, v = max(graph.edges, key=lambda pair: -sum(pos[pair[0]]))
    stranger = Node("stranger", attrs={"x": 1.0, "y": 1.0})
    rig.feed([stranger, Edge("stranger", str(u)), Edge("stranger", str(v))])
    assert rig.alerts == []
    rig.work(1)
    assert [alert.evidence["blamed"] for alert in rig.alerts] == ["stranger"]
    assert rig.detector.waiting_since == rig.time - 1
    before = rig.jobs
    rig.work()
    assert (rig.jobs - before > 10, rig.detector.waiting_since) == (True, math.inf)


def test_looking_at_the_scores_changes_no_state(short_jobs):
    rig = Rig()
    rig.feed(town()[1])
    rig.work()
    scorer = rig.detector.watch.query.scorer
    before = scorer.scores.copy(), scorer.matches.status.copy()
    ranking, top = rig.detector.ranking(40), rig.detector.top_matches(40)
    assert [m["score"] for m in top["matches"]] == [m["score"] for m in ranking["matches"]]
    assert top["unscored"] == 0
    assert all(map(np.array_equal, before, (scorer.scores, scorer.matches.status)))


@pytest.mark.slow
def test_the_sampled_threshold_is_near_the_exact_one_and_ignores_the_order_of_events():
    graph, random = nx.powerlaw_cluster_graph(6000, 3, 0.8, seed=0), np.random.default_rng(0)
    events = [node(str(n), x=random.random(), y=random.random()) for n in graph]
    events += edges(*((str(u), str(v)) for u, v in graph.edges))
    monitors = subgraph_monitor(max_neighbourhood=60), subgraph_monitor(max_neighbourhood=60)
    after(monitors[0], *events)
    after(monitors[1], *events[::-1])
    one, two = map(detector_of, monitors)
    assert one.work.solved < one.matches / 2
    assert one.threshold == pytest.approx(two.threshold, abs=1e-9)
    assert one.threshold == pytest.approx(monitors[0].scores(top=1)["threshold"], rel=0.03)


@pytest.mark.slow
def test_bounds_outlast_the_fall_of_a_new_threshold():
    graph, random = nx.powerlaw_cluster_graph(3000, 3, 0.8, seed=0), np.random.default_rng(0)
    events = [node(str(n), x=random.normal(), y=random.normal()) for n in graph]
    monitor = subgraph_monitor(max_neighbourhood=60, deviations=1.5)
    after(monitor, *events, *edges(*((str(u), str(v)) for u, v in graph.edges)))
    detector = detector_of(monitor)
    threshold, work = detector.threshold, detector.work
    after(monitor, *edges(("far", "away")))
    assert detector.threshold < 0.98 * threshold
    assert detector.work == work
