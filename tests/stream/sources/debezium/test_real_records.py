"""What Debezium 3.7.1 gave for PostgreSQL 15 under its default settings, through a real broker.

`records.tsv.gz` has the topic, the key and the value of each record. The tables are:

- `accounts`: 6 rows of which one is deleted, and one gets a long `bio` and then a new `age`;
- `links`: 1-2, 2-3 and 3-4, of which the first is deleted and the second becomes 2-5;
- `links_full`, with REPLICA IDENTITY FULL: two rows behind each of 1-2 and 3-4, less one of each;
- `rekeyed`: 300 edges, whose primary keys then all change;
- `cases`: 5 at a, in the snapshot, and 7 at b, both on the last day of the year.
"""

import gzip
import json
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
from kafka import KafkaProducer

from tests.support.engines import counts_held, edges_of, engine_of_state
from tests.support.programs.topics import source
from tests.support.running import cli, eventually, lines, until_idle, write_config

DAYS_BACK = 2191
"""The records are moved to 2020, so that they are in the past by any clock."""
RULES = [
    {"table": "accounts", "op": "node", "fields": {"id": "id", "label": "kind"}}
    | {"attrs": {"age": "age", "bio": "bio"}},
    *(
        {"table": table, "op": "edge", "fields": {"source": "payer", "target": "payee"}}
        for table in ("links", "links_full", "rekeyed")
    ),
    {"table": "cases", "op": "count", "time_unit": "d", "set": {"stream": "by-date"}}
    | {"fields": {"node": "county", "value": "n", "time": "day"}},
    {"table": "cases", "op": "count", "time_unit": "us", "set": {"stream": "by-time"}}
    | {"fields": {"node": "county", "value": "n", "time": "at"}},
]
SCANS = [{"name": s, "scan": {"stream": s, "grace": "3d"}} for s in ("by-date", "by-time")]
ENDS = {"links_full": 10, "rekeyed": 100}
"""Added to a table's nodes, to keep them apart from the others' in one graph."""


def real_records():
    text = gzip.decompress((Path(__file__).parent / "records.tsv.gz").read_bytes()).decode()
    for topic, key, value in (line.split("\t") for line in text.splitlines()):
        table = topic.rpartition(".")[2]
        if change := json.loads(value):
            change["source"]["ts_ms"] -= DAYS_BACK * 86_400_000
            moves = {"day": -DAYS_BACK, "at": -DAYS_BACK * 86_400 * 10**6}
            moves |= dict.fromkeys(("payer", "payee"), ENDS.get(table, 0))
            for row in filter(None, (change["before"], change["after"])):
                row |= {column: row[column] + by for column, by in moves.items() if column in row}
        yield table, key.encode(), change


def topics_for(broker, records, partitions, **configs):
    """A new one for each table."""
    prefix, tables = uuid.uuid4().hex[:8], dict.fromkeys(table for table, _, _ in records)
    return {t: broker.topic(partitions, f"{prefix}.public.{t}", **configs) for t in tables}


def send(broker, topics, records):
    with KafkaProducer(bootstrap_servers=broker.address, linger_ms=50, batch_size=8192) as producer:
        for table, key, change in records:
            producer.send(topics[table], change and json.dumps(change).encode(), key)


def following(broker, topics, zone="UTC", rules=RULES):
    sources = [source(broker, *topics.values())[0] | {"debezium": True, "map": rules}]
    return {"sources": sources, "detectors": SCANS, "timezone": zone}


def assert_as_the_tables(folder, bio="x" * 100, **settings):
    until_idle(folder, **settings)
    engine = engine_of_state(folder / "state")
    graph = engine.graph
    rekeyed = {(str(n + 100), str(n + 1100)) for n in range(1, 301)}
    assert edges_of(graph) == {("2", "5"), ("3", "4"), ("11", "12"), ("13", "14")} | {
        tuple(sorted(pair)) for pair in rekeyed
    }
    ages = {n: graph.given("age", graph.numbers[n]) for n in "123456" if n in graph.numbers}
    assert {n: age for n, age in ages.items() if age} == {
        "1": 99,
        "2": 22,
        "3": 23,
        "4": 24,
        "5": 25,
    }
    assert (graph.given("bio", graph.numbers["1"]) or "")[:100] == bio
    for scan in engine.detectors:
        held = {p: counts for p, counts in counts_held(scan).items() if counts}
        ((period, counts),) = held.items()
        start = scan.settings.periods.on_the_wall(scan.settings.periods.start(period))
        assert (time.gmtime(start)[:3], counts) == ((2020, 12, 31), {"a": 5, "b": 7})
    assert cli("rejected", folder / "graphvigil.yaml").stdout == ""


@pytest.mark.parametrize(("partitions", "zone"), [(1, "America/Los_Angeles"), (3, "Asia/Tokyo")])
def test_each_table_ends_as_it_is_through_kills_and_a_repeated_snapshot(
    partitions, zone, broker, tmp_path
):
    records = list(real_records())
    snapshot = [record for record in records if record[2] and record[2]["op"] == "r"]
    topics = topics_for(broker, records, partitions)
    config = write_config(tmp_path, **(settings := following(broker, topics, zone)))
    for step, some in (
        ("rows-committed", records[:12]),
        ("rows-stored", snapshot + records[12:700]),
    ):
        send(broker, topics, some)
        doomed = [sys.executable, "-m", "tests.support.crashes.doomed", step, "1"]
        result = subprocess.run([*doomed, "run", config, "--exit-when-idle"], capture_output=True)
        assert result.returncode == -9, result.stderr
    send(broker, topics, records[700:])
    assert_as_the_tables(tmp_path, **settings)


def test_each_table_ends_as_it_is_after_compaction(broker, tmp_path):
    """One service has read the rows before they were deleted, and one starts afterwards."""
    records, seen, first, rest = list(real_records()), set(), [], []
    for record in records:
        later = record[:2] in seen or json.loads(record[1])["id"] > 5000
        (rest if later and "xxx" not in str(record) else first).append(record)
        seen.add(record[:2])
    eager = {"cleanup_policy": "compact", "segment_ms": 100, "min_cleanable_dirty_ratio": 0}
    send(broker, topics := topics_for(broker, first, 3, **eager), first)
    settings, earlier, later = following(broker, topics), tmp_path / "a", tmp_path / "b"
    earlier.mkdir(), later.mkdir()
    until_idle(earlier, **settings)
    send(broker, topics, rest)

    def compacted():
        with KafkaProducer(bootstrap_servers=broker.address) as producer:
            for topic in topics.values():  # only a segment that has been closed is compacted
                for partition in range(3):
                    producer.send(topic, b'{"ts_ms": 1}', b"beat", partition=partition)
        values = [record.value for topic in topics.values() for record in broker.read(topic)]
        return not any(b'"op": "d"' in value for value in values if value)

    eventually(compacted)
    assert_as_the_tables(earlier, **settings)
    assert_as_the_tables(later, bio="", **settings)  # no record that is left has it


def test_a_numeric_without_its_schema_names_the_setting_and_loses_nothing_else(broker, tmp_path):
    records = [record for record in real_records() if record[0] in ("accounts", "cases")]
    rules = [
        RULES[0] | {"attrs": {"age": "age", "balance": "balance"}},
        RULES[-2] | {"fields": RULES[-2]["fields"] | {"value": "amount"}},
    ]
    send(broker, topics := topics_for(broker, records, 1), records)
    until_idle(tmp_path, **following(broker, topics, rules=rules))
    reasons = [
        entry["reason"] for entry in lines(cli("rejected", tmp_path / "graphvigil.yaml").stdout)
    ]
    assert len(reasons) == 10
    assert all("`decimal.handling.mode`" in reason for reason in reasons)
    graph = engine_of_state(tmp_path / "state").graph
    assert (graph.given("age", graph.numbers["1"]), "balance" in graph.columns) == (99, False)

    cli("rejected", tmp_path / "graphvigil.yaml", "--retry")
    until_idle(tmp_path, **following(broker, topics, rules=[RULES[0], RULES[-2]]))
    assert cli("rejected", tmp_path / "graphvigil.yaml").stdout == ""
    engine = engine_of_state(tmp_path / "state")
    assert list(counts_held(engine.detectors["by-date"]).values()) == [{"a": 5, "b": 7}]
    assert engine.graph.given("age", engine.graph.numbers["1"]) == 99
    assert not engine.graph.present()[engine.graph.numbers["6"]]


def test_a_truncate_in_one_partition_takes_back_the_rows_of_all(broker, tmp_path):
    records = [record for record in real_records() if record[0] in ("rekeyed", "links")]
    settings = following(broker, topics := topics_for(broker, records, 3))
    send(broker, topics, records)
    until_idle(tmp_path, **settings)
    last = [change for table, _, change in records if table == "rekeyed" and change][-1]

    def later(steps, **fields):
        facts = last["source"] | {name: last["source"][name] + steps for name in ("lsn", "ts_ms")}
        return last | {"before": None, "source": facts, **fields}

    truncate = later(1, op="t", after=None)
    insert = later(2, op="c", after={"id": 1, "payer": 8, "payee": 9})
    send(broker, topics, [("rekeyed", None, truncate), ("rekeyed", b'{"id":1}', insert)])
    for _ in range(2):
        until_idle(tmp_path, **settings)
        graph = engine_of_state(tmp_path / "state").graph
        assert edges_of(graph) == {("2", "5"), ("3", "4"), ("8", "9")}
    assert cli("rejected", tmp_path / "graphvigil.yaml").stdout == ""


def test_a_rule_finds_its_match_in_a_snapshot_that_is_in_the_order_of_keys(broker, tmp_path):
    read = next(change for _, _, change in real_records() if change["op"] == "r")
    facts, now = read["source"] | {"table": "links"}, read["source"]["ts_ms"] // 1000
    ring = [(1, 2, 300), (2, 3, 200), (3, 1, 100)]
    rows = [row for n, edge in enumerate(ring) for row in (edge, *[(10 + n, 20 + n, 0)] * 50)]
    records = [
        ("links", b'{"id":%d}' % n, read | {"source": facts, "after": after})
        for n, (a, b, ago) in enumerate(rows)
        for after in [{"id": n, "a": a, "b": b, "at": now - ago - 10 * 86_400 * bool(ago)}]
    ]
    topics = topics_for(broker, records, 3)
    send(broker, topics, records)
    rules = [{"op": "edge", "fields": {"source": "a", "target": "b", "time": "at"}}]
    rule = {"template": "(a)-->(b)-->(c)-->(a)", "alert": "any-match", "within": "1h"}
    detectors = {"detectors": [{"name": "rings", "subgraph": rule}]}
    alerts = until_idle(tmp_path, **following(broker, topics, rules=rules) | detectors)[1]
    assert [sorted(a["nodes"]) for a in alerts if a["status"] == "firing"] == [["1", "2", "3"]]
