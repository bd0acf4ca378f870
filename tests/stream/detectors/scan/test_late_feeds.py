"""An outbreak in a late feed alerts within a period of its arrival, with no `grace` set."""

import random
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.stream.detectors.scan.counting import entries as entry_logs
from graphvigil.stream.events.times import DAY, WEEK
from tests.support.inputs.cases import count
from tests.support.inputs.events import edges
from tests.support.monitors import detector_of, replayed, scan_monitor

START, NODES, HOT = 1.6e9 // WEEK * WEEK + 4 * DAY, "abcdefgh", 34


def arrivals(period, delay, beat):
    """Each period's counts, dated at its start, come `delay(n)` after its end. Edges come every
    `beat`. Gives pairs of the time of arrival and the events."""
    draw, events = np.random.default_rng(0), []
    for n in range(HOT + 9):
        rates = {node: 20 * (1 + 4 * (n == HOT and node in "cd")) for node in NODES}
        counts = [
            {
                "op": "count",
                "time": START + n * period,
                "node": node,
                "value": int(draw.poisson(rate)),
            }
            for node, rate in rates.items()
        ]
        events.append((START + (n + 1) * period + delay(n), counts))
    for time in np.arange(START, events[-1][0], beat).tolist():
        links = [{"op": "edge", "time": time, "source": a, "target": b} for a, b in ("cd", "ab")]
        events.append((time, links))
    return sorted(events, key=lambda pair: pair[0])


@pytest.mark.parametrize(
    ("period", "delay", "beat", "window"),
    [
        (WEEK, lambda n: 3 * DAY, DAY, 7),
        (3600, lambda n: 7200, 600, 1),
        (WEEK, lambda n: 5 * DAY * (n == HOT), DAY, 1),
        (5, lambda n: max(0, 26 - 5 * (n - HOT + 1)) * (n >= HOT - 1), 1, 7),
    ],
    ids=["weekly, 3 days late", "hourly, 2 hours late", "late for once", "paused"],
)
def test_a_late_outbreak_alerts_within_a_period_of_its_arrival(period, delay, beat, window):
    scan = {"stream": "cases", "period": period, "window": window, "recurrence": 1000 * period}
    monitor, fired = Monitor({"detectors": [{"name": "d", "scan": scan}]}), []
    for time, events in arrivals(period, delay, beat):
        alerts = [
            a for a in monitor.feed(events) if (a["kind"], a["status"]) == ("cluster", "firing")
        ]
        fired += [(time, alert["nodes"]) for alert in alerts]
        assert not monitor.rejected
    ((time, nodes),), arrived = fired, START + (HOT + 1) * period + delay(HOT)
    assert nodes == ["c", "d"]
    assert arrived <= time <= arrived + period


@given(st.integers(0, 10**6))
def test_between_totals_and_values_time_decides_and_not_arrival(seed):
    draw = random.Random(seed)
    facts = [
        (time, draw.randint(1, 9), draw.randrange(3), draw.randrange(2), 0, draw.random() < 0.3)
        for time in range(20)
    ]
    counts = {}
    for _, amount, node, part, _, replaces in facts:
        counts[node, part] = amount + counts.get((node, part), 0) * (not replaces)
    draw.shuffle(facts)
    entries = entry_logs.unpacked(entry_logs.packed(np.array(facts, entry_logs.ENTRY)))
    nodes, sums = entry_logs.sums(entry_logs.settled(entry_logs.settled(entries)), entry_logs.COUNT)
    expected = {
        n: sum(count for (node, _), count in counts.items() if node == n) for n, _ in counts
    }
    assert dict(zip(nodes.tolist(), sums.tolist(), strict=True)) == expected


def daily(nodes, days, rate):
    draw = np.random.default_rng([days.start, len(nodes)])
    counts = ((day, node, int(draw.poisson(rate))) for day in days for node in nodes)
    return [count(node, day * DAY, value=n) for day, node, n in counts if n]


@pytest.mark.parametrize(
    ("days", "first", "further", "rate"),
    [(30, "abcdefghijklmnop", "z", 60), (90, "abcd", "yz", 60), (70, "abcd", "stuvwxyz", 0.3)],
    ids=["small", "longer than is kept", "sparse"],
)
def test_the_history_of_a_further_region_is_learnt_and_is_no_outbreak(days, first, further, rate):
    monitor, later = scan_monitor(recurrence="10000d"), range(days, days + 4)
    monitor.feed(edges(*pairwise(first + further)) + daily(first, range(days), 20))
    scanner = detector_of(monitor).scanner
    events = sorted(daily(first, later, 20) + daily(further, later, rate), key=itemgetter("time"))
    alerts = replayed(monitor, daily(further, range(days), rate) + events)
    assert [alert for alert in alerts if alert["kind"] != "health"] == []
    assert detector_of(monitor).scanner is not scanner


@pytest.mark.parametrize(
    "late",
    [
        [count(node, day * DAY, total=20) for day in range(40) for node in "abcd"] * 2,
        [count(f"quiet-{day}", day * DAY) for day in range(40)],
        [count("z", day * DAY, value=90) for day in range(30, 40)],
    ],
    ids=["revised totals", "stray cases", "an outbreak"],
)
def test_late_counts_that_are_no_history_leave_the_scan_what_it_has_learnt(late):
    monitor = scan_monitor(recurrence="10000d")
    monitor.feed(daily("abcd", range(42), 20))
    scanner = detector_of(monitor).scanner
    replayed(monitor, late + daily("abcd", range(42, 44), 20))
    assert detector_of(monitor).scanner is scanner
