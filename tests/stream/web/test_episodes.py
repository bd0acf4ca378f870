"""Episodes in the API, severities and tags, merged incidents' notes, and the export."""

import csv
import io

from graphvigil.files.config import load_settings
from tests.support.oncall import links, raised, rule, unlinks
from tests.support.running import cli, eventually, lines, write_config, write_lines
from tests.support.web import TOKEN, serving

GIVEN = {"tags": ["fraud", "eu"], "description": "Money moves.", "runbook": "https://wiki/z"}
RULES = [
    rule("x"),
    rule("y", tags="net"),
    rule("z", severity="critical", **GIVEN),
    rule("low", severity="info"),
]


def listed(api, key="detectors", **filters):
    return [episode[key] for episode in api.get("episodes", **filters)["episodes"]]


def test_episodes_are_ranked_and_filtered(location, tmp_path):
    steps = [("z", "ab"), ("x", "cd"), ("y", "de"), ("x", "fg"), ("low", "hi"), ("z", "jk")]
    with serving(tmp_path, state=location, detectors=RULES) as api:
        alerts = [raised(api, links(*step))[0] for step in steps]
        raised(api, unlinks("jk"))
        assert listed(api) == [["z"], ["x", "y"], ["x"], ["low"], ["z"]]
        assert listed(api, "status", order="newest") == ["resolved", *["firing"] * 4]
        assert listed(api, open=True, min_severity="warning", offset=1) == [["x", "y"], ["x"]]
        assert listed(api, tag="net") == listed(api, node="e") == [["x", "y"]]
        assert listed(api, detector="y", kind="subgraph") == [["x", "y"]]
        assert listed(api, tag="ne") == listed(api, tag="NET") == listed(api, kind="health") == []
        page = api.get("episodes", limit=1, tag="eu")
        assert (page["next"], page["firing"]) == (1, 1)
        (incident,) = api.get("incidents", min_severity="critical", open=True)["incidents"]
        for shown in (alerts[0], incident, api.get("detectors/z")):
            assert shown.items() >= {"severity": "critical", **GIVEN}.items()
        assert len(api.get("incidents", episode=alerts[1]["episode"], tag="net")["incidents"]) == 1
        api.get("episodes/none", 404)


def test_an_episode_has_one_timeline_and_one_picture_also_under_a_merged_id(location, tmp_path):
    with serving(tmp_path, state=location, detectors=RULES) as api:
        old, young, bridge = (
            raised(api, links(*s))[0] for s in [("x", "ab"), ("y", "cd"), ("z", "bc")]
        )
        whole = api.get(f"episodes/{young['episode']}")
        assert listed(api, "episode") == [whole["episode"]] == [old["episode"]]
    assert (whole["lead"], whole["summary"]) == (bridge["incident"], bridge["summary"])
    assert (whole["severity"], whole["tags"]) == ("critical", ["eu", "fraud", "net"])
    assert [entry["detector"] for entry in whole["timeline"]] == ["z", "y", "x"]
    assert {incident["episode"] for incident in whole["incidents"]} == {old["episode"]}
    seen = {node["id"]: sorted(node["detectors"]) for node in whole["picture"]["nodes"]}
    assert seen == {"a": ["x"], "b": ["x", "z"], "c": ["y", "z"], "d": ["y"]}
    assert whole["picture"]["edges"] == [["a", "b"], ["b", "c"], ["c", "d"]]


def test_one_acknowledgement_covers_an_episode_until_it_gets_worse(location, tmp_path):
    def unseen():
        return [i["detector"] for i in api.get("incidents", acknowledged=False)["incidents"]]

    with serving(tmp_path, state=location, detectors=RULES) as api:
        raised(api, links("x", "ab"))
        path = f"episodes/{raised(api, links('low', 'ac'))[0]['episode']}"
        for _ in range(2):
            assert api("PUT", f"{path}/acknowledgement")["acknowledged"]
    with serving(tmp_path, state=location, detectors=RULES) as api:
        raised(api, links("y", "ad"))
        assert (unseen(), listed(api, "incident_count", acknowledged=True)) == ([], [3])
        raised(api, links("z", "ae"))
        assert (unseen(), listed(api, acknowledged=True)) == (["z"], [])
        api("PUT", f"incidents/{api.get(path)['lead']}/acknowledgement", json={"note": "mine"})
        assert api("POST", f"{path}/notes", 201, json={"note": '"}\n'})["acknowledged"]
        notes = api("DELETE", f"{path}/acknowledgement", params={"author": "b"})["notes"]
        assert len(unseen()) == 4
    assert [(n["action"], n["note"], n["author"]) for n in notes[::-1]] == [
        ("acknowledged", "", ""),
        ("acknowledged", "mine", ""),
        ("note", '"}\n', ""),
        ("unacknowledged", "", "b"),
    ]


def test_an_incident_shows_what_was_said_of_those_that_merged_into_it(location, tmp_path):
    with serving(tmp_path, state=location, detectors=RULES, retention="1s") as api:
        names = [raised(api, links("x", pair))[0]["incident"] for pair in ("ab", "cd", "ef", "gh")]
        api("PUT", f"incidents/{names[2]}/acknowledgement", json={"note": "mine", "author": "a"})
        raised(api, links("x", "de"))
        raised(api, links("x", "bc"))
        api.post(unlinks("gh"))
        eventually(lambda: len(listed(api)) == 1)  # once the last has been pruned
        (note,) = api.get(f"incidents/{names[0]}")["notes"]
        assert listed(api, "incident_count") == [3]
    assert (note["incident"], note["action"], note["note"]) == (names[2], "acknowledged", "mine")


def test_incidents_are_exported_as_they_are_filtered(location, tmp_path, monkeypatch):
    monkeypatch.setattr("graphvigil.stream.web.incidents._PAGE", 2)
    with serving(tmp_path, state=location, detectors=RULES) as api:
        raised(api, links("x", "ab"))
        raised(api, links("z", ("=1+1", 'q"\n,'), "cd", "ef", "gh"))
        raised(api, unlinks("gh"))
        wanted = {"tag": "fraud", "open": True}
        text = api("GET", "incidents.csv", stream=True, params=wanted).content.decode()
        shown = api.get("incidents", **wanted)["incidents"]
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert [row["incident"] for row in rows] == [incident["incident"] for incident in shown]
    assert sorted(row["nodes"] for row in rows) == ["'=1+1;q\"\n,", "c;d", "e;f"]
    assert {(row["severity"], row["tags"]) for row in rows} == {("critical", "fraud;eu")}


def test_a_new_severity_applies_at_a_reload_and_leaves_the_detector_as_it_is(tmp_path):
    with serving(tmp_path, detectors=[rule("x")]) as api:
        raised(api, links("x", "ab"))
        detector = api.service.engine.detectors["x"]
        config = write_config(tmp_path, http="127.0.0.1:0", detectors=[rule("x", severity="info")])
        api.service.reload(lambda: load_settings(config))
        eventually(lambda: api.get("detectors/x")["severity"] == "info")
        assert raised(api, links("x", "bc"))[0]["severity"] == "info"
        assert listed(api, "severity") == ["info"]
        assert api.service.engine.detectors["x"] is detector


def test_a_takeover_goes_on_with_the_episodes_of_replay(postgres, tmp_path):
    steps = [links("x", "ab"), links("y", "cd"), links("z", "bc"), links("low", "de")]
    settings = {"state": postgres.state(), "detectors": RULES, "token": TOKEN}
    for name in "ab":
        (tmp_path / name).mkdir()
    leader = serving(tmp_path / "a", **settings)
    leader.__enter__()
    with serving(tmp_path / "b", **settings) as standby:
        try:
            alerts = [raised(standby, step)[0] for step in steps[:2]]
            standby("PUT", f"episodes/{alerts[0]['episode']}/acknowledgement")
            assert len(listed(standby, acknowledged=True)) == 1
        finally:
            leader.__exit__(None, None, None)
        alerts += [raised(standby, step)[0] for step in steps[2:]]
        assert listed(standby, "incident_count") == [4]
    file = write_lines(tmp_path / "e.jsonl", [event for step in steps for event in step])
    replay = lines(cli("replay", write_config(tmp_path, detectors=RULES), file).stdout)

    def shape(alerts):
        order = list(dict.fromkeys(alert["episode"] for alert in alerts))
        return [order.index(alert["episode"]) for alert in alerts]

    assert shape(alerts) == shape(replay) == [0, 1, 0, 0]
