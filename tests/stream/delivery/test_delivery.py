import base64
import json
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from graphvigil.stream.events.times import DAY
from graphvigil.stream.state.store.sqlite import SqliteStore
from tests.support.hook import Hook
from tests.support.inputs.events import LOOPS, in_turn, triangle
from tests.support.monitors import fired
from tests.support.programs.broker import free_port
from tests.support.programs.monitoring import alertmanager
from tests.support.running import (
    cli,
    eventually,
    get,
    in_process,
    lines,
    service,
    until_idle,
    watching,
    write_config,
    write_lines,
)
from tests.support.web import serving

SECRET = "whsec_" + base64.b64encode(b"not a real signing key").decode()


def test_webhooks_are_signed_and_in_order_and_no_redirect_is_followed(tmp_path):
    answers = [(302, {"location": "/elsewhere"})]
    with Hook(lambda _: answers.pop(0) if answers else 200) as hook:
        webhook = {"webhook": {"url": hook.url, "secret": SECRET}}
        alerts = until_idle(tmp_path, **watching(tmp_path, in_turn("a", "b"), hook=webhook))[1]
    assert hook.taken == alerts
    for _, body, headers, _ in hook.posts:
        assert Webhook(SECRET).verify(body, headers)["id"] == headers["webhook-id"]


def test_alerts_count_as_waiting_while_a_slow_receiver_is_at_work(tmp_path):
    answers = threading.Semaphore(4)
    with Hook(lambda _: answers.acquire(timeout=100) and 200) as hook:
        settings = watching(tmp_path, in_turn(*map(str, range(40))), slow={"webhook": hook.url})
        with serving(tmp_path, **settings) as api:
            eventually(lambda: len(api.get("alerts", limit=100)["alerts"]) == 40)
            eventually(lambda: len(hook.taken) == 4)
            eventually(lambda: api.get("subscriptions")["subscriptions"][0]["waiting"] == 36, 60)
            answers.release(36)
            eventually(lambda: api.get("subscriptions")["subscriptions"][0]["waiting"] == 0)
    assert len(hook.taken) == 40


def test_a_refused_alert_is_parked_and_can_be_sent_again(location, tmp_path):
    with Hook(lambda alert: 413 if "b0" in alert["nodes"] else 200) as hook:
        settings = watching(tmp_path, in_turn("a", "b", "c"), hook={"webhook": hook.url})
        until_idle(tmp_path, state=location, **settings)
        config = tmp_path / "graphvigil.yaml"
        (parked,) = lines(cli("parked", config).stdout)
        assert (fired(hook.taken), fired([parked["alert"]])) == (["a", "c"], ["b"])
        hook.answer = lambda _: 200
        cli("parked", config, "--retry")
        until_idle(tmp_path, state=location, **settings)
    assert (fired(hook.taken), cli("parked", config).stdout) == (["a", "b", "c"], "")


@pytest.mark.slow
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
        ({"min_score": 1.5}, []),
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


@pytest.mark.slow
def test_a_dead_target_of_an_apprise_url_neither_holds_up_nor_repeats_for_another(
    location, tmp_path
):
    def chat(*hooks):
        return {"apprise": ", ".join(f"json://127.0.0.1:{hook.port}/" for hook in hooks)}

    def heard(hook):
        return sorted(message["message"].partition("Nodes: ")[2][0] for message in hook.taken)

    with Hook() as healthy, Hook(lambda _: 500) as failing, Hook() as mended:
        settings = watching(tmp_path, in_turn("a", "b"), chat=chat(failing, healthy))
        with serving(tmp_path, state=location, **settings) as api:
            eventually(lambda: len(failing.posts) > 2 and len(healthy.taken) >= 2)
            assert api.get("subscriptions")["subscriptions"][0]["failing"]
        until_idle(tmp_path, state=location, **watching(tmp_path, [], chat=chat(healthy, mended)))
    assert heard(healthy) == heard(mended) == ["a", "b"]


def test_an_alert_that_only_some_recipients_took_is_parked_and_not_repeated(tmp_path):
    with Hook(lambda message: 500 if message["topic"] == "down" else 200) as hook:
        chat = {"apprise": f"ntfy://127.0.0.1:{hook.port}/up/down?mode=private&image=no"}
        until_idle(tmp_path, **watching(tmp_path, in_turn("a", "b"), chat=chat))
    assert [message["topic"] for message in hook.taken] == ["up", "up"]
    parked = lines(cli("parked", tmp_path / "graphvigil.yaml").stdout)
    assert [entry["subscription"] for entry in parked] == ["chat", "chat"]
    assert "only some of its recipients" in parked[0]["reason"]


def test_alerts_go_on_after_one_that_is_too_large_for_its_topic(broker, tmp_path):
    topic = broker.topic(1, max_message_bytes=2500)
    bus = {"kafka": {"bootstrap_servers": broker.address, "topic": topic}}
    until_idle(tmp_path, **watching(tmp_path, in_turn("a", "b" * 250, "c"), bus=bus))
    assert fired(json.loads(record.value) for record in broker.read(topic)) == ["a", "c"]
    (parked,) = lines(cli("parked", tmp_path / "graphvigil.yaml").stdout)
    assert "too large" in parked["reason"]


def test_dead_letters_reach_a_compacted_topic_each_under_a_key_of_its_own(broker, tmp_path):
    topic = broker.topic(1, cleanup_policy="compact")
    letters = {"kafka": {"bootstrap_servers": broker.address, "topic": topic}}
    with in_process(tmp_path, **watching(tmp_path, [1, 2]), dead_letters=letters):
        eventually(lambda: len(broker.read(topic)) == 2, 60)
    assert sorted({record.key: record.value for record in broker.read(topic)}.values()) == [
        b"1",
        b"2",
    ]


@pytest.mark.slow
def test_alertmanager_shows_an_incident_for_as_long_as_it_fires(tmp_path):
    with alertmanager(tmp_path) as url:
        instances = {"url": [f"http://127.0.0.1:{free_port()}", url], "resend": "1s"}
        settings = watching(tmp_path, triangle("t"), am={"alertmanager": instances})
        with in_process(tmp_path, **settings) as (_, alerts):
            (first,) = eventually(lambda: active(url))
        with in_process(tmp_path, **settings):
            (later,) = eventually(lambda: [a for a in active(url) if a["endsAt"] > first["endsAt"]])
            write_lines(tmp_path / "events.jsonl", triangle("t", "remove_edge"))
            eventually(lambda: not active(url))
    assert later["labels"] == first["labels"]
    assert later["labels"]["incident"] == alerts[0].incident


@pytest.mark.slow
@pytest.mark.parametrize("ahead", [0.05, 0.9, 600, -600])
def test_alertmanager_hears_of_an_incident_and_its_end_whatever_our_clock_says(
    ahead, tmp_path, monkeypatch
):
    clock = SimpleNamespace(time=lambda: time.time() + ahead)
    monkeypatch.setattr("graphvigil.stream.delivery.receivers.alertmanager.time", clock)
    with alertmanager(tmp_path) as url:
        for op, shown in (("edge", 1), ("remove_edge", 0)):
            until_idle(tmp_path, **watching(tmp_path, triangle("t", op), am={"alertmanager": url}))
            assert len(active(url)) == shown


def active(url):
    return json.loads(get(f"{url}/api/v2/alerts")[1])


def test_notify_test(tmp_path):
    with Hook() as hook:
        settings = watching(tmp_path, [], up={"webhook": hook.url}, down={"webhook": Hook().url})
        config = write_config(tmp_path, **settings)
        assert cli("notify-test", config, "up").stdout == "up: delivered\n"
        assert "down: failed: cannot reach 127.0.0.1" in cli("notify-test", config, code=1).stdout
    assert [alert["status"] for alert in hook.taken] == ["firing", "resolved"] * 2
    assert not (tmp_path / "state").exists()


def test_a_parked_alert_that_is_sent_again_is_followed_by_the_last_word(location, tmp_path):
    events = [*in_turn("a"), *triangle("a", "remove_edge", time=100)]
    with Hook(lambda alert: 400 if alert["status"] == "firing" else 200) as hook:
        settings = watching(tmp_path, events, hook={"webhook": hook.url})
        until_idle(tmp_path, state=location, **settings)
        hook.answer = lambda _: 200
        cli("parked", tmp_path / "graphvigil.yaml", "--retry")
        until_idle(tmp_path, state=location, **settings)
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


@pytest.mark.slow
def test_commands_leave_the_writing_to_a_service_that_is_running(location, tmp_path, monkeypatch):
    writers, transaction = set(), SqliteStore.transaction
    monkeypatch.setattr(
        SqliteStore, "transaction", lambda store, **_: writers.add(store) or transaction(store)
    )
    with Hook(lambda _: 413) as hook:
        settings = watching(tmp_path, [*in_turn("a"), "bad"], hook={"webhook": hook.url})
        with serving(tmp_path, state=location, **settings) as api:
            config = tmp_path / "graphvigil.yaml"
            eventually(lambda: cli("parked", config).stdout and api.get("rejected")["rejected"])
            cli("parked", config, "--retry")
            eventually(lambda: len(hook.posts) == 2)
            cli("rejected", config, "--retry")
            eventually(lambda: [r["number"] for r in api.get("rejected")["rejected"]] == [2])
            cli("parked", config, "--drop")
            eventually(lambda: not cli("parked", config).stdout)
    assert len(writers) == isinstance(location, Path)
