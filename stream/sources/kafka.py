"""Reads every partition of some Kafka topics from where the last commit left it.

Partitions are assigned, not subscribed to: one service holds the whole graph, and a group join
can be lost between slow polls. A second consumer, on its own thread, watches the partitions'
ends, so the lag stays current while the service is busy scoring.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError, RetriableError

from graphvigil.stream import kafka
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.connections import KafkaInput
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partition import RecordPartition, Records
from graphvigil.stream.sources.positions import Committed, Position

log = logging.getLogger(__name__)

_WATCH_EVERY = 0.1
_COMMIT_EVERY = 5.0
_ADVICE = "To go on from the earliest record that is there, start once with --accept-gaps"


@dataclass(frozen=True)
class _Ends:
    asked_at: float
    offsets: dict[TopicPartition, int]
    identities: dict[str, str]
    """By topic. A topic that is made anew has another."""


class KafkaSource(Source):
    """Some topics of one cluster. `make` gives our partition for a topic and a number. Unless it
    may `accept_gaps`, it stops at records that are gone."""

    def __init__(
        self,
        settings: KafkaInput,
        make: Callable[[str, int], RecordPartition],
        committed: Mapping[str, Committed],
        accept_gaps: bool,
    ) -> None:
        super().__init__()
        self._settings, self._make, self._committed = settings, make, committed
        self._accept_gaps = accept_gaps
        self._identities: dict[TopicPartition, str] = {}
        self._ours: dict[TopicPartition, RecordPartition] = {}
        self._starts: dict[TopicPartition, int] = {}
        self._positions: dict[TopicPartition, int] = {}
        self._paused: set[TopicPartition] = set()
        self._trouble: str | None = None
        self._watcher = kafka.consumer(
            settings, group_id=settings.group_id, metadata_max_age_ms=2000
        )
        try:
            for topic in settings.topics:
                kafka.partitions_of(self._watcher, settings, topic)
            self._ends = self._look()
            self._consumer = kafka.consumer(settings, fetch_max_wait_ms=100, max_poll_records=5000)
        except KafkaError as error:
            self._watcher.close()
            raise InputError(f"cannot read from {kafka.where(settings)}: {error}") from None
        except BaseException:
            self._watcher.close()
            raise
        try:
            self._assign(self._ends)
        except InputError:
            self._watcher.close()
            self._consumer.close(timeout_ms=1000)
            raise
        self._accept_gaps = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="kafka-ends", daemon=True)
        self._thread.start()

    def read(self, *, only_empty: bool) -> bool:
        """Poll once."""
        ends, consumer = self._ends, self._consumer
        self._assign(ends)
        full = {tp for tp, ours in self._ours.items() if only_empty and ours.waiting}
        consumer.pause(*full - self._paused)
        consumer.resume(*self._paused - full)
        self._paused = full
        try:
            batches = consumer.poll(timeout_ms=0)
        except (OffsetOutOfRangeError, LogTruncationError):
            topics = ", ".join(self._settings.topics)
            raise InputError(
                f"retention has removed unread records of {topics}, or it was recreated. {_ADVICE}"
            ) from None
        except RetriableError:
            return False
        except KafkaError as error:
            raise InputError(f"cannot read from {kafka.where(self._settings)}: {error}") from None
        now = time.time()
        for partition, records in batches.items():
            identity = self._identities[partition]
            if self._identity(consumer, partition.topic) not in (identity, ""):
                raise InputError(f"the topic `{partition.topic}` was recreated. {_ADVICE}")
            for was_sent, run in groupby(records, _was_sent):
                self._ours[partition].push(_columns(list(run), identity, was_sent, now), now)
            self._positions[partition] = records[-1].offset + 1
        for partition, ours in self._ours.items():
            end, ours.reachable = ends.offsets[partition], self._trouble is None
            if not batches and self._positions[partition] < end and ours.reachable:
                # Transaction markers and compaction leave offsets that no record has.
                position = consumer.position(partition, timeout_ms=0)
                self._positions[partition] = position or self._positions[partition]
            if self._positions[partition] >= end:
                ours.drained(ends.asked_at, now)
        return bool(batches)

    def lag(self) -> dict[RecordPartition, int]:
        """The records of each partition that are not yet read."""
        ends = self._ends.offsets
        return {
            ours: max(0, ends[partition] - self._positions[partition])
            for partition, ours in list(self._ours.items())
        }

    def trouble(self) -> str | None:
        """Why the broker cannot be reached, if it cannot."""
        return self._trouble

    def close(self) -> None:
        """Close both consumers."""
        self._closing.set()
        self._thread.join(3)
        self._consumer.close(timeout_ms=1000)

    def _assign(self, ends: _Ends) -> None:
        for partition, identity in self._identities.items():
            if ends.identities[partition.topic] not in (identity, ""):
                raise InputError(f"the topic `{partition.topic}` was recreated. {_ADVICE}")
        if len(ends.offsets) == len(self._ours):
            return
        self._consumer.assign(list(ends.offsets))
        for partition in ends.offsets:
            if partition not in self._ours:
                self._add(partition, ends)
            self._consumer.seek(partition, self._positions[partition])
        self.partitions = list(self._ours.values())
        for ours in self.partitions:
            ours.siblings = [other for other in self.partitions if other.name == ours.name]

    def _add(self, partition: TopicPartition, ends: _Ends) -> None:
        ours, identity = self._make(*partition), ends.identities[partition.topic]
        position, gap = self._starts[partition], None
        if committed := self._committed.get(ours.key):
            ours.resume(committed)
            offset, _, before, _ = committed.position
            if before != identity or offset > ends.offsets[partition]:
                gap = f"the topic `{partition.topic}` was recreated, or has lost its last records"
            elif offset < position:
                where = f"`{partition.topic}`, partition {partition.partition}"
                gap = f"retention has removed {position - offset} unread records of {where}"
            position = position if gap else offset
        if gap and not self._accept_gaps:
            raise InputError(f"{gap}. {_ADVICE}")
        if gap:
            self.gaps.append(
                f"Reading went on from the earliest record after {gap}. Send again what is missing."
            )
        if gap or not committed:
            ours.skip_to(Position(position, position, identity), time.time())
        self._positions[partition], self._identities[partition] = position, identity
        self._ours[partition] = ours

    @staticmethod
    def _identity(client: Any, topic: str) -> str:
        return str(client._cluster.topic_id(topic) or "")

    def _look(self) -> _Ends:
        watcher, asked_at = self._watcher, time.time()
        if self._trouble is None:  # without a broker, asking for partitions can wait for ever
            new = [
                partition
                for topic in self._settings.topics
                for number in sorted(watcher.partitions_for_topic(topic))
                if (partition := TopicPartition(topic, number)) not in self._starts
            ]
            if new:
                watcher.assign([*self._starts, *new])
                self._starts |= watcher.beginning_offsets(new, timeout_ms=kafka.TIMEOUT_MS)
        ends = watcher.end_offsets(list(self._starts), timeout_ms=5000)
        return _Ends(asked_at, ends, {t: self._identity(watcher, t) for t in self._settings.topics})

    def _watch(self) -> None:
        committed_at = time.time()
        while not self._closing.wait(_WATCH_EVERY):
            try:
                self._ends = self._look()
                if self._trouble:
                    log.info("Reading from %s again.", kafka.where(self._settings))
                self._trouble = None
                if time.time() > committed_at + _COMMIT_EVERY:
                    committed_at = time.time()
                    self._watcher.commit_async(self._offsets())
            except (KafkaError, OSError, KeyError) as error:  # the last, for a lost partition
                trouble = (
                    f"cannot reach {kafka.where(self._settings)}, or one of the topics "
                    f"{', '.join(self._settings.topics)} is gone"
                )
                if not self._trouble:
                    log.warning("Still trying, but %s (%s).", trouble, type(error).__name__)
                self._trouble = trouble
        try:
            self._watcher.commit(self._offsets(), timeout_ms=1500)
        except KafkaError as error:
            log.debug("Offsets were not committed: %s", error)
        self._watcher.close(timeout_ms=500)

    def _offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        """Committed only so that lag tools see them; reading never resumes from them."""
        return {tp: OffsetAndMetadata(at, "", -1) for tp, at in list(self._positions.items())}


def _was_sent(record: Any) -> bool:
    return bool(record.headers and kafka.sent_place(record.headers))


def _columns(records: list[Any], identity: str, were_sent: bool, now: float) -> Records:
    offsets, stamps = [r.offset for r in records], np.array([r.timestamp for r in records]) / 1000
    sent = None
    if were_sent:
        times, numbers = zip(*(kafka.sent_place(r.headers) for r in records), strict=True)
        sent = np.array(times), np.array(numbers)
    return Records(
        [record.value for record in records],
        lambda index: Position(offsets[index] + 1, offsets[index], identity),
        np.where(stamps < 0, now, np.minimum(stamps, now)),
        [record.key for record in records],
        sent,
    )
