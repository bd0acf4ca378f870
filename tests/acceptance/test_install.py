"""The product works from an installation outside the checkout, with only what it declares."""

import shutil
import subprocess
import sys

from tests.support.outside import program
from tests.support.programs.broker import ROOT
from tests.support.running import lines

FOLDERS = "graphvigil", "stream", "scoring", "scanstats", "configs"
USERS_OWN = """
import networkx, graphvigil, scoring, stream
assert (stream.MINE, scoring.MINE) == (True, True)
graph = networkx.Graph(["ab", "bc", "ca", "cd"])
networkx.set_node_attributes(graph, {"a": 0.1, "b": 0.2, "c": 0.1, "d": 0.9}, "load")
print(*graphvigil.score(graph, "triangle")["matches"][0]["nodes"])
"""


def test_it_works_from_a_wheel_and_from_a_git_url_beside_a_users_own_modules(tmp_path):
    def run(*command, cwd=tmp_path):
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def installed():
        (record,) = packages.glob("graphvigil-*.dist-info/RECORD")
        return {line for line in record.read_text().splitlines() if ".dist-info/" not in line}

    # What is tested is the working tree, whether or not it has been committed.
    git, source = program("git"), tmp_path / "source"
    unwanted = shutil.ignore_patterns("__pycache__", "state.db*")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=unwanted)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    author = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=0"
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message=All"]):
        run(git, *arguments, cwd=source)

    uv = sys.executable, "-m", "uv"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    run(*uv, "build", "--out-dir=dist", source)  # the wheel is made from the sdist
    (wheel,) = tmp_path.glob("dist/*.whl")
    run(*uv, "pip", "install", "--python=env", "--constraint", ROOT / "constraints.txt", wheel)
    from_wheel = installed()
    assert {line.partition("/")[0] for line in from_wheel if "/bin/" not in line} == {"graphvigil"}

    # Both give the very same files, by their hashes, so one run of them stands for both.
    pip = sys.executable, "-m", "pip", "--python=env", "install", "--no-compile", "--no-deps"
    run(*pip, "--force-reinstall", f"git+{source.as_uri()}")
    assert {line for line in installed() ^ from_wheel if "/bin/" not in line} == set()

    # Compiled kernels go by the hashes of their sources, so the checkout's serve.
    for name in FOLDERS[1:4]:
        for kernel in (ROOT / name).rglob("*.nb[ic]"):
            copy = packages / "graphvigil" / kernel.relative_to(ROOT)
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(kernel, copy)

    for name in ("stream", "scoring", "scanstats"):
        (tmp_path / f"{name}.py").write_text("MINE = True\n")
    python = "env", "-u", "PYTHONPATH", "env/bin/python"
    assert run(*python, "-c", USERS_OWN) == "a b c\n"
    alerts = lines(run(*python, "-m", "graphvigil", "demo", "--exit-when-idle"))
    assert {alert["kind"] for alert in alerts} >= {"subgraph", "cluster"}
    assert "demo" in run("env/bin/graphvigil", "--help")
