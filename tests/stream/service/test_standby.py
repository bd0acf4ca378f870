"""Services that share a state in PostgreSQL: one leads, and any answers the API."""

from contextlib import ExitStack

import pytest

from graphvigil import InputError
from graphvigil.files.config import load_settings
from graphvigil.stream.state import recovery
from tests.support.hook import Hook
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.running import eventually, get, until_idle, write_config
from tests.support.web import TOKEN, opened, serving


@pytest.fixture
def member(postgres, tmp_path):
    """Starts one more service on the same state, and gives its API. `api.stop()` ends it."""
    shared = {"state": postgres.state(), "detectors": LOOPS, "token": TOKEN}
    with ExitStack() as stack:

        def start(name, **settings):
            (folder := tmp_path / name).mkdir()
            own = stack.enter_context(ExitStack())
            api = own.enter_context(serving(folder, **shared | settings))
            api.stop, api.settings = own.close, shared | settings | {"http": "127.0.0.1:0"}
            return api

        yield start


def metrics(api):
    return api.session.get(f"{api.url}/metrics").text


def test_a_standby_is_ready_and_its_api_works_as_the_leaders_does(member):
    leader, standby = member("a"), member("b")
    assert "graphvigil_leader 1" in metrics(leader)
    assert "graphvigil_leader 0" in metrics(standby)
    assert get(f"{standby.url}/readyz")[0] == 200
    assert standby.post(triangle("t"))["applied"]
    assert standby.get("node", id="t0")["neighbourhood"]["edges"]
    path = f"incidents/{opened(standby, 1)[0]['incident']}"
    standby("PUT", f"{path}/acknowledgement", json={"note": "seen"})
    assert leader.get(path)["note"] == "seen"
    for page in (path, "edges?id=t0", "nodes?q=t", "matches"):
        eventually(lambda page=page: standby.get(page) == leader.get(page), 20)
    eventually(lambda: standby.get("detectors/loops")["open"] == 1)


def test_subscriptions_made_on_a_standby_are_served_by_whoever_leads(member):
    leader, standby = member("a"), member("b")
    with Hook() as hook:
        standby("POST", "subscriptions", 201, json={"name": "s", "webhook": hook.url})
        leader("POST", "subscriptions", 409, json={"name": "s", "webhook": hook.url})
        standby.post(triangle("a"))
        eventually(lambda: hook.taken)
        hook.answer = lambda _: 503
        standby.post(triangle("b"))
        shown = lambda: standby.get("subscriptions")["subscriptions"][0]  # noqa: E731
        eventually(lambda: (shown()["waiting"], shown()["failing"]) == (1, True))
        third = member("c")
        leader.stop()
        hook.answer = lambda _: 200
        eventually(lambda: len(hook.taken) == 2)
        assert fired(hook.taken) == ["a", "b"]
        third("DELETE", "subscriptions/s", 204)
        eventually(lambda: not standby.get("subscriptions")["subscriptions"])


def test_a_standby_takes_over_without_loading_and_reminds_alertmanager(member, monkeypatch):
    with Hook() as manager:
        paging = [{"name": "pager", "alertmanager": manager.url}]
        leader, standby = (member(name, subscriptions=paging) for name in "ab")
        leader.post(triangle("a"))
        (told,) = eventually(lambda: manager.taken)[0]
        monkeypatch.delattr(recovery.Recovery, "_load")
        manager.posts.clear()
        leader.stop()
        assert eventually(lambda: manager.taken)[-1][0]["labels"] == told["labels"]
        standby.post(triangle("a", "remove_edge"))
        assert opened(standby, 1, open=False)[0]["incident"] == told["labels"]["incident"]


def test_a_standby_says_how_its_configuration_differs_and_leads_with_it(member, caplog, tmp_path):
    other = [{"name": "pairs", "subgraph": {"template": "a-b", "alert": "any-match"}}]
    leader, standby = member("a"), member("b", retention="1d")
    eventually(lambda: "differs from the leader's in `retention`." in caplog.text)
    assert "graphvigil_configuration_differs 1" in metrics(standby)
    config = write_config(tmp_path / "b", **leader.settings | {"detectors": other})
    standby.service.reload(lambda: load_settings(config))
    eventually(lambda: "differs from the leader's in `detectors`." in caplog.text)
    leader.stop()
    eventually(lambda: [d["name"] for d in standby.get("detectors")["detectors"]] == ["pairs"])


def test_a_run_that_is_to_end_when_idle_does_not_stand_by(member, tmp_path):
    with pytest.raises(InputError, match="another graphvigil leads"):
        until_idle(tmp_path, **member("a").settings)
