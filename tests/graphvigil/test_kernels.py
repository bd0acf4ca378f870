"""Holds the private parts of Numba that the decorators rely on."""

import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numba
import numpy as np
import pytest

from graphvigil.runtime.kernels import inlined, kernel, tight

PROGRAM = """
import numpy as np
from graphvigil.runtime.kernels import kernel

@kernel
def checked(count):
    if count < 0:
        raise ValueError("too few", count)
    return np.ones(count)

@kernel
def total(count):
    return checked(count).sum()

try:
    print(total(3), total(-2))
except ValueError as error:
    print(total(3), error.args, sum(total.stats.cache_hits.values()))
"""


@kernel
def doubled(number):
    return 2 * number


@pytest.mark.parametrize("decorator", [tight, inlined])
def test_a_kernel_that_counts_no_references_can_neither_allocate_nor_return_an_array(decorator):
    allocating, same = decorator(lambda: np.zeros(1)[0]), decorator(lambda array: array)
    with pytest.raises(numba.NumbaError):
        allocating()
    with pytest.raises(numba.TypingError, match="cannot return an array"):
        numba.njit(lambda: same(np.zeros(1)))()


def test_a_kernel_is_compiled_once_for_all_the_integers_that_it_is_passed():
    assert numba.njit(lambda: doubled(1) + doubled(2) + doubled(np.int32(2**30)))() == 6 + 2**31
    assert len(doubled.part.signatures) == 1


def test_only_the_kernel_that_python_calls_becomes_machine_code(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    @kernel
    def halved(number):
        return number / 2

    @kernel
    def quartered(number):
        return halved(halved(number))

    assert quartered(2.0) == 0.5
    (part,) = halved.part.overloads.values()
    engine = part.target_context.codegen()._engine
    assert not halved.signatures
    assert not engine._ee.get_function_address(part.fndesc.llvm_func_name)
    assert halved(3.0) == 1.5


def test_other_programs_are_compiled_as_ever():
    assert kernel(lambda count: np.ones(count).sum())(2) == 2
    theirs = numba.njit(lambda count: np.ones(count).sum() + doubled(count))
    assert theirs(2) == 6
    assert type(theirs.overloads[theirs.signatures[0]].library).__name__ == "JITCodeLibrary"


def test_a_kernel_waits_for_whoever_is_compiling_it():
    @kernel
    def awaited(number):
        return number + 1

    lock = Path(awaited.stats.cache_path, "test_kernels.awaited.lock")
    with ThreadPoolExecutor() as pool:
        with lock.open("a") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            result = pool.submit(awaited, 1)
            assert not wait([result], 0.5).done
        assert result.result() == 2


@pytest.mark.slow
def test_a_kernel_and_the_errors_of_its_parts_come_back_from_disk(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "cache").mkdir()
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": ":".join(sys.path)}
    for hits in (0, 1):
        printed = subprocess.check_output([sys.executable, program], env=environment, text=True)
        assert printed == f"3.0 ('too few', -2) {hits}\n"


@pytest.mark.slow
def test_an_unknown_numba_compiles_kernels_by_plain_njit(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import sys, numba\n"
        "numba.version_info = numba.version_info._replace(short=(9, 0))\n"
        f"{PROGRAM}print(type(total).__name__, 'graphvigil.runtime.compiler' in sys.modules)\n"
    )
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": ":".join(sys.path)}
    for hits in (0, 1):
        printed = subprocess.check_output([sys.executable, program], env=environment, text=True)
        assert printed == f"3.0 ('too few', -2) {hits}\nCPUDispatcher False\n"


@pytest.mark.slow
@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_install_uses_the_users_cache_or_warns_and_keeps_nothing(tmp_path, has_home):
    """A file in a folder's place keeps even root from writing there."""
    (program := tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if has_home else home.touch()
    environment = {"HOME": str(home), "PYTHONPATH": ":".join(sys.path)}
    for hits in (0, int(has_home)):
        run = subprocess.run([sys.executable, program], env=environment, capture_output=True)
        assert run.stdout.decode() == f"3.0 ('too few', -2) {hits}\n", run.stderr
        assert run.stderr.count(b"NUMBA_CACHE_DIR") == (not has_home)
