"""A scan's memory follows what is alive."""

import random

import numpy as np

from graphvigil import Monitor
from graphvigil.stream.detectors.scan.nodes import ScannedNodes, needed
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.events.times import DAY
from tests.support.engines import engine_of
from tests.support.inputs.cases import count
from tests.support.inputs.events import edges
from tests.support.monitors import replayed, scan_monitor


def admit(scanned, period, counting, pairs=()):
    linked = sorted({node for pair in pairs for node in pair})
    places = np.array([[linked.index(n) for n in pair] for pair in pairs], int).reshape(-1, 2)
    scanned.admit(
        Reading(period, dict.fromkeys(counting, 1), {}, linked, places), (), 7, 336, False
    )


def test_nodes_that_come_and_go_level_off_within_twice_those_alive():
    scan = {"count": "edges", "period": "1m"}
    monitor = Monitor({"graph": {"edge_ttl": "5m"}, "detectors": [{"name": "d", "scan": scan}]})
    for minute in range(40):
        pairs = [(f"{minute}-{i}", f"{minute}+{i}") for i in range(150)]
        monitor.feed(edges(*pairs, time=60 * minute + 30))
    assert 1500 <= len(engine_of(monitor).detectors["d"].scanner.nodes.ids) <= 2 * 1800


def test_a_regular_outlasts_a_weekend_and_a_passer_by_does_not():
    scanned = ScannedNodes()
    for hour in range(168):
        host = "regular" if hour < 113 else "server"
        admit(scanned, hour, [host, f"passer-{hour}"], [(host, f"passer-{hour}")])
    assert "regular" in scanned.places
    assert len(scanned.ids) < 12


def test_without_a_graph_a_node_that_rarely_counts_is_kept():
    scanned = ScannedNodes()
    for week in range(200):
        admit(scanned, week, [f"district-{week}"])
    assert len(scanned.ids) == 200


def test_beside_a_large_graph_it_holds_only_what_counts_and_the_bridges():
    monitor = scan_monitor()
    monitor.feed(edges(*((f"n{i}", f"n{i + 1}") for i in range(3000))))
    days = [count(f"n{i}", d * DAY, value=2, baseline=2) for d in range(3) for i in (5, 7, 900)]
    burst = [count(f"n{i}", 3 * DAY, value=40, baseline=2) for i in (5, 7, 900)]
    alerts = replayed(monitor, [*days, *edges(("n7", "n900"), time=3 * DAY), *burst])
    assert [alert["nodes"] for alert in alerts] == [["n5", "n6", "n7", "n900"]]
    assert len(engine_of(monitor).detectors["d"].scanner.nodes.ids) == 4


def test_the_nodes_needed_of_a_large_graph_are_those_that_sets_give():
    draw = np.random.default_rng(0)
    pairs, counting = draw.integers(3000, size=(4000, 2)), draw.random(3000) < 0.1
    pairs, neighbours = np.concatenate([pairs, pairs[:999, ::-1]]), [set() for _ in counting]
    for one, other in [*pairs.tolist(), *pairs[:, ::-1].tolist()]:
        neighbours[one].add(other)
    wanted = [
        bool(own) and (counts or counting[list(own)].sum() > 1)
        for own, counts in zip(neighbours, counting, strict=True)
    ]
    assert needed(counting, pairs).tolist() == wanted


def test_places_and_edges_follow_the_ids_as_nodes_go_and_return():
    draw, scanned, names = random.Random(0), ScannedNodes(), [f"n{i}" for i in range(200)]
    for period in range(300):
        pairs = [draw.sample(names, 2) for _ in range(draw.choice([1, 3, 3, 9]))]
        published, former = scanned.places, list(scanned.ids)
        admit(scanned, period, pairs[0], pairs)
        ids, places = scanned.ids, {node: place for place, node in enumerate(scanned.ids)}
        assert scanned.places == places
        assert scanned.places_of(names).tolist() == [places.get(node, -1) for node in names]
        assert all(published.get(node) == place for place, node in enumerate(former))
        linked = {
            frozenset([ids[key >> 32], ids[key & 0xFFFFFFFF]]) for key in scanned.spans[-1].edges
        }
        assert linked == set(map(frozenset, pairs))
