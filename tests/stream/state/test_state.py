import json
import random
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from graphvigil import InputError
from graphvigil.stream.config import Settings
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.schema import decode
from graphvigil.stream.events.times import DAY
from graphvigil.stream.state import commit as keeping
from graphvigil.stream.state.commit import Keeper
from graphvigil.stream.state.journal import Batch, Tick, take
from graphvigil.stream.state.store import Store
from tests.stream.detectors.scan.test_detector import PATH, noisy
from tests.stream.detectors.subgraph.test_incremental import random_events
from tests.stream.sources.test_kafka import LOOPS, fired, triangle
from tests.support.running import (
    COMMAND,
    cli,
    eventually,
    in_process,
    lines,
    service,
    until_idle,
    write_config,
    write_lines,
)

SAMPLE = Path(__file__).parent / "format_1" / "first"
MODEL = "set S\nconstrain(S is connected and |S| < 4)\nmaximize berk_jones(S)\nInfer S"
EVERYTHING = {
    "timezone": "Europe/Paris",
    "horizon": 40,
    "grace": 2,
    "graph": {"edge_ttl": 30},
    "detectors": [
        {"name": "odd", "subgraph": {"template": "triangle", "every": 2, "deviations": 1}},
        {
            "name": "cases",
            "scan": {
                "stream": "cases",
                "period": 2,
                "origin": "2020-01-01T00:00:01",
                "recurrence": 10,
            },
        },
        {"name": "peers", "scan": {"count": "new-peers", "period": 3, "model": {"text": MODEL}}},
    ],
}


def steps_of(seed):
    draw, names = random.Random(seed), [f"n{i}" for i in range(12)]
    events = [decode(json.dumps(e).encode(), 1e9) for e in random_events(draw, names, 900, 100)]
    front, steps = 0.0, []
    for at in range(0, len(events), 15):
        batch = events[at : at + 15]
        places = [front := max(front, event.time) for event in batch]
        steps += [Batch(batch, places, front - draw.choice([0, 5]), front, 1e9)] + [Tick()] * (
            draw.random() < 0.2
        )
    return steps


def story(alerts):
    return [(a.id, a.nodes, round(a.score, 6)) for a in alerts]


@pytest.mark.parametrize("seed", range(4))
def test_a_core_that_is_stored_and_restored_at_any_step_goes_on_the_same(seed, tmp_path):
    graph = {"edge_ttl": 30, **({"derived": {"every": 7}} if seed % 2 else {})}
    settings, draw = Settings(**EVERYTHING | {"graph": graph}), random.Random(seed)
    plain, expected, alerts, keeper = Engine(settings, lasting=True), [], [], None
    with closing(Store(tmp_path, owner=True)) as store:
        for step in steps_of(seed):
            expected += take(plain, step)
            if keeper is None or draw.random() < 0.2:
                keeper = Keeper(store, lambda given: Engine(given, lasting=True))
                keeper.open(settings)
            keeper.take(step)
            alerts += keeper.commit(whole=draw.random() < 0.4).alerts
    assert story(alerts) == story(expected)
    assert {alert.kind for alert in alerts} >= {"subgraph"}
    assert (
        keeper.core.scans[1].analyst.calibration.seen.tolist()
        == plain.scans[1].analyst.calibration.seen.tolist()
    )


def watching(file, **more):
    outbreak = {"name": "outbreak", "scan": {"stream": "cases", "recurrence": "1000d"}}
    return {"sources": [{"file": str(file)}], "detectors": [*LOOPS, outbreak], **more}


def test_a_restart_goes_on_without_firing_anew_or_solving_again(tmp_path):
    events = random_events(random.Random(1), [f"n{i}" for i in range(14)], 400, 100)
    file = write_lines(tmp_path / "events.jsonl", events)
    first, alerts = until_idle(tmp_path, **watching(file))
    second, again = until_idle(tmp_path, **watching(file))
    assert (len(alerts) > 0, again) == (True, [])
    assert second.core.subgraphs[0].dirtied == 0 < first.core.subgraphs[0].dirtied
    assert second.core.query_of(None).ranking() == first.core.query_of(None).ranking()


def test_the_stored_sample_of_format_1_opens_whole(tmp_path):
    """Its service read `events.jsonl`, and was killed with a journal and an undelivered alert."""
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    later = [*noisy(range(32, 37)), *triangle("t", "remove_edge", time=36 * DAY)]
    file = write_lines(tmp_path / "events.jsonl", later)
    subscriptions = [{"name": "log", "file": "alerts.jsonl"}]
    until_idle(tmp_path, **watching(file, subscriptions=subscriptions))
    alerts = lines((tmp_path / "alerts.jsonl").read_text())
    assert sorted((a["detector"], a["status"]) for a in alerts) == [
        (name, status) for name in ("loops", "outbreak") for status in ("firing", "resolved")
    ]
    assert len({alert["incident"] for alert in alerts}) == 2
    assert lines(cli("rejected", tmp_path / "graphvigil.yaml").stdout)[0]["event"] == '"bad"'


def test_incidents_stay_as_they_were_told_if_the_journal_now_gives_others(tmp_path, monkeypatch):
    settings = Settings(detectors=LOOPS)
    events = [decode(json.dumps(event).encode(), 1e9) for event in triangle("t", time=0)]
    with closing(Store(tmp_path, owner=True)) as store:
        monkeypatch.setattr(keeping, "_LEAST_DEBT", 1e9)
        keeper = Keeper(store, Engine)
        keeper.open(settings)
        keeper.commit()
        for step in (Batch(events, [0.0] * 3, 0.0, 0.0, 0.0), Tick()):
            keeper.take(step)
        (told,) = keeper.commit().alerts
        monkeypatch.setattr(
            "graphvigil.stream.detectors.incidents.name_for", lambda *facts: "another"
        )
        keeper.open(settings)
    assert [incident.name for incident in keeper.core.subgraphs[0].incidents.open] == [
        told.incident
    ]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("PRAGMA user_version = 2", "from a newer graphvigil"),
        ("UPDATE checkpoint SET data = x'00' WHERE part = 1", "is damaged .* backup"),
        ("DELETE FROM checkpoint", "is damaged"),
        ("DROP TABLE positions", "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: data[:5000], "is damaged"),
        (lambda data: b"x" * 200 + data[200:], "is damaged"),
    ],
)
def test_a_state_that_cannot_be_trusted_is_refused(harm, message, tmp_path):
    settings = watching(write_lines(tmp_path / "events.jsonl", triangle("t", time=0)))
    until_idle(tmp_path, **settings)
    path = tmp_path / "state/state.db"
    if callable(harm):
        path.write_bytes(harm(path.read_bytes()))
    else:
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.execute(harm)
    with pytest.raises(InputError, match=message):
        until_idle(tmp_path, **settings)


def test_a_full_disk_stops_the_service_and_loses_nothing(tmp_path):
    events = [event for i in range(3000) for event in triangle(f"t{i}-", time=0)]
    settings = watching(write_lines(tmp_path / "events.jsonl", events))
    command = [*COMMAND, "run", write_config(tmp_path, **settings), "--exit-when-idle"]

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    full = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert (full.returncode, full.stdout) == (2, "")
    assert "If the disk is full" in full.stderr
    assert len(until_idle(tmp_path, **settings)[1]) == 3000


def test_a_second_service_is_refused_and_a_backup_can_take_over(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", triangle("first", time=0))
    with in_process(tmp_path, **watching(file)) as (_, alerts):
        eventually(lambda: alerts)
        with pytest.raises(InputError, match="another graphvigil is using"):
            until_idle(tmp_path, **watching(file))
        cli("backup", tmp_path / "graphvigil.yaml", tmp_path / "copy")
    write_lines(file, triangle("second", time=1))
    assert fired(until_idle(tmp_path, **watching(file, state="copy"))[1])[-1:] == ["second"]


def test_a_reload_changes_detectors_and_subscriptions_and_keeps_the_graph(tmp_path):
    labels = [{"op": "node", "id": "t0", "label": "db", "time": 0}]
    file = write_lines(tmp_path / "events.jsonl", labels + triangle("t", time=0))
    sources = [{"file": file}]
    with service(tmp_path, sources=sources, detectors=LOOPS) as running:
        eventually(lambda: running.alerts)
        running.reload(sources=[{"file": "absent"}], detectors=LOOPS)
        eventually(lambda: running.metric("reloads_failed_total"))
        assert "not reloaded" in running.log
        other = [{"name": "dbs", "subgraph": {"template": "a:db-b", "alert": "any-match"}}]
        running.reload(sources=sources, detectors=other, subscriptions=[{"name": "s", "file": "a"}])
        eventually(lambda: len(running.alerts) == 3)
    told = [(alert["detector"], alert["status"]) for alert in running.alerts]
    assert told == [("loops", "firing"), ("loops", "resolved"), ("dbs", "firing")]
    assert lines((tmp_path / "a").read_text()) == running.alerts[1:]


def test_a_scan_keeps_what_it_has_learnt_under_another_statistic(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", PATH + noisy(range(30)))
    until_idle(tmp_path, **watching(file))
    write_lines(file, noisy(range(30, 33), [30]))
    changed = [{"name": "outbreak", "scan": {"stream": "cases", "statistic": "kulldorff"}}]
    alerts = until_idle(tmp_path, **watching(file, detectors=changed))[1]
    assert alerts[-1]["nodes"] == ["c", "d"]


def test_old_history_is_pruned_but_no_open_incident(tmp_path):
    events = ["bad", *triangle("open", time=0), *triangle("over", time=0)]
    file = write_lines(tmp_path / "events.jsonl", events + triangle("over", "remove_edge", time=99))
    assert len(until_idle(tmp_path, **watching(file))[1]) == 3
    until_idle(tmp_path, **watching(file, retention="1ms"))
    with closing(Store(tmp_path / "state", owner=False)) as store:
        assert fired(json.loads(data) for (data,) in store.rows("SELECT data FROM alerts")) == [
            "open"
        ]
        assert not store.rows("SELECT * FROM rejected")


def test_a_removed_subscription_is_owed_nothing_that_was_pruned(tmp_path, caplog):
    events = triangle("t", time=0) + triangle("t", "remove_edge", time=99)
    settings = watching(write_lines(tmp_path / "events.jsonl", events), retention="1ms")
    for subscriptions in ([{"name": "s", "file": "a"}],) * 2 + ([],):
        until_idle(tmp_path, **settings, subscriptions=subscriptions)
    assert "s is removed, with 0 alerts" in caplog.text


def test_a_period_that_was_held_back_at_a_stop_closes_after_the_restart(tmp_path):
    hot = {"op": "count", "node": "a", "value": 50, "baseline": 1, "time": 0}
    files = (
        write_lines(tmp_path / "a", [hot, hot | {"time": 2 * DAY}]),
        write_lines(tmp_path / "b", []),
    )
    settings = watching(files[0], sources=[{"file": file} for file in files])
    with in_process(tmp_path, **settings) as (running, alerts):
        eventually(lambda: running.core.outcomes["count", "applied"] == 2)
    assert len(alerts + until_idle(tmp_path, **settings)[1]) == 1


def test_attributes_that_nothing_reads_take_little_room_and_shut_out_no_event(tmp_path):
    wide = {"op": "node", "id": "a", "time": 0, "attrs": dict.fromkeys(range(1999), 1)}
    file = write_lines(
        tmp_path / "events.jsonl", [wide, wide | {"attrs": {"x": 1, "y": 1, "load": 1}}]
    )
    core = until_idle(tmp_path, **watching(file, graph={"attributes": {"load": [0, 1]}}))[0].core
    assert (len(core.graph.columns), core.outcomes["node", "applied"]) == (33, 2)


def test_a_detector_that_returns_gives_new_ids_and_old_derived_values_go(tmp_path):
    settings = watching(
        write_lines(tmp_path / "events.jsonl", triangle("t", time=0)), grace="0.05ms"
    )
    alerts = until_idle(tmp_path, graph={"derived": {}}, **settings)[1]
    alerts += until_idle(tmp_path, **settings | {"detectors": settings["detectors"][1:]})[1]
    running, last = until_idle(tmp_path, **settings)
    told = [alert for alert in alerts + last if alert["kind"] == "subgraph"]
    assert [alert["status"] for alert in told] == ["firing", "resolved", "firing"]
    assert told[0]["incident"] != told[2]["incident"]
    assert not running.core.graph.columns
