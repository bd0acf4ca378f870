from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.events.times import (
    DAY,
    MONTH,
    YEAR,
    Periods,
    format_duration,
    format_time,
    parse_duration,
)
from tests.support.inputs.cases import count
from tests.support.monitors import replayed

ZONES = ["America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "America/Sao_Paulo"]
CHANGES = [1583650800, 1604210400, 1585407600, 1601739000, 1541300400, 1550368800]


@given(
    st.sampled_from(ZONES),
    st.sampled_from([600, 3600, 7200, 6 * 3600, DAY, 7 * DAY, MONTH, 3 * MONTH, YEAR]),
    st.sampled_from(CHANGES),
    st.lists(st.integers(-60, 60), min_size=1),
)
def test_a_time_lies_in_the_period_that_holds_it(zone, length, change, steps):
    periods, times = Periods(length, 0.0, ZoneInfo(zone)), change + 900.0 * np.array(steps)
    numbers = periods.holding(times)
    assert numbers.tolist() == [periods.holding(time) for time in times.tolist()]
    assert (periods.start(numbers) <= times).all()
    assert (times < periods.start(numbers + 1)).all()


@pytest.mark.parametrize(
    ("time", "end"),
    [
        ("2020-03-07", "2020-03-08T05:00:00Z"),
        ("2020-03-08", "2020-03-09T04:00:00Z"),
        ("2020-03-09T03:59:00Z", "2020-03-09T04:00:00Z"),
        ("2020-11-01T23:30:00", "2020-11-02T05:00:00Z"),
    ],
)
def test_days_and_plain_dates_follow_the_time_zone(time, end):
    detectors = [{"name": "d", "scan": {"stream": "cases"}}]
    monitor = Monitor({"timezone": "America/New_York", "detectors": detectors})
    assert replayed(monitor, count("a", time, value=30, baseline=1))[0]["time"] == end


@pytest.mark.parametrize(
    ("period", "origin", "time", "start", "end"),
    [
        ("1mo", "1970-01-01", "2020-02-29T23:59", "2020-02-01", "2020-03-01"),
        ("1mo", "1970-01-01", "2021-03-01", "2021-03-01", "2021-04-01"),
        ("1mo", "1970-01-01", "1931-01-31", "1931-01-01", "1931-02-01"),
        ("3mo", "1970-01-01", "2020-06-30", "2020-04-01", "2020-07-01"),
        ("1y", "1970-01-01", "1984-12-31T23:00", "1984-01-01", "1985-01-01"),
        ("1y", "2000-04-06", "2020-04-05", "2019-04-06", "2020-04-06"),
    ],
)
def test_months_and_years_are_the_calendars(period, origin, time, start, end):
    periods = Periods(parse_duration(period), parse_time(origin))
    number = periods.holding(parse_time(time))
    assert periods.holding(np.array([parse_time(time)])).tolist() == [number]
    assert [format_time(periods.start(number + n))[:10] for n in (0, 1)] == [start, end]
    assert format_duration(periods.length) == period


def test_a_monthly_scan_alerts_as_the_month_ends():
    detectors = [{"name": "d", "scan": {"stream": "cases", "period": "1mo"}}]
    monitor = Monitor({"timezone": "Europe/Paris", "detectors": detectors})
    (alert,) = replayed(monitor, count("a", "2021-02-11", value=30, baseline=1))
    assert alert["time"] == "2021-02-28T23:00:00Z"
