"""Mapped fields, Debezium, bad records and limits."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil import Monitor
from graphvigil.simulation import CALM, CYCLE, SETTINGS, Simulation
from graphvigil.stream.errors import EventError
from graphvigil.stream.events import columns
from graphvigil.stream.events.record import record_of
from graphvigil.stream.events.schema import encode
from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.sources.decoding.decoders import decoder_for
from graphvigil.stream.sources.partitions.partition import Records
from graphvigil.stream.sources.partitions.positions import Position
from graphvigil.stream.state import encoding
from tests.support.crashes.faults import stored
from tests.support.engines import counts_held
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.programs.topics import produce, source
from tests.support.running import cli, lines, until_idle, write_lines

NOW = 1.7e9
FLOWS = [
    {
        "op": "edge",
        "fields": {"source": "id.orig_h", "target": "dst.ip", "time": "ts"},
        "attrs": {"bytes": "n"},
        "time_unit": "ms",
    },
    {
        "op": "count",
        "fields": {"node": "dst.ip", "value": "n"},
        "set": {"stream": "s"},
        "when": {"ok": False},
    },
]
TABLES = [
    {"op": "edge", "table": "links", "fields": {"source": "a", "target": "b"}},
    {"op": "node", "table": "hosts", "fields": {"id": "id"}, "attrs": {"load": "load"}},
    {
        "op": "count",
        "table": "cases",
        "fields": {"node": "ward", "value": "n", "time": "day"},
        "time_unit": "d",
    },
]
HOSTILE = [
    b'{"op": "edge", "source": "a"',
    b'{"op": "edge", "source": "\xff", "target": "b"}',
    b'{"op": "count", "node": "sim-host-001", "value": NaN}',
    b'{"op": "count", "node": "sim-host-001", "value": 1e999}',
    b'{"op": "count", "node": ["sim-host-001"]}',
    b'{"op": "remove_node", "id": "sim-host-001", "time": 1600000000000}',
    b'{"op": "heartbeat", "time": "2999-01-01T00:00:00Z"}',
    b'{"op": "node", "id": "a", "more": ' + b"[" * 101 + b"]" * 101 + b"}",
    json.dumps({"op": "node", "id": "a", "attrs": dict.fromkeys(range(2001), 1)}).encode(),
    b"[]",
]


def one(raw, key=None):
    return Records([raw], lambda _: Position(0, 0, ""), NOW, [key])


def events_of(record, **options):
    decoded = decoder_for(SourceSettings(file="f", **options), None)(
        one(json.dumps(record).encode()), NOW
    )
    for reason in decoded.faults().values():
        raise EventError(reason)
    made = columns.events_of(decoded)
    return [{k: v for k, v in json.loads(encode(e)).items() if v is not None} for e in made]


def test_a_record_becomes_the_events_of_each_rule_that_applies():
    flow = {"id.orig_h": "a", "dst": {"ip": 7}, "ts": "1500", "n": 40, "ok": True}
    edge = {"op": "edge", "time": 1.5, "source": "a", "target": "7", "attrs": {"bytes": 40}}
    assert events_of(flow, map=FLOWS) == [edge]
    count = {"op": "count", "node": "7", "stream": "s", "value": 40}
    assert events_of(flow | {"ok": False}, map=FLOWS) == [edge, count]
    with pytest.raises(EventError, match=r"no `dst\.ip`"):
        events_of(flow | {"dst": 3}, map=FLOWS)


@pytest.mark.parametrize(
    ("table", "op", "before", "after", "wanted"),
    [
        ("links", "r", None, {"a": 1, "b": 2}, ["edge 9.0 1 2"]),
        ("links", "u", {"a": 1, "b": 2}, {"a": 1, "b": 3}, ["remove_edge 9.0 1 2", "edge 9.0 1 3"]),
        ("links", "u", {"a": 1, "b": 2}, {"a": 1, "b": 2}, ["edge 9.0 1 2"]),
        ("hosts", "u", None, {"id": 1, "load": None}, ["node 9.0 1 {'load': None}"]),
        ("hosts", "d", {"id": 1}, None, ["remove_node 9.0 1"]),
        (
            "cases",
            "u",
            {"ward": "a", "n": 2, "day": 1},
            {"ward": "b", "n": 3, "day": 1},
            ["count 86400.0 a -2.0", "count 86400.0 b 3.0"],
        ),
        ("others", "c", None, {"id": 1}, []),
        ("links", "m", None, None, []),
    ],
)
def test_debezium(table, op, before, after, wanted):
    change = {"op": op, "before": before, "after": after, "source": {"table": table, "ts_ms": 9000}}
    for record in (change, {"schema": {}, "payload": change}):
        events = events_of(record, map=TABLES, debezium=True)
        told = [[e.pop("op"), e.pop("time"), *e.values()] for e in events]
        assert [" ".join(map(str, facts)) for facts in told] == wanted
    assert events_of(None, map=TABLES, debezium=True) == []


KEYS = (
    "op time id source target node value total attrs label ts n ok dst ip id.orig_h a b day ward "
)
KEYS += "before after payload table ts_ms event_id count baseline stream"
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
WORDS = ["edge", "node", "count", "c", "u", "d", "links", "cases", "2020-01-01", "1e400", 10**400]
JSON = st.recursive(
    LEAVES | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
)
SOUND = [
    {"op": "edge", "source": "a", "target": "b", "attrs": {"n": 1}},
    {"op": "count", "node": "a", "value": 1},
    {"id.orig_h": "a", "dst": {"ip": 7}, "ts": 1, "n": 4, "ok": False},
    *(
        {"op": op, "before": row, "after": row, "source": {"table": table, "ts_ms": 1}}
        for op in "ud"
        for table, row in (("links", {"a": 1, "b": 2}), ("cases", {"ward": 1, "n": 2, "day": 3}))
    ),
]
DECODERS = [
    decoder_for(SourceSettings(file="f", **options), None)
    for options in ({}, {"map": FLOWS}, {"map": TABLES, "debezium": True})
]


@st.composite
def damaged(draw):
    record = inner = json.loads(json.dumps(draw(st.sampled_from(SOUND))))
    while isinstance(inner.get(key := draw(st.sampled_from([*inner, "time"]))), dict) and draw(
        st.booleans()
    ):
        inner = inner[key]
    inner[key] = draw(JSON)
    return record


@pytest.mark.slow
@settings(max_examples=8 * settings().max_examples)
@given(st.binary(max_size=30) | (JSON | damaged()).map(lambda value: json.dumps(value).encode()))
def test_any_record_gives_events_that_can_be_stored_or_a_reason(raw):
    for decoder, key in [*((decoder, None) for decoder in DECODERS), (DECODERS[-1], raw[:9])]:
        decoded = decoder(one(raw, key), NOW)
        assert len(decoded)
        assert encoding.encode(record_of(decoded))
        assert all(-1e11 < (event.time or 0) < 2 * NOW for event in columns.events_of(decoded))


def test_hostile_records_change_nothing_and_are_all_accounted_for(broker, tmp_path):
    simulation, draw = Simulation(0, 1.6e9), random.Random(0)
    good = [encode(event) for n in range(CALM + CYCLE) for event in simulation.period(n)[0]]
    mixed = list(good)
    for i in range(len(good) // 100):
        mixed.insert(draw.randrange(len(mixed)), HOSTILE[i % len(HOSTILE)])
    results, dead = [], broker.topic(1)
    for name, records in (("clean", good), ("mixed", mixed)):
        (folder := tmp_path / name).mkdir()
        produce(broker, topic := broker.topic(1), records)
        letters = {"kafka": {"bootstrap_servers": broker.address, "topic": dead}}
        alerts = until_idle(
            folder, sources=source(broker, topic), **SETTINGS, dead_letters=letters
        )[1]
        results.append(
            ([(a["id"], a["score"]) for a in alerts], stored(folder / "graphvigil.yaml"))
        )
    assert results[0] == results[1]
    bad = [(offset, record) for offset, record in enumerate(mixed) if record in HOSTILE]
    listed = lines(cli("rejected", folder / "graphvigil.yaml").stdout)
    assert [entry["offset"] for entry in listed] == [offset for offset, _ in bad]
    assert [(int(dict(r.headers)["graphvigil-offset"]), r.value) for r in broker.read(dead)] == bad


def test_rejected_records_are_fed_in_again_once_the_mapping_is_mended(tmp_path):
    records = [{"from": event["source"], "to": event["target"]} for event in triangle("t")]
    file, config = (
        write_lines(tmp_path / "flows.jsonl", [*records, "junk"]),
        tmp_path / "graphvigil.yaml",
    )

    def run(target):
        rule = {"op": "edge", "fields": {"source": "from", "target": target}}
        return until_idle(tmp_path, sources=[{"file": file, "map": rule}], detectors=LOOPS)[1]

    assert [alert["evidence"]["problem"] for alert in run("too")] == ["rejecting"]
    assert cli("rejected", config, "--raw").stdout == file.read_text()
    cli("rejected", config, "--retry")
    resolved, *alerts = run("to")
    assert (resolved["kind"], resolved["status"], fired(alerts)) == ("health", "resolved", ["t"])
    assert [entry["line"] for entry in lines(cli("rejected", config).stdout)] == [4]


@pytest.mark.parametrize(("limit", "refused"), [({"max_nodes": 3}, 1), ({"max_edges": 2}, 2)])
def test_a_graph_at_its_limit_refuses_only_what_would_add_to_it(limit, refused):
    monitor = Monitor({"graph": limit, "detectors": LOOPS})
    monitor.feed([*triangle("t"), {"op": "edge", "source": "t0", "target": "x"}, triangle("t")[0]])
    assert [f"graph.{next(iter(limit))}" in why for _, why in monitor.rejected] == [True] * refused


def change_of(before, after, **source):
    return {"op": "u", "before": before, "after": after, "source": {"ts_ms": 9000, **source}}


def test_a_changed_row_removes_nothing_that_it_still_stands_for():
    rules = [
        {"op": "node", "fields": {"id": "id"}, "when": {"kind": k}, "set": {"label": k}}
        for k in (1, 2)
    ]
    for kind in (1, 2):
        change = change_of({"id": "a", "kind": 1}, {"id": "a", "kind": kind})
        (event,) = events_of(change, map=rules, debezium=True)
        assert (event["op"], event["label"]) == ("node", str(kind))


def test_a_changed_edge_is_as_new_as_the_change():
    rule = {"op": "edge", "fields": {"source": "a", "target": "b", "time": "made"}}
    row = {"a": 1, "b": 2, "made": 5}
    assert events_of(change_of(row, row), map=rule, debezium=True)[0]["time"] == 9


def test_a_changed_count_that_is_sent_again_counts_once():
    change = change_of(*({"ward": "a", "n": n, "day": 0} for n in (5, 6)), table="cases", lsn=7)
    events = [event for _ in range(2) for event in events_of(change, map=TABLES, debezium=True)]
    assert sum({event["event_id"]: event["value"] for event in events}.values()) == 1


@pytest.mark.parametrize("limit", [{"max_edges": 1}, {"max_nodes": 2}])
def test_only_the_refused_events_of_a_record_are_fed_in_again(limit, tmp_path):
    rules = [
        {"op": "edge", "fields": {"source": "a", "target": "b"}},
        {"op": "count", "fields": {"node": "a"}},
    ]
    file = write_lines(tmp_path / "flows.jsonl", [{"a": 1, "b": 2}, {"a": 3, "b": 4}])
    settings = {
        "sources": [{"file": file, "map": rules}],
        "detectors": [{"name": "d", "scan": {"stream": "s"}}],
    }
    until_idle(tmp_path, graph=limit, **settings)
    assert len(lines(cli("rejected", tmp_path / "graphvigil.yaml").stdout)) == 1
    cli("rejected", tmp_path / "graphvigil.yaml", "--retry")
    engine = until_idle(tmp_path, **settings)[0].engine
    assert list(counts_held(engine.detectors["d"]).values()) == [{"1": 1, "3": 1}]
    assert len(engine.graph.edges) == 2


def test_a_map_that_applies_to_nothing_says_what_the_records_have(tmp_path, caplog):
    file = write_lines(tmp_path / "flows.jsonl", [{"a": "x", "b": "y", "action": "DENY"}] * 100)
    rule = {"op": "edge", "fields": {"source": "a", "target": "b"}, "when": {"action": "deny"}}
    until_idle(tmp_path, sources=[{"file": file, "map": rule}], detectors=LOOPS)
    assert "One has {'action': 'DENY'}" in caplog.text
