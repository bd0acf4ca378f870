"""Named tokens and their roles, the audit log, and TLS."""

import re
import subprocess

import pytest
import requests

from graphvigil.files.config import load_settings
from tests.support.inputs.events import LOOPS, triangle
from tests.support.outside import program
from tests.support.programs.broker import ROOT
from tests.support.running import cli, eventually, write_config
from tests.support.web import TEAM, TOKEN, Api, opened, serving, token_of

ALLOWED = {
    "read": {"read", "triage", "admin"},
    "triage": {"triage", "admin"},
    "ingest": {"ingest", "admin"},
    "admin": {"admin"},
}
"""By the role of an operation, the roles of the tokens that may use it."""


def general(path):
    return re.sub(r"\{.*?\}", "x", path.removeprefix("/api/v1/"))


def reload(api, folder, **settings):
    config = write_config(folder, http="127.0.0.1:0", detectors=LOOPS, **settings)
    api.service.reload(lambda: load_settings(config))


def test_each_role_against_each_operation_is_as_the_manual_says(tmp_path):
    manual = (ROOT / "docs/api.md").read_text()
    rows = re.findall(r"^\| `([A-Z]+) /(.*?)` \| `(\w+)` \|", manual, re.M)
    with serving(tmp_path, detectors=LOOPS, token=TOKEN, tokens=TEAM) as api:
        stated = {
            (method.upper(), general(path)): operation.get("x-role")
            for path, methods in api.get("openapi.json")["paths"].items()
            for method, operation in methods.items()
        }
        assert not [operation for operation, role in stated.items() if role not in ALLOWED]
        assert stated == {(method, general(path)): role for method, path, role in rows}
        assert all(method == "GET" for (method, _), role in stated.items() if role == "read")
        stated["GET", "../../metrics"] = "read"
        for role, token in [*((role, token_of(role)) for role in ALLOWED), ("admin", TOKEN)]:
            session = Api(api.url, token).session
            for (method, path), needed in stated.items():
                url = f"{api.url}/api/v1/{path}"
                with session.request(method, url, json={}, stream=True, timeout=60) as answer:
                    assert answer.status_code != 401
                    allowed = answer.status_code != 403
                assert allowed == (role in ALLOWED[needed]), (role, method, path)


def test_the_name_of_a_token_is_the_author_and_each_change_is_recorded(tmp_path, location):
    settings = {"state": location, "detectors": LOOPS, "token": TOKEN, "tokens": TEAM}
    with serving(tmp_path, **settings) as api:
        reader, analyst, feeder, admin = (Api(api.url, token_of(role)) for role in ALLOWED)
        assert analyst.get("me") == {"name": "Tove", "role": "triage"}
        feeder.post(triangle("t"))
        incident = opened(reader, 1)[0]["incident"]
        path, typed = f"incidents/{incident}", {"note": "n", "author": "typed"}
        reader("PUT", f"{path}/acknowledgement", 403, json=typed)
        analyst("PUT", f"{path}/acknowledgement", json=typed)
        analyst("POST", "incidents/none/notes", 404, json=typed)
        analyst("POST", f"{path}/notes", 422, json={})
        admin("DELETE", f"{path}/acknowledgement", params={"author": "typed"})
        notes = api("POST", f"{path}/notes", 201, json=typed)["notes"]
        assert [note["author"] for note in notes] == ["typed", "Ada", "Tove"]
        admin("POST", "subscriptions", 201, json={"name": "pager", "webhook": f"{api.url}/hunter2"})
    with serving(tmp_path, **settings) as api:
        first = api.get("changes", limit=3)
        changes = first["changes"] + api.get("changes", before=first["next"])["changes"]
        assert api.get("changes", author="Tove") == {"changes": changes[-1:], "next": None}
    assert [(c["author"], c["operation"], c["subject"]) for c in changes] == [
        ("Ada", "create_subscription", "pager"),
        ("", "add_note", incident),
        ("Ada", "withdraw_acknowledgement", incident),
        ("Tove", "acknowledge", incident),
    ]


def test_a_reload_revokes_a_token_and_ends_its_stream(tmp_path):
    with serving(tmp_path, detectors=LOOPS, tokens=TEAM) as api:
        reader = Api(api.url, token_of("read"))
        with reader("GET", "alerts/stream", stream=True) as stream:
            pieces = stream.iter_content(None)
            next(pieces)
            reload(api, tmp_path, tokens=TEAM[1:])
            assert all(piece.startswith(b":") for piece in pieces)
        reader.get("incidents", 401)
        Api(api.url, token_of("triage")).get("incidents")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"tokens": [{"name": "a", "token": "hunter2", "role": "read"}]}, "16 or more"),
        ({"tokens": [{"name": "a", "token": "hunter2" * 3, "role": "root"}]}, "'triage'"),
        ({"tokens": [{"name": "a", "token": "hunter2" * 3}]}, "role"),
        ({"tokens": TEAM, "token": token_of("read")}, "two tokens are the same"),
        ({"tls": {"certificate": "none.pem", "key": "none.key"}}, "No such file"),
        ({"tls": {"certificate": "graphvigil.yaml", "key": "graphvigil.yaml"}}, "in PEM"),
    ],
)
def test_check_refuses_bad_tokens_and_certificates(tmp_path, given, cause):
    message = cli("check", write_config(tmp_path, detectors=LOOPS, **given), code=2).stderr
    assert cause in message
    assert "hunter2" not in message


def test_tls_with_a_certificate_that_a_reload_renews(tmp_path, caplog):
    def certify(name):
        request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext".split()  # noqa: SIM905
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command = [program("openssl"), *request, "subjectAltName=IP:127.0.0.1", *files]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return {"certificate": f"{name}.pem", "key": f"{name}.key"}

    def trusts(tls):
        options = {"verify": str(tmp_path / tls["certificate"]), "headers": {"origin": api.url}}
        try:
            return Api(api.url)("GET", "me", **options)
        except requests.exceptions.SSLError:
            return False

    old, new = certify("old"), certify("new")
    with serving(tmp_path, detectors=LOOPS, tls=old) as api:
        assert api.url.startswith("https://")
        assert trusts(old)
        assert not trusts(new)
        reload(api, tmp_path, tls=new | {"key": old["key"]})
        eventually(lambda: "not a certificate and its key" in caplog.text)
        reload(api, tmp_path)
        eventually(lambda: "only with a restart" in caplog.text)
        assert trusts(old)
        reload(api, tmp_path, tls=new)
        eventually(lambda: trusts(new))
