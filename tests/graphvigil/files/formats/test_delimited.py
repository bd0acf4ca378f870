"""Delimited text, and edge lists as they are published."""

import csv
import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphvigil import InputError
from graphvigil.files.formats.header import EDGES
from graphvigil.files.tables.reading import read_table
from tests.support.inputs.tables import events, saved
from tests.support.programs.broker import ROOT

CELL = st.text('ab7 ,;"é\n', max_size=4).map(lambda text: f"x{text}x")


@given(
    st.lists(st.tuples(st.lists(CELL, min_size=4, max_size=4), st.integers(0, 5)), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_rows_and_lines_are_those_of_pythons_own_reader(
    tmp_path_factory, rows, delimiter, ending, encoding
):
    text, expected = io.StringIO(), []
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending)
    writer.writerows([["A title"], ["source", "target", "x", "y"]])
    for cells, slip in rows:
        if any("\n" in cell and cell.count(delimiter) >= 3 for cell in cells):
            continue  # which is taken for a quote that was never closed
        writer.writerows({1: [[]], 2: [["# a comment"]], 3: [[""] * 4]}.get(slip, []))
        expected.append((text.getvalue().count("\n") + 1, cells))
        writer.writerow(cells + [""] * (slip == 4))
    table = read_table(saved(tmp_path_factory.mktemp("t"), text.getvalue().encode(encoding)), EDGES)
    cells = ([column.at(row) for column in table.columns] for row in range(len(table)))
    assert list(zip(table.lines, cells, strict=True)) == expected


@pytest.mark.parametrize(
    ("name", "text", "times"),
    [
        ("e.txt", "1 2\n2 3\n", None),
        ("e.csv", "1,2\n2,3", None),
        ("e.txt", "1 2\n# more\n2 3\n", None),
        ("e.txt", "  1   2 \r\n 2\t3\r\n\r\n", None),
        ("e.txt", "# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n# more\n2\t3\n", None),
        ("e.txt", "# from node to node\n" * 30 + "1 2\n2 3\n", None),
        ("e.txt", "source target\n1 2\n2 3\n", None),
        ("e.txt", "1 2 1082040961\n2 3 1082155839\n", [1082040961, 1082155839]),
        ("e.csv", "1,2,10,1407470400\n2,3,-1,1417064400\n", [1407470400, 1417064400]),
        ("out.x", "% asym positive\n% 2 3 3\n1 2 1 500000\n2 3 1 600000\n", [5e5, 6e5]),
        ("e.mtx", "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 .5\n2 3 1\n", None),
    ],
)
def test_an_edge_list_as_it_is_published(tmp_path, name, text, times):
    edges = events(saved(tmp_path, text, name))
    assert [(edge.source, edge.target) for edge in edges] == [("1", "2"), ("2", "3")]
    assert [edge.time for edge in edges] == (times or [None, None])


def test_columns_without_a_header_go_by_number(tmp_path):
    path = saved(tmp_path, "2020-03-13,1001,5\n")
    with pytest.raises(InputError, match="NAME is the column's number"):
        events(path)
    (count,) = events(path, columns={"time": "1", "node": "2", "count": "3"})
    assert (count.node, count.value, count.time) == ("1001", 5, 1584057600)


def test_a_row_of_small_numbers_is_no_header(tmp_path):
    edges = events(saved(tmp_path, "5 6\n1 2\n"), columns={"source": "2", "target": "1"})
    assert [(edge.source, edge.target) for edge in edges] == [("6", "5"), ("2", "1")]


def test_a_hashtag_is_no_comment(tmp_path):
    assert events(saved(tmp_path, "source,target\n#flu,#cold\n"))[0].source == "#flu"


def test_an_edges_other_columns_go_with_it(tmp_path, caplog):
    text = "source,target,type,key,amount,memo,fee\na,b,PAYS,7,12.5,007,3%\nb,c,,,NA,true,1\n"
    first, second = events(saved(tmp_path, text))
    assert (first.type, first.key) == ("PAYS", "7")
    assert first.attrs == {"amount": 12.5, "memo": "007", "fee": "3%"}
    assert (second.type, second.key, second.attrs) == (None, None, {"memo": 1, "fee": 1})
    assert "line 2: `fee` is '3%'" in caplog.text


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ('id,x,y\na,"13,302",0.5\n', 13302),
        ("id;x;y\na;13.302;0,5\n", 13302),
        ('id,x\na,"13,302"\nb,"1,000,000"\n', 13302),
        ("id,x\na,13.302\nb,7\n", 13.302),
    ],
)
def test_a_mark_is_between_thousands_where_the_table_shows_it(tmp_path, text, number):
    assert events(saved(tmp_path, text))[0].attrs["x"] == number


def test_a_count_among_whole_ones_is_whole(tmp_path):
    assert events(saved(tmp_path, 'node,count\na,"1,024"\nb,990\n'))[0].value == 1024


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("g.gal", "0 2 toy ID\n1 1\n2\n", "a GAL file"),
        ("g.txt", "*Vertices 2\n*Edges\n1 2\n", "a Pajek network"),
        ("g.txt", "digraph g {\n1 -> 2\n}", "Graphviz"),
        ("g.txt", "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 1\n", "no suffix"),
        ("out.g", "% bip unweighted\n1 1\n1 2\n", "bipartite"),
        ("g.txt", "0 1 0\n1 0 1\n0 1 0\n", "an adjacency matrix"),
        ("g.csv", ",a,b,c\na,0,2,0\nb,2,0,1\nc,0,1,0\n", "an adjacency matrix"),
        ("g.csv", "<!DOCTYPE html>\n<title>Not found", "HTML"),
        ("g.csv", "PK\3\4\0\0", "binary data"),
        ("g.json", '{"nodes": [], "links": []}', "JSON"),
        ("g.mtx", "%%MatrixMarket matrix coordinate real general\n2 3 1\n1 3 1\n", "2 by 3"),
    ],
)
def test_a_format_that_is_not_read_is_named_and_no_option_is_advised(tmp_path, name, text, kind):
    with pytest.raises(InputError, match=kind) as error:
        read_table(saved(tmp_path, text, name), EDGES)
    assert "--column" not in str(error.value)


def test_a_long_table_comes_in_batches_by_time(tmp_path):
    size = 70_000
    rows = "".join(f"n{i},n{i // 2},{2e9 / 2 - i},k{i}\n" for i in range(size))
    edges = events(saved(tmp_path, f"source,target,time,key\n{rows}"))
    assert [(e.source, e.target, e.key) for e in edges] == [
        (f"n{i}", f"n{i // 2}", f"k{i}") for i in reversed(range(size))
    ]


@pytest.mark.slow
def test_reading_a_file_does_not_load_pandas(tmp_path):
    paths = [
        saved(tmp_path, "source,target,time,x,y\na,b,2020-03-13,1.5,red\n\nb,c,2020-03-14,,\n"),
        saved(tmp_path, "date,node,count\n13.03.2020,a,<5\n13.03.2020,b,2\n", "c.csv"),
    ]
    code = "import sys, tests.support.inputs.tables as t; [*map(t.events, sys.argv[1:])]; "
    code += "sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, *paths], cwd=ROOT, check=True)
