import threading

from graphvigil.api.score import scored_query
from graphvigil.files.tables.events import graph_batches
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.service.dask import DaskExecutor
from graphvigil.stream.settings.graph import GraphSettings
from tests.support.inputs.events import LOOPS, triangle
from tests.support.outside import data
from tests.support.programs.broker import ROOT
from tests.support.programs.dask import dask_cluster
from tests.support.running import cli, eventually, in_process, write_lines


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
