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

    def demo_compiles():
        result = run("env/bin/graphvigil", "demo", "--exit-when-idle")
        assert {alert["kind"] for alert in lines(result.stdout)} == {"subgraph", "cluster"}
        return "Compiling" in result.stderr

    run(*pip, "--constraint", ROOT / "constraints.txt", wheel)
    assert demo_compiles()
    assert not demo_compiles()

    run(*pip, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    demo_compiles()  # or not, if the commit is what the wheel was built from

    # An upgrade that changes only a file that kernels call into must not leave them stale.
    (callee,) = tmp_path.glob("env/lib/*/site-packages/graphvigil/scanstats/laws.py")
    callee.write_text(callee.read_text().replace("own + m - y", "own + m - y + 1000"))
    alerts = lines(run("env/bin/graphvigil", "demo", "--exit-when-idle").stdout)
    assert min(alert["score"] for alert in alerts if alert["kind"] == "cluster") > 1000
