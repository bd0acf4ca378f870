import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.stream.events.checks import MAX_ATTRS
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import (
    Count,
    Edge,
    Node,
    RemoveEdge,
    RemoveNode,
)
from graphvigil.stream.events.times import Periods
from graphvigil.stream.graph.history import EdgeHistory
from graphvigil.stream.graph.limits import refuse_excess
from graphvigil.stream.graph.live import LiveGraph, as_starting
from graphvigil.stream.settings.graph import GraphSettings
from tests.support.engines import apply, batch, edges_of
from tests.support.inputs.events import random_events
from tests.support.oracles import reference


def named(graph, pairs):
    return {frozenset(graph.ids[node] for node in pair) for pair in pairs}


def present(graph):
    return {graph.ids[node] for node in np.flatnonzero(graph.present())}


def alive_during(events, start, end, ttl):
    at_start = reference.graph_after([e for e in events if e["time"] <= start], ttl, start).edges
    added = [
        (e["source"], e["target"])
        for e in events
        if e["op"] == "edge" and start < e["time"] < end and e["source"] != e["target"]
    ]
    return set(map(frozenset, [*at_start, *added]))


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([None, 3, 11]), st.sampled_from([1, 4]))
def test_a_period_sees_every_edge_alive_in_it_however_far_the_graph_has_run_ahead(
    seed, ttl, length
):
    draw, graph = random.Random(seed), LiveGraph(ttl)
    history, seen, closed = EdgeHistory(graph, Periods(length)), [], 0
    for step, event in enumerate(random_events(draw, list("abcde"), 200, 2)):
        graph.apply(graph.number(batch([event])))
        seen.append(event)
        graph.expire(event["time"] - 6)
        if draw.random() < 0.1:
            history._compact()
        while (closed + 1) * length <= (step - 5) // 4 and draw.random() < 0.3:
            start, end = closed * length, (closed + 1) * length
            expected = alive_during(seen, start, end, ttl or math.inf)
            graph.expire(start)
            assert named(graph, history.alive(start, end)) == expected
            closed += 1


def test_a_very_late_addition_leaves_no_phantom_edge_in_later_periods():
    graph = LiveGraph()
    history = EdgeHistory(graph, Periods(10))
    apply(graph, RemoveEdge("a", "b", time=5.0))
    assert not len(history.alive(10, 20))
    apply(graph, Edge("a", "b", time=1.0))
    assert not len(history.alive(20, 30))


def test_repeats_of_an_edge_do_not_pile_up_within_a_period():
    graph = LiveGraph(1e6)
    history = EdgeHistory(graph, Periods(1e6))
    for start in range(0, 400_000, 1000):
        apply(graph, *(Edge("a", "b", time=float(start + i)) for i in range(1000)))
    assert sum(map(len, history._retired)) < 150_000


def test_starting_edges_never_expire_and_yield_to_any_event():
    graph = LiveGraph(10)
    graph.apply(graph.number(as_starting(batch_of([Edge("a", other) for other in "bcd"]))))
    apply(graph, RemoveEdge("a", "c", time=-1e9))
    apply(graph, Edge("a", "d", time=0.0))
    graph.expire(1e6)
    assert named(graph, graph.edges.adjacency.edges()) == {frozenset("ab")}


def test_an_implied_node_goes_with_its_last_edge_and_count():
    graph = LiveGraph()
    for event in (Node("a", time=0.0), Edge("a", "b", time=0.0), Edge("a", "c", time=0.0)):
        apply(graph, event)
    apply(graph, Count("c", time=1.0))
    apply(graph, RemoveEdge("a", "b", time=2.0))
    apply(graph, RemoveEdge("c", "a", time=2.0))
    assert present(graph) == {"a", "c"}
    graph.forget(1.0, 1.0, 1.0)
    assert present(graph) == {"a"}
    apply(graph, RemoveNode("a", time=3.0))
    assert present(graph) == set()


@pytest.mark.slow
def test_memory_levels_off_when_nodes_come_and_go():
    graph = LiveGraph(5)
    for time in map(float, range(5000)):
        apply(graph, Node(f"n{time}", "old", {"x": 1.0}, time=time))
        apply(graph, Edge(f"n{time}", f"m{time}", time=time))
        apply(graph, RemoveEdge(f"n{time}", "hub", time=time))
        apply(graph, RemoveNode(f"n{time - 8}", time=time))
        graph.expire(time)
        graph.forget(*[time - 20] * 3)
    assert len(graph.ids) < 100
    assert sum(map(len, graph.edges._tables[:3])) < 100
    apply(graph, Count("new", time=5000.0))
    assert np.isnan(graph.columns["x"][graph.numbers["new"]])


def test_only_the_event_with_an_attribute_too_many_is_refused():
    graph = LiveGraph()
    apply(graph, Node("a", attrs={"first": 1.0}, time=0.0))
    events = batch_of(
        [Node("b", attrs=dict.fromkeys(map(str, range(n)), 1.0)) for n in (MAX_ATTRS, 9)]
    )
    refuse_excess(events, graph, GraphSettings())
    assert events.faults() == {0: "the graph would have more than 2000 attributes"}


def test_an_attribute_that_few_nodes_have_takes_room_for_those_alone():
    graph = LiveGraph()
    apply(graph, *(Node(n, attrs={f"own {n % 1000}": "1.10"}, time=0.0) for n in range(5000)))
    apply(graph, RemoveNode(1007, time=1.0))
    assert sum(column.values.nbytes for column in graph.attributes.values()) < 100_000
    held = [graph.given("own 7", graph.numbers[node]) for node in ("7", "8", "1007", "2007")]
    assert held == ["1.10", None, None, "1.10"]
    assert np.count_nonzero(graph.columns["own 7"] == 1.1) == 4


def occurrences_after(events, ttl, watermark):
    """The live pairs, by holding every occurrence as it came."""
    live = {}
    for number, event in sorted(enumerate(events), key=lambda pair: pair[1].time):
        if isinstance(event, RemoveNode):
            live = {key: e for key, e in live.items() if event.id not in (e.source, e.target)}
        elif isinstance(event, Edge):
            live[event.key or number] = event
        elif event.key:
            live.pop(event.key, None)
        else:
            pair = {event.source, event.target}
            live = {key: e for key, e in live.items() if {e.source, e.target} != pair}
    pairs = (frozenset((e.source, e.target)) for e in live.values() if e.time > watermark - ttl)
    return {pair for pair in pairs if len(pair) == 2}


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([None, 9]))
def test_a_pair_is_linked_while_any_of_its_occurrences_lives(seed, ttl):
    draw, graph, seen = random.Random(seed), LiveGraph(ttl), []
    for step in range(120):
        time, key = step // 3 + float(draw.randint(0, 3)), draw.choice([None, *"klmnop"])
        ends = draw.choices("abcd", k=2)
        kinds = [Edge(*ends, key=key, time=time)] * 8 + [RemoveEdge(*ends, key=key, time=time)] * 3
        seen.append(
            draw.choice([*kinds, RemoveEdge(key="k", time=time), RemoveNode("a", time=time)])
        )
        apply(graph, seen[-1])
        graph.expire(watermark := step // 3 - 1)
        if draw.random() < 0.1:
            graph.forget(*[watermark - 1] * 3)
            record, graph = graph.record(), LiveGraph(ttl)
            graph.restore(record)
        expected = occurrences_after(seen, ttl or math.inf, watermark)
        assert named(graph, graph.edges.adjacency.edges()) == expected


def test_a_stored_id_that_is_not_composed_still_takes_its_events():
    graph, restored = LiveGraph(), LiveGraph()
    apply(graph, Edge("x", "b", time=1))
    record = graph.record()
    record.ids[record.ids.index("x")] = stored = "Zu\u0308rich"
    restored.restore(record)
    apply(restored, Edge(stored, "c", time=2))
    assert edges_of(restored) == {(stored, "b"), (stored, "c")}
    apply(restored, RemoveNode(stored, time=3))
    restored.forget(9, 9, 9)
    assert restored.numbers == {}


def test_histories_share_the_edges_of_a_graph_until_it_changes():
    graph = LiveGraph()
    one, other = (EdgeHistory(graph, Periods(10)) for _ in range(2))
    apply(graph, Edge("a", "b", time=15.0))
    assert one.alive(10, 20) is one.alive(20, 30)
    assert not len(other.alive(0, 10))
    assert other.alive(10, 20) is one.alive(30, 40)
    apply(graph, Edge("b", "c", time=25.0))
    assert named(graph, other.alive(20, 30)) == {frozenset("ab"), frozenset("bc")}
    graph.edges.ttl = 20
    assert named(graph, one.alive(40, 50)) == {frozenset("bc")}


def test_histories_share_a_period_only_if_they_have_seen_the_same_events():
    graph = LiveGraph(100)
    one, other = (EdgeHistory(graph, Periods(10)) for _ in range(2))
    apply(
        graph, Edge("a", "b", time=1.0), Edge("b", "c", time=2.0), RemoveEdge("a", "b", time=13.0)
    )
    newcomer, periods = EdgeHistory(graph, Periods(10)), [(0, 10), (10, 20), (20, 30)]
    answers = [one.alive(*period) for period in periods]
    assert [len(named(graph, edges)) for edges in answers] == [2, 2, 1]
    assert all(
        other.alive(*period) is edges for period, edges in zip(periods, answers, strict=True)
    )
    assert named(graph, newcomer.alive(0, 10)) == {frozenset("bc")}
