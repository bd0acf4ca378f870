"""One data set, in whatever form it comes, gives one result or one refusal."""

import json
import re
from datetime import datetime
from itertools import combinations, pairwise

import networkx as nx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import graphvigil
from graphvigil.cli import main
from tests.support.inputs.tables import events
from tests.support.running import lines, write_config

pytestmark = pytest.mark.slow

FILES = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
FRAMES = (lambda frame: frame, pl.from_pandas, pa.Table.from_pandas)
START = datetime(2020, 3, 13)
FAULTS = {
    "none": lambda t: None,
    "gap": lambda t: t["nodes"].__setitem__("x", t["nodes"].x.where(t["nodes"].index != 1)),
    "typo": lambda t: t["nodes"].__setitem__("x", ["3o", *t["nodes"].x.astype(str)[1:]]),
    "twice": lambda t: t.update(nodes=pd.concat([t["nodes"], t["nodes"][:1].assign(x=2.5)])),
    "no end": lambda t: t["edges"].__setitem__("to", t["edges"].to.where(t["edges"].index != 0)),
    "ages": lambda t: t.update(counts=pd.concat([t["counts"].assign(age=a) for a in "yz"])),
    "suppressed": lambda t: t["counts"].__setitem__(
        "Cases", ["<5", *t["counts"].Cases.astype(str)[1:]]
    ),
    "negative": lambda t: t["counts"].__setitem__("expected", -t["counts"].expected),
    "no baseline": lambda t: t["counts"].__setitem__(
        "expected", t["counts"].expected.where(t["counts"].index != 0)
    ),
}


@st.composite
def data_sets(draw):
    spelling = draw(st.sampled_from([int, "0{}".format, "Zoë {}".format]))
    ids = [spelling(i) for i in range(1, 7)]

    def each(values, size=6):
        return draw(st.lists(values, min_size=size, max_size=size))

    pairs = [*combinations(ids[:3], 2), *pairwise(ids[2:])]
    pairs += [pair for pair in combinations(ids, 2) if pair not in pairs and draw(st.booleans())]
    nodes = {
        "node_id" if draw(st.booleans()) else "ID": ids,
        "x": each(st.integers(0, 4000).map(lambda n: n / 16)),
        "team": each(st.sampled_from(["red", "blue", "007"])),
        "up": each(st.booleans()),
    }
    edges = pd.DataFrame(pairs, columns=["from", "to"])
    edges["amount"] = each(st.integers(1, 9), len(pairs))
    counts = {"date": START, "node": ids, "Cases": each(st.integers(0, 30)), "expected": 2.5}
    return {"nodes": pd.DataFrame(nodes), "edges": edges, "counts": pd.DataFrame(counts)}


def cause(message):
    """Without the place, which is a line in a file and a row in a frame."""
    return re.sub(r"^.*?(line \d+|row \d+|at '.*?'): |, on (line|row) \d+", "", str(message))


def by_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    if result.exit_code:
        return cause(result.stderr.splitlines()[-1])
    return lines(result.stdout) if result.stdout.startswith("{") else "valid"


def by_python(function, *arguments, **options):
    try:
        return [json.loads(json.dumps(function(*arguments, **options), default=repr))]
    except graphvigil.InputError as error:
        return cause(error)


def monitored(config, counts):
    monitor = graphvigil.Monitor(config)
    return monitor.feed(counts) + monitor.finish()


def as_graph(nodes, edges):
    graph = nx.from_pandas_edgelist(edges, "from", "to", True, nx.DiGraph)
    graph.add_nodes_from(nodes.set_index(nodes.columns[0]).to_dict("index").items())
    return graph


def in_files(tables, suffix, folder):
    paths = [folder / f"{name}.{suffix}" for name in tables]
    for frame, path in zip(tables.values(), paths, strict=True):
        FILES[suffix](frame, path)
    return paths


def unordered(outcome):
    """A graph lists its edges in an order of its own."""
    return outcome if isinstance(outcome, str) else sorted(map(repr, outcome[0]["matches"]))


def assert_all_equal(outcomes):
    assert outcomes == [outcomes[0]] * len(outcomes)


@pytest.mark.parametrize("fault", FAULTS)
@settings(max_examples=max(2, settings().max_examples // 30))
@given(data_sets())
def test_every_form_through_every_way_in(tmp_path_factory, fault, tables):
    FAULTS[fault](tables)
    tables = {name: frame.reset_index(drop=True) for name, frame in tables.items()}
    folder = tmp_path_factory.mktemp("forms")
    files = [in_files(tables, suffix, folder) for suffix in FILES]
    frames = [[form(frame) for frame in tables.values()] for form in FRAMES]
    is_graph = fault not in ("twice", "no end")
    graphs = [as_graph(tables["nodes"], tables["edges"])] if is_graph else []

    options = ["--template=triangle", "--all", "--format=json"]
    scores = [by_command("score", "--nodes", n, "--edges", e, *options) for n, e, _ in files]
    scores += [by_python(graphvigil.score, nodes=n, edges=e) for n, e, _ in files + frames]
    assert_all_equal(scores + [by_python(graphvigil.score, graph) for graph in graphs])
    assert isinstance(scores[0], str) == (fault in ("typo", "twice"))

    rule = "(a)-[p]->(b) where p.amount > 4 and a.up = b.up"
    options = ["--template", rule, "--all", "--format=json"]
    matches = [by_command("match", "--nodes", n, "--edges", e, *options) for n, e, _ in files]
    matches += [by_python(graphvigil.match, None, rule, nodes=n, edges=e) for n, e, _ in frames]
    matches += [by_python(graphvigil.match, graph, rule) for graph in graphs]
    assert_all_equal([unordered(found) for found in matches])

    options, few = ["--replicates=9", "--format=json"], {"replicates": 9}
    scans = [by_command("scan", "--edges", e, "--counts", c, *options) for _, e, c in files]
    scans += [by_python(graphvigil.scan, edges=e, counts=c, **few) for _, e, c in files + frames]
    scans += [by_python(graphvigil.scan, g, counts=tables["counts"], **few) for g in graphs]
    assert_all_equal(scans)
    assert isinstance(scans[0], str) == (fault in ("ages", "negative", "no baseline"))

    detectors = [{"name": "s", "scan": {"stream": "cases"}}]
    alerts, checks, configurations = [], [], []
    for nodes, edges, counts in files:
        graph = {"nodes": str(nodes), "edges": str(edges)}
        config = write_config(folder, detectors=detectors, graph=graph)
        alerts.append(by_command("replay", config, counts))
        config = write_config(folder, detectors=detectors, graph=graph, history=str(counts))
        checks.append([by_command("check", config), by_command("backtest", config, "--trials=0")])
        written = folder / f"{counts.suffix}.yaml"
        said = by_command("init", nodes, edges, counts, "-o", written)
        configurations.append(
            written.read_text().replace(counts.suffix, "") if written.exists() else said
        )
    for *_, counts in frames:
        fed = by_python(monitored, {"detectors": detectors, "graph": graph}, counts)
        alerts.append(fed if isinstance(fed, str) else fed[0] or "valid")
    for outcomes in (alerts, checks, configurations):
        assert_all_equal(outcomes)
    for which in (1, 2):  # what `send` publishes
        assert_all_equal([by_python(events, sources[which]) for sources in files + frames])
