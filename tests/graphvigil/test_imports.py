"""Commands import what they need only when they run, so nothing else loads every module."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import graphvigil
from tests.support.programs.broker import ROOT

RULES = ROOT / "configs/rules"
LOADED = """
import atexit, gc, sys
from graphvigil.__main__ import main
atexit.register(lambda: print(gc.isenabled(), *sys.modules))
main()
"""
WITH_BLAS = """
import numpy as np
from graphvigil.runtime.kernels import kernel
from graphvigil.runtime.startup import start_numba
start_numba()
print(kernel(lambda a: a @ a)(np.ones(3)))
"""


def test_every_module_can_be_imported():
    names = [module.name for module in pkgutil.walk_packages(graphvigil.__path__, "graphvigil.")]
    assert "graphvigil.stream.sources.decoding.avro" in names
    for name in names:
        importlib.import_module(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["match", f"--edges={RULES}/payments.csv", "--template=triangle"],
        ["replay", RULES / "payments.yaml", RULES / "payments.csv"],
    ],
)
def test_a_command_on_rules_loads_no_slow_library_that_it_does_not_use(arguments):
    printed = subprocess.check_output([sys.executable, "-c", LOADED, *arguments], text=True)
    collecting, *loaded = printed.splitlines()[-1].split()
    unused = {"scipy.linalg", "scipy.sparse", "ortools", "pandas", "networkx", "kafka", "fastapi"}
    assert collecting == "True"
    assert not {*unused, "graphvigil.scanstats.search"}.intersection(loaded)


@pytest.mark.slow
def test_a_kernel_still_has_linear_algebra_after_the_quick_start(tmp_path):
    (program := tmp_path / "program.py").write_text(WITH_BLAS)
    assert subprocess.check_output([sys.executable, program], text=True) == "3.0\n"
