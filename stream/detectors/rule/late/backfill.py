"""Decides which time ranges of the archive a rule matches again for its late events, when it does
so, and which of the results have not been reported before."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.patterns.conditions import ID, reads
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.matcher import Step
from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors.matching.follower import Follower
from graphvigil.stream.detectors.matching.health import Shortfall, shortfalls
from graphvigil.stream.detectors.matching.intake import FIRST_SERIAL, IndexedBatch
from graphvigil.stream.detectors.matching.records import BackfillRecord
from graphvigil.stream.detectors.rule.clusters import Report
from graphvigil.stream.detectors.rule.late.sweep import Sweep
from graphvigil.stream.detectors.rule.late.told import Told
from graphvigil.stream.detectors.rule.streaks import Streaks
from graphvigil.stream.events.times import DAY

_SPANS = 16
"""Past so many spans of time, the nearest are joined."""
_SETUP = 5_000
"""To start a sweep costs as much as to read so many events."""
_FREE, _PACE = 25_000, 50_000
"""While the input is quiet, a sweep may follow another after a second for each `_PACE` events that
that read, beyond the first `_FREE`."""
_LOADING = 3600.0
"""A load of history is under way until no old edge has come for so long."""


class Backfilled(NamedTuple):
    """The result of one step of matching a rule again over archived events, to cover those that
    came out of order: the matches found that the rule had not yet reported."""

    past: list[Report]
    """The whole courses of incidents that are over."""
    present: list[Report]
    """Changes of the rule's open incidents."""
    shortfalls: list[Shortfall]
    matches: int


class Backfill:
    """Finds the matches that a rule's `live` matcher missed because events came out of order. It
    notes the events' times, and has a second matcher, a `Sweep`, go over those ranges of the
    archive.

    Sweeps are spaced out so that they cost a bounded share: the next is due once twice as many
    events have come as the last one read, or after a pause in proportion to that.
    """

    def __init__(
        self, live: Follower, streaks: Streaks | None, record: BackfillRecord | None = None
    ) -> None:
        """Set up the matching of late events for the rule that `live` runs, from a saved `record`
        if given. `streaks` has the rule's ongoing runs of matches, or is None for a rule without a
        time window."""
        self._live, self._streaks, self._matcher = live, streaks, live.matcher
        self._told = Told(record.told if record else None)
        self._ahead = Told(record.ahead if record else None)
        """The matches that a sweep has told, and that the live matcher may yet come to."""
        self._floor = record.floor if record else 0
        """What was told of the events before this position has been forgotten."""
        self._pending, self._first = np.zeros((0, 2)), 0
        """The spans of time for the next sweep, and the position of their first event."""
        if record and record.pending:
            self._add(np.array(record.pending), record.first)
        self._later = list(record.later if record else ())
        """Spans that were swept before their matches' waits had ended, and so need it again."""
        self.previewed = record.previewed if record else 0
        """The position at which the live matcher last had done all that it could."""
        self._loaded = record.loaded if record else (math.inf, -math.inf)
        """The earliest edge of the history that is being loaded, and when the last came."""
        self._due = record.due if record else (0, -math.inf)
        self.sweep = Sweep.restored(record.sweep, live.matcher) if record and record.sweep else None
        self._by_match = streaks is not None and not live.matcher.rule.having
        """Whether it remembers single matches, and not the times for which each key was told."""
        live.matcher.known = self._known_to_live if self._by_match else None

    @property
    def position(self) -> float:
        """The archive position of the first late event that has yet to be fully matched again, or
        infinity if there is none."""
        first = self._first if len(self._pending) else math.inf
        return min(first, self.sweep.first) if self.sweep else first

    @property
    def due(self) -> float:
        """The wall-clock time from which a pause in the input starts the next pass over late
        events, or infinity if none is waiting."""
        return self._due[1] if len(self._pending) else math.inf

    @property
    def ripe(self) -> float:
        """The earliest event time at which a range of late events must be matched a second time,
        because the rule's wait for a following event has then ended; or infinity."""
        return min((high for _, high in self._later), default=math.inf) + self._foresight

    @property
    def _foresight(self) -> float:
        """The longest time after an event at which a rule with `not_followed_by` may still alert
        because of that event."""
        return self._matcher.rule.wait + 3 * (self._matcher.rule.within or 0)

    def note_events(self, intake: IndexedBatch, now: float, since: float) -> None:
        """Schedule past time ranges to be matched again where new events change their results:
        history older than `since`, from which the live matcher had every event, or late node
        values.

        Node events without a time that come during or just after a load of history apply to that
        history too, since the tables of a database come in any order.
        """
        looked_back = [a.within for a in self._matcher.rule.absences if not a.follows]
        if looked_back and (first := self._matcher.since) < since < self._matcher.now:
            spans = np.array([[first, since + looked_back[0]]])  # which can now be judged
            self._add(spans, self._live.position - len(intake.batch))
        if not self._matcher.rule.reads_nodes:
            return
        summed = (read for read in reads(*self._matcher.rule.having) if not read.part.is_edge)
        if any(read.feature.attribute != ID for read in summed):
            # A match keeps the values that its nodes had, so a late one must be summed again.
            dates = intake.times[intake.nodes]
            late = dates < np.maximum(
                self._matcher.now, intake.fronts[intake.nodes] - self._live.grace
            )
            if late.any():
                spans = np.array([[dates[late].min(), self._live.front]])
                self._add(spans, self._live.position - len(intake.batch))
        times = intake.times[intake.edges]
        if len(old := times[(times < now - DAY) & (times > -math.inf)]):
            earlier = self._loaded[0] if now < self._loaded[1] + _LOADING else math.inf
            self._loaded = min(earlier, float(old.min())), now
        undated = intake.nodes[intake.batch["undated"][intake.nodes]]
        if len(undated) and now < self._loaded[1] + _LOADING:
            spans = np.array([[self._loaded[0], max(self._loaded[0], self._live.front)]])
            self._add(spans, self._live.position - len(intake.batch))

    def note_step(self, step: Step, reports: list[Report]) -> None:
        """Take note of one `step` of a rule's live matching: remember the matches that it reported,
        so that they are not reported twice, and the times of the events that came too late for it,
        so that those are matched again from the archive."""
        if self._passing:
            return
        if len(late := step.late):
            self._add(np.c_[late["first"], late["last"]], int(late["serial"].min()) - FIRST_SERIAL)
        if not self._streaks:
            born = step.news[step.news["kind"] == recording.BORN]
            first, last = np.sort([self._matcher.times(born["about"]), born["time"]], axis=0)
            self._told.add(self._matcher.keys(born["about"]), first, last, self._live.position)
        elif not self._by_match:
            self._tell([report for report in reports if report.ended])

    def note_early(self) -> None:
        """Schedule a separate matching pass for the queued events that are dated ahead of the
        stream, if they are new or may match new ones. Call it when the live matcher has nothing
        left to do."""
        live, waiting = self._live, self._matcher.queue.events
        if (
            self._streaks
            and not self._matcher.rule.has_deadlines
            and self.previewed < live.position
        ):
            ceiling = live.front + self._matcher.limits.disorder
            waiting = waiting[waiting["at"] > ceiling]
            near = waiting["at"] <= ceiling + self._matcher.reach
            times = waiting["at"][near | (waiting["serial"] >= FIRST_SERIAL + self.previewed)]
            if len(times):
                self._add(np.c_[times, times], self.previewed)
        self.previewed = live.position

    def start(self, archive: View, now: float | None) -> None:
        """Start a pass that matches late events again from the archive, if one is due. `now` is
        given only if the input is quiet. A rule that alerts on what has not happened starts a pass
        only then, since a load may still bring the missing event."""
        if self.ripe <= self._matcher.now:
            ripe = [span for span in self._later if span[1] + self._foresight <= self._matcher.now]
            self._later = [span for span in self._later if span not in ripe]
            self._add(np.array(ripe), self._live.position)
        self._floor = max(self._floor, self._told.forget(archive.start))
        self._ahead.forget(time=self._matcher.now)
        due = self._live.position >= self._due[0] and not self._matcher.rule.waits
        due = due or (now is not None and now >= self._due[1])
        if due and len(self._pending) and not self.sweep:
            spans = [(low, high) for low, high in self._pending.tolist()]
            self.sweep = Sweep.around(spans, self._first, self._live, archive)
            self._pending, since = self._pending[:0], self._matcher.now - self._foresight
            if self._matcher.rule.has_deadlines:
                self._later += [(max(low, since), high) for low, high in spans if high > since]

    def advance(self, archive: View, now: float) -> Backfilled:
        """Do one bounded step of the running pass over late events, and return the matches that it
        found and that have not been reported before."""
        sweep = self.sweep
        assert sweep
        matcher, rereading = sweep.follower.matcher, sweep.follower.rereading
        assert rereading
        floor = max(archive.start, min(self._floor, sweep.first))
        matcher.known = partial(self._known_to_sweep, sweep, floor) if self._by_match else None
        step, past, present = (
            sweep.follower.catch_up(archive, final=True),
            list[Report](),
            list[Report](),
        )
        if self._streaks:
            self._sort(self._streaks, sweep.streaks(step), past, present)
        else:
            past = sweep.transients(step, self._told, floor)
        if not sweep.follower.rereading:
            cost = rereading.events + _SETUP
            pause = max(0, cost - _FREE) / _PACE
            self.sweep, self._due = None, (self._live.position + 2 * cost, now + pause)
        found = int(np.count_nonzero(step.news["kind"] == recording.BORN)) * self._by_match
        return Backfilled(past, present, shortfalls(step), found)

    def record(self) -> BackfillRecord:
        """Return the backfills' state, as it is stored."""
        return BackfillRecord(
            self._told.record(),
            self._ahead.record(),
            self._floor,
            [(low, high) for low, high in self._pending.tolist()],
            list(self._later),
            self._first,
            self.previewed,
            self._loaded,
            self._due,
            self.sweep.record() if self.sweep else None,
        )

    @property
    def _passing(self) -> bool:
        """Whether a rule whose settings have changed is replaying the event archive to rebuild its
        state, while late events still wait to be matched. The matches that the replay finds must
        then not count as already reported."""
        return bool(self._live.rereading and len(self._pending))

    def _add(self, spans: Array, position: int) -> None:
        """Add time ranges to those that wait to be matched again, joining any that lie close
        together. `position` is the archive position of their first late event."""
        self._first = max(0, min(self._first, position) if len(self._pending) else position)
        spans = np.concatenate([self._pending, spans])
        lows, highs = np.sort(spans[:, 0]), np.sort(spans[:, 1])
        with np.errstate(invalid="ignore"):
            gaps = lows[1:] - highs[:-1]
        cuts = np.flatnonzero(gaps > 2 * (self._live.lookback + self._matcher.reach + 1))
        cuts = np.sort(cuts[np.argsort(-gaps[cuts], kind="stable")[: _SPANS - 1]])
        self._pending = np.c_[lows[np.r_[0, cuts + 1]], highs[np.r_[cuts, -1]]]

    def _known_to_live(self, born: Array) -> Array:
        digests, known = self._matcher.digests(born["about"]), np.zeros(len(born), bool)
        if len(self._ahead):
            known = self._ahead.covers(digests, -math.inf, math.inf)
        if not self._passing:
            self._told.add(digests[~known], -math.inf, math.inf, self._live.position)
        return known

    def _known_to_sweep(self, sweep: Sweep, floor: int, born: Array) -> Array:
        matcher, position = sweep.follower.matcher, self._live.position
        digests = matcher.digests(born["about"])
        new = sweep.wants(born["time"]) & ~self._told.covers(digests, -math.inf, math.inf)
        new &= matcher.facts(born["about"]).serials.max(axis=1) >= FIRST_SERIAL + floor
        self._told.add(digests[new], -math.inf, math.inf, position)
        ends = born["time"] + 3 * matcher.rule.lasting + 2 * matcher.limits.disorder
        ahead = new & (ends >= self._matcher.now)
        self._ahead.add(digests[ahead], -math.inf, ends[ahead], position)
        return np.asarray(~new)

    def _sort(
        self, live: Streaks, ended: list[Report], past: list[Report], present: list[Report]
    ) -> None:
        """Sort the runs of matches found among late events: append reports of those that are over
        to `past`, and merge those that would still be open into `live`, appending the changes to
        `present`. With `having`, a run is dropped if its group had an incident at the time."""
        keys, lasts = self._keys_and_lasts(ended)
        told = self._told.covers(keys, [report.opened for report in ended], lasts)
        new = []
        for report, last, covered in zip(ended, lasts, told & (not self._by_match), strict=True):
            since, lasting = live.since(report), report.time >= self._matcher.now
            if lasting and (since < math.inf or not covered):
                present += live.join(report)
            elif self._by_match or not (covered or since <= last):
                new.append(report)
                past += report._replace(time=report.opened, ended=False), report
        if not self._by_match:
            self._tell(new)

    def _tell(self, ended: list[Report]) -> None:
        keys, lasts = self._keys_and_lasts(ended)
        self._told.add(keys, [report.first for report in ended], lasts, self._live.position)

    def _keys_and_lasts(self, ended: list[Report]) -> tuple[Array, Array]:
        """Return two arrays for reports of ended runs of matches: each run's group key, and the
        time of its last match."""
        keys = np.array([int(report.key or 0) for report in ended], np.int64)
        return keys, np.array([report.time for report in ended]) - self._matcher.rule.lasting


def under_another_rule(record: BackfillRecord) -> BackfillRecord:
    """Adapt a saved backfill to a changed rule: keep the time ranges that had yet to be matched,
    including those of a pass under way, and drop that pass. The memory of reported matches is kept
    only if some ranges remain."""
    pending, first, nothing = list(record.pending), record.first, Told().record()
    if sweep := record.sweep:
        first = min(first, sweep.first) if pending else sweep.first
        pending += zip(sweep.lows, sweep.highs, strict=True)
    told = record.told if pending else nothing
    return replace(record, told=told, ahead=nothing, pending=pending, first=first, sweep=None)
