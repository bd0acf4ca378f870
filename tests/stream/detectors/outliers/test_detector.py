import time
from itertools import combinations

import numpy as np
import pytest

from graphvigil import InputError, Monitor
from graphvigil.runtime.dates import parse_time
from tests.support.engines import edges_of, engine_of
from tests.support.inputs.events import edges, node
from tests.support.monitors import after, detector_of, statuses, subgraph_monitor


def clique_with_a_leaf(**subgraph):
    """A triangle that holds d scores the leaf's x."""
    monitor = subgraph_monitor({"attributes": {"x": [0, 1]}}, **subgraph)
    nodes = [
        node(name, x=x) for name, x in zip("abcdez", [0, 0.01, 0.02, 0.03, 0, 0.04], strict=True)
    ]
    assert not after(monitor, *nodes, *edges(*combinations("abcd", 2), "de", "dz"))
    return monitor


def test_overlapping_outliers_make_one_explained_incident():
    monitor = clique_with_a_leaf(threshold=0.3)
    (alert,) = after(monitor, node("z", 60, x=0.9))
    assert (alert["status"], alert["kind"], alert["nodes"]) == ("firing", "subgraph", list("abcdz"))
    assert (alert["score"], alert["time"]) == (0.87, "1970-01-01T00:01:00Z")
    evidence = alert["evidence"]
    assert (evidence["match_count"], evidence["blamed"], evidence["weights"]) == (3, "z", {"x": 1})
    assert (evidence["unexpected_edges"], evidence["missing_edges"]) == ([["d", "z"]], [["a", "e"]])
    assert evidence["updates"] == [{"op": "node", "id": "z"}]
    (resolved,) = after(monitor, *edges("dz", op="remove_edge", time=61))
    assert (resolved["status"], resolved["incident"]) == ("resolved", alert["incident"])


def test_a_score_that_hovers_at_the_threshold_does_not_flap():
    monitor = clique_with_a_leaf(threshold=0.3)
    hovering = [a for x in [0.34, 0.32] * 10 for a in after(monitor, node("z", x=x))]
    assert statuses(hovering) == ["firing"]
    assert statuses(after(monitor, node("z", x=0.2))) == ["resolved"]


def test_a_score_that_drops_from_far_above_resolves_even_just_under_the_threshold():
    monitor = clique_with_a_leaf(threshold=0.3)
    alerts = after(monitor, node("z", x=0.9)) + after(monitor, node("z", x=0.32))
    assert statuses(alerts) == ["firing", "resolved"]


def test_a_growing_graph_does_not_keep_the_threshold_of_its_first_matches():
    random, monitor = np.random.default_rng(0), subgraph_monitor({"attributes": {"x": [0, 1]}})
    alerts = []
    for step in range(40):
        events = []
        for name in (f"{step}/{i}" for i in range(50)):  # a triangle scores the x of its leaf
            x = random.uniform(0, 0.4) * (step >= 1 and random.random() > 0.6)
            events += [node(name + n, x=x * (n == "z")) for n in "abcyz"]
            events += edges(*((name + u, name + v) for u, v in ["ab", "bc", "ca", "ay", "az"]))
        alerts += after(monitor, *events) * (step >= 20)
    assert detector_of(monitor).threshold > 0.35
    assert statuses(alerts).count("firing") < 5


@pytest.mark.parametrize(
    ("attributes", "why"),
    [
        (None, "no attribute can be used"),
        ({"flag": [0, 1]}, "`flag` has one value on over 90%"),
        ({"flga": [0, 1]}, "no node has a value for each of flga"),
    ],
)
def test_a_blind_detector_says_so_until_it_can_see(attributes, why):
    monitor = subgraph_monitor({"attributes": attributes})
    nodes = [node(str(n), flag=int(n == 0)) for n in range(30)]
    (alert,) = after(monitor, *nodes, *edges("01", "12", "20"))
    assert (alert["kind"], alert["status"]) == ("health", "firing")
    assert why in alert["summary"]
    varied = [node(str(n), flag=n % 2, flga=n % 2) for n in range(30)]
    assert statuses(after(monitor, *varied)) == ["resolved"]


def test_one_update_never_rescales_the_graph():
    monitor = subgraph_monitor()
    nodes = [
        node(name, size=size) for name, size in zip("abcdz", [10, 20, 30, 50, 40], strict=True)
    ]
    after(monitor, *nodes, *edges("ab", "bc", "ca", "ad"))
    before = monitor.scores()
    after(monitor, node("z", size=1e9), node("new", size=-5))
    assert monitor.scores() == before
    assert before["matches"][0]["score"] == 0.5
    assert detector_of(monitor).values.clipped == 2


def test_a_blow_up_stops_that_detector_alone():
    stars = {"template": "star:4", "max_matches": 100}
    loops = {"template": "triangle", "alert": "any-match"}
    monitor = Monitor(
        {"detectors": [{"name": "stars", "subgraph": stars}, {"name": "loops", "subgraph": loops}]}
    )
    (alert,) = after(monitor, *edges(*(("hub", str(leaf)) for leaf in range(200))))
    assert (alert["detector"], alert["kind"]) == ("stars", "health")
    assert "star:4 has more than 100 matches" in alert["summary"]
    (alert,) = after(monitor, *edges(("198", "199")))
    assert (alert["detector"], alert["nodes"]) == ("loops", ["198", "199", "hub"])
    with pytest.raises(InputError, match="too many matches"):
        monitor.scores("stars")


def test_a_stopped_detector_recovers_once_edges_have_gone_and_its_incidents_go_on():
    monitor = clique_with_a_leaf(threshold=0.3, max_matches=20)
    (found,) = after(monitor, node("z", 1, x=0.9))
    crowd = list(combinations("klmnopq", 2))
    (stopped,) = after(monitor, *edges(*crowd, time=2))
    assert stopped["evidence"]["problem"] == "too_many_matches"
    assert not after(monitor, *edges(crowd.pop(), op="remove_edge", time=3))
    (resumed,) = after(monitor, *edges(*crowd, op="remove_edge", time=4))
    assert (resumed["incident"], resumed["status"]) == (stopped["incident"], "resolved")
    (ended,) = after(monitor, node("z", 5, x=0.04))
    assert (ended["incident"], ended["status"]) == (found["incident"], "resolved")


def test_a_stopped_detector_tries_again_after_a_wait_if_only_a_few_edges_have_gone():
    monitor, chain = subgraph_monitor(max_matches=1), [(str(n), str(n + 1)) for n in range(99)]
    nodes = [node(name, x=i / 4) for i, name in enumerate("abcd")]
    (stopped,) = after(monitor, *nodes, *edges("ab", "bc", "ca", "ad", "bd", *chain))
    assert not after(monitor, *edges("bd", op="remove_edge", time=1))
    (resumed,) = monitor.feed({"op": "heartbeat", "time": 60})
    assert (resumed["incident"], resumed["status"]) == (stopped["incident"], "resolved")


def test_a_graph_event_is_applied_however_old_it_is():
    monitor = subgraph_monitor()
    monitor.feed(edges("ab", time="2020-03-01") + edges("bc", time="2020-02-15"))
    assert not monitor.rejected
    monitor.feed(edges("ca", time="2020-01-01"))
    assert not monitor.rejected
    assert edges_of(engine_of(monitor).graph) == {("a", "b"), ("b", "c"), ("a", "c")}


def test_blindness_that_comes_back_each_night_is_one_incident_until_a_week_has_passed():
    monitor, alerts = subgraph_monitor({"attributes": {"flag": [0, 1]}}), []
    monitor.feed(edges("01", "12", "20", time=1e9))
    for half_day in range(1, 40):
        blind = half_day % 2 and half_day < 20
        flags = [int(n == 0) if blind else (n + half_day) % 2 for n in range(30)]
        time = {"time": 1e9 + 43200 * half_day}
        found = after(monitor, *(node(str(n), flag=flag) | time for n, flag in enumerate(flags)))
        alerts += [(half_day, alert["status"]) for alert in found if alert["kind"] == "health"]
    assert alerts == [(1, "firing"), (2, "resolved"), (3, "firing"), (34, "resolved")]


def test_a_detector_is_blind_if_hardly_any_node_is_complete():
    monitor = subgraph_monitor({"attributes": {"x": [0, 1], "y": [0, 1]}})
    nodes = [node("a", x=0.1, y=0.2), node("b", x=0.5), node("c", x=0.9), node("d", x=0.3)]
    (alert,) = after(monitor, *nodes, *edges("ab", "bc", "ca", "cd"))
    assert "most nodes lack a value for one of x, y" in alert["summary"]


def test_an_event_ahead_of_the_wall_clock_neither_expires_edges_nor_dates_alerts():
    monitor, now = subgraph_monitor({"edge_ttl": "1h"}, alert="any-match"), time.time()
    (alert,) = after(monitor, node("far", now + 80_000), *edges("ab", "bc", "ca", time=now))
    assert parse_time(alert["time"]) <= time.time()


def test_an_untimed_node_does_not_date_an_alert_about_the_past():
    events = {"op": "node", "id": "a"}, *edges("ab", "bc", "ca", time=60)
    (alert,) = after(subgraph_monitor(alert="any-match"), *events)
    assert (alert["time"], alert["backfill"]) == ("1970-01-01T00:01:00Z", True)


def test_scores_between_ticks_are_current_and_lose_no_alert():
    monitor = clique_with_a_leaf(threshold=0.3, every="1d")
    assert not monitor.feed([node("z", x=0.9), *edges(*(("z", str(n)) for n in range(300)))])
    assert monitor.scores()["matches"][0]["score"] == 0.87
    assert statuses(monitor.tick()) == ["firing"]


def test_a_learnt_threshold_that_no_score_can_pass_is_blindness():
    monitor, ids = subgraph_monitor({"attributes": {"team": "category"}}), "abcde"
    for team in range(20):  # In every third, a clique's visitor is of another team.
        names = [f"{team}{name}" for name in ids]
        nodes = [node(name, team=f"t{team}") for name in names]
        nodes += [node(f"{team}{n}", team=f"t{team + (team % 3 == 0)}") for n in "xy"]
        pairs = [(a, b) for a in names for b in names if a < b]
        monitor.feed(nodes + edges(*pairs, (names[0], f"{team}x"), (names[0], f"{team}y")))
    (alert,) = monitor.tick()
    assert alert["evidence"]["problem"] == "blind"
    assert "Set a `threshold`" in alert["summary"]
