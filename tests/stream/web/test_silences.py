"""Silences in the API of a running service."""

import pytest

from tests.support.hook import Hook
from tests.support.oncall import links, raised, rule
from tests.support.running import eventually
from tests.support.web import TEAM, TOKEN, Api, serving, token_of

RULES = [rule("x", tags="net"), rule("y")]
SILENCE = {"tag": "net", "duration": "1h", "reason": "A test of the network."}


def test_a_silenced_incident_is_shown_and_after_a_restart_is_delivered_at_the_end(
    location, tmp_path
):
    with Hook() as hook:
        hooked = [{"name": "hook", "webhook": hook.url}]
        settings = {"state": location, "detectors": RULES, "subscriptions": hooked}
        with serving(tmp_path, **settings, token=TOKEN, tokens=TEAM) as api:
            made = Api(api.url, token_of("triage"))("POST", "silences", 201, json=SILENCE)
            assert (made["author"], made["state"]) == ("Tove", "active")
            assert api.get("changes")["changes"][0]["subject"] == str(made["id"])
            silent = raised(api, links("x", "ab"))[0]
            assert api.get(f"episodes/{silent['episode']}")["silenced_until"] == made["end"]
            raised(api, links("y", "bc"))
            assert [alert["detector"] for alert in eventually(lambda: hook.taken)] == ["y"]
        with serving(tmp_path, **settings) as api:
            assert api.get("silences", active=True)["silences"] == [made | {"open_incidents": 1}]
            shown = [incident["silenced_until"] for incident in api.get("incidents")["incidents"]]
            assert shown == [None, made["end"]]
            assert api.get("episodes")["episodes"][0]["silenced_until"] is None
            assert {alert["detector"] for alert in hook.taken} == {"y"}
            ended = api("DELETE", f"silences/{made['id']}", params={"author": "b"})
            assert (ended["state"], ended["ended_by"]) == ("ended", "b")
            eventually(lambda: hook.taken[-1]["id"] == silent["id"])
            assert api("DELETE", f"silences/{made['id']}") == ended
            assert api.get("silences", active=False)["silences"] == [ended]


def test_a_silence_that_a_standby_made_ends_by_itself(postgres, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    with Hook() as hook:
        hooked = [{"name": "hook", "webhook": hook.url}]
        settings = {"state": postgres.state(), "detectors": RULES, "subscriptions": hooked}
        with serving(tmp_path / "a", **settings), serving(tmp_path / "b", **settings) as standby:
            brief = {"node": "a", "duration": "3s", "reason": "Short."}
            path = f"silences/{standby('POST', 'silences', 201, json=brief)['id']}"
            (alert,) = raised(standby, links("x", "ab"))
            assert eventually(lambda: hook.taken)[0]["id"] == alert["id"]
            assert standby.get(path).items() >= {"state": "ended", "ended_by": None}.items()


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("silences"), detectors=RULES) as api:
        yield api


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tag": None}, "give a `detector`"),
        ({"tag": "nets"}, "no detector has the tag"),
        ({"detector": "w"}, "no detector named"),
        ({"reason": " "}, "reason"),
        ({"reason": "\ud800"}, "reason"),
        ({"duration": None}, "exactly one"),
        ({"duration": "soon"}, "duration"),
        ({"duration": [1]}, "duration"),
        ({"duration": None, "end": "2001-01-01T00:00:00Z"}, "after its start"),
        ({"duration": None, "end": "2099-01-01T00:00:00"}, "timezone"),
        ({"start": "9999-12-31T23:59:59Z"}, "ten years"),
    ],
)
def test_a_bad_silence_is_refused_with_the_cause(api, change, cause):
    assert cause in api("POST", "silences", 422, json=SILENCE | change)["detail"]
    assert api.get("silences") == {"silences": []}
    api.get("silences/1", 404)
