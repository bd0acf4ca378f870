"""What it costs when events arrive out of order, and when a rule falls behind them."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.common import peak_megabytes
from benchmarks.graphs.rules import SWEEP, settings_of
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.batch import EDGE, Batch
from graphvigil.stream.state.shelves import ScratchShelf
from tests.support.inputs import rings
from tests.support.running import COMMAND, lines, write_config, write_lines


def arrivals():
    """A year of a million edges, through `run --exit-when-idle`, against the same in order."""
    (events, planted), baseline = rings.payments(1_000_000, 1000), None
    detectors = [{"name": "ring", "subgraph": rings.RING | {"alert": "any-match"}}]
    for name, arrange in rings.ARRIVALS.items():
        with tempfile.TemporaryDirectory() as scratch:
            file = write_lines(Path(scratch, "events.jsonl"), arrange(events))
            config = write_config(Path(scratch), sources=[{"file": file}], detectors=detectors)
            alerts, cpu, memory = _measured("run", config, "--exit-when-idle")
        found = sorted(alert["nodes"] for alert in alerts if alert["status"] == "firing")
        baseline = baseline or (cpu, memory)
        print(
            f"{name}: {len(found)} alerts, {'' if found == planted else 'NOT '}the planted rings; "
            f"{cpu:.1f} s of CPU ({cpu / baseline[0]:.1f} times), "
            f"{memory:.0f} MB ({memory / baseline[1]:.2f} times)"
        )


def _measured(*arguments):
    """The alerts of a command, its CPU time and its peak memory."""
    # A child's peak memory starts from its parent's, so a small process stands between.
    between = (
        "import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:]); "
        "used = os.wait4(child.pid, 0)[2]; print([used.ru_utime + used.ru_stime, used.ru_maxrss])"
    )
    command = [sys.executable, "-c", between, *COMMAND, *arguments]
    *alerts, (cpu, peak) = lines(subprocess.run(command, capture_output=True, check=True).stdout)
    return alerts, cpu, peak_megabytes(SimpleNamespace(ru_maxrss=peak))


def behind():
    """Ten minutes of 100,000 edges a second, while a rule gets no turn at all."""
    engine, draw = Engine(settings_of(SWEEP), shelf=ScratchShelf()), np.random.default_rng(0)
    hosts, start, rule = (
        [f"h{n}" for n in range(1000)],
        time.time() - 600,
        engine.detectors["rule-0"],
    )
    for second in range(600):
        batch = Batch.blank(100_000, EDGE, list(hosts))
        batch["node"][:] = draw.integers(len(hosts), size=len(batch))
        batch["target"][:] = (batch["node"] + draw.integers(1, 10, len(batch))) % len(hosts)
        batch["place"][:] = batch["time"][:] = start + second + np.arange(len(batch)) / len(batch)
        engine.apply(batch, batch["time"][-1], batch["time"][-1], time.time(), lambda: True)
        if second % 120 == 119 or second == 9:
            unread = engine.archive.end - rule.position
            print(f"After {second + 1} s: {unread:,} events unread, {peak_megabytes():.0f} MB")
