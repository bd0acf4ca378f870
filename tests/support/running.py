"""Runs the command line as a user does."""

import json
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from graphvigil.api import loading
from graphvigil.api.trials import try_rule
from graphvigil.cli import main
from graphvigil.files.config import load_settings
from graphvigil.files.starting import outlines_of
from graphvigil.files.tables.lists import read_list
from graphvigil.stream.service.lifecycle import Service
from tests.support.inputs.events import LOOPS
from tests.support.programs.broker import free_port

COMMAND = [sys.executable, "-m", "graphvigil"]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def cli(*arguments, code=0):
    """In this process, so not for `run` or `demo`, which handle signals."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def spawn(*arguments, code=0):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    return result


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_lines(path, events):
    with path.open("a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)
    return path


def write_config(folder, **settings):
    path = folder / "graphvigil.yaml"
    path.write_text(json.dumps({"http": "none", **settings}, default=str))
    return path


def get(url):
    """The status and the body, or None where nothing listens."""
    try:
        with _direct.open(url, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def eventually(check, seconds=120):
    """Waits until `check` gives something true, asking often at first."""
    deadline, pause = time.time() + seconds, 0.001
    while not (result := check()):
        assert time.time() < deadline, "it did not happen"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return result


class Running:
    def __init__(self, folder, settings):
        self.address, self._folder = f"127.0.0.1:{free_port()}", folder
        self.config = write_config(folder, http=self.address, **settings)
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen([*COMMAND, "run", self.config], stdout=out, stderr=err)

    def reload(self, **settings):
        write_config(self._folder, http=self.address, **settings)
        self.process.send_signal(signal.SIGHUP)

    @property
    def alerts(self):
        return lines(self._out.read_text().rpartition("\n")[0])

    @property
    def log(self):
        return self._err.read_text()

    def get(self, page):
        assert self.process.poll() is None, self.log
        return get(f"http://{self.address}/{page}")

    def metric(self, name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("metrics")[1])
            for sample in family.samples
            if sample.name == f"graphvigil_{name}" and labels.items() <= sample.labels.items()
        )


@contextmanager
def service(folder, **settings):
    """A ready service, which must stop cleanly on SIGTERM."""
    running = Running(folder, settings)
    try:
        eventually(lambda: running.get("readyz")[0] == 200)
        yield running
        running.process.terminate()
        assert running.process.wait(60) == 0, running.log
        assert "Traceback" not in running.log
    finally:
        running.process.kill()
        running.process.wait()


@contextmanager
def in_process(folder, **settings):
    """A service on a thread, which starts far sooner than a process. Yields it and its alerts."""
    alerts, failures, config = [], [], write_config(folder, **settings)
    loaded = load_settings(config, read_lists=False)
    running = Service(
        loaded, alerts.append, outlines=outlines_of, read_list=read_list, try_rule=try_rule
    )

    def run():
        try:
            running.run(loading.start)
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        eventually(lambda: running.answering or failures)
        yield running, alerts
    finally:
        running.stop()
        thread.join()
        if failures:  # which is then the cause of whatever else failed
            raise failures[0]


def until_idle(folder, accept_gaps=False, **settings):
    """Runs a service in this process. Returns it and its alerts, as JSON has them."""
    alerts = []
    running = Service(load_settings(write_config(folder, **settings)), alerts.append)
    running.run(loading.start, exit_when_idle=True, accept_gaps=accept_gaps)
    return running, [json.loads(alert.json()) for alert in alerts]


def run_until_idle(folder, **settings):
    return spawn("run", write_config(folder, **settings), "--exit-when-idle")


def watching(folder, events, **subscriptions):
    named = [{"name": name, **receiver} for name, receiver in subscriptions.items()]
    file = write_lines(folder / "events.jsonl", events)
    return {"sources": [{"file": file}], "detectors": LOOPS, "subscriptions": named}
