"""When a quiet source is silent, over weeks of a made-up clock."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from graphvigil.stream.events.times import DAY, WEEK
from graphvigil.stream.records import converted
from graphvigil.stream.service.silence import GapsRecord, Silence
from graphvigil.stream.state import encoding

HOUR = 3600
ZONE = ZoneInfo("Asia/Tokyo")
MONDAY = datetime(2024, 3, 4, tzinfo=ZONE).timestamp()


def alarms(arrivals, until, step=60, stated=None, silence=None):
    """The times at which a source turns silent. All are in seconds from a Monday's midnight."""
    silence, found = silence or Silence(stated, ZONE), []
    heard = set((np.asarray(arrivals) // step).astype(int).tolist())
    for tick in range(min(heard, default=0), int(until // step)):
        before = silence.silent
        if tick in heard:
            silence.hear(MONDAY + tick * step, step, live=True)
        else:
            silence.wait(MONDAY + tick * step, step)
        found += [tick * step] * (silence.silent and not before)
    return found


def office(weeks, gap, seed=0, opens=9.0, closes=17.0, days=5):
    """Random arrivals on working days, which start and end up to half an hour off."""
    draw, times = np.random.default_rng(seed), []
    for day in (day for day in range(7 * weeks) if day % 7 < days):
        start, stop = day * DAY + HOUR * (np.array([opens, closes]) + draw.uniform(-0.5, 0.5, 2))
        times += draw.uniform(start, stop, int((stop - start) / gap)).tolist()
    return np.sort(times)


@pytest.mark.parametrize("gap", [60, 600, HOUR, DAY, WEEK])
def test_a_regular_source_is_silent_within_three_gaps(gap):
    arrivals = np.arange(400 if gap < DAY else 30) * gap
    [time] = alarms(arrivals, arrivals[-1] + 5 * gap, step=min(gap / 20, HOUR))
    assert 2 * gap < time - arrivals[-1] <= 3 * gap


@pytest.mark.parametrize("hour", [3, 11, 19, 5 * 24 + 12])
@pytest.mark.parametrize("gap", [1, 5])
def test_a_busy_source_is_silent_within_a_minute_even_if_it_is_new(hour, gap):
    arrivals = hour * HOUR + np.arange(0, 30, gap)
    [time] = alarms(arrivals, arrivals[-1] + 600, step=1)
    assert 30 < time - arrivals[-1] <= 60


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 14.5 * HOUR, 3 * DAY, 4 * DAY + 16 * HOUR])
@pytest.mark.parametrize(("gap", "closes", "days"), [(20, 17, 5), (900, 17, 5), (60, 20, 6)])
def test_nights_and_weekends_raise_nothing_from_the_first_day(start, gap, closes, days):
    arrivals = office(5, gap, closes=closes, days=days)
    found = alarms(arrivals[arrivals > start], 5 * WEEK)
    assert [time for time in found if not 5 * DAY < time < 7 * DAY or days == 5] == []


def test_a_report_each_working_day_raises_nothing():
    arrivals = [day * DAY + 9 * HOUR for day in range(42) if day % 7 < 5]
    assert alarms(arrivals, 6 * WEEK, step=600) == []


@pytest.mark.parametrize("week", [0, 3])
def test_an_office_that_does_not_open_is_missed_that_morning(week):
    arrivals, thursday = office(4, 20), week * WEEK + 3 * DAY
    [time] = alarms(arrivals[arrivals < thursday], 5 * WEEK)
    assert 9 * HOUR < time - thursday < 11.1 * HOUR


def test_a_source_that_works_round_the_clock_is_missed_on_its_first_weekend():
    arrivals = np.arange(0, 5.5 * DAY, 600)
    assert alarms(arrivals, WEEK) == [pytest.approx(arrivals[-1] + 1500, abs=60)]


@pytest.mark.parametrize("later", [DAY, WEEK])
def test_one_outage_is_no_habit(later):
    arrivals, start = np.arange(0, 3 * WEEK, 300), 8 * DAY + 10 * HOUR
    kept = (arrivals <= start) | ((arrivals > start + 5 * HOUR) & (arrivals <= start + later))
    expected = [start + 750, start + later + 750]
    assert alarms(arrivals[kept], 3 * WEEK) == pytest.approx(expected, abs=60)


@pytest.mark.slow
def test_a_weekly_rest_becomes_a_habit():
    arrivals = np.arange(0, 6 * WEEK, 300)
    rests = (arrivals % WEEK > 2 * DAY + 11 * HOUR) & (arrivals % WEEK < 2 * DAY + 15 * HOUR)
    assert [time // WEEK for time in alarms(arrivals[~rests], 6 * WEEK)] == [0, 1]


def test_random_arrivals_raise_nothing():
    arrivals = np.random.default_rng(0).exponential(600, 6000).cumsum()
    assert alarms(arrivals, arrivals[-1]) == []


def test_a_stated_gap_holds_from_the_start_and_at_all_hours():
    assert alarms([], DAY, stated=HOUR) == [pytest.approx(2.5 * HOUR, abs=60)]
    assert len(alarms(office(1, 60), WEEK, stated=HOUR)) == 5


def test_one_load_of_history_is_no_habit():
    silence = Silence(None, ZONE)
    for second in range(120):
        silence.hear(MONDAY + second, 1, live=False)
    assert silence.usual(MONDAY + 120) == math.inf


def test_the_habit_is_stored_whole_and_stays_small():
    silence = Silence(None, ZONE)
    alarms(office(8, 60), 8 * WEEK, step=300, silence=silence)
    stored = encoding.encode(silence.gaps)
    assert converted(encoding.decode(stored), GapsRecord) == silence.gaps
    assert len(stored) < 15_000
