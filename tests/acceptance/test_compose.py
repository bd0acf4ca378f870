"""docker-compose.yml, as far as it can be run without an engine."""

import json
import os
import re
import subprocess
import tomllib
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from graphvigil.commands.service import demo
from graphvigil.simulation import PERIOD
from tests.support.outside import program
from tests.support.programs.broker import ROOT, Broker, free_port
from tests.support.programs.monitoring import alertmanager, await_dashboard, prometheus
from tests.support.running import COMMAND, cli, eventually, get


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), "config"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert YAML(typ="safe").load(result.stdout)["services"]
    return YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]


def test_ports_are_on_loopback_and_mounted_files_exist(services):
    for name, service in services.items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert "ports" not in service or service["healthcheck"]["test"], name
        mounts = [volume.split(":")[0] for volume in service.get("volumes", [])]
        assert all((ROOT / mount).exists() for mount in mounts if mount.startswith("."))
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text()


def test_the_standby_profile_gives_both_services_one_state_in_postgresql():
    command = [program("docker-compose"), "--env-file", "configs/compose/standby.env", "config"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    services = YAML(typ="safe").load(result.stdout)["services"]
    (state,) = {services[n]["environment"]["GRAPHVIGIL_STATE"] for n in ("graphvigil", "standby")}
    user = services["postgres"]["environment"]["POSTGRES_USER"]
    assert state == f"postgresql://{user}@postgres:5432/{user}"


def test_its_commands_and_configurations_work_together_on_loopback(services, tmp_path):
    program("java")
    inner, outer, controller, http = (f"127.0.0.1:{free_port()}" for _ in range(4))
    moved = {
        "kafka:19092": inner,
        "dns_sd_configs": "#",
        **{"//:19092": f"//{inner}", "//:9092": f"//{outer}"},
        **{"127.0.0.1:9092": outer, "127.0.0.1:9093": controller},
        **dict.fromkeys(["0.0.0.0:9464", "graphvigil:9464"], http),
        **dict.fromkeys(["/var/lib/token", "/var/lib/kafka", "/etc/graphvigil"], str(tmp_path)),
        **{"/var/lib/graphvigil": str(tmp_path), "$$": "$"},
        "/etc/prometheus": str(ROOT / "configs/prometheus"),
    }

    def here(text):
        for old, new in moved.items():
            text = text.replace(old, new)
        return text

    def started(name):
        words = [*services[name].get("entrypoint", COMMAND), *map(here, services[name]["command"])]
        path = f"{Path(COMMAND[0]).parent}{os.pathsep}{os.environ['PATH']}"
        state = here(services["graphvigil"]["environment"]["GRAPHVIGIL_STATE"]).partition(":-")[2]
        environment = os.environ | {"PATH": path, "GRAPHVIGIL_STATE": state.rstrip("}")}
        return subprocess.Popen(words, env=environment)

    properties = {
        key.removeprefix("KAFKA_").lower().replace("_", "."): here(value)
        for key, value in services["kafka"]["environment"].items()
    }
    with ExitStack() as stack:
        broker = Broker(tmp_path, int(outer.split(":")[1]), properties=properties).start()
        stack.callback(broker.stop)
        for topic in ("graph-events", "graph-alerts"):
            broker.topic(3, topic)
        assert started("token").wait() == 0
        manager = stack.enter_context(alertmanager(tmp_path))
        moved["alertmanager:9093"] = manager.removeprefix("http://")
        mounted = {path.stem: here(path.read_text()) for path in ROOT.glob("configs/compose/*")}
        (tmp_path / "graphvigil.yaml").write_text(mounted["graphvigil"])
        for name in ("graphvigil", "feeder"):
            stack.callback(stack.enter_context(started(name)).terminate)
            eventually(lambda: get(f"http://{http}/readyz")[0] == 200)
        await_dashboard(stack.enter_context(prometheus(tmp_path, text=mounted["prometheus"])))
        assert get(f"http://{http}/metrics")[0] == 401
        eventually(lambda: "login-burst" in get(f"{manager}/api/v2/alerts")[1])
        kinds = {json.loads(record.value)["kind"] for record in broker.read("graph-alerts")}
        assert kinds == {"subgraph", "cluster"}


def test_a_feeder_that_starts_again_repeats_no_period(broker, monkeypatch):
    monkeypatch.setattr(demo, "TOPIC", topic := broker.topic(3))
    monkeypatch.setattr(demo.signal, "signal", lambda *_: None)
    for _ in range(2):
        cli("demo", "--kafka", broker.address, "--exit-when-idle")
    events = [json.loads(record.value) for record in broker.read(topic)]
    ends = sorted(event["time"] for event in events if event["op"] == "heartbeat")
    assert {b - a for a, b in pairwise(ends)} == {PERIOD}


def test_the_image_has_every_extra_that_installs_on_any_processor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (installed,) = re.findall(r'"/source\[(.*)\]"', (ROOT / "Dockerfile").read_text())
    assert set(installed.split(",")) == project["optional-dependencies"].keys() - {"dev", "metis"}
