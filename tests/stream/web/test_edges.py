"""`GET /edges`: a node's occurrences in the archive."""

import random

import pytest

from tests.support.web import MARKUP, serving

RULE = [{"name": "rule", "subgraph": {"template": "(a)-[:X]->(b)", "alert": "any-match"}}]
NOON = 1709294400
"""On 1 March 2024, in UTC."""


def edge(source, target, time, **more):
    return {"op": "edge", "source": source, "target": target, "time": time, **more}


def test_it_gives_each_edge_event_as_it_came_and_after_a_restart(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\né,old\n")
    attrs = {"amount": 50, "rate": 0.5, "memo": MARKUP}
    events = [
        edge("é", "b", NOON + 60, type="PAYS", key="k", attrs=attrs | {"void": None}),
        edge("b", "c", NOON),
        edge("c", "é", NOON),
        edge("é", "c", NOON + 120) | {"op": "remove_edge"},
    ]
    plain = {"type": None, "attrs": {}}
    wanted = [
        {"source": "é", "target": "old", "time": None, **plain},
        {"source": "c", "target": "é", "time": "2024-03-01T12:00:00Z", **plain},
        {"source": "é", "target": "b", "time": "2024-03-01T12:01:00Z", "type": "PAYS", "key": "k"}
        | {"attrs": attrs},
    ]
    for posted in (events, {"op": "heartbeat", "time": NOON}):
        with serving(tmp_path, detectors=RULE, graph={"edges": "edges.csv"}) as api:
            api.post(posted)
            page = api.get("edges", id="e\u0301")
            assert page == {"edges": wanted, "next": None, "complete": True}
            assert type(page["edges"][2]["attrs"]["amount"]) is int
            assert api.get("edges", id="nobody")["edges"] == []


def test_pages_go_by_time_between_two_times_that_are_both_included(tmp_path):
    events = [edge("a", f"n{i}", NOON + i // 2 * 3600) for i in range(60)]
    random.Random(0).shuffle(events)
    with serving(tmp_path, detectors=RULE, timezone="Europe/Paris") as api:
        api.post(events)
        asked, pages = {"id": "a", "from": NOON + 3600, "to": "2024-03-02", "limit": 7}, []
        while not pages or pages[-1]["next"]:
            pages.append(api.get("edges", **asked, after=pages[-1]["next"] if pages else None))
    found = [each for page in pages for each in page["edges"]]
    assert [len(page["edges"]) for page in pages] == [7, 7, 7, 1]
    assert [each["time"] for each in found] == sorted(each["time"] for each in found)
    assert {each["target"] for each in found} == {f"n{i}" for i in range(2, 24)}


def test_it_says_when_edges_have_left_the_archive(tmp_path):
    draw = random.Random(0)
    memos = ({"memo": draw.randbytes(100).hex()} for _ in range(2000))
    events = [edge("a", "b", NOON + i, attrs=attrs) for i, attrs in enumerate(memos)]
    with serving(tmp_path, detectors=RULE, archive={"max_size": "100kB"}) as api:
        for first in range(0, 2000, 200):
            api.post(events[first : first + 200])
        whole, end = (api.get("edges", id="a", **{"from": NOON + at}) for at in (0, 1990))
    assert (whole["complete"], whole["edges"][0]["attrs"] != events[0]["attrs"]) == (False, True)
    assert (end["complete"], len(end["edges"])) == (True, 10)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"id": None}, "id: Field required"),
        ({"from": "yesterday"}, "from: cannot read the time 'yesterday'"),
        ({"to": "2024-03-01T12:00:00 01:00"}, "write + as %2B"),
        ({"from": NOON * 1000}, "is it in milliseconds?"),
        ({"from": NOON, "to": NOON - 1}, "to: it is before `from`"),
        ({"after": "7"}, "after: give the `next`"),
        ({"after": "nan_7"}, "after: give the `next`"),
        ({"limit": 1001}, "limit: "),
    ],
)
def test_a_wrong_parameter_is_named(tmp_path, asked, cause):
    with serving(tmp_path, detectors=RULE) as api:
        assert cause in api.get("edges", 422, **{"id": "a"} | asked)["detail"]


def test_the_openapi_document_has_it(tmp_path):
    with serving(tmp_path, detectors=RULE) as api:
        parameters = api.get("openapi.json")["paths"]["/api/v1/edges"]["get"]["parameters"]
    assert [each["name"] for each in parameters] == ["id", "from", "to", "after", "limit"]
