"""The service against a real broker."""

import json
import random
import subprocess
import time

import pytest
from kafka import KafkaProducer

from graphvigil.stream.events.times import DAY
from tests.support.inputs.events import ATTRIBUTES, LOOPS, random_events, triangle
from tests.support.inputs.streams import flows
from tests.support.monitors import fired
from tests.support.outside import program
from tests.support.programs.broker import PASSWORD, USER, Broker, free_port
from tests.support.programs.topics import produce, source
from tests.support.running import (
    cli,
    eventually,
    lines,
    run_until_idle,
    service,
    spawn,
    until_idle,
    write_config,
    write_lines,
)


def test_reads_every_codec_from_several_topics(broker, tmp_path):
    codecs, topics = ["gzip", "lz4", "snappy", "zstd"], [broker.topic(2), broker.topic(1)]
    for codec in codecs:
        produce(broker, topics[0], triangle(codec) * 20, compression_type=codec)
        text = "".join(json.dumps(event) + "\n" for event in triangle(f"kcat-{codec}") * 20)
        kcat = [program("kcat"), "-P", "-b", broker.address, "-t", topics[1], "-z", codec]
        subprocess.run(kcat, input=text.encode(), check=True, timeout=60)
    result = run_until_idle(tmp_path, sources=source(broker, *topics), detectors=LOOPS)
    assert fired(lines(result.stdout)) == sorted(codecs + [f"kcat-{codec}" for codec in codecs])


def secured(broker, protocol):
    options = {"bootstrap_servers": broker.addresses[protocol], "security_protocol": protocol}
    if "SSL" in protocol:
        options["ssl_cafile"] = broker.certificate
    if protocol == "SSL":
        return options | {"ssl_certfile": broker.certificate, "ssl_keyfile": broker.key}
    mechanism = "SCRAM-SHA-512" if "SSL" in protocol else "PLAIN"
    credentials = {"sasl_plain_username": USER, "sasl_plain_password": "${KAFKA_PASSWORD}"}
    return options | credentials | {"sasl_mechanism": mechanism}


@pytest.mark.parametrize("protocol", ["SSL", "SASL_PLAINTEXT", "SASL_SSL"])
def test_sends_reads_and_alerts_over_tls_and_sasl(broker, tmp_path, monkeypatch, protocol):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    options, alerts = secured(broker, protocol), broker.topic(1)
    config = write_config(
        tmp_path,
        sources=source(broker, broker.topic(), **options),
        detectors=LOOPS,
        subscriptions=[{"name": "bus", "kafka": {**options, "topic": alerts}}],
    )
    cli("send", config, write_lines(tmp_path / "events.jsonl", triangle("t", time=0)))
    assert PASSWORD not in spawn("-v", "run", config, "--exit-when-idle").stderr
    assert fired(json.loads(record.value) for record in broker.read(alerts)) == ["t"]


def test_a_wrong_password_is_pointed_to_but_not_shown(broker, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", "wrong-horse")
    sources = source(broker, "any", **secured(broker, "SASL_PLAINTEXT"))
    message = spawn("run", write_config(tmp_path, sources=sources, detectors=LOOPS), code=2).stderr
    assert "check `security_protocol` and the credentials" in message
    assert "wrong-horse" not in message


@pytest.mark.slow
def test_an_unreachable_broker_is_named(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    sources = [{"kafka": {"bootstrap_servers": address, "topics": ["events"]}}]
    result = spawn("run", write_config(tmp_path, sources=sources, detectors=LOOPS), code=2)
    assert (
        f"cannot reach the Kafka broker at {address}: the connection was refused" in result.stderr
    )


def test_a_missing_topic_is_named_and_not_created(broker, tmp_path):
    config = write_config(tmp_path, sources=source(broker, "evnets"), detectors=LOOPS)
    events = write_lines(tmp_path / "events.jsonl", triangle("t"))
    assert "topic `evnets` does not exist" in spawn("run", config, code=2).stderr
    assert "topic `evnets` does not exist" in cli("send", config, events, code=2).stderr
    with broker.admin() as admin:
        assert "evnets" not in admin.list_topics()


def test_bad_records_are_set_aside_and_aborted_ones_never_seen(broker, tmp_path):
    topic = broker.topic(1)
    produce(broker, topic, [b"\xff{", None, {"op": "egde"}, *triangle("good")])
    with KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic) as producer:
        producer.init_transactions()
        for name, end in (
            ("kept", producer.commit_transaction),
            ("no", producer.abort_transaction),
        ):
            producer.begin_transaction()
            for event in triangle(name):
                producer.send(topic, json.dumps(event).encode())
            producer.flush()
            end()
    result = run_until_idle(tmp_path, sources=source(broker, topic), detectors=LOOPS)
    assert fired(lines(result.stdout)) == ["good", "kept"]
    rejected = lines(cli("rejected", tmp_path / "graphvigil.yaml").stdout)
    assert [(entry["topic"], entry["offset"]) for entry in rejected] == [
        (topic, n) for n in range(3)
    ]
    assert rejected[0]["base64"] == "/3s="
    assert "`op` is one of" in rejected[2]["reason"]


def test_a_partition_that_lags_in_catch_up_is_not_late_and_an_empty_one_stalls_nothing(
    broker, tmp_path
):
    topic, days = broker.topic(3), 40

    def counts(node, each_day):
        event = {"op": "count", "stream": "s", "node": node, "pad": "x" * 200}
        return [event | {"time": day * 86400} for day in range(days) for _ in range(each_day)]

    produce(broker, topic, counts("slow", 500), partition=0)
    produce(broker, topic, counts("quick", 1), partition=1)
    detectors = [{"name": "d", "scan": {"stream": "s"}}]
    with service(tmp_path, sources=source(broker, topic), detectors=detectors) as running:
        eventually(lambda: running.metric("scan_seconds_count") == days - 2)
        assert running.metric("events_total", outcome="applied") == 501 * days
        assert running.metric("consumer_lag_records") == 0
    with broker.admin() as admin:
        committed = admin.list_group_offsets("graphvigil")["graphvigil"]
    assert {tp.partition: at.offset for tp, at in committed.items() if tp.topic == topic} == {
        0: 500 * days,
        1: days,
        2: 0,
    }


def test_any_number_of_partitions_gives_the_graph_that_replay_does(broker, tmp_path):
    """The events are out of order, and many tie with the removal of one of their nodes."""
    events = random_events(random.Random(3), [f"n{i}" for i in range(14)], 1500, 100)
    file = write_lines(tmp_path / "events.jsonl", events)
    detector = {"template": "triangle", "every": 2, "threshold": 0.3}
    settings = {
        "graph": {"attributes": ATTRIBUTES},
        "detectors": [{"name": "d", "subgraph": detector}],
    }

    def story(output):
        return [(a["status"], a["nodes"], round(a["score"], 7)) for a in lines(output)]

    expected = story(cli("replay", write_config(tmp_path, **settings), file).stdout)
    assert len(expected) > 10
    for partitions in (1, 6):
        config = write_config(
            tmp_path,
            state=f"{partitions}",
            sources=source(broker, broker.topic(partitions)),
            **settings,
        )
        cli("send", config, file)
        assert story(spawn("run", config, "--exit-when-idle").stdout) == expected


def test_follows_an_added_partition_and_outlives_its_broker(broker, tmp_path):
    (tmp_path / "own").mkdir()
    own = Broker(tmp_path / "own").start()
    try:
        topic, alerts = own.topic(1), own.topic(1)
        file = write_lines(tmp_path / "events.jsonl", [])
        with service(
            tmp_path,
            sources=[*source(own, topic), {"file": file}],
            detectors=LOOPS,
            subscriptions=[
                {"name": "bus", "kafka": {"bootstrap_servers": own.address, "topic": alerts}}
            ],
        ) as running:
            with own.admin() as admin:
                admin.create_partitions({topic: 2})
            produce(own, topic, triangle("added"), partition=1)
            eventually(lambda: running.metric("deliveries_total", outcome="delivered"))

            own.stop()
            eventually(lambda: "cannot reach" in running.get("readyz")[1])
            assert running.get("healthz")[0] == 200
            write_lines(file, triangle("meanwhile", time=time.time()))
            eventually(lambda: running.metric("deliveries_total", outcome="failed"))

            own.start()
            produce(own, topic, triangle("after"), partition=0)
            eventually(lambda: running.metric("deliveries_total", outcome="delivered") == 3)
            eventually(lambda: running.get("readyz")[0] == 200)
        delivered = {record.value: json.loads(record.value) for record in own.read(alerts)}
        assert fired(delivered.values()) == ["added", "after", "meanwhile"]
    finally:
        own.stop()


def test_a_deleted_topic_is_named_and_not_created_again(broker, tmp_path):
    topic = broker.topic(3)
    with (
        service(tmp_path, sources=source(broker, topic), detectors=LOOPS) as running,
        broker.admin() as admin,
    ):
        admin.delete_topics([topic])
        eventually(lambda: f"{topic} is gone" in running.get("readyz")[1])
        assert topic not in admin.list_topics()


def test_a_second_send_of_old_counts_is_late_in_every_partition(broker, tmp_path):
    count = {"op": "count", "baseline": 1}
    first = [count | {"node": "a", "time": day * 86400} for day in range(10)]
    second = [count | {"node": node, "time": 3 * 86400, "value": 100} for node in "bcdefg"]
    detectors = [{"name": "d", "scan": {"stream": "s"}}]
    config = write_config(tmp_path, sources=source(broker, broker.topic(3)), detectors=detectors)
    for name, events in (("first", first), ("second", second)):
        cli("send", config, write_lines(tmp_path / f"{name}.jsonl", events))
    result = spawn("run", config, "--exit-when-idle")
    assert "16 events" in result.stderr
    assert not result.stdout


@pytest.mark.parametrize("scans", [[], [{"name": "d", "scan": {"stream": "cases"}}]])
def test_untimed_edges_are_warned_of_only_where_counts_could_be_late(scans, broker, tmp_path):
    (table := tmp_path / "edges.csv").write_text("source,target\na,b\n")
    config = write_config(
        tmp_path, sources=source(broker, broker.topic(1)), detectors=LOOPS + scans
    )
    assert ("will be late" in cli("send", config, table).stderr) == bool(scans)


def test_one_partition_or_six_give_the_cluster_alerts_that_replay_does(broker, tmp_path):
    events = flows(1, hours=28, attack=26)[0]
    events.sort(key=lambda event: event["time"] + 9 * random.Random(event["time"]).random())
    file = write_lines(
        tmp_path / "events.jsonl", [*events, {"op": "heartbeat", "time": 1002 * DAY}]
    )
    detectors = [{"name": c, "scan": {"count": c, "period": "1h"}} for c in ("edges", "new-peers")]

    def clusters(alerts):
        """The service raises them by the wall clock, and a replay by the events' times."""
        found = (alert | {"raised": None} for alert in alerts if alert["kind"] == "cluster")
        return sorted(found, key=lambda alert: alert["id"])

    expected = clusters(
        lines(cli("replay", write_config(tmp_path, detectors=detectors), file).stdout)
    )
    assert len(expected) >= 2
    for partitions in (1, 6):
        sources = source(broker, broker.topic(partitions))
        settings = {"state": str(partitions), "sources": sources, "detectors": detectors}
        cli("send", write_config(tmp_path, **settings), file)
        assert clusters(until_idle(tmp_path, **settings)[1]) == expected
