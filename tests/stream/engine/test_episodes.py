"""Which incidents are joined into one episode."""

import random
from collections import defaultdict
from functools import partial
from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pytest

from graphvigil import Monitor
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.engine import episodes
from graphvigil.stream.engine.episodes import MAX_DEPTH, Episodes, EpisodesRecord
from graphvigil.stream.engine.ties import Tie
from graphvigil.stream.events.times import format_time
from graphvigil.stream.records import converted
from graphvigil.stream.state import encoding
from tests.support.durable import Durable, SlowJobs
from tests.support.monitors import after, replayed
from tests.support.oncall import links, rule, unlinks

RULES = [rule("x"), rule("y"), rule("z")]


def final(alerts):
    """By incident, its episode after all merges."""
    joined = {}
    for alert in alerts:
        gone = alert.get("merged_episodes", ())
        joined = {name: alert["episode"] if e in gone else e for name, e in joined.items()}
        assert joined.setdefault(alert["incident"], alert["episode"]) == alert["episode"]
    return joined


def sizes(alerts):
    episodes = list(final(a for a in alerts if a["kind"] != "health").values())
    return sorted(map(episodes.count, set(episodes)))


def told(*steps, detectors=RULES):
    monitor = Monitor({"detectors": detectors})
    return [alert for step in steps for alert in after(monitor, *step)]


def windowed(name, **more):
    detector = rule(name)
    detector["subgraph"] |= {"within": "1h", **more}
    return detector


def test_incidents_join_if_they_share_a_node_at_the_same_time():
    assert sizes(told(links("x", "ab"), links("y", "bc"), links("z", "de"))) == [1, 2]
    assert sizes(told(links("x", "ab"), unlinks("ab"), links("y", "bc"))) == [1, 1]


def test_an_incident_that_bridges_two_episodes_merges_the_younger_into_the_older():
    old, young, bridge, end = told(
        links("x", "ab"), links("y", "cd"), links("z", "bc"), unlinks("cd")
    )
    assert (bridge["episode"], bridge["merged_episodes"]) == (old["episode"], [young["episode"]])
    assert (end["incident"], end["episode"]) == (young["incident"], old["episode"])


def test_an_incident_that_grows_onto_another_joins_it():
    assert sizes(told(links("x", "ab"), links("y", "cd"), links("y", "bc"))) == [2]


def test_a_hub_joins_only_the_incidents_that_are_about_it():
    usual = links("other", *((f"client{n}", "dns") for n in range(30)), time=0)
    hits = links("x", ("a", "dns"), time=100), links("y", ("b", "dns"), time=200)
    for by, wanted in (("a", [1, 1]), ("a, b", [1, 1]), ("b", [2])):
        rules = [windowed(name, group_by=by.split(", ")) for name in "xy"]
        assert sizes(told(usual, *hits, detectors=rules)) == wanted


def test_a_chain_of_incidents_is_cut():
    names = [f"n{n}" for n in range(3 * (MAX_DEPTH + 1) + 1)]
    steps = [links("xy"[n % 2], pair) for n, pair in enumerate(pairwise(names))]
    assert sizes(told(*steps)) == [MAX_DEPTH + 1] * 3


@pytest.mark.parametrize(("days", "wanted"), [(6, [2]), (8, [1, 1])])
def test_an_old_standing_incident_does_not_swallow_a_new_one(days, wanted):
    assert sizes(told(links("x", "ab", time=0), links("y", "bc", time=days * 86400))) == wanted


def test_many_incidents_around_one_host_are_one_episode():
    ports = [
        edge | {"attrs": {"port": port, "rule": "x"}}
        for port in range(300)
        for edge in links("x", "ab", time=port)
    ]
    each = {"group_by": ["a", "p.port"]}
    assert sizes(told(ports, detectors=[windowed("x", **each)])) == [300]


def test_a_late_incident_joins_those_of_its_own_time():
    rules, day = [windowed("x"), windowed("y")], 86400
    monitor = Monitor({"detectors": rules})
    events = links("x", "ab", time=0) + links("x", "ab", time=5 * day)
    first, _, present = after(monitor, *events, *links("other", "uv", time=5 * day + 100))
    late = replayed(monitor, links("y", "bc", time=60))[0]
    assert late["detector"] == "y"
    assert first["episode"] == late["episode"] != present["episode"]


def test_the_two_ends_of_a_flood_and_the_rule_that_it_trips_are_one_episode():
    draw, events = np.random.default_rng(0), []
    for hour in range(50):
        pairs = [(f"c{n}", f"s{n % 4}") for n in range(20) for _ in range(draw.poisson(3))]
        events += links("flow", *pairs, time=3600 * hour)
        if hour == 45:
            events += links("flow", *[("c5", "s1"), ("c2", "s2")] * 300, time=3600 * hour + 5)
            events += links("x", ("c5", "s1"), time=3600 * hour + 6)
    scan = {"count": "edges", "period": "1h", "recurrence": "10000h"}
    scans = [{"name": at, "scan": scan | {"at": at}} for at in ("source", "target")]
    alerts = replayed(Monitor({"detectors": [*scans, windowed("x", within="1m")]}), events)
    joined, nodes = final(alerts), defaultdict(set)
    for alert in (alert for alert in alerts if alert["kind"] != "health"):
        nodes[joined[alert["incident"]]].update(alert["nodes"])
    assert sorted(map(sorted, nodes.values())) == [["c2", "s2"], ["c5", "s1"]]
    assert sizes(alerts) == [2, 3]


def random_alerts(draw, nodes):
    """Incidents that fire, grow and resolve, one alert at a time, with their spans and nodes."""
    alerts, spans, held = [], {}, {}
    for time in range(120):
        still_open = [name for name, (_, end) in spans.items() if end == np.inf]
        status = draw.choice(["firing", "updated", "resolved"] if still_open else ["firing"])
        name = f"i{time}" if status == "firing" else draw.choice(still_open)
        spans[name] = spans.get(name, [time])[0], time if status == "resolved" else np.inf
        more = [] if status == "resolved" else draw.sample(range(nodes), 2)
        held[name] = sorted({*held.get(name, ()), *map(str, more)})
        head = f"a{time}", name, status, "d", "subgraph", format_time(time)
        alerts.append(Alert(*head, held[name], 1, "", {"opened": format_time(spans[name][0])}))
    return alerts, spans, held


def joined_by(alerts, restart=lambda: False):
    joiner, plain = Episodes(), []
    for alert in alerts:
        joiner.join([alert], lambda alert: {Tie(node, True) for node in alert.nodes}, np.inf)
        plain.append(
            {key: getattr(alert, key) for key in ("incident", "episode", "merged_episodes")}
        )
        if restart():
            stored = encoding.decode(encoding.encode(joiner.record()))
            joiner = Episodes(converted(stored, EpisodesRecord))
    return plain


@pytest.mark.parametrize("seed", range(30))
def test_episodes_are_the_linked_incidents_as_far_as_the_depth_allows(seed, monkeypatch):
    alerts, spans, nodes = random_alerts(random.Random(seed), [12, 60, 200][seed % 3])
    linked = nx.empty_graph(spans)
    linked.add_edges_from(
        (a, b)
        for a, b in combinations(spans, 2)
        if {*nodes[a]} & {*nodes[b]} and spans[a][0] < spans[b][1] and spans[b][0] < spans[a][1]
    )

    def grouped():
        joined = final(joined_by(alerts))
        return [[name for name in joined if joined[name] == e] for e in set(joined.values())]

    for members in grouped():
        reached = nx.single_source_shortest_path_length(linked.subgraph(members), members[0])
        assert (len(reached), max(reached.values()) <= MAX_DEPTH) == (len(members), True)
    monkeypatch.setattr(episodes, "MAX_DEPTH", 10**9)
    assert sorted(map(sorted, grouped())) == sorted(map(sorted, nx.connected_components(linked)))


@pytest.mark.parametrize("seed", range(10))
def test_a_stored_record_goes_on_alike_even_when_memory_is_short(seed, monkeypatch):
    monkeypatch.setattr(episodes, "_A_NODE", 3)
    monkeypatch.setattr(episodes, "_REMEMBERED", 20)
    alerts = random_alerts(draw := random.Random(seed), 15)[0]
    assert joined_by(alerts) == joined_by(alerts, lambda: draw.random() < 0.3)


@pytest.mark.parametrize("seed", range(3))
def test_restarts_and_slow_jobs_leave_the_episodes_as_they_were_told(seed, location):
    draw, settings, alerts = random.Random(seed), Settings(detectors=RULES), []
    with Durable(location, settings, partial(SlowJobs, seed, False)) as durable:
        for step in range(40):
            pair = draw.sample("abcdefghijklmnop", 2)
            gone = unlinks(*combinations("abcdefghijklmnop", 2)) if step % 10 == 9 else []
            durable.feed(links(draw.choice("xyz"), pair) + gone, 200 * step)
            alerts += durable.checkpoint() if step % 7 == 0 else durable.commit()
            if draw.random() < 0.4:
                before = durable.engine.episodes.record()
                durable.restart()
                assert durable.engine.episodes.record() == before
        stored = dict(durable.store.rows("SELECT incident, episode FROM register"))
        listed = dict(durable.store.rows("SELECT episode, incident_count FROM episodes"))
    keys = "incident", "episode", "merged_episodes"
    assert stored == final({key: getattr(alert, key) for key in keys} for alert in alerts)
    assert listed == {episode: [*stored.values()].count(episode) for episode in stored.values()}
    assert max(listed.values()) > 2
