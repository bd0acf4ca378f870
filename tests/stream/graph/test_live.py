import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import (
    MAX_ATTRS,
    Count,
    Edge,
    Node,
    RemoveEdge,
    RemoveNode,
    decode,
    encode,
)
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.edges import STARTING
from graphvigil.stream.graph.history import EdgeHistory
from graphvigil.stream.graph.live import LiveGraph
from tests.stream.detectors.subgraph.test_incremental import random_events
from tests.support import reference


def named(graph, pairs):
    return {frozenset(graph.ids[node] for node in pair) for pair in pairs}


def present(graph):
    graph.flush()
    return {graph.ids[node] for node in np.flatnonzero(graph.present())}


def alive_during(events, start, end, ttl):
    at_start = reference.graph_after([e for e in events if e["time"] <= start], ttl, start).edges
    added = [
        (e["source"], e["target"])
        for e in events
        if e["op"] == "edge" and start < e["time"] < end and e["source"] != e["target"]
    ]
    return set(map(frozenset, [*at_start, *added]))


@given(st.integers(0, 10**6), st.sampled_from([None, 3, 11]), st.sampled_from([1, 4]))
def test_a_period_sees_every_edge_alive_in_it_however_far_the_graph_has_run_ahead(
    seed, ttl, length
):
    draw, graph = random.Random(seed), LiveGraph(ttl)
    history, seen, closed = EdgeHistory(graph, Periods(length)), [], 0
    for step, event in enumerate(random_events(draw, list("abcde"), 200, 2)):
        graph.apply(decode(encode(event), 1e9))
        seen.append(event)
        graph.flush(event["time"] - 6)
        if draw.random() < 0.1:
            history._compact()
        while (closed + 1) * length <= (step - 5) // 4 and draw.random() < 0.3:
            start, end = closed * length, (closed + 1) * length
            expected = alive_during(seen, start, end, ttl or math.inf)
            assert named(graph, history.alive(start, end)) == expected
            closed += 1


def test_a_very_late_addition_leaves_no_phantom_edge_in_later_periods():
    graph = LiveGraph()
    history = EdgeHistory(graph, Periods(10))
    graph.apply(RemoveEdge("a", "b", time=5.0))
    assert not len(history.alive(10, 20))
    graph.apply(Edge("a", "b", time=1.0))
    assert not len(history.alive(20, 30))


def test_repeats_of_an_edge_do_not_pile_up_within_a_period():
    graph = LiveGraph(1e6)
    history = EdgeHistory(graph, Periods(1e6))
    for time in range(400_000):
        graph.apply(Edge("a", "b", time=float(time)))
    assert sum(map(len, history._retired)) < 150_000


def test_starting_edges_never_expire_and_yield_to_any_event():
    graph = LiveGraph(10)
    for other in "bcd":
        graph.apply(Edge("a", other, time=STARTING))
    graph.apply(RemoveEdge("a", "c", time=-1e9))
    graph.apply(Edge("a", "d", time=0.0))
    graph.flush(1e6)
    assert named(graph, graph.edges.adjacency.edges()) == {frozenset("ab")}


def test_an_implied_node_goes_with_its_last_edge_and_count():
    graph = LiveGraph()
    for event in (Node("a", time=0.0), Edge("a", "b", time=0.0), Edge("a", "c", time=0.0)):
        graph.apply(event)
    graph.note_count("c", 1.0)
    graph.apply(RemoveEdge("a", "b", time=2.0))
    graph.apply(RemoveEdge("c", "a", time=2.0))
    assert present(graph) == {"a", "c"}
    graph.forget(1.0)
    assert present(graph) == {"a"}
    graph.apply(RemoveNode("a", time=3.0))
    assert present(graph) == set()


def test_memory_levels_off_when_nodes_come_and_go():
    graph = LiveGraph(5)
    for time in map(float, range(5000)):
        graph.apply(Node(f"n{time}", "old", {"x": 1.0}, time=time))
        graph.apply(Edge(f"n{time}", f"m{time}", time=time))
        graph.apply(RemoveEdge(f"n{time}", "hub", time=time))
        graph.apply(RemoveNode(f"n{time - 8}", time=time))
        graph.flush(time)
        graph.forget(time - 20)
    assert len(graph.ids) < 100
    assert sum(map(len, graph.edges._tables)) < 100
    graph.note_count("new", 5000.0)
    assert np.isnan(graph.columns["x"][graph.numbers["new"]])


def test_a_refused_node_event_changes_nothing():
    graph = LiveGraph()
    graph.numeric = {"load"}
    with pytest.raises(EventError, match="`load` is declared as a number"):
        graph.apply(Node("a", None, {"team": "red", "load": "high"}, time=0.0))
    graph.apply(Count("a"))
    assert (graph.ids, graph.columns) == ([], {})
    graph.apply(Node("a", None, {"first": 1.0}, time=0.0))
    with pytest.raises(EventError, match="more than 2000 attributes"):
        graph.apply(Node("b", None, {str(i): 1.0 for i in range(MAX_ATTRS)}, time=0.0))
    assert (graph.ids, list(graph.columns)) == (["a"], ["first"])
