"""In a replay, a scan's alert is raised at the time of the input that closed its period."""

from datetime import date, timedelta

import pytest

from graphvigil import Monitor
from graphvigil.stream.events.times import DAY, format_time
from tests.support.running import cli, lines, write_config

SCAN = [{"name": "d", "scan": {"stream": "cases"}}]


def day_of(day, value=2):
    count = {"op": "count", "stream": "cases", "time": day * DAY, "baseline": 2}
    return [count | {"node": "a", "value": value}, count | {"node": "b", "value": 2}]


def edge(time):
    return {"op": "edge", "source": "x", "target": "y", "time": time}


def raised(events, at_a_time):
    monitor, alerts = Monitor({"detectors": SCAN}), []
    for at in range(0, len(events), at_a_time):
        alerts += monitor.feed(iter(events[at : at + at_a_time]))
    (firing,) = (alert for alert in alerts + monitor.finish() if alert["status"] == "firing")
    assert firing["time"] == format_time(4 * DAY)
    return firing["raised"]


@pytest.mark.parametrize("at_a_time", [1, 1000])
@pytest.mark.parametrize(
    ("following", "time"),
    [
        (day_of(4) + day_of(5) + day_of(6), 5 * DAY),
        ([edge(4 * DAY + 5), edge(4 * DAY + 700), edge(4 * DAY + 900)], 4 * DAY + 700),
        ([{"op": "heartbeat", "time": 4 * DAY}, *day_of(5)], 4 * DAY),
        ([], 3 * DAY),
    ],
    ids=["the next count", "other input", "a heartbeat", "the end"],
)
def test_it_is_the_time_of_the_event_that_closes_the_period(following, time, at_a_time):
    events = day_of(0) + day_of(1) + day_of(2) + day_of(3, 40) + following
    assert raised(events, at_a_time) == format_time(time)


@pytest.mark.parametrize("at_a_time", [1, 1000])
def test_so_it_is_where_a_late_feed_closes_its_periods_between_two_stops(at_a_time):
    events = []
    for hour in range(24, 24 * 7):
        events.append(edge(hour * 3600))
        if hour % 24 == 6:
            events += day_of(hour // 24 - 1, 40 if hour // 24 == 4 else 2)
    assert raised(events, at_a_time) == format_time(4 * DAY + 8 * 3600)


def test_for_a_line_list_it_is_the_day_of_a_report(tmp_path):
    def row(key, node, day, delay):
        onset = date(2020, 1, 1) + timedelta(day)
        return onset + timedelta(delay), f"{key},{node},{onset},{onset + timedelta(delay)}\n"

    rows = [row(f"{node}{day}", node, day, 0) for day in range(45) for node in "abc"]
    rows += [row(f"x{n}", "a", 35, 4) for n in range(30)]
    file = tmp_path / "cases.csv"
    file.write_text("case_id,node,date,reported\n" + "".join(text for _, text in sorted(rows)))
    alerts = lines(cli("replay", write_config(tmp_path, detectors=SCAN), file).stdout)
    firing = next(alert for alert in alerts if alert["kind"] == "cluster")
    assert firing["evidence"]["began"] == "2020-02-05T00:00:00Z"
    assert firing["raised"] == "2020-02-10T00:00:00Z"
