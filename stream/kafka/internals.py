"""The only place that relies on more of kafka-python than it documents.

There are four such uses, for which it has no public way. tests/stream/sources/test_kafka.py and
tests/stream/kafka/ hold them, and pyproject.toml caps its version.

- It accepts `allow_auto_create_topics`, but never hands it to the metadata that it governs.
- It does not say which topic, by its id, the records that it fetched are from.
- It parses each record into objects, at ten times the cost of all that we then do with it, and
  cannot get past one that it fails on. So our consumer yields whole record batches.
- It fails on a control batch that compaction has emptied, which Kafka's own client passes over.
"""

from collections.abc import Iterator
from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import Fetcher
from kafka.net.compat import KafkaNetClient
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from graphvigil.stream.kafka.batches import RecordBatch


class Connections(KafkaNetClient):  # type: ignore[misc]
    """kafka-python's network client, made never to create a topic. It goes in the `kafka_client`
    option."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.cluster.config["allow_auto_create_topics"] = False


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """A consumer each of whose records has a whole `RecordBatch` as its value, unless it is in
    a format from before Kafka 0.11."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._fetcher.PartitionRecords = _unparsed

    def topic_id(self, topic: str) -> str:
        """Return the id that a topic had when the broker was last asked, or "" if the broker gave
        none."""
        return str(self._cluster.topic_id(topic) or "")


def _unparsed(offset: int, partition: Any, records: Any, **options: Any) -> Any:
    return Fetcher.PartitionRecords(offset, partition, _Fetched(records), **options)


class _Fetched:
    """The record batches of one fetch, changed so that the library leaves their records unparsed.
    It still passes over transaction markers and aborted batches."""

    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if type(batch) is DefaultRecordBatch:
            batch.__class__ = _ControlBatch if batch.is_control_batch else _Whole
        return batch


class _ControlBatch(DefaultRecordBatch):  # type: ignore[misc]
    """The batch that ends a transaction. Compaction may have removed its one record, the marker."""

    __slots__ = ()

    def __next__(self) -> Any:
        return super().__next__() if self.records_count else None


class _Whole(DefaultRecordBatch):  # type: ignore[misc]
    """A record batch that yields a single record, with the batch's last offset and the whole
    `RecordBatch` as its value."""

    __slots__ = ()

    def validate_crc(self) -> bool:
        return True  # the damage is reported with the batch

    def __iter__(self) -> Iterator[Any]:
        fault = None if super().validate_crc() else "its checksum is wrong"
        try:
            super().__iter__()
        except Exception:  # each codec has errors of its own
            fault = "it cannot be decompressed"
        batch = RecordBatch(
            memoryview(self._buffer)[self._pos :],
            self.records_count,
            self.base_offset,
            last := self.last_offset,
            self.max_timestamp if self.timestamp_type else self.first_timestamp,
            not self.timestamp_type,
            fault,
        )
        yield DefaultRecord(self.size_in_bytes, last, -1, 0, None, batch, [])
