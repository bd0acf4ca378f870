"""The demo works from an installation outside the checkout, with only the declared dependencies."""

import subprocess
import sys

from tests.support.broker import ROOT
from tests.support.outside import program, unavailable
from tests.support.running import lines


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    program("git")
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
    pip = sys.executable, "-m", "pip", "--python=env", "install", "--no-compile"
    (wheel,) = (tmp_path / "dist").iterdir()
    for source in (
        ["--constraint", ROOT / "constraints.txt", wheel],
        ["--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"],
    ):
        run(*pip, *source)
        first, second = (run("env/bin/graphvigil", "demo", "--exit-when-idle") for _ in range(2))
        assert {alert["kind"] for alert in lines(first.stdout)} == {"subgraph", "cluster"}
        assert "Compiling" in first.stderr
        assert "Compiling" not in second.stderr
