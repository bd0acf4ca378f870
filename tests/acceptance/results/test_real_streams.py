"""Real data through a real broker with 3 partitions, scraped by a real Prometheus."""

import csv
import json
import subprocess

import networkx as nx
import pytest

from tests.support.outside import data, program
from tests.support.programs.monitoring import prometheus
from tests.support.programs.topics import source
from tests.support.running import (
    cli,
    eventually,
    lines,
    service,
    spawn,
    write_config,
    write_lines,
)


def final_scores(path):
    return {
        tuple(match["nodes"]): match["score"] for match in json.loads(path.read_text())["matches"]
    }


def through_kafka(broker, folder, files, kind, **settings):
    """Send to a running service. Returns the alerts on its topic, and its configuration."""
    topic, alerts = broker.topic(3), broker.topic(3)
    bus = {"name": "bus", "kafka": {"bootstrap_servers": broker.address, "topic": alerts}}
    settings |= {"sources": source(broker, topic), "subscriptions": [bus]}
    with service(folder, **settings) as running, prometheus(folder, running.address) as query:
        cli("send", running.config, *files)
        times = [json.loads(record.value)["time"] for record in broker.read(topic)]
        eventually(lambda: query("sum(graphvigil_events_total{outcome='applied'})") == [len(times)])
        eventually(lambda: query("sum(graphvigil_alerts_total{status='resolved'}) > 0"))
        assert query("sum(graphvigil_consumer_lag_records)") == [0]
        assert query("graphvigil_graph_nodes > 0")
        assert query("graphvigil_alert_delay_seconds_count > 0")
        timer = "scoring" if kind == "subgraph" else "scan"
        assert query(f"graphvigil_{timer}_seconds_count > 0")
        check = [program("promtool"), "check", "metrics"]
        subprocess.run(check, input=running.get("metrics")[1].encode(), check=True)
        eventually(lambda: running.metric("watermark_timestamp_seconds") >= max(times) - 10)
        eventually(lambda: running.metric("detector_lag_seconds") == 0, 300)
    published = [json.loads(record.value) for record in broker.read(alerts)]
    assert sorted(published, key=str) == sorted(running.alerts, key=str)
    assert {"firing", "resolved"} <= {a["status"] for a in published if a["kind"] == kind}
    return running.alerts, write_config(folder, **settings)


def assert_scores_equal_those_of_replay(config, files):
    ran, replayed = config.parent / "ran.json", config.parent / "replayed.json"
    spawn("run", config, "--exit-when-idle", "--scores", ran)
    cli("replay", config, *files, "--scores", replayed)
    assert len(final_scores(ran)) > 20
    assert final_scores(ran) == pytest.approx(final_scores(replayed), abs=1e-8)
    return final_scores(ran)


def test_four_area_with_edges_added_and_removed(broker, tmp_path):
    folder = data("four_area")
    with (folder / "edges.csv").open() as edges, (folder / "nodes.csv").open() as nodes:
        graph = nx.Graph(list(csv.reader(edges))[1:])
        rows = list(csv.DictReader(nodes))
    case_study = ("133469", "189798", "236183")
    part = graph.subgraph(nx.multi_source_dijkstra_path_length(graph, set(case_study), cutoff=2))
    areas = ("db", "dm", "ir", "ml")
    events = [
        {"op": "node", "time": 0, "id": row["id"], "attrs": {a: float(row[a]) for a in areas}}
        for row in rows
        if row["id"] in part
    ]
    late = list(part.edges(case_study))

    def change(op, time, pairs):
        return [{"op": op, "time": time, "source": a, "target": b} for a, b in pairs]

    events += change("edge", 0, nx.restricted_view(part, [], late).edges)
    events += (
        change("edge", 100, late) + change("remove_edge", 200, late) + change("edge", 300, late)
    )
    files = [write_lines(tmp_path / "events.jsonl", events)]
    detectors = [{"name": "odd", "subgraph": {"template": "triangle", "threshold": 0.412}}]
    alerts, config = through_kafka(broker, tmp_path, files, "subgraph", detectors=detectors)
    assert any(set(case_study) <= set(alert["nodes"]) for alert in alerts)
    scores = assert_scores_equal_those_of_replay(config, files)
    assert scores[case_study] == pytest.approx(0.437452, abs=1e-6)


def test_workplace_with_an_edge_ttl(broker, tmp_path):
    files = [data("workplace") / "nodes.csv", data("workplace") / "edges.csv"]
    # With one category as the only attribute, a score is -1, 0 or 1, and none is 3 deviations out.
    subgraph = {"template": "triangle", "every": "1h", "threshold": 0.5}
    detectors = [{"name": "odd", "subgraph": subgraph}]
    _, config = through_kafka(
        broker, tmp_path, files, "subgraph", graph={"edge_ttl": "8h"}, detectors=detectors
    )
    assert_scores_equal_those_of_replay(config, files)


def test_chickenpox(broker, tmp_path):
    files = [data("chickenpox") / "counts.csv"]
    alerts, config = through_kafka(
        broker,
        tmp_path,
        files,
        "cluster",
        graph={"edges": data("chickenpox") / "edges.csv"},
        detectors=[{"name": "outbreak", "scan": {"stream": "cases", "period": "7d"}}],
    )
    replayed = lines(cli("replay", config, *files).stdout)
    closed = [alert for alert in replayed if alert["time"] < "2014-12-29"]  # the last week is open
    assert [a | {"raised": None} for a in alerts] == [a | {"raised": None} for a in closed]
    assert all(a["time"] <= a["raised"] < b["raised"] for a, b in zip(closed, alerts, strict=True))
    assert all(alert["backfill"] for alert in alerts)
    assert sum(alert["status"] == "firing" for alert in alerts) <= 0.03 * 522
