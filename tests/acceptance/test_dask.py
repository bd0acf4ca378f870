import json
import threading

from graphvigil.api.score import scored_query
from graphvigil.files.config import load_settings
from graphvigil.files.tables.events import graph_batches
from graphvigil.simulation import CALM, CYCLE, SETTINGS, Simulation
from graphvigil.stream.archive import sorting
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.events.schema import encode
from graphvigil.stream.service.dask import DaskExecutor
from graphvigil.stream.settings.graph import GraphSettings
from tests.support.crashes.faults import late_pair
from tests.support.durable import Durable
from tests.support.inputs.events import LOOPS, triangle
from tests.support.outside import data
from tests.support.programs.broker import ROOT
from tests.support.programs.dask import dask_cluster
from tests.support.running import cli, eventually, in_process, until_idle, write_config, write_lines


def ranking(cluster=None):
    events = graph_batches(data("disney") / "nodes.csv", data("disney") / "edges.csv")
    settings = ScoreSettings(template="path:3", max_neighbourhood=12)
    return scored_query(events, settings, GraphSettings(), cluster=cluster).ranking()


def test_a_cluster_gives_the_local_results_also_as_it_falls_apart(tmp_path):
    files = [f"--{name}={ROOT / 'configs/ny_leukemia' / name}.csv" for name in ("edges", "counts")]
    scan, local = ["scan", *files, "--max-size=5", "--format=json"], ranking()
    with dask_cluster(tmp_path) as dask, DaskExecutor(dask.address) as cluster:
        assert cli(*scan, f"--dask={dask.address}").stdout == cli(*scan).stdout

        def kill_one_midway():
            eventually(lambda: cluster.tasks["cluster"] >= 3)
            dask.workers[0].kill()
            done.append(cluster.tasks["cluster"])

        killer, done = threading.Thread(target=kill_one_midway), []
        killer.start()
        assert ranking(cluster) == local
        killer.join()
        assert (cluster.tasks["local"], done[0] < cluster.tasks["cluster"]) == (0, True)

        file = write_lines(tmp_path / "events.jsonl", triangle("t"))
        settings = {"sources": [{"file": file}], "detectors": LOOPS}
        with in_process(tmp_path, compute={"dask": dask.address}, **settings) as (_, alerts):
            dask.scheduler.kill()
            assert ranking(cluster) == local
            eventually(lambda: any("Computing locally" in alert.summary for alert in alerts))
        assert cluster.tasks["local"] > 0


def test_rules_and_scans_give_a_local_runs_alerts_as_workers_and_then_the_scheduler_die(tmp_path):
    simulation, file = Simulation(0, 1.6e9), tmp_path / "events.jsonl"
    wide = {"template": "a-->b", "alert": "any-match", "within": 4, "every": 2, "group_by": ["a"]}
    busy = [
        {"name": f"busy-{n}", "subgraph": wide | {"having": f"count >= {n}"}} for n in (2, 3, 4)
    ]
    settings = {"sources": [{"file": file}], "graph": SETTINGS["graph"]}
    settings["detectors"] = [*SETTINGS["detectors"][1:], *busy]

    def feed(stage):
        """Write a cycle of incidents, and a match that only a backfill finds. Return a test of
        whether some alerts have that match."""
        for number in range(stage and CALM + stage * CYCLE, CALM + (stage + 1) * CYCLE):
            write_lines(file, (json.loads(encode(e)) for e in simulation.period(number)[0]))
        write_lines(file, (json.loads(encode(event)) for event in late_pair(stage)))
        return lambda: any(f"late-{stage}" in alert.nodes for alert in list(alerts))

    with dask_cluster(tmp_path) as dask:
        file.touch()
        with in_process(tmp_path, compute={"dask": dask.address}, **settings) as (service, alerts):
            tasks = service.engine.cluster.tasks
            eventually(feed(0), 300)
            arrived = feed(1)
            dask.workers[0].kill()
            eventually(arrived, 300)
            assert (tasks["local"], tasks["cluster"] > CALM) == (0, True)
            arrived = feed(2)
            dask.scheduler.kill()
            eventually(arrived, 300)
            eventually(feed(3), 300)
            assert tasks["local"] > 0
    rest = until_idle(tmp_path, **settings)[1]
    (tmp_path / "local").mkdir()
    expected = until_idle(tmp_path / "local", **settings)[1]
    assert findings([*(json.loads(alert.json()) for alert in alerts), *rest]) == findings(expected)


def test_commands_and_a_scans_pictures_are_the_same_on_a_cluster(tmp_path, monkeypatch):
    simulation, file = Simulation(0, 9e8), tmp_path / "events.jsonl"
    periods = (simulation.period(number)[0] for number in range(CALM + CYCLE))
    write_lines(file, events := [json.loads(encode(e)) for period in periods for e in period])
    config = write_config(tmp_path, detectors=SETTINGS["detectors"][1:])
    monkeypatch.setattr(sorting, "BLOCK", 16)
    commands = [
        ["match", f"--edges={file}", "--template=(a)-->(b)-->(c)", "--within=2s", "--top=500"],
        ["backtest", config, file, "--trials=2", "--size=2", "--lasting=1", "--recurrence=1h"],
    ]

    def alerts_of(name, cluster):
        with Durable(tmp_path / name, load_settings(config), cluster=cluster) as durable:
            durable.feed(events)
            return durable.checkpoint()

    with dask_cluster(tmp_path, workers=1) as dask, DaskExecutor(dask.address) as cluster:
        for command in commands:
            remote = cli(*command, f"--dask={dask.address}")
            assert remote.stdout == cli(*command).stdout
            assert "locally" not in remote.stderr
        assert (alerts := alerts_of("remote", cluster)) == alerts_of("local", None)
        assert (cluster.tasks["local"], cluster.tasks["cluster"] > CALM) == (0, True)
    assert any(alert.picture for alert in alerts if alert.kind == "cluster")


def findings(alerts):
    """Each cluster's alert, and each match that opened an incident. When a live rule looks depends
    on the pauses in its input, and so its updates do."""
    return {
        (a["detector"], a["time"], a["summary"] if a["kind"] == "cluster" else "")
        for a in alerts
        if a["kind"] == "cluster" or (a["kind"], a["status"]) == ("subgraph", "firing")
    }
