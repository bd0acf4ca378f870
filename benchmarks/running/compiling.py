"""What a command costs on a small input: at its first use, while nothing is compiled, and later."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.common import DATA, files_of
from tests.support.programs.broker import ROOT
from tests.support.running import COMMAND

_LEUKEMIA, _RULES = ROOT / "configs/ny_leukemia", ROOT / "configs/rules"
_LIBRARIES = "import numba, pyarrow.compute, pydantic.fields; numba.njit(lambda: 0)()"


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


def _least_cpu(command):
    """The CPU time of a process from start to exit, at the best of four runs."""
    silent, times = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}, []
    for _ in range(4):
        _, status, usage = os.wait4(subprocess.Popen(command, **silent).pid, 0)
        assert not status, command
        times.append(usage.ru_utime + usage.ru_stime)
    return min(times)


def small():
    """Commands on small inputs, against a process that only loads the libraries that they need."""
    floor = _least_cpu([sys.executable, "-c", _LIBRARIES])
    print(f"Loading the libraries, and running an empty kernel: {floor:.2f} s")
    nodes, edges = files_of("disney")
    circles, cases = ROOT / "configs/circles.apdl", DATA / "new_mexico"
    study = {"counts": cases / "nm.cas", "nodes": cases / "nm.geo", "population": cases / "nm.pop"}
    tables = [f"--{name}={path}" for name, path in study.items()]
    for arguments in (
        ["check", _RULES / "payments.yaml"],
        ["match", f"--edges={_RULES}/payments.csv", "--template=triangle"],
        ["score", f"--nodes={nodes}", f"--edges={edges}", "--template=triangle"],
        ["replay", _RULES / "payments.yaml", _RULES / "payments.csv"],
        ["scan", circles, *tables, "--over-time", "--period=1y"],
    ):
        spent = _least_cpu([*COMMAND, *arguments])
        print(f"{arguments[0]}: {spent:.2f} s, ratio {spent / floor:.1f}", flush=True)
