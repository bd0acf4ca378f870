"""What the archive and a restart cost, and what sending work to Dask costs."""

import math
import random
import subprocess
import tempfile
import time
from concurrent.futures import Executor, Future
from functools import partial
from itertools import chain
from pathlib import Path

import cloudpickle
import msgspec
import numpy as np

from benchmarks.common import DATA, files_of, scored, timed
from benchmarks.graphs.ticks import warm
from graphvigil.files.inputs import Input
from graphvigil.files.studies.reading import read_scan_data
from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.apdl.model import Model
from graphvigil.scoring.outliers.lp.solving import Solver
from graphvigil.scoring.outliers.matches import DIRTY
from graphvigil.stream.archive.occurrences import Mark, edges_of
from graphvigil.stream.config import Settings
from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.schema import Edge
from graphvigil.stream.service.dask import DaskExecutor
from graphvigil.stream.service.health import ServiceHealth
from graphvigil.stream.service.snapshot import snapshot_of
from graphvigil.stream.service.warmup import warm_up
from tests.support.durable import Durable
from tests.support.programs.dask import dask_cluster
from tests.support.running import COMMAND, in_process, until_idle


def archive():
    """The stored bytes of flows from a followed file, and a search of all of them for one node."""
    detectors = [{"name": "d", "scan": {"count": "edges", "period": "1d"}}]
    darpa = Input(DATA / "darpa" / "edges.csv.gz", Settings(detectors=detectors))
    streams = {"darpa": chain.from_iterable(map(events_of, darpa.batches())), "random": _flows()}
    for what, events in streams.items():
        with tempfile.TemporaryDirectory() as name:
            (lines := Path(name, "flows")).write_bytes(msgspec.json.Encoder().encode_lines(events))
            settings = {"detectors": detectors, "sources": [{"file": lines}]}
            until_idle(Path(name), **settings)
            with in_process(Path(name), **settings) as (service, _):
                stored, first = service.engine.archive, Mark(-math.inf, -1)
                with timed() as spent:
                    edges_of(stored.view, "absent", first, math.inf, 100, lambda: None)
            print(
                f"{what}: {stored.end:,} flows, {stored.size / stored.end:.1f} bytes each in the "
                f"archive and {lines.stat().st_size / stored.end:.0f} as JSON lines. "
                f"A search for an absent node: {spent.cpu * 1e3:.0f} ms of CPU"
            )


def incidents():
    """The CPU of one more alert of a rule, with its commit, beside few and many open incidents."""
    rule = {"name": "pairs", "subgraph": {"template": "a-b", "alert": "any-match"}}
    warm_up(settings := Settings(detectors=[rule]))
    costs = {}
    for count in (300, 30_000):
        with tempfile.TemporaryDirectory() as name, Durable(Path(name), settings) as durable:

            def alert(numbers, durable=durable):
                ends = ((f"a{n}", f"b{n}") for n in numbers)
                durable.feed([{"op": "edge", "source": a, "target": b, "time": 0} for a, b in ends])
                durable.driver.flush(1e9, idle=True)
                snapshot_of(durable.engine, ServiceHealth({}), None)
                assert len(durable.commit()) == len(numbers)

            alert(range(count))
            spans = []
            for number in range(count, count + 100):
                with timed() as spent:
                    alert([number])
                spans.append(spent.cpu)
        costs[count] = np.median(spans)
        print(
            f"Beside {count:,}: {costs[count] * 1e3:.1f} ms, {costs[count] / costs[300]:.2f} times"
        )


def _flows():
    """A million among 100,000 hosts, at any millisecond, each with a port and a size."""
    draw, time = random.Random(0), 1.6e9
    for _ in range(1_000_000):
        ends = (f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in draw.sample(range(100_000), 2))
        attrs = {"port": draw.randrange(1024), "bytes": int(draw.lognormvariate(8, 2))}
        yield Edge(*ends, attrs, time=round(time := time + draw.expovariate(100), 3))


def restart():
    graph = {name: DATA / "four_area" / f"{name}.csv" for name in ("nodes", "edges")}
    detectors = [{"name": "d", "subgraph": {"template": "triangle"}}]
    warm_up(Settings(detectors=detectors))
    files, rows = files_of("four_area"), []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "events.jsonl").touch()
            settings = {
                "graph": graph,
                "detectors": detectors,
                "sources": [{"file": "events.jsonl"}],
            }
            with timed() as scoring:
                scored(*files)
            until_idle(folder, **settings)
            started = time.perf_counter()
            with in_process(folder, **settings):
                opening = time.perf_counter() - started
            size = (folder / "state/state.db").stat().st_size / 1e6
            rows.append((scoring.wall, opening, _until_running(folder / "graphvigil.yaml"), size))
    scoring, opening, process, size = np.median(rows, axis=0)
    print(
        f"Scoring {scoring:.2f} s. Opening {size:.0f} MB of state {opening:.2f} s, "
        f"1/{scoring / opening:.1f}; as a new process {process:.2f} s, 1/{scoring / process:.1f}"
    )


def _until_running(config):
    started = time.perf_counter()
    with subprocess.Popen([*COMMAND, "run", config], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Running" in line)
        spent = time.perf_counter() - started
        process.terminate()
        process.communicate()
    return spent


class _Weighing(Executor):
    """Runs tasks right here, and notes their sizes and times."""

    def __init__(self):
        self.tasks = []

    def submit(self, function, *arguments):
        sent, started, future = (
            len(cloudpickle.dumps((function, arguments))),
            time.thread_time(),
            Future(),
        )
        future.set_result(function(*arguments))
        self.tasks.append(
            (sent, len(cloudpickle.dumps(future.result())), time.thread_time() - started)
        )
        return future


def _rescoring(name):
    """A function that scores all triangles of a data set anew on a cluster, and its tasks."""
    with timed() as spent:
        listing = scored(*files_of(name), cluster=(weighed := _Weighing()))
    tasks = sum(seconds for _, _, seconds in weighed.tasks)
    print(
        f"{name}: {tasks:.1f} s in tasks, and {spent.cpu - tasks:.1f} s to read, match and cut out"
    )
    scorer = listing.scorer

    def work(pool):
        scorer.solver, scorer.known.weights[:] = Solver(cluster=pool), 0
        scorer.matches.status[scorer.matches.slots] = DIRTY
        scorer.score(listing.values.graph)

    return work, weighed


def dask():
    """The service's own CPU time for a task bounds the workers that it can keep busy."""
    folder = DATA / "ny_leukemia"
    scan = Model.named("kulldorff").scan(
        read_scan_data(folder / "edges.csv", folder / "counts.csv"), 15
    )
    warm()
    works = {f"{name} triangles": _rescoring(name) for name in ("four_area", "uci_messages")}
    replicates = partial(scan.null_scores, np.inf, 9999, 0, quietly)
    replicates(weighed := _Weighing())
    works["9,999 replicates"] = replicates, weighed
    with (
        tempfile.TemporaryDirectory() as name,
        dask_cluster(name) as workers,
        DaskExecutor(workers.address) as cluster,
    ):
        for what, (work, weighed) in works.items():
            sent, back, seconds = np.mean(weighed.tasks, axis=0)
            with timed() as remote:
                work(cluster)
            own = remote.cpu / len(weighed.tasks)
            print(
                f"{what}: {len(weighed.tasks)} tasks of {seconds * 1e3:.0f} ms, "
                f"{sent / 1e3:.0f} kB out and {back / 1e3:.1f} kB back; "
                f"the service spends {own * 1e3:.1f} ms on each, 1/{seconds / own:.0f}"
            )
