"""What a rule's groups add up, and what their incidents show."""

import pandas as pd
import pytest

from graphvigil import InputError, Monitor, match
from tests.support.rules import DAY, HOUR, config, edge, later, node, problems, run, story
from tests.support.running import eventually, in_process, write_lines
from tests.support.web import Api

UPLOADS = {"template": "(a)-[p]->(b) where p.gb >= 1", "within": "1d"}


def uploads(*sizes):
    return [edge("hx", 100 * n, attrs={"gb": size}) for n, size in enumerate(sizes)]


@pytest.mark.parametrize(("term", "value"), [("sum", 600), ("avg", 600), ("count", 1)])
def test_an_edge_in_two_matches_counts_once(term, value):
    events = [edge("am", 0, 600), edge("mb", 1, 5), edge("mc", 2, 5), *later(2 * DAY)]
    rule = {"template": "(a)-[p]->(m)-[q]->(b)", "within": "1d", "group_by": ["m"]}
    assert not run(events, **rule, having=f"{term}(p.amount) > {value}")
    assert run(events, **rule, having=f"{term}(p.amount) >= {value} and count >= 2")


@pytest.mark.parametrize("timed", [True, False])
def test_without_a_window_match_tests_too_few_at_the_end_of_its_input(timed):
    edges = pd.DataFrame([edge(ends, n) for n, ends in enumerate(["ax", "bx", "by", "bz"])])
    edges = edges[["source", "target", *["time"] * timed]]
    found = match(edges=edges, template="a-->b", group_by="a", having="count < 3")["matches"]
    assert [group["roles"] for group in found] == [{"a": "a"}]


def test_a_node_value_that_comes_late_reaches_its_aggregate():
    rule = {"template": "a-->b", "within": "1h", "group_by": ["a"]}
    monitor = Monitor(config(**rule, having="count(distinct b.country) >= 2"))
    events = [node("x", attrs={"country": "NO"}), edge("ax", 10), edge("ay", 20), *later(400)]
    assert not monitor.feed(events)
    alerts = monitor.feed(node("y", 5, attrs={"country": "SE"})) + monitor.tick()
    assert story(alerts) == [("firing", "axy")]


def test_a_huge_amount_leaves_no_trace_in_a_sum():
    events = [edge("ax", 0, 1e20), *(edge("ax", 8 + n, 0.1) for n in range(1, 5))]
    rule = {"template": "(a)-[p]->(b)", "within": 10, "group_by": ["a"]}
    alerts = run([*events, *later(12)], **rule, having="sum(p.amount) = 0.4")
    assert alerts[0]["evidence"]["aggregates"] == {"sum(p.amount)": 0.4}


def test_groups_go_by_the_values_of_edges_and_nodes():
    events = [node(name, attrs={"country": "NO" if name < "y" else "SE"}) for name in "uvwyz"]
    events += [edge(("s", host), 1, attrs={"port": 22}) for host in "uvwy"]
    events += [edge(("s", host), 2, attrs={"port": 80 + n}) for n, host in enumerate("uvw")]
    rule = {"template": "(a)-[p]->(b)", "within": "1h", "having": "count(distinct b) >= 3"}
    (alert,) = run(events, **rule, group_by=["a", "p.port", "b.country"])
    assert alert["evidence"]["group"] == {"a": "s", "p.port": 22, "b.country": "NO"}
    assert alert["summary"].startswith("a s, p.port 22, b.country NO: count(distinct b) is 3")


@pytest.mark.parametrize(("part", "message"), [("q.port", "it names q"), ("r.x", "of one edge")])
def test_a_value_that_no_match_has_one_of_names_no_group(part, message):
    with pytest.raises(InputError, match=message):
        Monitor(config(template="(a)-[p]->(b)-[r*2]->(c)", within=5, group_by=[part]))


def test_a_transfer_to_oneself_matches_only_a_template_that_asks_for_it():
    events = [edge("aa", 0, 5), edge("ab", 1, 5)]
    assert story(run(events, template="(a)-[p]->(a)", within=5)) == [("firing", "a")]
    assert story(run(events, template="(a)-->(b)", within=5)) == [("firing", "ab")]
    frame = pd.DataFrame(events)[["source", "target"]]
    assert match(edges=frame, template="(a)-->(a)")["match_count"] == 1


def test_a_total_that_grows_by_half_is_told_at_once_and_the_end_has_the_latest_matches():
    alerts = run([*uploads(1, 1, 1, 1, 99, *[2] * 21), *later(2 * DAY)], **UPLOADS)
    sizes = [[m["edges"][0]["attrs"]["gb"] for m in a["evidence"]["matches"]] for a in alerts]
    assert (sizes[3], alerts[3]["evidence"]["totals"]) == ([99, 1, 1, 1, 1], {"p.gb": 103})
    assert (sizes[-1], alerts[-1]["evidence"]["totals"]) == ([2] * 20, {"p.gb": 145})


@pytest.mark.slow
def test_an_incident_shows_the_matches_that_raised_no_alert(tmp_path):
    file, events = tmp_path / "events.jsonl", uploads(*[1] * 7, 1.25)
    settings = config(**UPLOADS) | {"sources": [{"file": write_lines(file, events)}]}
    with in_process(tmp_path, **settings, http="127.0.0.1:0") as (service, alerts):
        api, name = Api(service.url), eventually(lambda: alerts)[0].incident
        eventually(lambda: api.get(f"incidents/{name}")["evidence"]["totals"] == {"p.gb": 8.25})
        assert api.get(f"incidents/{name}")["score"] == 8 > alerts[-1].score


def test_an_incident_that_grows_a_node_at_a_time_sends_few_alerts_and_still_ends():
    spokes = [("hub", f"n{n}") for n in range(2000)]
    events = [edge(ends, 20 * n) for n, ends in enumerate(spokes)]
    events += [edge(ends, DAY + 20 * n, op="remove_edge") for n, ends in enumerate(spokes)]
    alerts = run([*events, *later(2 * DAY)], template="a-->b")
    assert len({alert["incident"] for alert in alerts}) == 1
    assert (len(alerts) < 40, alerts[-1]["status"]) == (True, "resolved")
    assert max(alert["score"] for alert in alerts) > 2000 / 1.6


def test_never_matches_ends_once_the_rule_has_matched():
    monitor = Monitor(config(template="(a)-[:PAYS|REFUNDZ]->(b)", within=5))
    assert problems(monitor.feed([edge("ab", 0, type="REFUNDS"), *later(60)]))[0][0] == "firing"
    alerts = monitor.feed([edge("ax", 100, 5), *later(HOUR)])
    assert [status for status, _ in problems(alerts)] == ["resolved"]
