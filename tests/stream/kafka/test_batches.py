"""Our splitting of record batches, held to kafka-python's own."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher, IsolationLevel
from kafka.record import MemoryRecords, MemoryRecordsBuilder
from kafka.record.util import calc_crc32c

from graphvigil.stream.kafka.batches import ORDER_HEADER, split
from graphvigil.stream.kafka.internals import _unparsed

BYTES = st.none() | st.binary(max_size=200)
NAME = st.text(max_size=5) | st.sampled_from(["__key_schema_id", "__value_schema_id"])
HEADER = st.tuples(NAME, BYTES) | st.tuples(
    st.just(ORDER_HEADER), st.integers(0, 9).map(lambda n: struct.pack("!dq", n / 2, n)) | BYTES
)
RECORD = st.tuples(st.integers(0, 2**42), BYTES, BYTES, st.lists(HEADER, max_size=3))


def packed(records, first=0, codec=0, magic=2):
    builder = MemoryRecordsBuilder(magic, codec, 2**20, offset=first * (magic < 2))
    for record in records:
        builder.append(*record)
    builder.close()
    data = bytes(builder.buffer())
    return struct.pack("!q", first) + data[8:] if magic == 2 else data


def resealed(batch):
    return batch[:17] + struct.pack("!I", calc_crc32c(batch[21:])) + batch[21:]


def polled(data, start=0, reader=_unparsed):
    options = {"check_crcs": True, "isolation_level": IsolationLevel.READ_COMMITTED}
    return reader(start, TopicPartition("t", 0), MemoryRecords(data), **options).take(9999)


def emptied(first, last, control):
    """What compaction keeps of a producer's last batch: the header."""
    attributes = 0x10 | 0x20 * control
    fields = first, 49, 0, 2, 0, attributes, last - first, -1, 5, 7, 0, -1, 0
    return resealed(struct.pack("!qiibIhiqqqhii", *fields))


def ours(data, start=0):
    return [
        (run.offsets[i], run.timestamps[i], run.keys[i], run.values[i], order, run.faults.get(i))
        for run in split(polled(data, start), start)
        for i in range(len(run.offsets))
        for order in [None if run.orders is None else run.orders[i : i + 1].tobytes()]
    ]


def theirs(data, start=0):
    def order(headers):
        fitting = [v for name, v in headers if name == ORDER_HEADER and len(v or b"") == 16]
        return fitting[-1] if fitting else None

    def framed(record, part):
        raw, frame = getattr(record, part), dict(record.headers).get(f"__{part}_schema_id")
        return None if raw is None else (frame or b"") + raw

    records = polled(data, start, Fetcher.PartitionRecords)
    return [
        (r.offset, r.timestamp, framed(r, "key"), framed(r, "value"), order(r.headers), None)
        for r in records
    ]


@given(
    st.lists(st.tuples(st.lists(RECORD, min_size=1, max_size=6), st.integers(0, 4)), min_size=1),
    st.integers(0, 10),
)
def test_any_batches_give_the_records_that_the_library_finds(batches, start):
    data = b"".join(packed(records, 10 * n + 10, c) for n, (records, c) in enumerate(batches))
    start += 10 * (start < len(batches[0][0]))
    assert ours(data, start) == theirs(data, start)


@pytest.mark.parametrize("control", [False, True])
def test_a_batch_that_compaction_has_emptied_is_passed_over(control):
    data = packed([(1, None, b"a")]) + emptied(1, 3, control) + packed([(1, None, b"z")], 4)
    assert [(offset, value) for offset, _, _, value, *_ in ours(data)] == [(0, b"a"), (4, b"z")]


def test_records_of_an_older_format_are_read():
    data = packed([(5, b"k", b"v"), (6, None, None)], magic=1) + packed([(7, None, b"w")], 2)
    assert ours(data) == theirs(data)
    assert len(ours(data)) == 3


def test_a_header_name_that_is_not_text_spoils_only_its_record():
    records = [(1, None, b"a", [("é", b"")]), (1, None, b"b", [("ok", None), ("XX", b"")])]
    found = ours(resealed(packed([*records, (1, None, b"c")]).replace(b"XX", b"\xff\xfe")))
    assert [(value, bool(fault)) for *_, value, _, fault in found] == [
        (b"a", False),
        (b"b", True),
        (b"c", False),
    ]


@pytest.mark.parametrize(
    ("codec", "seal", "cause"),
    [(0, bytes, "checksum"), (1, resealed, "decompressed"), (0, resealed, "malformed")],
)
def test_a_damaged_batch_is_one_fault_that_names_all_its_offsets(codec, seal, cause):
    batch = packed([(1, None, b"x" * 99)] * 3, 1, codec)
    damaged = seal(batch[:61] + b"\x7e" + batch[62:])
    first, bad, last = ours(packed([(1, None, b"a")]) + damaged + packed([(1, None, b"z")], 4))
    assert (first[3], last[3], bad[0]) == (b"a", b"z", 3)
    assert "offsets 1 to 3" in bad[5]
    assert cause in bad[5]


@given(st.lists(RECORD, min_size=1, max_size=4), st.integers(0, 999), st.binary(max_size=12))
def test_any_damage_is_survived(records, where, noise):
    batch = bytearray(packed(records))
    at = 57 + where % (len(batch) - 57)
    batch[at : at + len(noise)] = noise[: len(batch) - at]
    found = ours(resealed(bytes(batch)) + packed([(1, None, b"z")], 100))
    assert found[-1][3] == b"z"
    assert len(found) == len(records) + 1 or "damaged" in found[0][5]
