"""The same events give the same alerts however they arrive, from a file and through a broker."""

import gzip
import json
import time
from pathlib import Path

import pandas as pd
import pytest
from kafka import KafkaProducer

from graphvigil import match
from tests.support.inputs import rings
from tests.support.running import (
    cli,
    eventually,
    in_process,
    lines,
    until_idle,
    write_config,
    write_lines,
)

SWEEP = {"template": "(a)-->(b)", "within": "1m", "group_by": ["a"]}
SAMPLES = {
    "backlog-beside-live": (rings.RING, 10),
    "sorted-by-account": (rings.RING, 5),
    "fast-clock": (SWEEP | {"having": "count(distinct b) >= 10"}, 1),
    "sparse-last": ({"template": '(a)-->(b) where b.id = "mule"', "within": "1h"}, 1),
}


def detectors(rule):
    return [{"name": "rule", "subgraph": rule | {"alert": "any-match"}}]


def fired(alerts):
    assert [alert["summary"] for alert in alerts if alert["kind"] == "health"] == []
    return sorted(alert["nodes"] for alert in alerts if alert["status"] == "firing")


def sample(name):
    return lines(
        gzip.decompress((Path(__file__).parent / f"arrivals/{name}.jsonl.gz").read_bytes())
    )


def sent(broker, records, partitions=3):
    """A source that has some records, each a key and a value."""
    topic = broker.topic(partitions)
    with KafkaProducer(bootstrap_servers=broker.address, linger_ms=20) as producer:
        for key, value in records:
            producer.send(topic, json.dumps(value).encode(), json.dumps(key).encode())
    return {"kafka": {"bootstrap_servers": broker.address, "topics": [topic]}}


@pytest.fixture(params=["replayed", "followed", "through Kafka"])
def alerts_of(request, tmp_path):
    def run(events, rule, partitions=3):
        if request.param == "through Kafka":
            broker = request.getfixturevalue("broker")
            source = sent(broker, ((event["source"], event) for event in events), partitions)
        else:
            source = {"file": write_lines(tmp_path / "events.jsonl", events)}
        if request.param == "replayed":
            config = write_config(tmp_path, detectors=detectors(rule))
            result = cli("replay", config, source["file"])
            assert "aside" not in result.stderr
            return lines(result.stdout)
        _, alerts = until_idle(tmp_path, sources=[source], detectors=detectors(rule))
        assert not cli("rejected", tmp_path / "graphvigil.yaml").stdout
        return alerts

    return run


@pytest.mark.parametrize("arrival", rings.ARRIVALS)
def test_every_ring_is_found_once(arrival, alerts_of):
    span = 86400 if arrival == "fast clocks" else rings.YEAR
    events, planted = rings.payments(30_000, 40, span)
    assert fired(alerts_of(rings.ARRIVALS[arrival](events), rings.RING)) == planted


@pytest.mark.parametrize("name", SAMPLES)
def test_so_it_is_in_each_sample(name, alerts_of):
    rule, count = SAMPLES[name]
    found = fired(alerts_of(sample(name), rule, partitions=1))
    assert len(found) == len(set(map(tuple, found))) == count


@pytest.mark.parametrize("name", SAMPLES)
def test_a_running_service_needs_no_further_event_for_it(name, tmp_path):
    (rule, count), file = SAMPLES[name], write_lines(tmp_path / "events.jsonl", [])
    with in_process(tmp_path, sources=[{"file": file}], detectors=detectors(rule)) as (_, alerts):
        write_lines(file, sample(name))
        eventually(lambda: sum(alert.status == "firing" for alert in alerts) == count)


def test_a_clock_that_is_ahead_of_the_wall_clock_alerts_at_once(tmp_path):
    events, planted = rings.payments(300, 3, span=600, start=time.time() - 600)
    file = write_lines(tmp_path / "events.jsonl", rings.ARRIVALS["fast clocks"](events))
    settings = {"sources": [{"file": file}], "detectors": detectors(rings.RING)}
    with in_process(tmp_path, **settings) as (_, alerts):
        eventually(lambda: sorted(a.nodes for a in alerts if a.status == "firing") == planted)


def test_a_debezium_snapshot_in_key_order_has_the_rings_of_its_tables(tmp_path, broker):
    now = time.time()
    events, planted = rings.payments(10_000, 40, start=now - rings.YEAR)
    edges = pd.DataFrame(rings.ARRIVALS["by account"](events)).drop(columns="op")
    nodes = pd.DataFrame({"id": sorted({*edges["source"], *edges["target"]})})
    nodes["label"] = ["staff" if name[-2:] in ("0a", "5b") else "client" for name in nodes["id"]]
    rule = rings.RING | {"template": "(a:client)-->(b:client)-->(c:client)-->(a)"}

    def snapshot(table, rows):
        for key, row in enumerate(rows.to_dict("records")):
            source = {"table": table, "ts_ms": int(now * 1000), "snapshot": "true"}
            yield {table: key}, {"op": "r", "before": None, "after": row, "source": source}

    source = sent(broker, [*snapshot("payments", edges), *snapshot("accounts", nodes)])
    ends = {"source": "source", "target": "target", "time": "time"}
    source |= {"debezium": True}
    source["map"] = [
        {"table": "payments", "op": "edge", "fields": ends},
        {"table": "accounts", "op": "node", "fields": {"id": "id", "label": "label"}},
    ]
    _, alerts = until_idle(tmp_path, sources=[source], detectors=detectors(rule))
    listed = match(edges=edges, nodes=nodes, **rule)["matches"]
    found = sorted(a["nodes"] for a in alerts if (a["kind"], a["status"]) == ("subgraph", "firing"))
    assert found == sorted(each["nodes"] for each in listed)
    assert len(found) == len(planted) - 8
