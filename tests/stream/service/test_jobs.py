"""A detector with endless work holds up nothing else."""

import math
import random
import threading
import time
from types import SimpleNamespace
from typing import ClassVar

import pytest
from numba.core import event

from graphvigil.files.config import load_settings
from graphvigil.stream.detectors import registry
from graphvigil.stream.driver import unwatched
from graphvigil.stream.service import health, jobs
from graphvigil.stream.state import rejects
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.running import (
    cli,
    eventually,
    get,
    in_process,
    lines,
    until_idle,
    write_config,
    write_lines,
)
from tests.support.toy import Chatter
from tests.support.web import Api

pytestmark = pytest.mark.slow
STUCK = {"name": "stuck", "stuck": {"limit": 0}}


class Stuck(Chatter):
    """Its jobs go on until the gate opens."""

    gate: ClassVar[threading.Event]

    @property
    def position(self):
        return super().position if self.gate.is_set() else 0

    def next_job(self):
        job = super().next_job()

        def waiting(progress):
            while not self.gate.wait(0.02):
                progress(0, 0)
            return job(progress)

        return job and waiting


@pytest.fixture(autouse=True)
def gate(monkeypatch):
    monkeypatch.setattr(registry, "KINDS", [*registry.KINDS, ("stuck", f"{__name__}:Stuck")])
    monkeypatch.setattr(Stuck, "gate", threading.Event(), raising=False)
    monkeypatch.setattr(health, "BEHIND", 1.0)
    monkeypatch.setattr(health, "_CAUGHT_UP", 0.5)
    return Stuck.gate


def told(alerts, detector):
    return [
        (a.status, a.evidence.get("problem", a.nodes)) for a in alerts if a.detector == detector
    ]


def loops(alerts):
    """Without its health: on a busy machine, the rule too may be a second behind."""
    found = (a for a in alerts if (a.detector, a.kind) == ("loops", "subgraph"))
    return sorted((alert.status, alert.nodes[0]) for alert in found)


def test_events_alerts_the_api_and_a_reload_go_on_beside_it(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", triangle("first", time=0))
    settings = {"sources": [{"file": file}], "http": "127.0.0.1:0"}
    with in_process(tmp_path, detectors=[STUCK, *LOOPS], **settings) as (service, alerts):
        api = Api(service.url)
        eventually(lambda: told(alerts, "stuck") == [("firing", "behind")])
        assert api.post(triangle("second", time=60))["applied"]
        eventually(lambda: loops(alerts) == [("firing", "first0"), ("firing", "second0")])
        assert api.get("node", id="second0")["degree"] == 2
        status = api.get("detectors")["detectors"][0]
        assert (status["problems"], status["lag"] > 1) == (["behind"], True)
        assert (
            'detector_lag_seconds{detector="stuck"} 0.0\n' not in get(f"{service.url}/metrics")[1]
        )
        config = write_config(tmp_path, detectors=LOOPS, **settings)
        service.reload(lambda: load_settings(config))
        eventually(lambda: told(alerts, "stuck")[1:] == [("resolved", [])])
        assert [status["name"] for status in api.get("detectors")["detectors"]] == ["loops"]
    assert until_idle(tmp_path, detectors=LOOPS, sources=settings["sources"])[1] == []


def test_the_time_spent_compiling_is_no_lag(tmp_path):
    sources = [{"file": (file := write_lines(tmp_path / "events.jsonl", []))}]
    with in_process(tmp_path, detectors=[STUCK], sources=sources) as (service, alerts):
        stuck = service.engine.detectors["stuck"]
        with event.trigger_event("numba:compile"):
            write_lines(file, triangle("first", time=0))
            eventually(lambda: time.time() - stuck.waiting_since > 3 * health.BEHIND)
            assert told(alerts, "stuck") == []
        eventually(lambda: told(alerts, "stuck") == [("firing", "behind")])


def test_its_work_outlives_a_stop_and_a_reload_that_leaves_it_alone(tmp_path, gate):
    events = [*triangle("t", time=0), *triangle("u", time=20)]
    settings = {"sources": [{"file": write_lines(tmp_path / "events.jsonl", events)}]}
    with in_process(tmp_path, detectors=[STUCK], **settings) as (service, alerts):
        eventually(lambda: service.engine.admission.outcomes["edge", "applied"] == 6)
        config = write_config(tmp_path, detectors=[STUCK, *LOOPS], **settings)
        service.reload(lambda: load_settings(config))
        eventually(lambda: loops(alerts) == [("firing", "t0"), ("firing", "u0")])
    gate.set()
    later = until_idle(tmp_path, detectors=[STUCK, *LOOPS], **settings)[1]
    assert fired(a for a in later if a["kind"] != "health") == ["t"] * 3


def test_reading_pauses_while_the_archive_is_full_of_what_it_has_yet_to_read(tmp_path, gate):
    draw, file = random.Random(0), write_lines(tmp_path / "events.jsonl", triangle("t", time=0))
    edge = {"op": "edge", "source": "a", "target": "b", "time": 0}
    bulk = [edge | {"attrs": {"memo": draw.randbytes(100).hex()}} for _ in range(2000)]
    settings = {"sources": [{"file": file}], "archive": {"max_size": "100kB"}}
    with in_process(tmp_path, detectors=[STUCK], http="127.0.0.1:0", **settings) as running:
        (service, alerts), api = running, Api(running[0].url)
        write_lines(file, bulk)
        (full,) = eventually(lambda: [alert for alert in alerts if alert.detector == "graphvigil"])
        assert (full.evidence["problem"], "reading pauses" in full.summary) == ("full", True)
        write_lines(file, triangle("u", time=0))
        for _ in range(20):  # Each takes a turn of the service.
            api.get("node", 404, id="u0")
        assert len(api.get("edges", id="t0")["edges"]) == 2
        gate.set()
        eventually(lambda: service.engine.admission.outcomes["edge", "applied"] == 2006)
        assert api.get("edges", id="t0") == {"edges": [], "next": None, "complete": False}


def test_a_batch_waits_half_a_second_in_all_and_not_for_a_detector_that_is_behind(
    gate, monkeypatch
):
    def start(name, lag=0.0):
        setup = SimpleNamespace(cluster=None)
        detector = SimpleNamespace(name=name, waiting_since=now - lag, setup=setup)
        running.start(detector, lambda _: gate.wait() and list)

    now = 100.0
    monkeypatch.setattr(jobs, "time", SimpleNamespace(time=lambda: now, monotonic=lambda: now))
    running = jobs.BackgroundJobs(unwatched, patient=False)
    running.begin_turn(backlogged=False)
    start("behind", lag=0.6)
    assert not running.awaited
    start("first")
    now = 100.4
    running.begin_turn(backlogged=False)
    start("second")
    assert running.awaited
    now = 100.6
    running.begin_turn(backlogged=True)
    start("third")
    assert not running.awaited
    running.begin_turn(backlogged=False)
    start("of the next batch", lag=-math.inf)
    assert running.awaited
    now, running.patient = 1e6, True
    assert running.awaited
    gate.set()
    running.keep_only(())


def test_events_do_not_wait_for_a_detector_whose_last_two_jobs_outlasted_the_wait(monkeypatch):
    clock, go = SimpleNamespace(now=100.0), threading.Semaphore(0)
    fake = SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now)
    monkeypatch.setattr(jobs, "time", fake)
    running, awaited = jobs.BackgroundJobs(unwatched, patient=False), []
    detector = SimpleNamespace(name="d", setup=SimpleNamespace(cluster=None))
    for seconds in (9, 9, 0.1, 9, 0.1):

        def job(_, seconds=seconds):
            go.acquire()
            clock.now += seconds
            return list

        detector.waiting_since = clock.now
        running.begin_turn(backlogged=False)
        running.start(detector, job)
        awaited.append(running.awaited)
        go.release()
        eventually(lambda: running.result("d"))
    running.keep_only(())
    assert awaited == [True, True, False, True, True]


def test_rejected_records_are_held_to_a_size_and_that_is_said(tmp_path, monkeypatch):
    monkeypatch.setattr(rejects, "MOST_BYTES", 20_000)
    file = write_lines(tmp_path / "events.jsonl", ["x" * 1000] * 100)
    with in_process(tmp_path, detectors=LOOPS, sources=[{"file": file}]) as (_, alerts):
        eventually(lambda: told(alerts, "graphvigil") == [("firing", "rejected_dropped")])
    kept = [entry["line"] for entry in lines(cli("rejected", tmp_path / "graphvigil.yaml").stdout)]
    assert kept == list(range(101 - len(kept), 101))
    assert 10 < len(kept) < 20
