"""Several streams, and strata, in one scan."""

import numpy as np
import pandas as pd
import pytest

import graphvigil
from graphvigil.stream.detectors.scan.analysis.record import record_of, scanner_of
from graphvigil.stream.events.times import DAY
from graphvigil.stream.state import encoding
from tests.support.engines import engine_of
from tests.support.inputs.cases import PATH, count
from tests.support.monitors import replayed

NODES = "abcdefgh"


def monitor(**scan):
    return graphvigil.Monitor(
        {"detectors": [{"name": "d", "scan": {"recurrence": "1000d", **scan}}]}
    )


def counts(field, means, days, rise):
    random = np.random.default_rng(0)
    return [
        count(node, day * DAY, value=int(random.poisson(mean * rise(day, node, part))))
        | {field: part}
        for day in range(days)
        for part, mean in means.items()
        for node in NODES
    ]


def ratio(observed, expected):
    return (
        observed * np.log(observed / expected) + expected - observed if observed > expected else 0
    )


def test_a_rise_among_children_is_found_beside_many_adults():
    def rise(day, node, age):
        return 5 if day >= 24 and node in "cd" and age == "child" else 1

    events, watcher = (
        counts("stratum", {"child": 3, "adult": 2000}, 26, rise),
        monitor(stream="cases"),
    )
    alert, *_ = replayed(watcher, PATH + events)
    children = alert["evidence"]["by_stratum"]["child"]
    assert alert["nodes"] == ["c", "d"]
    assert children["carries"]
    assert "Carried by child" in alert["summary"]
    days = range(24, 24 + alert["evidence"]["window"])
    own = [e for e in events if e["node"] in "cd" and e["time"] / DAY in days]
    assert children["observed"] == sum(e["value"] for e in own if e["stratum"] == "child")
    assert alert["evidence"]["observed"] == sum(e["value"] for e in own)
    stored = record_of(engine_of(watcher).detectors["d"].scanner)
    assert encoding.encode(record_of(scanner_of(stored))) == encoding.encode(stored)


def suppressed(rise, **fields):
    """Three ages, of which the old are missing at `c` on the last two of 26 days."""
    events = counts("stratum", {"child": 20, "adult": 30, "old": 200}, 26, rise)
    for event in events:
        event |= fields
        if (event["node"], event["stratum"]) == ("c", "old") and event["time"] >= 24 * DAY:
            del event["value"]
            event["missing"] = True
    return events


@pytest.mark.parametrize(
    ("scan", "fields"),
    [({}, {}), ({}, {"denominator": 1000}), ({"baseline": "population"}, {"denominator": 1000})],
    ids=["counts", "rates", "population"],
)
def test_a_missing_stratum_hides_no_outbreak_in_the_others(scan, fields):
    events = suppressed(lambda *at: 2.5 if at[:2] == (25, "c") else 1, **fields)
    (alert,) = replayed(monitor(stream="cases", **scan), PATH + events)
    known = (e.get("value", 0) for e in events if (e["node"], e["time"]) == ("c", 25 * DAY))
    assert (alert["nodes"], alert["evidence"]["observed"]) == (["c"], sum(known))
    assert alert["evidence"]["expected"] == pytest.approx(50, rel=0.3)


@pytest.mark.parametrize(("late", "named"), [(200, []), (500, [["c"]])])
def test_a_missing_stratum_that_comes_later_is_held_to_its_own_level(late, named):
    filled = count("c", 24 * DAY, total=late) | {"stratum": "old"}
    events = [*suppressed(lambda *_: 1), count("a", 26 * DAY, value=1), filled]
    assert [alert["nodes"] for alert in replayed(monitor(stream="cases"), PATH + events)] == named


def test_a_set_scores_the_sum_of_the_streams_in_which_it_is_high():
    def rise(day, node, stream):
        return {"x": 3, "y": 3, "z": 0.8}[stream] if (day, node) == (24, "c") else 1

    events = counts("stream", {"x": 20, "y": 30, "z": 500}, 25, rise)
    (alert,) = replayed(monitor(streams=["x", "y", "z"]), PATH + events)
    streams = alert["evidence"]["by_stream"]
    assert [name for name, own in streams.items() if own["carries"]] == ["x", "y"]
    scores = (ratio(own["observed"], own["expected"]) for own in streams.values())
    assert (alert["nodes"], alert["score"]) == (["c"], pytest.approx(sum(scores)))


def test_one_stream_that_stops_is_reported_and_its_return_is_no_outbreak():
    events = counts("stream", {"x": 20, "y": 30}, 16, lambda *_: 1)
    events = [e for e in events if e["stream"] == "x" or not 10 <= e["time"] / DAY < 13]
    alerts = replayed(monitor(streams=["x", "y"]), PATH + events)
    assert [(a["kind"], a["status"]) for a in alerts] == [
        ("health", "firing"),
        ("health", "resolved"),
    ]
    assert alerts[0]["summary"].startswith("y: 0 counted")


def test_the_same_key_in_two_streams_is_two_cases():
    events = [count("a", 0, value=9, baseline=1, key="k") | {"stream": name} for name in "xy"]
    (alert,) = replayed(monitor(streams=["x", "y"]), PATH + events)
    assert alert["evidence"]["observed"] == 18


@pytest.mark.parametrize("scan", [{"streams": ["x", "x"]}, {"streams": ["x"], "stream": "y"}])
def test_streams_are_named_once(scan):
    with pytest.raises(graphvigil.InputError, match="`streams`"):
        monitor(**scan)


@pytest.mark.parametrize("over_time", [False, True])
def test_one_scan_sums_the_streams(over_time):
    high = {("x", "c"): 9, ("y", "d"): 8, ("y", "c"): 5, ("z", "c"): 0}
    rows = [
        (stream, node, f"2020-01-0{day}", high.get((stream, node), 2) if day == 3 else 2, 2)
        for stream in "xyz"
        for node in NODES
        for day in (range(1 + (stream == "y"), 5) if over_time else [3])
    ]
    table = pd.DataFrame(rows, columns=["stream", "node", "time", "count", "baseline"])
    edges = pd.DataFrame({"source": list(NODES[:-1]), "target": list(NODES[1:])})
    options = {"stream": list("xyz"), "over_time": over_time, "replicates": 99}
    best = graphvigil.scan(edges=edges, counts=table, **options)["clusters"][0]
    assert best["nodes"] == ["c", "d"]
    assert best["score"] == pytest.approx(ratio(11, 4) + ratio(13, 4))
    assert [own["observed"] for own in best["by_stream"].values()] == [11, 13, 2]
    assert best["p_value"] < 0.1
