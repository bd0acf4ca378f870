"""The times of a table's rows."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from graphvigil import InputError
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.config import Settings
from graphvigil.stream.events.times import format_time
from tests.support.inputs.tables import day, events, saved


@pytest.mark.parametrize(
    ("header", "cells", "options", "start"),
    [
        ("year,week", "2020,1", {}, "2019-12-30"),
        ("year,week", "2020,1", {"weeks": "mmwr"}, "2019-12-29"),
        ("YEAR,WEEK", "2014,53", {"weeks": "mmwr"}, "2014-12-28"),
        ("MMWR Year,MMWR Week", "2015,1", {}, "2015-01-04"),
        ("year,week", "2020,W53", {"weeks": "iso"}, "2020-12-28"),
        ("year,month", "2020,3", {}, "2020-03-01"),
        ("year,month,day", "2020,March,13", {}, "2020-03-13"),
        ("year", "1999", {}, "1999-01-01"),
        ("time", "1999", {"columns": {"year": "time"}}, "1999-01-01"),
        ("Jahr,KW", "2020,2", {"columns": {"year": "jahr", "week": "kw"}}, "2020-01-06"),
        ("week", "2020-03-09", {}, "2020-03-09"),
        ("month", "2020-03", {}, "2020-03-01"),
        ("time", "2020-W05", {}, "2020-01-27"),
        ("time", "2020W5", {"weeks": "mmwr"}, "2020-01-26"),
        ("time", "2020-05", {"weeks": "iso"}, "2020-01-27"),
        ("epiweek", "202005", {"weeks": "mmwr"}, "2020-01-26"),
        ("ts", "1584057600", {}, "2020-03-13"),
        ("time", "1584057600000", {"time_unit": "ms"}, "2020-03-13"),
        ("time", "3", {"time_unit": "d"}, "1970-01-04"),
    ],
)
def test_a_calendars_columns_and_weeks(tmp_path, header, cells, options, start):
    (count,) = events(saved(tmp_path, f"{header},node,count\n{cells},a,1\n"), **options)
    assert day(count) == start


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("year,week,node,count\n2014,53,a,1\n", "line 2: 2014 has no ISO week 53.* --weeks mmwr"),
        ("year,month,node,count\n2020,1,a,1\n2020,13,a,1\n", "line 3: .* the month '13'"),
        ("time,node,count\n2020-12,a,1\n2020-13,a,1\n", "line 3: .* --weeks iso"),
        ("week,node,count\n1,a,1\n2,a,1\n", "--column time=week, .* --column year=NAME"),
        ("seen,node,count\n13.03.2020,a,1\n", "`seen` looks like one. Give --column time=seen"),
        ("source,target,created\na,b,1584057600\n", "--column time=created"),
        ("source,target,step\na,b,1\n", "--column time=step"),
        ("source,target,time\na,b,1584057600000\n", "--time-unit ms"),
        ("source,target,time\na,b,43903.604166\n", "a spreadsheet's days"),
        ("source,target,time\na,b,2020-03-13 25:00\n", "line 2: .* time of day '25:00'"),
        ("time,node,count\n" + "".join(f"{t},a,1\n" for t in range(9)), "step numbers, 0 to 8"),
    ],
)
def test_a_time_is_never_passed_over_or_guessed_at(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        events(saved(tmp_path, text))


def test_edges_can_be_said_to_have_no_time(tmp_path):
    path = saved(tmp_path, "source,target,year,since\na,b,,2020-03-13\n")
    (edge,) = events(path, columns={"time": "none"})
    assert (edge.time, edge.attrs) == (None, {"since": "2020-03-13"})


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", None])
def test_times_without_an_offset_are_in_the_zone(tmp_path, spelling):
    walls = [datetime(2020, 3, 28, 23, 10) + timedelta(hours=2 * h) for h in range(4)]
    cells = [wall.strftime(spelling) for wall in walls] if spelling else walls
    frame = pd.DataFrame({"source": "a", "target": "b", "time": cells})
    edges = events(saved(tmp_path, frame.to_csv()) if spelling else frame, timezone="Europe/Paris")
    zone = ZoneInfo("Europe/Paris")
    assert [e.time for e in edges] == [wall.replace(tzinfo=zone).timestamp() for wall in walls]


@pytest.mark.parametrize(("weeks", "start"), [("iso", "2020-03-09"), ("mmwr", "2020-03-08")])
def test_weekly_periods_start_as_the_weeks_do(weeks, start):
    scan = {"name": "d", "scan": {"stream": "s", "period": "1w"}}
    periods = Settings(detectors=[scan], weeks=weeks).scans[0].periods
    assert format_time(periods.start(periods.holding(parse_time("2020-03-13"))))[:10] == start
