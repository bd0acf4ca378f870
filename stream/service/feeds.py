"""Watches each followed file and each topic for the problems `rejecting` and `silent`."""

import math
from collections.abc import Collection, Iterator, Sequence
from zoneinfo import ZoneInfo

from graphvigil.stream.alerts import name_for
from graphvigil.stream.events.times import DAY, YEAR
from graphvigil.stream.records import Record, converted
from graphvigil.stream.service.rejecting import LASTING, Losses, LossesRecord
from graphvigil.stream.service.silence import GapsRecord, Silence
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote
from graphvigil.stream.sources.partitions.partition import Partition
from graphvigil.stream.sources.partitions.usage import GRAPH, Usage
from graphvigil.stream.state import encoding

_PROBLEMS = ("rejecting", "silent")
_KEY = b"feed"
"""The key under which the store's `Memory` holds the feeds' habits, with a part for each feed."""
_STORED_EVERY = 30.0
_LISTENING = 5.0
"""A partition that was last read to its end so many seconds ago may have unread records."""
_LIVE = 300.0
_MOST_STREAMS = 1000


class SourceFeedRecord(Record):
    """The stored statistics of one input file or topic: its usual gaps between records, and its
    usual share of unusable records."""

    gaps: GapsRecord
    losses: LossesRecord
    mapping: str
    """A digest of the `map` under which the losses were counted."""
    streams: list[str]
    gone: float
    """The seconds for which it could not be read."""


class SourceFeed:
    """Watches one input file, or all partitions of one topic, for going silent or for having most
    of its records rejected."""

    def __init__(
        self,
        key: str,
        name: str,
        source: Source,
        zone: ZoneInfo | None,
        record: SourceFeedRecord | None,
    ) -> None:
        assert source.settings
        self.key, self.name, self._source = key, name, source
        rules = [rule.model_dump(exclude_defaults=True) for rule in source.settings.map]
        self._mapping = name_for(rules, source.settings.debezium)
        self._silence = Silence(source.settings.expect_every, zone, record.gaps if record else None)
        self._losses = Losses(record.losses if record and record.mapping == self._mapping else None)
        self._streams = set(record.streams if record else ())
        self._gone = record.gone if record else 0.0
        self.usage = Usage()
        """The counts of the feed's used and rejected records since the last start or reload."""

    def record(self) -> SourceFeedRecord:
        """Return the input's statistics on gaps and unusable records, for storing."""
        streams = sorted(self._streams)[:_MOST_STREAMS]
        gaps, losses = self._silence.gaps, self._losses.record()
        return SourceFeedRecord(gaps, losses, self._mapping, streams, self._gone)

    def look(self, now: float, seconds: float) -> None:
        """Update an input's statistics on gaps and unusable records, and so its health problems,
        from its records of the last so many `seconds`."""
        partitions = [p for p in self._source.partitions if _key_of(p) == self.key]
        usage = Usage().update(*(partition.take_usage() for partition in partitions))
        self.usage.update(usage)
        self._streams |= usage.streams
        front = max((partition.front.time for partition in partitions), default=-math.inf)
        self._losses.note(usage, now, seconds, proven=bool(self._streams) or front > -math.inf)
        self._gone = self._gone + seconds if self._source.gone() and not usage.read else 0.0
        if usage.read:
            self._silence.hear(now, seconds, live=front > now - _LIVE)
        elif not any(_may_hold_records(partition, now) for partition in partitions):
            self._silence.wait(now, seconds)

    def end(self, now: float, scanned: Collection[str]) -> None:
        """At the end of a run, decide from all of an input's records whether it has the problem
        `rejecting`, without the usual wait."""
        if bool(self.usage.failure(scanned)) != bool(self._losses.state.reason):
            self._losses.change(now)

    def problems(self) -> list[str]:
        """Return the input's present health problems: `rejecting`, `silent`, both or neither."""
        silent = self._gone >= LASTING or self._silence.silent
        return ["rejecting"] * bool(self._losses.state.reason) + ["silent"] * silent

    def describe(self, problem: str) -> tuple[str, str]:
        """Return a summary sentence and a reason for a health problem of this input file or topic:
        `rejecting` (most records are unusable) or `silent` (none are arriving)."""
        if problem == "rejecting" and (why := self._losses.state.reason):
            return f"Most records of {self.name} cannot be used. The commonest reason: {why}", why
        quiet = _roughly(self._silence.gaps.quiet)
        why = self._source.gone() or f"it has been quiet for {quiet}, far longer than is its habit"
        return f"Nothing comes from {self.name}: {why}.", why

    def feeds(self, streams: Collection[str]) -> bool:
        """Whether this file or topic may bring events of these count streams, or with no streams,
        nodes and edges. True before its first usable event."""
        return not self._streams or not self._streams.isdisjoint(streams or [GRAPH])


class Feeds:
    """The health monitors of all configured input files and topics. Their statistics are stored in
    `memory`."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._feeds = memory, dict[str, SourceFeed]()
        self._stored_at = -math.inf

    def __iter__(self) -> Iterator[SourceFeed]:
        return iter(self._feeds.values())

    @property
    def usage(self) -> Usage:
        """The counts of used and rejected records of all input files and Kafka topics, since the
        last start or reload."""
        return Usage().update(*(feed.usage for feed in self))

    def conditions(self) -> dict[tuple[str, str], bool]:
        """Return, for each input file or topic's name and each of `rejecting` and `silent`, whether
        an input of that name has the problem."""
        well = {(feed.name, problem): False for feed in self for problem in _PROBLEMS}
        return well | {(feed.name, problem): True for feed in self for problem in feed.problems()}

    def follow(self, sources: Sequence[Source], zone: ZoneInfo | None) -> None:
        """Monitor the files and topics of a new set of sources. One that was monitored before keeps
        its statistics."""
        stored, former, self._feeds = self._memory.recall(_KEY), self._feeds, {}
        for source in sources:
            names = {_key_of(p): p.name for p in source.partitions} if source.settings else {}
            for key, name in names.items():
                record = former[key].record() if key in former else None
                if not record and key in stored:
                    record = converted(encoding.decode(stored[key]), SourceFeedRecord)
                self._feeds[key] = SourceFeed(key, name, source, zone, record)

    def notes(self, now: float, *, at_once: bool) -> list[MemoryNote]:
        """Return the state writes that store each input's health statistics, or none unless they
        are due or wanted `at_once`."""
        if not at_once and abs(now - self._stored_at) < _STORED_EVERY:
            return []
        self._stored_at = now
        note, encode = self._memory.note, encoding.encode
        return [note(_KEY, feed.key, encode(feed.record()), now + YEAR) for feed in self]


def _key_of(partition: Partition) -> str:
    """The key of a file, or that of a Kafka partition without its number."""
    key = partition.key
    return key.rpartition(" ")[0] if key.startswith("topic ") else key


def _may_hold_records(partition: Partition, now: float) -> bool:
    """Whether a partition may seem silent only because the service is behind: it is reachable, but
    has events waiting to be applied, or has not lately been read to its end."""
    return partition.reachable and (
        partition.unapplied > 0 or partition.drained_at < now - _LISTENING
    )


def _roughly(seconds: float) -> str:
    for unit, length in ("days", DAY), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
