"""Workbooks, Parquet and GraphML."""

import json
from datetime import datetime, time
from uuid import UUID

import networkx as nx
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphvigil
from graphvigil import InputError
from graphvigil.files.tables.events import graph_batches
from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.schema import Edge
from tests.support.inputs.tables import MARCH_13, SETTINGS, merged
from tests.support.running import cli

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning:graphvigil")

COUNTS = pd.DataFrame(
    {"time": ["2020-03-13", "2020-03-14"], "node": ["01001", "NA"], "count": [1.5, 2]}
)


def facts(*paths, **settings):
    events = merged(paths, SETTINGS.model_copy(update=settings))
    assert len({event.event_id for event in events}) == len(events)
    return sorted((event.time, event.node, event.value) for event in events)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("c.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
        ("c.parquet", lambda frame, path: frame[::-1].set_axis([5, 3]).to_parquet(path)),
        (
            "c.csv",
            lambda f, path: f.pivot(index="time", columns="node", values="count").to_csv(path),
        ),
        (
            "c.xlsx",
            lambda f, path: f.pivot(index="node", columns="time", values="count").to_excel(path),
        ),
    ],
)
def test_counts_in_other_formats_and_shapes(name, save, tmp_path):
    save(COUNTS.assign(time=pd.to_datetime(COUNTS.time)), tmp_path / name)
    assert facts(tmp_path / name) == [(MARCH_13, "01001", 1.5), (MARCH_13 + 86400, "NA", 2)]


def test_columns_under_the_users_own_names(tmp_path):
    COUNTS.set_axis(["Day", "Ward", "Ill"], axis=1).to_csv(path := tmp_path / "c.csv", index=False)
    assert facts(path, columns={"time": "day", "node": "ward", "count": "ill"})[0][1:] == (
        "01001",
        1.5,
    )
    with pytest.raises(InputError, match="--column"):
        facts(path)


def test_one_of_several_sheets_must_be_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "c.xlsx") as book:
        for name in ("2019", "2020"):
            COUNTS.to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"as in c\.xlsx#2019"):
        facts(path)
    assert len(facts(tmp_path / "c.xlsx#2019", tmp_path / "c.xlsx#2020")) == 4
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="cannot read it as a workbook"):
        facts(path)


def test_graphml_is_scored_as_its_graph_is(tmp_path):
    graph = nx.karate_club_graph()
    nx.write_graphml(graph, path := tmp_path / "g.graphml.gz")
    options = f"--nodes={path}", f"--edges={path}", "--template=triangle", "--all", "--format=json"
    assert json.loads(cli("score", *options).stdout) == graphvigil.score(graph)


def workbook(folder, rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def graph_in(nodes, edges=None):
    events = [event for batch in graph_batches(nodes, edges) for event in events_of(batch)]
    links = [(e.source, e.target) for e in events if isinstance(e, Edge)]
    return {e.id: e.attrs for e in events if not isinstance(e, Edge)}, links


def test_a_workbook_as_people_lay_it_out(tmp_path):
    rows = [
        ["Weekly cases"],
        ["Date", "Time", "Node\nID", "Cases"],
        [datetime(2020, 3, 13), time(1), 7.0, 1, None, "checked"],
        [None, time(2), 1234567890123456, 2],
        [],
        ["Source: the ministry"],
    ]
    assert facts(workbook(tmp_path, rows, "A1:D1", "A3:A4")) == [
        (MARCH_13 + 3600, "7", 1),
        (MARCH_13 + 7200, "1234567890123456", 2),
    ]


def test_merged_cells_and_flags_among_attributes(tmp_path):
    rows = [["id", "About"], [None, "team", "up"], ["a", "red", True], ["b", None, False]]
    assert graph_in(workbook(tmp_path, rows, "A1:A2", "B1:C1", "B3:B4"))[0] == {
        "a": {"team": "red", "up": 1},
        "b": {"team": "red", "up": 0},
    }


def test_a_formulas_error_is_not_an_empty_cell(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*'#REF!'"):
        facts(workbook(tmp_path, [["date", "a", "b"], ["2020-03-13", 1, "#REF!"]]))


def test_parquet_as_pandas_writes_it(tmp_path):
    frame = pd.DataFrame({"x": [0.1, None], "team": [b"red", None], "Unnamed: 0": [0, 1]})
    frame = frame.astype({"x": "float32"}).set_axis(pd.RangeIndex(1, 3, name="id"))
    frame.to_parquet(path := tmp_path / "nodes.pq")
    assert graph_in(path)[0] == {"1": {"x": 0.1, "team": "red"}, "2": {}}


YED_NODE = (
    '<data key="drawn"><y:ShapeNode><y:Geometry x="1" y="2"/><y:NodeLabel>{}</y:NodeLabel>'
    '<y:Shape type="ellipse"/></y:ShapeNode></data>'
)
GEPHI_KEYS = ["x", "y", "size", "r", "g", "b"]


@pytest.mark.parametrize(
    ("keys", "node", "ids"),
    [
        ('<key id="drawn" for="node" yfiles.type="nodegraphics"/>', YED_NODE, ("01001", "b")),
        (
            '<!-- Created by igraph --><key id="n" attr.name="name" attr.type="string"/>',
            '<data key="n">{}</data>',
            ("01001", "b"),
        ),
        (
            "".join(f'<key id="{k}" attr.name="{k}" attr.type="int"/>' for k in GEPHI_KEYS),
            "".join(f'<data key="{k}">1</data>' for k in GEPHI_KEYS),
            ("n0", "n1"),
        ),
    ],
)
def test_graphml_has_the_users_ids_and_no_drawing(keys, node, ids, tmp_path):
    (path := tmp_path / "g.graphml").write_text(
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns" '
        f'xmlns:y="http://www.yworks.com/xml/graphml">{keys}'
        '<key id="l" for="node" attr.name="load" attr.type="double"><default>0.5</default></key>'
        f'<graph edgedefault="directed"><node id="n0">{node.format("01001")}</node>'
        f'<node id="n1">{node.format("b")}</node><edge source="n0" target="n1"/></graph></graphml>'
    )
    assert graph_in(path, path) == ({node: {"load": 0.5} for node in ids}, [ids])


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_score_says_how_it_scaled_the_attributes(form, tmp_path):
    graph = nx.relabel_nodes(nx.karate_club_graph(), "={}".format)
    nx.set_node_attributes(graph, {node: 20 + i for i, node in enumerate(graph)}, "age")
    nx.write_graphml(graph, path := tmp_path / "g.graphml")
    result = cli("score", "--nodes", path, "--edges", path, "--template=triangle", "--format", form)
    assert "club (category)" in result.stderr
    assert "age (range 20 to 53)" in result.stderr
    assert form != "csv" or result.stdout.splitlines()[1].startswith("'=")


def ring_in_parquet(tmp_path, ids, **more):
    columns = {"source": ids, "target": ids.take([1, 2, 0]), **more}
    pq.write_table(pa.table(columns), path := tmp_path / "edges.parquet")
    return path


LONG_IDS = [10**18 + n for n in range(3)]
UUIDS = [UUID(int=n << 120 | 32) for n in range(3)]


@pytest.mark.parametrize(
    ("ids", "wanted"),
    [
        (pa.array(LONG_IDS, pa.decimal128(38, 0)), LONG_IDS),
        (
            pa.array([n * 10**9 for n in LONG_IDS], pa.decimal128(38, 0)),
            [n * 10**9 for n in LONG_IDS],
        ),
        (pa.array([each.bytes for each in UUIDS], pa.uuid()), UUIDS),
        (pa.array([each.bytes for each in UUIDS], pa.binary(16)), UUIDS),
    ],
)
def test_ids_in_a_databases_own_types_stay_whole(tmp_path, ids, wanted):
    (ring,) = graphvigil.match(edges=ring_in_parquet(tmp_path, ids), template="triangle")["matches"]
    assert ring["nodes"] == list(map(str, wanted))


def test_ids_that_a_float_cannot_hold_are_refused(tmp_path):
    path = ring_in_parquet(tmp_path, pa.array([float(n) for n in LONG_IDS]))
    with pytest.raises(InputError, match="rounded as a number"):
        graphvigil.match(edges=path, template="triangle")


def test_long_numbers_and_nested_fields_are_attributes_as_they_are(tmp_path):
    more = {"card": [LONG_IDS[0], *LONG_IDS[:2]], "geo": [{"country": "NZ"}] * 3}
    path = ring_in_parquet(tmp_path, pa.array(["a", "b", "c"]), **more)
    template = "a-[p]->b-[q]->c where p.card = q.card and p.`geo.country` = NZ"
    (found,) = graphvigil.match(edges=path, template=template)["matches"]
    assert found["edges"][0]["attrs"] == {"card": str(LONG_IDS[0]), "geo.country": "NZ"}
