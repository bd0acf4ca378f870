"""The files of watch lists, and the ways to give a list to `match` and `score`."""

import json

import networkx as nx
import pandas as pd
import pytest

import graphvigil
from graphvigil.files.config import load_settings
from graphvigil.files.tables.lists import read_list
from graphvigil.scoring.patterns.lists import WatchList
from tests.support.running import cli

TEMPLATE = "(a)-->(b) where b.id in list('mules')"


@pytest.mark.parametrize(
    ("name", "text", "column", "entries"),
    [
        ("l.txt", "007\r\n\r\n  Smith, Ann \r\nNA", None, ["007", "Smith, Ann", "NA"]),
        ("l.txt", "# mules, by id\n#12\nx  # since May\n", None, ["#12", "x"]),
        ("l.txt", "a\nid\nb\n", None, ["a", "id", "b"]),
        ("l.csv", "a,edge\nb,node\nc,edge\n", None, ["a", "b", "c"]),
        ("l.txt", "; made today\n1.2.3.0/24 ; SBL1\n", None, ["1.2.3.0/24"]),
        ("l.txt", "", None, []),
        ("l.csv", "\ufeffid\na\n", None, ["a"]),
        ("l.csv", "id,reason\n", None, []),
        ("l.csv", "# made, id, reason\na\nb\n", None, ["a", "b"]),
        ("l.csv", "a,fraud\nb,fraud\n", None, ["a", "b"]),
        ("l.csv", 'Mules\n\nwhy;ID\n"x\ny";"a;b"\nz;\n', None, ["a;b"]),
        ("l.csv", "id,Account No\n1,a\n2,b\n", "account no", ["a", "b"]),
        ("l.csv", "1,a\n2,b\n", "2", ["a", "b"]),
    ],
)
def test_what_a_file_lists(tmp_path, name, text, column, entries):
    (tmp_path / name).write_bytes(text.encode())
    assert read_list(tmp_path / name, column) == WatchList.of(entries)


@pytest.mark.parametrize("form", ["excel", "parquet"])
def test_a_list_in_another_format(tmp_path, form):
    path = tmp_path / ("l.xlsx" if form == "excel" else "l.parquet")
    getattr(pd.DataFrame({"why": ["x", "y"], "id": [12, None]}), f"to_{form}")(path, index=False)
    assert read_list(path) == WatchList.of(["12"])


@pytest.mark.parametrize(
    ("lists", "text", "message"),
    [
        ("mules: gone.csv", "", "line 2: lists.mules: .*gone.csv: No such file"),
        ("mules: {file: l.csv, column: iban}", "id\na\n", "l.csv: it has no column `iban`"),
        ("mules: l.csv", "why,id\nx,a\nx\n", "l.csv: line 3: it has too few cells"),
        ("mules: l.csv", '"a\nb\nc\n', "never closed"),
        ("mules: [10.0.0.0/40]", "", "line 2: .*'10.0.0.0/40' is not a network"),
        ("mules: [[a]]", "", "an entry is a text or a number"),
        ("mule: [a]", "", "in `r`, there is no list `mules` in `lists`; the nearest is `mule`"),
    ],
)
def test_a_bad_list_says_why(tmp_path, lists, text, message):
    (tmp_path / "l.csv").write_text(text)
    detectors = json.dumps([{"name": "r", "subgraph": {"template": TEMPLATE}}])
    (tmp_path / "c.yaml").write_text(f"lists:\n  {lists}\ndetectors: {detectors}\n")
    with pytest.raises(graphvigil.InputError, match=message):
        load_settings(tmp_path / "c.yaml")


def test_match_and_score_take_lists(tmp_path):
    (mules := tmp_path / "mules.txt").write_text("2\n")
    (edges := tmp_path / "edges.csv").write_text("source,target\n0,1\n1,2\n")
    arguments = "match", "--edges", edges, "--template", TEMPLATE, "--format", "json"
    (found,) = json.loads(cli(*arguments, "--list", f"mules={mules}").stdout)["matches"]
    assert found["nodes"] == ["1", "2"]
    graph = nx.path_graph(5, nx.DiGraph)
    nx.set_node_attributes(graph, dict(enumerate([0.0, 0.1, 0.2, 0.3, 1.0])), "load")
    for given in (mules, str(mules), [2], {"2"}, pd.Series([2])):
        (found,) = graphvigil.match(graph, TEMPLATE, lists={"mules": given})["matches"]
        assert found["nodes"] == ["1", "2"]
    for template, count in (TEMPLATE, 1), (TEMPLATE.replace("-->", "--"), 2):
        assert graphvigil.score(graph, template, lists={"mules": [2]})["match_count"] == count
    with pytest.raises(graphvigil.InputError, match="no list `mules`"):
        graphvigil.match(graph, TEMPLATE)
