"""What pagers and chats get: severities, labels, a webhook's own body, and storms."""

import json
import re

import pytest
import yaml
from standardwebhooks import Webhook

from graphvigil.stream.alerts import Alert
from graphvigil.stream.settings.bodies import filled, template_from
from tests.support.hook import Hook
from tests.support.oncall import links, raised, rule, unlinks
from tests.support.programs.broker import ROOT
from tests.support.programs.monitoring import alertmanager
from tests.support.running import (
    cli,
    eventually,
    get,
    lines,
    until_idle,
    watching,
    write_config,
)
from tests.support.web import TOKEN, serving

NASTY = 'a"}, "x": {{summary}} \\ ${HOME}\n\u2028é'
GIVEN = {"tags": ["fraud", "eu"], "description": 'Say "no".\n{{id}}', "runbook": "https://w/a_b"}
RULES = [rule("x"), rule("y", severity="info"), rule("z", severity="critical", **GIVEN)]
KEY = "0123456789abcdef" * 2


def run(folder, events, **subscriptions):
    return until_idle(folder, **watching(folder, events, **subscriptions) | {"detectors": RULES})[1]


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({"min_severity": "warning"}, "xz"),
        ({"min_severity": "critical"}, "z"),
        ({"tags": "eu, us"}, "z"),
    ],
)
def test_filters_by_severity_and_tag(filters, wanted, tmp_path):
    events = links("x", "ab") + links("y", "cd") + links("z", "ef")
    run(tmp_path, events, log={"file": "alerts.jsonl", **filters})
    assert [a["detector"] for a in lines((tmp_path / "alerts.jsonl").read_text())] == list(wanted)


def test_check_names_slips_in_a_subscription(tmp_path, caplog):
    def check(code, **given):
        hooked = [{"name": "s", "file": "alerts.jsonl", **given}]
        return cli(
            "check", write_config(tmp_path, detectors=RULES, subscriptions=hooked), code=code
        )

    said = check(0, tags="eu, ue", group=True, storm=False).stderr
    assert "the tag `ue`, which no detector has" in said + caplog.text
    assert "from 1 to 100000" in check(2, storm=0).stderr


def test_a_broken_source_is_as_severe_as_the_detectors_that_it_starves(tmp_path):
    with Hook() as hook:
        pager = {"webhook": hook.url, "min_severity": "critical", "tags": "fraud"}
        run(tmp_path, ["bad"] * 200, pager=pager)
    assert hook.taken[0]["evidence"]["problem"] == "rejecting"


@pytest.mark.slow
def test_alertmanager_has_the_labels_and_follows_a_merge_of_episodes(tmp_path):
    def shown():
        alerts = json.loads(get(f"{url}/api/v2/alerts")[1])
        return sorted(alerts, key=lambda alert: alert["labels"]["detector"])

    with alertmanager(tmp_path) as url:
        paging = [{"name": "am", "alertmanager": url}]
        with serving(tmp_path, detectors=RULES, subscriptions=paging) as api:
            episode = raised(api, links("x", "ab"))[0]["episode"]
            raised(api, links("z", "cd"))
            raised(api, links("z", "bc"))
            eventually(lambda: [a["labels"]["episode"] for a in shown()] == [episode] * 2)
            labels, annotations = map(shown()[1].get, ("labels", "annotations"))
    assert (labels["severity"], labels["tags"]) == ("critical", "fraud,eu")
    assert annotations["description"] == GIVEN["description"]
    assert annotations["runbook_url"] == GIVEN["runbook"]


def test_chat_gets_the_runbook_and_by_default_a_storm_summed_up(tmp_path):
    with Hook() as hook:
        chat = {"apprise": f"json://127.0.0.1:{hook.port}/"}
        run(tmp_path, links("z", "ab"), chat=chat)
        run(tmp_path, links("x", *((f"a{n}", f"b{n}") for n in range(1000))), chat=chat)
    first, *storm = hook.taken
    assert first["title"] == "Firing: z (subgraph, critical)"
    assert first["message"].endswith("Runbook: https://w/a_b")
    assert len(storm) <= 13
    counts = [re.search(r"stands for ([\d,]+)|$", each["message"])[1] or "1" for each in storm]
    assert sum(int(count.replace(",", "")) for count in counts) == 1000


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        ("{{nodes}}", [NASTY, "b"]),
        ("{{ nodes.0 }} & {{nodes}}", f"{NASTY} & {NASTY}, b"),
        (["{{score}}", "{{score}}!", "{{backfill}}", 7], [2.5, "2.5!", False, 7]),
        (["{{evidence.totals.p}}", "{{evidence.no.such}}", "<{{runbook}}>"], [3, None, "<>"]),
        (["{{summary:4}}", "{{nodes:1}}", "{{nodes.9}}"], ["Odd.", [NASTY], None]),
        ({"{{status}}": {"firing": {"by": "{{detector}}"}, "*": 0}}, {"by": "d"}),
        ({"{{severity}}": {"critical": 1, "*": 2}}, 2),
    ],
)
def test_a_body_is_filled_with_values(template, wanted):
    alert = Alert("1", "i", "firing", "d", "k", "t", [NASTY, "b"], 2.5, "Odd. Very.", {})
    alert.evidence["totals"] = {"p": 3}
    for given in ({"v": template}, json.dumps({"v": template})):
        assert json.loads(filled(template_from(given), alert)) == {"v": wanted}


@pytest.mark.parametrize(
    ("webhook", "cause"),
    [
        ({"body": {"hush": "{{sumary}}"}}, "the nearest is `summary`"),
        ({"body": {"hush": "hush {{summary"}}, "a placeholder is written"),
        ({"body": {"{{id}}": "hush"}}, "only in a choice"),
        ({"body": '{"hush": {{nodes}}}'}, "a JSON object"),
        ({"headers": {"key": "hush\r\nx: y"}}, "one line"),
        ({"body": {"hush": {"{{status}}": {"resolve": 1, "*": 2}}}}, "firing, updated, resolved"),
        ({"body": {"hush": {"{{severity}}": {"info": 1}}}}, "info, warning, critical"),
        ({"headers": {"key": "hush {{episode}}"}}, "only in the `body`"),
        ({"headers": {"a b": "hush"}}, "name of a header"),
        ({"headers": {"Content-Length": "hush"}}, "itself"),
    ],
)
def test_a_slip_in_a_webhook_is_named_and_shows_no_secret(webhook, cause, tmp_path):
    hooked = [{"name": "s", "webhook": {"url": "http://127.0.0.1/", **webhook}}]
    said = cli(
        "check", write_config(tmp_path, detectors=RULES, subscriptions=hooked), code=2
    ).stderr
    assert cause in said
    assert "hush" not in said


def test_a_webhook_of_the_api_keeps_its_headers_and_body_and_shows_neither(location, tmp_path):
    settings, secret = {"state": location, "detectors": RULES, "token": TOKEN}, "whsec_" + KEY
    with Hook() as hook:
        body = {"key": "hush", "who": "{{nodes}}", "text": "{{nodes.0}}: {{description}}"}
        webhook = {"url": hook.url, "secret": secret, "headers": {"X-Key": "hush"}, "body": body}
        made = {"name": "s", "webhook": webhook, "group": {"wait": 0}, "min_severity": "info"}
        with serving(tmp_path, **settings) as api:
            assert "hush" not in str(api("POST", "subscriptions", 201, json=made))
        with serving(tmp_path, **settings) as api:
            api.post(links("z", (NASTY, "b")))
            ((_, sent, headers, _),) = eventually(lambda: hook.posts)
    assert headers["x-key"] == "hush"
    text = f"{NASTY}: {GIVEN['description']}"
    assert Webhook(secret).verify(sent, headers) == {
        "key": "hush",
        "who": [NASTY, "b"],
        "text": text,
    }


class PagerDuty:
    """A stand-in for the Events API v2, with the limits that PagerDuty documents."""

    def __init__(self):
        self.open, self.pages = {}, 0

    def __call__(self, event):
        action, key, payload = event["event_action"], event["dedup_key"], event["payload"]
        sound = event["routing_key"] == KEY and 0 < len(key) <= 255
        sound &= 0 < len(payload["summary"]) <= 1024 and bool(payload["source"])
        sound &= payload["severity"] in ("critical", "error", "warning", "info")
        if not sound or action not in ("trigger", "resolve"):
            return 400
        if action == "trigger":
            self.pages += key not in self.open
            self.open[key] = payload
        else:
            self.open.pop(key, None)
        return 202


def test_the_manuals_example_pages_pagerduty_once_for_an_episode(tmp_path, monkeypatch):
    monkeypatch.setenv("PAGERDUTY_KEY", KEY)
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/subscriptions.md").read_text(), re.S)
    (example,) = yaml.safe_load(next(b for b in blocks if "pagerduty" in b))["subscriptions"]
    pairs, duty = [(NASTY + "a" * 200, "b" * 250), ("b" * 250, "c")], PagerDuty()
    with Hook(duty) as hook:
        example["webhook"]["url"] = hook.url
        run(tmp_path, links("x", pairs[0]) + links("z", pairs[1]), pagerduty=example)
        (payload,) = duty.open.values()
        assert (duty.pages, payload["severity"]) == (1, "critical")
        assert pairs[0][0] in payload["custom_details"]["nodes"]
        run(tmp_path, unlinks(*pairs), pagerduty=example)
        assert (duty.pages, duty.open) == (1, {})
        assert cli("notify-test", tmp_path / "graphvigil.yaml").stdout == "pagerduty: delivered\n"
    assert (duty.open, {status for *_, status in hook.posts}) == ({}, {202})
