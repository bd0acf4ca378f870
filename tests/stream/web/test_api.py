import json
import sqlite3
import time
from contextlib import closing
from itertools import islice

import pytest

from graphvigil.stream.events.times import DAY
from graphvigil.stream.sources.partitions import merge
from graphvigil.stream.state import inbox
from graphvigil.stream.state.store import open_store
from graphvigil.stream.web import requests
from tests.support.inputs.cases import OUTBREAK, PATH, noisy
from tests.support.inputs.events import LOOPS, triangle
from tests.support.running import Running, eventually, write_lines
from tests.support.web import Api, opened, serving

PAIR = [{"op": "edge", "source": "a", "target": target} for target in (7, "é/")]


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(PAIR, ensure_ascii=False),
        "\r\n\n".join(map(json.dumps, PAIR)),
        "\ufeff" + "\n".join(json.dumps(event, indent=2) for event in PAIR),
    ],
    ids=["array", "lines", "indented"],
)
def test_what_was_posted_can_be_read_at_once(tmp_path, body):
    with serving(tmp_path, detectors=LOOPS) as api:
        receipt = api("POST", "events", data=body.encode())
        assert receipt == {"stored": 2, "applied": True, "rejected": []}
        api.post(
            {
                "op": "node",
                "id": "a",
                "name": "Ada",
                "label": "host",
                "attrs": {"team": "red", "load": 2},
            }
        )
        node = api.get("node", id="a")
        assert (node["label"], node["attrs"]) == ("host", {"team": "red", "load": 2})
        assert node["name"] == "Ada"
        assert sorted(node["neighbourhood"]["edges"]) == [["a", "7"], ["a", "é/"]]
        assert len(api.get("node", id="é/", hops=2)["neighbourhood"]["nodes"]) == 3
        api.post({"op": "remove_node", "id": "a"})
        api.get("node", 404, id="a")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'[{"op": "node", "id": "a"}, {"op": "edge"}]', 422, "event 2: "),
        (b'{"op": "node", "id": "a"}\n{"op": ', 422, "not JSON"),
        (b'{"op": "node", "id": "a", "time": 1700000000000}', 422, "milliseconds"),
        (b'{"op": "node", "id": "\xff"}', 422, "UTF-8"),
        (b"[" * 100_000, 422, "not JSON"),
        (b" ", 422, "no event"),
        (b'{"op": "node", "id": "a"}\n' * 50_001, 413, "50,000 events"),
        (b" " * 10_000_001, 413, "10,000,000 bytes"),
        ((b" " * 1_000_001 for _ in range(10)), 413, "Large"),
    ],
    ids=range(9),
)
def test_a_bad_request_takes_nothing(tmp_path, body, status, cause):
    with serving(tmp_path, detectors=LOOPS) as api:
        assert cause in api("POST", "events", status, data=body)["detail"]
        api.post({"op": "heartbeat"})
        api.get("node", 404, id="a")


def test_an_event_that_cannot_be_applied_is_named_and_kept(location, tmp_path):
    old = {"op": "edge", "source": "a", "target": "b", "time": 0}
    excess = old | {"target": "c"}
    with serving(tmp_path, state=location, detectors=LOOPS, graph={"max_edges": 1}) as api:
        api.post(old | {"time": 99 * DAY})
        (refusal,) = api.post([old, excess])["rejected"]
        assert refusal["event"] == 2
        assert "max_edges" in refusal["reason"]
        page = api.get("rejected")
        assert [json.loads(entry["event"]) for entry in page["rejected"]] == [excess]
        assert api.get("rejected", after=page["last"])["rejected"] == []


@pytest.mark.slow
def test_acknowledged_events_outlive_a_kill_and_count_once(tmp_path):
    count = {"op": "count", "node": "a", "time": 0}
    running = Running(tmp_path, {"detectors": OUTBREAK})
    try:
        eventually(lambda: running.get("readyz")[0] == 200)
        api = Api(f"http://{running.address}")
        api.post([count] * 5)
        assert api.session.post(f"{api.url}/api/v1/events?wait=0", json=[count] * 40_000).ok
    finally:
        running.process.kill()
        running.process.wait()
    with serving(tmp_path, detectors=OUTBREAK) as api:
        eventually(
            lambda: api.session.post(f"{api.url}/api/v1/events", json=count).json()["applied"]
        )
        assert api.get("node", id="a")["counts"][0]["unclosed"] == {"1970-01-01T00:00:00Z": 40_006}
    with closing(sqlite3.connect(tmp_path / "state/state.db")) as db:
        assert not db.execute("SELECT * FROM inbox").fetchall()


def test_posted_events_merge_with_a_source(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", triangle("t")[:2])
    with serving(tmp_path, detectors=LOOPS, sources=[{"file": file}]) as api:
        assert api.post(triangle("t")[2:])["applied"]
        write_lines(file, triangle("u"))
        assert {i["nodes"][0] for i in opened(api, 2)} == {"t0", "u0"}


def test_an_untimed_post_does_not_make_a_feed_from_the_past_late(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "PATIENCE", 0.0)
    first, rest = (noisy(d, [29]) for d in (range(10), range(10, 32)))
    file = write_lines(tmp_path / "events.jsonl", PATH + first)
    with serving(tmp_path, detectors=OUTBREAK, sources=[{"file": file}]) as api:
        eventually(lambda: api.get("detectors")["detectors"][0]["warm_up"]["done"])
        assert api.post([PAIR[0], {"op": "count", "node": "a"}])["applied"]
        posted_at, partitions = time.time(), api.service._loop.driver.partitions
        eventually(lambda: all(partition.drained_at > posted_at for partition in partitions))
        assert api.get("node", id="7")["degree"] == 1
        write_lines(file, rest)
        assert opened(api, 1)[0]["nodes"] == ["c", "d"]
        assert not api.get("rejected")["rejected"]


def test_untimed_posts_alone_close_periods(tmp_path):
    file = write_lines(tmp_path / "events.jsonl", [PAIR[0]])
    quick = [{"name": "d", "scan": {"stream": "cases", "period": "1s", "grace": 0}}]
    for _ in range(2):  # also after a restart
        with serving(tmp_path, detectors=quick, sources=[{"file": file}]) as api:
            api.post({"op": "count", "node": "a"})
            eventually(lambda api=api: not api.get("node", id="a")["counts"][0]["unclosed"])


def test_a_full_inbox_refuses_more(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "MOST", 3)
    with closing(open_store(tmp_path, owner=True)) as store:
        assert [inbox.add(store, [b"{}"] * 2) for _ in range(3)] == [range(1, 3), range(3, 5), None]


def test_a_busy_service_still_takes_events_and_lists_incidents(tmp_path, monkeypatch):
    with serving(tmp_path, detectors=LOOPS) as api:
        api.post(triangle("t"))
        opened(api, 1)
        monkeypatch.setattr(requests, "PATIENCE", 0.1)
        with monkeypatch.context() as stalled:
            stalled.setattr(requests.Requests, "serve", lambda *_: None)
            assert "busy" in api.get("matches", 503)["detail"]
            assert api.get("detectors")["detectors"][0]["open"] == 1
            assert opened(api, 1)


def test_incidents_are_filtered_paged_and_acknowledged(location, tmp_path):
    with serving(tmp_path, state=location, detectors=LOOPS) as api:
        for count, name in enumerate("abcde", 1):
            api.post(triangle(name))
            opened(api, count)
        api.post(triangle("b", "remove_edge"))
        (gone,) = opened(api, 1, open=False)
        assert gone["summary"] == "b0 → b1 → b2 → b0: 3 edges, at one time."
        pages, before = [], None
        while before or not pages:
            page = api.get("incidents", limit=2, before=before)
            pages, before = (
                [*pages, "".join(i["nodes"][0][0] for i in page["incidents"])],
                page["next"],
            )
        assert pages == ["ed", "cb", "a"]
        assert not api.get("incidents", kind="cluster")["incidents"]
        assert not api.get("incidents", detector="other")["incidents"]
        (third,) = opened(api, 1, node="c1", open=True)
        path = f"incidents/{third['incident']}/acknowledgement"
        assert api("PUT", path)["acknowledged"]
        api("PUT", path, json={"note": "a drill"})
        api("PUT", "incidents/none/acknowledgement", 404)
    with serving(tmp_path, state=location, detectors=LOOPS) as api:
        assert opened(api, 1, acknowledged=True)[0]["note"] == "a drill"
        api("DELETE", path)
        opened(api, 5, acknowledged=False)
        whole = api.get(f"incidents/{gone['incident']}")
        assert [notice["status"] for notice in whole["history"]] == ["resolved", "firing"]
        assert len(whole["picture"]["edges"]) == 3  # as it was


def test_only_resolved_incidents_are_pruned(tmp_path):
    with serving(tmp_path, detectors=LOOPS, retention="1s") as api:
        api.post(triangle("a") + triangle("b"))
        opened(api, 2)
        api.post(triangle("a", "remove_edge"))
        assert opened(api, 1)[0]["nodes"][0] == "b0"


def test_the_stream_resumes_after_its_last_id(tmp_path):
    def events(answer):
        for line in answer.iter_lines(chunk_size=None):
            key, _, value = line.partition(b": ")
            if key == b"id":
                number = value
            elif key == b"data":
                yield number, json.loads(value)

    with serving(tmp_path, detectors=LOOPS) as api:
        api.post(triangle("a"))
        opened(api, 1)
        with api("GET", "alerts/stream", stream=True) as answer:
            api.post(triangle("b"))
            last, alert = next(events(answer))
        assert alert["nodes"][0] == "b0"
        api.post(triangle("c") + triangle("d"))
        opened(api, 4)
    with serving(tmp_path, detectors=LOOPS) as api:
        answer = api("GET", "alerts/stream", stream=True, headers={"last-event-id": last})
        stream = events(answer)
        resumed = [alert for _, alert in islice(stream, 2)]
        assert [a | {"backfill": False} for a in resumed] == api.get("alerts", after=2)["alerts"]
        assert "picture" not in resumed[0]
    assert list(stream) == []  # a service that stops ends it cleanly


def test_a_scan_shows_its_warm_up_its_threshold_and_its_cluster(tmp_path):
    places = [{"op": "node", "id": n, "attrs": {"Lat": i, "Lon": 9}} for i, n in enumerate("abcd")]
    with serving(tmp_path, detectors=OUTBREAK) as api:
        api.post([place | {"time": 0} for place in places] + PATH + noisy(range(10)))
        eventually(lambda: api.get("detectors")["detectors"][0]["warm_up"]["done"] > 5)
        (early,) = api.get("detectors")["detectors"]
        assert early["state"] == "warming-up"
        assert 5 < early["warm_up"]["done"] < early["warm_up"]["of"]
        api.post(noisy(range(10, 32), [29]))
        incident = api.get(f"incidents/{opened(api, 1)[0]['incident']}")
        evidence, picture = incident["evidence"], incident["picture"]
        inside = {node["id"]: node for node in picture["nodes"] if node["inside"]}
        assert sorted(inside) == incident["nodes"] == ["c", "d"]
        assert (inside["d"]["at"], inside["d"]["degrees"]) == ([9, 3], True)
        for key in ("observed", "expected"):
            assert sum(node[key] for node in inside.values()) == pytest.approx(evidence[key])
            assert picture["series"][key][-1] == pytest.approx(evidence[key])
        window = api.get("detectors/out/break")["windows"][0]
        pairs = zip(window["periods"], window["scores"], window["thresholds"], strict=True)
        assert [start for start, score, bar in pairs if bar and score > bar] == [evidence["began"]]
        assert sum(window["histogram"]["counts"]) == len(window["scores"])
        (then,) = api.get("why", node="c", time=evidence["began"])["detectors"]
        assert then["observed"] == inside["c"]["observed"]
        assert "An incident accounts for" in then["summary"]
        (calm,) = api.get("why", node="h")["detectors"]
        assert calm["more_needed"] > 0
        api("GET", "why", params={"node": "nobody"}, status=404)
        assert all(entry["p_value"] <= 0.25 for entry in api.get("watchlist")["watchlist"])


def test_top_matches_are_those_of_score(tmp_path):
    loads = [
        {"op": "node", "id": n, "attrs": {"load": x}} for n, x in enumerate([0, 0.1, 0.2, 0.3, 1])
    ]
    ring = [{"op": "edge", "source": n, "target": (n + 1) % 5} for n in range(5)]
    pairs = [{"name": "pairs", "subgraph": {"template": "a-b", "threshold": 0.75}}]
    with serving(tmp_path, detectors=pairs) as api:
        api.post(loads + ring)
        opened(api, 1)
        found = api.get("matches", top=5)
        ranking = api.service.engine.detectors.subgraph(None).ranking()["matches"]
        assert [(m["nodes"], m["score"]) for m in found["matches"]] == [
            (m["nodes"], m["score"]) for m in ranking
        ]
        assert [m["outlier"] for m in found["matches"]] == [m["score"] > 0.75 for m in ranking]
        assert api.get("matches", top=1)["matches"][0]["score"] == 0.8
        assert sum(api.get("detectors/pairs")["histogram"]["counts"]) == found["match_count"] == 5
        api.get("matches", 404, detector="other")
