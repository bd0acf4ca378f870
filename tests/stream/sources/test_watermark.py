"""A time that nothing bears out moves nothing, and real gaps and sparse streams still work."""

import json
import random
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.stream.events.times import DAY, YEAR, format_time
from tests.support.engines import engine_of
from tests.support.running import (
    cli,
    eventually,
    in_process,
    lines,
    until_idle,
    write_config,
    write_lines,
)

START, HOUR = 1.6e9 // DAY * DAY, 3600.0
NODES = "abcdefgh"
SCAN = [{"name": "d", "scan": {"stream": "cases", "period": "1h", "recurrence": "100d"}}]


def count(node, time, **fields):
    return {"op": "count", "stream": "cases", "node": node, "time": time, **fields}


def edge(a, b, time):
    return {"op": "edge", "source": a, "target": b, "time": time}


def clean(hours=40, start=START):
    """Counts and edges, with an outbreak at c and d that lasts to the end."""
    draw, events = np.random.default_rng(0), []
    for hour in range(hours):
        for i, node in enumerate(NODES):
            time, hot = start + hour * HOUR + 400 * i, hour >= hours - 3 and node in "cd"
            events.append(count(node, time, value=int(draw.poisson(10 + 50 * hot))))
            events += [edge(node, NODES[i - 1], time)] * (i > 0)
    return events


def with_strays(seed, events):
    """Some are ahead, long past or absent; first, amid or last. Returns the stream and them."""
    draw, mixed, strays = random.Random(seed), list(events), []
    spots = {draw.choice([0, len(events), *draw.sample(range(len(events)), 2)]) for _ in range(4)}
    for spot in sorted(spots, reverse=True):
        near = events[min(spot, len(events) - 1)]["time"]
        time = draw.choice([near + 23 * HOUR, near + YEAR, 0, near - 18 * YEAR, None])
        stray = draw.choice([count("a", time, value=500), edge("a", "h", time)])
        strays.append({key: value for key, value in stray.items() if value is not None})
        mixed.insert(spot, strays[-1])
    return mixed, strays


def clusters(alerts):
    return [(a["id"], a["nodes"], a["score"]) for a in alerts if a["kind"] == "cluster"]


def monitored(events, detectors=SCAN, at_a_time=10**6):
    monitor, alerts, rejected = Monitor({"detectors": detectors}), [], []
    for at in range(0, len(events), at_a_time):
        alerts += monitor.feed(events[at : at + at_a_time])
        rejected += [event for event, _ in monitor.rejected]
    monitor.rejected.clear()
    return alerts + monitor.finish(), rejected + [event for event, _ in monitor.rejected]


def ordered(events):
    return sorted(events, key=lambda event: json.dumps(event, sort_keys=True))


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_strays_are_set_aside_and_the_alerts_are_those_of_the_clean_stream(seed):
    events = clean(28)
    mixed, strays = with_strays(seed, events)
    alerts, rejected = monitored(mixed)
    assert clusters(alerts) == clusters(monitored(events)[0]) != []
    applied = [stray for stray in mixed[-1:] if stray["op"] == "edge" and "time" not in stray]
    assert ordered(rejected + applied) == ordered(strays)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_so_it_is_in_a_replay_and_in_the_service_through_a_restart(seed, tmp_path):
    events = [*clean(), {"op": "heartbeat", "time": START + 40 * HOUR}]
    mixed, strays = with_strays(seed, events)
    expected, named = clusters(monitored(events)[0]), [mixed.index(stray) + 1 for stray in strays]
    file, cut = tmp_path / "events.jsonl", random.Random(seed).choice([max(named), 300])
    alerts = []
    for part in mixed[:cut], mixed[cut:]:
        write_lines(file, part)
        alerts += until_idle(tmp_path, sources=[{"file": file}], detectors=SCAN)[1]
    config = write_config(tmp_path, detectors=SCAN)
    replayed = cli("replay", config, file)
    assert clusters(alerts) == clusters(lines(replayed.stdout)) == expected != []
    set_aside = [json.loads(entry["event"]) for entry in lines(cli("rejected", config).stdout)]
    assert ordered(set_aside) == ordered(strays)
    assert all(f"line {line}:" in replayed.stderr for line in named)


@pytest.mark.parametrize("at_a_time", [7, 10**6])
def test_one_host_whose_clock_stays_ahead_moves_nothing(at_a_time):
    events = clean()
    wrong = [count("z", event["time"] + 9 * HOUR) for event in events]
    mixed = [
        e
        for i, pair in enumerate(zip(events, wrong, strict=True))
        for e in pair[: 1 + (i % 5 == 4 and i > 20)]
    ]
    alerts, rejected = monitored(mixed, at_a_time=at_a_time)
    assert clusters(alerts) == clusters(monitored(events)[0])
    assert ordered(rejected) == ordered(wrong[24::5])


@pytest.mark.parametrize("at_a_time", [1, 10**6])
@pytest.mark.parametrize(
    "events",
    [
        clean(10) + clean(10, START + 90 * DAY),
        [
            count("a", time)
            for time in START + np.random.default_rng(0).exponential(9 * DAY, 60).cumsum()
        ],
        [
            count(f"n{i}", START + i * HOUR - random.Random(i).expovariate(1 / DAY))
            for i in range(200)
        ],
        [
            e
            for i in range(99)
            for e in (edge(i, "x", START + 99 * i), count(i, START + 99 * i - DAY))
        ],
    ],
    ids=["a real gap", "a sparse stream", "reports that come in any order", "a feed a day behind"],
)
def test_no_good_event_is_set_aside(events, at_a_time):
    daily = [{"name": "d", "scan": {"stream": "cases"}}]
    assert monitored(events, daily, at_a_time)[1] == []


def test_today_may_have_begun_in_a_far_time_zone():
    midnight = (time.time() + 13.9 * HOUR) // HOUR * HOUR
    events = [count(node, midnight - day * DAY) for day in (1, 0) for node in NODES]
    assert monitored(events, at_a_time=1)[1] == []


def test_a_node_dated_ahead_outranks_no_real_update():
    now, monitor = time.time(), Monitor({"detectors": SCAN})
    update = {"op": "node", "id": "a", "attrs": {"load": 1}}
    monitor.feed(update | {"time": now - 1})
    monitor.feed(update | {"time": now + 23 * HOUR, "attrs": {"load": 2}})
    assert format_time(now + 23 * HOUR) in monitor.rejected[0][1]
    monitor.feed(update | {"time": now + 600, "attrs": {"load": 3}})
    monitor.feed(update | {"attrs": {"load": 4}})
    assert engine_of(monitor).graph.given("load", 0) == 4


def test_a_first_count_long_before_the_rest_teaches_no_zeros_even_if_it_came_alone():
    alerts, _ = monitored([count("a", 0), *clean()], at_a_time=1)
    assert [a["nodes"] for a in alerts if a["status"] == "firing"] == [["c", "d"]]


def test_a_stream_of_one_node_is_not_held_up_behind_its_stray():
    monitor = Monitor({"detectors": SCAN})
    monitor.feed([count("a", START + hour * HOUR) for hour in range(30)])
    monitor.feed(stray := count("a", START + YEAR))
    monitor.feed(count("a", START + 30 * HOUR))
    assert [event for event, _ in monitor.rejected] == [stray]
    assert engine_of(monitor).clock.reached == START + 30 * HOUR


def hourly(hours=36):
    return [
        count(f"n{n}", START + hour * HOUR, value=30 if (hour, n) == (30, 3) else 2, baseline=2)
        for hour in range(hours)
        for n in range(10)
    ]


def untimed(a, b):
    return {"op": "edge", "source": a, "target": b}


@pytest.mark.parametrize(
    "strays",
    [
        [untimed("n1", "n2"), untimed("n4", "n5")],
        [edge("n1", "n2", START + YEAR), edge("n4", "n5", START + YEAR + DAY)],
        [{"op": "node", "id": "z", "attrs": {}, "time": START + YEAR + i} for i in range(12)],
    ],
)
def test_strays_of_a_rare_kind_do_not_bear_each_other_out(strays):
    mixed = hourly()
    for i, stray in enumerate(strays):
        mixed.insert(150 + 15 * i, stray)
    alerts, rejected = monitored(mixed)
    assert (clusters(alerts), rejected) == (clusters(monitored(hourly())[0]), strays)


def test_a_rare_event_that_is_early_does_not_expire_the_edges_before_their_time():
    def node(name, time):
        return {"op": "node", "id": name, "attrs": {"x": 1}, "time": time}

    events = [edge(f"a{i % 50}", f"b{i % 47}", START + 10 * i) for i in range(500)]
    events[360:360] = [node(name, START + HOUR) for name in "pqr"]
    events[151:151] = [edge(a, b, START + 1500) for a, b in ("xy", "yz", "zx")]
    events.insert(100, node("early", START + 1000 + HOUR))
    rule = {"name": "d", "subgraph": {"template": "triangle", "alert": "any-match"}}
    monitor = Monitor({"graph": {"edge_ttl": "5m"}, "detectors": [rule]})
    assert sorted((monitor.feed(events) + monitor.finish())[0]["nodes"]) == ["x", "y", "z"]


def test_a_rare_feed_that_keeps_ahead_of_the_others_is_applied():
    events = hourly()
    for at in range(340, 20, -10):
        events.insert(at, edge(f"p{at}", f"q{at}", events[at]["time"] + DAY))
    alerts, rejected = monitored(events)
    assert (clusters(alerts), rejected) == (clusters(monitored(hourly())[0]), [])


def test_a_map_without_times_may_come_before_a_history():
    pairs = [(f"n{i}", f"n{i + 1}") for i in range(9)]
    alerts, rejected = monitored([untimed(*pair) for pair in pairs] + hourly())
    dated = monitored([edge(*pair, START) for pair in pairs] + hourly())[0]
    assert rejected == []
    assert clusters(alerts) == clusters(dated) != []


@pytest.mark.parametrize(("step", "block"), [(HOUR, 24), (DAY, 7)])
def test_nodes_may_each_send_a_stretch_of_their_past_in_turn(step, block):
    events = [
        count(node, START + (turn * block + i) * step)
        for turn in range(4)
        for node in NODES
        for i in range(block)
    ]
    assert monitored(events, [{"name": "d", "scan": {"stream": "cases"}}])[1] == []


@pytest.mark.parametrize(
    "strays",
    [
        [count("n9", START + YEAR), count("n9", START + YEAR + 1)],
        [{"op": "heartbeat", "time": START + YEAR}],
    ],
)
def test_nor_do_strays_move_time_that_come_one_by_one(strays):
    events = hourly()
    alerts, rejected = monitored(events[:200] + strays + events[200:], at_a_time=1)
    assert (clusters(alerts), rejected) == (clusters(monitored(events)[0]), strays)


def test_nor_does_one_that_comes_before_the_stream_has_a_pace():
    events = hourly()
    alerts, _ = monitored([*events[:30], count("n9", START + YEAR), *events[30:]], at_a_time=1)
    assert clusters(alerts)[0] == clusters(monitored(events)[0])[0]


def test_an_event_that_waits_for_the_next_shows_in_the_lag_and_then_alerts(tmp_path, monkeypatch):
    monkeypatch.setattr("graphvigil.stream.service.loop.BEHIND", 0.0)
    file = write_lines(tmp_path / "events.jsonl", [*clean(10), count("a", START + 9 * DAY)])
    with in_process(tmp_path, sources=[{"file": file}], detectors=SCAN) as (service, alerts):
        (alert,) = eventually(lambda: list(alerts))
        assert alert.evidence["problem"] == "held"
        assert format_time(START + 9 * DAY) in alert.summary
        assert service._loop.snapshot.lags(time.time() + 100)["d"] >= 100
        write_lines(file, [count("b", START + 9 * DAY + 1)])
        eventually(lambda: any(a.incident == alert.incident for a in alerts[1:]))
        eventually(lambda: service._loop.snapshot.lags(time.time())["d"] == 0)
