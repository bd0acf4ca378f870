"""The service's throughput from Kafka, by the form of the records."""

import gc
import json
import tempfile
import threading
import uuid
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks.common import peak_megabytes, timed
from graphvigil.stream.config import Settings
from graphvigil.stream.service.lifecycle import Service
from graphvigil.stream.service.warmup import warm_up
from graphvigil.stream.state.commit import Committer
from tests.support.programs.broker import Broker
from tests.support.programs.postgres import Postgres
from tests.support.programs.registry import Registry
from tests.support.running import eventually

_EVENTS, _ROWS = 400_000, 100_000
_DETECTORS = [{"name": "d", "scan": {"stream": "s"}}]
_TYPES = {"op": "string", "node": "string", "stream": "string", "event_id": "string"}
_TYPES |= {"value": "double", "time": "double"}
_SCHEMA = {"type": "record", "name": "Count"}
_SCHEMA["fields"] = [{"name": name, "type": kind} for name, kind in _TYPES.items()]
_RULE = {"op": "count", "fields": {name: name for name in ("node", "stream", "value", "time")}}


def _counts(number):
    for i, node in enumerate(np.random.default_rng(0).integers(1000, size=number).tolist()):
        count = {"op": "count", "node": f"host-{node}", "stream": "s", "event_id": f"e{i}"}
        yield count | {"value": 1.0, "time": 1.6e9 + i / 2}


def _changes(number, key_of=int, rows=None):
    """Debezium's records of a table that grows to so many `rows`, which are then updated."""
    for i, row in enumerate(_counts(number)):
        op, key = "u" if i >= (rows or number) else "c", {"id": key_of(i % (rows or number))}
        source = {"table": "cases", "ts_ms": row["time"] * 1000, "lsn": i + 1}
        yield key, {"op": op, "before": None, "after": row | key, "source": source}


def _uuid(number):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


def _json(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _published(broker, records):
    topic = broker.topic(3)
    with KafkaProducer(bootstrap_servers=broker.address, linger_ms=50, batch_size=1 << 18) as out:
        for key, value in records:
            out.send(topic, value, key)
    return {"bootstrap_servers": broker.address, "topics": [topic]}


def _rate(folder, source, events, state=None, clock="cpu"):
    """Events a second of the service's CPU or of the `wall`, from when it is ready to the last."""
    state = state or tempfile.mkdtemp(dir=folder)
    settings = Settings(state=state, http=None, sources=[source], detectors=_DETECTORS)
    service = Service(settings, lambda alert: None)
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        eventually(lambda: service.ready)
        outcomes = service.engine.admission.outcomes

        def counted():
            return outcomes["count", "applied"] + outcomes["count", "late"]

        with timed() as spent:
            before = counted()
            eventually(lambda: counted() == events, 600)
    finally:
        service.stop()
        thread.join()
    return (events - before) / getattr(spent, clock)


def _bare_loop(kafka, events=_EVENTS):
    address, (topic,), count = kafka["bootstrap_servers"], kafka["topics"], 0
    options = {"auto_offset_reset": "earliest", "max_poll_records": 5000}
    with KafkaConsumer(bootstrap_servers=address, **options) as consumer, timed() as spent:
        consumer.assign([TopicPartition(topic, number) for number in range(3)])
        while count < events:
            for records in consumer.poll(1000).values():
                for record in records:
                    json.loads(record.value)
                count += len(records)
    return events / spent.cpu


def _without_commits(folder, source):
    def forget(*_, **__):
        pass

    with mock.patch.object(Committer, "commit", forget):
        return _rate(folder, source, _EVENTS)


def ingest():
    """The same counts as JSON and as Avro, over 3 partitions."""
    warm_up(Settings(detectors=_DETECTORS))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((broker := Broker(folder).start()).stop)
        stack.callback((registry := Registry(folder).start()).stop)
        plain, avro = (
            _published(broker, ((c["node"].encode(), encode(c)) for c in _counts(_EVENTS)))
            for encode in (_json, registry.register("counts", _SCHEMA))
        )
        framed = {"kafka": avro, "schema_registry": registry.url}
        runs = {
            "The bare loop": lambda: _bare_loop(plain),
            "JSON": lambda: _rate(folder, {"kafka": plain}, _EVENTS),
            "JSON, with no commits": lambda: _without_commits(folder, {"kafka": plain}),
            "Avro": lambda: _rate(folder, framed, _EVENTS),
        }
        gc.freeze()  # as the service does, so that the bare loop has the same advantage
        gc.set_threshold(50_000)
        rates = np.median([[run() for run in runs.values()] for _ in range(3)], axis=0)
    for name, rate in zip(runs, rates, strict=True):
        print(
            f"{name}: {rate:,.0f} events a second of CPU, {rate / rates[0]:.2f} of the bare loop "
            f"and {rate / rates[1]:.2f} of JSON"
        )


def debezium():
    """Debezium's changes of a table of counts, against a loop that only reads and parses them."""
    warm_up(Settings(detectors=_DETECTORS))
    gc.freeze()
    gc.set_threshold(50_000)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((broker := Broker(folder).start()).stop)
        for name, records, changes, events in (
            ("Inserts with serial keys", _ROWS, _changes(_ROWS), _ROWS),
            ("Inserts with random keys", _ROWS, _changes(_ROWS, _uuid), _ROWS),
            (
                "Nine updates to an insert",
                _ROWS,
                _changes(_ROWS, rows=_ROWS // 10),
                _ROWS * 19 // 10,
            ),
            ("Ten times the serial inserts", 10 * _ROWS, _changes(10 * _ROWS), 10 * _ROWS),
        ):
            topic = _published(broker, (map(_json, change) for change in changes))
            source = {"kafka": topic, "debezium": True, "map": [_RULE]}
            bare, rate = _bare_loop(topic, _ROWS), _rate(folder, source, events) * records / events
            print(
                f"{name}: {rate:,.0f} rows a second of CPU, {rate / bare:.2f} of the bare loop; "
                f"{peak_megabytes():.0f} MB so far",
                flush=True,
            )


def postgresql():
    """The counts as JSON into a state on SQLite and into one in PostgreSQL on the same machine."""
    warm_up(Settings(detectors=_DETECTORS))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((broker := Broker(folder).start()).stop)
        stack.callback((postgres := Postgres()).close)
        source = {
            "kafka": _published(broker, ((c["node"].encode(), _json(c)) for c in _counts(_EVENTS)))
        }
        for clock in ("cpu", "wall"):
            rates = [
                [_rate(folder, source, _EVENTS, state, clock) for state in (None, postgres.state())]
                for _ in range(5)
            ]
            local, remote = np.median(rates, axis=0)
            print(
                f"Events a second of {clock}: {local:,.0f} on SQLite and {remote:,.0f} on "
                f"PostgreSQL, which is {remote / local:.2f} of it"
            )
