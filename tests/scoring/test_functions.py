"""Functions and regular expressions, against Python's own and wherever they can stand."""

import math
import random
import re
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

import networkx as nx
import numpy as np
import pytest

import graphvigil
from graphvigil.scoring.patterns.conditions import Feature, Values, holds
from graphvigil.scoring.patterns.templates import TemplateError, template_from

NIGHT = "2024-03-31T00:30:00Z"
"""01:30 in Paris, half an hour before its clocks go from 02:00 to 03:00."""


def passing(condition, *values):
    (role, _) = template_from(f"a-b where {condition}").roles
    found = holds(role, lambda _: Values.of(values), len(values))
    return [value for value, passed in zip(values, found, strict=True) if passed]


def payments(*edges):
    graph = nx.MultiDiGraph()
    for n, (source, target, amount) in enumerate(edges):
        time = datetime.fromisoformat(NIGHT).timestamp() + 3600 * n
        graph.add_edge(source, target, amount=amount, time=time)
    return graph


def matched(graph, template, **settings):
    found = graphvigil.match(graph, template, **settings)["matches"]
    return sorted("".join(match["nodes"]) for match in found)


def test_functions_of_text():
    assert passing("lower(a.v) = 'école'", "E\u0301COLE", "ecole", None) == ["E\u0301COLE"]
    assert passing("not lower(a.v) starts with 'a'", "Ab", "Ba", 7.0, None) == ["Ba", 7.0]
    assert passing("size(a.v) = 3", "abc", "e\u0301té", 123.0, "ab", None) == [
        "abc",
        "e\u0301té",
        123.0,
    ]
    assert passing("round(a.v) = a.v", "10.0", 10.5, "x") == ["10.0"]


@pytest.mark.parametrize("x", [-7.5, -2.5, -0.2, 0.49999999999999994, 0.5, 2.5, 7, 2.0**52 + 1])
def test_arithmetic_is_the_same_on_one_part_and_across_parts(x):
    rounded = Decimal(x).quantize(1, ROUND_HALF_UP)
    for form, value in ("round({})", rounded), ("abs({})", abs(x)), ("{} % 2", math.fmod(x, 2)):
        for subject in ("p.amount", "(p.amount + 0)", "(p.amount + q.amount)"):
            template = f"a-[p]->b-[q]->c where {form.format(subject)} = {value}"
            assert matched(payments(("x", "y", x), ("y", "z", 0)), template) == ["xyz"], template


def test_a_remainder_by_zero_fails_even_under_not():
    assert passing("not 5 % a.v = 1", 0.0, 2.0, 3.0) == [3.0]


@pytest.mark.parametrize("name", ["UTC", "Europe/Paris", "Australia/Lord_Howe", "Pacific/Apia"])
def test_hours_and_weekdays_follow_the_clocks(name):
    zone, start = ZoneInfo(name), datetime.fromisoformat("2011-01-01T00:00Z").timestamp()
    times = np.add.outer(start + 1800 * np.arange(366 * 48), [-0.25, 0]).ravel()
    moments = [datetime.fromtimestamp(time, zone) for time in times.tolist()]
    values = Values.of_numbers(np.r_[times, np.nan, -np.inf, 1e300])
    for function, of in ("hour", lambda m: m.hour), ("weekday", datetime.isoweekday):
        found = Feature("time", "number", functions=(function,), zone=zone).of(values)
        np.testing.assert_array_equal(found, [*map(of, moments), np.nan, np.nan, np.nan])


def test_a_text_without_an_offset_has_the_hour_that_it_shows():
    hour = Feature("opened", "number", functions=("hour",), zone=ZoneInfo("Europe/Paris"))
    assert hour.of(Values.of(["2024-07-01 23:10", "2024-07-01T23:10Z"])).tolist() == [23, 1]


def test_match_and_detectors_read_the_timezone():
    graph, template = payments(("x", "y", 1), ("y", "z", 1)), "a-[p]->b where hour(p.time) = 1"
    assert matched(graph, template) == ["yz"]
    assert matched(graph, template, timezone="Europe/Paris") == ["xy"]
    rule = {"template": template, "alert": "any-match"}
    config = {"timezone": "Europe/Paris", "detectors": [{"name": "r", "subgraph": rule}]}
    events = [
        {"op": "edge", "source": a, "target": b, "time": t} for a, b, t in graph.edges("xy", "time")
    ]
    alerts = graphvigil.Monitor(config).feed([*events, {"op": "heartbeat", "time": "2024-04-01"}])
    assert [alert["nodes"] for alert in alerts] == [["x", "y"]]


def test_having_takes_functions_inside_and_outside_of_aggregates():
    graph = payments(("x", "Y", -5), ("x", "y", 2), ("x", "z", 1))
    having = "count(distinct lower(b.id)) = 2 and sum(abs(p.amount)) = 8 and abs(sum(p.amount)) = 2"
    (group,) = graphvigil.match(graph, "a-[p]->b", group_by="a", having=having)["matches"]
    assert group["aggregates"] == {
        "count(distinct lower(b.id))": 2,
        "sum(abs(p.amount))": 8,
        "sum(p.amount)": -2,
    }


def test_scores_take_functions():
    ring = nx.cycle_graph(["Ab", "aB", "c", "svc-1", "e"])
    nx.set_node_attributes(ring, dict(zip(ring, [0.0, 0.1, 0.2, 0.3, 1.0], strict=True)), "load")
    for where, count in ("a.id =~ `svc-\\d`", 2), ("lower(a.id) = lower(b.id)", 1):
        assert graphvigil.score(ring, f"a-b where {where}")["match_count"] == count


def test_prev_is_the_edge_before_as_written():
    graph = payments(("w", "x", 100), ("x", "y", 95), ("y", "z", 50))
    keeps = "p.amount >= 0.9 * prev(p.amount) and p.amount <= prev(p.amount)"
    assert matched(graph, f"a-[p*1..3]->b where {keeps}") == ["wx", "wxy", "xy", "yz"]
    assert matched(graph, f"a<-[p*2..3]-b where {keeps}") == []
    for edges in (graph, payments(("y", "x", 95), ("x", "w", 100)), graph.reverse()):
        assert matched(edges, f"a-[p*2]-b where {keeps}") == ["wxy"]


@pytest.mark.parametrize("amounts", [(1, 2, 3), (3, 1, 2), (2, 3, 1)])
def test_a_ring_with_prev_is_found_wherever_it_starts(amounts):
    ring = payments(*zip("xyz", "yzx", amounts, strict=True))
    assert matched(ring, "a-[p*3]->a where p.amount > prev(p.amount)", within="1d") == ["xyz"]
    assert matched(ring, "a-[p*3]->a where p.amount < prev(p.amount)", within="1d") == []


def test_a_regular_expression_matches_the_whole_text():
    assert passing("a.v =~ 'a|b'", "a", "ab", "a\n", "b", None) == ["a", "b"]
    assert passing(r"not a.v =~ ['(?i)é.', '\d+']", "E\u0301x", 12.0, "x", None) == ["x"]


def test_random_regular_expressions_agree_with_python_or_are_refused():
    draw, read = random.Random(0), 0
    texts = ["".join(draw.choices("ab1", k=draw.randint(1, 5))) for _ in range(30)]
    for _ in range(500):
        pattern = "".join(draw.choices([*"ab.|()^$", "a*", ".+", "b?", r"\d", "[ab]{2}"], k=4))
        try:
            found = passing(f"a.v =~ `{pattern}`", *texts)
        except TemplateError:
            with pytest.raises(re.error):
                re.compile(pattern)
        else:
            read += 1
            assert found == [text for text in texts if re.fullmatch(pattern, text)], pattern
    assert read > 100


@pytest.mark.parametrize(
    "pattern",
    ["(a+)+", "(a|aa)*", "(a*)*b", "(.*a){30}", "(a?){100}a{100}", "(" * 600 + "a" + ")*" * 600],
    ids=range(6),
)
def test_an_expression_that_would_make_a_backtracker_run_for_ever_is_answered(pattern):
    assert passing(f"a.v =~ '{pattern}'", "a" * 100_000 + "!") == []


@pytest.mark.parametrize(
    "pattern", ["((a{999}){999}){999}", r"\pL{999}" * 50, "(" * 50_000], ids=range(3)
)
def test_an_expression_that_is_too_large_is_refused(pattern):
    with pytest.raises(TemplateError, match=r"column 18: (RE2 cannot|it may have)"):
        template_from(f"a-b where a.v =~ `{pattern}`")
