"""Where a record came from, and what there is to store once records have been applied."""

import base64
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphvigil.stream.events.times import format_time
from graphvigil.stream.records import Record
from graphvigil.stream.sources.partitions.memory import MemoryNote, MemoryRun
from graphvigil.stream.sources.partitions.watermark import WatermarkRecord


class Place(NamedTuple):
    """Where an event stands among all input: a time, and a number that orders equal times."""

    time: float
    order: int


class Position(NamedTuple):
    """The point in a Kafka partition or a file just after one record."""

    offset: int
    """The Kafka offset, or the byte of the file, at which reading goes on."""
    number: int
    """The record's own offset or line number, as people are shown it."""
    identity: str
    """The topic's id, or the file's inode and checksum, by which a replacement is noticed."""
    tail: bytes = b""
    """A file's bytes just before `offset`."""


class Committed(Record):
    """A partition's stored progress: the read position, the merge key and the watermark as of its
    last applied record."""

    position: Position
    front: Place
    watermark: WatermarkRecord
    at: float
    """The wall-clock time at which that record was applied."""


@dataclass(frozen=True)
class Rejected:
    """An input record that could not be used, kept with its origin and the reason so that it can be
    listed or retried."""

    source: str
    """The key in the state of the partition that the record came from."""
    place: dict[str, str | int]
    reason: str
    event: Any
    """The record's bytes, as they came."""
    parts: list[int] = field(default_factory=list)
    """The indexes of the refused events, if the record made several and the others were applied."""
    number: int = 0
    at: float = 0.0
    key: bytes | None = None
    memo: bytes | None = None
    """Data that the record's decoder needs for a retry, where `parts` are not enough."""

    def entry(self) -> dict[str, Any]:
        """Return the record as `graphvigil rejected` and the API list it."""
        text = self.event.decode(errors="replace")
        entry = {"number": self.number, "at": format_time(self.at), **self.place}
        exact = (
            {} if text.encode() == self.event else {"base64": base64.b64encode(self.event).decode()}
        )
        return entry | {"reason": self.reason, "event": text} | exact


@dataclass
class Applied:
    """What the next commit must store once some input records have been applied: the partitions'
    new offsets, the records that were rejected or retried, and the decoders' state changes."""

    positions: dict[str, Committed] = field(default_factory=dict)
    """The new progress of each partition that has moved, by the partition's key."""
    rejected: list[Rejected] = field(default_factory=list)
    retried: list[int] = field(default_factory=list)
    """The numbers of the rejected records that were fed in again."""
    notes: list[MemoryNote | MemoryRun] = field(default_factory=list)
    """The decoders' writes to their memory for the applied records."""
