import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.ranking import scored_query
from graphvigil.stream.events.schema import Edge, Node
from graphvigil.stream.graph import pictures
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.settings.subgraphs import GraphSettings, ScoreSettings


@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 40))
def test_a_neighbourhood_is_the_induced_graph_of_the_nearest_nodes(seed, hops, most):
    graph, live = nx.relabel_nodes(nx.barabasi_albert_graph(40, 2, seed), str), LiveGraph()
    for pair in graph.edges:
        live.apply(Edge(*pair, time=0.0))
    live.flush()
    picture = pictures.of_node(live, live.numbers["7"], hops, most)
    shown = {node["id"]: node["degree"] for node in picture["nodes"]}
    distances = nx.single_source_shortest_path_length(graph, "7", hops)
    assert sorted(map(distances.get, shown)) == sorted(distances.values())[:most]
    assert shown == dict(graph.degree(shown))
    assert sorted(map(sorted, picture["edges"])) == sorted(map(sorted, graph.subgraph(shown).edges))


def test_texts_are_bounded_and_make_room_once_unused():
    live = LiveGraph()
    for number in range(1500):
        live.apply(Node("a", attrs={"ticket": f"t{number}"}, time=0.0))
    assert live.given("ticket", 0) == "…"
    live.forget(-1.0)
    live.apply(Node("a", attrs={"ticket": "01001"}, time=0.0))
    assert live.given("ticket", 0) == "01001"


def test_a_match_shows_names_one_hot_values_and_the_edge_of_the_blamed_node():
    graph = nx.complete_graph(14)
    nx.add_star(graph, [0, *range(14, 20)])
    teams = [{f"team_{t}": float(n % 3 == t) for t in range(3)} for n in graph]
    events = [Node(str(n), attrs=teams[n], name=f"Host {n}") for n in graph]
    events += [Edge(str(u), str(v)) for u, v in graph.edges]
    query = scored_query(events, ScoreSettings(template="a-b"), GraphSettings(), named=True)
    slot = query.ranked(query.scorer.matches.slots, 1)[0]
    match = query.describe(slot) | query.explain(slot)
    assert match["unexpected_count"] > len(match["unexpected_edges"]) == 10
    assert any(match["blamed"] in pair for pair in match["unexpected_edges"])
    (attribute,) = match["weights"]
    for node in pictures.of_match(query.live, query.values, match)["nodes"]:
        assert node["name"] == f"Host {node['id']}"
        assert node["attrs"] == {attribute: f"team_{int(node['id']) % 3}"}
