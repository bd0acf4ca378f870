"""Changes of a model table, through the decoder, the engine and the state."""

import base64
import itertools
import json
import random
import re
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphvigil.stream.config import Settings
from graphvigil.stream.driver import Driver
from graphvigil.stream.events import columns
from graphvigil.stream.events.schema import encode
from graphvigil.stream.events.times import DAY
from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.decoding.decoders import Origin, decoder_for
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Position, Rejected
from graphvigil.stream.state import memory
from graphvigil.stream.state.commit import Committer, stored_positions
from graphvigil.stream.state.recovery import recover
from graphvigil.stream.state.store import open_store
from tests.support.durable import located
from tests.support.engines import counts_held, edges_of

NOW, START = 1.7e9, 18_000 * DAY
UNAVAILABLE = "__debezium_unavailable_value"
EDGE = {"op": "edge", "fields": {"source": "a", "target": "b"}}
COUNT = {"op": "count", "fields": {"node": "a", "value": "n", "time": "day"}, "time_unit": "d"}
NODE = {"op": "node", "fields": {"id": "owner"}}
RULES = [EDGE | {"when": {"n": [1, 2, 3]}}, COUNT | {"set": {"stream": "s"}}, NODE]
SETTINGS = Settings(detectors=[{"name": "d", "scan": {"stream": "s", "grace": "9d"}}])


def change(op, before, after, lsn=1, ms=START * 1000):
    source = {"table": "t", "ts_ms": ms, "lsn": lsn}
    return {"op": op, "before": before, "after": after, "source": source}


def history(draw, whole_rows, truncating):
    """A table at its end, and the keys and values of the records that led there."""

    def row(key):
        ends = {"a": draw.choice("abc"), "b": draw.choice("xy"), "owner": draw.choice("PQRS")}
        return {"id": key, **ends, "n": draw.randrange(1, 5), "day": 17_998 + draw.randrange(3)}

    def old(key):
        return (
            table[key]
            if whole_rows
            else {c: type(v)() for c, v in table[key].items()} | {"id": key}
        )

    table, ms, log = {key: row(key) for key in range(draw.randrange(5))}, START * 1000, []
    streamed = 0
    for lsn in range(10, 10 + draw.randrange(1, 50)):
        ms += draw.choice([0, 0, 1, 2000])
        key, other, what = draw.randrange(8), draw.randrange(8), draw.random()
        if lsn == 10 or what < 0.08:  # a snapshot, whose clock may be ahead of the next change's
            log += [(k, change("r", None, r, lsn, ms + 50)) for k, r in table.items()]
            streamed = len(log)
        elif what < 0.16:  # the connector starts again from an earlier change
            log += log[draw.randint(streamed, len(log)) :]
            streamed = len(log)
        elif truncating and what < 0.24:
            ms += 100  # in another partition, only its time tells that a snapshot came before it
            log.append((key, change("t", None, None, lsn, ms)))
            table.clear()
        elif key not in table:
            table[key] = row(key)
            log.append((key, change("c", None, table[key], lsn, ms)))
        elif what < 0.55:
            new = table[key] | dict(draw.sample(sorted(row(key).items()), 2))
            log.append((key, change("u", table[key] if whole_rows else None, new, lsn, ms)))
            table[key] = new
        else:
            log += [(key, change("d", old(key), None, lsn, ms)), (key, None)]
            gone = table.pop(key)
            if what < 0.8 and other not in table and other != key:
                table[other] = gone | {"id": other}
                log.append((other, change("c", None, table[other], lsn, ms)))
    return table, log


class Following:
    """A service by hand. It decodes ahead of what it applies, and can be killed at any time."""

    def __init__(self, state, partitions, rules):
        self.store, self._logs, self._rules = open_store(state, owner=True), partitions, rules
        assert self.store.lead()
        ops = {value["op"] for log in partitions for _, value, _ in log if value}
        self._racing = "t" in ops and len(partitions) > 1
        """Whether a row can be read before the TRUNCATE that has freed its key."""
        self.restart()

    def restart(self):
        recovered, positions = recover(self.store, None), stored_positions(self.store)
        self._committer = Committer(self.store, recovered and recovered.shelf)
        held = memory.open_memory(self.store)
        self.engine = recovered.engine if recovered else self._committer.new_engine(SETTINGS, None)
        self._driver, self._partitions, self._read = Driver(self.engine, journalled=True), [], []
        source = SourceSettings(file="f", debezium=True, map=self._rules)
        for key in map(str, range(len(self._logs))):
            origin = Origin("t", "t", key, held, (), 1e10, lambda: self.engine.clock.reached)
            decoder = decoder_for(source, None, origin)
            self._partitions.append(RecordPartition(key, key, SETTINGS, decoder, lambda _: {}))
            self._read.append(positions[key].position.offset if key in positions else 0)
            if key in positions:
                self._partitions[-1].resume(positions[key])
        self._driver.follow([Source(*self._partitions)])
        if not recovered:
            self._committer.begin_checkpoint(self.engine)
            self.commit()

    def read(self, number, most):
        first = self._read[number]
        if some := self._logs[number][first : first + most]:
            self._read[number] += len(some)
            keys = [json.dumps({"id": key}).encode() for key, *_ in some]
            values = [value and json.dumps(value).encode() for _, value, _ in some]
            records = Records(
                values, lambda i: Position(first + i + 1, some[i][2], ""), START + 200, keys
            )
            self._partitions[number].push(records, NOW)

    def push_pending(self):
        for partition, read in zip(self._partitions, self._read, strict=True):
            if partition.decoder.has_pending_events():
                position = Position(read, read, "")
                partition.push(Records([None], [position].__getitem__, START + 200), NOW)

    def apply(self, *, ended=False):
        self._driver.turn(NOW, ended=ended)
        while self._driver.backlogged:
            self._driver.turn(NOW, ended=ended)

    def commit(self):
        self._committer.commit(self.engine, pending := self._driver.take(), {}, whole=True)
        assert all(self._racing and "after a TRUNCATE" in r.reason for r in pending.rejected)


@pytest.mark.slow
@settings(max_examples=2 * settings.default.max_examples)
@given(st.integers(0, 2**32), st.integers(1, 4), st.booleans(), st.booleans())
def test_the_graph_and_the_counts_equal_the_table(seed, partitions, whole_rows, compacted):
    with tempfile.TemporaryDirectory() as folder:
        follow(Path(folder), seed, partitions, whole_rows, compacted, RULES)


@pytest.mark.slow
def test_so_they_do_where_new_rows_are_stored_in_blocks(postgres, tmp_path, monkeypatch):
    """Without nodes, which rows share, new rows are applied at once."""
    monkeypatch.setattr(memory, "_FEWEST", 1)
    for seed in range(60):
        state = tmp_path / str(seed) if seed % 6 else located(postgres.state())
        follow(state, seed, 1 + seed % 4, seed % 3 == 0, seed % 5 == 0, RULES[:2])


def follow(state, seed, partitions, whole_rows, compacted, rules):
    table, log = history(draw := random.Random(seed), whole_rows, truncating=not compacted)
    offsets = [itertools.count() for _ in range(partitions)]
    log = [(key, value, next(offsets[key % partitions])) for key, value in log]
    if compacted:
        cleaned = draw.randint(0, len(log))
        last = {key: at for at, (key, *_) in enumerate(log[:cleaned])}
        kept = draw.randint(0, cleaned)  # what had been read before
        log = [r for at, r in enumerate(log) if not kept <= at < cleaned or last[r[0]] == at]
    logs = [[record for record in log if record[0] % partitions == n] for n in range(partitions)]
    service = Following(state, logs, rules)
    for _ in range(draw.randrange(25)):
        service.read(draw.randrange(partitions), draw.randint(1, 9))
        steps = [
            service.push_pending,
            service.apply,
            lambda: service.apply(ended=True),
            service.commit,
        ]
        for step in draw.sample(steps, draw.randrange(4)):
            step()
        if draw.random() < 0.15:
            service.restart()
    for number in draw.sample(range(partitions), partitions):
        service.read(number, len(log))
    service.push_pending()
    service.apply(ended=True)
    service.commit()
    service.store.close()
    graph, rows, counts = service.engine.graph, table.values(), Counter()
    assert edges_of(graph) == {(row["a"], row["b"]) for row in rows if row["n"] < 4}
    owners = {graph.ids[n] for n in np.flatnonzero(graph.present())} & set("PQRS")
    assert owners == {row["owner"] for row in rows if NODE in rules}
    for row in rows:
        counts[row["day"], row["a"]] += row["n"]
    scan = service.engine.detectors["d"]
    assert counts == {
        (scan.settings.periods.start(period) / DAY, node): count
        for period, held in counts_held(scan).items()
        for node, count in held.items()
        if count
    }


class Topic:
    """Gives what each record comes to, in words."""

    def __init__(self, *rules, inherited=(), zone=None):
        source = SourceSettings(file="f", debezium=True, map=list(rules))
        self._decode = decoder_for(source, zone, Origin("t", "t", "0", inherited=inherited))
        self._offset = 0

    def events(self, value, key=1, retried=None):
        self._offset += 1
        place = Position(0, retried.number if retried else self._offset, "")
        key = key if isinstance(key, dict | None) else {"id": key}
        raw, keys = value and json.dumps(value).encode(), [json.dumps(key).encode()]
        self.records = Records([raw], lambda _: place, START, keys, retried=retried)
        batch = self._decode(self.records, NOW)
        self.faults = list(batch.faults().values())
        return [json.loads(encode(event)) for event in columns.events_of(batch)]

    def __call__(self, *arguments, **options):
        shown = "op", "id", "source", "target", "node", "value", "total"
        return [
            " ".join(str(event[name]) for name in shown if name in event)
            + " keyed" * ("key" in event)
            for event in self.events(*arguments, **options)
        ]


ROW = {"id": 1, "a": "a", "b": "b", "n": 2, "day": 18_000, "owner": "P"}
BLANK = {"id": 1, "a": "", "b": "", "n": 0, "day": 0, "owner": ""}


def test_a_snapshot_or_a_change_that_comes_again_makes_no_event():
    topic, update = Topic(EDGE, COUNT, NODE), change("u", None, ROW | {"n": 3}, 6)
    assert len(topic(change("r", None, ROW))) == 3
    assert topic(change("r", None, ROW, ms=START * 1000 + 9)) == []
    assert topic(update) == ["count a -2.0", "count a 3.0", "edge a b keyed", "node P"]
    assert topic(change("u", None, ROW, 5)) == topic(update) == []


def test_a_delete_that_comes_again_does_not_remove_the_row_that_has_taken_its_key():
    topic = Topic(NODE)
    log = [change("c", None, ROW, 1), change("d", BLANK, None, 2), None, change("c", None, ROW, 3)]
    assert list(map(topic, log)) == [["node P"], ["remove_node P"], [], ["node P"]]
    assert list(map(topic, log)) == [[]] * 4


def test_a_total_outlives_a_change_of_its_rows_key_in_either_order():
    topic = Topic(COUNT | {"fields": {"node": "a", "total": "n", "time": "day"}})
    topic(change("c", None, ROW))
    assert topic(change("c", None, ROW, 2), key=2) == ["count a 2.0"]
    assert topic(change("d", BLANK, None, 2)) == []
    (gone,), (back,) = topic.events(None, key=2), topic.events(change("c", None, ROW, 3), key=3)
    assert (gone["total"], back["total"]) == (0, 2)
    assert START < gone["time"] < back["time"] < START + 0.001


def test_a_long_value_that_an_update_leaves_out_is_kept():
    text = "a text so long that it is stored apart"
    topic = Topic(EDGE | {"attrs": {"memo": "memo", "n": "n"}, "when": {"memo": text}})
    topic(change("c", None, ROW | {"memo": text}))
    (edge,) = topic.events(change("u", None, ROW | {"memo": UNAVAILABLE, "n": 3}, 2))
    assert edge["attrs"] == {"memo": text, "n": 3}


def test_a_row_that_loses_an_end_loses_its_edge_and_says_why():
    topic = Topic(EDGE, NODE)
    topic(change("c", None, ROW))
    assert topic(change("u", None, ROW | {"b": None}, 2)) == ["remove_edge keyed", "node P"]
    assert topic.faults == ["the record has no `b`, from which `target` comes"]


def test_a_mistyped_year_that_is_mended_leaves_no_trace():
    topic = Topic(EDGE | {"fields": EDGE["fields"] | {"time": "day"}, "time_unit": "d"}, COUNT)
    assert (topic(change("c", None, ROW | {"day": 90_000})), len(topic.faults)) == ([], 2)
    assert topic(change("u", None, ROW, 2)) == ["count a 2.0", "edge a b keyed"]
    assert not topic.faults


@pytest.mark.parametrize(
    ("record", "events", "unknown"),
    [
        (change("d", ROW, None), ["remove_edge a b", "count a -2.0"], []),
        (change("d", BLANK, None), [], ["edge", "count"]),
        (None, [], ["edge", "count"]),
        (change("u", ROW, ROW | {"n": 3}), ["count a -2.0", "count a 3.0", "edge a b"], []),
        (change("u", ROW, ROW | {"b": "c"}), ["remove_edge a b", "edge a c keyed"], []),
        (change("u", None, ROW), [], ["count"]),
    ],
)
def test_a_row_from_before_the_memory_goes_by_its_old_values_or_is_reported(
    record, events, unknown
):
    topic = Topic(EDGE, COUNT, inherited=["edge", "count"])
    assert topic(record) == events
    assert [fault.split()[1] for fault in topic.faults] == unknown
    assert all("REPLICA IDENTITY FULL" in fault for fault in topic.faults)
    if record and record["op"] == "d":
        assert (topic(None), topic.faults) == ([], [])


@pytest.mark.parametrize("key", [None, 1])
@pytest.mark.parametrize(
    ("record", "events"),
    [
        (change("d", ROW, None), [("remove_edge", 1)]),
        (change("d", BLANK, None), [("remove_edge", 1)]),
        (change("u", ROW, ROW | {"n": 3}), [("edge", 1)]),
        (change("u", ROW, ROW | {"b": "c"}), [("edge", 1)]),
        (change("u", ROW, ROW | {"id": 2}), [("remove_edge", 1), ("edge", 2)]),
    ],
)
def test_with_a_mapped_key_it_leaves_the_other_edges_of_its_pair_alone(key, record, events):
    topic = Topic(EDGE | {"fields": EDGE["fields"] | {"key": "id"}}, inherited=["edge"])
    assert [(event["op"], int(event["key"])) for event in topic.events(record, key)] == events
    assert not topic.faults


def test_a_row_that_was_never_read_takes_nothing_back_but_the_node_of_its_key():
    topic = Topic(EDGE, COUNT, {"op": "node", "fields": {"id": "id"}})
    assert (topic(change("d", ROW, None)), topic.faults) == (["remove_node 1"], [])


def test_a_refused_event_is_fed_in_again_although_its_row_has_moved_on():
    topic, created = Topic(EDGE, COUNT), change("c", None, ROW)
    assert topic(created) == ["count a 2.0", "edge a b keyed"]
    refused = Rejected("t", {}, "", b"", [0], number=1, memo=topic.records.memo(0))
    topic(change("u", None, ROW | {"n": 3}, 2))
    assert topic(created, retried=refused) == ["count a 2.0"]


@pytest.mark.parametrize("delete", [None, ROW | {"__deleted": "true"}, BLANK | {"__op": "d"}])
def test_flattened_rows_are_followed(delete):
    topic = Topic(EDGE | {"table": "t"}, COUNT | {"table": "t"})
    assert topic(ROW | {"ts_ms": 5, "op": "pay"}) == ["count a 2.0", "edge a b keyed"]
    assert topic(ROW) == []
    assert topic(delete) == ["remove_edge keyed", "count a -2.0"]


def test_a_flattened_row_of_no_known_table_is_not_ignored():
    topic = Topic(EDGE | {"table": "links"})
    assert topic(ROW) == []
    assert "`add.fields`" in topic.faults[0]
    assert topic(ROW | {"__table": "links"}) == ["edge a b keyed"]
    for silent in (ROW | {"__table": "others"}, {"ts_ms": 5}):
        assert (topic(silent), topic.faults) == ([], [])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("io.debezium.time.Date", 18_000),
        ("io.debezium.time.Timestamp", 18_000 * 86_400_000),
        ("io.debezium.time.NanoTimestamp", 18_000 * 86_400 * 10**9),
    ],
)
def test_a_schema_gives_decimals_and_local_times(kind, value):
    def digits(number):
        return base64.b64encode(number.to_bytes(2, signed=True)).decode()

    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    row = {"fields": [{"field": "day", "name": kind}, {"field": "n", **decimal}]}
    after = ROW | {"day": value, "n": digits(1050), "m": {"scale": 1, "value": digits(-25)}}
    record = {"schema": {"fields": [row | {"field": "after"}]}, "payload": change("c", None, after)}
    zone = Settings(timezone="America/New_York", detectors=SETTINGS.detectors).timezone
    topic = Topic(COUNT | {"time_unit": "s"}, NODE | {"attrs": {"n": "n", "m": "m"}}, zone=zone)
    count, node = topic.events(record, key={"schema": {}, "payload": {"id": 1}})
    assert (count["value"], count["time"]) == (10.5, START + 4 * 3600)
    assert node["attrs"] == {"n": 10.5, "m": -2.5}
    assert topic(None) == ["count a -10.5", "remove_node P"]


@pytest.mark.parametrize(
    ("table", "read"),
    [("public.t", True), ("shop.public.t", True), ("audit.t", False), ("T", False)],
)
def test_a_table_may_be_named_with_its_schema_and_one_that_no_rule_reads_is_told(
    table, read, caplog
):
    record = change("c", None, ROW)
    record["source"] |= {"db": "shop", "schema": "public"}
    assert Topic(EDGE | {"table": table})(record) == ["edge a b keyed"] * read
    assert ("No rule reads the table 'shop.public.t'" in caplog.text) != read


def test_a_flattened_row_is_not_taken_for_the_end_of_a_transaction():
    topic = Topic(EDGE)
    assert topic(ROW | {"status": "open", "event_count": 3}) == ["edge a b keyed"]
    assert (topic({"status": "END", "id": "5:9", "event_count": 3}, 2), topic.faults) == ([], [])


def test_a_truncate_takes_back_the_rows_before_it_and_once_only():
    topic = Topic(EDGE, COUNT, NODE)
    log = [change("c", None, ROW, 1), change("t", None, None, 2), change("c", None, ROW, 3)]
    made = ["count a 2.0", "edge a b keyed", "node P"]
    taken_back = ["remove_edge keyed", "count a -2.0", "remove_node P"]
    assert [(topic(record), topic.faults) for record in log] == [
        (events, []) for events in (made, taken_back, made)
    ]
    assert list(map(topic, log)) == [[]] * 3


def test_a_truncate_says_so_if_some_rows_are_not_remembered():
    inheriting, unkeyed = Topic(EDGE, inherited=["edge"]), Topic(EDGE)
    unkeyed(change("c", None, ROW), key=None)
    for topic in (inheriting, unkeyed):
        topic(change("c", None, ROW))
        assert topic(change("t", None, None, 2), key=None) == ["remove_edge keyed"]
        assert "not remembered" in topic.faults[0]


@pytest.mark.parametrize("op", "cr")
def test_a_second_row_under_one_key_names_the_setting(op):
    topic = Topic(EDGE)
    topic(change(op, None, ROW), key={"a": "a"})
    for n, end in enumerate("cd", 2):
        topic(change(op, None, ROW | {"id": n, "b": end}, n), key={"a": "a"})
        assert re.search("`primary_key`.*`message.key.columns`", topic.faults[0])


@pytest.mark.parametrize("op", "cr")
def test_rows_that_share_a_key_are_told_apart_by_their_primary_key(op):
    topic, other = Topic(COUNT | {"primary_key": "id"}), ROW | {"id": 2, "n": 5}
    for record, events in [
        (change(op, None, ROW), ["count a 2.0"]),
        (change(op, None, other, 2), ["count a 5.0"]),
        (change("u", None, ROW | {"n": 3}, 3), ["count a -2.0", "count a 3.0"]),
        (change("u", other, other | {"id": 7}, 4), ["count a -5.0", "count a 5.0"]),
        (change("d", BLANK, None, 5), ["count a -3.0"]),
        (None, []),
        (change("d", BLANK | {"id": 7}, None, 6), ["count a -5.0"]),
    ]:
        assert (topic(record, key={"a": "a"}), topic.faults) == (events, [])
    for record in None, change("d", {"a": "z"}, None, 7):
        assert topic(record, key={"a": "z"}) == []
        assert "`primary_key`" in topic.faults[0]


def test_a_numeric_id_is_its_number_or_is_refused_by_name():
    def created(a, **field):
        record = change("c", None, ROW | {"a": a})
        schema = {"fields": [{"field": "after", "fields": [{"field": "a", **field}]}]}
        topic = Topic(EDGE)
        return topic({"schema": schema, "payload": record} if field else record) or topic.faults[0]

    decimal = "org.apache.kafka.connect.data.Decimal"
    assert created("Bw==", name=decimal, parameters={"scale": "0"}) == ["edge 7 b keyed"]
    assert created("Arw=", name=decimal, parameters={"scale": "2"}) == ["edge 7 b keyed"]
    assert created({"scale": 1, "value": "Rg=="}) == created(7.0) == ["edge 7 b keyed"]
    assert created("Bw==", type="string") == ["edge Bw== b keyed"]
    for inexact in ("Bw==", 2.0**60, 7.5):
        assert "`decimal.handling.mode` to `string`" in created(inexact)


@pytest.mark.parametrize("op", "cd")
def test_mongodbs_documents_are_refused_with_the_transformation_that_they_need(op):
    source = {"connector": "mongodb", "db": "shop", "collection": "t", "ts_ms": START * 1000}
    after = json.dumps({"_id": {"$numberLong": "1"}, "a": "a", "b": "b"}) if op == "c" else None
    topic = Topic(EDGE)
    assert topic({"op": op, "before": None, "after": after, "source": source}) == []
    assert "`ExtractNewDocumentState`" in topic.faults[0]


@pytest.mark.parametrize("timed", [{}, {"time": "at"}])
def test_an_updated_row_counts_once_in_a_scan_of_edges(tmp_path, monkeypatch, timed):
    scan = {"count": "edges", "field": "n", "at": "source"}
    monkeypatch.setitem(globals(), "SETTINGS", Settings(detectors=[{"name": "d", "scan": scan}]))
    versions, log = [("c", "a", 5), ("u", "a", 6), ("u", "b", 7)], []
    for n, (op, node, amount) in enumerate(versions, 1):
        row = {"id": 1, "a": node, "b": "x", "n": amount, "at": START}
        log.append((1, change(op, None, row, n, (START + n) * 1000), n))
    rule = {"op": "edge", "fields": EDGE["fields"] | timed, "attrs": {"n": "n"}}
    service = Following(tmp_path, [log], [rule])
    with closing(service.store):
        service.read(0, len(log))
        service.apply(ended=True)
        assert counts_held(service.engine.detectors["d"]) == {18_000: {"a": 0, "b": 7}}
