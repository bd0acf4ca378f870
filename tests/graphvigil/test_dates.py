"""Events, tables and conditions read a time alike."""

import json
import math
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

import graphvigil
from graphvigil.scoring.patterns.conditions import number_in
from graphvigil.stream.events.decoding import decode
from graphvigil.stream.settings.connections import EventMapping
from graphvigil.stream.sources.decoding.mappings import drafts_of
from tests.support.inputs.tables import events, saved

MARCH_4, HOUR = 1583280000, 3600
TIMES = {
    "20200304": MARCH_4,
    "2020-03-04": MARCH_4,
    "2020/03/04": MARCH_4,
    "04.03.2020": MARCH_4,
    "4 Mar 2020": MARCH_4,
    "04MAR2020": MARCH_4,
    "Wed, March 4, 2020 2:30 PM": MARCH_4 + 14.5 * HOUR,
    "04/Mar/2020:14:30:00 +0100": MARCH_4 + 13.5 * HOUR,
    "2020-03-04T14:30:00Z": MARCH_4 + 14.5 * HOUR,
    "2020-03-04 14:30:00 UTC": MARCH_4 + 14.5 * HOUR,
    "20200304T143000Z": MARCH_4 + 14.5 * HOUR,
    "03/14/2020": MARCH_4 + 240 * HOUR,
    "2020-03": MARCH_4 - 72 * HOUR,
    "2020-W10": MARCH_4 - 48 * HOUR,
    "1583280000.5": MARCH_4 + 0.5,
}


def event(zone=None, **fields):
    return decode([json.dumps({"op": "count", "node": "a", **fields}).encode()], 2e9, zone)


@pytest.mark.parametrize(("text", "seconds"), TIMES.items())
def test_a_time_means_the_same_everywhere(tmp_path, text, seconds):
    assert event(time=text)["time"][0] == event(date=text)["time"][0] == seconds
    (count,) = events(saved(tmp_path, f'time,node,count\n"{text}",a,1\n'))
    assert count.time == seconds
    edges = pd.DataFrame({"source": [*"abc"], "target": "z", "time": [-1, 0, 1]})
    edges["time"] += seconds
    for comparison, matches in (">=", 2), ("=", 1):
        template = f'(a)-[p]->(b) where p.time {comparison} "{text}"'
        assert graphvigil.match(edges=edges, template=template)["match_count"] == matches


@pytest.mark.parametrize("text", [text for text in TIMES if not text.isdecimal()])
def test_an_attribute_that_is_a_date_is_its_seconds(text):
    assert number_in(text) == TIMES[text]


def test_an_attribute_may_be_an_amount_a_code_or_a_version():
    assert number_in("20200304") == 20200304
    assert all(math.isnan(number_in(t)) for t in ("01230101", " 2020", "1.2.10", "ACC-2020-1"))


def test_a_json_number_is_seconds_unless_it_is_called_a_date():
    times = [event(**{name: 20200304})["time"][0] for name in ("time", "ts", "date")]
    assert times == [20200304, 20200304, MARCH_4]
    assert event(date=MARCH_4)["time"][0] == MARCH_4


@pytest.mark.parametrize(
    ("text", "hours"),
    [("20200304", -1), ("4 Mar 2020 14:30", 13.5), ("4 Mar 2020 14:30 GMT", 14.5)],
)
def test_only_a_time_without_an_offset_is_in_the_zone(text, hours):
    assert event(ZoneInfo("Europe/Paris"), time=text)["time"][0] == MARCH_4 + hours * HOUR


def test_a_mapped_date_takes_no_unit():
    rule = EventMapping(op="count", fields={"node": "n", "time": "t"}, time_unit="ms")
    drafts = drafts_of(rule, [{"n": "a", "t": time} for time in ("20200304", f"{MARCH_4}000")], {})
    assert [draft["time"] for draft in drafts] == ["20200304", MARCH_4]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("03/04/2020", "could be day first or month first"),
        ("20200231", "cannot read the time '20200231'"),
        ("2020-03-04 25:00", "cannot read the time of day '25:00'"),
        ("4 14:30", "cannot read the time '4 14:30'"),
        ("soon", "cannot read the time 'soon'"),
        ("", "cannot read the time ''"),
    ],
)
def test_a_time_is_never_guessed(text, reason):
    assert reason in event(time=text).faults()[0]
    with pytest.raises(graphvigil.InputError, match=reason):
        graphvigil.match(edges=pd.DataFrame(), template=f'a-[p]->b where p.time > "{text}"')
