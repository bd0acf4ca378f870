"""Lists that change under a running rule."""

import time

import pytest

from graphvigil.files.tables.lists import read_list
from graphvigil.scoring.patterns.lists import WatchList
from graphvigil.scoring.rules import matcher
from graphvigil.stream.config import Settings
from graphvigil.stream.service import lists
from graphvigil.stream.state import encoding
from tests.support.durable import Durable
from tests.support.running import eventually, in_process, write_lines

START = 900_000_000
RULE = {"alert": "any-match", "within": "1h", "every": 1}


def config(where, given, **rule):
    options = RULE | {"template": f"(a)-[p]->(b) where {where} in list('mules')"} | rule
    return {"grace": 1, "lists": given, "detectors": [{"name": "r", "subgraph": options}]}


def payment(source, target, at):
    ends = {"source": source, "target": target}
    return {"op": "edge", **ends, "time": START + at, "attrs": {"to": target}}


def heartbeat(at):
    return {"op": "heartbeat", "time": START + at}


def told(alerts):
    return sorted((a.status, *a.nodes) for a in alerts if a.kind == "subgraph")


def relist(durable, *mules):
    assert durable.driver.settle(["r"])
    durable.driver.configure(
        durable.engine.settings.with_lists({"mules": WatchList.of(mules)}), None
    )


@pytest.mark.parametrize("restart", ["never", "journal", "checkpoint"])
@pytest.mark.parametrize("where", ["b.id", "b.owner", "p.to"])
def test_the_window_is_judged_by_the_new_list(tmp_path, where, restart):
    grouped = {"group_by": "a", "having": "count >= 2"}
    settings = Settings(**config(where, {"mules": ["m", "s"], "other": ["x"]}, **grouped))
    owners = [{"op": "node", "id": n, "time": START, "attrs": {"owner": n}} for n in "mns"]
    early = [
        payment(a, b, at) for at, (a, b) in enumerate(["am", "am", "bn", "bn", "cn", "ds", "ds"])
    ]
    with Durable(tmp_path, settings) as durable:

        def stored():
            durable.feed([])
            durable.settle()
            alerts = durable.checkpoint() if restart == "checkpoint" else durable.commit()
            if restart != "never":
                durable.restart()
                assert durable.recovered.faithful
            return told(alerts)

        durable.feed([*owners, *early, heartbeat(20)])
        assert stored() == [("firing", "a", "m"), ("firing", "d", "s")]
        relist(durable, "n", "s")
        assert stored() == [("firing", "b", "n"), ("resolved", "a", "m")]
        durable.feed([payment("c", "n", 30), payment("a", "m", 31), heartbeat(40)], 100)
        assert stored() == [("firing", "c", "n")]


def test_a_rule_that_is_behind_when_its_list_changes_misses_nothing(tmp_path, monkeypatch):
    with Durable(tmp_path, Settings(**config("b.id", {"mules": ["m"]}, within=5))) as durable:
        durable.feed([payment("x", "y", 0), heartbeat(5)])
        monkeypatch.setattr(durable.engine.detectors["r"], "next_job", lambda: None)
        durable.feed([payment("a", "m", 10), payment("x", "y", 100), heartbeat(200)], 10)
        relist(durable, "m", "n")
        durable.feed([heartbeat(300)], 20)
        durable.settle()
        assert told(durable.commit()) == [("firing", "a", "m"), ("resolved", "a", "m")]


def test_nor_does_one_that_has_read_more_than_it_has_matched(tmp_path, monkeypatch):
    with Durable(tmp_path, Settings(**config("b.id", {"mules": ["m"]}, within=5))) as durable:
        rule, turns = durable.engine.detectors["r"], iter([True])
        next_job = rule.next_job
        monkeypatch.setattr(matcher, "_CHUNK", 2)
        monkeypatch.setattr(rule, "next_job", lambda: None)
        durable.feed([*(payment(f"a{n}", "m", 100 * n) for n in range(6)), heartbeat(900)])
        monkeypatch.setattr(rule, "next_job", lambda: next(turns, None) and next_job())
        durable.feed([])
        first = told(durable.commit())
        assert 0 < len(first) < 6
        relist(durable, "m", "n")
        durable.feed([heartbeat(1000)], 20)
        durable.settle()
        wanted = [(status, f"a{n}", "m") for status in ("firing", "resolved") for n in range(6)]
        assert sorted(first + told(durable.commit())) == wanted


def test_a_wait_outlasts_a_change_of_the_list_in_its_absent_template(tmp_path):
    absent = {"template": "(b)-->(c) where c.id in list('mules')", "within": 100}
    rule = {"template": "(a)-->(b) where a.id = 'a'", "within": 1, "not_followed_by": absent}
    with Durable(tmp_path, Settings(**config("", {"mules": ["m"]}, **rule))) as durable:
        pairs = enumerate(["ax", "ay", "xm", "yn"])
        durable.feed([*(payment(a, b, at) for at, (a, b) in pairs), heartbeat(50)])
        durable.settle()
        relist(durable, "n")
        durable.feed([heartbeat(60), heartbeat(200)], 10)
        durable.settle()
        assert [t for t in told(durable.commit()) if t[0] == "firing"] == [("firing", "a", "x")]


def test_an_outlier_detector_matches_by_the_new_list(tmp_path):
    settings = config("b.id", {"mules": ["0"]}, alert="outliers", within=None)
    settings["detectors"][0]["subgraph"]["template"] = "a-b where b.id in list('mules')"
    nodes = [{"op": "node", "id": str(n), "time": START, "attrs": {"v": n / 9}} for n in range(9)]
    with Durable(tmp_path, Settings(**settings)) as durable:
        durable.feed([*nodes, *(payment(str(n), str(n + 1), 1) for n in range(8)), heartbeat(5)])
        durable.settle()
        assert durable.engine.detectors["r"].matches == 1
        relist(durable, "3", "6")
        durable.feed([heartbeat(10)], 100)
        durable.settle()
        assert durable.engine.detectors["r"].matches == 4


def test_a_long_list_is_stored_once(tmp_path):
    long = {"mules": ["m"], "long": list(map(str, range(20_000)))}
    with Durable(tmp_path, Settings(**config("b.id", long))) as durable:
        parts = "SELECT part FROM checkpoint WHERE length(data) >= 160000 ORDER BY part"
        before = durable.store.rows(parts)
        relist(durable, "n")
        assert len(encoding.encode(durable.driver.pending.steps)) < 2000
        durable.checkpoint()
        assert before == durable.store.rows(parts) != []


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(lists, "LOOK_EVERY", 0.02)


@pytest.mark.parametrize(
    ("text", "entries", "problem"),
    [
        ("b\nc\n", "bc", None),
        ("a\nb\nc", "abc", None),
        ("\n", "", None),
        ("a\nc", "ab", "ends in the middle of a line"),
        ("", "ab", "is empty"),
        ("10.0.0.0/99\n", "ab", "not a network"),
        (None, "ab", "No such file"),
    ],
)
def test_only_a_whole_file_replaces_a_list(tmp_path, hasty, text, entries, problem):
    (path := tmp_path / "mules.txt").write_text("a\nb\n")
    files = lists.ListFiles(read_list)
    settings = files.opened(Settings(**config("b.id", {"mules": path})), {})
    files.follow()
    path.unlink() if text is None else path.write_text(text)
    eventually(lambda: files.changes(settings) or files.trouble)
    assert (files.changes(settings) or settings).listed["mules"] == WatchList.of(entries)
    assert problem in files.trouble if problem else not files.trouble
    files.close()


@pytest.mark.slow
def test_the_service_follows_a_file_and_outlives_its_loss(tmp_path, hasty):
    (path := tmp_path / "mules.csv").write_text("id\nm\n")
    now, events = time.time() - START - 60, tmp_path / "events.jsonl"
    write_lines(events, [payment("a", "m", now), payment("b", "n", now)])
    settings = config("b.id", {"mules": "mules.csv"}) | {"sources": [{"file": events}]}

    def problems(alerts):
        return [a.status for a in alerts if a.evidence.get("problem") == "list"]

    with in_process(tmp_path, **settings) as (_, alerts):
        eventually(lambda: told(alerts) == [("firing", "a", "m")])
        path.write_text("id\nm\nn\n")
        eventually(lambda: told(alerts) == [("firing", "a", "m"), ("firing", "b", "n")])
        path.unlink()
        eventually(lambda: problems(alerts) == ["firing"])
    write_lines(events, [payment("c", "n", now + 1)])
    with in_process(tmp_path, **settings) as (_, alerts):
        eventually(lambda: told(alerts) == [("firing", "c", "n")])
        assert not alerts[1:]
        path.write_text("id\nn\n")
        eventually(lambda: ("resolved", "a", "m") in told(alerts))
        eventually(lambda: any(a.kind == "health" and a.status == "resolved" for a in alerts))
