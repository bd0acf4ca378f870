import math
import random

import pytest

from graphvigil import InputError, Monitor
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.engine.engine import Engine
from tests.support.engines import engine_of
from tests.support.rules import (
    DAY,
    HOUR,
    T,
    config,
    edge,
    later,
    node,
    problems,
    reconfigured,
    run,
    story,
)

FAN_IN = {
    "template": "(payer)-[p:PAYS]->(payee)",
    "within": "7d",
    "group_by": ["payee"],
    "having": "count(distinct payer) >= 3 and sum(p.amount) > 1000",
}


def test_a_ring_is_told_with_its_roles_and_edges():
    ring = [edge("ab", 0, 1500, key="t1"), edge("bc", HOUR, 1400), edge("ca", 5 * HOUR, 1300)]
    backwards = [edge("xy", 9, 2000), edge("yz", 8, 2000), edge("zx", 7, 2000)]
    template = "(start)-[p:PAYS*3..5]->(start) where p.amount > 1000"
    (alert,) = run(backwards[::-1] + ring, template=template, within="1d", in_order=True)
    assert alert["summary"] == "a → b → c → a: 3 PAYS edges of 4,200 in all (amount), within 5 h."
    assert (alert["time"], alert["score"]) == ("2020-09-13T17:26:40Z", 1)
    (match,) = alert["evidence"]["matches"]
    assert (match["nodes"], match["roles"]) == (["a", "b", "c"], {"start": "a"})
    assert match["edges"][0] == {
        **{"source": "a", "target": "b", "time": "2020-09-13T12:26:40Z"},
        **{"type": "PAYS", "key": "t1", "attrs": {"amount": 1500}},
    }


@pytest.mark.parametrize("within", [None, "1m"])
def test_a_match_that_lives_between_two_ticks_fires(within):
    events = [edge("ab", 1), edge("bc", 1), edge("ca", 2), edge("ca", 4, op="remove_edge")]
    alerts = run(events + later(100), template="triangle", within=within)
    assert story(alerts) == [("firing", "abc"), ("resolved", "abc")]


def test_a_match_ends_when_its_first_edge_expires_even_in_a_gap():
    events = [edge("ab", 0), edge("bc", 20), edge("ab", 50), edge("ca", 100), *later(DAY)]
    alerts = run(events, template="triangle", graph={"edge_ttl": "5m"})
    assert [(a["status"], parse_time(a["time"]) - T) for a in alerts] == [
        *[("firing", 100), ("resolved", 320)]
    ]


def test_a_repeat_and_a_second_offender_have_incidents_of_their_own():
    events = [edge("ax", 0), edge("bx", 20), edge("ax", 50), edge("ax", 111), *later(200)]
    alerts = run(events, template="a-->b", within="1m")
    assert story(alerts) == [
        *[("firing", "ax"), ("firing", "bx"), ("updated", "ax"), ("resolved", "bx")],
        *[("resolved", "ax"), ("firing", "ax"), ("resolved", "ax")],
    ]
    assert len({alert["incident"] for alert in alerts}) == 3
    assert (parse_time(alerts[4]["time"]) - T, alerts[4]["evidence"]["match_count"]) == (110, 2)


def test_without_a_window_matches_that_share_a_node_are_one_incident():
    monitor = Monitor(config(template="(a)-->(b)-->(a)"))
    assert story(monitor.feed([*map(edge, ["ab", "ba", "cd", "dc"], range(4)), *later(30)])) == [
        *[("firing", "ab"), ("firing", "cd")]
    ]
    alerts = monitor.feed([edge("bc", 40), edge("cb", 40), *later(70)])
    assert story(alerts) == [("updated", "abcd"), ("resolved", "cd")]
    assert alerts[1]["evidence"]["merged_into"] == alerts[0]["incident"]
    cuts = [edge(ends, 80 + 20 * n, op="remove_edge") for n, ends in enumerate(["bc", "ab", "cd"])]
    assert story(monitor.feed(cuts + later(200))) == [("resolved", "cd")]


def test_a_group_fires_with_its_aggregates_and_both_ends_of_the_window_count():
    events = [edge("ax", 0, 400), edge("bx", DAY, 400), edge("bx", DAY, 100)]
    (alert,) = run([*events, edge("cx", 7 * DAY, 100.5)], **FAN_IN)
    assert alert["summary"] == (
        "payee x: count(distinct payer) is 3 and sum(p.amount) is 1,000.50 within 7 d."
    )
    assert alert["evidence"]["group"] == {"payee": "x"}
    assert [match["roles"]["payer"] for match in alert["evidence"]["matches"]] == list("cbba")
    assert not run([*events, edge("cx", 7 * DAY + 1, 999)], **FAN_IN)


def test_a_corrected_or_cancelled_payment_leaves_its_group():
    events = [edge("ax", 0, 900, key="1"), edge("bx", 1, 50), edge("ax", 2, 90, key="1")]
    assert not run([*events, edge("cx", 3, 100)], **FAN_IN)
    cancelled = {"op": "remove_edge", "time": T + 3, "key": "1"}
    assert not run([*events, cancelled, edge("cx", 4, 2000)], **FAN_IN)
    assert run([*events, edge("cx", 4, 2000)], **FAN_IN)


def test_a_second_burst_in_an_open_incident_is_told():
    rule = {"template": "a-->b", "within": 100, "group_by": ["b"], "having": "count >= 9"}
    burst, trickle = [edge("ax", 0)] * 30, [edge("ax", after) for after in range(90, 900, 90)]
    alerts = run(burst + trickle + [edge("ax", 900)] * 9, **rule)
    assert story(alerts) == [("firing", "ax"), ("updated", "ax")]


def test_an_edge_that_is_later_than_the_grace_time_still_completes_its_match():
    monitor = Monitor(config(template="a-->b-->c-->d", within="1h", in_order=True))
    assert not monitor.feed([edge("ab", 0), edge("cd", 600), *later(HOUR)])
    assert story(monitor.feed([edge("bc", 300), *later(HOUR + 30)])) == [("firing", "abcd")]


def test_an_edge_that_comes_after_a_tick_is_in_the_windows_that_it_belongs_to():
    monitor = Monitor(config(template="a-->b", within=5, group_by=["b"], having="count >= 3"))
    assert not monitor.feed([edge("ax", 0), edge("bx", 2), edge("dx", 9)]) + monitor.tick()
    assert story(monitor.feed(edge("cx", 3)) + monitor.tick()) == [("firing", "abcx")]


def test_a_feed_that_runs_far_behind_matches_within_itself():
    ahead = [edge((f"p{after}", "q"), DAY + after) for after in range(60)]
    events = [*ahead[:30], edge("ab", 0), *ahead[30:], edge("bc", 30), *later(DAY + 3 * HOUR)]
    alerts = run(events, template="a-->b-->c", within="1m")
    assert (story(alerts), problems(alerts)) == ([("firing", "abc"), ("resolved", "abc")], [])
    assert [parse_time(alert["time"]) - T for alert in alerts] == [30, 90]
    assert all(alert["backfill"] and parse_time(alert["raised"]) > T + DAY for alert in alerts)


def test_a_label_that_comes_after_its_edges_completes_the_match_once():
    events = [node("q", label="guest"), edge("ax", 1), node("a", 30, label=["staff", "guest"])]
    events += [node("a", 50, label="guest"), *later(200)]
    alerts = run(events, template="(a:guest)-->(b)", within="1m")
    assert [(a["status"], a["score"]) for a in alerts] == [("firing", 1), ("resolved", 1)]


def test_an_untimed_node_counts_for_the_history_that_follows_it():
    monitor = Monitor(config(template="(a:guest)-->(b)", within="1m"))
    events = [{"op": "node", "id": "a", "label": "guest"}, edge("ax", 1), *later(30)]
    assert story(monitor.feed(events)) == [("firing", "ax")]


def test_a_hub_is_named_and_matching_goes_on_elsewhere():
    spokes = [edge((f"s{n}", "hub"), n / 100) for n in range(3000)]
    spokes += [edge(("hub", f"t{n}"), 40 + n / 100) for n in range(3000)]
    events = [*spokes, edge("ab", 80), edge("bc", 81), *later(3 * HOUR)]
    alerts = run(events, template="a-->b-->c", within="10m", group_by=["b"])
    (fired, summary), (ended, _) = problems(alerts)
    assert (fired, ended) == ("firing", "resolved")
    assert summary.startswith("hub is a hub: one edge there had over 1,000 matches")
    firing = [
        alert["evidence"]["group"]["b"] for alert in alerts[:] if "group" in alert["evidence"]
    ]
    assert set(firing) == {"hub", "b"}


def test_a_full_rule_says_so_and_takes_new_matches_once_there_is_room():
    monitor = Monitor(config(template="a-->b", max_matches=2))
    alerts = monitor.feed(map(edge, ["ab", "cd", "ef"], range(3))) + monitor.tick()
    assert story(alerts) == [("firing", "ab"), ("firing", "cd")]
    assert alerts[-1]["evidence"]["problem"] == "too_many_matches"
    alerts = monitor.feed([edge("ab", 5, op="remove_edge"), edge("gh", 6)]) + monitor.tick()
    assert story(alerts) == [("resolved", "ab"), ("firing", "gh")]


@pytest.mark.parametrize(
    "ignore", ["10.0.0.1", {"label": "bank"}, {"cidr": "10.0.0.0/24"}, "10.0.0.0/24"]
)
def test_an_ignored_node_is_in_no_match_not_even_inside_a_path(ignore):
    events = [node("10.0.0.1", label="x;bank"), edge(("a", "10.0.0.1"), 1)]
    events += [edge(("10.0.0.1", "c"), 2), edge("ab", 3), edge("bc", 4)]
    alerts = run(events, template="(a)-[*2]->(c)", within="1h", ignore=[ignore])
    assert story(alerts) == [("firing", "abc")]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("(a:gest)-->(b)", "No node has the label `gest`; the nearest that occurs is `guest`."),
        ("(a)-[:PAY]->(b)", "No edge has the type `PAY`; the nearest that occurs is `PAYS`."),
        ("a-->b where a.amount > 1", "No node has the attribute `amount`; edges have that"),
        ("a-[p]->b where p.amuont > 1", "attribute `amuont`; the nearest that occurs is `amount`"),
        ("a-->b where a.time > 1", "that is a field of an edge"),
        ("a-->b where a.age > 9 and a.age < 3", "no `age` meets all the conditions on a"),
    ],
)
def test_a_rule_that_can_never_match_says_so_at_once(template, words):
    events = [node("a", label="guest", attrs={"age": 5}), edge("ab", 1, 10), *later(30)]
    (alert,) = Monitor(config(template=template)).feed(events)
    assert alert["evidence"]["problem"] == "never_matches"
    assert words in alert["summary"]


def test_a_name_that_is_like_no_other_is_missed_after_an_hour_until_it_occurs():
    monitor = Monitor(config(template="(a)-[:REFUNDS]->(b)", within="1m"))
    assert not monitor.feed([edge("ab", 0, 10), *later(HOUR - 30)])
    assert problems(monitor.feed(later(HOUR + 30)))[0][0] == "firing"
    alerts = monitor.feed([edge("ab", 2 * HOUR, type="REFUNDS"), *later(2 * HOUR + 30)])
    assert [(a["kind"], a["status"]) for a in alerts] == [
        *[("subgraph", "firing"), ("health", "resolved")]
    ]


def test_a_changed_rule_keeps_its_window_and_the_incidents_that_still_hold():
    monitor = Monitor(config(**FAN_IN))
    events = [edge(ends, n, 600) for n, ends in enumerate(["ax", "bx", "cx", "ay", "by", "cy"])]
    assert (
        len(monitor.feed([*events, edge("az", 7, 600), edge("bz", 8, 600)]) + monitor.tick()) == 2
    )
    assert story(reconfigured(monitor, **FAN_IN, ignore=["y"])) == [("resolved", "abcy")]
    looser = FAN_IN | {"having": "sum(p.amount) > 1000"}
    assert story(reconfigured(monitor, **looser, ignore=["y"])) == [("firing", "abz")]
    assert story(monitor.feed(later(8 * DAY))) == [("resolved", "abcx"), ("resolved", "abz")]


@pytest.mark.parametrize(
    "rule",
    [
        FAN_IN,
        {"template": "(a)-[:PAYS*2]->(b)", "within": "1d", "in_order": True},
        {"template": "(a:bank)-[:PAYS]->(b)-->(a)"},
    ],
)
def test_a_rule_that_is_added_later_has_the_incidents_of_one_that_was_always_there(rule):
    draw, names = random.Random(0), "abcdefghijklmnop"
    events = [node(name, label="bank") for name in "abc"]
    events += [edge(draw.sample(names, 2), 4 * HOUR * n, draw.randint(1, 700)) for n in range(200)]
    always, added = Monitor(config(**rule)), Monitor(config(template="a-[:NONE]->b"))
    for monitor in (always, added):
        monitor.feed(events)
        monitor.tick()
    told = story(reconfigured(added, **rule))
    open_ones = [
        sorted(
            "".join(sorted(each.nodes)) for each in engine_of(m).detectors["rule"].incidents.open
        )
        for m in (always, added)
    ]
    assert open_ones[0] == open_ones[1] != []
    assert sorted(told) == [("firing", nodes) for nodes in open_ones[0]]


def test_for_what_the_archive_has_lost_a_new_rule_starts_from_the_live_graph():
    monitor = Monitor(config(template="a-[:NONE]->b"))
    monitor.feed([node("a", label="db"), edge("ab", 1, key="k"), edge("bc", 2), edge("ad", 2)])
    archive = engine_of(monitor).archive
    archive.prune(math.inf, 0, math.inf, archive.end, 0)
    assert story(reconfigured(monitor, template="(a:db)-->(b)")) == []
    assert story(reconfigured(monitor, template="(a:db)--b--c")) == [("firing", "abc")]
    gone = {"op": "remove_edge", "time": T + 3, "key": "k"}
    assert story(monitor.feed(gone) + monitor.tick()) == [("resolved", "abc")]


def test_the_starting_graph_has_direction_and_types(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target,type\na,b,OWNS\nd,c,OWNS\n")
    graph = {"edges": tmp_path / "edges.csv"}
    monitor = Monitor(config(graph=graph, template="(a)-[:OWNS]->(b)-[:PAYS]->(a)"))
    (alert,) = monitor.feed([edge("ba", 0, 5), edge("dc", 0, 5)]) + monitor.tick()
    assert [edge["time"] for edge in alert["evidence"]["matches"][0]["edges"]] == [
        *[None, "2020-09-13T12:26:40Z"]
    ]


def test_a_plain_rule_still_gives_scores():
    monitor = Monitor(config(template="triangle"))
    loads = [node(name, attrs={"load": n / 4}) for n, name in enumerate("abcd")]
    monitor.feed([*loads, *map(edge, ["ab", "bc", "ca", "cd"], range(4))])
    (match,) = monitor.scores()["matches"]
    assert (match["nodes"], match["weights"]) == (["a", "b", "c"], {"load": 1.0})


def test_it_keeps_only_what_it_can_use_for_as_long_as_it_can():
    monitor, held = Monitor(config(**FAN_IN | {"within": "1m"})), []
    for part in range(3):
        times = range(1000 * part, 1000 * part + 1000)
        monitor.feed(edge((f"a{t}", f"b{t // 2}"), t, 5, key=str(t)) for t in times)
        monitor.feed(edge((f"c{t}", f"d{t}"), times[-1], type="OTHER") for t in times)
        follower = engine_of(monitor).detectors["rule"].record().follower
        held.append((len(follower.matcher.ids), len(follower.texts)))
    assert held[0] == held[2] < (250, 200)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alert": "outliers", "within": 5}, "`within` goes with `alert: any-match`"),
        ({"having": "count > 1"}, "`having` needs `within`"),
        ({"group_by": ["c"]}, "`group_by` names c"),
        ({"ignore": [{"lable": "x"}]}, "write `ignore` like"),
        ({"ignore": [{"cidr": "10.0.0.0/40"}]}, "is not a network"),
    ],
)
def test_bad_settings_say_why(options, message):
    with pytest.raises(InputError, match=message):
        Monitor(config(template="a-b", **options))


@pytest.mark.parametrize("amount", ["1,200.50", "$5000", "high"])
def test_a_value_that_should_be_a_number_and_is_not_is_told(amount):
    events = [edge("ab", 0, "900.00"), edge("ab", 1, "n/a"), edge("cd", 60, amount), *later(99)]
    monitor = Monitor(config(template="(a)-[p]->(b) where p.amount > 1000", within="1m"))
    (alert,) = monitor.feed(events)
    assert alert["evidence"]["problem"] == "not_a_number"
    assert f"`amount` is {amount!r} on an edge" in alert["summary"]
    alerts = monitor.feed([edge("ab", 3 * HOUR, 5), *later(3 * HOUR + 30)])
    assert [status for status, _ in problems(alerts)] == ["resolved"]


@pytest.mark.parametrize("given", [True, "true", "TRUE"])
@pytest.mark.parametrize("where", ["p.ok = true", 'p.ok = "true"', "p.ok != false"])
def test_a_truth_value_is_one_however_it_is_sent_or_asked_for(given, where):
    events = [edge("ab", 0, attrs={"ok": given}), edge("cd", 1, attrs={"ok": "false"})]
    alerts = run(events, template=f"(a)-[p]->(b) where {where}")
    assert story(alerts) == [("firing", "ab")] * (given != "TRUE" or '"' not in where)


@pytest.mark.parametrize(
    "where",
    [
        "p.time - a.opened < 7 * 86400",
        'a.opened > "2020-09-01"',
        "a.opened > 2020-01-10",
        "a.opened >= 2020-09-11T02:00+02:00",
    ],
)
def test_a_date_is_its_seconds(where):
    nodes = [node("a", attrs={"opened": "2020-09-11"}), node("c", attrs={"opened": "2019-09-11"})]
    alerts = run([*nodes, edge("ab", 1), edge("cd", 2)], template=f"(a)-[p]->(b) where {where}")
    assert (story(alerts), problems(alerts)) == ([("firing", "ab")], [])


@pytest.mark.parametrize("group_by", [[], ["payer"]])
def test_a_count_of_nodes_that_no_group_can_reach_is_told(group_by):
    events = [edge((payer, "m"), n, 900) for n, payer in enumerate("abcd")]
    ((_, summary),) = problems(run(events, **FAN_IN | {"group_by": group_by}))
    assert "count(distinct payer) is at most" in summary


def test_edges_that_expire_within_the_window_are_pointed_out_of_the_present_settings_only(caplog):
    monitor = Monitor(config(template="triangle", within="1d", graph={"edge_ttl": "1h"}))
    assert "`edge_ttl`" in caplog.text
    caplog.clear()
    Engine(monitor._driver.engine.settings)  # as a restart does with the stored settings
    assert not caplog.text


@pytest.mark.parametrize("graph", [{}, {"edge_ttl": "1d"}])
@pytest.mark.parametrize("window", [{}, {"within": "2d"}])
def test_a_rule_gets_back_the_edges_that_a_longer_ttl_would_have_kept(graph, window):
    ring = {"template": "(a)-[*3]->(a)", **window}
    monitor = Monitor(config(**ring, graph={"edge_ttl": "3h"}))
    events = [edge("uv", 0), *(edge((f"x{n}", "y"), n * HOUR) for n in range(1, 10))]
    events += [edge(ends, 10 * HOUR) for ends in ("vw", "ab", "bc", "ca")]
    assert story(monitor.feed(events) + monitor.tick()) == [("firing", "abc")]
    assert story(reconfigured(monitor, **ring, graph=graph)) == []
    assert story(monitor.feed([edge("wu", 11 * HOUR)]) + monitor.tick()) == [("firing", "uvw")]


def test_a_shorter_ttl_ends_the_matches_whose_edges_are_too_old():
    monitor = Monitor(config(template="triangle"))
    events = [edge(ends, 0) for ends in ("ab", "bc", "ca")]
    assert story(monitor.feed(events) + monitor.tick()) == [("firing", "abc")]
    assert reconfigured(monitor, template="triangle", graph={"edge_ttl": "1h"}) == []
    assert story(monitor.feed(later(2 * HOUR)) + monitor.tick()) == [("resolved", "abc")]
