import math
import random
import time
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from graphvigil import Monitor
from graphvigil.runtime.progress import quietly
from graphvigil.stream.events.times import DAY, format_time
from tests.support.engines import batch, engine_of
from tests.support.inputs.cases import NODES, PATH, count, noisy
from tests.support.inputs.events import edges
from tests.support.monitors import replayed, scan_monitor, statuses


def one_day(day, hot="", **fields):
    return [count(n, day * DAY, value=30 if n in hot else 2, baseline=2, **fields) for n in NODES]


def test_given_baselines_alert_from_the_first_period():
    (alert,) = replayed(scan_monitor(), PATH + one_day(0, "cd"))
    assert (alert["kind"], alert["nodes"], alert["time"]) == (
        "cluster",
        ["c", "d"],
        format_time(DAY),
    )
    assert alert["score"] == pytest.approx(60 * np.log(15) - 56)
    assert alert["evidence"]["by_node"]["c"] == {
        "observed": 30,
        "expected": 2,
        "observed_by_period": [30],
        "expected_by_period": [2],
    }
    assert alert["backfill"]


def test_a_recent_alert_is_not_backfill():
    (alert,) = replayed(scan_monitor(), one_day(time.time() // DAY - 1, "c"))
    assert "backfill" not in alert


@pytest.mark.parametrize("statistic", ["poisson", "kulldorff"])
def test_a_lasting_outbreak_on_learnt_baselines_is_one_incident(statistic):
    monitor = scan_monitor(statistic=statistic, recurrence="1000d")
    alerts = replayed(monitor, PATH + noisy(range(60), range(30, 40)))
    assert len({alert["incident"] for alert in alerts}) == 1
    assert {"c", "d"} <= set(alerts[0]["nodes"])
    assert (alerts[0]["time"], alerts[-1]["time"]) == (format_time(31 * DAY), format_time(43 * DAY))
    assert alerts[-1]["status"] == "resolved"


def test_shuffling_within_the_grace_time_changes_nothing():
    draw, events = random.Random(0), noisy(range(40), [30])
    events += [e | {"time": 30 * DAY + draw.randrange(-2000, 2000)} for e in PATH + edges("dh")]
    events += edges("ce", time=29 * DAY) + edges("ce", op="remove_edge", time=30 * DAY - 100)
    results = [
        replayed(
            scan_monitor(grace="2d"),
            sorted(events, key=lambda e: e["time"] + draw.random() * spread),
        )
        for spread in (0, 2 * DAY, 2 * DAY)
    ]
    results = [[alert | {"raised": "by arrival"} for alert in alerts] for alerts in results]
    assert results[0]
    assert results[0] == results[1] == results[2]


def test_a_cluster_follows_edges_that_were_alive_in_its_period_only():
    link = edges("ah", time=100) + edges("ah", op="remove_edge", time=200)
    (joined,) = replayed(scan_monitor(), one_day(0, "ah") + link)
    assert joined["nodes"] == ["a", "h"]
    assert [a["nodes"] for a in replayed(scan_monitor(), link + one_day(1, "ah"))] == [["a"], ["h"]]


def test_values_add_totals_replace_and_repeats_are_harmless():
    events = [
        *one_day(0),
        count("a", 1, total=50),
        count("a", 0.5, total=999),
        *[count("a", 2, value=-10, event_id="fix")] * 3,
        count("a", 3),
        count("b", 3, total=-5),
    ]
    (alert,) = replayed(scan_monitor(), events)
    assert alert["evidence"]["observed"] == 41


def test_a_period_waits_for_the_grace_time_unless_a_heartbeat_vouches_for_it():
    monitor = scan_monitor(grace="1h")
    assert not monitor.feed([*one_day(0, "c"), count("a", DAY + 1800)])
    assert statuses(monitor.feed({"op": "heartbeat", "stream": "cases", "time": DAY})) == ["firing"]


@pytest.mark.parametrize(
    ("origin", "end"),
    [(None, "2020-03-09T00:00:00Z"), ("2020-01-05T06:00:00Z", "2020-03-08T06:00:00Z")],
)
def test_weeks_start_on_monday_unless_set_otherwise(origin, end):
    monitor = scan_monitor(period="7d", origin=origin)
    assert replayed(monitor, count("a", "2020-03-04", value=30, baseline=1))[0]["time"] == end


def test_a_silent_feed_is_a_health_alert_and_its_return_no_outbreak():
    alerts = replayed(scan_monitor(recurrence="1000d"), PATH + noisy([*range(30), *range(45, 50)]))
    assert [(a["kind"], a["status"]) for a in alerts] == [
        ("health", "firing"),
        ("health", "resolved"),
    ]


def test_counts_that_always_come_after_their_period_need_no_grace():
    def stream():
        for day in range(1, 6):
            yield from edges("ab", time=day * DAY + 3600) + one_day(day - 1, "c" * (day == 3))

    monitor = scan_monitor()
    assert [(a["nodes"], a["time"]) for a in replayed(monitor, stream())] == [
        (["c"], format_time(3 * DAY))
    ]
    assert not engine_of(monitor).admission.outcomes["count", "late"]


def test_a_gap_of_decades_in_short_periods_is_skipped():
    events = [count("a", 0, value=1, baseline=1), *[count("a", 1.5e9, value=45, baseline=1)] * 2]
    assert replayed(scan_monitor(period="1s"), events)[-1]["time"] == format_time(1.5e9 + 1)


def test_history_that_is_sent_again_is_not_counted_again():
    monitor, events = scan_monitor(), noisy(range(100))
    events = [event | {"event_id": i} for i, event in enumerate(events)]
    monitor.feed(events + events)
    outcomes = engine_of(monitor).admission.outcomes
    assert outcomes["count", "applied"] == outcomes["count", "duplicate"] == 800


def test_an_outage_neither_ends_an_outbreak_nor_inflates_baselines_when_it_is_filled_in():
    monitor = scan_monitor(recurrence="1000d")
    later = edges(*pairwise(NODES), time=45 * DAY + 60)
    alerts = monitor.feed(PATH + noisy(range(31), [30]) + later)
    assert [(a["kind"], a["status"]) for a in alerts] == [
        ("cluster", "firing"),
        ("health", "firing"),
    ]
    alerts = replayed(monitor, noisy(range(31, 55)))
    assert {a["status"] for a in alerts if a["kind"] == "cluster"} == {"resolved"}
    assert engine_of(monitor).detectors["d"].scanner.baseline.rows[-1].means(
        0
    ).sum() == pytest.approx(80, 0.1)


def test_a_heartbeat_vouches_for_the_empty_period_that_it_closes():
    heartbeat = {"op": "heartbeat", "time": 11 * DAY + 60}
    assert not scan_monitor().feed([*noisy(range(10)), heartbeat])


@pytest.mark.parametrize("stream", [None, "cases"])
def test_only_its_own_heartbeat_speaks_for_a_feed_that_has_fallen_silent(stream):
    monitor = scan_monitor()
    others = [e | {"time": hour * 3600} for hour in range(240, 320) for e in edges("xy", "yz")]
    (alert,) = monitor.feed([*noisy(range(10)), *others])
    assert alert["evidence"]["problem"] == "no_counts"
    beats = [{"op": "heartbeat", "stream": stream, "time": day * DAY} for day in (14, 15, 16)]
    assert statuses(monitor.feed(beats)) == ["resolved"] * bool(stream)


def test_a_starting_edge_that_was_renewed_expires_for_a_scan(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\n")
    monitor = scan_monitor({"edges": tmp_path / "edges.csv", "edge_ttl": "1h"})
    alerts = replayed(monitor, edges("ab") + one_day(1, "ab"))
    assert [alert["nodes"] for alert in alerts] == [["a"], ["b"]]


def test_old_edges_are_forgotten_while_no_count_comes():
    monitor = scan_monitor({"edge_ttl": "1h"})
    for day in range(400):
        monitor.feed(edges(("a", f"n{day}"), time=day * DAY))
    history = engine_of(monitor).detectors["d"]._intake.edges
    history._compact()
    assert sum(map(len, history._retired)) < 50


def test_a_count_is_as_late_while_an_idle_partition_is_waited_for():
    events = [
        *noisy(range(40)),
        *[count("a", 20 * DAY, value=50)] * 10,
        *noisy(range(40, 50), [41]),
    ]
    stories = []
    for held_at in (math.inf, 15 * DAY):
        engine, alerts, whole = engine_of(scan_monitor()), [], batch(events)
        whole["place"][:] = np.maximum.accumulate(whole["time"])

        def work(engine=engine, alerts=alerts):
            while job := engine.start(scan := engine.detectors["d"]):
                alerts += engine.finish(scan, job(quietly))
            return True

        for some, complete in (whole, held_at), (whole[:0], math.inf):
            engine.apply(some, complete, whole["place"][-1], 1e9, work)
        stories.append([replace(alert, raised=None) for alert in alerts])  # the wait delays them
    assert {alert.kind for alert in stories[0]} == {"health", "cluster"}
    assert stories[0] == stories[1]


def test_a_late_count_is_scanned_in_its_own_period_by_a_later_window():
    late = [count(node, 39 * DAY + 5, value=60) for node in "cd"]
    events = PATH + noisy(range(41))
    (alert,) = replayed(scan_monitor(recurrence="1000d"), events + late)
    assert (alert["time"], alert["evidence"]["began"]) == (
        format_time(41 * DAY),
        format_time(39 * DAY),
    )


def test_a_late_count_leaves_the_levels_as_a_timely_one_would():
    levels = []
    for at in (3 * 8, 5 * 8):
        events = noisy(range(6))
        events.insert(at, count("a", 2 * DAY + 9000, value=7))
        monitor = scan_monitor()
        replayed(monitor, events)
        levels.append(engine_of(monitor).detectors["d"].scanner.baseline.levels.sums[0])
    assert levels[0] == pytest.approx(levels[1])


def test_a_model_reads_the_live_graph_and_says_when_it_cannot_be_met(tmp_path):
    text = 'set S\nconstrain(S is connected and "c" in S and S ⊆ labelled("ward"))\n'
    (tmp_path / "m.apdl").write_text(text + "maximize poisson(S)\nInfer S")
    labels = [{"op": "node", "time": DAY, "id": node, "label": "ward"} for node in "bc"]
    monitor = scan_monitor(model=tmp_path / "m.apdl")
    alerts = monitor.feed([*PATH, *one_day(0), {"op": "heartbeat", "time": DAY}])
    alerts += replayed(monitor, labels + one_day(1, "bcd"))
    assert [(a["kind"], a["status"], a["nodes"]) for a in alerts] == [
        ("health", "firing", []),
        ("cluster", "firing", ["b", "c"]),
        ("health", "resolved", []),
    ]


def test_expected_counts_can_come_from_population():
    people = [
        {"op": "node", "id": n, "attrs": {"population": 900 if n == "a" else 100}} for n in "ab"
    ]
    events = [*people, count("a", 0, value=50), count("b", 0, value=50)]
    (alert,) = replayed(scan_monitor(baseline="population"), events)
    assert (alert["nodes"], alert["evidence"]["expected"]) == (["b"], 10)


def test_history_is_loaded_first_so_that_a_scan_starts_warm(tmp_path):
    rows = "".join(f"{e['time']},{e['node']},{e['value']}\n" for e in noisy(range(30)))
    (tmp_path / "past.csv").write_text("time,node,count\n" + rows)
    detectors = [{"name": "d", "scan": {"stream": "cases"}}]
    monitor = Monitor({"history": str(tmp_path / "past.csv"), "detectors": detectors})
    assert replayed(monitor, PATH + noisy([30], [30]))[-1]["nodes"] == ["c", "d"]


def test_a_day_that_sums_below_zero_does_not_stop_a_model_of_values():
    monitor = scan_monitor(model={"text": "set S\nconstrain(|S| < 4)\nmaximize sum(S)\nInfer S"})
    quiet = [count(node, day * DAY) for day in range(30) for node in NODES[day % 5 :: 5]]
    monitor.feed([*PATH, *quiet, count("a", 30 * DAY, value=-3), count("b", 30 * DAY)])
    assert not [alert for alert in monitor.finish() if "a" in alert["nodes"]]
