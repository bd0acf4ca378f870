"""Data frames and graphs, which are tables like any other."""

from datetime import date
from decimal import Decimal

import geopandas as gpd
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import graphvigil
from graphvigil import InputError
from graphvigil.files.tables.events import graph_batches
from graphvigil.stream.events.columns import events_of
from tests.support.inputs.tables import day, events

EDGES = pd.DataFrame({"source": [0, 1, 2, 2, 3], "target": [1, 2, 0, 3, 4]})
BACKWARDS = pd.DataFrame({"id": [4, 3, 2, 1, 0], "x": [0.8, 0.9, 0.1, 0.2, 0.1]})


def attrs(nodes):
    return {n.id: n.attrs for batch in graph_batches(nodes, None) for n in events_of(batch)}


def best(**given):
    return graphvigil.scan(replicates=0, **given)["clusters"][0]


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        (BACKWARDS, {}),
        (BACKWARDS.rename(columns={"id": "node_id"}), {}),
        (BACKWARDS.rename(columns={"id": "acct"}), {"columns": {"id": "acct"}}),
        (BACKWARDS.set_index("id").rename_axis("acct"), {}),
        (BACKWARDS.set_index("id").rename_axis(None), {}),
        (BACKWARDS.astype(float), {}),
    ],
)
def test_values_land_on_the_nodes_that_the_frame_names(nodes, options):
    assert graphvigil.score(nodes=nodes, edges=EDGES, **options)["matches"][0]["score"] == 0.1


def test_an_index_that_only_numbers_the_rows_does_not_outrank_a_column_of_ids():
    with pytest.raises(InputError, match=r"`acct` holds the edges' nodes.* --column id=acct"):
        graphvigil.score(nodes=BACKWARDS.rename(columns={"id": "acct"}), edges=EDGES)


def test_ids_that_differ_in_form_are_pointed_out(caplog):
    best(edges=pd.DataFrame({"source": ["01"], "target": ["02"]}), counts={1: 5, 2: 1})
    assert "`counts` has 2 ids that are not in `edges`, such as '1'; is it '01'" in caplog.text


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([1, None], dtype="Int64"), 1),
        (pd.Series([1, pd.NA], dtype=object), 1),
        (pd.Series([0.1, np.nan], dtype="float32"), 0.1),
        (pd.Series([Decimal("0.1"), None]), 0.1),
        (pd.Series([True, None]), 1),
        (pd.Series([date(1970, 1, 2), None]), 86400),
        (pd.to_datetime(["1970-01-02T01:00+01:00", None]), 86400),
        (pd.to_timedelta(["1min", None]), 60),
        (pd.Categorical([10, None]), "10"),
        (pd.cut([1, 5], [0, 2]), "(0, 2]"),
        (pd.Series([" red ", "NA"]), "red"),
    ],
)
def test_a_column_keeps_its_type(values, expected):
    frame = pd.DataFrame({"id": ["a", "b"], "x": values})
    assert attrs(frame) == {"a": {"x": expected}, "b": {}}


def test_a_list_is_an_attribute_an_item():
    graph = nx.Graph()
    graph.add_nodes_from([("a", {"v": np.array([1, 2]), "time": 5}), ("b", {"v": [3]})])
    assert attrs(graph) == {"a": {"v[0]": 1, "v[1]": 2, "time": 5}, "b": {"v[0]": 3}}


def test_a_geometry_is_no_attribute(tmp_path):
    frame = gpd.GeoDataFrame({"id": [1], "x": [0.1]}, geometry=gpd.points_from_xy([0], [1]))
    frame.to_parquet(tmp_path / "n.parquet")
    assert attrs(frame) == attrs(tmp_path / "n.parquet") == {"1": {"x": 0.1}}


def test_a_graphs_gaps_are_no_values():
    graph = nx.complete_graph(3)
    nx.set_node_attributes(graph, pd.Series([1, 2, None], dtype="Int64").astype(object), "x")
    assert attrs(graph) == {"0": {"x": 1}, "1": {"x": 2}, "2": {}}


def test_a_graph_keeps_its_directions_and_edge_data():
    graph = nx.MultiDiGraph([("b", "a", {"type": "PAYS", "amount": 5, "time": 1e9}), ("b", "a")])
    edges = [e for batch in graph_batches(None, graph) for e in events_of(batch)]
    assert [(e.source, e.type, e.attrs) for e in edges] == [
        ("b", None, None),
        ("b", "PAYS", {"amount": 5}),
    ]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("name", ["baseline", "expected", "Population"])
def test_a_frames_columns_go_by_a_files_names(frame, name):
    counts = frame({"node": [0, 1, 2, 3, 4], "count": [9, 0, 8, 1, 1], name: [9.0, 1, 8, 0.1, 0.1]})
    assert best(graph=nx.path_graph(5), counts=counts)["nodes"] == ["3", "4"]


def test_a_baseline_of_nan_is_refused_as_an_empty_cell_is():
    counts = pd.DataFrame({"node": range(3), "count": [9, 10, 11], "baseline": [np.nan, 10, 10]})
    with pytest.raises(InputError, match="`counts`, row 0: `baseline` is ''"):
        best(graph=nx.path_graph(3), counts=counts)


def test_a_node_without_the_key_counts_nothing():
    graph = nx.path_graph(3)
    graph.nodes[0].update(count=9, node="another")
    assert best(graph=graph)["expected"] == 3


def test_periods_and_a_wide_frame():
    frame = pd.DataFrame(
        {"a": [1, np.nan], 7: [2, 3]}, pd.period_range("2020-01", periods=2, freq="M", name="time")
    )
    assert [(day(c), c.node, c.value) for c in events(frame)] == [
        ("2020-01-01", "a", 1),
        ("2020-01-01", "7", 2),
        ("2020-02-01", "7", 3),
    ]


def test_an_index_of_dates_is_not_passed_over():
    frame = pd.DataFrame({"node": "a", "count": [1, 2]}, pd.date_range("2020-03-13", periods=2))
    with pytest.raises(InputError, match="--column time=1"):
        events(frame)
    assert [*map(day, events(frame, columns={"time": "1"}))] == ["2020-03-13", "2020-03-14"]


def test_python_takes_a_tables_options():
    rows = [(2020, w, n, age, w * (n + 1)) for w in (1, 2) for n in (0, 1) for age in ("a", "b")]
    counts = pd.DataFrame(rows, columns=["year", "week", "ward", "age", "count"])
    options = {"columns": {"node": "ward"}, "weeks": "mmwr", "time": "2020-W02", "counts": counts}
    assert best(graph=nx.path_graph(2), strata="age", **options)["observed"] == 8
    assert best(graph=nx.path_graph(2), where="age=a", **options)["observed"] == 4


def monitor(**settings):
    return graphvigil.Monitor({"detectors": [{"name": "s", "scan": {"stream": "c"}}], **settings})


@pytest.mark.parametrize("form", [lambda f: f, lambda f: f.to_dict("records"), pl.from_pandas])
def test_a_frame_of_events_is_fed_by_its_rows_and_nan_is_an_absent_field(form):
    count = {"op": "count", "time": 1e9, "baseline": 1}
    rows = [
        {"op": "edge", "time": 1e9, "source": 1, "target": 2},
        count | {"node": 1, "value": 30},
        count | {"node": 2, "total": 20},
        count | {"node": 3, "value": np.nan, "baseline": 1e-9},
    ]
    watching = monitor()
    assert (watching.feed(form(pd.DataFrame(rows))), watching.rejected) == ([], [])
    assert [(a["nodes"], a["evidence"]["observed"]) for a in watching.finish()] == [
        (["1", "2"], 50)
    ]


def test_a_monitor_reads_a_table_as_replay_does(caplog):
    watching = monitor(where="age=all", columns={"node": "ward"}, graph={"max_nodes": 3})
    watching.feed(pd.DataFrame({"from": ["01"], "to": ["02"]}))
    counts = {"date": "2020-03-13", "ward": 1, "age": ["all", "old"], "cases": 30, "expected": 1}
    watching.feed(pd.DataFrame(counts))
    assert "'1'; is it '01'" in caplog.text
    assert [alert["evidence"]["observed"] for alert in watching.finish()] == [30]
    watching.feed(pd.DataFrame(counts).assign(date="2010-03-13", age=["old", "all"]))
    assert watching.rejected == []
    watching.feed(pd.DataFrame(counts).assign(ward="new", age=["old", "all"]))
    assert [row for row, _ in watching.rejected] == [1]


def test_where_chooses_among_the_edges_that_are_scored_or_matched():
    given = {"nodes": BACKWARDS, "edges": EDGES.assign(kind=[*"aabaa"]), "template": "a-b"}
    for function in (graphvigil.score, graphvigil.match):
        assert function(where="kind=a", **given)["match_count"] == 4
        with pytest.raises(InputError, match="no column `sort`"):
            function(where="sort=a", **given)


def test_a_rule_with_a_window_reads_times_as_replay_does():
    rule = {"template": "a-->b, b-->c", "within": "8d"}
    edges = EDGES.assign(year=2020, week=[1, 2, 9, 3, 9])
    assert graphvigil.match(edges=edges, **rule)["match_count"] == 2
    with pytest.raises(InputError, match="--column time=paid"):
        graphvigil.match(edges=EDGES.assign(paid="2020-03-13"), **rule)


def test_a_frame_has_no_comments_and_no_rounded_ids():
    assert events(pd.DataFrame({"source": ["# 1"], "target": ["b"]}))[0].source == "# 1"
    with pytest.raises(InputError, match="was rounded as a number"):
        events(pd.DataFrame({"source": [float(2**60 + 1)], "target": ["b"]}))


def test_a_maps_edges_may_hold_any_data():
    graph = nx.Graph([(0, 1, {"date": "spring"})])
    assert best(graph=graph, counts={0: 9})["nodes"] == ["0"]
    assert graphvigil.scan(nx.Graph(), counts={})["clusters"] == []


@pytest.mark.parametrize(
    "given",
    [
        lambda bad: {"edges": pd.DataFrame({"source": [bad], "target": ["b"]}, dtype=object)},
        lambda bad: {"graph": nx.Graph([(bad, "b")])},
        lambda bad: {"graph": nx.Graph(["ab"]), "counts": {bad: 3}},
    ],
)
def test_text_that_is_not_unicode_is_refused(given):
    with pytest.raises(InputError, match=r"caf\\udce9.* is not Unicode text"):
        graphvigil.scan(**{"counts": {"b": 1}} | given("caf\udce9"))


def test_an_id_is_one_node_in_either_unicode_form():
    composed, decomposed = "Z\u00fcrich", "Zu\u0308rich"
    edges = pd.DataFrame({"source": [composed, decomposed, "c"], "target": ["a", "b", "b"]})
    found = best(edges=edges, counts={decomposed: 9, "a": 9, "b": 9, "c": 0}, baseline=1)
    assert found["nodes"] == [composed, "a", "b"]
    rule = {"name": "d", "subgraph": {"template": "a-b-c", "alert": "any-match"}}
    monitor = graphvigil.Monitor({"detectors": [rule]})
    monitor.feed([{"op": "edge", **row} for row in edges[:2].to_dict("records")])
    assert [alert["nodes"] for alert in monitor.finish()] == [[composed, "a", "b"]]


@pytest.mark.parametrize("field", ["source", "key"])
def test_an_event_that_is_not_unicode_is_set_aside_alone(field):
    rule = {"name": "d", "subgraph": {"template": "a-b", "alert": "any-match"}}
    monitor, edge = graphvigil.Monitor({"detectors": [rule]}), {"op": "edge", "target": "b"}
    monitor.feed([edge | {"source": "x", field: "caf\udce9"}, edge | {"source": "a"}])
    ((_, reason),) = monitor.rejected
    assert "surrogates" in reason
    assert [alert["nodes"] for alert in monitor.finish()] == [["a", "b"]]
