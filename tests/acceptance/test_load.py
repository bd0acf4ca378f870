"""The weekly routine: `load` of each week's export, alone and beside a running service."""

import csv
import io
import signal

import numpy as np
import pandas as pd
import pytest

from graphvigil.commands.service import load as command
from graphvigil.stream.sources import loaded
from tests.support.running import cli, in_process, lines, write_config

MONDAYS = pd.date_range("2024-01-01", periods=48, freq="7D")


@pytest.fixture(autouse=True)
def keep_signals(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def settings(folder, **more):
    (folder / "edges.csv").write_text("source,target\na,b\nb,c\nc,d\nd,e\ne,f\n")
    (folder / "nodes.csv").write_text("id,name\na,Ash\nb,Birch\nc,Cedar\nd,Dock\ne,Elm\nf,Fir\n")
    scan = {"name": "flu", "scan": {"stream": "cases", "period": "1w"}}
    graph = {"nodes": folder / "nodes.csv", "edges": folder / "edges.csv"}
    return {"graph": graph, "detectors": [scan], **more}


def history():
    """Cases that are reported late, of which some are later moved. b and c rise in weeks 36-38."""
    random, rows = np.random.default_rng(0), []
    for day in range(44 * 7):
        for node in "abcdef":
            for _ in range(random.poisson(0.5 + 3 * (node in "bc" and 36 <= day // 7 <= 38))):
                onset = MONDAYS[0] + pd.Timedelta(days=day)
                known = onset + pd.Timedelta(days=int(random.geometric(0.3)) - 1)
                rows.append((f"k{len(rows)}", node, onset, known))
                if random.random() < 0.05:
                    rows.append((rows[-1][0], "f", onset, known + pd.Timedelta(days=9)))
    return pd.DataFrame(rows, columns=["case_id", "node", "onset", "reported"])


def export(folder, cases, monday):
    known = cases[cases["reported"] < monday].drop_duplicates("case_id", keep="last")
    known.to_csv(path := folder / f"{monday:%F}.csv", index=False)
    return path


def told(alerts):
    return [{key: alert[key] for key in alert.keys() - {"raised"}} for alert in alerts]


def test_weekly_loads_raise_the_alerts_of_one_replay(tmp_path):
    config, cases = write_config(tmp_path, **settings(tmp_path)), history()
    cases = cases[cases["reported"] < MONDAYS[44]]
    first = cases[cases["reported"] < MONDAYS[34]]  # A first export knows only what then stood.
    cases = cases.drop(first.index[first.duplicated("case_id", keep="last")])
    cases.to_csv(tmp_path / "all.csv", index=False)
    alerts = []
    for monday in MONDAYS[34:45]:
        alerts += lines(cli("load", config, export(tmp_path, cases, monday)).stdout)
    replayed = lines(cli("replay", config, tmp_path / "all.csv").stdout)
    closed = [alert for alert in replayed if alert["time"] <= f"{MONDAYS[43]:%F}T00:00:00Z"]
    assert told(alerts)[: len(closed)] == told(closed)
    assert told(alerts) == told(replayed)[: len(alerts)]
    assert any(alert["nodes"] == ["b", "c"] and alert["status"] == "firing" for alert in alerts)
    again = cli("load", config, export(tmp_path, cases, MONDAYS[44]))
    assert (again.stdout, "0 new rows, 0 revised, 0 withdrawn" in again.stderr) == ("", True)


def weekly_counts(folder, weeks, last=4):
    rows = [
        (n, f"{monday:%F}", 4 + (w + ord(n)) % 3)
        for w, monday in enumerate(MONDAYS[:weeks])
        for n in "abcdef"
    ]
    rows[-4] = (*rows[-4][:2], last)
    pd.DataFrame(rows, columns=["node", "date", "count"]).to_csv(folder / "c.csv", index=False)
    return folder / "c.csv"


def test_the_last_week_of_a_table_is_scanned_and_delivered_at_once(tmp_path, location):
    receiver = {"name": "file", "file": tmp_path / "alerts.jsonl"}
    given = settings(tmp_path, state=str(location), subscriptions=[receiver])
    config = write_config(tmp_path, **given)
    assert cli("load", config, weekly_counts(tmp_path, 30)).stdout == ""
    done = cli("load", config, weekly_counts(tmp_path, 31, last=40), "--format=csv")
    (row,) = csv.DictReader(io.StringIO(done.stdout))
    assert (row["status"], row["nodes"], row["names"]) == ("firing", "c", "Cedar")
    assert f"flu has scanned the periods before {MONDAYS[31]:%F}." in done.stderr
    assert [alert["incident"] for alert in lines(receiver["file"].read_text())] == [row["incident"]]


def test_a_running_service_applies_the_load(tmp_path, location):
    with in_process(tmp_path, **settings(tmp_path, state=str(location))) as (_, alerts):
        config = tmp_path / "graphvigil.yaml"
        assert cli("load", config, weekly_counts(tmp_path, 30)).stdout == ""
        (alert,) = lines(cli("load", config, weekly_counts(tmp_path, 31, last=40)).stdout)
    assert (alert["nodes"], alert["evidence"]["observed"]) == (["c"], 40)
    assert [one.id for one in alerts] == [alert["id"]]


def test_an_interrupted_load_goes_on_and_counts_nothing_twice(tmp_path, monkeypatch):
    config, counts = write_config(tmp_path, **settings(tmp_path)), weekly_counts(tmp_path, 31, 40)
    serve, push = command.serve, loaded.LoadedSource._push

    def halting(service, **how):
        def push_half(source, load, now):
            if source._next < 100:
                push(source, load, now)
            elif source._stored_offset(load):
                service.stop()

        patch.setattr(loaded.LoadedSource, "_push", push_half)
        serve(service, **how)

    with monkeypatch.context() as patch:
        patch.setattr(loaded, "_AT_A_TIME", 50)
        patch.setattr(command, "serve", halting)
        assert "unfinished" in cli("load", config, counts, code=1).stderr
    done = cli("load", config, counts)
    assert "Finishing an earlier load" in done.stderr
    assert told(lines(done.stdout)) == told(lines(cli("replay", config, counts).stdout)) != []


def daily_counts(folder, nodes, days, *more):
    rows = [
        (node, f"{day:%F}", 4 + (day.day + ord(node)) % 3)
        for day in pd.date_range(MONDAYS[0], periods=days)
        for node in nodes
    ]
    table = pd.DataFrame([*rows, *more], columns=["node", "date", "count"])
    table.to_csv(path := folder / "export.csv", index=False)
    return path


DAILY = [{"name": "flu", "scan": {"stream": "cases"}}]


def test_an_outbreak_is_found_after_an_export_with_a_mistyped_year(tmp_path):
    config = write_config(tmp_path, **settings(tmp_path, detectors=DAILY))
    slip, outbreak = ("a", "2025-01-30", 1), ("c", "2024-02-05", 60)
    assert cli("load", config, daily_counts(tmp_path, "abcdef", 30, slip)).stdout == ""
    (alert,) = lines(cli("load", config, daily_counts(tmp_path, "abcdef", 35, outbreak)).stdout)
    assert (alert["status"], alert["nodes"]) == ("firing", ["c"])


def test_a_region_whose_history_comes_later_is_learnt(tmp_path):
    config, alerts = write_config(tmp_path, **settings(tmp_path, detectors=DAILY)), []
    for nodes, days in (("abcd", 30), ("ef", 30), ("abcd", 37), ("ef", 37), ("abcdef", 40)):
        alerts += lines(cli("load", config, daily_counts(tmp_path, nodes, days)).stdout)
    assert [alert for alert in alerts if alert["kind"] != "health"] == []


def rule(folder, template, **options):
    subgraph = {"template": template, "alert": "any-match", "within": "1d", **options}
    return write_config(folder, detectors=[{"name": "r", "subgraph": subgraph}])


def files(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.csv").write_text(text.replace(" ", "\n") + "\n")
    return [folder / f"{name}.csv" for name in texts]


def fired(*arguments):
    return [a["nodes"] for a in lines(cli(*arguments).stdout) if a["status"] == "firing"]


def test_the_latest_node_table_holds_from_the_first_edge_on(tmp_path):
    config = rule(tmp_path, "(a)-->(b:mule) where b.approved is null")
    first = files(tmp_path, old="id,label,approved a,,no b,mule,yes c,mule, d,mule,")
    week = files(
        tmp_path,
        nodes="id,label,approved a,,no b,mule, c,, d,mule,yes",
        edges="source,target,time a,b,2024-03-04T01:00 a,c,2024-03-04T02:00 a,d,2024-03-04T03:00",
    )
    assert fired("load", config, *first) == []
    assert fired("load", config, *week) == fired("replay", config, *week) == [["a", "b"]]
    assert fired(
        "replay", rule(tmp_path, "(a)-->(b) where b.approved is null"), *first, week[1]
    ) == [*(["a", "c"], ["a", "d"])]


@pytest.mark.parametrize(("before", "after", "groups"), [(100, 900, 1), (900, 100, 0)])
def test_an_edge_that_is_corrected_to_an_earlier_time_is_replaced(tmp_path, before, after, groups):
    config = rule(tmp_path, "(a)-[p]->(b)", group_by=["a"], having="sum(p.amount) > 1000")
    head, later = "source,target,time,amount,key a,b,2024-03-04T", "a,c,2024-03-04T12:00,200,t2"
    assert fired("load", config, *files(tmp_path, e=f"{head}10:00,{before},t1")) == []
    assert fired("load", config, *files(tmp_path, e=f"{head}09:00,{before},t1")) == []
    assert (
        len(fired("load", config, *files(tmp_path, e=f"{head}08:00,{after},t1 {later}"))) == groups
    )


@pytest.mark.parametrize("how", ["replay", "load"])
@pytest.mark.parametrize(
    ("last", "unanswered"),
    [
        ("e,f,2024-03-08T04:00 g,h,2024-03-10T23:00", ["cd", "ef"]),
        ("e,f,2024-03-28T04:00 g,h,2024-04-20T04:00", ["cd", "ef"]),
        ("e,f,2024-03-08T04:00 g,h,2025-03-08T04:30", ["cd"]),
        ("e,f,2025-03-04T03:30", []),
    ],
)
def test_the_last_events_of_a_sparse_file_end_waits_unless_their_year_may_be_mistyped(
    tmp_path, how, last, unanswered
):
    config = rule(tmp_path, "(a)-->(b)", not_followed_by={"template": "(b)-->(a)", "within": "2h"})
    rows = "source,target,time a,b,2024-03-04T01:00 b,a,2024-03-04T02:00 c,d,2024-03-04T03:00"
    done = cli(how, config, *files(tmp_path, e=f"{rows} {last}"))
    told = ["".join(alert["nodes"]) for alert in lines(done.stdout) if alert["status"] == "firing"]
    assert told == ["ab"] * bool(unanswered) + unanswered  # b's answer is itself unanswered
    assert ("r has ended no wait after 2024-03-0" in done.stderr) == ("2025" in last)
