"""The API's notes, verdicts, search, courses and streams."""

import json
from contextlib import ExitStack

import pytest

from graphvigil.stream.alerts import Alert
from graphvigil.stream.events.times import DAY, format_time
from graphvigil.stream.state import outbox
from graphvigil.stream.state.triage import incidents
from tests.support.inputs.cases import OUTBREAK, PATH, count, noisy
from tests.support.inputs.events import LOOPS, triangle
from tests.support.running import cli, eventually, write_config, write_lines
from tests.support.web import opened, serving


def whole(api, **filters):
    return api.get(f"incidents/{opened(api, 1, **filters)[0]['incident']}")


def course_until(api, day):
    last = format_time(day * DAY)
    return eventually(
        lambda: (c := whole(api, kind="cluster")["course"])["periods"][-1] == last and c
    )


def test_nothing_that_was_said_is_lost(location, tmp_path):
    with serving(tmp_path, state=location, detectors=LOOPS) as api:
        api.post(triangle("t"))
        path = f"incidents/{whole(api)['incident']}"
        for body in ({"note": "first", "author": "a"}, {}, {"note": "first"}, {"note": "second"}):
            seen = api("PUT", f"{path}/acknowledgement", json=body)
        assert seen["note"] == "second"
        for _ in range(2):
            api("DELETE", f"{path}/acknowledgement", params={"author": "b"})
            api("PUT", f"{path}/verdict", json={"verdict": "real"})
        api("POST", f"{path}/notes", 201, json={"note": "third"})
        api("POST", f"{path}/notes", 422, json={"note": ""})
        api("POST", "incidents/none/notes", 404, json={"note": "lost"})
        api("PUT", f"{path}/verdict", 422, json={"verdict": "maybe"})
        opened(api, 1, verdict="real")
        assert api("DELETE", f"{path}/verdict")["verdict"] is None
    with serving(tmp_path, state=location, detectors=LOOPS) as api:
        notes = whole(api, verdict="none")["notes"][::-1]
    assert [(n["action"], n["author"], n["note"], n["verdict"]) for n in notes] == [
        ("acknowledged", "a", "first", None),
        ("note", "", "second", None),
        ("unacknowledged", "b", "", None),
        ("verdict", "", "", "real"),
        ("note", "", "third", None),
        ("verdict", "", "", None),
    ]


def test_a_verdict_keeps_an_incident_past_its_retention(location, tmp_path):
    with serving(tmp_path, state=location, detectors=LOOPS, retention="1s") as api:
        api.post(triangle("a") + triangle("b"))
        opened(api, 2)
        path = f"incidents/{whole(api, node='a0')['incident']}"
        api("PUT", f"{path}/verdict", json={"verdict": "expected"})
        api.post(triangle("a", "remove_edge") + triangle("b", "remove_edge"))
        eventually(lambda: [i["status"] for i in api.get("incidents")["incidents"]] == ["resolved"])
        assert len(api.get(path)["history"]) == 2
        (detector,) = api.get("detectors")["detectors"]
        assert detector["verdicts"] == {"real": 0, "false_alarm": 0, "expected": 1}
        api.post([{"op": "remove_node", "id": node} for node in ("a0", "b0")])
        assert api.get("nodes", q="0")["nodes"] == [{"id": "a0", "name": None, "present": False}]


def test_a_node_has_the_incidents_that_only_blame_it(tmp_path):
    time = format_time(0)
    evidence = {"opened": time, "blamed": "culprit"}
    alert = Alert("1", "i", "firing", "loops", "subgraph", time, ["a"], 1, "Odd.", evidence)
    alert.episode = "e"
    with serving(tmp_path, detectors=LOOPS) as api:
        with api.service._store.transaction() as db:
            incidents.note(db, [incidents.NumberedAlert(1, alert, alert.nodes)])
        assert api.get("incidents", node="culprit")["firing"] == 1
        assert api.get("incidents", node="culp")["firing"] == 0


def test_a_search_gives_the_closest_first(tmp_path):
    nodes = {"a-web": None, "web-2": None, "Web": None, "n1": "WEB", "n2": "Cobweb", "db": "Data"}
    with serving(tmp_path, detectors=LOOPS) as api:
        api.post([{"op": "node", "id": node, "name": name} for node, name in nodes.items()])
        found = api.get("nodes", q=" web\t", limit=4)
        assert [node["id"] for node in found["nodes"]] == ["Web", "n1", "web-2", "a-web"]
        assert found["count"] == 5
        assert api.get("nodes", q="%")["count"] == 0
        api.get("neighbours", 404, id="web")


def test_a_course_has_the_counts_as_sent_through_a_restart_and_a_late_count(location, tmp_path):
    events = noisy(range(56), range(40, 46))
    late = count("c", 33 * DAY, value=3)
    passing = [count(n, 0, value=0) for n in range(30)]  # so that the others' places will change
    with serving(tmp_path, state=location, detectors=OUTBREAK, horizon="30d") as api:
        api.post(PATH + passing + events[: 8 * 38])
    with serving(tmp_path, state=location, detectors=OUTBREAK, horizon="30d") as api:
        api.post(events[8 * 38 : 8 * 45])
        assert course_until(api, 43)["raised"][-5:] == [False, True, True, True, True]
        api.post([late, *events[8 * 45 :]])
        course = whole(api, kind="cluster", open=False)["course"]
    sent = dict.fromkeys(course["periods"], 0)
    for event in (*events, late):
        if event["node"] in "cd" and (start := format_time(event["time"] // DAY * DAY)) in sent:
            sent[start] += event["value"]
    assert course["observed"] == list(sent.values())
    assert course["periods"].index(format_time(40 * DAY)) >= 28
    assert course["total_observed"] == sum(sent[format_time(day * DAY)] for day in range(40, 46))
    assert course["total_expected"] == pytest.approx(6 * 20, rel=0.2)


def test_the_real_incidents_are_the_known_events_of_a_backtest(location, tmp_path):
    events = PATH + noisy(range(60), [30, 50])
    rarely = [{"name": "out/break", "scan": {"stream": "cases", "recurrence": "1000d"}}]
    with serving(tmp_path, state=location, detectors=rarely) as api:
        api.post(events)
        for incident, verdict in zip(opened(api, 2, open=False), ["real", "expected"], strict=True):
            api("PUT", f"incidents/{incident['incident']}/verdict", json={"verdict": verdict})
        (labels := tmp_path / "labels.csv").write_bytes(
            api("GET", "labels", stream=True, params={"detector": "out/break"}).content
        )
    files = write_config(tmp_path, detectors=rarely), write_lines(tmp_path / "e.jsonl", events)
    printed = cli("backtest", *files, "--labels", labels, "--trials=1", "--format=json").stdout
    known = json.loads(printed)["results"][-1]["labels"]
    assert (known["events"], known["found"], known["unmatched_incidents"]) == (1, 1, 1)
    assert known["delay_seconds"] == DAY


def test_idle_streams_do_not_each_read_the_state(tmp_path, monkeypatch):
    reads, looks = [], []
    for name, calls in ("following", reads), ("last_number", looks):
        real = getattr(outbox, name)
        monkeypatch.setattr(outbox, name, lambda *a, r=real, c=calls: (c.append(1), r(*a))[1])
    with serving(tmp_path, detectors=LOOPS) as api, ExitStack() as stack:
        streams = [stack.enter_context(api("GET", "alerts/stream", stream=True)) for _ in range(8)]
        since = len(looks)
        eventually(lambda: len(looks) > since + 6)
        assert len(reads) <= 2 * len(streams)
        api.post(triangle("t"))
        for stream in streams:
            assert any(line.startswith(b"data: ") for line in stream.iter_lines(chunk_size=None))
