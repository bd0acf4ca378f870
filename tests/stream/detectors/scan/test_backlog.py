"""A scan that is new or behind reads the archive, and finds what one that kept up would have."""

import json
import random
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from graphvigil import Monitor
from graphvigil.runtime.progress import quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.counting import backlog
from graphvigil.stream.driver import Jobs
from graphvigil.stream.events.times import DAY, format_time
from graphvigil.stream.state import encoding
from tests.support.durable import NOW, Durable, SlowJobs
from tests.support.engines import batch, engine_of
from tests.support.inputs.streams import flows
from tests.support.running import in_process, until_idle, write_lines
from tests.support.web import Api

NODES, HOUR = "abcdefgh", 3600.0
OTHER = {"name": "other", "scan": {"stream": "unused"}}
CASES = {"name": "d", "scan": {"stream": "cases", "recurrence": "1000d"}}
COUNTING = {
    "edges": {"scan": {"count": "edges", "field": "bytes"}},
    "new-peers": {"scan": {"count": "new-peers"}},
    "ignoring": {"scan": {"count": "peers"}, "ignore": 'label = "scanner"'},
    "population": {"scan": {"stream": "cases", "baseline": "population"}},
}


def outbreaks(days=60):
    """The one at a and b is over by day 40. The one at e and f begins on day 46 and ends on 53."""
    draw = np.random.default_rng(0)
    events = [{"op": "edge", "source": a, "target": b, "time": 0} for a, b in pairwise(NODES)]
    for day in range(days):
        hot = "ab" if 28 <= day < 31 else "ef" if 46 <= day < 53 else ""
        for i, node in enumerate(NODES):
            count = {"op": "count", "stream": "cases", "node": node, "time": day * DAY + 60 * i}
            events.append(count | {"value": int(draw.poisson(10 + 50 * (node in hot)))})
    return events


def split(events, time):
    return [e for e in events if e["time"] < time], [e for e in events if e["time"] >= time]


def churn(seed, hours=40):
    """Every kind of event, some of them late, among hosts that come and go."""
    draw, events = random.Random(seed), []
    for step in range(hours * 12):
        a, b = (f"h{step // 40 + draw.randrange(6)}" for _ in "ab")
        pair, key = {"source": a, "target": b}, f"k{step // 40 + draw.randrange(4)}"
        attrs = {"population": draw.randint(1, 9)}
        kinds = [
            *[{"op": "edge", **pair, "attrs": {"bytes": draw.randint(1, 9)}}] * 4,
            *[{"op": "count", "stream": "cases", "node": a}] * 3,
            {"op": "edge", **pair, "key": key},
            {"op": "remove_edge", **draw.choice([pair, {"key": key}])},
            {"op": "node", "id": a, "label": draw.choice(["pc", "scanner"]), "attrs": attrs},
            draw.choice([{"op": "remove_node", "id": a}, {"op": "heartbeat"}]),
        ]
        events.append(draw.choice(kinds) | {"time": 300 * step - 5000 * (draw.random() < 0.05)})
    return events


def settings_of(*detectors, **shared):
    return Settings(detectors=[OTHER, *detectors], **shared)


def fed(durable, events, size=50, disturb=lambda: []):
    alerts = []
    for at in range(0, len(events), size):
        durable.feed(events[at : at + size], at)
        alerts += durable.commit() + disturb()
    return alerts


def finished(durable):
    durable.feed([])
    durable.settle()
    return durable.commit()


def told(alerts):
    return [json.loads(alert.json()) for alert in alerts if alert.detector == "d"]


def always_there(folder, detector, events):
    with Durable(folder / "always", settings_of(detector)) as durable:
        return told(fed(durable, events))


def without_ended(alerts, time):
    over = {a["incident"] for a in alerts if a["status"] == "resolved" and a["time"] < time}
    return [alert for alert in alerts if alert["incident"] not in over]


class Stuck(Jobs):
    """No job returns while it is `stuck`."""

    stuck = False

    def result(self, name):
        return None if self.stuck else super().result(name)

    def done(self, name):
        return not self.stuck


def readings_of(durable, seen=None):
    def note(reading):
        linked = {frozenset(reading.linked[end] for end in edge) for edge in reading.edges}
        late = sorted(map(repr, reading.amendments))
        seen.append(
            (reading.period, reading.counts, linked, reading.columns, late, reading.vouched)
        )

    seen = [] if seen is None else seen
    durable.engine.detectors["d"].divert = note
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("ttl", [None, "3h"])
@pytest.mark.parametrize("counting", COUNTING)
def test_each_period_has_the_counts_edges_and_attributes_that_it_had(counting, ttl, tmp_path):
    detector = {"name": "d", **COUNTING[counting]}
    detector["scan"] = detector["scan"] | {"period": "1h"}
    shared, events = {"graph": {"edge_ttl": ttl}, "horizon": "4h"}, churn(len(counting))
    with Durable(tmp_path / "always", settings_of(detector, **shared)) as durable:
        expected = readings_of(durable)
        fed(durable, events)
    assert len(expected) > 35

    with Durable(tmp_path / "added", settings_of(**shared)) as durable:
        fed(durable, events[:350])
        durable.driver.configure(settings_of(detector, **shared), None)
        found = readings_of(durable)
        fed(durable, events[350:])
    assert found == expected

    with Durable(tmp_path / "behind", settings_of(detector, **shared), Stuck) as durable:
        found = readings_of(durable)
        fed(durable, events[:50])
        durable.driver.jobs.stuck = True
        fed(durable, events[50:400])
        assert durable.engine.detectors["d"].position < 150
        durable.driver.jobs.stuck = False
        fed(durable, events[400:])
    assert found == expected


@pytest.mark.parametrize("restarts", [False, True])
def test_late_edges_stay_out_of_a_period_that_waits_for_an_idle_partition(restarts, tmp_path):
    def readings(folder, delay):
        """The input is known to be complete only `delay` behind its last event."""
        with Durable(folder, settings_of(CASES)) as durable:
            seen = readings_of(durable)
            for events in days:
                some = batch(events)
                some["place"][:] = reached = np.maximum.accumulate(some["time"])
                for complete in reached[-1] - delay, reached[-1]:
                    durable.engine.apply(some, complete, reached[-1], NOW, lambda: work(durable))
                    some = some[:0]
                    if restarts and complete < reached[-1]:
                        durable.checkpoint()
                        durable.restart()
                        readings_of(durable, seen)
        return seen

    def work(durable):
        while job := durable.engine.start(scan := durable.engine.detectors["d"]):
            durable.engine.finish(scan, job(quietly))
        return True

    days = [
        [
            {"op": "edge", "source": "a", "target": f"timely{day}", "time": day * DAY},
            {"op": "count", "stream": "cases", "node": "a", "time": day * DAY},
            {"op": "heartbeat", "time": (day + 1) * DAY},
            {"op": "edge", "source": "a", "target": f"late{day}", "time": 1},
            {"op": "remove_edge", "source": "a", "target": f"late{day - 1}", "time": 2},
        ]
        for day in range(4)
    ]
    prompt = readings(tmp_path / "prompt", 0)
    late = [{n for pair in linked for n in pair if "late" in n} for _, _, linked, *_ in prompt]
    assert late == [set(), {"late0"}, {"late1"}, {"late2"}]
    assert readings(tmp_path / "delayed", HOUR) == prompt


def test_an_added_scan_tells_of_the_open_incidents_and_of_none_that_had_ended(tmp_path):
    before, after = split(events := outbreaks(), 50 * DAY)
    expected = always_there(tmp_path, CASES, events)
    assert [a["nodes"] for a in expected if a["status"] == "firing"] == [["a", "b"], ["e", "f"]]
    with Durable(tmp_path / "added", settings_of()) as durable:
        fed(durable, before)
        durable.driver.configure(settings_of(CASES), None)
        at_once = told(finished(durable))
        assert [a["nodes"] for a in at_once if a["status"] == "firing"] == [["e", "f"]]
        assert durable.engine.detectors["d"].status()["state"] == "watching"
        assert at_once + told(fed(durable, after)) == without_ended(expected, format_time(50 * DAY))


def test_so_does_a_scan_over_edges(tmp_path):
    events, chain = flows(1, hours=28, attack=26)
    detector = {"name": "d", "scan": {"count": "new-peers", "period": "1h"}}
    events = [event | {"time": float(event["time"])} for event in events]
    with Durable(tmp_path / "always", settings_of(detector)) as durable:
        expected = told(fed(durable, events, 5000))
    assert len(chain.intersection(expected[-1]["nodes"])) >= 5
    with Durable(tmp_path / "added", settings_of()) as durable:
        fed(durable, events, 5000)
        durable.driver.configure(settings_of(detector), None)
        assert told(finished(durable)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_it_may_be_killed_at_any_step_while_events_go_on(seed, tmp_path, monkeypatch):
    def disturb():
        draw = random.Random(len(states) + 100 * seed)
        if not durable.driver.settle(durable.engine.detectors.names):
            return []
        alerts = durable.checkpoint() if draw.random() < 0.3 else durable.commit()
        scan = durable.engine.detectors["d"]
        states.append(scan.status()["state"])
        before = encoding.encode(scan.record())
        durable.restart()
        assert durable.recovered.faithful
        assert encoding.encode(durable.engine.detectors["d"].record()) == before
        return alerts

    monkeypatch.setattr(backlog, "PIECE", 16)
    (before, after), states = split(events := outbreaks(), 50 * DAY), []
    jobs = partial(SlowJobs, seed, patient=False)
    with Durable(tmp_path / "added", settings_of(), jobs) as durable:
        fed(durable, before)
        durable.driver.configure(settings_of(CASES), None)
        alerts = fed(durable, after, 2, disturb) + finished(durable)
    assert "warming-up" in states
    expected = always_there(tmp_path, CASES, events)
    assert told(alerts) == without_ended(expected, format_time(50 * DAY))


def test_a_scan_that_is_changed_or_returns_fires_anew_under_new_ids(tmp_path):
    shifted = {"name": "d", "scan": CASES["scan"] | {"origin": "1970-01-02"}}
    with Durable(tmp_path, settings_of(CASES)) as durable:
        alerts = without_ended(told(fed(durable, outbreaks(50))), format_time(50 * DAY))
        for detectors in [shifted], [CASES], [], [CASES]:
            durable.driver.configure(settings_of(*detectors), None)
            alerts += told(finished(durable))
    changes = [alert for alert in alerts if alert["status"] != "updated"]
    assert [alert["status"] for alert in changes] == ["firing", "resolved"] * 3 + ["firing"]
    assert len({alert["incident"] for alert in changes}) == 4
    assert {(*alert["nodes"], alert["detector"]) for alert in changes} == {("e", "f", "d")}


def test_a_scan_that_is_behind_holds_no_more_for_being_further_behind(tmp_path):
    def held():
        assert durable.engine.archive.start <= scan.position < 200
        return len(encoding.encode(scan.record()))

    detector = {"name": "d", "scan": {"count": "edges", "period": "1h"}}
    settings, events = settings_of(detector, graph={"edge_ttl": "1h"}), churn(0, hours=200)
    with Durable(tmp_path, settings, Stuck) as durable:
        scan, durable.driver.jobs.stuck = durable.engine.detectors["d"], True
        fed(durable, events[:300])
        early = held()
        fed(durable, events[300:])
        assert held() <= early


def test_one_job_reads_only_a_piece_of_the_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "PIECE", 20)
    with Durable(tmp_path, settings_of(), Stuck) as durable:
        fed(durable, outbreaks())
        durable.driver.configure(settings_of({"name": "d", "scan": {"stream": "none"}}), None)
        durable.driver.jobs.stuck = True
        durable.feed([])
        assert durable.engine.detectors["d"].position == 20


@pytest.mark.parametrize("lost", [False, True])
def test_the_starting_graph_is_its_map_and_is_not_counted(lost, tmp_path):
    rows = "a,b,1970-01-01\nb,c,1970-01-01\n"
    (tmp_path / "edges.csv").write_text("source,target,time\n" + rows)
    config = {"graph": {"edges": tmp_path / "edges.csv"}, "detectors": [OTHER]}
    monitor, readings = Monitor(config), []
    archive = engine_of(monitor).archive
    if lost:
        archive.prune(np.inf, 0, np.inf, archive.end, 0)
    assert archive.start == 2 * lost
    monitor.feed([{"op": "edge", "source": "c", "target": "d", "time": 60 * n} for n in (1, 2)])
    added = {"name": "d", "scan": {"count": "edges"}}
    monitor._driver.configure(Settings(**config | {"detectors": [added]}), None)
    engine_of(monitor).detectors["d"].divert = readings.append
    monitor.finish()
    (reading,) = readings
    assert (reading.counts, sorted(reading.linked)) == ({"c": 2, "d": 2}, list("abcd"))


def test_past_the_horizon_the_archive_keeps_enough_to_warm_a_changed_scan():
    scan = CASES["scan"] | {"window": 7}
    monitor = Monitor({"horizon": "1d", "detectors": [CASES | {"scan": scan}]})
    events = outbreaks(50)
    engine = engine_of(monitor)
    for at in range(0, len(events), 8):
        some = batch(events[at : at + 8])
        some["place"][:] = some["time"]
        now = float(some["time"][-1])
        engine.apply(some, now, now, NOW + now, lambda: monitor._driver._work() or True)
    assert 15 * DAY < engine.archive.view.lost_until < 21 * DAY
    shifted = {"name": "d", "scan": scan | {"origin": "1970-01-02"}}
    monitor._driver.take()
    monitor._driver.configure(Settings(horizon="1d", detectors=[shifted]), None)
    assert [a["nodes"] for a in monitor.finish() if a["status"] == "firing"] == [["e", "f"]]


@pytest.mark.slow
def test_in_the_service_its_incident_has_a_course_and_a_picture(tmp_path):
    unnamed = [{k: v for k, v in event.items() if k != "stream"} for event in outbreaks(50)]
    sources = [{"file": write_lines(tmp_path / "events.jsonl", unnamed)}]
    edges = {"name": "other", "scan": {"count": "edges"}}
    until_idle(tmp_path, sources=sources, detectors=[edges])
    settings = {"sources": sources, "detectors": [edges, CASES]}
    firing, *_ = (a for a in until_idle(tmp_path, **settings)[1] if a["detector"] == "d")
    assert (firing["status"], firing["nodes"], firing["backfill"]) == ("firing", ["e", "f"], True)
    with in_process(tmp_path, http="127.0.0.1:0", **settings) as (service, _):
        incident = Api(service.url).get(f"incidents/{firing['incident']}")
    assert incident["picture"]
    assert incident["course"]["raised"][-4:] == [False, True, True, True]
