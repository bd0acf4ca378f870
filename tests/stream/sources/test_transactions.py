"""Transactions and records that the client cannot parse, on a real broker."""

import json
from contextlib import contextmanager

from kafka import KafkaProducer, TopicPartition

from graphvigil.stream.events.times import DAY
from graphvigil.stream.sources import kafka
from graphvigil.stream.sources.partitions import merge
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.programs.topics import produce, source
from tests.support.running import cli, eventually, get, lines, until_idle
from tests.support.web import serving


@contextmanager
def transaction(broker, topic, events):
    """The events are in partition 0, and are committed at the end."""
    with KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for event in events:
            producer.send(topic, json.dumps(event).encode(), partition=0)
        producer.flush()
        yield
        producer.commit_transaction()


def test_records_behind_an_open_transaction_are_lag_and_hold_their_period_open(
    broker, tmp_path, monkeypatch
):
    def counts(node, days):
        return [{"op": "count", "node": node, "baseline": 1, "time": day * DAY} for day in days]

    def lag():
        metrics = get(f"{api.url}/metrics")[1].splitlines()
        return sum(float(m.split()[-1]) for m in metrics if m.startswith("graphvigil_consumer_lag"))

    def periods(node):
        (series,) = api.get("node", id=node)["counts"]
        return series["observed"], len(series["unclosed"])

    monkeypatch.setattr(kafka, "_STALLED", 1.0)
    monkeypatch.setattr(merge, "PATIENCE", 0.3)
    topic, detectors = broker.topic(2), [*LOOPS, {"name": "d", "scan": {"stream": "s"}}]
    with serving(tmp_path, sources=source(broker, topic), detectors=detectors) as api:
        with transaction(broker, topic, counts("held", [0])):
            produce(broker, topic, counts("held", [1, 2]), partition=0)
            eventually(lambda: lag() == 3, 60)
            produce(broker, topic, counts("free", range(4)) + triangle("t", time=3 * DAY), 1)
            eventually(lambda: api.get("alerts")["alerts"])  # all but the periods goes on
            assert periods("free") == ([], 4)
        eventually(lambda: periods("free") == ([1, 1], 2) or periods("free") == ([1, 1, 1], 1))
        assert periods("held")[0][:2] == [1, 1]
        eventually(lambda: lag() == 0)
        assert not api.service.engine.admission.outcomes["count", "late"]


def test_a_marker_that_retention_has_removed_is_no_loss(broker, tmp_path):
    topic = broker.topic(1)
    settings = {"sources": source(broker, topic), "detectors": LOOPS}
    with transaction(broker, topic, triangle("first")):
        pass
    assert fired(until_idle(tmp_path, **settings)[1]) == ["first"]
    with broker.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 4})
    produce(broker, topic, triangle("second"))
    assert fired(until_idle(tmp_path, **settings)[1]) == ["second"]


class NotText(str):
    def encode(self, *_):
        return b"\xff\xfe"


def test_a_record_with_a_header_name_that_is_not_text_is_set_aside_alone(broker, tmp_path):
    topic, events = broker.topic(1), [*triangle("a"), *triangle("b"), *triangle("c")]
    with KafkaProducer(bootstrap_servers=broker.address, linger_ms=5000) as producer:
        for offset, event in enumerate(events):  # in one batch
            name = NotText("xx") if offset == 4 else "é"
            producer.send(topic, json.dumps(event).encode(), headers=[(name, b"")])
    settings, config = (
        {"sources": source(broker, topic), "detectors": LOOPS},
        tmp_path / "graphvigil.yaml",
    )
    assert fired(until_idle(tmp_path, **settings)[1]) == ["a", "c"]
    (rejected,) = lines(cli("rejected", config).stdout)
    assert (rejected["offset"], json.loads(rejected["event"])) == (4, events[4])
    assert "not UTF-8" in rejected["reason"]
    cli("rejected", config, "--retry")
    assert fired(until_idle(tmp_path, **settings)[1]) == ["b"]
