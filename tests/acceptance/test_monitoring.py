"""The Prometheus and Grafana files in configs/."""

import subprocess

from tests.support.outside import program
from tests.support.programs.broker import ROOT
from tests.support.programs.monitoring import await_dashboard, prometheus
from tests.support.running import get
from tests.support.web import demo


def test_promtool_passes_the_configuration_and_the_rules():
    for arguments in ("check config prometheus.yml", "test rules rules.test.yml"):
        command = [program("promtool"), *arguments.split()]
        subprocess.run(command, cwd=ROOT / "configs/prometheus", check=True)


def test_every_query_of_the_dashboard_has_data_from_the_demo(tmp_path):
    with demo(tmp_path) as url, prometheus(tmp_path, url.removeprefix("http://")) as query:
        await_dashboard(query)
        metrics = get(f"{url}/metrics")[1]
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
