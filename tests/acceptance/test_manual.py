"""The manual's terminal sessions, typed into a shell with only their addresses changed."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.support.hook import Hook
from tests.support.outside import program
from tests.support.programs.broker import ROOT, free_port
from tests.support.running import COMMAND

END = "the command has ended with"
LOOKING = ("curl -s", "api '", "grep")
"""Commands that only look, which a reader would repeat until the service is that far."""


def follow(page, folder, **moved):
    def here(text):
        for old, new in moved.items():
            text = text.replace(old, new)
        return text

    program("curl")
    moved["127.0.0.1:9464"] = f"127.0.0.1:{free_port()}"
    configs = shutil.copytree(ROOT / "configs", folder / "configs", ignore=lambda *_: ["state"])
    (configs / "kafka.yaml").write_text(here((configs / "kafka.yaml").read_text()))
    text = "".join(re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S))
    steps = re.split(r"^\$ ", here(text).replace("\\\n", ""), flags=re.M)[1:]
    assert len(steps) > 3
    path = f"{Path(COMMAND[0]).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path, "no_proxy": "*"}, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen("bash", start_new_session=True, **options, **pipes) as shell:
        try:
            for step in steps:
                command, _, shown = step.partition("\n")
                expect(shell, command, shown.strip())
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)


def expect(shell, command, shown):
    pattern, deadline = ".*".join(map(re.escape, shown.split("…"))), time.time() + 120
    while True:
        print(command, f'echo -e "\\n{END} $?"', sep="\n", file=shell.stdin, flush=True)
        printed = ""
        while END not in (line := shell.stdout.readline()):
            assert line, "the shell has gone"
            printed += line
        if re.fullmatch(pattern, printed.strip(), re.S) if shown else line.split()[-1] == "0":
            return
        assert command.startswith(LOOKING), (command, printed)
        assert time.time() < deadline, (command, printed)
        time.sleep(0.3)


def test_the_scan_tutorial(tmp_path):
    follow("tutorial-scan.md", tmp_path)
    assert (tmp_path / "clusters.html").exists()


def test_the_weekly_tutorial(tmp_path):
    follow("tutorial-weekly.md", tmp_path)
    assert (tmp_path / "weekly/incidents.html").exists()


def test_the_kafka_tutorial(tmp_path, broker):
    topics = {"graph-events": broker.topic(3), "graph-alerts": broker.topic(1)}
    follow("tutorial-kafka.md", tmp_path, **topics, **{"127.0.0.1:9092": broker.address})
    assert len({record.value for record in broker.read(topics["graph-alerts"])}) == 4


def test_the_api_page(tmp_path):
    with Hook() as hook:
        follow("api.md", tmp_path, **{"http://127.0.0.1:8080/hook": hook.url})
