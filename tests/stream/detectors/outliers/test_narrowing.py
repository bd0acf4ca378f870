"""What direction, types, `ignore` and the spelling of text do to the matches that are scored."""

import random

import networkx as nx
import pytest

import graphvigil
from graphvigil import InputError, Monitor
from tests.support.oracles import rules

LOADS = {"graph": {"attributes": {"load": [0, 1]}}}


def monitor_for(template, ignore=(), **shared):
    detector = {"name": "d", "subgraph": {"template": template}, "ignore": ignore}
    return Monitor(LOADS | {"lists": rules.LISTS, "detectors": [detector]} | shared)


def scores_in(result):
    return {"".join(match["nodes"]): match["score"] for match in result["matches"]}


def events_of(graph):
    nodes = [{"op": "node", "id": n, "attrs": dict(facts)} for n, facts in graph.nodes(data=True)]
    edges = [{"op": "edge", "source": a, "target": b} for a, b in graph.edges()]
    return [event | {"time": 1} for event in nodes + edges]


def loaded(graph, seed=0):
    draw = random.Random(seed)
    nx.set_node_attributes(graph, {node: draw.random() for node in graph}, "load")
    return graph


@pytest.mark.parametrize("template", ["a-->b-->c-->a", "(a)-[*3]->(a)"])
def test_cycles_are_the_triangles_that_go_round_and_keep_their_scores(template):
    graph = loaded(nx.gnp_random_graph(10, 0.35, seed=1, directed=True))
    triangles = scores_in(graphvigil.score(graph, "triangle"))
    cycles = {"".join(sorted(map(str, c))) for c in nx.simple_cycles(graph, 3) if len(c) == 3}
    assert 0 < len(cycles) < len(triangles)
    assert scores_in(graphvigil.score(graph, template)) == pytest.approx(
        {c: triangles[c] for c in cycles}
    )


def test_a_template_that_is_a_graph_keeps_its_direction_labels_and_parallel_edges():
    graph = loaded(nx.DiGraph([(0, 1, {"label": "pay"}), (1, 2), (0, 2), (2, 3)]))
    templates = nx.DiGraph(["ab", "bc", "ca"]), nx.Graph([("a", "b", {"label": "pay"})])
    templates += (nx.MultiGraph(["ab", "ab"]),)
    assert [graphvigil.score(graph, each)["match_count"] for each in templates] == [0, 1, 0]


def test_a_cell_may_hold_several_labels(tmp_path):
    (nodes := tmp_path / "n.csv").write_text("id,age,label\na,3,P\nb,4,P\nc,5,P;Admin\nd,9,Admin\n")
    (edges := tmp_path / "e.csv").write_text("source,target\na,b\nb,c\nc,a\nc,d\nd,a\n")
    found = graphvigil.score(nodes=nodes, edges=edges, template="(a:P)-(b:P)-(c:P)-(a)")
    assert list(scores_in(found)) == ["abc"]


@pytest.mark.parametrize("seed", range(12))
def test_in_a_stream_the_scored_matches_are_the_standing_ones_with_fresh_scores(seed):
    draw = random.Random(seed)
    case = rules.random_case(draw)
    case.within, case.in_order, case.group_by, case.links[0].hops = None, False, [], (1,)
    case.links[0].chained = False
    case.links = [link for link in case.links if len(link.hops) == 1] or case.links[:1]
    case.links = [link for link in case.links if link.left != link.right]
    events, template = rules.random_events(draw, case), case.settings["template"]
    for event in events:
        if event["op"] == "node":
            event["attrs"]["load"] = draw.random()
    case.ttl, monitor = float("inf"), monitor_for(template)
    for at, (_, standing) in enumerate(rules.history(case, events)):
        monitor.feed(events[at])
        if at % 10 == 9:
            found, fresh = scores_in(monitor.scores()), monitor_for(template)
            assert found.keys() == {"".join(sorted(match.nodes)) for match in standing}
            fresh.feed(events[: at + 1])
            assert found == pytest.approx(scores_in(fresh.scores()), abs=1e-7)


@pytest.mark.parametrize("template", ["triangle", "a-->b--c--a"])
def test_the_scores_beside_an_ignored_node_are_those_without_it(template):
    graph = loaded(nx.gnp_random_graph(9, 0.3, seed=2, directed=True))
    without, with_it = monitor_for(template), monitor_for(template, [{"label": "proxy"}])
    without.feed(events_of(graph))
    graph.add_node("x", load=0.99)
    graph.add_edges_from(("x", node) for node in range(7))
    with_it.feed(events_of(graph))
    assert any("x" in nodes for nodes in scores_in(with_it.scores()))
    with_it.feed({"op": "node", "time": 2, "id": "x", "label": "proxy"})
    assert scores_in(with_it.scores()) == pytest.approx(scores_in(without.scores()))


def test_with_too_many_matches_it_stops_and_finds_all_again_once_they_are_few():
    options = {"template": "a-->b", "max_matches": 3, "every": 1}
    monitor = Monitor(LOADS | {"detectors": [{"name": "d", "subgraph": options}]})
    graph = loaded(nx.DiGraph(["ab", "ac", "ad", "ae", "af", "ag"]))
    assert (monitor.feed(events_of(graph)) + monitor.tick())[0]["evidence"][
        "problem"
    ] == "too_many_matches"
    monitor.feed({"op": "edge", "time": 2, "source": "f", "target": "g"})
    monitor.feed({"op": "remove_edge", "time": 3, "source": "a", "target": end} for end in "bcde")
    assert sorted(scores_in(monitor.scores())) == ["af", "ag", "fg"]


def test_a_scored_template_says_that_it_cannot_match():
    monitor = monitor_for("(a:hots)-b")
    monitor.feed({"op": "node", "time": 1, "id": "a", "label": "host", "attrs": {"load": 0.1}})
    edges = [{"op": "edge", "time": time, "source": "a", "target": time} for time in (1, 30, 60)]
    (alert,) = monitor.feed(edges) + monitor.tick()
    assert "No node has the label `hots`; the nearest that occurs is `host`" in alert["summary"]


@pytest.mark.parametrize("texts", [("1.10", "1.1"), ("9007199254740993", "9007199254740992")])
def test_texts_that_spell_one_number_are_two_categories(texts):
    def score(first, second):
        graph = nx.Graph(["ab", "bc", "cd"])
        nx.set_node_attributes(graph, {"a": first, "b": second, "c": first, "d": "x"}, "v")
        monitor = monitor_for("a-b", graph={"attributes": {"v": "category"}})
        monitor.feed(events_of(graph))
        return scores_in(monitor.scores())

    assert score(*texts) == score("red", "blue") != score("red", "red")


def test_a_range_of_lengths_is_not_scored():
    with pytest.raises(InputError, match="a range needs `alert: any-match`"):
        monitor_for("(a)-[*3..5]->(a)")
