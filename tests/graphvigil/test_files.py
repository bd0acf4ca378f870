import gzip
import json

import networkx as nx
import pandas as pd
import pytest

import graphvigil
from graphvigil import InputError
from graphvigil.files.inputs import Inputs
from stream.events import Count, Edge, Node
from stream.settings.service import Settings
from tests.support.running import cli

MARCH_13 = 1584057600.0

SETTINGS = Settings(detectors=[{"name": "d", "scan": {"stream": "cases"}}])


def read(folder, *texts, totals=False, suffix=".csv"):
    paths = [folder / f"{i}{suffix}" for i in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return [item.event for item in Inputs(paths, SETTINGS, totals=totals)]


@pytest.mark.parametrize(
    "text",
    [
        "time,node,count\n2020-03-13,01001,1.5\n",
        "\ufeffDate, Node ,CASES\r\n2020-03-13, 01001 ,1.5\r\n\r\n,,\r\n",
        "Weekly report\n\ntime;node;count;\n13.03.2020;01001;1,5;\n",
        'node\tcount\ttime\n"01001"\t15e-1\t3/13/2020\n',
        "time,node,count\n20200313,01001,1.5",
        'time,node,count\r"Mar 13, 2020",01001,1.5\r',
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (event,) = read(tmp_path, text)
    assert event == Count("01001", "cases", 1.5, time=MARCH_13, event_id=event.event_id)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("time,node,count\n43903,a,1\n", "look like a spreadsheet's days"),
        ("source,target,time\na,b,1969\n", "look like years"),
        ("id,team\na,red\nb,Red\n", "'Red' and 'red' are two categories"),
    ],
)
def test_a_likely_slip_is_pointed_out(tmp_path, caplog, text, doubt):
    read(tmp_path, text)
    assert doubt in caplog.text


def test_a_gzipped_file(tmp_path):
    text = gzip.compress(b'{"op": "edge", "source": "NA", "target": 7, "time": 1}')
    assert read(tmp_path, text, suffix=".jsonl.gz") == [Edge("NA", "7", time=1.0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("node;count\na;1.200\n", "line 2: .* decimals or thousands"),
        ("id,x\na,1\nTotal,1\n\n", "the last row looks like a sum"),
        ("a,b\nb,c\n", "line 1: found no header with `source` and `target`"),
        ("source,target\na,b\nc\n", "line 3: it has 1 cells"),
        ("source,target\na,\n", "line 2: `target` must have"),
        ('source,target\n"a,b\nc,d\ne",f\n', "swallows whole rows"),
        (
            "source,target,time\na,b,03/04/2020\n",
            "line 2: '03/04/2020' could be day first or month first",
        ),
        ("source,target,time\na,b,1\na,b,\n", "line 3: cannot read the time ''"),
        ("source,target,time\na,b,1584057600000\n", "line 2: .* milliseconds"),
        ('node,count\na,"1,234"\n', "line 2: `count` is '1,234'"),
        ("node,count\na,nan\n", "line 2: `count` is 'nan'"),
        ("node,infections\na,3\n", "needs a `count` column"),
        ("id,x,x\na,1,2\n", "two columns are named `x`"),
        ("id,x\na,1\na,2\n", "line 3: the id 'a' has another row"),
        ("id,x\na,1\nb,2\nc,3o\nd,4\ne,5\n", "line 4: `x` is '3o'"),
        ("id,x\na,45%\n", "line 2: `x` is '45%'"),
        ("id,x\nZ\xfcrich,1\n".encode("latin-1"), "not UTF-8"),
        ('{\n "op": "heartbeat"\n}', "line 1: .* no line holds a whole JSON event"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"0.csv.*{message}"):
        read(tmp_path, text)


def test_tables_are_sorted_and_merged_and_untimed_rows_come_first(tmp_path):
    events = read(tmp_path, "source,target,time\na,b,9\nb,c,5\n", "id,name,x,team\na,Ann,NA,red\n")
    assert events == [
        Node("a", None, {"team": "red"}, time=5.0),
        Edge("b", "c", time=5.0),
        Edge("a", "b", time=9.0),
    ]


def test_a_count_is_named_by_its_file_and_row(tmp_path):
    text = "time,node,count\n1,a,2\n1,a,2\n"
    first, again, other = (read(tmp_path, t, totals=True) for t in (text, text, text + "1,b,2\n"))
    assert first == again
    assert len({event.event_id for event in first + other}) == 5
    assert (first[0].total, first[0].value) == (2, None)


COUNTS = pd.DataFrame(
    {"time": ["2020-03-13", "2020-03-14"], "node": ["01001", "NA"], "count": [1.5, 2]}
)


def facts(*paths, **settings):
    events = [item.event for item in Inputs(paths, SETTINGS.model_copy(update=settings))]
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
