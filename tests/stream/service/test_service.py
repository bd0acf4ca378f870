"""The service on a followed file."""

import json
import re
import signal
import socket
import threading
import time
from functools import partial
from itertools import combinations
from pathlib import Path

import pytest

from graphvigil.stream.service.jobs import BackgroundJobs
from tests.support.inputs.events import LOOPS, edges, node, triangle
from tests.support.monitors import fired
from tests.support.running import (
    Running,
    cli,
    eventually,
    get,
    in_process,
    lines,
    run_until_idle,
    service,
    spawn,
    write_config,
    write_lines,
)


@pytest.mark.slow
def test_follows_a_file_through_partial_lines_bad_lines_and_rotation(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", triangle("first"))
    slow = [{"name": "loops", "subgraph": LOOPS[0]["subgraph"] | {"every": "1d"}}]
    with service(tmp_path, sources=[{"file": file}], detectors=slow) as running:
        eventually(lambda: running.alerts)
        text = "not json\r\n\r\n" + "\r\n".join(map(json.dumps, triangle("second")))
        with file.open("a", newline="") as writer:
            writer.write(text[:-9])
            writer.flush()
            eventually(lambda: running.metric("events_total", kind="edge") == 5)
            writer.write(text[-9:])
        eventually(lambda: len(running.alerts) == 2)
        file.rename(tmp_path / "old.jsonl")
        write_lines(file, triangle("third") + triangle("first", "remove_edge"))
        eventually(lambda: len(running.alerts) == 4)
        assert fired(running.alerts) == ["first", "second", "third"]
        eventually(lambda: running.metric("graph_edges") == running.metric("graph_nodes") == 6)
        assert running.metric("matches") == running.metric("incidents_firing") == 2
        assert running.metric("events_total", outcome="rejected") == 1
        assert running.metric("rule_rows") > 0
    (rejected,) = lines(cli("rejected", running.config).stdout)
    assert (rejected["line"], rejected["event"]) == (4, "not json")


@pytest.mark.slow
def test_the_wall_clock_closes_the_period_of_a_live_stream_that_goes_quiet(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", [])
    detectors = [{"name": "d", "scan": {"stream": "s", "period": "1s"}}]
    with service(tmp_path, grace=1, sources=[{"file": file}], detectors=detectors) as running:
        write_lines(
            file, [{"op": "count", "node": "a", "value": 50, "baseline": 1, "time": time.time()}]
        )
        eventually(lambda: [alert["status"] for alert in running.alerts] == ["firing", "resolved"])


@pytest.mark.slow
def test_exit_when_idle_closes_no_unfinished_period_and_leaves_a_torn_line(tmp_path):
    events = [
        {"op": "count", "node": n, "value": 50, "baseline": 1, "time": t}
        for n, t in (("a", 0), ("b", 90_000), ("c", 90_000))
    ]
    file = write_lines(tmp_path / "events.jsonl", events)
    file.write_text(file.read_text() + '{"op": "cou')
    detectors = [{"name": "d", "scan": {"stream": "s"}}]
    result = run_until_idle(tmp_path, sources=[{"file": file}], detectors=detectors)
    assert [alert["nodes"] for alert in lines(result.stdout)] == [["a"]]
    assert "line 4 is unfinished" in result.stderr
    file.write_text(file.read_text() + 'nt", "node": "b", "time": 90000}')
    assert (
        "1 events, and 0 set"
        in run_until_idle(tmp_path, sources=[{"file": file}], detectors=detectors).stderr
    )


def test_answers_and_stops_while_scoring_is_busy(tmp_path, monkeypatch):
    def start(self, detector, job, **options):
        def held(progress):
            def report(*done):  # which raises once the job is to stop
                scoring.set()
                eventually(lambda: progress(*done))

            try:
                return job(report)
            finally:
                ended.set()

        really_start(self, detector, held, **options)

    really_start, scoring, ended = BackgroundJobs.start, threading.Event(), threading.Event()
    monkeypatch.setattr(BackgroundJobs, "start", start)
    nodes = [node(name, x=number / 9) for number, name in enumerate("abcdef")]
    file = write_lines(tmp_path / "events.jsonl", nodes + edges(*combinations("abcdef", 2)))
    settings = {"sources": [{"file": file}], "http": "127.0.0.1:0"}
    detectors = [{"name": "d", "subgraph": {"template": "triangle"}}]
    with in_process(tmp_path, detectors=detectors, **settings) as (running, _):
        eventually(scoring.is_set)
        ended.clear()
        assert get(f"{running.url}/healthz")[0] == get(f"{running.url}/readyz")[0] == 200
        assert not ended.is_set()
    eventually(ended.is_set)


@pytest.mark.slow
def test_a_sighup_while_it_starts_does_not_kill_it(tmp_path):
    running = Running(tmp_path, {"detectors": LOOPS})
    try:
        status = Path(f"/proc/{running.process.pid}/status")
        if not status.exists():
            pytest.skip("it takes Linux to see when a process has first thought of signals")
        eventually(lambda: int(re.search(r"SigIgn:\s*(\w+)", status.read_text())[1], 16) & 1)
        hang_up = partial(running.process.send_signal, signal.SIGHUP)
        eventually(lambda: running.get("readyz")[0] == 200 or hang_up())
    finally:
        running.process.terminate()
    assert running.process.wait(60) == 0, running.log


@pytest.mark.slow
def test_a_busy_port_and_a_missing_file_are_named(tmp_path):
    settings = {"sources": [{"file": "absent.jsonl"}], "detectors": LOOPS}
    assert (
        "absent.jsonl: cannot follow"
        in spawn("run", write_config(tmp_path, **settings), code=2).stderr
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        config = write_config(tmp_path, http=address, **settings)
        assert f"cannot listen on {address}" in spawn("run", config, code=2).stderr
