"""Tells all the partitions of a topic when each of its tables was last truncated.

Debezium sends a TRUNCATE to one partition only, and no partition may change another's rows. So each
partition stores the truncations that it has applied to its own rows, where the others can see them.
"""

from typing import Any

import msgspec

from graphvigil.stream.records import Record
from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote


class TruncationRecord(Record, array_like=True):
    """When a table was truncated: the time, and the place in the database's log if it is known."""

    time: float
    log_place: list[Any] | None

    def follows(self, time: float, log_place: list[Any] | None) -> bool:
        """Whether the truncation came after a change with this time and place in the log."""
        if log_place and self.log_place:
            return time <= self.time and log_place < self.log_place
        return time < self.time


_read = msgspec.json.Decoder(dict[str, TruncationRecord]).decode


class Truncations:
    """Tracks the last SQL TRUNCATE of each table that one partition of a Debezium topic has
    applied, and finds those that only the other partitions have seen."""

    def __init__(self, memory: Memory, topic: str, partition: str) -> None:
        self._memory, self._key, self._partition = memory, f"truncated {topic}".encode(), partition
        own = memory.recall(self._key).get(partition)
        self.applied = _read(own) if own else {}
        """By table, the last truncation that this partition has applied to its rows."""

    def is_new(self, table: str, truncation: TruncationRecord) -> bool:
        """Whether a database table's TRUNCATE is later than any that this Kafka partition has
        already applied to its rows of that table."""
        last = self.applied.get(table)
        return not last or truncation.follows(last.time, last.log_place)

    def pending(self) -> list[tuple[str, TruncationRecord]]:
        """Return the truncations that another partition has applied, and this one has not."""
        known = (
            item for data in self._memory.recall(self._key).values() for item in _read(data).items()
        )
        return [item for item in known if self.is_new(*item)]

    def note(self, table: str, truncation: TruncationRecord) -> MemoryNote:
        """Mark a table's TRUNCATE as applied in this partition, and return the state write that
        must be committed with its events."""
        self.applied[table] = truncation
        data = msgspec.json.encode(self.applied)
        return self._memory.note(self._key, self._partition, data, None)
