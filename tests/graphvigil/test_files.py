import gzip

import pytest

from graphvigil import InputError
from graphvigil.files.inputs import Inputs
from stream.events import Count, Edge, Node
from stream.settings.service import Settings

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
