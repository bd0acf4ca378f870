import gzip
import re

import pytest

from graphvigil import InputError
from graphvigil.files.config import load_settings
from graphvigil.stream.config import Settings
from graphvigil.stream.events.schema import Count, Edge, Node
from tests.support.inputs.tables import MARCH_13, SETTINGS, merged
from tests.support.running import cli


def read(folder, *texts, totals=False, suffix=".csv"):
    paths = [folder / f"{i}{suffix}" for i in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return merged(paths, SETTINGS, totals)


@pytest.mark.parametrize(
    "text",
    [
        "time,node,count\n2020-03-13,01001,1.5\n",
        "\ufeffDate, Node ,CASES\r\n2020-03-13, 01001 ,1.5\r\n\r\n,,\r\n",
        "Weekly report\n\ntime;node;count;\n13.03.2020;01001;1,5;\n",
        'node\tcount\ttime\n"01001"\t15e-1\t3/13/2020\n',
        "time,node,count\n20200313,01001,1.5",
        'time,node,count\r"Mar 13, 2020",01001,1.5\r',
        "date\tnode id\tcases\n2020.03.13\t01001\t1,5\n",
        'ID,R-17\n\n"Node\nID",Cases, "Date"\n01001,"1,5","Friday, March 13, 2020"\n',
        "# time,node,count,baseline\n13 Mar 2020,01001,1.5,NA\n\nSource: the ministry\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (event,) = read(tmp_path, text)
    assert event == Count("01001", "cases", 1.5, time=MARCH_13, event_id=event.event_id)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("source,target\n7,8.0\n8,9.0\n", "the ids '8' and '8.0' are read as two nodes"),
        ("node,count\nBonn,1\nBONN,2\n", "the ids 'Bonn' and 'BONN' are read as two nodes"),
        ('{"op": "edge", "source": "K\xf6ln", "target": "KÖLN"}', "are read as two nodes"),
        ("id,team\na,red\nb,Red\n", "'Red' and 'red' are two categories"),
        ("id,x\na,1\n\nAs of March,\n", "passed over the note 'As of March' on line 4"),
    ],
)
def test_a_likely_slip_is_pointed_out(tmp_path, caplog, text, doubt):
    read(tmp_path, text)
    assert doubt in caplog.text


def test_seconds_that_only_resemble_days_are_read_with_their_unit(tmp_path):
    (path := tmp_path / "c.csv").write_text("time,node,count\n36000,a,1\n36060,a,2\n")
    settings = Settings(detectors=[{"name": "d", "scan": {"stream": "cases"}}], time_unit="s")
    assert [event.time for event in merged([path], settings)] == [36000, 36060]


def test_a_gzipped_file(tmp_path):
    text = gzip.compress(b'{"op": "edge", "source": "NA", "target": 7, "time": 1}')
    assert read(tmp_path, text, suffix=".jsonl.gz") == [Edge("NA", "7", time=1.0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("node;count\na;1.200\n", "line 2: .* decimals or thousands"),
        ("id,x\na,1\nTotal,1\n\n", "the last row looks like a sum"),
        ("payer,payee\nb,c\n", "line 1: found no header with `source` and `target`"),
        ("source,target\na,b\nc\n", "line 3: it has 1 cells"),
        ("source,target\na,\n", "line 2: `target` is empty"),
        ('source,target\n"a,b\nc,d\ne",f\n', "swallows whole rows"),
        (
            "source,target,time\na,b,03/04/2020\n",
            "line 2: '03/04/2020' could be day first or month first",
        ),
        ("source,target,time\na,b,1\na,b,\n", "line 3: cannot read the time ''"),
        ("source,target,time\na,b,1584057600000\n", "line 2: .* milliseconds"),
        ('node,count\na,"1,234"\n', "line 2: `count` is '1,234'"),
        ("node,count\na,few\n", "line 2: `count` is 'few'"),
        ("node,infections\na,3\n", "needs a `count` column"),
        ("id\tx\ty\na\t0,5\t9.171\n", "line 2: `y` is '9.171'.* decimals or thousands"),
        ('node,count,wards\na,"2,366","1,2"\n', "line 2: `count` is '2,366'"),
        ("id,x\na,1\nb,#DIV/0!\n", "line 3: `x` is '#DIV/0!'"),
        ("date,node,count\n2020-03-13,a,1\n,Total,1\n", "line 3: the last row looks like a sum"),
        ("source,target\n1.23457E+11,b\n", "line 2: .* was rounded as a number"),
        ("date,county,ill\n2020-03-13,1001,3\n2020-03-13,1003,4\n", "line 3: .* comes twice"),
        ("node,2020-03-13,2020-03-14,2020-03-32\na,1,2,3\n", "cannot read the time '2020-03-32'"),
        ("date,time,node,count\n2020-03-13,14,a,1\n", "could be an hour or Unix seconds"),
        ("time,node,count\n2020-12-03,a,1\n13/03/2020,a,1\n", "line 3: .* spelled unlike"),
        ("date,node,count\n43903,a,1\n43904,a,2\n", "a spreadsheet's days"),
        ("time,a,b\n2019,1,2\n2020,3,4\n", "look like years;"),
        ("time,node,count\n202052,a,1\n202101,a,2\n", "years and weeks"),
        (",x\na,1\n", "an index without a name"),
        ("id,x,x\na,1,2\n", "two columns are named `x`"),
        ("id,x\na,1\na,2\n", "line 3: the id 'a' has another row"),
        ("id,x\na,1\nb,2\nc,3o\nd,4\ne,5\n", "line 4: `x` is '3o'"),
        ("id,x\na,45%\n", "line 2: `x` is '45%'"),
        (b"id,x\nZ\x81rich,1\n", "not text in UTF-8, UTF-16 or Windows-1252"),
        ('{\n "op": "heartbeat"\n', "line 1: .* no line holds a whole JSON event"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"0.csv.*{message}"):
        read(tmp_path, text)


def test_tables_are_sorted_and_merged_and_untimed_rows_come_first(tmp_path):
    events = read(tmp_path, "source,target,time\na,b,9\nb,c,5\n", "id,name,x,team\na,Ann,NA,red\n")
    assert events == [
        Node("a", attrs={"team": "red"}, name="Ann", time=5.0),
        Edge("b", "c", time=5.0),
        Edge("a", "b", time=9.0),
    ]


def test_a_count_is_named_by_its_file_and_row(tmp_path):
    text = "time,node,count\n1,a,2\n1,a,2\n"
    first, again, other = (read(tmp_path, t, totals=True) for t in (text, text, text + "1,b,2\n"))
    assert first == again
    assert len({event.event_id for event in first + other}) == 5
    assert (first[0].total, first[0].value) == (2, None)


@pytest.mark.parametrize(
    ("times", "hours"),
    [
        (["13/03/2020", "13/03/2020 14:30"], [0, 14.5]),
        (["3/13/2020 12:30:00 AM", "3/13/2020 2:30 pm"], [0.5, 14.5]),
        (["13/Mar/2020:15:30:00 +0100"], [14.5]),
        (["Fri, 13 Mar 2020 14:30:00 GMT"], [14.5]),
        (["2020-03-13 9:00:00.0"], [9]),
        (["2020-03"], [-12 * 24]),
    ],
)
def test_times_as_people_spell_them(tmp_path, times, hours):
    events = read(tmp_path, "source,target,time\n" + "".join(f'a,b,"{t}"\n' for t in times))
    assert [(event.time - MARCH_13) / 3600 for event in events] == hours


def test_a_date_and_a_time_of_day_are_read_together(tmp_path):
    (event,) = read(tmp_path, "Date,Time,From,To,Source\n13.03.2020,14:30,a,b,survey\n")
    assert event == Edge("a", "b", {"Source": "survey"}, time=MARCH_13 + 14.5 * 3600)


@pytest.mark.parametrize(
    ("delimiter", "texts", "values"),
    [
        ("\t", ["1,5", "1,234"], [1.5, 1.234]),
        (";", ["0.5", "1.234"], [0.5, 1.234]),
        (";", ["1,234", "1.234,5", "1.234.567"], [1.234, 1234.5, 1234567]),
        (",", ["1.234", "1,234.5", "9\xa0171", "\N{MINUS SIGN}2"], [1.234, 1234.5, 9171, -2]),
        (",", ["10.100.200.123"], ["10.100.200.123"]),
    ],
)
def test_numbers_as_people_spell_them(tmp_path, delimiter, texts, values):
    rows = "".join(f'{i}{delimiter}"{text}"\n' for i, text in enumerate(texts))
    assert [node.attrs["x"] for node in read(tmp_path, f"id{delimiter}x\n{rows}")] == values


def test_wide_counts_of_several_streams(tmp_path):
    events = read(tmp_path, "time,stream,a,b\n1,flu,2,\n1,cases,,3\n")
    assert [(e.stream, e.node, e.value) for e in events] == [("flu", "a", 2), ("cases", "b", 3)]


@pytest.mark.parametrize(
    "arguments",
    [
        "replay c.yaml counts.csv",
        "replay c.yaml counts.jsonl",
        "replay bare.yaml edges.csv counts.csv",
        "check history.yaml",
        "init edges.csv counts.csv",
        "scan --edges edges.csv --counts counts.csv --nodes nodes.csv --replicates 0",
        "score --edges edges.csv --nodes nodes.csv --template triangle",
    ],
)
def test_ids_that_lost_their_zeros_are_pointed_out(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bare = "detectors: [{name: d, scan: {stream: cases}}]\n"
    for name, text in {
        "edges.csv": "source,target\n01001,b\n",
        "nodes.csv": "id,x\n1001,1\nb,2\n",
        "counts.csv": "time,node,count\n2020-03-13,1001,3\n",
        "counts.jsonl": '{"op": "count", "node": 1001, "time": 1}\n',
        "bare.yaml": bare,
        "c.yaml": bare + "graph: {edges: edges.csv}",
        "history.yaml": bare + "graph: {edges: edges.csv}\nhistory: counts.csv",
    }.items():
        (tmp_path / name).write_text(text)
    assert re.search("'0?1001'; is it '0?1001'", cli(*arguments.split()).stderr)


def test_an_id_in_the_configuration_keeps_its_zeros(tmp_path):
    (path := tmp_path / "c.yaml").write_text(
        "detectors: [{name: d, scan: {stream: 007, window: 07}}]\n"
        "subscriptions: [{name: s, file: out, nodes: [01001, 12]}]"
    )
    settings = load_settings(path)
    assert (settings.streams, settings.scans[0].window) == (["007"], 7)
    assert settings.subscriptions[0].nodes == ["01001", "12"]


@pytest.mark.parametrize("text", ["grace: 1\nhttp:\xa0none\nstate: s", "graph:\n\tedge_ttl: 1"])
def test_a_false_space_in_the_configuration_is_named(tmp_path, text):
    (path := tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match="line 2: it has a tab or a no-break space"):
        load_settings(path)
