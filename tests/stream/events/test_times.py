from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.stream.events.times import DAY, Periods
from tests.stream.detectors.scan.test_detector import count, replayed

ZONES = ["America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "America/Sao_Paulo"]
CHANGES = [1583650800, 1604210400, 1585407600, 1601739000, 1541300400, 1550368800]


@given(
    st.sampled_from(ZONES),
    st.sampled_from([600, 3600, 7200, 6 * 3600, DAY, 7 * DAY]),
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
