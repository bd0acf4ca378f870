"""Random rules on random streams that arrive in any order, against the sorted stream."""

import math
import random
from collections import Counter, defaultdict

import pytest

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.matching import follower
from tests.support.archives import read_in_small_pieces
from tests.support.durable import NOW, Durable, SlowJobs
from tests.support.engines import edges_of
from tests.support.oracles import rules


@pytest.fixture(autouse=True)
def _in_small_pieces(monkeypatch):
    read_in_small_pieces(monkeypatch)
    monkeypatch.setattr(follower, "READ", 11)


def arrivals(draw, events):
    way = draw.choice(["shuffled", "newest first", "by account", "delayed", "stragglers"])
    keys = {
        "shuffled": lambda event: draw.random(),
        "newest first": lambda event: -event["time"],
        "by account": lambda event: event.get("source", ""),
        "delayed": lambda event: event["time"] + draw.random() * 15,
        "stragglers": lambda event: event["time"] + draw.choice([0] * 6 + [-30, 8, 40]),
    }
    return sorted(events, key=keys[way])


def run(draw, case, events, folder):
    """The alerts of each incident, and the graph's edges at the end."""
    options = case.settings | {"alert": "any-match", "every": 2}
    graph = {"edge_ttl": case.ttl} if case.ttl < math.inf else {}
    detectors = [{"name": "r", "subgraph": options}]
    settings = Settings(grace=3, graph=graph, lists=rules.LISTS, detectors=detectors)
    slow, alerts = draw.random() < 0.5, []
    jobs = {"jobs": lambda: SlowJobs(draw.random(), patient=False)} if slow else {}
    with Durable(folder, settings, partitions=draw.choice([1, 3]), **jobs) as durable:
        at, last = 0, max(event["time"] for event in events)
        while at < len(events):
            durable.feed(events[at : (stop := at + draw.choice([1, 4, 20]))], at)
            if draw.random() < 0.3:
                durable.driver.flush(NOW)
            alerts += durable.checkpoint() if draw.random() < 0.2 else durable.commit()
            if draw.random() < 0.2:
                durable.restart()
            at = stop
        durable.feed([{"op": "heartbeat", "time": last + later} for later in (50, 60)], at)
        durable.settle()
        durable.driver.flush(NOW, idle=True)
        durable.settle()
        alerts += durable.commit()
        assert not any(how == "rejected" for _, how in durable.engine.admission.outcomes)
        edges = edges_of(durable.engine.graph)
    incidents = defaultdict(list)
    for alert in alerts:
        if alert.kind == "subgraph":
            incidents[alert.incident].append(alert)
    assert len({alert.id for alert in alerts}) == len(alerts)
    for own in incidents.values():
        statuses = [alert.status for alert in own]
        assert (statuses[0], set(statuses[1:-1]) - {"updated"}) == ("firing", set())
        assert statuses[-1] == "resolved" or not case.within
    return list(incidents.values()), edges


def group_of(case, alerts):
    match = alerts[0].evidence["matches"][0]
    parts = match["roles"] | match.get("values", {})
    return tuple(parts[role] for role in case.group_by) or frozenset(match["nodes"])


def check_matches(case, events, incidents, exact):
    wanted = {(match.group, match.edges) for _, match in rules.births(case, events, 5)}
    counts, listed = Counter(), Counter()
    for alerts in incidents:
        counts[group := group_of(case, alerts)] += alerts[-1].evidence["match_count"]
        matches = (match for alert in alerts for match in alert.evidence["matches"])
        listed.update({(group, rules.edges_in(match)) for match in matches})
    least = Counter(group for group, _ in wanted)
    assert counts >= least
    assert all(each in listed for each in wanted if counts[each[0]] <= 20)
    if exact:
        assert counts == least
        assert set(listed.values()) <= {1}
    return bool(wanted)


def check_groups(case, events, incidents, exact):
    """Each streak has had an incident, which holds no match that another does."""
    streaks, spans, listed = rules.streaks(case, events, 5), defaultdict(list), Counter()
    for alerts in incidents:
        matches = [match for alert in alerts for match in alert.evidence["matches"]]
        first = min(parse_time(edge["time"]) for match in matches for edge in match["edges"])
        spans[group := group_of(case, alerts)].append((first, parse_time(alerts[-1].time)))
        listed.update({(group, rules.edges_in(match)) for match in matches})
    for streak in streaks:
        start, last = streak["start"] - 1e-3, streak["last"] + 1e-3
        assert any(first <= last and start <= end for first, end in spans[streak["group"]])
    if exact:
        assert set(spans) == {streak["group"] for streak in streaks}
        assert set(listed.values()) <= {1}
    return bool(streaks)


def check_standing(case, events, incidents, exact):
    born = {match.nodes for _, match in rules.births(case, events)}
    named = [{node for alert in alerts for node in alert.nodes} for alerts in incidents]
    assert all(any(nodes <= told for told in named) for nodes in born)
    *_, (_, standing) = rules.history(case, events)
    still_open = [
        n for n, own in zip(named, incidents, strict=True) if own[-1].status != "resolved"
    ]
    assert all(any(match.nodes <= nodes for nodes in still_open) for match in standing)
    assert all(any(match.nodes <= nodes for match in standing) for nodes in still_open)
    if exact:
        matches = (m for own in incidents for a in own for m in a.evidence.get("matches", ()))
        assert {frozenset(match["nodes"]) for match in matches} <= born
    return bool(born)


def check(seed, folder):
    """Where events only add, the results are the same. Where they also take away, a match may be
    reported before its removal has come, but none may be missed."""
    draw, exact = random.Random(seed), seed % 4 < 2
    case = rules.random_case(draw, grouped=seed % 2)
    events = rules.random_events(draw, case)
    if exact:
        case.links = [link for link in case.links if not link.absent]
        case.having = case.having and draw.choice(list(rules.RISING.items()))
        case.followed = case.preceded = None
        case.group_by = [part for part in case.group_by if part != "b.risk"]
        described, later = events[: len(rules.NODES)], events[len(rules.NODES) :]
        edges = [event for event in later if event["op"] == "edge"]
        events = described + [{k: v for k, v in edge.items() if k != "key"} for edge in edges]
    for number, event in enumerate(events):  # so that there is one sorted stream
        event["time"] += number / 64
    incidents, edges = run(draw, case, arrivals(draw, events), folder / "any")
    assert edges == run(draw, case, events, folder / "sorted")[1]
    events = [*events, {"op": "heartbeat", "time": events[-1]["time"] + 60}]
    checker = check_groups if case.having else check_matches if case.within else check_standing
    return checker(case, events, incidents, exact)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 60, 20))
def test_in_any_order_a_rule_reports_what_it_would_in_order_and_each_once(first, tmp_path):
    assert sum(check(seed, tmp_path / str(seed)) for seed in range(first, first + 20)) > 5
