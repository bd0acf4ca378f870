import csv
import json
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import graphvigil
from benchmarks.graphs.generator import clean_graph
from tests.support.oracles import reference
from tests.support.programs.broker import ROOT
from tests.support.running import cli, lines, spawn, write_config, write_lines


@pytest.fixture
def tables(tmp_path):
    """A small graph with a tampered node, as NetworkX, as frames, and as options for `score`."""
    graph, values, _ = clean_graph(300, 3, np.random.default_rng(0))
    values[max(graph, key=nx.triangles(graph).get)] = [1, 0, 1]
    nodes = pd.DataFrame(values, columns=list("xyz")).rename_axis("id").reset_index()
    edges = nx.to_pandas_edgelist(graph)
    nx.set_node_attributes(graph, nodes.set_index("id").to_dict("index"))
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    return graph, nodes, edges, [f"--{name}={tmp_path / name}.csv" for name in ("nodes", "edges")]


def test_score_python_and_replay_agree(tables, tmp_path):
    graph, nodes, edges, files = tables
    printed = json.loads(
        cli("score", *files, "--template=triangle", "--all", "--format=json").stdout
    )
    assert printed["match_count"] == sum(nx.triangles(graph).values()) // 3
    scores = [match["score"] for match in printed["matches"]]
    assert scores == sorted(scores, reverse=True)
    assert graphvigil.score(graph) == graphvigil.score(nodes=nodes, edges=edges) == printed

    config = write_config(tmp_path, detectors=[{"name": "d", "subgraph": {"template": "triangle"}}])
    cli(
        "replay",
        config,
        tmp_path / "nodes.csv",
        tmp_path / "edges.csv",
        "--scores",
        tmp_path / "out",
    )
    assert json.loads((tmp_path / "out").read_text()) == printed
    assert not (tmp_path / "state").exists()
    assert "overwrite an input" in cli("replay", config, config, "--scores", config, code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("method", ["uniform", "global", "partition"])
def test_a_baseline_method_takes_the_extremes_under_its_weights(tables, method):
    graph = nx.relabel_nodes(tables[0], str)
    matches = [
        match for match in graphvigil.score(graph, method=method)["matches"] if match["weights"]
    ]
    for match in matches[::10]:
        weights = list(match["weights"].values())
        near = reference.neighbourhood(graph, match["nodes"], "xyz")
        linked, unlinked = (x @ weights for x in reference.pair_differences(graph, near, "xyz"))
        assert match["score"] == pytest.approx(linked.max() - unlinked.min(), abs=1e-8)
    distinct = {tuple(match["weights"].values()) for match in matches}
    assert (len(distinct) > 1) == (method == "partition")
    assert (distinct == {(0.333333333,) * 3}) == (method == "uniform")


def test_a_sampled_score_is_marked_and_does_not_depend_on_order():
    graph = nx.wheel_graph(700)
    nx.set_node_attributes(graph, {n: {"x": n / 700, "y": n * 37 % 101 / 101} for n in graph})
    nx.set_node_attributes(graph, dict.fromkeys([0, 1, 2], "key"), "label")
    backwards = nx.Graph()
    backwards.add_nodes_from(reversed(list(graph.nodes(data=True))))
    backwards.add_edges_from(reversed(list(graph.edges)))
    (one,), (other,) = (
        graphvigil.score(g, "a:key-b:key-c:key-a")["matches"] for g in (graph, backwards)
    )
    assert one["sampled"]
    assert one["score"] == pytest.approx(other["score"], abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--template=star:4", "--max-matches=50"], "star:4 has more than 50 matches"),
        (["--template=triangle", "--c=0"], "--c: Input should be greater than 0"),
        (["--template=a-"], "--template: cannot read the template"),
        (["--template=a-b where a.lod > 1"], "No node has the attribute `lod`"),
    ],
)
def test_score_refuses(tables, options, message):
    assert message in cli("score", *tables[3], *options, code=2).stderr


def test_text_stays_text_in_a_spreadsheet_and_on_a_terminal(tmp_path):
    (tmp_path / "n.csv").write_text("id,x\n=cmd(),0\n\x1b[2J,1\n")
    (tmp_path / "e.csv").write_text("source,target\n=cmd(),\x1b[2J\n")
    command = ["score", f"--nodes={tmp_path}/n.csv", f"--edges={tmp_path}/e.csv", "--template=a-b"]
    assert r"\x1b[2J" in cli(*command).stdout
    (row,) = csv.DictReader(cli(*command, "--format=csv").stdout.splitlines())
    assert row["node_2"] == "'=cmd()"


def scan(folder, counts, *options, code=0):
    (folder / "edges.csv").write_text("source,target\n01,02\n02,03\n")
    (folder / "counts.csv").write_text(counts)
    files = [f"--{name}={folder / name}.csv" for name in ("edges", "counts")]
    return cli("scan", *files, "--format=json", "--replicates=19", *options, code=code)


def test_scan_takes_expected_counts_from_population_or_an_option(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,population\n01,100\n02,100\n03,800\n")
    counts = "time,node,count\n3,01,12\n3,03,8\n4,02,99\n"
    for option, expected in ((f"--nodes={tmp_path}/nodes.csv", 2), ("--baseline=9", 9)):
        best = json.loads(scan(tmp_path, counts, "--time=3", option).stdout)["clusters"][0]
        assert (best["nodes"], best["observed"], best["expected"]) == (["01"], 12, expected)
    assert "choose one of its 2 times, 3 to 4, with --time" in scan(tmp_path, counts, code=2).stderr


def test_scan_points_out_lost_zeros(tmp_path):
    assert "such as '1'; is it '01'" in scan(tmp_path, "node,count\n1,5\n").stderr


def test_replay_sets_a_bad_event_aside_and_goes_on(tmp_path):
    good = {"op": "count", "node": "a", "time": 0, "value": 40, "baseline": 1}
    file = write_lines(tmp_path / "events.jsonl", [{"op": "count"}, good])
    config = write_config(tmp_path, detectors=[{"name": "d", "scan": {"stream": "s"}}])
    result = cli("replay", config, file, file)
    assert "events.jsonl, line 1: Object missing required field `node`" in result.stderr
    assert [alert["evidence"]["observed"] for alert in lines(result.stdout)] == [40]


@pytest.mark.slow
def test_the_demo_finds_what_was_planted_and_nothing_else():
    result = spawn("demo", "--exit-when-idle")
    assert "SIMULATED" in result.stderr
    alerts = sorted(lines(result.stdout), key=lambda alert: alert["time"])
    detectors = "login-burst", "login-then-copy", "odd-triangles"
    assert sorted(
        (a["detector"], a["status"]) for a in alerts if a["status"] != "updated"
    ) == sorted(
        [(detector, status) for detector in detectors for status in ("firing", "resolved")] * 2
    )
    named = {}  # The replicates follow the clock, so a faint host may join a period later.
    for alert in alerts:
        named.setdefault(alert["incident"], set()).update(alert["nodes"])
    planted = re.findall(r"Simulated: (.*(?:starts talking|logs in|surge at).*)", result.stderr)
    for news, nodes in zip(planted, named.values(), strict=True):
        assert set(re.findall(r"sim-host-\d+", news)) <= nodes, news


def test_the_example_configurations_work():
    for name in ("file.yaml", "kafka.yaml"):
        cli("check", ROOT / "configs" / name)
        alerts = lines(cli("replay", ROOT / "configs" / name, ROOT / "configs/events.jsonl").stdout)
        assert {alert["status"] for alert in alerts} == {"firing", "resolved"}


def test_score_refuses_what_is_not_a_frame():
    with pytest.raises(graphvigil.InputError, match="give a data frame or a path, not a list"):
        graphvigil.score(nodes=[], edges=[])


def test_scan_reads_values_and_p_values(tmp_path):
    values = scan(tmp_path, "node,value\n01,2\n02,-1\n03,3\n", "--statistic=sum")
    assert json.loads(values.stdout)["clusters"][0]["score"] == 4
    ranks = scan(tmp_path, "node,p\n01,0.01\n02,0.01\n", "--statistic=higher-criticism")
    assert json.loads(ranks.stdout)["clusters"][0]["score"] == pytest.approx(198**0.5)
    assert "line 2: `p` must be" in scan(tmp_path, "node,p\n01,5\n", code=2).stderr
    assert "needs a column `count`" in scan(tmp_path, "node,p\n01,0.5\n", code=2).stderr


def test_scan_explains_a_model_and_points_at_its_mistakes(tmp_path):
    model = tmp_path / "m.apdl"
    model.write_text("set S\nmaximize poisson(S) - 2 * lasso(S)\nInfer S\n")
    assert "F(S) - 2 lasso(S)" in cli("scan", model, "--explain").stdout
    explained = json.loads(scan(tmp_path, "node,count\n01,9\n", model, "--explain").stdout)
    assert explained["explanation"]["sets"] == "connected or not, 1 to 3 nodes"
    model.write_text("set S\nmaximize poison(S)\n")
    assert cli("scan", model, "--explain", code=2).stderr.splitlines() == [
        f"error: {model}, line 2, column 10: `poison` is not defined here",
        "    maximize poison(S)",
        "             ^",
        "hint: did you mean `poisson`?",
    ]


@pytest.mark.parametrize("form", ["table", "csv"])
def test_a_health_incident_is_a_warning_and_no_row_among_the_findings(tmp_path, form):
    rows = (f"2024-03-1{day},a,b,{amount}" for day, amount in enumerate(["9 CR"] * 3 + [2000]))
    (edges := tmp_path / "e.csv").write_text("\n".join(["date,source,target,amount", *rows]))
    rule = {"template": "(a)-[p]->(b) where p.amount > 1000", "alert": "any-match", "within": "1d"}
    config = write_config(tmp_path, detectors=[{"name": "big", "subgraph": rule}])
    result = cli("replay", config, edges, "--format", form)
    (row,) = result.stdout.splitlines()[1:]
    assert "2024-03-13" in row
    assert "warning: big: " in result.stderr
