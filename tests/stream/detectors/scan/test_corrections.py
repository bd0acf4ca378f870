"""A corrected flow counts once, and a count that is revised to missing counts no more."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from graphvigil import Monitor
from graphvigil.stream.config import Settings
from graphvigil.stream.events.times import DAY
from tests.support.durable import Durable
from tests.support.engines import engine_of_state
from tests.support.inputs.cases import PATH, count
from tests.support.monitors import detector_of, replayed, scan_monitor
from tests.support.running import cli, write_config

HOUR = 3600


def flow(pair, time, key, size=1):
    fields = {"source": pair[0], "target": pair[1], "key": key, "attrs": {"bytes": size}}
    return {"op": "edge", "time": time, **fields}


def removal(time, key):
    return {"op": "remove_edge", "time": time, "key": key}


def config_of(**scan):
    return {"detectors": [{"name": "d", "scan": {"count": "edges", "period": "1h", **scan}}]}


def summed(readings):
    """The counts by period and node, with their late changes."""
    sums = Counter()
    for reading in readings:
        sums.update({(reading.period, node): n for node, n in reading.counts.items()})
        for late in reading.amendments:
            sums[late.period, late.node] += late.after
    return {cell: n for cell, n in sums.items() if n}


@pytest.mark.parametrize(
    ("later", "wanted"),
    [
        ([flow("ab", 10, "k", 5)], {(0, "a"): 5}),
        ([flow("ab", 10, "k", 7)], {(0, "a"): 7}),
        ([flow("ab", 9, "k", 7)], {(0, "a"): 5}),
        ([flow("cb", 5 * HOUR, "k", 7)], {(5, "c"): 7}),
        ([flow("aa", 10, "k", 7)], {}),
        ([flow("ab", 10, "other", 7), flow("ab", 10, None, 1)], {(0, "a"): 13}),
        ([removal(10, "k")], {(0, "a"): 5}),
        ([removal(20, "k"), flow("ab", 10, "k", 7)], {(0, "a"): 7}),
        ([removal(20, "k"), flow("ab", 20, "k", 7)], {(0, "a"): 12}),
        ([removal(9, "k"), removal(9, "k")], {}),
    ],
)
@pytest.mark.parametrize("hours", [0, 3], ids=["open", "closed"])
def test_a_keyed_flow_counts_in_its_latest_version(later, wanted, hours):
    monitor, readings = Monitor(config_of(field="bytes", at="source")), []
    detector_of(monitor).divert = readings.append
    monitor.feed([flow("ab", 10, "k", 5), {"op": "heartbeat", "time": hours * HOUR + 10}])
    replayed(monitor, later)
    assert summed(readings) == wanted


def slow_counts(events):
    """The counts at both ends, from a list of the flows that count."""
    flows, latest, removed = [], {}, {}
    for event in events:
        key, time, held = event["key"], event["time"], latest.get(event["key"])
        if event["op"] == "remove_edge":
            if held and time < held["time"]:
                held["attrs"] = {"bytes": 0}
            elif held:
                removed[key] = min(time, removed.get(key, math.inf))
        elif not (key and held) or held["time"] < time >= removed.get(key, math.inf):
            latest[key], removed[key] = dict(event), math.inf
            flows.append(latest[key])
        elif time >= held["time"]:
            held.update(event)
    sums = Counter()
    for each in (each for each in flows if each["source"] != each["target"]):
        for end in ("source", "target"):
            sums[each["time"] // HOUR, each[end]] += each["attrs"]["bytes"]
    return {cell: n for cell, n in sums.items() if n}


@pytest.mark.parametrize("seed", range(3))
def test_the_flows_counted_are_those_of_a_list_through_batches_and_restarts(seed, tmp_path):
    draw, events, readings = random.Random(seed), [], []
    for step in range(400):
        time, key = 900 * max(0, step - draw.choice([0, 0, 1, 9])), step // 4 + draw.randrange(4)
        pair = [f"h{step // 30 + draw.randrange(3)}" for _ in "ab"]
        edge = flow(pair, time, draw.choice([f"k{key}"] * 5 + [None]), draw.randint(1, 3))
        events.append(removal(time, f"k{key}") if draw.random() < 0.15 else edge)
    settings = Settings(**config_of(field="bytes"), horizon="2h", graph={"edge_ttl": "1h"})
    with Durable(tmp_path, settings) as durable:
        for at in range(0, len(events), size := 19 + 30 * seed):
            durable.engine.detectors["d"].divert = readings.append
            durable.feed(events[at : at + size], at)
            durable.checkpoint()
            durable.restart()
        scan = durable.engine.detectors["d"]
        scan.divert = readings.append
        durable.driver.flush(1e9, idle=True, ended=True)
        assert all(run.median > 30 * HOUR for run in scan.record().feed.intake.flows)
    assert summed(readings) == slow_counts(events)


@pytest.mark.parametrize("scan", [{}, {"field": "bytes"}])
@pytest.mark.parametrize("keys", ["same", "new"])
def test_flows_that_are_sent_again_raise_no_alert(scan, keys):
    def hour(number, size=100, prefix=""):
        pairs = [(host, "server") for host in "abcdef" for _ in range(10)]
        return [flow(p, number * HOUR, f"{prefix}{number}-{i}", size) for i, p in enumerate(pairs)]

    events = [event for number in range(30) for event in hour(number)]
    events += [e for n in range(20) for e in hour(29, 119 - n, str(n) * (keys == "new"))[:10]]
    alerts = replayed(Monitor(config_of(at="source", **scan)), events + hour(30))
    assert [alert["nodes"] for alert in alerts[:1]] == [["a"]] * (keys == "new")


def test_flows_that_move_on_are_not_taken_for_a_late_feed():
    events = [flow("ab", hour * HOUR + 600, f"k{i}") for hour in range(4) for i in range(20)]
    monitor = Monitor(config_of())
    assert not monitor.feed(events)
    assert not detector_of(monitor).counts.progress.lateness


def days(span, strata=(None,)):
    random = np.random.default_rng(span.start)
    return [
        count(node, day * DAY, value=int(random.poisson(20)), stratum=stratum)
        for day in span
        for node in "abcdefgh"
        for stratum in strata
    ]


def cell(monitor, day, node):
    scanner = detector_of(monitor).scanner
    (row,) = (row for row in scanner.baseline.rows if row.period == day)
    place = scanner.nodes.places[node]
    return None if row.unknown[place] else row.counts[place]


def test_a_count_that_is_revised_to_missing_is_missing_until_it_is_given_again():
    monitor = scan_monitor()
    monitor.feed([*PATH, *days(range(30)), count("c", 27 * DAY, missing=True)])
    monitor.feed(days(range(30, 32)))
    assert cell(monitor, 27, "c") is None
    monitor.feed([count("c", 27 * DAY, total=23), *days(range(32, 34))])
    assert cell(monitor, 27, "c") == 23


@pytest.mark.parametrize("window", [1, 32])
def test_a_count_that_is_revised_to_missing_is_unlearnt(window):
    def level(revision):
        high = [count("c", day * DAY, total=28) for day in range(20)]
        events = sorted([*days(range(40)), *high], key=lambda event: event["time"])
        monitor = scan_monitor(window=window)
        replayed(monitor, [*PATH, *events, *revision, *days(range(40, 42))])
        scanner = detector_of(monitor).scanner
        return scanner.baseline.rows[-1].means(1)[scanner.nodes.places["c"]]

    assert level([]) > 22.5
    revised = level([count("c", day * DAY, missing=True) for day in range(20)])
    assert revised == pytest.approx(20, abs=2)


def test_strata_that_are_revised_to_missing_leave_the_others_until_none_is_left():
    monitor, history = scan_monitor(), days(range(30), ["young", "old"])
    (young,) = (
        e for e in history if (e["node"], e["time"], e["stratum"]) == ("c", 27 * DAY, "young")
    )
    monitor.feed([*PATH, *history, count("c", 27 * DAY, missing=True, stratum="old")])
    monitor.feed(days(range(30, 32), ["young", "old"]))
    assert cell(monitor, 27, "c") == young["value"]
    monitor.feed([count("c", 27 * DAY, missing=True, stratum="young")])
    monitor.feed(days(range(32, 34), ["young", "old"]))
    assert cell(monitor, 27, "c") is None


@pytest.mark.parametrize("time", ["09:10", "09:30", "09:50"])
def test_a_flow_that_a_later_export_corrects_counts_once(tmp_path, time):
    config, export = write_config(tmp_path, **config_of(field="n", at="source")), tmp_path / "e.csv"
    for row in ("09:30,5,k", f"{time},7,k"):
        export.write_text(f"source,target,time,n,key\na,b,2024-03-04T{row}\n")
        cli("load", config, export)
    assert list(
        engine_of_state(tmp_path / "state").detectors["d"].about("a")["unclosed"].values()
    ) == [7]
