"""How a run of consecutive events is stored: a compressed block for each column that is in use."""

from typing import NamedTuple

import msgspec
import numpy as np
import zstandard

from graphvigil.runtime.arrays import Array
from graphvigil.stream.events.batch import ABSENT, ATTRIBUTE, NUMBER_COLUMNS, TEXT_COLUMNS, Batch

_TEXTS = tuple(name for name in TEXT_COLUMNS if name not in ("event_id", "fault"))


class Segment(NamedTuple):
    """The metadata of one compressed block of consecutive events in the archive, such as its ranges
    of positions and times, which is known without reading the block."""

    start: int
    stop: int
    """`start` is the position of the segment's first event, and `stop` the one after its last."""
    earliest: float
    latest: float
    """`earliest` and `latest` are the range of the events' times."""
    place: float
    """The time that the merged stream had reached with these events."""
    arrived: float
    """The wall clock when the segment's last event was accepted."""
    ops: int
    """A bit for each kind of event in the segment."""
    size: int
    """The size of the segment's data in bytes."""


class _Packed(msgspec.Struct, array_like=True):
    events: int
    attributes: int
    columns: dict[str, bytes]
    attribute_columns: dict[str, bytes]
    texts: bytes


def packed(batch: Batch, start: int, arrived: float) -> tuple[Segment, bytes]:
    """Compress a batch of events into one block of the archive, which begins at position `start`.
    Return the block's metadata and its bytes. The event ids are left out."""
    numbers = {name: batch[name].copy() for name in (*NUMBER_COLUMNS, "place", "op", "undated")}
    times, places, ops = numbers["time"], numbers["place"], numbers["op"]
    columns = {name: column for name, column in numbers.items() if not np.isnan(column).all()}
    # A time is close to the one before, and a place to its time, so differences compress better.
    columns["time"] = np.diff(times.view(np.int64), prepend=0)
    columns["place"] = places.view(np.int64) - times.view(np.int64)
    codes = {name: batch[name].copy() for name in _TEXTS}
    codes = {name: column for name, column in codes.items() if column.max() != ABSENT}
    attrs = {name: batch.attrs[name].copy() for name in ("row", "number", "name", "text")}
    attrs["row"] = np.diff(attrs["row"], prepend=np.int32(0))
    texts = batch.renumber([*codes.values(), attrs["name"], attrs["text"]])
    compressor = zstandard.ZstdCompressor(level=1)
    blocks = (
        {name: compressor.compress(_planes(column)) for name, column in some.items()}
        for some in (columns | codes, attrs if len(batch.attrs) else {})
    )
    spelt = compressor.compress(msgspec.msgpack.encode(texts))
    data = msgspec.msgpack.encode(
        _Packed(len(batch), len(batch.attrs), next(blocks), next(blocks), spelt)
    )
    kinds = sum(1 << op for op in np.flatnonzero(np.bincount(ops)).tolist())
    span = float(times.min()), float(times.max()), float(places.max())
    return Segment(start, start + len(batch), *span, arrived, kinds, len(data)), data


def unpacked(data: bytes) -> Batch:
    """Decompress one stored run of archived events into a batch."""
    stored = msgspec.msgpack.decode(data, type=_Packed)
    batch = Batch.blank(stored.events)
    batch.texts = msgspec.msgpack.decode(zstandard.decompress(stored.texts))
    batch.attrs = np.zeros(stored.attributes, ATTRIBUTE)
    for table, columns in ((batch.rows, stored.columns), (batch.attrs, stored.attribute_columns)):
        for name, block in columns.items():
            table[name] = _column(block, table.dtype[name])
    batch["time"].view(np.int64)[:] = batch["time"].view(np.int64).cumsum()
    batch["place"].view(np.int64)[:] += batch["time"].view(np.int64)
    batch.attrs["row"] = batch.attrs["row"].cumsum()
    return batch


def times_and_ops(data: bytes) -> tuple[Array, Array]:
    """Return the time and the operation code of each event in a compressed chunk of the event
    archive. This is much quicker than decompressing all its columns."""
    columns = msgspec.msgpack.decode(data, type=_Packed).columns
    times = _column(columns["time"], np.dtype(np.int64)).cumsum().view(np.float64)
    return times, _column(columns["op"], np.dtype(np.uint8))


def may_mention(data: bytes, text: str) -> bool:
    """Return False only if no event in a segment's data has this text. It decodes no event."""
    texts = zstandard.decompress(msgspec.msgpack.decode(data, type=_Packed).texts)
    return msgspec.msgpack.encode(text) in texts


def _planes(column: Array) -> bytes:
    """Reorder a column's bytes: the lowest byte of every value, then the next, and so on. Similar
    bytes then compress together."""
    ordered = np.ascontiguousarray(column, column.dtype.newbyteorder("<"))
    return ordered.view(np.uint8).reshape(len(column), -1).T.tobytes()


def _column(block: bytes, kind: np.dtype) -> Array:
    planes = np.frombuffer(zstandard.decompress(block), np.uint8).reshape(kind.itemsize, -1)
    return np.ascontiguousarray(planes.T).view(kind.newbyteorder("<")).reshape(-1)
