"""Many rules and scans on a Dask cluster."""

import json
import os
import tempfile
from collections import Counter
from itertools import cycle, product
from pathlib import Path

import duckdb

from benchmarks.common import timed
from graphvigil.api import loading
from graphvigil.files.config import load_settings, read_yaml
from graphvigil.stream.events.times import parse_duration
from graphvigil.stream.service.lifecycle import Service
from tests.support.oracles.book import BOOK, dress
from tests.support.outside import DATA
from tests.support.programs.dask import dask_cluster
from tests.support.running import write_config

_FLOWS = int(os.environ.get("FLOWS", "400000"))


def detectors():
    """The rule book for flows with 20 windows each, and 10 scans, on the first flows of `darpa`."""
    book = read_yaml(BOOK / "flows.yaml")
    rules = [
        {
            "name": f"{rule['name']}-{n}",
            "subgraph": rule["subgraph"]
            | {"within": parse_duration(rule["subgraph"]["within"]) * (10 + n) / 20},
        }
        for n, rule in product(range(20), book["detectors"])
    ]
    counted = cycle([{"count": "edges"}, {"count": "peers"}])
    scans = [
        {"name": f"scan-{n}", "scan": next(counted) | {"period": f"{(3, 4, 6, 8, 12)[n // 2]}h"}}
        for n in range(10)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dress(db := duckdb.connect(config={"threads": 1}), "flows", DATA / "darpa")
        events = f"""SELECT 'edge' AS op, source, target, time, {{port: port, bytes: bytes}}
            AS attrs FROM edges ORDER BY time, rowid LIMIT {_FLOWS}"""
        db.execute(f"COPY ({events}) TO '{folder / 'flows.jsonl'}'")
        settings = {"sources": [{"file": folder / "flows.jsonl"}], "graph": {"edge_ttl": "1d"}}
        settings |= {"lists": book["lists"], "detectors": rules + scans}
        local, expected = _served(folder / "local", settings, lambda _: None)
        print(f"Alone: {local.cpu:.1f} s of CPU in {local.wall:.0f} s, {len(expected):,} alerts")
        with dask_cluster(folder, workers=4) as dask:

            def kill_one_midway(alerts):
                if len(alerts) == len(expected) // 2:
                    dask.workers[0].kill()

            settings["compute"] = {"dask": dask.address}
            remote, alerts = _served(folder / "remote", settings, kill_one_midway)
        print(
            f"On four workers, one of them killed: {remote.cpu:.1f} s of the service's CPU in "
            f"{remote.wall:.0f} s, ratio {remote.cpu / local.cpu:.2f}"
        )
    differing = Counter(
        field
        for name in alerts.keys() & expected.keys()
        for field in alerts[name].keys() | expected[name].keys()
        if alerts[name].get(field) != expected[name].get(field)
    )
    print(f"{len(alerts.keys() ^ expected.keys())} alerts are of one run alone.")
    print(f"Of the others, so many differ in each field: {dict(differing) or 'none'}")


def _served(folder, settings, on_alert):
    """Run a service until it is idle. Return its times, and its detectors' alerts by their ids."""
    folder.mkdir()
    alerts = {}

    def show(alert):
        if alert.kind != "health":
            alerts[alert.id] = json.loads(alert.json()) | {"raised": None}
            on_alert(alerts)

    service = Service(load_settings(write_config(folder, **settings)), show)
    with timed() as spent:
        service.run(loading.start, exit_when_idle=True)
    return spent, alerts
