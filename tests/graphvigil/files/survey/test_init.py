import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

from graphvigil.files.config import load_settings
from graphvigil.runtime.dates import parse_time
from graphvigil.stream.events.times import DAY
from tests.support.running import cli, write_lines


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("source,target,weight\na,b,1\nb,c,1\nc,d,1\n")


def settings():
    return load_settings(Path("graphvigil.yaml"))


def test_it_says_what_it_takes_each_file_and_sheet_for():
    Path("flagged.csv").write_text("id\na\n")
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"About": ["Our wards"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame({"node": [*"abcd"], "beds": range(4)}).to_excel(book, sheet_name="Wards")
    said = cli("init", "flagged.csv", "book.xlsx", "edges.csv").stderr
    assert settings().graph.nodes == Path("book.xlsx#Wards")
    assert "edges.csv: edges." in said
    assert "Passed over book.xlsx#Notes" in said
    assert "Passed over flagged.csv" in said


@pytest.mark.parametrize(
    "counts",
    [
        "ward,count\na,30\nb,1\nc,1\nd,1\n",
        "ward,value\na,3\nb,-1\nc,-1\nd,-1\n",
        "date,a,b\n2020-03-13,1,30\n2020-03-14,30,1\n",
    ],
)
def test_counts_too_short_to_learn_from_are_scanned_once(counts):
    Path("counts.csv").write_text(counts)
    suggested = shlex.split(cli("init", "edges.csv", "counts.csv", "--column=node=ward").stdout)
    result = json.loads(cli(*suggested[1:], "--format=json", "--replicates=0").stdout)
    assert result["clusters"][0]["nodes"] == ["a"]


@pytest.mark.parametrize("step", ["MS", "ME", "QS", "YS"])
def test_calendar_months_get_a_period_each(step):
    dates = pd.date_range("1960", "2020", freq=step).strftime("%Y-%m-%d")
    Path("counts.csv").write_text("date,node,count\n" + "".join(f"{d},a,1\n" for d in dates))
    cli("init", "edges.csv", "counts.csv")
    periods = settings().scans[0].periods
    numbers = [periods.holding(parse_time(date)) for date in dates]
    assert [number - numbers[0] for number in numbers] == list(range(len(dates)))
    assert periods.start(numbers[0]) == parse_time(dates[0][:8] + "01")


@pytest.mark.parametrize(
    ("first", "step", "options", "start"),
    [
        ("2010-12-05", "7D", [], "2010-12-05"),
        ("2010-12-06", "7D", [], "2010-12-06"),
        ("2010-12-08", "14D", [], "2010-12-08"),
        ("2010-12-05", "7D", ["--timezone=Asia/Tokyo"], "2010-12-05T00:00+09:00"),
        ("2010-12-11", "7D", ["--weeks=mmwr"], "2010-12-05"),
    ],
)
def test_weeks_start_on_the_weekday_of_their_counts(first, step, options, start):
    dates = pd.date_range(first, periods=60, freq=step).strftime("%Y-%m-%d")
    Path("counts.csv").write_text("date,node,count\n" + "".join(f"{d},a,1\n" for d in dates))
    cli("init", "edges.csv", "counts.csv", *options)
    periods = settings().scans[0].periods
    assert periods.start(periods.holding(parse_time(first))) == parse_time(start)


def test_a_map_that_is_stated_once_does_not_expire():
    edges = [{"op": "edge", "source": "a", "target": n, "time": 60 * i} for i, n in enumerate("bc")]
    counts = [{"op": "count", "node": "a", "time": 86400 * day} for day in range(90)]
    cli("init", write_lines(Path("events.jsonl"), edges + counts))
    assert settings().graph.edge_ttl is None


def test_a_mistyped_column_is_pointed_out():
    assert "no column `when`" in cli("init", "edges.csv", "--column=time=when").stderr


def flow_log(pairs):
    rows = (f"{a},{b},{1_600_000_000 + 600 * i}\n" for i, (a, b) in enumerate(pairs))
    Path("flows.csv").write_text("source,target,time\n" + "".join(rows))
    cli("init", "flows.csv")
    return settings()


def test_a_flow_log_gets_scans_of_volume_and_peers_in_each_direction():
    written = flow_log((f"pc{i % 5}", f"pc{i * i % 7}") for i in range(500))
    counted = {(scan.count, scan.at) for scan in written.scans}
    assert counted >= {(count, at) for count in ("edges", "peers") for at in ("source", "target")}
    assert sum(scan.alpha for scan in written.scans) == pytest.approx(0.01)
    assert len(written.scans) == len(written.detectors)
    assert not written.graph.derived


@pytest.mark.parametrize(("kind", "scored"), [("pc", True), ("server", False)])
def test_outliers_are_scored_only_with_attributes_and_triangles(kind, scored):
    flow_log((f"pc{i % 5}", f"{kind}{i * i % 7}") for i in range(500))
    Path("hosts.csv").write_text("id,load\n" + "".join(f"pc{i},{i / 7}\n" for i in range(7)))
    Path("graphvigil.yaml").unlink()
    cli("init", "flows.csv", "hosts.csv")
    assert (settings().detectors[-1].name == "odd-triangles") == scored


def test_two_days_do_not_share_a_period_when_the_clocks_change():
    days = pd.date_range("2020-02-01", periods=70, tz="Europe/London")
    rows = [(node, day.isoformat(), 100) for day in days for node in "abcd"]
    pd.DataFrame(rows, columns=["node", "date", "count"]).to_csv("counts.csv", index=False)
    cli("init", "edges.csv", "counts.csv")
    assert cli("replay", "graphvigil.yaml", "counts.csv").stdout == ""


@pytest.mark.parametrize(("delay", "horizon"), [(50, 30), (100, 125)])
def test_the_horizon_is_raised_only_for_cases_that_are_too_late_to_be_scanned(delay, horizon):
    onsets = pd.date_range("2020-01-01", periods=60)
    reports = onsets + pd.to_timedelta([3, 3, delay] * 20, "D")
    cases = {"case_id": range(60), "node": [*"abcd"] * 15, "onset": onsets, "reported": reports}
    pd.DataFrame(cases).to_csv("cases.csv", index=False)
    cli("init", "edges.csv", "cases.csv")
    assert load_settings(Path("graphvigil.yaml")).horizon == horizon * DAY
    assert "Set aside" not in cli("replay", "graphvigil.yaml", "cases.csv").stderr


def test_an_encoding_that_is_assumed_is_named_once():
    Path("places.csv").write_text("source,target\nŁódź,Gdańsk\n", encoding="cp1250")
    said = cli("init", "places.csv").stderr
    assert said.count("read as Windows-1252") == 1
    assert "Save it as UTF-8" in said
    Path("places.csv").write_text("source,target\nŁódź,Gdańsk\n", encoding="utf-16")
    assert "1252" not in cli("init", "places.csv", "-o", "other.yaml").stderr


def test_messages_tell_of_what_the_files_have_and_only_once():
    rows = "Datum;node;count;clerk\n2023-01-02;a;3;x\n2023-01-02;b;/;x\n2023-01-03;a;4;x\n"
    Path("counts.csv").write_text(rows + "\nSource: our own count\n")
    said = cli("init", "counts.csv", "edges.csv", "--missing=/").stderr
    assert "The first is on line 3, of the node 'b'" in said
    assert "no detector uses 'clerk'" in said
    assert said.count("passed over the note") == 1


def test_without_a_map_a_node_of_sums_is_not_said_to_be_off_it():
    Path("counts.csv").write_text("date,node,count\n2023-01-02,Total,3\n2023-01-02,a,3\n")
    assert "the node 'Total' looks like a sum" in cli("init", "counts.csv", code=2).stderr


def test_subtotals_among_edges_are_pointed_out():
    Path("paid.csv").write_text("source,target,amount\na,b,1\na,Summe,1\nc,b,2\nc,Summe,2\n")
    assert "give --where target!=Summe" in cli("init", "paid.csv").stderr
