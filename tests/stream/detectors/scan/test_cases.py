import json
import random
from collections import Counter

import pytest

from graphvigil import Monitor
from graphvigil.stream.config import Settings
from graphvigil.stream.events.times import DAY
from tests.support.durable import NOW, Durable
from tests.support.engines import counts_held, engine_of
from tests.support.running import cli, write_config

CONFIG = {"grace": 0, "detectors": [{"name": "d", "scan": {"stream": "flu", "window": 1}}]}


def case(key, node, day, **more):
    return {"op": "count", "stream": "flu", "key": key, "node": node, "time": day * DAY, **more}


def expecting(day):
    """Each node expects one case, and then the day ends."""
    stated = {"op": "count", "stream": "flu", "time": day * DAY, "value": 0, "baseline": 1}
    closing = {"op": "heartbeat", "time": (day + 1) * DAY}
    return [*(stated | {"node": node} for node in "abc"), closing]


def held(monitor):
    counts = counts_held(engine_of(monitor).detectors["d"])
    return {(day, node): n for day, own in counts.items() for node, n in own.items() if n}


def test_a_case_counts_once_where_and_when_it_was_last_said_to_be():
    monitor = Monitor(CONFIG)
    first = [case("k1", "a", 1), case("k2", "a", 1), case("k3", "a", 1), *expecting(1)]
    monitor.feed([*first, case("k4", "b", 2), *expecting(2)])
    monitor.feed([case("k1", "a", 1), case("k2", "b", 2), case("k3", "a", 1, value=0)])
    monitor.feed([case("k4", "b", 3), case("k4", "b", 3), *expecting(3)])
    assert held(monitor) == {(1, "a"): 1, (2, "b"): 1, (3, "b"): 1}


@pytest.mark.parametrize("seed", range(5))
def test_the_counts_are_those_of_each_keys_last_version_in_any_batches(seed):
    draw, monitor, last = random.Random(seed), Monitor(CONFIG), {}
    for _ in range(12):
        events = []
        for key in draw.choices(range(25), k=draw.choice([1, 5, 60])):
            last[key] = draw.choice([1, 2]), draw.choice("ab"), draw.choice([0, 1, 1, 2])
            day, node, value = last[key]
            events.append(case(f"k{key}", node, day, value=value))
        monitor.feed(events)
    monitor.feed([*expecting(2), *expecting(3)])
    wanted = Counter()
    for day, node, value in last.values():
        wanted[day, node] += value
    assert held(monitor) == +wanted


def test_alerts_list_their_cases_and_say_which_are_new():
    scan = {"stream": "flu", "calibration": "monte-carlo", "replicates": 199}
    monitor = Monitor(CONFIG | {"detectors": [{"name": "d", "scan": scan}]})
    early, later = [f"e{n}" for n in range(9)], [f"l{n:02}" for n in range(30)]
    calm = [case("moved", "a", 1), case("moved", "c", 1)]
    (firing,) = monitor.feed([*calm, *(case(k, "a", 1) for k in early), *expecting(1)])
    assert firing["evidence"]["cases"] == firing["evidence"]["new_cases"] == early
    spread = [case(key, "ab"[n % 2], 2) for n, key in enumerate(later)]
    edge = {"op": "edge", "source": "a", "target": "b", "time": 2 * DAY}
    (update,) = monitor.feed([edge, *spread, *expecting(2)])
    assert update["evidence"]["new_cases"] == later
    assert len(update["evidence"]["cases"]) == update["evidence"]["observed"]
    rest = [case("last", "a", 3), *(event for day in range(3, 20) for event in expecting(day))]
    resolved = monitor.feed(rest)[-1]
    assert resolved["status"] == "resolved"
    assert resolved["evidence"]["cases"] == [*early, *later, "last"]
    assert resolved["evidence"]["new_cases"] == ["last"]


def test_a_whole_list_can_come_again_however_old_its_cases_are():
    monitor, cases = Monitor(CONFIG | {"horizon": "5d"}), [case(f"k{n}", "a", n) for n in range(90)]
    for day, one in enumerate(cases):
        monitor.feed([one, *expecting(day)])
    before = held(monitor)
    assert monitor.feed([*cases, case("unheard of", "b", 52), *expecting(90)]) == []
    assert not monitor.rejected
    assert held(monitor).items() - before.items() == {((52, "b"), 1)}


def revised_stream(seed):
    draw, events = random.Random(seed), []
    for day in range(1, 25):
        for _ in range(30 if day % 8 in (4, 5) else 1):
            key = f"k{draw.randrange(40 * day - 10, 40 * day + 40)}"
            events.append(case(key, draw.choice("aaab"), day - (draw.random() < 0.2)))
        events += expecting(day)
    return events


@pytest.mark.parametrize("seed", range(2))
def test_the_lists_depend_neither_on_batches_nor_on_restarts(tmp_path, seed):
    scan = {
        "stream": "flu",
        "window": 2,
        "calibration": "monte-carlo",
        "replicates": 19,
        "recurrence": "10d",
    }
    detectors = [{"name": "d", "scan": scan}]
    events, settings = revised_stream(seed), Settings(detectors=detectors, grace=0, horizon="3d")

    def run(size, restarting):
        alerts = []
        with Durable(tmp_path / str(size), settings) as durable:
            for at in range(0, len(events), size):
                durable.feed(events[at : at + size], at)
                alerts += durable.commit()
                if restarting and at % 5 == 0:
                    alerts += durable.checkpoint() if at % 2 else []
                    durable.restart()
            durable.settle()
            durable.driver.flush(NOW, idle=True)
            durable.settle()
            return [
                (a.id, a.evidence.get("cases"), a.evidence.get("new_cases"))
                for a in alerts + durable.commit()
            ]

    whole = run(len(events), False)
    assert sum(bool(cases) for _, cases, _ in whole) > 3
    assert run(7, True) == whole


def test_replay_takes_each_case_when_it_was_reported(tmp_path):
    rows = [f"c{d}{n},{n},2020-01-{d:02},2020-01-{d:02}" for d in range(1, 32) for n in "abcd"]
    rows += [f"x{n:02},a,2020-01-26,2020-01-30" for n in range(25)]
    config = write_config(tmp_path, detectors=[{"name": "d", "scan": {"stream": "flu"}}])

    def first_alert(header):
        (tmp_path / "cases.csv").write_text("\n".join([header, *rows]))
        alerts = map(json.loads, cli("replay", config, tmp_path / "cases.csv").stdout.splitlines())
        return next(alert for alert in alerts if alert["kind"] == "cluster")

    assert first_alert("case_id,node,onset,note")["time"] == "2020-01-27T00:00:00Z"
    late = first_alert("case_id,node,onset,reported")
    assert "2020-01-30" <= late["time"] < "2020-02"
    assert {f"x{n:02}" for n in range(25)} <= set(late["evidence"]["cases"])
