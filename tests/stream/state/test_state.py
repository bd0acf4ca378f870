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
from graphvigil.stream.detectors import incidents
from graphvigil.stream.events.times import DAY
from graphvigil.stream.state.store import open_store
from tests.support.durable import Durable, located
from tests.support.inputs.cases import PATH, noisy
from tests.support.inputs.events import LOOPS, random_events, triangle
from tests.support.monitors import fired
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


def watching(file, **more):
    outbreak = {"name": "outbreak", "scan": {"stream": "cases", "recurrence": "1000d"}}
    return {"sources": [{"file": str(file)}], "detectors": [*LOOPS, outbreak], **more}


def test_a_restart_goes_on_without_firing_anew_or_solving_again(location, tmp_path):
    events = random_events(random.Random(1), [f"n{i}" for i in range(14)], 400, 100)
    odd = [{"name": "d", "subgraph": {"template": "triangle", "deviations": 1}}]
    settings = watching(write_lines(tmp_path / "events.jsonl", events), detectors=odd)
    (first, alerts), (second, again) = (
        until_idle(tmp_path, state=location, **settings) for _ in range(2)
    )
    assert (len(alerts) > 0, again) == (True, [])
    before, after = (running.engine.detectors["d"] for running in (first, second))
    assert after.work.dirtied == 0 < before.work.dirtied
    assert after.ranking() == before.ranking()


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


def test_incidents_stay_as_they_were_told_if_the_journal_now_gives_others(location, monkeypatch):
    with Durable(location, Settings(detectors=LOOPS)) as durable:
        durable.feed(triangle("t", time=0))
        durable.driver.flush(1e9)
        (told,) = durable.commit()
        monkeypatch.setattr(incidents, "name_for", lambda *facts: "another")
        durable.restart()
        assert [i.name for i in durable.engine.detectors["loops"].incidents.open] == [told.incident]


def test_an_alert_rewrites_no_other_open_incident(location):
    with Durable(location, Settings(detectors=LOOPS)) as durable:

        def stored_after(events):
            durable.feed(events)
            durable.driver.flush(1e9, idle=True)
            alerts = durable.commit()
            return alerts[0].incident, dict(durable.store.rows("SELECT name, data FROM incidents"))

        first, _ = stored_after(triangle("a", time=0))
        with durable.store.transaction() as db:
            db.execute("UPDATE incidents SET data = ?", (b"untouched",))
        second, stored = stored_after(triangle("b", time=1))
        assert (stored[first], stored.keys()) == (b"untouched", {first, second})
        assert stored_after(triangle("a", "remove_edge", time=2))[1].keys() == {second}
        durable.restart()
        assert durable.recovered.faithful


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("PRAGMA user_version = 99", "from a newer graphvigil"),
        ("UPDATE checkpoint SET data = x'00' WHERE part > 0", "is damaged .* backup"),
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_old_history_is_pruned_but_no_open_incident(location, tmp_path):
    events = ["bad", *triangle("open", time=0), *triangle("over", time=0)]
    file = write_lines(tmp_path / "events.jsonl", events + triangle("over", "remove_edge", time=99))
    assert len(until_idle(tmp_path, state=location, **watching(file))[1]) == 3
    until_idle(tmp_path, state=location, **watching(file, retention="1ms"))
    with closing(open_store(located(location), owner=False)) as store:
        assert fired(json.loads(data) for (data,) in store.rows("SELECT data FROM alerts")) == [
            "open"
        ]
        assert not store.rows("SELECT * FROM rejected")


def test_a_removed_subscription_is_owed_nothing_that_was_pruned(location, tmp_path, caplog):
    events = triangle("t", time=0) + triangle("t", "remove_edge", time=99)
    settings = watching(write_lines(tmp_path / "events.jsonl", events), retention="1ms")
    for subscriptions in ([{"name": "s", "file": "a"}],) * 2 + ([],):
        until_idle(tmp_path, state=location, **settings, subscriptions=subscriptions)
    assert "s is removed, with 0 alerts" in caplog.text


def test_a_period_that_was_held_back_at_a_stop_closes_after_the_restart(location, tmp_path):
    hot = {"op": "count", "node": "a", "value": 50, "baseline": 1, "time": 0}
    files = (
        write_lines(tmp_path / "a", [hot, *[hot | {"time": 2 * DAY}] * 2]),
        write_lines(tmp_path / "b", []),
    )
    settings = watching(files[0], sources=[{"file": file} for file in files])
    with in_process(tmp_path, state=location, **settings) as (running, alerts):
        eventually(lambda: running.engine.admission.outcomes["count", "applied"] == 3)
    assert len(alerts + until_idle(tmp_path, state=location, **settings)[1]) == 1


def test_a_rule_that_is_added_later_reads_any_attribute_that_was_sent(tmp_path):
    wide = {"op": "node", "id": "t0", "time": 0, "attrs": {f"a{i}": i for i in range(40)}}
    file = write_lines(tmp_path / "events.jsonl", [wide, *triangle("t", time=0)[:1]])
    until_idle(tmp_path, **watching(file, graph={"attributes": {"a1": [0, 1]}}))
    rule = {"name": "late", "subgraph": {"template": "a-b where a.a35 = 35", "alert": "any-match"}}
    assert fired(until_idle(tmp_path, **watching(file, detectors=[rule]))[1]) == ["t"]


def test_a_detector_that_returns_gives_new_ids_and_old_derived_values_go(location, tmp_path):
    settings = watching(
        write_lines(tmp_path / "events.jsonl", triangle("t", time=0)), grace="0.05ms"
    )
    alerts = until_idle(tmp_path, state=location, graph={"derived": {}}, **settings)[1]
    alerts += until_idle(
        tmp_path, state=location, **settings | {"detectors": settings["detectors"][1:]}
    )[1]
    running, last = until_idle(tmp_path, state=location, **settings)
    told = [alert for alert in alerts + last if alert["kind"] == "subgraph"]
    assert [alert["status"] for alert in told] == ["firing", "resolved", "firing"]
    assert told[0]["incident"] != told[2]["incident"]
    assert not running.engine.graph.columns
