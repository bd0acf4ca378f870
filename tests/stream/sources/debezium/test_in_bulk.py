"""Records that are decoded many at once come to the same as when each is decoded alone."""

import json
import random
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.times import DAY
from graphvigil.stream.settings.connections import SourceSettings
from graphvigil.stream.sources.decoding.debezium import changes
from graphvigil.stream.sources.decoding.debezium.keys import row_keys
from graphvigil.stream.sources.decoding.debezium.rows import Rows
from graphvigil.stream.sources.decoding.decoders import Origin, decoder_for
from graphvigil.stream.sources.partitions.memory import MemoryRun
from graphvigil.stream.sources.partitions.partition import Records
from graphvigil.stream.sources.partitions.positions import Position
from graphvigil.stream.state import memory
from graphvigil.stream.state.migrations import migrate
from graphvigil.stream.state.store import open_store
from tests.support.durable import located
from tests.support.hook import Hook
from tests.support.samples import Sample

NOW, START = 1.7e9, 18_000 * DAY
EDGE = {"op": "edge", "fields": {"source": "a", "target": "b"}}
NODE = {"op": "node", "fields": {"id": "owner"}}
RULES = [
    EDGE | {"attrs": {"memo": "memo", "n": "n"}},
    EDGE | {"fields": EDGE["fields"] | {"time": "at"}, "when": {"n": [1, 2]}},
    {"op": "count", "fields": {"node": "a", "value": "n", "time": "at"}},
    {"op": "count", "fields": {"node": "b", "time": "at"}, "when": {"n": 3}, "table": "t"},
]
SHARED = [
    NODE,
    EDGE | {"fields": EDGE["fields"] | {"key": "owner"}},
    {"op": "count", "fields": {"node": "a", "total": "n", "time": "at"}},
]
ODD_COLUMNS = [
    {"a": None},
    {"a": "Bw=="},
    {"at": NOW + 9 * DAY},
    {"at": -1e12},
    {"at": "2019-04-14T00:00:00"},
    {"n": {"scale": 1, "value": "Rg=="}},
    {"memo": "a text so long that it is stored apart"},
    {"memo": "__debezium_unavailable_value"},
    {"payload": 1},
    {"memo": json.loads("[" * 120 + "]" * 120)},
]


def drawn_record(draw, number, oddity):
    """The key and value of a new row's record, which is changed in some way at times."""
    row = {"a": draw.choice("abc"), "b": draw.choice("xy"), "owner": draw.choice("PQ")}
    row |= {"n": draw.randrange(1, 5), "at": START + draw.randrange(9)}
    source = {"table": "t", "ts_ms": (START + number) * 1000, "lsn": number + 1}
    key, value = {"id": number}, {"op": draw.choice("ccr"), "after": row, "source": source}
    if draw.random() < oddity:
        row |= draw.choice(ODD_COLUMNS)
    if draw.random() < 2 * oddity:
        key = draw.choice([None, *({"id": max(0, number - back)} for back in (1, 1, 3, 9))])
        value = draw.choice([None, *(value | {"op": op} for op in "ccrudt")])
    if value and draw.random() < oddity:
        odd = {"table": "u"}, {"ts_ms": NOW * 2000}, {"ts_ms": START * 1000, "lsn": 1}
        source |= draw.choice(odd)
    if draw.random() < oddity:
        value = draw.choice([row, {"schema": None, "payload": value}, {"ts_ms": 5}, "text"])
    raw = value and json.dumps(value).encode()
    if raw and draw.random() < oddity:
        raw = draw.choice([raw[:-1], raw.replace(b"scale", rb"\u0073cale")])
    return key and json.dumps(key).encode(), raw


def written(note):
    if isinstance(note, MemoryRun):
        (key,), (data,) = note.keys, note.data
        return key, note.part, json.loads(data), None
    return note.key, note.part, json.loads(note.data or "0"), note.expires


def decoded(decoder, records, offsets):
    keys, values = zip(*records, strict=True)
    given = Records(values, lambda index: Position(0, offsets[index], ""), START + 30, keys)
    batch = decoder(given, NOW)
    columns = [batch[name].tolist() for name in ("offset", "undated", "op")]
    notes = [[written(n) for n in given.take_notes(at + 1)] for at in range(len(records))]
    return list(events_of(batch)), batch.faults(), columns, notes, given.memos, set(batch.texts)


def test_new_rows_in_bulk_equal_each_row_alone():
    insert, inserted = Rows.insert, []

    def counted(*arguments):
        inserted.append(insert(*arguments))
        return inserted[-1]

    for seed in range(300):
        draw = random.Random(seed)
        rules = draw.sample(RULES, draw.randint(1, 3)) + draw.sample(SHARED, seed % 8 == 0)
        source, inherited = (
            SourceSettings(file="f", debezium=True, map=rules),
            ["count"][: seed % 2],
        )
        fast, slow = (
            decoder_for(source, None, Origin("t", "t", "0", inherited=inherited)) for _ in range(2)
        )
        number, oddity = 0, draw.choice([0.02, 0.1])
        for _ in range(8):
            offsets = [number := number + draw.choice([1] * 30 + [2]) for _ in range(1 + seed % 6)]
            records = [drawn_record(draw, offset, oddity) for offset in offsets]
            with mock.patch.object(Rows, "insert", counted):
                found = decoded(fast, records, offsets)
            with (
                mock.patch.object(Rows, "insert", return_value=None),
                mock.patch.object(changes, "_are_small", return_value=False),
            ):
                assert found == decoded(slow, records, offsets), seed
    assert 300 < inserted.count(None) < len(inserted) - 300


@pytest.mark.parametrize(
    ("ordered", "key_of"), [(True, int), (True, "{:030}".format), (False, int)]
)
def test_the_memory_holds_what_a_dictionary_would(location, ordered, key_of, monkeypatch):
    monkeypatch.setattr(memory, "_MOST", 40)
    draw, pending, expected = random.Random(0), [], {}
    keys = row_keys("t", [{"id": key_of(n)} for n in range(1000, 4000)], ordered=ordered)
    with closing(open_store(located(location), owner=True)) as store:
        assert store.lead()
        held = memory.open_memory(store)
        for _ in range(60):
            start, part = draw.randrange(len(keys)), draw.choice("ab")
            some = keys[start : start + draw.choice([1, 9, 200, 600]) : draw.choice([1, 3])]
            assert held.holds_any(some) == any(key in expected for key in some)
            if draw.random() < 0.6:
                new = [key for key in some if key not in expected]
                pending.append(held.note_new(new, part, data := [draw.randbytes(2) for _ in new]))
                expected |= {key: {part: own} for key, own in zip(new, data, strict=True)}
            for key in draw.choices(some, k=draw.choice([0, 0, 0, 1, 5])):
                data, expires = draw.randbytes(draw.randrange(3)), draw.choice([None, 0.0, 1e12])
                pending.append(held.note(key, part, data, expires))
                expected.setdefault(key, {})[part] = data
            with held.loading(some):
                assert [held.recall(key) for key in some] == [expected.get(k, {}) for k in some]
            if draw.random() < 0.5:
                with store.transaction() as db:
                    memory.add(db, pending)
                last = {(n.key, n.part): n for n in pending if not isinstance(n, MemoryRun)}
                for note in (note for note in last.values() if note.expires == 0):
                    del expected[note.key][note.part]
                expected = {key: parts for key, parts in expected.items() if parts}
                while pending:
                    held.release(pending.pop(0))
                held = draw.choice([held, memory.open_memory(store)])
            assert held.recall_part(part) == {k: v[part] for k, v in expected.items() if part in v}
        rows = store.rows("SELECT count(*) FROM memory")[0][0]
    assert key_of is not int or not ordered or rows < len(expected)


def test_rows_are_stored_in_the_order_of_their_primary_keys():
    keys = row_keys("t", [{"id": n} for n in range(1000, 2000)], ordered=True)
    assert keys == sorted(keys)


@pytest.mark.slow
def test_a_row_that_format_2_has_stored_is_taken_back(tmp_path):
    """The stored values are those of commit aa5efe5."""
    name, share = "43c1c620bd486105de8bf6e291456440", "8549c22be5d2fef169bd055527802560"
    edge = {"key": f"{name}/0", "op": "edge", "source": "a", "target": "b", "time": START}
    row = [True, [edge, {"id": "P", "op": "node"}], {}, START, 0, ["", 1, 0], False]
    with Hook() as hook:
        sample = Sample(Path(__file__).parents[2] / "state/format_2/scans", tmp_path, hook)
    with closing(open_store(sample.folder / "state", owner=True)) as store:
        with store.transaction() as db:
            for key, part, data in (name, "", row), (share, "0", [2, START]):
                stored = bytes.fromhex(key), part, json.dumps(data).encode()
                db.execute("INSERT INTO memory VALUES (?, ?, ?, NULL)", stored)
            db.execute("INSERT INTO memory VALUES (?, '', ?, NULL)", (b"leader", b"{}"))
        migrate(store, lambda: None)
        source = SourceSettings(file="f", debezium=True, map=[EDGE, NODE])
        decoder = decoder_for(source, None, Origin("t", "t", "0", memory.open_memory(store)))
        truncate = {"op": "t", "source": {"table": "t", "ts_ms": START * 1000, "lsn": 2}}
        records = [(b'{"id":1}', None), (None, json.dumps(truncate).encode())]
        events, faults, *_ = decoded(decoder, records, [1, 2])
    assert [(event.op, event.key) for event in events] == [("remove_edge", f"{name}/0")]
    assert not faults


@pytest.mark.parametrize("value", [{}, {"op": "c", "after": {}, "source": {"ts_ms": START * 1000}}])
def test_a_new_row_without_columns_is_set_aside(value):
    source = SourceSettings(file="f", debezium=True, map=[EDGE])
    decoder = decoder_for(source, None, Origin("t", "t", "0"))
    events, faults, *_ = decoded(decoder, [(b'{"id": 1}', json.dumps(value).encode())], [0])
    assert (events, faults) == ([], {0: "the change has no row"})
