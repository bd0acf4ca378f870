"""Random rules on random streams, against trying every assignment of edges."""

import math
import random
from collections import Counter

import pytest

from graphvigil import InputError, Monitor
from graphvigil.api.match import MatchSettings, listed
from graphvigil.runtime.dates import parse_time
from graphvigil.scoring.rules import matcher
from graphvigil.stream.config import Settings
from graphvigil.stream.settings.lists import ListsSettings
from tests.support.durable import Durable
from tests.support.oracles import rules

GRACE, EVERY = 3, 2


@pytest.fixture(params=["in one go", "in small steps"])
def stepping(request, monkeypatch):
    """The second also has the matcher free its memory before every step."""
    if request.param == "in small steps":
        monkeypatch.setattr(matcher, "_CHUNK", 5)
        monkeypatch.setattr(matcher, "_SMALL", -math.inf)
    return 1000 * (request.param == "in small steps")


def cases(seeds):
    for seed in seeds:
        draw = random.Random(seed)
        case = rules.random_case(draw, grouped=seed % 2)
        yield draw, case, rules.random_events(draw, case)


def check_match(draw, case, events):
    case.ttl, case.group_by = math.inf, case.group_by if case.having else []
    shuffled = rules.disordered(draw, events, 1000)
    try:
        settings = MatchSettings(**case.settings).given(
            None, ListsSettings(lists=rules.LISTS).listed
        )
        found = listed([rules.batch_from(shuffled)], settings)["matches"]
    except InputError:  # it names a label or a type that no event has
        found = []
    wanted = Counter()
    if case.having:
        for streak in rules.streaks(case, events):
            wanted[streak["group"]] += len(streak["matches"])
        got = {
            tuple(m["roles"][part] for part in case.group_by) or frozenset(m["nodes"]): m[
                "match_count"
            ]
            for m in found
        }
        if case.settles:  # whose matches may count in several streaks
            got, wanted = set(got), set(wanted)
    elif case.within:
        wanted.update(match.edges for _, match in rules.births(case, events))
        got = Counter(map(rules.edges_in, found))
    else:
        wanted.update({match.nodes for _, match in rules.births(case, events)})
        got = Counter(frozenset(match["nodes"]) for match in found)
    assert got == wanted, case.settings
    return bool(wanted)


def test_match_lists_each_match_and_group_once(stepping):
    assert sum(check_match(*each) for each in cases(range(stepping, stepping + 50))) > 20


def config_of(case):
    options = case.settings | {"alert": "any-match", "every": EVERY}
    graph = {"edge_ttl": case.ttl} if case.ttl < math.inf else {}
    return {
        "grace": GRACE,
        "lists": rules.LISTS,
        "graph": graph,
        "detectors": [{"name": "r", "subgraph": options}],
    }


def ending(events):
    return [{"op": "heartbeat", "time": events[-1]["time"] + later} for later in (20, 60)]


def check_alerts(case, events, alerts):
    """Returns whether there was anything to find."""
    alerts = [alert for alert in alerts if alert["kind"] == "subgraph"]
    last = {alert["incident"]: alert for alert in alerts}
    events = events + ending(events)
    if case.within:
        assert {alert["status"] for alert in last.values()} <= {"resolved"}
        streaks = rules.streaks(case, events, GRACE + EVERY)
        wanted = [
            (e["last"] + case.lasting, len(e["matches"]), sorted(e["nodes"])) for e in streaks
        ]
        got = [(parse_time(a["time"]), a["score"], a["nodes"]) for a in last.values()]
        if any("answered" in alert["evidence"] for alert in last.values()):
            assert sum(score for _, score, _ in got) == sum(count for _, count, _ in wanted)
        elif case.settles:
            assert sorted(round(each[0]) for each in got) == sorted(
                round(each[0]) for each in wanted
            )
        else:
            assert sorted(got) == sorted(wanted), case.settings
        return bool(wanted)
    born = list(rules.births(case, events))
    told = [(parse_time(alert["time"]), set(alert["nodes"])) for alert in alerts]
    for time, match in born:
        assert any(at < time + EVERY and match.nodes <= nodes for at, nodes in told), case.settings
    listed_ = {frozenset(m["nodes"]) for a in alerts for m in a["evidence"].get("matches", ())}
    assert listed_ <= {match.nodes for _, match in born}, case.settings
    *_, (_, standing) = rules.history(case, events)
    still_open = [
        {node for alert in alerts if alert["incident"] == name for node in alert["nodes"]}
        for name in last
        if last[name]["status"] != "resolved"
    ]
    assert all(any(match.nodes <= nodes for nodes in still_open) for match in standing)
    assert all(any(match.nodes <= nodes for match in standing) for nodes in still_open)
    return bool(born)


def check_stream(draw, case, events):
    monitor, alerts = Monitor(config_of(case)), []
    coming = rules.disordered(draw, events, GRACE) + ending(events)
    while coming:
        size = draw.choice([1, 7, 100])
        alerts, coming = alerts + monitor.feed(coming[:size]), coming[size:]
    *_, (_, standing) = rules.history(case, events + ending(events))
    if not case.within:
        count = len({(match.nodes, match.group) for match in standing})
        assert monitor._driver.engine.detectors["r"].matches == count, case.settings
    return check_alerts(case, events, alerts)


def test_a_stream_in_disorder_alerts_on_each_match_and_group(stepping):
    assert sum(check_stream(*each) for each in cases(range(stepping + 100, stepping + 140))) > 15


def check_restarts(draw, case, events, folder):
    coming, alerts = rules.disordered(draw, events, GRACE) + ending(events), []
    with Durable(folder, Settings(**config_of(case))) as durable:
        for at in range(0, len(coming), 9):
            durable.feed(coming[at : at + 9], at)
            alerts += durable.checkpoint() if draw.random() < 0.7 else durable.commit()
            durable.restart()
            assert durable.recovered.faithful
    fields = "kind", "incident", "status", "time", "nodes", "score", "evidence"
    return check_alerts(case, events, [{f: getattr(a, f) for f in fields} for a in alerts])


@pytest.mark.slow
def test_so_it_does_across_restarts(tmp_path):
    each = enumerate(cases(range(200, 230)))
    assert sum(check_restarts(*case, tmp_path / str(n)) for n, case in each) > 10
