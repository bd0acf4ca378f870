"""A time that nothing bears out moves nothing, and real gaps and sparse streams still work."""

import math
import random
import time
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.events.times import DAY, YEAR
from graphvigil.stream.records import converted
from graphvigil.stream.sources.partitions.watermark import (
    Watermark,
    WatermarkRecord,
    claims_of,
    time_at_end,
)
from graphvigil.stream.state import encoding
from tests.support.engines import batch, counts_held, engine_of
from tests.support.running import cli, lines, until_idle, write_config, write_lines

START, HOUR = 1.6e9 // DAY * DAY, 3600.0
NOW, GRACE, HORIZON = START + 5 * YEAR, 10.0, 30 * DAY
NODES = "abcdefgh"
SCAN = [{"name": "d", "scan": {"stream": "cases", "period": "1h", "recurrence": "100d"}}]


def count(node, time, **fields):
    return {"op": "count", "stream": "cases", "node": node, "time": time, **fields}


def edge(a, b, time):
    return {"op": "edge", "source": a, "target": b, "time": time}


def heartbeat(time):
    return {"op": "heartbeat", "time": time}


def claims(events):
    whole = batch(events, NOW)
    untimed = np.isnan(whole["time"])
    whole["time"][untimed] = NOW
    return claims_of(whole, untimed, np.zeros(len(whole), bool), NOW)


def times_after(events):
    return Watermark(GRACE, HORIZON).advance(claims(events)).tolist()


def steady(start=START, steps=20):
    return [count(NODES[i % 8], start + i * HOUR) for i in range(steps)]


def test_time_follows_a_steady_stream_at_once_when_it_knows_its_step():
    assert times_after(steady())[10:] == [event["time"] for event in steady()[10:]]


@pytest.mark.parametrize("off", [DAY, YEAR, 20 * YEAR, -YEAR])
@pytest.mark.parametrize("senders", ["z", "zzzzz", "xyz"])
def test_a_few_senders_with_a_wrong_date_move_nothing(off, senders):
    events = steady()
    wrong = [count(node, events[-1]["time"] + min(off, 4 * YEAR)) for node in senders]
    assert set(times_after(events + wrong)[len(events) - 1 :]) == {events[-1]["time"]}


def test_where_many_send_at_each_step_a_date_two_steps_ahead_moves_nothing():
    events = [count(f"n{n}", START + day * DAY) for day in range(9) for n in range(40)]
    assert times_after([*events, count("z", START + 10 * DAY)])[-1] == START + 8 * DAY


@pytest.mark.parametrize("senders", ["a", "ab", NODES])
@pytest.mark.parametrize("mean", [1, 60, HOUR])
def test_time_follows_every_event_of_an_irregular_stream(senders, mean):
    times = (START + np.random.default_rng(0).exponential(mean, 3000).cumsum()).tolist()
    draw = random.Random(0)
    assert times_after([count(draw.choice(senders), time) for time in times])[1:] == times[1:]


def test_a_stream_that_turns_sparse_is_followed_from_its_third_event_on():
    dense = [count(NODES[i % 8], START + i) for i in range(500)]
    sparse = [count("a", START + HOUR * hours) for hours in (1, 2, 3, 5, 6, 10, 11)]
    assert times_after(dense + sparse)[502:] == [event["time"] for event in sparse[2:]]


@pytest.mark.parametrize("steps", [[], [60] * 70], ids=["after a snapshot", "after shorter steps"])
def test_an_outlier_that_lasts_for_one_longer_step_alerts(steps):
    def value(name, x, time):
        return {"op": "node", "id": name, "attrs": {"x": x}, "time": time}

    events = [value(f"idle{n}", 0, START) for n in range(300)]
    events += [value(n, x / 100, START) for n, x in zip("abcdez", [0, 1, 2, 3, 0, 4], strict=True)]
    events += [edge(a, b, START) for a, b in [*combinations("abcd", 2), "de", "dz"]]
    *calm, up, down, last = (START + np.cumsum([*steps, 60, 120, 60])).tolist()
    events += [value("idle0", 0, time) for time in calm]
    events += [value("z", 0.9, up), value("z", 0.04, down), value("idle0", 0, last)]
    detector = {"name": "d", "subgraph": {"template": "triangle", "threshold": 0.3}}
    monitor = Monitor({"graph": {"attributes": {"x": [0, 1]}}, "detectors": [detector]})
    alerts = monitor.feed(events) + monitor.finish()
    found = [(a["status"], parse_time(a["time"])) for a in alerts if a["kind"] == "subgraph"]
    assert found == [("firing", up), ("resolved", down)]


def test_after_a_real_gap_time_goes_on_once_most_of_the_recent_senders_have():
    later = steady(START + YEAR)
    times = times_after(steady() + later)[20:]
    assert times[2] < START + DAY
    assert times[3:] == [event["time"] for event in later[3:]]


def test_a_lone_sender_crosses_a_gap_with_its_second_event():
    events = [count("a", START + days * DAY) for days in (*range(6), 400, 401)]
    assert times_after(events)[-3:] == [START + days * DAY for days in (5, 5, 401)]


def test_the_present_is_believed_at_once_and_nothing_beyond_it():
    assert times_after([*steady(), count("a", NOW - 60)])[-1] == NOW - 60
    assert times_after(steady() + steady(NOW + YEAR))[-1] == NOW


def test_an_event_without_a_time_moves_none_amid_history():
    undated = {"op": "edge", "source": "a", "target": "b"}
    assert times_after([*steady(), undated])[-1] == steady()[-1]["time"]
    assert times_after([*steady(), undated, undated])[-1] == NOW


def test_a_heartbeat_that_leaps_past_the_horizon_needs_the_next_event():
    last, near, far = steady()[-1]["time"], START + 20 * DAY, START + YEAR
    assert times_after([*steady(), heartbeat(near)])[-1] == near
    assert times_after([*steady(), heartbeat(far), count("a", last)])[-2:] == [last, last]
    assert times_after([*steady(), heartbeat(far), count("a", far)])[-2:] == [last, far]


@given(st.integers(0, 10**6))
def test_time_depends_on_neither_chunks_nor_restarts_nor_later_events(seed):
    draw, events, at = random.Random(seed), [], START
    for _ in range(150):
        at += draw.choice([0, 1, 60, HOUR, HOUR, 50 * DAY * (draw.random() < 0.2)])
        time = draw.choice([at] * 12 + [at + YEAR, at - DAY, 0, NOW - 5, NOW + DAY, None])
        event = heartbeat(time or at) if draw.random() < 0.1 else count(draw.choice(NODES), time)
        events.append({key: value for key, value in event.items() if value is not None})
    watermark, times = Watermark(GRACE, HORIZON), []
    while len(times) < len(events):
        chunk = events[len(times) :][: draw.choice([1, 2, 7, 70])]
        times += watermark.advance(claims(chunk)).tolist()
        if draw.random() < 0.5:
            stored = encoding.decode(encoding.encode(watermark.record()))
            watermark = Watermark(GRACE, HORIZON, converted(stored, WatermarkRecord))
    assert times == times_after(events) == sorted(times)
    assert -math.inf < times[-1] <= NOW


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
    """Some are a year ahead, long past or undated; first, amid or last."""
    draw, mixed = random.Random(seed), list(events)
    spots = {draw.choice([0, len(events), *draw.sample(range(len(events)), 2)]) for _ in range(4)}
    for spot in sorted(spots, reverse=True):
        near = events[min(spot, len(events) - 1)]["time"]
        time = draw.choice([near + YEAR, 0, near - 18 * YEAR, None])
        stray = draw.choice([count("a", time, value=500), edge("a", "b", time)])
        mixed.insert(spot, {key: value for key, value in stray.items() if value is not None})
    return mixed


def clusters(alerts):
    return [(a["id"], a["nodes"], a["score"]) for a in alerts if a["kind"] == "cluster"]


def opened(alerts):
    return [(a["kind"], a["nodes"]) for a in alerts if a["status"] == "firing"]


def monitored(events, detectors=SCAN, at_a_time=10**6):
    """The alerts. No event may be set aside."""
    monitor, alerts = Monitor({"detectors": detectors}), []
    for at in range(0, len(events), at_a_time):
        alerts += monitor.feed(events[at : at + at_a_time])
        assert not monitor.rejected
    return alerts + monitor.finish()


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_with_stray_dates_the_alerts_are_those_of_the_clean_stream(seed):
    events = clean(28)
    assert clusters(monitored(with_strays(seed, events))) == clusters(monitored(events)) != []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_so_it_is_in_a_replay_and_in_the_service_through_a_restart(seed, tmp_path):
    events = [*clean(), heartbeat(START + 40 * HOUR)]
    mixed, expected = with_strays(seed, events), clusters(monitored(events))
    file, cut = tmp_path / "events.jsonl", random.Random(seed).choice([1, 300, len(mixed) - 1])
    alerts = []
    for part in mixed[:cut], mixed[cut:]:
        write_lines(file, part)
        alerts += until_idle(tmp_path, sources=[{"file": file}], detectors=SCAN)[1]
    config = write_config(tmp_path, detectors=SCAN)
    replayed = cli("replay", config, file)
    assert clusters(alerts) == clusters(lines(replayed.stdout)) == expected != []
    assert not cli("rejected", config).stdout


@pytest.mark.parametrize("spot", [0, 3, 100])
def test_a_count_that_is_some_hours_early_waits_for_its_time(spot):
    events, early = clean(), count("a", START + 30 * HOUR, value=500)
    in_order = monitored(sorted([*events, early], key=lambda event: event["time"]))
    assert clusters(monitored([*events[:spot], early, *events[spot:]])) == clusters(in_order)
    assert opened(in_order) == [("cluster", ["a"]), ("cluster", ["c", "d"])]


@pytest.mark.parametrize("at_a_time", [7, 10**6])
def test_one_host_whose_clock_stays_ahead_moves_nothing(at_a_time):
    events = clean()
    wrong = [count("z", event["time"] + 9 * HOUR) for event in events]
    mixed = [
        e
        for i, pair in enumerate(zip(events, wrong, strict=True))
        for e in pair[: 1 + (i % 5 == 4 and i > 20)]
    ]
    alerts = monitored(mixed, at_a_time=at_a_time)
    assert clusters(alerts) == clusters(monitored(sorted(mixed, key=lambda event: event["time"])))
    assert [nodes for kind, nodes in opened(alerts) if kind == "cluster"] == [["c", "d"]]


@pytest.mark.slow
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
def test_time_keeps_up_with_a_good_stream(events, at_a_time):
    monitor = Monitor({"detectors": [{"name": "d", "scan": {"stream": "cases"}}]})
    for at in range(0, len(events), at_a_time):
        monitor.feed(events[at : at + at_a_time])
        assert not monitor.rejected
    counted = sorted(event["time"] for event in events if event["op"] == "count")
    assert engine_of(monitor).clock.reached >= counted[-8]


def test_today_may_have_begun_in_a_far_time_zone():
    midnight = (time.time() + 13.9 * HOUR) // HOUR * HOUR
    events = [count(node, midnight - day * DAY) for day in (1, 0) for node in NODES]
    monitor = Monitor({"detectors": SCAN})
    monitor.feed(events)
    assert counts_held(engine_of(monitor).detectors["d"])[midnight // HOUR].keys() == set(NODES)


def test_a_node_dated_ahead_outranks_no_real_update():
    now, monitor = time.time(), Monitor({"detectors": SCAN})
    update = {"op": "node", "id": "a", "attrs": {"load": 1}}
    monitor.feed(update | {"time": now - 1})
    monitor.feed(update | {"time": now + 23 * HOUR, "attrs": {"load": 2}})
    monitor.feed(update | {"time": now + 600, "attrs": {"load": 3}})
    monitor.feed(update | {"attrs": {"load": 4}})
    assert engine_of(monitor).graph.given("load", 0) == 4


@pytest.mark.slow
@pytest.mark.parametrize("period", [HOUR, 7 * DAY])
@pytest.mark.parametrize("off", [YEAR, 40 * YEAR])
def test_a_first_count_long_before_the_rest_teaches_no_zeros_even_if_it_came_alone(period, off):
    options = {"stream": "cases", "period": period, "origin": START, "recurrence": 2400 * period}
    scan = [{"name": "d", "scan": options}]
    events = [e | {"time": START + (e["time"] - START) * period / HOUR} for e in clean()]
    alerts = monitored([count("a", START - off), *events], scan, at_a_time=1)
    assert alerts == monitored(events, scan)
    assert opened(alerts) == [("cluster", ["c", "d"])]


def test_a_stream_of_one_node_is_not_held_up_behind_its_stray():
    monitor = Monitor({"detectors": SCAN})
    monitor.feed([count("a", START + hour * HOUR) for hour in range(30)])
    monitor.feed(count("a", START + YEAR))
    monitor.feed(count("a", START + 30 * HOUR))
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
    assert clusters(monitored(mixed)) == clusters(monitored(hourly())) != []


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
    assert clusters(monitored(events)) == clusters(monitored(hourly()))


def test_a_map_without_times_may_come_before_a_history():
    pairs = [(f"n{i}", f"n{i + 1}") for i in range(9)]
    alerts = monitored([untimed(*pair) for pair in pairs] + hourly())
    dated = monitored([edge(*pair, START) for pair in pairs] + hourly())
    assert clusters(alerts) == clusters(dated) != []


@pytest.mark.parametrize(("step", "block"), [(HOUR, 24), (DAY, 7)])
def test_nodes_may_each_send_a_stretch_of_their_past_in_turn(step, block):
    events = [
        count(node, START + (turn * block + i) * step)
        for turn in range(4)
        for node in NODES
        for i in range(block)
    ]
    monitor = Monitor({"detectors": [{"name": "d", "scan": {"stream": "cases"}}]})
    assert monitor.feed(events) + monitor.finish() == []
    held = counts_held(engine_of(monitor).detectors["d"])
    assert sum(sum(counts.values()) for counts in held.values()) == len(events)


@pytest.mark.parametrize(
    "strays",
    [
        [count("n9", START + YEAR), count("n9", START + YEAR + 1)],
        [{"op": "heartbeat", "time": START + YEAR}],
    ],
)
def test_nor_do_strays_move_time_that_come_one_by_one(strays):
    events = hourly()
    assert monitored(events[:200] + strays + events[200:], at_a_time=1) == monitored(events)


def test_nor_does_one_that_comes_before_the_stream_has_a_pace():
    events = hourly()
    alerts = monitored([*events[:30], count("n9", START + YEAR), *events[30:]], at_a_time=1)
    assert alerts == monitored(events)


def test_at_the_end_of_the_input_a_count_far_ahead_is_named_and_not_scanned(caplog):
    assert monitored([*clean(), count("a", START + YEAR, value=500)]) == monitored(clean())
    assert "1 period(s), from 2021-09-13" in caplog.text


@pytest.mark.parametrize("before", [3, 200])
@pytest.mark.parametrize(
    ("days", "end"),
    [([20], 20), ([20, 45], 45), ([20, 400], 20), ([400], 0), ([20, 0], 0), ([20, 5], 5)],
)
def test_the_end_of_an_input_bears_out_its_last_event_within_the_horizon(before, days, end):
    events = [edge(NODES[n % 8], "z", START + 1 - before + n) for n in range(before)]
    events += [edge(f"x{n}", "z", START + day * DAY) for n, day in enumerate(days)]
    (watermark := Watermark(GRACE, HORIZON)).advance(claims(events))
    assert time_at_end(START, watermark.latest, HORIZON, NOW) == START + end * DAY


def test_the_end_of_an_input_bears_out_no_date_in_the_future():
    events = [edge(a, "z", NOW - 5 * DAY) for a in NODES] + [edge("x", "z", NOW + DAY)]
    (watermark := Watermark(GRACE, HORIZON)).advance(claims(events))
    assert time_at_end(NOW - 5 * DAY, watermark.latest, HORIZON, NOW) == NOW - 5 * DAY
