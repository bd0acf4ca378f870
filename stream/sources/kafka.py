"""Reads every partition of some Kafka topics from where the last commit left it.

Partitions are assigned, not subscribed to: one service holds the whole graph, and a group join
can be lost between slow polls. A second consumer, on its own thread, watches the partitions'
ends, so the lag stays current while the service is busy scoring. Those ends include the records of
open transactions and all behind them, which so count as unread.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError, RetriableError

from graphvigil.stream import kafka
from graphvigil.stream.errors import InputError
from graphvigil.stream.kafka.batches import RecordColumns, split, warm_up
from graphvigil.stream.settings.connections import KafkaInput
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.decoding.registry import SchemaReader
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Committed, Position

log = logging.getLogger(__name__)

_WATCH_EVERY = 0.1
_DECODE_FOR = 0.1
_COMMIT_EVERY = 5.0
_STALLED = 30.0
"""A partition whose unread records do not come for this long holds back only the periods."""
_ADVICE = "To go on from the earliest record that is there, start once with --accept-gaps"


@dataclass(frozen=True)
class _Ends:
    asked_at: float
    offsets: dict[TopicPartition, int]
    identities: dict[str, str]
    """Each topic's id, which changes when a topic is deleted and created again."""


@dataclass
class _Reading:
    """The progress of reading one Kafka partition."""

    partition: RecordPartition
    identity: str
    fetched: int
    """The offset after the last record that the consumer has fetched."""
    passed: int
    """The offset after the last record that was pushed into our own partition."""
    held: deque[Records] = field(default_factory=deque)
    """The records that are fetched but not yet pushed, which wait for their schemas or their
    turn."""
    goal: _Ends | None = None
    """The oldest end offsets that reading has yet to reach. A busy partition may never reach the
    latest."""
    stalled: float = 0.0
    """The seconds for which the partition has had unread records that the broker did not send."""


class KafkaSource(Source):
    """A source that reads some topics of one Kafka cluster.

    `make` builds our partition for a topic and a partition's number. Unless `accept_gaps` is set,
    the source refuses to start if unread records are gone. It closes the `registry` when it is
    closed.
    """

    def __init__(
        self,
        settings: KafkaInput,
        make: Callable[[str, int], RecordPartition],
        committed: Mapping[str, Committed],
        accept_gaps: bool,
        registry: SchemaReader | None = None,
    ) -> None:
        super().__init__()
        self._settings, self._make, self._committed = settings, make, committed
        self._accept_gaps, self._registry = accept_gaps, registry
        self._readings: dict[TopicPartition, _Reading] = {}
        self._starts: dict[TopicPartition, int] = {}
        self._paused: set[TopicPartition] = set()
        self._trouble: str | None = None
        self._reviewed: _Ends | None = None
        self._read_at = time.time()
        self._watcher = kafka.consumer(
            settings,
            group_id=settings.group_id,
            metadata_max_age_ms=2000,
            isolation_level="read_uncommitted",
        )
        try:
            for topic in settings.topics:
                kafka.partitions_of(self._watcher, settings, topic)
            self._ends = self._look()
            self._consumer = kafka.consumer(settings, fetch_max_wait_ms=100, max_poll_records=2000)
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
        warm_up()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="kafka-ends", daemon=True)
        self._thread.start()

    def read(self, *, only_empty: bool) -> bool:
        """Poll the consumer once, push its records into the partitions, and return whether there
        were any."""
        ends, consumer = self._ends, self._consumer
        self._assign(ends)
        full = {
            partition
            for partition, reading in self._readings.items()
            if reading.held or (only_empty and reading.partition.waiting)
        }
        consumer.pause(*full - self._paused)
        consumer.resume(*self._paused - full)
        self._paused = full
        try:
            polled = consumer.poll(timeout_ms=0)
        except (OffsetOutOfRangeError, LogTruncationError):
            topics = ", ".join(self._settings.topics)
            raise InputError(
                f"retention has removed unread records of {topics}, or it was recreated. {_ADVICE}"
            ) from None
        except RetriableError:
            return False
        except KafkaError as error:
            raise InputError(f"cannot read from {kafka.where(self._settings)}: {error}") from None
        now, any_read = time.time(), False
        for partition, batches in polled.items():
            reading = self._readings[partition]
            if consumer.topic_id(partition.topic) not in (reading.identity, ""):
                raise InputError(f"the topic `{partition.topic}` was recreated. {_ADVICE}")
            for run in split(batches, reading.fetched):
                reading.held.append(_records(run, reading.identity, now))
                reading.fetched = int(run.offsets[-1]) + 1
        for partition, reading in self._readings.items():
            any_read |= self._push(reading, now)
            if partition not in polled and not (polled and ends is self._reviewed):
                self._pass_markers(partition, reading, ends, now)
            self._review(partition, reading, ends, now)
        if any_read or not self._reviewed:
            any_read |= self._push_pending(now)
        self._reviewed, self._read_at = ends, now
        return any_read

    def lag(self) -> dict[RecordPartition, int]:
        """Return the number of unread records in each partition."""
        ends = self._ends.offsets
        return {
            reading.partition: max(0, ends[partition] - reading.passed)
            for partition, reading in list(self._readings.items())
        }

    def trouble(self) -> str | None:
        """Return the reason why the broker or the schema registry cannot be reached, or None."""
        return self._trouble or (self._registry.trouble if self._registry else None)

    def close(self) -> None:
        """Close both consumers."""
        self._closing.set()
        self._thread.join(3)
        self._consumer.close(timeout_ms=1000)
        if self._registry:
            self._registry.close()

    def _push(self, reading: _Reading, now: float) -> bool:
        """Decode and queue one partition's fetched records, as far as their schemas are known, and
        return whether any were queued. It stops after a short time, so that other work goes on."""
        pushed = False
        while reading.held and not (pushed and time.time() >= now + _DECODE_FOR):
            if self._registry and not self._registry.ready(reading.held[0]):
                break
            reading.partition.push(records := reading.held.popleft(), now)
            reading.passed, reading.stalled, pushed = records.position(-1).offset, 0.0, True
        return pushed

    def _push_pending(self, now: float) -> bool:
        """Push an empty record into each partition whose decoder has events waiting, as after
        another partition's TRUNCATE, so that it emits them. Return whether there were any."""
        pending = [r for r in self._readings.values() if r.partition.has_pending_events()]
        for reading in pending:
            position = Position(reading.passed, reading.passed, reading.identity)
            reading.partition.push(Records([None], [position].__getitem__, now), now)
        return bool(pending)

    def _pass_markers(
        self, partition: TopicPartition, reading: _Reading, ends: _Ends, now: float
    ) -> None:
        """Move a partition's position past offsets that have no record, as transactions and
        compaction leave them. Otherwise their removal by retention would look like a loss."""
        if reading.passed < ends.offsets[partition] and not (reading.held or self._trouble):
            position = self._consumer.position(partition, timeout_ms=0) or 0
            if position > reading.passed:
                reading.partition.skip_to(Position(position, position, reading.identity), now)
                reading.fetched, reading.passed, reading.stalled = position, position, 0.0

    def _review(
        self, partition: TopicPartition, reading: _Reading, ends: _Ends, now: float
    ) -> None:
        """Tell a partition when it was last read to its end, and whether its records have stopped
        coming."""
        for goal in (reading.goal or ends, ends):
            if reading.passed < goal.offsets[partition]:
                reading.goal = goal
                break
            reading.partition.drained(goal.asked_at)
        else:
            reading.goal, reading.stalled = None, 0.0
        if self._trouble:  # once the broker is back, the others wait for it as before
            reading.stalled = 0.0
        elif reading.goal and (reading.held or partition not in self._paused):
            reading.stalled += min(now - self._read_at, _WATCH_EVERY)  # not while we were busy
        reading.partition.reachable = not self._trouble and reading.stalled < _STALLED

    def _assign(self, ends: _Ends) -> None:
        for partition, reading in self._readings.items():
            if ends.identities[partition.topic] not in (reading.identity, ""):
                raise InputError(f"the topic `{partition.topic}` was recreated. {_ADVICE}")
        if len(ends.offsets) == len(self._readings):
            return
        self._consumer.assign(list(ends.offsets))
        for partition in ends.offsets:
            if partition not in self._readings:
                self._add(partition, ends)
            self._consumer.seek(partition, self._readings[partition].fetched)
        self.partitions = [reading.partition for reading in self._readings.values()]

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
        self._readings[partition] = _Reading(ours, identity, position, position)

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
        return _Ends(asked_at, ends, {t: watcher.topic_id(t) for t in self._settings.topics})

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
        """Return the offsets to commit to Kafka. They serve tools that show lag; reading resumes
        from the state."""
        return {tp: OffsetAndMetadata(r.passed, "", -1) for tp, r in list(self._readings.items())}


def _records(run: RecordColumns, identity: str, now: float) -> Records:
    offsets, stamps, orders = run.offsets, run.timestamps / 1000, run.orders
    return Records(
        run.values[:],
        lambda index: Position(int(offsets[index]) + 1, int(offsets[index]), identity),
        np.where(stamps < 0, now, np.minimum(stamps, now)),
        run.keys,
        None if orders is None else (orders["time"].astype(float), orders["number"].astype(int)),
        run.faults,
    )
