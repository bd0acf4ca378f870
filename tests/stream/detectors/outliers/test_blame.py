"""One incident for one cause, with the right culprit."""

import networkx as nx
import numpy as np
import pytest

from benchmarks.graphs.culprits import opened, plantings, tampered
from tests.support.inputs.events import edges, node
from tests.support.monitors import after, statuses, subgraph_monitor


def town(size=200, **subgraph):
    """Hosts that are linked to those like them. Also gives the busy ones, from left to right."""
    graph = nx.relabel_nodes(nx.random_geometric_graph(size, 1.6 / size**0.5, seed=1, p=1), str)
    monitor = subgraph_monitor({"attributes": {"x": [0, 1], "y": [0, 1]}}, **subgraph)
    nodes = [node(name, x=x, y=y) for name, (x, y) in graph.nodes(data="pos")]
    assert not after(monitor, *nodes, *edges(*graph.edges))
    busy = [name for name, count in nx.triangles(graph).items() if count > 3]
    return monitor, graph, sorted(busy, key=lambda name: sum(graph.nodes[name]["pos"]))


def blamed(alerts):
    return [alert["evidence"]["blamed"] for alert in opened(alerts)]


def test_a_node_that_links_to_two_strangers_is_one_incident_that_leads_with_it():
    monitor, _, (host, *_, first, second) = town()
    (alert,) = after(monitor, *edges((first, host), (host, second)))
    evidence = alert["evidence"]
    assert (evidence["blamed"], evidence["change"]) == (host, "linked")
    assert alert["summary"].startswith(f"{host} has linked to ")
    assert {host, first, second} <= set(alert["nodes"])
    assert all(sorted([host, n]) in evidence["unexpected_edges"] for n in (first, second))
    gone = edges((first, host), (host, second), op="remove_edge", time=1)
    assert statuses(after(monitor, *gone)) == ["resolved"]


@pytest.mark.parametrize("place", [0.3, 0.7])
def test_each_link_that_a_summary_names_is_an_unexpected_edge(place):
    monitor, _, busy = town()
    host, nearer, far = busy[0], busy[int(place * len(busy))], busy[-1]
    (alert,) = after(monitor, *edges((host, nearer), (host, far)))
    assert {nearer, far} <= set(alert["summary"].replace(",", " ").split())
    assert all(sorted([host, n]) in alert["evidence"]["unexpected_edges"] for n in (nearer, far))


@pytest.mark.parametrize("side", [1, -1])
def test_a_second_odd_edge_settles_which_end_of_the_first_was_to_blame(side):
    monitor, _, busy = town()
    host, *_, first, second = busy[::side]
    alerts = after(monitor, *edges((host, first))) + after(monitor, *edges((host, second)))
    assert statuses(alerts) in (["firing"], ["firing", "updated"])
    assert alerts[-1]["evidence"]["blamed"] == host


def test_two_causes_in_the_same_matches_are_two_incidents_that_end_apart():
    monitor, graph, busy = town()
    first = busy[len(busy) // 4]
    second = max(graph[first], key=graph.degree)
    x, y = graph.nodes[first]["pos"]
    (one,) = after(monitor, node(first, 1, x=1, y=1))
    (two,) = opened(after(monitor, node(second, 2, x=0.7, y=0.8)))
    assert blamed([one, two]) == [first, second]
    assert one["summary"].startswith(f"{first} has changed")
    ended = [a for a in after(monitor, node(first, 3, x=x, y=y)) if a["status"] == "resolved"]
    assert [alert["incident"] for alert in ended] == [one["incident"]]


def test_every_node_of_an_incident_is_its_culprit_or_in_an_outlier_beside_it():
    monitor, graph, busy = town(threshold=0.2)
    random = np.random.default_rng(0)
    for _ in range(15):
        graph.add_edge(*(pair := random.choice(busy, 2, replace=False).tolist()))
        alerts = [a for a in after(monitor, *edges(pair)) if a["status"] != "resolved"]
        outliers = [m["nodes"] for m in monitor.scores()["matches"] if m["score"] > 0.16]
        for alert in alerts:
            near = graph[culprit := alert["evidence"]["blamed"]]
            spoilt = {n for nodes in outliers if any(n in near for n in nodes) for n in nodes}
            assert culprit in alert["nodes"]
            assert set(alert["nodes"]) <= spoilt | {culprit}


def test_the_intruders_of_the_demo_are_blamed():
    assert list(plantings(seed=3, cycles=6)) == [True] * 6


@pytest.mark.slow
@pytest.mark.parametrize("server", [None, "start", "later", "slowly"])
def test_a_wave_is_hidden_neither_by_itself_nor_by_a_shared_server(server):
    found, right, calm = tampered(0, 4, 1000, server)
    assert calm == bool(server)
    assert np.mean(found) >= 0.9
    assert np.mean(right) >= 0.95


def test_a_shared_node_has_one_incident_while_it_is_shared_and_stays_in_the_scores():
    monitor, graph, _ = town()
    links = [("server", name) for name in graph]
    (alert,) = after(monitor, node("server", x=0.9, y=0.1), *edges(*links))
    assert (alert["evidence"]["blamed"], alert["evidence"]["change"]) == ("server", "shared")
    assert all(m["weights"] for m in monitor.scores()["matches"] if "server" in m["nodes"])
    assert not after(monitor, node("server", 1, x=0.8, y=0.1))
    assert statuses(after(monitor, *edges(*links, op="remove_edge", time=2))) == ["resolved"]
