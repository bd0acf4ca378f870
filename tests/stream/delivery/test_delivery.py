import base64
import json
import time

import pytest
from standardwebhooks import Webhook

from graphvigil.stream.events.times import DAY
from tests.stream.sources.test_kafka import LOOPS, fired, triangle
from tests.support.broker import free_port
from tests.support.hook import Hook
from tests.support.monitoring import alertmanager
from tests.support.running import (
    cli,
    eventually,
    get,
    in_process,
    lines,
    service,
    until_idle,
    write_config,
    write_lines,
)

SECRET = "whsec_" + base64.b64encode(b"not a real signing key").decode()


def watching(folder, events, **subscriptions):
    named = [{"name": name, **receiver} for name, receiver in subscriptions.items()]
    file = write_lines(folder / "events.jsonl", events)
    return {"sources": [{"file": file}], "detectors": LOOPS, "subscriptions": named}


def in_turn(*names):
    return [event for i, name in enumerate(names) for event in triangle(name, time=100 * i)]


def test_webhooks_are_signed_in_order_and_wait_as_long_as_they_are_asked_to(tmp_path):
    answers = [(429, {"retry-after": "1"}), (302, {"location": "/elsewhere"})]
    with Hook(lambda _: answers.pop(0) if answers else 200) as hook:
        webhook = {"webhook": {"url": hook.url, "secret": SECRET}}
        alerts = until_idle(tmp_path, **watching(tmp_path, in_turn("a", "b"), hook=webhook))[1]
    assert hook.taken == alerts
    assert hook.posts[1][0] - hook.posts[0][0] >= 1
    for _, body, headers, _ in hook.posts:
        assert Webhook(SECRET).verify(body, headers)["id"] == headers["webhook-id"]


def test_a_refused_alert_is_parked_and_can_be_sent_again(tmp_path):
    with Hook(lambda alert: 413 if "b0" in alert["nodes"] else 200) as hook:
        settings = watching(tmp_path, in_turn("a", "b", "c"), hook={"webhook": hook.url})
        until_idle(tmp_path, **settings)
        config = tmp_path / "graphvigil.yaml"
        (parked,) = lines(cli("parked", config).stdout)
        assert (fired(hook.taken), fired([parked["alert"]])) == (["a", "c"], ["b"])
        hook.answer = lambda _: 200
        cli("parked", config, "--retry")
        until_idle(tmp_path, **settings)
    assert (fired(hook.taken), cli("parked", config).stdout) == (["a", "b", "c"], "")


def test_dead_receivers_delay_nobody_show_in_the_metrics_and_leak_no_secret(tmp_path):
    dead = Hook()
    with Hook(lambda _: 410) as gone:
        settings = watching(
            tmp_path,
            in_turn("a", "b"),
            dead={"webhook": {"url": f"{dead.url}?token=hush", "secret": SECRET}},
            gone={"webhook": gone.url.replace("//", "//user:hush@")},
            chat={"apprise": f"json://user:hush@127.0.0.1:{dead.port}/hush"},
            log={"file": "alerts.jsonl"},
        )
        with service(tmp_path, **settings) as running:
            eventually(lambda: running.metric("deliveries_total", subscription="log") == 2)
            eventually(lambda: running.metric("subscription_failing") == 3)
            eventually(lambda: running.metric("alerts_waiting", subscription="dead") == 2)
            seen = running.get("metrics")[1].encode() + running.log.encode()
    seen += b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert b"hush" not in seen
    assert SECRET[6:].encode() not in seen
    assert len(gone.posts) == 1
    with dead:
        until_idle(tmp_path, **settings | {"subscriptions": settings["subscriptions"][:1]})
    assert fired(dead.taken) == ["a", "b"]


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({"nodes": ["a1", "x"]}, ["firing a", "resolved a"]),
        ({"labels": "db"}, ["firing b"]),
        ({"statuses": "resolved", "kinds": "subgraph"}, ["resolved a"]),
        ({"min_score": 0.1}, []),
        ({"detectors": "graphvigil"}, []),
    ],
)
def test_filters(filters, wanted, tmp_path):
    label = {"op": "node", "id": "b2", "label": "db", "time": 0}
    events = [label, *in_turn("a", "b"), *triangle("a", "remove_edge", time=300)]
    (tmp_path / "alerts.jsonl").touch()
    until_idle(tmp_path, **watching(tmp_path, events, log={"file": "alerts.jsonl", **filters}))
    alerts = lines((tmp_path / "alerts.jsonl").read_text())
    assert [f"{alert['status']} {alert['nodes'][0][0]}" for alert in alerts] == wanted


def test_chat_hears_of_the_past_only_what_is_still_open_and_as_mere_text(tmp_path):
    name = "<!channel> @all **[x](http://y)** _y_ <img src=x>"
    events = [*in_turn("over", name), *triangle("over", "remove_edge", time=DAY)]
    with Hook() as hook:
        url = f"json://127.0.0.1:{hook.port}/"
        until_idle(tmp_path, **watching(tmp_path, events, chat={"apprise": url}))
    (message,) = hook.taken
    assert "Firing" in message["title"]
    assert "channel" in message["message"]
    for alive in ("<!", "@all", "**", "](", "://", "<img", "_y"):
        assert alive not in message["message"]


def test_alertmanager_shows_an_incident_for_as_long_as_it_fires(tmp_path):
    with alertmanager(tmp_path) as url:

        def active():
            return json.loads(get(f"{url}/api/v2/alerts")[1])

        instances = {"url": [f"http://127.0.0.1:{free_port()}", url], "resend": "1s"}
        settings = watching(tmp_path, triangle("t"), am={"alertmanager": instances})
        with in_process(tmp_path, **settings) as (_, alerts):
            (first,) = eventually(active)
        with in_process(tmp_path, **settings):
            time.sleep(5)  # past the end that it was first given
            (later,) = active()
            write_lines(tmp_path / "events.jsonl", triangle("t", "remove_edge"))
            eventually(lambda: not active(), 3)
    assert later["endsAt"] > first["endsAt"]
    assert later["labels"] == first["labels"]
    assert later["labels"]["incident"] == alerts[0].incident


def test_notify_test(tmp_path):
    with Hook() as hook:
        settings = watching(tmp_path, [], up={"webhook": hook.url}, down={"webhook": Hook().url})
        config = write_config(tmp_path, **settings)
        assert cli("notify-test", config, "up").stdout == "up: delivered\n"
        assert "down: failed: cannot reach 127.0.0.1" in cli("notify-test", config, code=1).stdout
    assert [alert["status"] for alert in hook.taken] == ["firing", "resolved"] * 2
    assert not (tmp_path / "state").exists()


def test_a_parked_alert_that_is_sent_again_is_followed_by_the_last_word(tmp_path):
    events = [*in_turn("a"), *triangle("a", "remove_edge", time=100)]
    with Hook(lambda alert: 400 if alert["status"] == "firing" else 200) as hook:
        settings = watching(tmp_path, events, hook={"webhook": hook.url})
        until_idle(tmp_path, **settings)
        hook.answer = lambda _: 200
        cli("parked", tmp_path / "graphvigil.yaml", "--retry")
        until_idle(tmp_path, **settings)
    assert [alert["status"] for alert in hook.taken] == ["resolved", "firing", "resolved"]


def test_an_incident_that_grows_onto_a_watched_node_fires_for_its_watcher(tmp_path):
    events = [
        *in_turn("a"),
        *({"op": "edge", "source": "vip", "target": f"a{i}", "time": 100} for i in (0, 1)),
    ]
    watcher = {"file": "alerts.jsonl", "nodes": ["vip"], "statuses": ["firing", "resolved"]}
    until_idle(tmp_path, **watching(tmp_path, events, log=watcher))
    assert [alert["status"] for alert in lines((tmp_path / "alerts.jsonl").read_text())] == [
        "firing"
    ]


@pytest.mark.parametrize(
    "receiver",
    [
        "webhook: {url: 'http://127.0.0.1/', secret:hush}",
        "webhook: {http://127.0.0.1/hush}",
        "kafka: {topic: t, bootstrap_servers: 'SASL_SSL://me:hush@127.0.0.1:9092'}",
    ],
)
def test_a_slip_in_the_configuration_shows_no_secret(receiver, tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"detectors: {LOOPS}\nsubscriptions:\n  - name: s\n    {receiver}"
    )
    assert "hush" not in cli("check", tmp_path / "c.yaml", code=2).stderr
