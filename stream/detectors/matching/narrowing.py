"""Finds the matches for an outlier detector whose template has directions, types or conditions on
edges, which the scorer's own matcher cannot check."""

import math
from collections.abc import Mapping

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.outliers.matches import Matches, Store, drop
from graphvigil.scoring.outliers.matching import TooManyMatches
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.matcher import Step
from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.detectors.matching.follower import Follower
from graphvigil.stream.detectors.matching.health import Shortfall, shortfalls
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.records import NarrowingRecord
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.record import batch_from, record_of


class Narrowing:
    """Finds the matches for an outlier detector whose template has directions, types or conditions
    on edges, which its own matcher cannot check. It runs the matcher that rules use, and keeps the
    detector's table of matches equal to that one's results.

    `observe`, `pending` and `take` belong on the engine's thread, and `follow` may run on another.
    """

    def __init__(
        self, follower: Follower, archive: Archive, record: NarrowingRecord | None = None
    ) -> None:
        self._follower, self._due, self._archive = follower, follower.matcher.due, archive
        self._view, self._shown, self._stop = archive.view, archive.end, follower.position
        """The positions up to which events have been observed, and taken for a tick."""
        self.position = 0 if follower.rereading else follower.position
        """The first event that it still needs."""
        self.forgotten = -math.inf
        """Removals up to this time need outrank no older event."""
        self._unarchived: Batch | None = None
        self._watermark = self._until = -math.inf
        self.following = self._overflowed = False
        self.afresh = True
        """Whether the scorer has none of its matches yet."""
        self.shortfalls: list[Shortfall] = []
        """The hubs that `follow` has met since the caller last cleared this."""
        if record:
            self._unarchived = batch_from(record.unarchived) if record.unarchived else None
            self._stop, self._watermark = max(self._stop, record.stop), record.watermark
            self._until, self.following = record.until, record.following
            self._overflowed = record.overflowed
            self._due = math.inf if self.following else self._due

    @property
    def pending(self) -> bool:
        """Whether an outlier detector's template matches may be out of date: events have arrived,
        or something has fallen due, since `take` began the last round of matching."""
        unread = self._shown > self._stop or self._unarchived is not None
        return unread or self._due <= self._watermark

    def observe(self, watermark: float = -math.inf) -> None:
        """Note the event archive's present end and the `watermark`, as the limits up to which the
        next round of template matching may go."""
        self._shown, self._watermark = self._archive.end, max(self._watermark, watermark)

    def take(self) -> None:
        """Fix the input of an outlier detector's next round of template matching: all the events
        observed so far, and none that come later."""
        self._view, self._stop, self._until = self._archive.view, self._shown, self._watermark
        self._due, self.following = math.inf, True

    def follow(self, matches: Matches, numbers: Mapping[str, int]) -> None:
        """Do a bounded amount of matching on new events, and add to and remove from the scorer's
        `matches` to agree. `numbers` maps node ids to the live graph's node numbers. Raises
        `TooManyMatches`."""
        matcher = self._follower.matcher
        if self._overflowed:
            self._overflowed = False
            matcher.rewind()
        step, done = self._step()
        self.shortfalls += [each for each in shortfalls(step) if each.hub]
        if (step.news["kind"] == recording.REFUSED).any():
            self._overflowed = True
            raise TooManyMatches(f"more than {matcher.limits.max_matches:,} matches")
        news = step.news[step.news["kind"] <= recording.DIED][::-1]
        latest = news[np.unique(matcher.keys(news["about"]), return_index=True)[1]]
        born, gone = (
            latest["about"][latest["kind"] == kind] for kind in (recording.BORN, recording.DIED)
        )
        born, self.afresh = matcher.alive() if self.afresh else born, False
        slots = matches.slots_of(self._numbered(gone, numbers))
        _drop(matches.store, slots[slots >= 0])
        nodes = self._numbered(born, numbers)
        matches.insert(nodes[matches.slots_of(nodes) < 0])
        if done:
            self.following, self._due = False, matcher.due

    def pass_by(self) -> None:
        """Apply a bounded part of the events while the detector has stopped scoring, so that the
        matcher's edges stay current."""
        self.following = not self._step()[1]
        self._overflowed, self._due = True, self._follower.matcher.due

    def record(self) -> NarrowingRecord:
        """Return the state of the rule matcher that finds an outlier detector's matches, as a
        record for a checkpoint. Call it only between two calls of `follow`."""
        self._follower.matcher.forgotten = self.forgotten
        unarchived = record_of(self._unarchived) if self._unarchived else None
        progress = self._stop, self._watermark, self._until, self.following
        flags = self.afresh, self._overflowed
        return NarrowingRecord(self._follower.record(), unarchived, *progress, *flags)

    def _step(self) -> tuple[Step, bool]:
        """Do one bounded step of matching. Return its result, and whether all the events taken for
        this scoring round have now been applied."""
        follower = self._follower
        follower.matcher.forgotten = self.forgotten
        if follower.rereading:
            return follower.catch_up(self._view), False
        if self._unarchived is not None:
            follower.take(IndexedBatch(self._unarchived))
            self._unarchived = None
        follower.read(self._view, self._stop)
        if follower.position < self._stop:
            return follower.matcher.step(follower.settled), False
        self.position, step = follower.position, follower.close(self._until, follower.front)
        return step, step.finished

    def _numbered(self, rows: Array, numbers: Mapping[str, int]) -> Array:
        """Return some matches as sorted rows of the live graph's node numbers, leaving out any
        whose node has gone."""
        matcher = self._follower.matcher
        own, places = np.unique(cast := matcher.cast(rows), return_inverse=True)
        found = np.array([numbers.get(matcher.ids[node], -1) for node in own.tolist()], np.int32)
        nodes = np.sort(found[places].reshape(cast.shape), axis=1)
        return np.asarray(nodes[nodes[:, 0] >= 0])


@kernel
def _drop(store: Store, slots: Array) -> None:
    table, status, heads, buckets, tally = store
    for slot in slots:
        drop(table, status, heads, buckets, tally, slot)
