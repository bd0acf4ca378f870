"""What the first use of a command costs, while nothing is compiled yet."""

import os
import subprocess
import tempfile
import time

from benchmarks.common import files_of
from tests.support.programs.broker import ROOT
from tests.support.running import COMMAND

_LEUKEMIA, _RULES = ROOT / "configs/ny_leukemia", ROOT / "configs/rules"


def _until_output(cache, *arguments):
    """The wall time to a command's first line, and the CPU time of it and its children."""
    env = os.environ | {"NUMBA_CACHE_DIR": cache}
    env.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)  # which would override that folder
    pipes, started = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}, time.perf_counter()
    with subprocess.Popen([*COMMAND, *arguments], env=env, **pipes) as process:
        assert process.stdout.readline()
        wall = time.perf_counter() - started
        if arguments[0] == "demo":
            process.terminate()
        process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return f"{wall:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU"


def compiling():
    """Each command twice, from an empty cache."""
    nodes, edges = files_of("disney")
    ring = "--template=(a)-[:PAYS*3..5]->(a)"
    for arguments in (
        ["demo"],
        ["scan", f"--edges={_LEUKEMIA}/edges.csv", f"--counts={_LEUKEMIA}/counts.csv"],
        ["match", f"--edges={_RULES}/payments.csv", ring, "--within=30d"],
        ["score", f"--nodes={nodes}", f"--edges={edges}", "--template=triangle"],
    ):
        with tempfile.TemporaryDirectory() as cache:
            first, second = (_until_output(cache, *arguments) for _ in range(2))
        print(f"{arguments[0]}: at first {first}; then {second}", flush=True)
