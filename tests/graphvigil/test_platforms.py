import runpy
import tomllib

import pytest

from tests.support.programs.broker import ROOT

obstacle = runpy.run_path(ROOT / "configs/platforms.py")["obstacle"]
LINUX, MAC, INTEL_MAC = (
    ("Linux", "x86_64", "glibc"),
    ("Darwin", "arm64", ""),
    ("Darwin", "x86_64", ""),
)


@pytest.mark.parametrize(
    ("version", "where", "pinned", "cause"),
    [
        ((3, 11), LINUX, True, None),
        ((3, 14), ("Linux", "aarch64", "glibc"), True, None),
        ((3, 14), MAC, True, None),
        ((3, 13), INTEL_MAC, False, None),
        ((3, 10), LINUX, True, "CPython 3.10"),
        ((3, 15), MAC, False, "OR-Tools"),
        ((3, 12), ("Linux", "x86_64", ""), False, "C library"),
        ((3, 12), ("Windows", "AMD64", ""), False, "WSL"),
        ((3, 12), INTEL_MAC, True, "Intel Mac"),
        ((3, 14), INTEL_MAC, False, "Intel Mac"),
    ],
)
def test_what_cannot_install_is_refused_with_the_cause(version, where, pinned, cause):
    why = obstacle(version, "CPython", *where, pinned)
    assert cause in why if cause else why is None


def test_the_package_states_the_same_versions():
    allowed = [n for n in range(30) if not obstacle((3, n), "CPython", *LINUX, False)]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">=3.{allowed[0]},<3.{allowed[-1] + 1}"
