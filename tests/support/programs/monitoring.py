"""A real Prometheus and a real Alertmanager, on loopback."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

from tests.support.outside import program
from tests.support.programs.broker import ROOT, free_port
from tests.support.running import eventually, get


@contextmanager
def _serving(name, options):
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--{key}={value}" for key, value in (options | {"web.listen-address": address}).items()
    ]
    with subprocess.Popen([program(name), *flags], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: get(f"http://{address}/-/ready")[0] == 200)
            yield f"http://{address}"
        finally:
            process.terminate()


@contextmanager
def prometheus(folder, target=None, text=None):
    """Scrapes `target`, or is configured by `text`. Yields what gives a query's values."""
    job = {"job_name": "graphvigil", "scrape_interval": "1s"}
    job |= {"static_configs": [{"targets": [target]}]}
    (settings := folder / "prometheus.yaml").write_text(
        text or json.dumps({"scrape_configs": [job]})
    )

    def query(expression):
        status, body = get(f"{url}/api/v1/query?query={quote(expression)}")
        assert status == 200, body
        return [float(series["value"][1]) for series in json.loads(body)["data"]["result"]]

    options = {"config.file": settings, "storage.tsdb.path": folder / "tsdb"}
    with _serving("prometheus", options) as url:
        yield query


def alertmanager(folder):
    settings = ROOT / "configs/compose/alertmanager.yml"
    options = {"config.file": settings, "storage.path": folder / "am", "cluster.listen-address": ""}
    return _serving("prometheus-alertmanager", options)


def await_dashboard(query):
    """Until every one of its queries has a number."""
    dashboard = json.loads((ROOT / "configs/grafana/dashboards/graphvigil.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        asked = target["expr"].replace("$instance", ".+").replace("$__rate_interval", "5m")
        eventually(lambda asked=asked: any(value == value for value in query(asked)))
