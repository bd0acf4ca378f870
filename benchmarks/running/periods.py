"""What a scan's periods cost: on flows, in very many small scans, and in one very large one."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import yaml

from benchmarks.common import DATA, timed
from graphvigil import Monitor
from graphvigil.runtime.progress import quietly
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.analysis.scanner import Scanner
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.batch import COUNT, EDGE, Batch
from graphvigil.stream.events.times import DAY, WEEK
from tests.support.running import COMMAND, write_config

FLOWS, FLOW_COUNT = DATA / "darpa/edges.csv.gz", 966_846
_PAUSE = 0.02


def flow_scans():
    """A replay of `darpa` from start to exit with the five scans of `init`, and with only a scan
    that has nothing to count."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "init.yaml")
        subprocess.run([*COMMAND, "init", FLOWS, "-o", path], check=True, capture_output=True)
        settings = yaml.safe_load(path.read_text())
        scans = [entry for entry in settings["detectors"] if "scan" in entry]
        idle = [{"name": "idle", "scan": {"stream": "none"}}]
        for name, detectors in (("ingest alone", idle), (f"{len(scans)} scans", scans)):
            config = write_config(Path(folder), graph=settings["graph"], detectors=detectors)
            quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
            process = subprocess.Popen([*COMMAND, "replay", config, FLOWS], **quiet)
            _, status, usage = os.wait4(process.pid, 0)
            assert not status
            cpu = usage.ru_utime + usage.ru_stime
            print(f"{name}: {cpu:.1f} s, {FLOW_COUNT / cpu:,.0f} flows a second")


def small_scans(sizes=(100, 1000), weeks=10):
    """The analysis of a week of one node after five years, beside one addition of two NumPy arrays
    of that size. Then a week of many such scans, each of its own stream, from events to alerts."""
    settings, random = ScanSettings(stream="s", period="1w"), np.random.default_rng(0)
    scanner, no_edges, one = Scanner.new("d", settings), np.empty((0, 2), int), np.ones(1)

    def step(week):
        counts = {"a": float(random.poisson(20))}
        scanner.step(settings, Reading(week, counts, {}, [], no_edges), quietly)

    for week in range(260):
        step(week)
    with timed() as stepping:
        for week in range(260, 360):
            step(week)
    with timed() as adding:
        for _ in range(100_000):
            one + one
    ratio = 1000 * stepping.cpu / adding.cpu
    print(f"a period of one node: {10 * stepping.cpu:.2f} ms, as long as {ratio:,.0f} additions")
    for size in sizes:
        streams = [f"disease-{number}" for number in range(size)]
        detectors = [{"name": name, "scan": {"stream": name, "period": "1w"}} for name in streams]
        monitor = Monitor({"detectors": detectors})
        for week in range(weeks):
            count = {"op": "count", "node": "a", "time": week * WEEK}
            events = [count | {"stream": name, "value": random.poisson(20)} for name in streams]
            with timed() as spent:
                monitor.feed([*events, {"op": "heartbeat", "time": (week + 4 / 7) * WEEK}])
        print(f"{size:,} scans: {spent.cpu:.2f} s for week {weeks}")


def closing(sizes=(30_000, 300_000), days=7):
    """A day of a grid with a count at every node closes, and its job runs on another thread while
    small batches go on coming. The longest that one of those takes is a wait, by the wall clock."""
    for nodes in sizes:
        engine = Engine(Settings(detectors=[{"name": "d", "scan": {"stream": "s"}}], grace=0))
        scan, ids = engine.detectors["d"], [f"node-{node}" for node in range(nodes)]
        every, random = np.arange(nodes), np.random.default_rng(0)
        for step in (1, int(nodes**0.5)):
            _apply(engine, ids, EDGE, 0, node=every[:-step], target=every[step:])
        for day in range(days):
            _apply(engine, ids, COUNT, day * DAY, node=every, value=random.poisson(3, nodes))
            _apply(engine, ids[:1], COUNT, (day + 1) * DAY, node=[0], value=0)
            with timed() as taking:
                job = engine.start(scan)
            longest = 0.0
            with ThreadPoolExecutor(1) as thread, timed() as working:
                result = thread.submit(job, quietly)
                while not result.done():
                    with timed() as batch:
                        _apply(engine, ids[:100], COUNT, (day + 1) * DAY, node=every[:100], value=0)
                        time.sleep(_PAUSE)  # Waking needs the interpreter's lock too.
                    longest = max(longest, batch.wall - _PAUSE)
            engine.finish(scan, result.result())
        print(
            f"{nodes:,} nodes: the close takes {taking.cpu:.3f} s of the graph's thread, and the "
            f"job {working.cpu:.2f} s, during which a batch waits {longest:.2f} s at most"
        )


def _apply(engine, ids, op, when, **columns):
    events = Batch.blank(len(columns["node"]), op, ids)
    for name, column in {"time": when, "place": when, **columns}.items():
        events[name][:] = column
    engine.apply(events, when, when, when, lambda: True)
