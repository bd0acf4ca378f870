"""A period is not judged on half its reporters, and its counts do not depend on their order."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.config import Settings
from graphvigil.stream.events.times import DAY, WEEK
from tests.support.durable import Durable
from tests.support.engines import counts_held, engine_of
from tests.support.running import cli, lines, until_idle, write_config, write_lines

START, NODES, HOT = 1e8 // WEEK * WEEK + 4 * DAY, [f"n{i}" for i in range(12)], 45


def counts(period, periods=56, rate=20):
    """With an outbreak at n3. A node that has nothing to count does not report."""
    draw = np.random.default_rng(0)
    events = [
        {"op": "count", "time": START + n * period, "node": node, "value": int(value)}
        for n in range(periods)
        for node, value in zip(NODES, draw.poisson(rate, len(NODES)), strict=True)
    ]
    events[min(HOT, periods - 1) * len(NODES) + 3]["value"] += 4 * rate + 12
    return [event for event in events if event["value"]]


def uploaded(events, clocked):
    """Each node sends a week's counts on one of the next week's first three days. If the input is
    `clocked`, other events show the time meanwhile."""

    def arrival(event):
        week = (event["time"] - START) // WEEK
        return (
            START + (week + 1) * WEEK + 3 * DAY * random.Random(f"{week}{event['node']}").random()
        )

    ticks = np.arange(START, max(map(arrival, events)), DAY / 4).tolist() if clocked else []
    timed = [(time, {"op": "node", "id": "clock", "time": time}) for time in ticks]
    timed += [(arrival(event), event) for event in events]
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def config_of(period, **scan):
    scan = {"stream": "cases", "period": period, "recurrence": 1000 * period, **scan}
    return {"detectors": [{"name": "d", "scan": scan}]}


def replayed(config, events):
    monitor = Monitor(config)
    return monitor.feed(events) + monitor.finish()


def story(alerts):
    return [(a["id"], a["status"], a["nodes"], a["score"]) for a in alerts]


@pytest.mark.slow
@pytest.mark.parametrize("clocked", [False, True])
@pytest.mark.parametrize(("period", "rate"), [(WEEK, 20), (WEEK, 2), (DAY, 20)])
def test_uploads_by_district_give_the_alerts_of_the_counts_in_order(period, rate, clocked):
    config, events = config_of(period), counts(period, rate=rate)
    expected = replayed(config, events)
    assert [a["nodes"] for a in expected if a["status"] == "firing"] == [["n3"]]
    assert story(replayed(config, uploaded(events, clocked))) == story(expected)


@pytest.mark.slow
def test_so_they_do_in_a_replay_and_in_the_service_through_restarts(tmp_path):
    config, events = config_of(DAY), uploaded(counts(DAY), True)
    file, alerts = tmp_path / "events.jsonl", []
    for at in range(0, len(events), 310):
        write_lines(file, events[at : at + 310])
        alerts += until_idle(tmp_path, sources=[{"file": file}], **config)[1]
    replay = lines(cli("replay", write_config(tmp_path, **config), file).stdout)
    assert story(alerts) == story(replay) == story(replayed(config, counts(DAY)))


def test_the_wait_depends_on_neither_batches_nor_checkpoints(tmp_path):
    config, events = config_of(DAY), uploaded(counts(DAY), True)
    alerts = []
    with Durable(tmp_path, Settings(**config)) as durable:
        for at in range(0, len(events), 23):
            durable.feed(events[at : at + 23], at)
            alerts += durable.checkpoint() if at % 2 else durable.commit()
            durable.restart()
    assert [alert.id for alert in alerts] == [alert["id"] for alert in replayed(config, events)]


def test_the_wait_ends_when_the_last_reporter_has_passed_the_period():
    monitor, events = Monitor(config_of(DAY)), uploaded(counts(DAY, 49), False)
    assert not monitor.feed(events[:-7])
    assert monitor.feed(events[-7:])[0]["nodes"] == ["n3"]


def test_one_reporter_that_is_always_late_holds_up_no_alert():
    events = sorted(counts(DAY), key=lambda e: e["time"] + 5 * DAY * (e["node"] == "n7"))
    monitor = Monitor(config_of(DAY))
    until = next(i for i, event in enumerate(events) if event["time"] > START + (HOT + 2) * DAY)
    assert [alert["nodes"] for alert in monitor.feed(events[:until])] == [["n3"]]


@pytest.mark.parametrize("scan", [{"statistic": "kulldorff"}, {"baseline": "permutation"}])
def test_when_half_the_reporters_fail_the_others_are_no_outbreak(scan):
    def fails(event):
        return event["node"] in NODES[6:] and 36 <= (event["time"] - START) / WEEK < 39

    alerts = replayed(config_of(WEEK, **scan), [e for e in counts(WEEK, rate=60) if not fails(e)])
    (firing,) = [alert for alert in alerts if alert["status"] == "firing"]
    assert (firing["nodes"], parse_time(firing["time"])) == (["n3"], START + (HOT + 1) * WEEK)


def test_nodes_that_rest_every_weekend_count_zero_then():
    def rests(event):
        return event["node"] in NODES[6:] and (event["time"] - START) / DAY % 7 >= 5

    events = counts(DAY, 84)
    zeros = [event | {"value": 0} if rests(event) else event for event in events]
    silent = [event for event in events if not rests(event)]
    assert replayed(config_of(DAY), silent) == replayed(config_of(DAY), zeros) != []


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 10**6))
def test_the_counts_end_the_same_in_any_order(seed):
    draw = random.Random(seed)
    events = [
        {"op": "count", "time": START + time * WEEK / 4, "node": draw.choice("abcde")}
        | {draw.choice(["value", "value", "total"]): draw.randint(1, 9)}
        for time in range(draw.choice([40, 400]))
    ]

    def held(events):
        monitor = Monitor(config_of(WEEK))
        (scan,) = engine_of(monitor).detectors
        scan.divert = id
        size = draw.choice([5, 1000])
        for at in range(0, len(events), size):
            monitor.feed(events[at : at + size])
            assert not monitor.rejected
        monitor.finish()
        return counts_held(scan)

    by_node = sorted(events, key=lambda event: event["node"])
    other = draw.choice([events[::-1], by_node, draw.sample(events, len(events))])
    assert held(other) == held(events)


def test_a_count_older_than_the_horizon_is_still_scanned_in_its_period():
    late = {"op": "count", "time": START + 35 * WEEK, "node": "n8", "total": 200}
    events = counts(WEEK)
    alerts = replayed(config_of(WEEK), [*events[:-24], late, *events[-24:]])
    assert [a["nodes"] for a in alerts if a["status"] == "firing"] == [["n3"], ["n8"]]


def test_many_counts_that_are_too_late_to_be_scanned_are_a_health_incident():
    events = counts(DAY, 140)
    alerts = replayed(config_of(DAY), [*events[:-48], *events[:120], *events[-48:]])
    firing = [a for a in alerts if (a["kind"], a["status"]) == ("health", "firing")]
    assert [alert["evidence"]["problem"] for alert in firing] == ["late_counts"]
    assert "(120)" in firing[0]["summary"]


def test_only_so_many_periods_wait_for_a_time_that_is_far_ahead(monkeypatch, caplog):
    monkeypatch.setattr("graphvigil.stream.detectors.scan.counting.periods._EARLY", 20)
    monitor = Monitor(config_of(DAY))
    for n, event in enumerate(counts(DAY, 20)):
        monitor.feed([event, event | {"node": "wrong", "time": START + (999 - n) * DAY}])
    assert len(counts_held(engine_of(monitor).detectors["d"])) == 20 + 20
    assert caplog.text.count("Too many counts wait") == 1
