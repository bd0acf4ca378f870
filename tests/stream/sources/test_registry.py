"""Avro and JSON through a real schema registry."""

import io
import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import fastavro
import pytest
from kafka import KafkaProducer

from graphvigil.stream.events.times import DAY
from graphvigil.stream.sources.decoding import registry as schemas
from graphvigil.stream.sources.decoding.avro import reader
from tests.support.engines import counts_held, edges_of, engine_of_state
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.programs.topics import produce, source
from tests.support.running import cli, eventually, get, lines, until_idle, write_config
from tests.support.web import serving

pytestmark = pytest.mark.xdist_group("registry")
MILLISECONDS = {"type": "long", "logicalType": "timestamp-millis"}
NANOSECONDS = {"type": "long", "logicalType": "timestamp-nanos"}


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


EDGE = record("Edge", op="string", source="string", target="string", time="double")


def through(registry, broker, topic, **options):
    return [source(broker, topic, schema_registry={"url": registry.url})[0] | options]


def story(alerts):
    return [(a["id"], a["status"], a["nodes"], a["time"], a["score"]) for a in alerts]


def test_avro_gives_the_alerts_of_json_through_a_new_schema_and_a_restart_of_the_registry(
    registry, broker, tmp_path
):
    def days(first, last):
        return [
            event
            for day in range(first, last)
            for event in [
                *triangle(f"t{day}", time=day * DAY),
                *(
                    {"op": "count", "node": f"t0{n}", "time": day * DAY + 60, "baseline": 2.0}
                    | {"value": 40.0 if (day % 7, n) == (2, 1) else 2.0}
                    for n in range(3)
                ),
            ]
        ]

    count = record(
        "Count", op="string", node="string", time="double", value="double", baseline="double"
    )
    newer = record(
        "Count",
        op="string",
        note=["null", "string"],
        node="string",
        time=MILLISECONDS,
        value="float",
        baseline="double",
    )
    edge, old, new = (
        registry.register(f"events-{n}", s) for n, s in enumerate([EDGE, count, newer])
    )
    topic, plain = broker.topic(1), broker.topic(1)
    detectors = [*LOOPS, {"name": "d", "scan": {"stream": "s"}}]
    produce(broker, plain, days(0, 14))
    expected = until_idle(
        tmp_path, state="json", sources=source(broker, plain), detectors=detectors
    )[1]
    assert {"subgraph", "cluster"} <= {alert["kind"] for alert in expected}

    settings = {"sources": through(registry, broker, topic), "detectors": detectors}
    produce(broker, topic, [(edge if e["op"] == "edge" else old)(e) for e in days(0, 7)])
    with serving(tmp_path, **settings) as api:
        eventually(lambda: api.service.engine.admission.outcomes["count", "applied"] == 21)
        registry.stop()
        try:
            later = [
                edge(e)
                if e["op"] == "edge"
                else new(e | {"time": datetime.fromtimestamp(e["time"], UTC)})
                for e in days(7, 14)
            ]
            produce(broker, topic, later)
            eventually(lambda: "schema registry" in get(f"{api.url}/readyz")[1])
        finally:
            registry.start()

        def detected():  # A registry that is slow to start also opens a `health` incident.
            return [a for a in api.get("alerts")["alerts"] if a["kind"] != "health"]

        eventually(lambda: len(detected()) >= len(expected))
        assert sorted(story(detected())) == sorted(story(expected))
        assert (api.get("rejected")["rejected"], get(f"{api.url}/readyz")[0]) == ([], 200)


def test_each_record_that_cannot_be_read_is_set_aside_with_its_cause(
    registry, broker, tmp_path, monkeypatch
):
    monkeypatch.setattr(schemas, "PATIENCE", 0.3)
    avro, topic = registry.register("edges", EDGE), broker.topic(1)
    framed = registry.register(
        "json", {"$schema": "http://json-schema.org/draft-07/schema#"}, "JSON"
    )
    sound = avro(triangle("x", time=0)[0])
    bad = {
        sound[:-3]: "not Avro of its schema",
        sound + b"more": "left over",
        b"\0\0\0\xff\xff" + sound[5:]: "has no schema 65535",
        b"\0\xff\0\0\0" + sound[5:]: "not with the id",
    }
    good = [*map(avro, triangle("a", time=0)), *map(framed, triangle("j", time=0))]
    produce(broker, topic, [*bad, *good, *triangle("p", time=0)])
    alerts = until_idle(tmp_path, sources=through(registry, broker, topic), detectors=LOOPS)[1]
    assert fired(alerts) == ["a", "j", "p"]
    rejected = lines(cli("rejected", tmp_path / "graphvigil.yaml").stdout)
    assert all(
        cause in entry["reason"] for cause, entry in zip(bad.values(), rejected, strict=True)
    )


def test_avro_without_a_registry_names_the_key_and_can_be_fed_in_once_there_is_one(
    registry, broker, tmp_path
):
    avro, topic = registry.register("edges", EDGE), broker.topic(1)
    produce(broker, topic, map(avro, triangle("t", time=0)))
    until_idle(tmp_path, sources=source(broker, topic), detectors=LOOPS)
    assert cli("rejected", tmp_path / "graphvigil.yaml").stdout.count("`schema_registry`") == 3
    cli("rejected", tmp_path / "graphvigil.yaml", "--retry")
    sources = [source(broker, topic)[0] | {"schema_registry": registry.url}]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schemas, "_RETRY_WAITS", 60)
        assert fired(until_idle(tmp_path, sources=sources, detectors=LOOPS)[1]) == ["t"]


def test_debezium_in_avro_has_its_keys_and_its_logical_types(registry, broker, tmp_path):
    amount = {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 2}
    day = {"type": "int", "connect.name": "io.debezium.time.Date"}
    row = record("Value", id="int", payer="int", payee="int", amount=amount, day=day)
    facts, named = record("Source", table="string", ts_ms="long", lsn="long"), {}
    envelope = record(
        "Envelope", before=["null", row], after=["null", "Value"], source="Source", op="string"
    )
    registry.register("source", facts, named=named)
    references = [{"name": "Source", "subject": "source", "version": 1}]
    value = registry.register("pays-value", envelope, references=references, named=named)
    key, topic = registry.register("pays-key", record("Key", id="int")), broker.topic(3)
    with KafkaProducer(bootstrap_servers=broker.address) as producer:
        for n in (1, 2):
            after = {"id": n, "payer": n, "payee": 9, "amount": Decimal("10.50"), "day": 18_000}
            facts = {"table": "pays", "ts_ms": 18_000 * 86_400_000, "lsn": n}
            producer.send(
                topic, value({"after": after, "source": facts, "op": "c"}), key({"id": n})
            )
        producer.send(topic, None, key({"id": 1}))
    rules = [
        {"op": "edge", "fields": {"source": "payer", "target": "payee"}},
        {"op": "count", "fields": {"node": "payee", "value": "amount", "time": "day"}},
    ]
    sources, scan = through(registry, broker, topic, debezium=True, map=rules), {"stream": "s"}
    until_idle(
        tmp_path, sources=sources, detectors=[{"name": "d", "scan": scan}], timezone="America/Lima"
    )
    engine = engine_of_state(tmp_path / "state")
    assert edges_of(engine.graph) == {("2", "9")}
    ((period, counts),) = counts_held(scan := engine.detectors["d"]).items()
    assert (scan.settings.periods.start(period), counts) == (18_000 * DAY + 5 * 3600, {"9": 10.5})


def test_a_wrong_address_makes_reading_wait_and_shows_no_secret(registry, broker, tmp_path, caplog):
    avro, topic = registry.register("edges", EDGE), broker.topic(1)
    produce(broker, topic, map(avro, triangle("t", time=0)))
    login = {"url": f"{registry.url}/hush", "username": "me", "password": "hush"}
    with serving(
        tmp_path, sources=source(broker, topic, schema_registry=login), detectors=LOOPS
    ) as api:
        said = eventually(lambda: (page := get(f"{api.url}/readyz")[1]) * ("`url`" in page))
        assert api.get("rejected")["rejected"] == []
    assert "hush" not in said + caplog.text


def test_the_json_behind_a_frame_is_read_with_no_registry(tmp_path):
    framed = (b"\0\0\0\0\1" + json.dumps(event).encode() + b"\n" for event in triangle("t", time=0))
    (file := tmp_path / "events.jsonl").write_bytes(b"".join(framed))
    result = cli("replay", write_config(tmp_path, detectors=LOOPS), file)
    assert fired(lines(result.stdout)) == ["t"]


def test_a_topic_of_several_types_has_a_union_of_references_as_its_schema(
    registry, broker, tmp_path
):
    named, topic = {}, broker.topic(1)
    names = "bank.Paid", "bank.Asked"
    for name in names:
        registry.register(name, record(name, a="string", b="string", at=NANOSECONDS), named=named)
    references = [{"name": name, "subject": name, "version": 1} for name in names]
    number = registry.number_of("mixed-value", names, references=references)

    def framed(name, event):
        body = io.BytesIO()
        value = {"a": event["source"], "b": event["target"], "at": 1_600_000_000 * 10**9}
        fastavro.schemaless_writer(body, "long", names.index(name))
        fastavro.schemaless_writer(body, named[name], value)
        return b"\0" + number.to_bytes(4) + body.getvalue()

    produce(broker, topic, [framed(name, e) for name in names for e in triangle(name)])
    fields = {"source": "a", "target": "b", "time": "at"}
    rules = [{"op": "edge", "when": {"@type": "bank.Asked"}, "fields": fields}]
    sources = through(registry, broker, topic, map=rules)
    alerts = until_idle(tmp_path, sources=sources, detectors=LOOPS)[1]
    assert fired(alerts) == ["bank.Asked"]
    assert alerts[0]["time"].startswith("2020-09-13T12:26:40")


@pytest.mark.parametrize(
    ("kind", "logical", "written", "read"),
    [
        ("bytes", {"logicalType": "decimal", "precision": 2, "scale": 3}, b"\7", "Bw=="),
        ("bytes", {"logicalType": "decimal"}, b"\7", "Bw=="),
        ("long", {"logicalType": "decimal", "precision": 0}, 7, 7),
        ("string", {"logicalType": "timestamp-millis"}, "noon", "noon"),
        ("bytes", {"logicalType": "decimal", "precision": 3, "scale": 1}, b"\7", 0.7),
        ("long", {"logicalType": "timestamp-nanos"}, 1_500_000_999, "1970-01-01T00:00:01.500000Z"),
        ("long", {"logicalType": "local-timestamp-nanos"}, 10**9, "1970-01-01T00:00:01"),
    ],
)
def test_a_logical_type_is_read_and_an_invalid_one_gives_its_underlying_type(
    kind, logical, written, read
):
    schema = record("R", values={"type": "array", "items": {"type": kind, **logical}})
    fastavro.schemaless_writer(body := io.BytesIO(), {"type": "array", "items": kind}, [written])
    as_json = reader([json.dumps(schema)], debezium=False)
    assert json.loads(as_json(body.getvalue())) == {"values": [read]}


@contextmanager
def with_guids(registry):
    """Confluent's `/schemas/guids/`, which Apicurio lacks: a schema's GUID is here its number."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            number = UUID(self.path.removeprefix("/schemas/guids/")).int
            status, body = get(f"{registry.url}/schemas/ids/{number}")
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_schemas_id_may_come_in_a_header(registry, broker, tmp_path, monkeypatch):
    def send(name, frame):
        with KafkaProducer(bootstrap_servers=broker.address) as producer:
            for raw in map(framed, triangle(name, time=0)):
                producer.send(topic, raw[5:], headers=[("__value_schema_id", frame(raw[:5]))])

    monkeypatch.setattr(schemas, "PATIENCE", 0.3)
    monkeypatch.setattr(schemas, "_RETRY_WAITS", 60)
    framed, topic = registry.register("edges", EDGE), broker.topic(1)
    send("number", lambda frame: frame)
    send("guid", lambda frame: b"\1" + frame.rjust(16, b"\0"))
    alerts = until_idle(tmp_path, sources=through(registry, broker, topic), detectors=LOOPS)[1]
    assert fired(alerts) == ["number"]
    assert cli("rejected", tmp_path / "graphvigil.yaml").stdout.count("has no schema 0000") == 3
    cli("rejected", tmp_path / "graphvigil.yaml", "--retry")
    with with_guids(registry) as url:
        sources = source(broker, topic, schema_registry=url)
        assert fired(until_idle(tmp_path, sources=sources, detectors=LOOPS)[1]) == ["guid"]
