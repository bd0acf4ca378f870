"""A graph that has nothing but its edge events."""

import numpy as np
import pytest

from graphvigil import Monitor
from graphvigil.stream.events.times import DAY, format_time
from tests.support.engines import engine_of
from tests.support.inputs.cases import count
from tests.support.inputs.events import edges
from tests.support.inputs.streams import flows
from tests.support.monitors import replayed, scan_monitor


def counted(events, ignore=(), **scan):
    monitor = Monitor({"detectors": [{"name": "d", "scan": scan, "ignore": ignore}]})
    readings = []
    engine_of(monitor).detectors["d"].divert = readings.append
    replayed(monitor, events)
    return [{n: c for n, c in reading.counts.items() if c} for reading in readings]


@pytest.mark.parametrize(
    ("scan", "wanted"),
    [
        ({"count": "edges", "at": "source"}, [{"a": 3}, {"a": 1, "b": 1}]),
        ({"count": "edges", "at": "target", "field": "n"}, [{"b": 10, "c": 5}, {"a": 5, "d": 5}]),
        ({"count": "peers"}, [{"a": 2, "b": 1, "c": 1}, {"a": 2, "b": 1, "d": 1}]),
        ({"count": "new-peers", "at": "source"}, [{"a": 2}, {"a": 1}]),
    ],
)
def test_what_is_counted(scan, wanted):
    events = edges("ab", "ab", "ac", "aa") + edges("ba", "ad", time=DAY)
    assert counted([event | {"attrs": {"n": 5}} for event in events], **scan) == wanted


@pytest.mark.parametrize("ignore", ["b", {"label": "bank"}])
def test_the_edges_of_an_ignored_node_count_at_neither_end(ignore):
    events = [{"op": "node", "time": 0, "id": "b", "label": "bank"}, *edges("ab", "ba", "ac")]
    assert counted(events, [ignore], count="edges") == [{"a": 1, "c": 1}]


@pytest.mark.parametrize(("ignore", "cluster"), [([], "abc"), (["b"], "a")])
def test_an_ignored_node_is_in_no_cluster_and_joins_none(ignore, cluster):
    monitor = Monitor({"detectors": [{"name": "d", "scan": {"stream": "s"}, "ignore": ignore}]})
    facts = {"op": "count", "time": 1, "baseline": 1}
    counts = [
        facts | {"node": node, "value": n} for node, n in zip("abc", (40, 9, 30), strict=True)
    ]
    alerts = replayed(monitor, edges("ab", "bc") + counts)
    assert "".join(alerts[0]["nodes"]) == cluster
    assert all(set(alert["nodes"]).isdisjoint(ignore) for alert in alerts)


@pytest.mark.parametrize("scan", [{"count": "new-peers"}, {"count": "edges", "field": "bytes"}])
def test_lateral_movement_is_found_without_the_servers_other_clients(scan):
    events, chain = flows(1, hours=28, attack=26)
    monitor = Monitor({"detectors": [{"name": "d", "scan": {"period": "1h", **scan}}]})
    (alert,) = [a for a in replayed(monitor, events) if chain & set(a["nodes"])]
    assert set(alert["nodes"]) <= chain
    assert len(alert["nodes"]) >= 5


def test_a_hub_joins_no_hosts_unless_it_is_allowed_to():
    hosts = [f"h{i}" for i in range(20)]
    events = edges(*(("dns", host) for host in hosts))
    events += [count(n, 0, value=40 if n in hosts[:2] else 2, baseline=2) for n in ["dns", *hosts]]
    assert [a["nodes"] for a in replayed(scan_monitor(), events)] == [["h0"], ["h1"]]
    assert [a["nodes"] for a in replayed(scan_monitor(hubs=None), events)] == [["dns", "h0", "h1"]]


def test_derived_attributes_change_only_at_a_refresh():
    detector = {"name": "d", "subgraph": {"template": "triangle", "every": 1}}
    monitor = Monitor({"graph": {"derived": {"every": "1h"}}, "detectors": [detector]})

    def degree_of_a():
        graph = engine_of(monitor).graph
        return graph.columns["degree"][graph.numbers["a"]]

    assert not monitor.feed(edges("ab", "bc", "ca", "cd", "de") + edges("ef", time=100))
    monitor.feed(edges("fg", "de", "cd", "bc", time=3700))
    first = degree_of_a()
    monitor.feed(edges("ax", "ay", "az", time=3800) + edges("fg", time=4000))
    assert degree_of_a() == first
    monitor.feed(edges("fg", "de", "cd", "bc", time=7300))
    assert degree_of_a() > first
    assert monitor.scores()["matches"][0]["weights"].keys() == {"degree", "volume"}


def test_clients_that_keep_coming_are_no_outbreak_until_far_more_of_them_come():
    scan = {"count": "edges", "period": "1m"}
    monitor = Monitor({"graph": {"edge_ttl": "5m"}, "detectors": [{"name": "d", "scan": scan}]})

    def minute(number, bots=0):
        pairs = [(f"client-{number}-{i}", f"server-{i % 5}") for i in range(60)]
        pairs += [(f"bot-{i}", "server-0") for i in range(bots)]
        return monitor.feed(edges(*pairs, time=60.0 * number))

    assert [alert for number in range(80) for alert in minute(number)] == []
    (alert,) = minute(80, bots=100) + minute(81) + minute(82)
    assert "server-0" in alert["nodes"]


def test_a_flood_from_fresh_addresses_leaves_the_baselines_as_they_were():
    scan = {"count": "peers", "at": "target", "period": "1h", "recurrence": "1000h"}
    monitor = Monitor({"graph": {"edge_ttl": "1d"}, "detectors": [{"name": "d", "scan": scan}]})
    random, alerts = np.random.default_rng(0), []
    for hour in range(70):
        pairs = [(f"pc-{random.integers(30)}", f"server-{random.integers(5)}") for _ in range(120)]
        pairs += [(f"bot-{hour}-{i}", "server-1") for i in range(200 * (50 <= hour < 55))]
        alerts += monitor.feed(edges(*pairs, time=3600.0 * hour))
    _, ended = (alert for alert in alerts if alert["status"] != "updated")
    assert ended["time"] == format_time(58 * 3600)
    assert ended["evidence"]["expected"] == pytest.approx(ended["evidence"]["observed"], rel=0.25)
