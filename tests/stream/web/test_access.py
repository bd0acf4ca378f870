"""Who may use the API, and the subscriptions that it makes."""

import re

import pytest
import schemathesis
from hypothesis import given
from hypothesis.strategies import one_of, sampled_from
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance
from standardwebhooks import Webhook

from graphvigil.stream.delivery import dispatch
from graphvigil.stream.delivery.receivers import receivers_for
from graphvigil.stream.delivery.receivers.lines import Display
from graphvigil.stream.web import requests
from tests.support.hook import Hook
from tests.support.inputs.cases import OUTBREAK, PATH, noisy
from tests.support.inputs.events import LOOPS, triangle
from tests.support.running import cli, eventually, get, write_config
from tests.support.web import TOKEN, Api, opened, serving

SECRET = "whsec_aHVudGVyMmh1bnRlcjI="


def operations(api):
    paths = api.get("openapi.json")["paths"]
    found = [(method, re.sub(r"\{.*?\}", "x", path)) for path in paths for method in paths[path]]
    assert len(found) > 12
    return [(method, path.removeprefix("/api/v1/")) for method, path in found]


def test_every_operation_needs_the_token(tmp_path):
    with serving(tmp_path, detectors=LOOPS, token=TOKEN) as api:
        for token in (None, TOKEN[:-1], f"{TOKEN}0", "é" * 16):
            for method, path in operations(api):
                Api(api.url, token)(method, path, 401, json=triangle("t"))
        pages = {page: get(f"{api.url}/{page}")[0] for page in ("", "healthz", "readyz", "metrics")}
        assert pages == {"": 200, "healthz": 200, "readyz": 200, "metrics": 401}
        assert get(f"{api.url}/console/../api/v1/incidents")[0] == 404
        api("GET", "node", 404, params={"id": "t0"}, headers={"host": "watch.example.org"})


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.example", "origin": "http://other.example"},
        {"host": "127.0.0.1.other.example"},
    ],
)
def test_without_a_token_other_pages_are_refused(tmp_path, headers):
    with serving(tmp_path, detectors=LOOPS) as api:
        for method, path in operations(api):
            api(method, path, 403, json=triangle("t"), headers=headers)
        api("GET", "incidents", headers={"host": "[::1]:80", "origin": "http://[::1]:80"})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"http": "0.0.0.0:9464"}, "needs a `token`"),
        ({"http": "[::]:9464"}, "needs a `token`"),
        ({"http": "https://127.0.0.1:9464"}, "write only HOST:PORT"),
        ({"token": "hunter2"}, "16 or more"),
    ],
)
def test_another_address_needs_a_good_token(tmp_path, given, cause):
    message = cli("check", write_config(tmp_path, detectors=LOOPS, **given), code=2).stderr
    assert cause in message
    assert "hunter2" not in message


def test_a_subscription_needs_a_token_even_on_loopback(tmp_path):
    with Hook() as hook, serving(tmp_path, detectors=LOOPS) as api:
        refusal = api("POST", "subscriptions", 403, json={"name": "n", "webhook": hook.url})
        assert "token" in refusal["detail"]


def test_the_life_of_a_subscription(tmp_path, caplog):
    kept = [{"name": "log", "file": "alerts.jsonl"}]
    config = {"detectors": LOOPS, "token": TOKEN, "subscriptions": kept}
    with Hook() as hook:
        new = {"name": "on call", "nodes": ["b0", "c0", "d0"]}
        new["webhook"] = {"url": f"{hook.url}/hunter2", "secret": SECRET}
        with serving(tmp_path, **config) as api:
            api.post(triangle("d"))
            opened(api, 1)
            answers = [api("POST", "subscriptions", 201, json=new)]
            api("POST", "subscriptions", 409, json=new)
            api("POST", "subscriptions", 409, json=new | {"name": "log"})
            api("DELETE", "subscriptions/log", 409)
            api.post(triangle("a") + triangle("b"))
            eventually(lambda: hook.taken)
            hook.answer = lambda _: 500
            api.post(triangle("c"))
            eventually(lambda: api.get("subscriptions")["subscriptions"][1]["failing"])
            answers += [api.get("subscriptions"), api.session.get(f"{api.url}/metrics").text]
            cli("backup", tmp_path / "graphvigil.yaml", tmp_path / "copy")
        hook.answer = lambda _: 200
        with serving(tmp_path, **config, state="copy") as api:
            eventually(lambda: len(hook.taken) == 2)
            api("DELETE", "subscriptions/on call", 204)
            api("DELETE", "subscriptions/on call", 404)
            api.post(triangle("c", "remove_edge"))
            opened(api, 1, open=False)
        with serving(tmp_path, **config, state="copy") as api:
            assert [s["name"] for s in api.get("subscriptions")["subscriptions"]] == ["log"]
    assert [alert["nodes"][0] for alert in hook.taken] == ["b0", "c0"]
    assert Webhook(SECRET).verify(*hook.posts[-1][1:3])
    files = list(tmp_path.glob("*/state.db*"))
    assert {file.stat().st_mode & 0o077 for file in files} == {0}
    assert TOKEN.encode() not in b"".join(file.read_bytes() for file in files)
    assert not re.search(f"hunter2|{SECRET[6:]}|{TOKEN}", f"{answers}{caplog.text}")


@pytest.mark.parametrize(
    ("receiver", "cause"),
    [
        ({"file": "hunter2"}, "may name a file"),
        ({"apprise": "json://127.0.0.1/?template=hunter2"}, "options are"),
        ({"apprise": "hunter2"}, "does not understand"),
        ({"webhook": "hunter2"}, "not an address"),
        ({"webhook": "http://127.0.0.1:1/hunter2", "detectors": "lops"}, "no known detector"),
        ({"alertmanager": {"url": "http://127.0.0.1:1", "labels": {"a": "\ud83d"}}}, "surrogate"),
        ({"webhook": {"url": "http://127.0.0.1/hunter2", "secert": "hunter2"}}, "`secret`"),
        (
            {
                "kafka": {"bootstrap_servers": "127.0.0.1:1", "topic": "t"}
                | {"security_protocol": "SSL", "ssl_keyfile": "hunter2"}
            },
            "may name a file",
        ),
    ],
)
def test_a_bad_subscription_is_refused_without_an_echo(tmp_path, receiver, cause):
    with serving(tmp_path, detectors=LOOPS, token=TOKEN) as api:
        detail = api("POST", "subscriptions", 422, json={"name": "n", **receiver})["detail"]
        assert cause in detail
        assert "hunter2" not in detail
        assert api.get("subscriptions") == {"subscriptions": []}


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(tmp_path, monkeypatch):
    def mute(subscription):
        """The addresses are random, so nothing may be sent to them."""
        receivers_for(subscription)
        return [Display(lambda _: None)]

    monkeypatch.setattr(dispatch, "receivers_for", mute)
    monkeypatch.setattr(requests, "PATIENCE", 60)
    monkeypatch.chdir(tmp_path)
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
    modes = list(schemathesis.GenerationMode)
    with serving(tmp_path, detectors=LOOPS + OUTBREAK, token=TOKEN) as api:
        api.post(PATH + triangle("t", time=0) + noisy(range(32), [29]))
        known = [incident["incident"] for incident in opened(api, 2)]
        schema = schemathesis.openapi.from_dict(api.get("openapi.json"))
        tried = [o.ok() for o in schema.get_all_operations()]
        for operation in (o for o in tried if not o.path.endswith("/stream")):
            cases = one_of([operation.as_strategy(generation_mode=mode) for mode in modes])

            @given(cases, sampled_from([None, *known]))
            def holds(case, incident):
                if incident and "incident" in case.path_parameters:
                    case.path_parameters["incident"] = incident
                case.call_and_validate(api.url, api.session, dict(api.session.headers), checks)

            holds()
        for after in ("-1", "x", "1e3", "9" * 30):
            api("GET", "alerts/stream", 422, headers={"last-event-id": after})
