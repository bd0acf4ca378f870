"""The Prometheus and Grafana files in configs/."""

import json
import subprocess

from graphvigil.simulation import CALM, CYCLE, DETECTORS, Simulation
from stream.events import encode
from tests.acceptance.test_real_streams import prometheus
from tests.support.broker import ROOT
from tests.support.outside import program
from tests.support.running import eventually, service

CONFIGS = ROOT / "configs"


def test_promtool_passes_the_configuration_and_the_rules():
    for arguments in ("check config prometheus.yml", "test rules rules.test.yml"):
        subprocess.run(
            [program("promtool"), *arguments.split()], cwd=CONFIGS / "prometheus", check=True
        )


def test_every_query_of_the_dashboard_has_data(tmp_path):
    dashboard = json.loads((CONFIGS / "grafana/dashboards/graphvigil.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    file, simulation = tmp_path / "events.jsonl", Simulation(0, 1.6e9)
    file.touch()
    settings = {"sources": [{"file": file}], "subscriptions": [{"name": "log", "file": "alerts"}]}
    with (
        service(tmp_path, detectors=DETECTORS, **settings) as running,
        prometheus(tmp_path, running.address) as query,
    ):
        eventually(lambda: query("graphvigil_graph_nodes"))
        events = (event for n in range(CALM + CYCLE) for event in simulation.period(n)[0])
        file.write_bytes(b"".join(encode(event) + b"\n" for event in events))
        for text in queries:
            asked = text.replace("$instance", ".+").replace("$__rate_interval", "5m")
            eventually(lambda asked=asked: any(value == value for value in query(asked)))
