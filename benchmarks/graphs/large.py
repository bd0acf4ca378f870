"""`match` over more edges than memory holds."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.common import peak_megabytes

_PARTS, _A_DAY, _ACCOUNTS = 50, 50_000, 50_000
_RULE = ["--template=(a)-[p*3..4]->(a) where p.amount > 100", "--within=1d", "--in-order"]
_RUN = "from graphvigil.cli import main; main()"
_IN_MEMORY = f"""from graphvigil.api import match; from graphvigil.files import pieces
match.IN_MEMORY = pieces.PIECE = 10**9; {_RUN}"""


def large():
    """Payments among 50,000 accounts, with planted rings. Each file covers the whole history."""
    edges = int(os.environ.get("EDGES", "50000000"))
    with tempfile.TemporaryDirectory() as name:
        answers, costs = [], []
        for count, program in ((edges, _RUN), (edges // 10, _RUN), (edges // 10, _IN_MEMORY)):
            if not (folder := Path(name, str(count))).exists():
                _write_payments(folder, count)
            answer, usage = _matched(folder, program)
            answers.append(answer)
            costs.append(cpu := usage.ru_utime + usage.ru_stime)
            print(
                f"{count:,} edges{' in memory' * (program == _IN_MEMORY)}: "
                f"{answer['match_count']:,} rings, {cpu:.0f} s of CPU, "
                f"{peak_megabytes(usage):,.0f} MB",
                flush=True,
            )
    same = "the same as" if answers[1] == answers[2] else "DIFFERENT from"
    print(f"Ten times the edges cost {costs[0] / costs[1]:.1f} times the CPU.")
    print(f"The answer on a tenth is {same} that in memory.")


def _write_payments(folder, count):
    folder.mkdir()
    draw, size, seconds = np.random.default_rng(0), count // _PARTS, count * 86400 // _A_DAY
    for part in range(_PARTS):
        source, target = draw.integers(0, _ACCOUNTS, (2, size))
        time, amount = draw.integers(0, seconds, size), draw.lognormal(5, 1, size).round(2)
        first = np.arange(0, size - 2, 10_000)
        for step in range(3):
            target[first + step] = source[first + (step + 1) % 3]
            time[first + step], amount[first + step] = time[first] + 3600 * step, 5000
        columns = {"source": source, "target": target, "time": 1_600_000_000 + time}
        parquet.write_table(pa.table(columns | {"amount": amount}), folder / f"{part}.parquet")


def _matched(folder, program):
    """Run the command in a process of its own, and return its answer and its use of resources."""
    command = ["match", f"--edges={folder}", *_RULE, "--all", "--format=json"]
    with subprocess.Popen([sys.executable, "-c", program, *command], stdout=subprocess.PIPE) as run:
        answer = json.load(run.stdout)
        return answer, os.wait4(run.pid, 0)[2]
