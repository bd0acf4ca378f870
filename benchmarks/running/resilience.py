"""What a busy detector costs the rest of the service, and what its memory follows."""

import json
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.common import DATA, peak_megabytes, timed
from graphvigil import Monitor
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.state import encoding
from tests.support.engines import engine_of
from tests.support.running import COMMAND, Running, eventually, write_config, write_lines
from tests.support.web import Api

_SCAN = {"name": "scan", "scan": {"stream": "s", "period": "1m"}}
_LP = {"name": "lp", "subgraph": {"template": "triangle"}}


@contextmanager
def _service(**settings):
    with tempfile.TemporaryDirectory() as name:
        file = write_lines(Path(name, "events.jsonl"), [])
        settings |= {"sources": [{"file": file}]}
        running = Running(Path(name), settings)
        try:
            eventually(lambda: running.get("readyz")[0] == 200, 600)
            yield running, file, settings
        finally:
            running.process.kill()
            running.process.wait()


def _graph(name):
    return {
        table: next(iter(sorted((DATA / name).glob(f"{table}.csv*"))))
        for table in ("nodes", "edges")
    }


@contextmanager
def _longest_pause(running, name, **labels):
    """Yields a list that ends up with the longest time for which a metric did not move."""
    done, result = threading.Event(), [0.0]

    def watch():
        last, since = None, time.time()
        while not done.wait(0.1):
            if (value := running.metric(name, **labels)) != last:
                last, since = value, time.time()
            result[0] = max(result[0], time.time() - since)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield result
    finally:
        done.set()
        thread.join()


def busy():
    """A scan, the API and a reload, beside the first pass over the triangles of `yeast`."""
    # A scan that went by its own history would soon take a burst in every period for normal.
    exact = {"calibration": "monte-carlo", "replicates": 99, "recurrence": "20m", "window": 1}
    scan = _SCAN | {"scan": _SCAN["scan"] | exact}
    with _service(graph=_graph("yeast"), detectors=[_LP, scan]) as (running, file, settings):
        api, times = Api(f"http://{running.address}"), {}
        eventually(lambda: running.metric("detector_lag_seconds", detector="lp") > 2)

        def measure(name, act):
            with timed() as spent:
                act()
            times[name] = max(times.get(name, 0), spent.wall)

        with _longest_pause(running, "commit_seconds_count") as pause:
            for step in range(60):
                count = {"op": "count", "node": "a", "time": 1.6e9 + step / 9, "baseline": 50}
                measure("a POST", lambda count=count: api.post(count))
                measure("/node", lambda: api.get("node", id="a"))

        def clusters():
            return sum((a["kind"], a["status"]) == ("cluster", "firing") for a in running.alerts)

        def burst(minute, *, idle=False):
            """Unless the file is `idle`, it too says that the minute is over."""
            before, start = clusters(), 1.6e9 + 20 + 60 * minute
            high = count | {"node": f"b{minute}", "time": start, "value": 500}
            heartbeat = {"op": "heartbeat", "time": start + 60}
            with timed() as spent:
                api.post([high, heartbeat])
                write_lines(file, [] if idle else [heartbeat])
                eventually(lambda: clusters() > before, 40)
            return spent.wall

        burst(0)  # which loads the scan's kernels
        idle = max(burst(minute, idle=True) for minute in (1, 2))
        beside = list(map(burst, range(3, 103)))
        lag = running.metric("detector_lag_seconds", detector="lp")
        running.reload(**settings | {"detectors": [scan]})
        measure("a reload", lambda: eventually(lambda: len(api.get("detectors")["detectors"]) == 1))
        alone = list(map(burst, range(103, 203)))
    print(f"With the LP detector {lag:.0f} s behind, at the worst:")
    print(", ".join(f"{name} {spent:.2f} s" for name, spent in times.items()))
    print(f"Between two commits: {pause[0]:.2f} s")
    for name, waits in ("beside it", beside), ("without it", alone):
        median, most = np.percentile(waits, [50, 99])
        print(f"A scan's alert {name}: median {median:.2f} s, 99% within {most:.2f} s")
    print(f"A scan's alert beside it and an idle source: {idle:.2f} s at the worst")


def killed():
    """A first pass over `uci_messages`, killed every 15 s, against an undisturbed one."""
    results = []
    for patience in (None, 15):
        with tempfile.TemporaryDirectory() as name, timed() as spent:
            folder, lives = Path(name), 0
            sources = [{"file": write_lines(folder / "events.jsonl", [])}]
            lp = {"name": "lp", "subgraph": {"template": "triangle", "threshold": -1}}
            config = write_config(
                folder, graph=_graph("uci_messages"), detectors=[lp], sources=sources
            )
            command = [*COMMAND, "run", config, "--exit-when-idle"]
            while lives := lives + 1:
                with subprocess.Popen(
                    command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                ) as process:
                    try:
                        assert not process.wait(patience)
                        break
                    except subprocess.TimeoutExpired:
                        process.send_signal(signal.SIGKILL)
            subprocess.run(
                [*command, "--scores", folder / "scores.json"], check=True, capture_output=True
            )
            matches = json.loads((folder / "scores.json").read_text())["matches"]
        results.append({tuple(match["nodes"]): match["score"] for match in matches})
        print(f"{len(matches):,} scores after {lives} starts and {spent.wall:.0f} s")
    worst = max(abs(score - results[1][nodes]) for nodes, score in results[0].items())
    print(f"Largest difference in score: {worst:.1e}")


def ids():
    """30 million events with ids, and then a million of them again."""
    monitor, size = Monitor({"detectors": [_SCAN]}), 100_000
    engine = engine_of(monitor)

    def feed(first):
        batch = Batch.blank(size, texts=[f"event-{n}" for n in range(first, first + size)])
        batch["event_id"][:], batch["time"][:] = np.arange(size), 1.6e9 + first / 100
        engine.apply(batch, -np.inf, -np.inf, 0.0, lambda: True)

    feed(0)
    before = peak_megabytes()
    with timed() as spent:
        for first in range(size, 30_000_000, size):
            feed(first)
    for first in range(0, 30_000_000, 30 * size):
        feed(first)
    repeats = sum(n for (_, how), n in engine.admission.outcomes.items() if how == "duplicate")
    print(
        f"{len(engine.admission.event_ids):,} ids: {peak_megabytes() - before:.0f} MB more "
        f"at the peak, {spent.cpu / 30:.2f} µs each; {repeats:,} repeats caught"
    )


def _stored(config, batches):
    """The megabytes of the engine's record, and the seconds of CPU that it took to get there."""
    monitor = Monitor(config)
    with timed() as spent:
        for events in batches:
            monitor.feed(events)
    return len(encoding.encode(engine_of(monitor).record())) / 1e6, spent.cpu


def _edge(source, target, time):
    return {"op": "edge", "source": source, "target": target, "time": time}


def alive():
    """The state beside nodes that come and go, and beside a graph that the scans do not count."""
    config = {
        "graph": {"edge_ttl": "5m"},
        "detectors": [{"name": "d", "scan": {"count": "edges", "period": "1m"}}],
    }

    def minutes(count, generations):
        for minute in range(count):
            names = [f"client-{minute % generations}-{i}" for i in range(300)]
            yield [
                _edge(name, f"server-{i % 50}", 1.6e9 + 60 * minute + i / 5)
                for i, name in enumerate(names)
            ]

    steady, some, more = (
        _stored(config, minutes(*each))[0] for each in ((120, 6), (120, 999), (240, 999))
    )
    print(
        f"300 new nodes a minute: {some:.1f} MB after 2 hours, {more:.1f} after 4; "
        f"the same 1,800 again and again {steady:.1f}"
    )
    scans = [{"name": f"d{s}", "scan": {"stream": f"s{s}"}} for s in range(10)]

    def days(nodes):
        draw = np.random.default_rng(0)
        yield [_edge(n, (n + step) % nodes, 1.6e9) for n in range(nodes) for step in (1, 2)]
        for day in range(40):
            counts = enumerate(draw.poisson(10, 500).tolist())
            yield [
                {
                    "op": "count",
                    "stream": f"s{n // 50}",
                    "node": n,
                    "value": v,
                    "time": 1.6e9 + 86400 * day,
                }
                for n, v in counts
            ]

    alone, beside = (_stored({"detectors": scans}, days(nodes)) for nodes in (500, 30_000))
    print(
        f"10 scans of 50 nodes: {alone[0]:.1f} MB and {alone[1]:.1f} s of CPU alone; "
        f"{beside[0]:.1f} MB and {beside[1]:.1f} s with a graph of 30,000 nodes"
    )


def wide(nodes=300_000, periods=70):
    """A scan of a 300,000-node grid, with a count at each node in each period, from a file."""
    draw, side = np.random.default_rng(0), int(nodes**0.5)
    with _service(detectors=[{"name": "d", "scan": {"stream": "s"}}]) as (running, file, _):
        pairs = ((n, n + step) for n in range(nodes) for step in (1, side) if n + step < nodes)
        write_lines(file, (_edge(*pair, 1.6e9) for pair in pairs))
        longest, line = 0.0, '{{"op":"count","node":{},"value":{},"time":{}}}\n'.format
        with timed() as spent:
            for period in range(periods):
                values = enumerate(draw.poisson(3, nodes).tolist())
                text = "".join(line(node, value, 1.6e9 + 86400 * period) for node, value in values)
                with _longest_pause(running, "events_total") as pause, file.open("a") as out:
                    out.write(text)
                    out.flush()
                    eventually(
                        lambda n=nodes * (period + 1): (
                            running.metric("events_total", kind="count") >= n
                        ),
                        600,
                    )
                longest = max(longest, pause[0])
                eventually(lambda: running.metric("detector_lag_seconds") < 5, 600)
            eventually(lambda: running.metric("scan_seconds_count") >= periods - 1, 600)
        status = Path(f"/proc/{running.process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1000
    print(
        f"{periods} periods in {spent.wall:.0f} s: {peak:.0f} MB at the peak; "
        f"ingestion paused for {longest:.2f} s at most"
    )
