"""Where a record came from, and what there is to store once records have been applied."""

import base64
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphvigil.stream.events.times import format_time
from graphvigil.stream.records import Record
from graphvigil.stream.sources.partitions.memory import MemoryNote
from graphvigil.stream.sources.partitions.watermark import WatermarkRecord


class Place(NamedTuple):
    """Where an event stands among all input: a time, and a number that orders equal times."""

    time: float
    order: int


class Position(NamedTuple):
    """The end of a record in its partition or file."""

    offset: int
    """Where reading goes on."""
    number: int
    """The record's own offset or line, to be shown."""
    identity: str
    """Of the topic or the file."""
    tail: bytes = b""
    """A file's bytes just before `offset`."""


class Committed(Record):
    """How far a partition has been applied."""

    position: Position
    front: Place
    watermark: WatermarkRecord
    at: float
    """By the wall clock."""


@dataclass(frozen=True)
class Rejected:
    """A record that was set aside."""

    source: str
    """The key of its partition."""
    place: dict[str, str | int]
    reason: str
    event: Any
    """The record as it came."""
    parts: list[int] = field(default_factory=list)
    """Which of its events were refused, if it was mapped to several and others were applied."""
    number: int = 0
    at: float = 0.0
    key: bytes | None = None
    memo: bytes | None = None
    """What its decoder needs to feed in just what was refused, if `parts` are not enough."""

    def entry(self) -> dict[str, Any]:
        """The record as it is listed."""
        text = self.event.decode(errors="replace")
        entry = {"number": self.number, "at": format_time(self.at), **self.place}
        exact = (
            {} if text.encode() == self.event else {"base64": base64.b64encode(self.event).decode()}
        )
        return entry | {"reason": self.reason, "event": text} | exact


@dataclass
class Applied:
    """What has become of the records that were applied."""

    positions: dict[str, Committed] = field(default_factory=dict)
    """By the key of each partition that has moved."""
    rejected: list[Rejected] = field(default_factory=list)
    retried: list[int] = field(default_factory=list)
    """The numbers of the rejected records that were fed in again."""
    notes: list[MemoryNote] = field(default_factory=list)
    """What the decoders have to remember of those records."""
