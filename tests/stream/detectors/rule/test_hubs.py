"""Matches through a node with many edges, against trying every pair."""

import random

import pytest

from graphvigil import Monitor
from graphvigil.api.match import MatchSettings, listed
from tests.support.oracles.rules import batch_from, edges_in
from tests.support.rules import HOUR, config, edge, later, problems, run

THROUGH = "(a)-[p]->(m)-[q]->(b) where "
CONDITIONS = {
    "q.x = p.x": lambda p, q, _: q == p,
    "q.x >= 0.9 * p.x and q.x <= p.x": lambda p, q, _: 0.9 * p <= q <= p,
    "abs(q.x - p.x) < 2": lambda p, q, _: abs(q - p) < 2,
    "p.x / q.x > 50": lambda p, q, _: p / q > 50 if q else p > 0,
    "not q.x + p.x > -90": lambda p, q, _: q + p <= -90,
    "round(q.x / 3) = p.x * 2": lambda p, q, _: int(q / 3 + (0.5 if q > 0 else -0.5)) == p * 2,
    "q.time - p.time > 4 and q.time - p.time <= 6": lambda p, q, gap: 4 < gap <= 6,
    "q.x > 99 * abs(p.x) or q.time = p.time": lambda p, q, gap: q > 99 * abs(p) or gap == 0,
}


@pytest.mark.slow
@pytest.mark.parametrize("where", CONDITIONS)
@pytest.mark.parametrize(
    "shape", [THROUGH, "(a)-[p]->(m)-[q]->(a) where ", "(a)-[p]-(m)-[q]->(b) where "]
)
def test_looking_edges_up_finds_what_trying_all_does(shape, where):
    draw, events = random.Random(where), []
    for n in range(400):
        size = draw.choice([0, 1, -3, 1e-5, 1e30, *(draw.randint(-100, 100) for _ in range(9))])
        attrs = {"n": n} | ({"x": size} if n % 50 else {})
        ends = ("m", f"n{draw.randrange(3)}")[:: draw.choice([1, -1])]
        events.append(edge(ends, n // 2, attrs=attrs, **{"key": f"k{n % 290}"}))
    wanted = set()
    for p in events:
        for q in events:
            x, y = (each["attrs"].get("x", float("nan")) for each in (p, q))
            first, second = sorted(each["attrs"]["n"] for each in (p, q))
            starts = [p["source"]] * (p["target"] == q["source"])
            starts += [p["target"]] * ("[p]-(" in shape and p["source"] == q["source"])
            ring = shape.endswith("(a) where ")
            linked = any((start == q["target"]) == ring for start in starts) and p is not q
            gap, alive = q["time"] - p["time"], second < first + 290
            if linked and abs(gap) <= 160 and alive and _holds(where, x, y, gap):
                wanted.add(frozenset([first, second]))
    found = listed([batch_from(events)], MatchSettings(template=shape + where, within=160))
    assert set(map(edges_in, found["matches"])) == wanted != set()


def _holds(where, p, q, gap):
    known = p == p and q == q
    return CONDITIONS[where](p, q, gap) if known or "time" in where else False


def flood(decoys, amounts, real=5):
    """Small payments in and out of one account, and a few large ones that pass through it."""
    events = [
        edge((f"d{n}", "m") if n % 2 else ("m", f"d{n}"), 100 + n / 100, amounts[n % 2])
        for n in range(decoys)
    ]
    for n in range(real):
        events += [
            edge((f"in{n}", "m"), n, 5000 * 2**n),
            edge(("m", f"out{n}"), 900 + n, 5000 * 2**n),
        ]
    return sorted(events, key=lambda event: event["time"])


def passed_through(alerts):
    matches = (match for alert in alerts for match in alert["evidence"].get("matches", ()))
    ends = {(match["roles"]["a"], match["roles"]["b"]) for match in matches}
    return {a[2:] for a, b in ends if a.startswith("in") and b == f"out{a[2:]}"}


@pytest.mark.parametrize("where", ["q.amount = p.amount", "abs(q.amount / p.amount - 1) < 0.1"])
def test_decoys_hide_nothing_and_put_nothing_off(where):
    monitor = Monitor(config(template=THROUGH + where, within="1h", max_work=1000))
    alerts = monitor.feed([*flood(6000, (1, 2)), *later(1000)])
    assert (passed_through(alerts), problems(alerts)) == (set("01234"), [])
    assert all(alert["raised"] == alert["time"] for alert in alerts)


def test_a_search_that_no_lookup_helps_is_finished_in_the_background():
    where = "(q.amount - p.amount) % 1000000 = 0"
    alerts = run(flood(4000, (1, 2)), template=THROUGH + where, within="1h", max_work=1000)
    assert (passed_through(alerts), problems(alerts)) == (set("01234"), [])
    assert len(alerts) == 5


@pytest.mark.parametrize("where", ["q.amount = p.amount", "q.amount >= 0.9 * p.amount"])
def test_where_decoys_match_each_other_it_gives_up_on_those_and_says_so(where):
    rule = {"template": THROUGH + where, "within": "1h", "in_order": True, "max_work": 10_000}
    alerts = run([*flood(1500, (1, 1)), *later(3 * HOUR)], **rule | {"group_by": ["b"]})
    reached = {
        node for alert in alerts for node in alert["nodes"] if "out" in "".join(alert["nodes"])
    }
    assert {f"in{n}" for n in range(5)} <= reached
    assert problems(alerts)[0][1].startswith("m is a hub")
