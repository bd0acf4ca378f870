"""Rules that alert on what has not happened."""

import json

import pytest

from graphvigil import InputError, Monitor
from graphvigil.runtime.dates import parse_time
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
from tests.support.running import cli, write_lines

UNANSWERED = {
    "template": "(a)-[p:ASKS]->(b)",
    "within": "1m",
    "not_followed_by": {"template": "(b)-[:ANSWERS]->(a)", "within": "30m"},
}
NEW_DEVICE = {
    "template": "(user)-->(device)",
    "not_preceded_by": {"template": "(user)-->(device)", "within": "30d"},
}
TOO_FEW = {"template": "a-->b", "within": "1h", "group_by": ["a"], "having": "count < 3"}


def ask(ends, after, **more):
    return edge(ends, after, type="ASKS", **more)


def answer(ends, after, **more):
    return edge(ends, after, type="ANSWERS", **more)


def times(alerts):
    return [round(parse_time(alert["time"]) - T) for alert in alerts]


def test_a_request_alerts_when_its_wait_has_passed_and_not_before():
    monitor = Monitor(config(**UNANSWERED))
    events = [answer("xc", -5), ask("ax", 0), ask("bx", 0), ask("cx", 10), answer("xa", 1800)]
    assert not monitor.feed([*events, answer("xb", 0)]) + monitor.tick()
    (alert,) = monitor.feed(later(1900))
    assert (story([alert]), times([alert])) == ([("firing", "cx")], [1810])
    assert alert["summary"] == (
        "c → x: 1 ASKS edge, not followed by (b)-[:ANSWERS]->(a) within 30 min."
    )


@pytest.mark.parametrize("dated", [600, 2000], ids=["delayed", "slow"])
def test_a_late_answer_resolves_the_incident_and_says_why(dated):
    monitor = Monitor(config(**UNANSWERED))
    assert story(monitor.feed([ask("ax", 0), *later(1900)])) == [("firing", "ax")]
    (alert,) = monitor.feed([answer("xa", dated), *later(2100)])
    assert (alert["status"], alert["evidence"]["answered"]) == ("resolved", True)
    assert alert["summary"].startswith("Answered late")


def test_an_incident_stays_open_while_one_of_its_requests_has_no_answer():
    rule = UNANSWERED | {"group_by": ["b"]}
    events = [ask("ax", 0), ask("bx", 1), *later(1900), answer("xa", 2000), *later(2100)]
    monitor = Monitor(config(**rule))
    assert story(monitor.feed(events)) == [("firing", "abx")]
    assert story(monitor.feed([answer("xb", 2200), *later(2300)])) == [("resolved", "abx")]


def test_an_answer_may_have_to_agree_with_its_request():
    absent = {"template": "(x)-[q:ANSWERS]->(y) where q.ticket = p.ticket", "within": 60}
    events = [ask("ax", 0, attrs={"ticket": "T1"}), ask("bx", 1, attrs={"ticket": "T2"})]
    events += [answer("yz", 30, attrs={"ticket": "T1"}), *later(100)]
    assert story(run(events, **UNANSWERED | {"not_followed_by": absent})) == [("firing", "bx")]


def test_no_wait_ends_while_a_source_is_cut_off():
    monitor = Monitor(config(**UNANSWERED))
    monitor.feed([ask("ax", 0), *later(60)])
    driver, engine = monitor._driver, engine_of(monitor)
    engine.clock = engine.clock._replace(reached=T + HOUR, watermark=T + HOUR - 10)
    driver.flush(engine.clock.now)
    assert not driver.take().alerts
    assert not monitor.feed([answer("xa", 900), *later(2 * HOUR)]) + monitor.finish()


def test_a_look_back_warms_up_and_then_reports_what_is_new():
    monitor = Monitor(config(**NEW_DEVICE))
    assert not monitor.feed([edge("ax", 0), edge("by", DAY), edge("ax", 20 * DAY)]) + monitor.tick()
    assert engine_of(monitor).detectors["rule"].status()["state"] == "warming-up"
    events = [edge("ax", 45 * DAY), edge("by", 45 * DAY), edge("by", 46 * DAY), *later(47 * DAY)]
    assert story(monitor.feed(events)) == [("firing", "by")]
    assert engine_of(monitor).detectors["rule"].status()["state"] == "watching"


def test_a_node_that_is_dated_long_ago_ends_no_warm_up():
    assert not run([node("a", -900 * DAY), edge("ax", 0), edge("bx", 5), *later(60)], **NEW_DEVICE)


def test_a_slip_in_an_absent_template_is_told_although_the_rule_fires():
    absent = {"template": "(b)-[q:ANSWERS]->(a) where q.tiket = p.ticket", "within": 60}
    events = [ask("ax", 0, attrs={"ticket": 1}), answer("xa", 1, attrs={"ticket": 1}), *later(HOUR)]
    ((status, summary),) = problems(run(events, **UNANSWERED | {"not_followed_by": absent}))
    assert (status, "`tiket`" in summary) == ("firing", True)


def test_a_look_back_judges_a_last_event_that_comes_after_a_long_gap():
    monitor = Monitor(config(**NEW_DEVICE))
    alerts = monitor.feed([*(edge("ax", 60 * n) for n in range(50)), edge("ay", 40 * DAY)])
    assert story(alerts + monitor.tick()) == [("firing", "ay")]
    assert story(monitor.feed(later(40 * DAY + 60)) + monitor.finish()) == []


def test_a_look_back_that_is_added_later_is_warm_at_once():
    monitor = Monitor(config(template="a-[:NONE]->b"))
    monitor.feed([*(edge("ax", day * DAY) for day in range(40)), edge("bx", 39 * DAY + 9)])
    monitor.feed(later(39 * DAY + 60))
    assert story(reconfigured(monitor, **NEW_DEVICE)) == [("firing", "bx")]


def test_a_load_in_any_order_raises_only_what_is_unanswered():
    pairs = [((f"c{n}", "x"), HOUR * n) for n in range(100)]
    events = [ask(ends, time) for ends, time in pairs]
    events += [answer(ends[::-1], time + 60) for ends, time in pairs if time % DAY]
    alerts = run([*later(9 * DAY), *events], **UNANSWERED)
    assert [a["nodes"][0] for a in alerts if a["status"] == "firing"] == [
        f"c{n}" for n in range(0, 100, 24)
    ]


def test_match_lists_no_request_whose_wait_outlasts_the_input(tmp_path):
    file = write_lines(tmp_path / "e.jsonl", [ask("ax", 0), ask("bx", 900), answer("xy", 2000)])
    absent = "--not-followed-by", "(b)-[:ANSWERS]->(a)", "30m"
    result = cli(
        "match", "--edges", file, "--template", "(a)-[:ASKS]->(b)", *absent, "--format", "json"
    )
    assert [match["nodes"] for match in json.loads(result.stdout)["matches"]] == [["a", "x"]]


def test_too_few_is_not_said_of_a_host_that_beats_but_is_when_it_stops():
    monitor = Monitor(config(**TOO_FEW))
    assert not monitor.feed([edge("hx", 600 * n) for n in range(12)]) + monitor.tick()
    alerts = monitor.feed(later(DAY))
    assert story(alerts) == [("firing", "hx"), ("resolved", "hx")]
    assert (times(alerts)[0], alerts[0]["evidence"]["aggregates"]) == (5400 + HOUR, {"count": 2})


def test_none_at_all_is_said_when_the_last_match_leaves():
    alerts = run([edge("hx", 0), edge("hx", 60), *later(5000)], **TOO_FEW | {"having": "count = 0"})
    assert (story(alerts), times(alerts)) == ([("firing", "hx")], [60 + HOUR])


def test_the_rising_part_of_a_condition_does_not_wait():
    rule = TOO_FEW | {"having": "count < 2 or count >= 4"}
    assert times(run([edge("hx", n) for n in range(4)], **rule)) == [3]


def test_a_beacon_is_told_from_a_person():
    rule = TOO_FEW | {"having": "count >= 10 and stddev(gap) < 2 and avg(gap) > 30"}
    events = [edge("bx", 60 * n + n % 2) for n in range(70)]
    events += [edge("px", 60 * n + n * n % 41) for n in range(70)]
    alerts = run(sorted(events, key=lambda event: event["time"]), **rule)
    assert story(alerts) == [("firing", "bx")]
    assert alerts[0]["evidence"]["aggregates"]["stddev(gap)"] == pytest.approx(1.01, abs=0.01)


@pytest.mark.parametrize(
    ("template", "absent", "message"),
    [
        ("a-->b-->c", "(c)-->(a)", "needs `within`"),
        ("u-->s", "(b)-->(a)", "shares no role"),
        ("a-[p]->b", "(b)-[p]->(a)", "has used the name p"),
        ("a-[p]->b", "(b)-[q*2]->(a) where q.x = p.x", "only single edges"),
        ("a-[p]->b", "(b)-[q]->(a) where q.x = r.x", "it names r"),
    ],
)
def test_an_absence_that_cannot_be_read_says_why(template, absent, message):
    with pytest.raises(InputError, match=message):
        Monitor(config(template=template, not_followed_by={"template": absent, "within": 5}))
