"""Splits Kafka's record batches into columns. The format is that of "Message Format" in Kafka's
documentation: lengths and differences are zigzag varints, and a length of -1 means null."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np
from kafka.record.default_records import DefaultRecordBatchBuilder

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel

ORDER_HEADER = "graphvigil-order"
"""The header in which `send` gives a record's place among all that it published, packed as
`ORDER`."""
ORDER = np.dtype([("time", ">f8"), ("number", ">i8")])
"""The layout of `send`'s header: the latest event time so far, and a rising sequence number."""
_ORDER_NAME = np.frombuffer(ORDER_HEADER.encode(), np.uint8)
_ORDER_SIZE = ORDER.itemsize
_KEY_SCHEMA = np.frombuffer(b"__key_schema_id", np.uint8)
_VALUE_SCHEMA = np.frombuffer(b"__value_schema_id", np.uint8)
"""The headers in which Confluent's serializers can put the frame that names a schema."""
_SPANS = "key", "value", "key_frame", "value_frame", "name"
_FIELDS = "offset", "timestamp", "order", *_SPANS, *(f"{name}_end" for name in _SPANS)
_RECORD = np.dtype([(name, "i8") for name in _FIELDS])
"""Where in the data each part of a record starts, or -1 if it is absent, and where the part ends.
`name` spans all the headers, and is present only if the name of one is not ASCII."""
_LEAST_RECORD, _RUN = 7, 8192


class RecordBatch(NamedTuple):
    """A batch as it was fetched, with its records decompressed but not parsed."""

    data: Any
    size: int
    first_offset: int
    last_offset: int
    timestamp: int
    own_timestamps: bool
    """Whether each record adds its own difference to `timestamp`. Otherwise the broker set them all
    to it."""
    fault: str | None


class Spans(Sequence[bytes | None]):
    """A sequence of slices of one buffer, each copied only when it is asked for. A start of -1
    gives None."""

    def __init__(self, data: bytes, starts: Array, ends: Array) -> None:
        self._data, self._starts, self._ends = data, starts, ends

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[bytes | None]:
        return iter(self[:])

    @overload
    def __getitem__(self, index: int) -> bytes | None: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes | None]: ...
    def __getitem__(self, index: int | slice) -> bytes | list[bytes | None] | None:
        if not isinstance(index, slice):
            return self[index : index + 1 or None][0]
        spans = zip(self._starts[index].tolist(), self._ends[index].tolist(), strict=True)
        data = self._data
        return [None if start < 0 else data[start:end] for start, end in spans]


@dataclass(frozen=True)
class RecordColumns:
    """Consecutive records of one Kafka partition, as columns."""

    offsets: Array
    timestamps: Array
    """Kafka's timestamp of each record, in milliseconds, or negative for none."""
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    """A schema's frame that came in a header stands before its key or value here, so that it stays
    with a record that is set aside."""
    orders: Array | None
    """The value of each record's `ORDER_HEADER`, or None unless all have one."""
    faults: dict[int, str]
    """The reason for each record that cannot be read, by index. A damaged batch is one such
    record."""


def split(polled: Iterable[Any], start: int) -> list[RecordColumns]:
    """Parse the record batches polled from Kafka into columns, keeping the records from offset
    `start` on. Returns short runs of records, in each of which either all or none have the header
    that gives the sender's order (`ORDER_HEADER`)."""
    batches = [r.value if isinstance(r.value, RecordBatch) else _repacked(r) for r in polled]
    data = b"".join(batch.data for batch in batches)
    raw = np.frombuffer(data, np.uint8)
    table = np.array([(len(b.data), *b[1:6], bool(b.fault)) for b in batches], np.int64)
    records = _split(raw, table)
    faults = {}
    for number in np.flatnonzero(table[:, 6]).tolist():
        batch = batches[number]
        faults[batch.last_offset] = (
            f"the batch of offsets {batch.first_offset} to {batch.last_offset} is damaged: "
            f"{batch.fault or 'its records are malformed'}"
        )
    records = records[records["offset"] >= start]
    for record in records[records["name"] >= 0]:
        if not _names_are_text(raw, record["name"], record["name_end"]):
            faults[int(record["offset"])] = "the name of one of its headers is not UTF-8"
    sent = records["order"] >= 0
    cuts = np.flatnonzero(sent[1:] != sent[:-1]) + 1
    runs = np.split(records, np.union1d(cuts, np.arange(0, len(records), _RUN)))
    return [_columns(data, raw, run, faults) for run in runs if len(run)]


def warm_up() -> None:
    """Load or compile the kernels, so that no record waits for that."""
    raw = np.frombuffer(b"\0\0", np.uint8)
    _split(raw, np.zeros((1, 7), np.int64))
    _names_are_text(raw, 0, 2)


def _columns(data: bytes, raw: Array, run: Array, faults: dict[int, str]) -> RecordColumns:
    orders, offsets = None, run["offset"].copy()
    if run["order"][0] >= 0:
        orders = raw[run["order"][:, None] + np.arange(ORDER.itemsize)].view(ORDER)[:, 0]
    faulty = np.flatnonzero(np.isin(offsets, list(faults))).tolist() if faults else []
    return RecordColumns(
        offsets,
        run["timestamp"],
        _framed(data, run, "key"),
        _framed(data, run, "value"),
        orders,
        {index: faults[offsets[index]] for index in faulty},
    )


def _framed(data: bytes, run: Array, part: str) -> Sequence[bytes | None]:
    """Return the keys or the values of some Kafka records, each prefixed with any schema id that
    came in its headers."""
    bare = Spans(data, run[part], run[f"{part}_end"])
    if (run[f"{part}_frame"] < 0).all():
        return bare
    frames = Spans(data, run[f"{part}_frame"], run[f"{part}_frame_end"])
    return [
        frame + raw if frame and raw is not None else raw
        for frame, raw in zip(frames, bare, strict=True)
    ]


def _names_are_text(raw: Array, at: int, end: int) -> bool:
    while at < end:
        start, stop, at = _next_header(raw, at, end)
        try:
            raw[start:stop].tobytes().decode()
        except UnicodeDecodeError:
            return False
    return True


def _repacked(record: Any) -> RecordBatch:
    """Wrap a record from before Kafka 0.11, which the library has parsed, as a batch of one."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**31)
    builder.append(0, 0, record.key, record.value, [])
    data = builder.build()[builder.HEADER_STRUCT.size :]
    timestamp = -1 if record.timestamp is None else record.timestamp
    return RecordBatch(data, 1, record.offset, record.offset, timestamp, False, None)


@kernel
def _split(raw: Array, batches: Array) -> Array:
    """Parse consecutive Kafka record batches in the bytes `raw`, and return each record's offset,
    timestamp and the positions of its fields.

    A row of `batches` is a batch's length, the middle fields of `RecordBatch`, and whether it is
    damaged, which is set here if it turns out to be. A damaged batch becomes one record, with all
    its bytes as the value.
    """
    room = np.maximum(1, np.minimum(batches[:, 1], batches[:, 0] // _LEAST_RECORD)).sum()
    records, count, end = np.empty(room, _RECORD), 0, 0
    for batch in batches:
        length, size, first_offset, last_offset, timestamp, own_timestamps, _ = batch
        first, at, end = count, end, end + length
        batch[6] |= size > length // _LEAST_RECORD
        while not batch[6] and count - first < size and at < end:
            record, count = records[count], count + 1
            at = _read_record(raw, at, end, record)
            record["offset"] += first_offset
            record["timestamp"] = timestamp + own_timestamps * record["timestamp"]
            batch[6] |= not first_offset <= record["offset"] <= last_offset
        if batch[6] or at != end or count - first != size:
            record, count, batch[6] = records[first], first + 1, 1
            record["offset"], record["timestamp"] = last_offset, timestamp
            record["value"], record["value_end"] = end - length, end
            record["key"] = record["order"] = record["name"] = -1
            record["key_frame"] = record["value_frame"] = -1
    return records[:count]


@kernel
def _read_record(raw: Array, at: int, limit: int, record: Any) -> int:
    """Parse the record that starts at `at` into `record`, and return where it ends, which is past
    `limit` if it is malformed."""
    length, at = _varint(raw, at, limit)
    if not 0 < length <= limit - at:
        return limit + 1
    end = at + length
    record["timestamp"], at = _varint(raw, at + 1, end)
    record["offset"], at = _varint(raw, at, end)
    record["key"], at = _bytes(raw, at, end)
    record["key_end"] = at
    record["value"], at = _bytes(raw, at, end)
    record["value_end"] = at
    headers, at = _varint(raw, at, end)
    record["order"], record["name"], record["name_end"], first = -1, -1, end, at
    record["key_frame"] = record["value_frame"] = -1
    while headers > 0 and at < end:
        name, name_end = _bytes(raw, at, end)
        value, at = _bytes(raw, name_end, end)
        if name < 0 or at > end:
            return limit + 1
        for i in range(name, name_end):
            if raw[i] > 127:
                record["name"] = first
        if _spells(raw, name, name_end, _ORDER_NAME) and value >= 0 and at - value == _ORDER_SIZE:
            record["order"] = value
        elif _spells(raw, name, name_end, _KEY_SCHEMA):
            record["key_frame"], record["key_frame_end"] = value, at
        elif _spells(raw, name, name_end, _VALUE_SCHEMA):
            record["value_frame"], record["value_frame_end"] = value, at
        headers -= 1
    return end if at == end and not headers else limit + 1


@kernel
def _spells(raw: Array, start: int, end: int, word: Array) -> bool:
    """Whether the bytes from `start` to `end` are those of `word`."""
    same = end - start == len(word)
    for i in range(len(word)):
        same = same and raw[start + i] == word[i]
    return same


@kernel
def _next_header(raw: Array, at: int, end: int) -> tuple[int, int, int]:
    """Return where the name of the header at `at` starts and ends, and where the header ends."""
    name, name_end = _bytes(raw, at, end)
    return name, name_end, _bytes(raw, name_end, end)[1]


@kernel
def _bytes(raw: Array, at: int, end: int) -> tuple[int, int]:
    """Read a length and its bytes at `at`. Return where the bytes start, or -1 for null, and where
    they end."""
    length, at = _varint(raw, at, end)
    if length > end - at:
        return -1, end + 1
    return (-1, at) if length < 0 else (at, at + length)


@kernel
def _varint(raw: Array, at: int, end: int) -> tuple[int, int]:
    """Read a zigzag varint at `at`. Return it and where it ends, which is past `end` if it is cut
    short."""
    bits, shift = np.uint64(0), 0
    while at < end and shift < 64:
        byte, at = raw[at], at + 1
        bits |= np.uint64(byte & 127) << np.uint64(shift)
        if byte < 128:
            return int(np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1))), at
        shift += 7
    return 0, end + 1
