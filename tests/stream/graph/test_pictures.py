import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

from graphvigil.api.score import scored_query
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.detectors.outliers.picture import of_match
from graphvigil.stream.events.columns import batch_of
from graphvigil.stream.events.schema import Edge, Node
from graphvigil.stream.graph import pictures
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.settings.graph import GraphSettings
from tests.support.engines import apply


@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 40))
def test_a_neighbourhood_is_the_induced_graph_of_the_nearest_nodes(seed, hops, most):
    graph, live = nx.relabel_nodes(nx.barabasi_albert_graph(40, 2, seed), str), LiveGraph()
    apply(live, *(Edge(*pair, time=0.0) for pair in graph.edges))
    picture = pictures.of_node(live, live.numbers["7"], hops, most)
    shown = {node["id"]: node["degree"] for node in picture["nodes"]}
    distances = nx.single_source_shortest_path_length(graph, "7", hops)
    assert sorted(map(distances.get, shown)) == sorted(distances.values())[:most]
    assert shown == dict(graph.degree(shown))
    assert sorted(map(sorted, picture["edges"])) == sorted(map(sorted, graph.subgraph(shown).edges))


def test_every_text_is_shown_as_it_came_and_unused_ones_go():
    live = LiveGraph()
    apply(live, *(Node(n, attrs={"ticket": f"t{n}"}, time=0.0) for n in range(1500)))
    assert live.given("ticket", live.numbers["1499"]) == "t1499"
    apply(live, *(Node(n, attrs={"ticket": "01001"}, time=0.0) for n in range(1500)))
    live.forget(-1.0, -1.0, -1.0)
    assert (live.given("ticket", 0), live.attributes["ticket"].texts) == ("01001", ["01001"])


def test_a_match_shows_names_one_hot_values_and_the_edge_of_the_blamed_node():
    graph = nx.complete_graph(14)
    nx.add_star(graph, [0, *range(14, 20)])
    teams = [{f"team_{t}": float(n % 3 == t) for t in range(3)} for n in graph]
    events = [Node(str(n), attrs=teams[n], name=f"Host {n}") for n in graph]
    events += [Edge(str(u), str(v)) for u, v in graph.edges]
    query = scored_query([batch_of(events)], ScoreSettings(template="a-b"), GraphSettings())
    slot = query.ranked(query.scorer.matches.slots, 1)[0]
    match = query.describe(slot) | query.explain(slot)
    assert match["unexpected_count"] > len(match["unexpected_edges"]) == 10
    assert any(match["blamed"] in pair for pair in match["unexpected_edges"])
    (attribute,) = match["weights"]
    for node in of_match(query.live, query.values, match)["nodes"]:
        assert node["name"] == f"Host {node['id']}"
        assert node["attrs"] == {attribute: f"team_{int(node['id']) % 3}"}
