"""What it costs to get events in, by each way that users have. All goes through the outside."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import requests

import graphvigil

_COMMAND = [sys.executable, "-P", "-m", "graphvigil"]
_SIZES = (1_000, 1_000_000)
_SCAN = {"detectors": [{"name": "d", "scan": {"stream": "s"}}], "http": "none"}
_POSTED = 10_000


def events(count, nodes=10_000):
    """Ten a second: 60% counts, 35% edges and 5% updates of a node."""
    draw = random.Random(0)
    for i in range(count):
        share, time = draw.random(), 1.6e9 + i / 10
        a, b = (f"host-{draw.randrange(nodes)}" for _ in range(2))
        if share < 0.6:
            yield {"op": "count", "time": time, "node": a, "stream": "s", "value": 1}
        elif share < 0.95:
            yield {"op": "edge", "time": time, "source": a, "target": b}
        else:
            yield {"op": "node", "time": time, "id": a, "attrs": {"load": draw.random()}}


def feeding():
    """Each way's CPU time, beside that of `json.loads` on the same events."""
    for size in _SIZES:
        lines = [json.dumps(event) + "\n" for event in events(size)]
        started = time.process_time()
        for line in lines:
            json.loads(line)
        bare = time.process_time() - started
        for name, way in (("followed file", _file), ("posted", _posted), ("Monitor.feed", _fed)):
            spent = way(lines)
            print(
                f"{size:,} events, {name}: {spent:.3f} s of CPU, {size / spent:,.0f} a second; "
                f"{spent / bare:.2f} times json.loads"
            )
    monitor, some = graphvigil.Monitor(_SCAN), list(events(2000))
    started = time.process_time()
    for event in some:
        monitor.feed(event)
    print(f"Monitor.feed, one event a call: {(time.process_time() - started) * 500:.0f} µs each")


def replay():
    """A million timed edges among 200,000 nodes, 100 a second, with a rule for triangles."""
    rule = {"name": "d", "subgraph": {"template": "triangle", "alert": "any-match"}}
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        config, table = Path(name, "c.yaml"), Path(name, "edges.csv")
        config.write_text(json.dumps({"detectors": [rule]}))
        for size in _SIZES:
            ends = ((draw.randrange(200_000), draw.randrange(200_000)) for _ in range(size))
            rows = (f"n{a},n{b},{1_600_000_000 + i // 100}\n" for i, (a, b) in enumerate(ends))
            table.write_text("source,target,time\n" + "".join(rows))
            process = subprocess.Popen(
                [*_COMMAND, "replay", config, table], stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            assert not status
            cpu, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"{size:,} rows, start to exit: {cpu:.1f} s of CPU, {megabytes:.0f} MB")


@contextmanager
def _service(folder, **settings):
    """Yields a function that gives the sum of a metric."""
    config = Path(folder, "c.yaml")
    config.write_text(json.dumps(_SCAN | {"http": "127.0.0.1:0", **settings}))
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*_COMMAND, "run", config], **pipes) as process,
        requests.Session() as http,
    ):
        try:
            url = next(line for line in process.stderr if "console is at" in line).split()[-1]
            next(line for line in process.stderr if "Running" in line)
            http.trust_env = False

            def metric(name):
                samples = http.get(f"{url}/metrics").text.splitlines()
                return sum(float(line.split()[-1]) for line in samples if line.startswith(name))

            yield metric, lambda body: http.post(f"{url}/api/v1/events", body).raise_for_status()
        finally:
            process.kill()


def _until_applied(metric, count, feed):
    before = metric("process_cpu_seconds_total")
    feed()
    while metric("graphvigil_events_total") < count:
        time.sleep(0.3)
    return max(0.01, metric("process_cpu_seconds_total") - before)


def _file(lines):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "events.jsonl")).touch()
        with _service(folder, sources=[{"file": file.name}]) as (metric, _):
            return _until_applied(metric, len(lines), lambda: file.write_text("".join(lines)))


def _posted(lines):
    bodies = ["".join(lines[at : at + _POSTED]) for at in range(0, len(lines), _POSTED)]
    with tempfile.TemporaryDirectory() as folder, _service(folder) as (metric, post):
        return _until_applied(metric, len(lines), lambda: list(map(post, bodies)))


def _fed(lines):
    given = list(map(json.loads, lines))
    graphvigil.Monitor(_SCAN).feed(events(100))  # which loads the kernels
    monitor, started = graphvigil.Monitor(_SCAN), time.process_time()
    monitor.feed(given)
    return time.process_time() - started
