"""A fit that no longer describes the graph is made again."""

import networkx as nx
import numpy as np

from benchmarks.graphs.culprits import opened
from tests.support.inputs.events import edges, node
from tests.support.monitors import after, statuses, subgraph_monitor


def street(prefix, size, low, high):
    """Nodes in a row with rising loads, each linked to the next three."""
    loads = np.linspace(low, high, size).tolist()
    pairs = [(f"{prefix}{i}", f"{prefix}{j}") for i in range(size) for j in range(i + 1, size)[:3]]
    return [node(f"{prefix}{i}", load=load) for i, load in enumerate(loads)] + edges(*pairs)


def test_values_far_past_the_fitted_range_bring_a_new_fit_that_sees_them():
    monitor = subgraph_monitor()
    assert not after(monitor, *street("a", 150, 0, 1))
    (alert,) = after(monitor, *street("b", 600, 10, 1010))
    assert (alert["kind"], alert["evidence"]["problem"]) == ("health", "refitted")
    assert "600 of 750 values of `load` are past its range" in alert["summary"]
    found, resolved = after(monitor, node("b20", 1, load=900))
    assert (found["evidence"]["blamed"], resolved["status"]) == ("b20", "resolved")


def test_an_intrusion_in_the_tick_of_the_new_fit_is_not_lost():
    monitor = subgraph_monitor()
    after(monitor, *street("a", 150, 0, 1))
    alerts = after(monitor, *street("b", 600, 10, 1010), *edges(("b9", "b500"), ("b9", "b550")))
    assert [alert["evidence"]["blamed"] for alert in opened(alerts)] == ["b9"]


def test_a_new_attribute_is_used_and_what_it_alone_brings_out_opens_no_incident():
    graph, monitor = nx.circulant_graph(200, [1, 2, 3]), subgraph_monitor(threshold=0.3)
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    nodes = [node(str(n), x=(1 + np.cos(angle)) / 2) for n, angle in enumerate(angles)]
    pairs = [(str(u), str(v)) for u, v in graph.edges] + [("0", "odd")]
    assert not after(monitor, *nodes, node("odd", x=1.0), *edges(*pairs))
    # `x` goes, and under `y` alone one node is out of place.
    heights = [node(str(n), 1, x=None, y=(1 + np.sin(a)) / 2) for n, a in enumerate(angles)]
    (alert,) = after(monitor, *heights, node("odd", 1, x=None, y=0.0))
    assert "`y` can now be used" in alert["summary"]
    assert "open no incident: 9 so far" in alert["summary"]
    scores = monitor.scores()
    assert (list(scores["attributes"]["used"]), scores["matches"][0]["blamed"]) == (["y"], "odd")
    (alert,) = opened(after(monitor, node("1", 2, y=1.0)))
    assert alert["evidence"]["blamed"] == "1"


def test_a_steady_graph_keeps_its_fit():
    monitor, events = subgraph_monitor(), street("a", 150, 10, 1010)
    after(monitor, *events)
    for time in range(1, 4):
        loads = [node(e["id"], time, load=e["attrs"]["load"] + time) for e in events[:150]]
        assert not after(monitor, *loads)


def test_a_declared_range_that_most_values_have_left_is_reported():
    monitor = subgraph_monitor({"attributes": {"load": [0, 1]}})
    after(monitor, *street("a", 150, 0, 1))
    (alert,) = after(monitor, *street("b", 600, 10, 1010))
    assert "most values of `load` are past its declared range 0 to 1" in alert["summary"]
    back = [event | {"time": 1} for event in street("b", 600, 0, 1)]
    assert statuses(after(monitor, *back)) == ["resolved"]
