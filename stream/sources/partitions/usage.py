"""Counts of what became of a partition's records: used, set aside, or left unmapped."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from graphvigil.runtime.arrays import Array, Indices
from graphvigil.stream.events.batch import ABSENT, COUNT, HEARTBEAT, NOTHING, SKIP, Batch
from graphvigil.stream.sources.partitions.positions import Rejected

GRAPH = ""
"""The name that stands for nodes and edges in a set of the names of streams."""
_MOST_REASONS = 100
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|\d+""")


def mark_unmapped(batch: Batch, reasons: Mapping[int, str]) -> Batch:
    """Note why no mapping applied to some records, given by their `offset`, and return the batch.
    The one row of such a record holds no event, and carries the reason as its `label`."""
    if reasons:
        codes = {reason: batch.code(reason) for reason in set(reasons.values())}
        rows = np.searchsorted(batch["offset"], list(reasons))
        batch["label"][rows] = [codes[reason] for reason in reasons.values()]
    return batch


@dataclass
class Reasons:
    """Counts of records by the reason why they were not used. Reasons that differ only in their
    numbers and quoted values are one kind."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    """The first reason of each kind."""

    @property
    def total(self) -> int:
        """The number of input records that were not used, summed over all reasons."""
        return self.counts.total()

    @property
    def commonest(self) -> str:
        """An example message for the most frequent reason why input records were not used."""
        return self.examples[self.counts.most_common(1)[0][0]]

    def add(self, reason: str, count: int = 1) -> None:
        """Add `count` to the tally of input records that went unused for a `reason`. Reasons that
        differ only in numbers or quoted values share a tally. Past a hundred tallies, a new reason
        replaces the rarest and inherits its count."""
        kind = _VALUE.sub("#", reason)
        if kind not in self.counts and len(self.counts) >= _MOST_REASONS:
            rarest = min(self.counts, key=self.counts.__getitem__)
            count += self.counts.pop(rarest)
            del self.examples[rarest]
        self.counts[kind] += count
        self.examples.setdefault(kind, reason)

    def update(self, other: "Reasons", but: Collection[str] = ()) -> None:
        """Add in `other`'s counts of unused input records by reason, leaving out the kinds of
        reason in `but`."""
        for kind, count in other.counts.items():
            if kind not in but:
                self.add(other.examples[kind], count)


@dataclass
class Usage:
    """Counts of the records that were read, used, set aside or unmapped. A record that rightly
    holds no event, such as a heartbeat of Debezium's, counts only in `read`."""

    read: int = 0
    used: int = 0
    set_aside: Reasons = field(default_factory=Reasons)
    unmapped: Reasons = field(default_factory=Reasons)
    """Records that no mapping applied to, and that a used record has followed."""
    trailing: Reasons = field(default_factory=Reasons)
    """Records that no mapping applied to, since the last used record."""
    streams: set[str] = field(default_factory=set)
    """The streams of the used counts, and `GRAPH` if there were nodes or edges."""

    def count(self, batch: Batch, rows: Indices, rejected: Sequence[Rejected]) -> None:
        """Count the records at some rows of a batch, of which the `rejected` were set aside."""
        ops, offsets = batch["op"][rows], batch["offset"][rows]
        sound = batch["fault"][rows] == ABSENT
        usable = np.flatnonzero(sound & (ops < NOTHING))
        self.read += _distinct(offsets[ops != SKIP])
        self.used += _distinct(offsets[usable])
        for record in rejected:
            self.set_aside.add(record.reason)
        if len(usable):
            self._follow_trailing()
            counts = ops[usable] == COUNT
            self.streams.update([GRAPH] * bool((~counts & (ops[usable] != HEARTBEAT)).any()))
            if counts.any():
                codes = batch["stream"][rows[usable[counts]]]
                self.streams.update(batch.texts_of(batch.used(codes)))
        if len(empty := np.flatnonzero(sound & (ops == NOTHING))):
            labels, followed = batch["label"][rows[empty]], empty < usable.max(initial=-1)
            for reasons, own in (self.unmapped, followed), (self.trailing, ~followed):
                codes, sizes = np.unique(labels[own & (labels != ABSENT)], return_counts=True)
                for reason, size in zip(batch.texts_of(codes), sizes.tolist(), strict=True):
                    reasons.add(reason, size)

    def update(self, *later: "Usage") -> Self:
        """Add in the counts of records read, used, rejected and unmapped from `later` tallies,
        given in order, and return this one."""
        for other in later:
            if other.used:
                self._follow_trailing()
            self.read, self.used = self.read + other.read, self.used + other.used
            self.set_aside.update(other.set_aside)
            self.unmapped.update(other.unmapped)
            self.trailing.update(other.trailing)
            self.streams |= other.streams
        return self

    def failure(self, scanned: Collection[str]) -> str | None:
        """Why a run over these records has failed, if over half were set aside or none was used.
        `scanned` are the streams that some detector reads."""
        aside, of = self.set_aside, f"of the {self.read:,} records"
        if 2 * aside.total > self.read:
            return f"{aside.total:,} {of} were set aside. The commonest reason: {aside.commonest}"
        unused = Reasons()
        for reasons in (aside, self.unmapped, self.trailing):
            unused.update(reasons)
        if self.streams and self.streams.isdisjoint([GRAPH, *scanned]):
            unused.add(f"no detector scans the stream {min(self.streams)!r:.80}", self.used)
        elif self.used or not unused.total:
            return None
        return f"None {of} was used. The commonest reason: {unused.commonest}"

    def _follow_trailing(self) -> None:
        if self.trailing.counts:
            self.unmapped.update(self.trailing)
            self.trailing = Reasons()


def _distinct(offsets: Array) -> int:
    """The number of records among some rows, in which those of one record are adjacent."""
    return int(np.count_nonzero(offsets[1:] != offsets[:-1])) + bool(len(offsets))
