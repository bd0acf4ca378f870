"""The work of a rule detector's jobs, which may run on another thread or machine."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.matcher import NOTHING, Step
from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors.matching.follower import EARLIEST, Follower
from graphvigil.stream.detectors.matching.health import Health, Problems, shortfalls
from graphvigil.stream.detectors.matching.records import (
    BackfillRecord,
    FollowerRecord,
    HealthRecord,
    StreakRecord,
)
from graphvigil.stream.detectors.rule.clusters import Clusters, Report
from graphvigil.stream.detectors.rule.evidence import Shown
from graphvigil.stream.detectors.rule.late.backfill import Backfill, Backfilled
from graphvigil.stream.detectors.rule.streaks import Streaks


class Target(NamedTuple):
    """The event time that a job is to bring the rule's matcher to, and whether the input is quiet
    or over."""

    until: float
    reached: float | None = None
    """The stream's time, if the input is quiet, so that nothing is to wait for its round's end."""
    idle: bool = False
    ended: bool = False


class JobInput(NamedTuple):
    """The inputs to one job of a rule detector: how far to read the archive, the present times, and
    flags that steer the work."""

    stop: int
    """The position up to which the rule has been shown events."""
    now: float
    began: float
    urgent: bool
    """Whether the archive is past its limit, so that no backfill may be put off."""
    refresh_at: float
    shown: bool
    forgotten: float
    """The removals that are dated up to this time may be dropped."""


class Stock(NamedTuple):
    """A summary of a rule's working state, such as its position in the archive, its next due time
    and its number of matches. The detector reads it between jobs."""

    position: int
    """The archive position of the next event to read."""
    needed: int
    """The archive position of the first event that is still to be read or matched again."""
    previewed: int
    """The position at which the matcher had last done all that it could."""
    front: float
    """How far the stream's time had come with the events that have been read."""
    due: float
    """The event time at which there is next something to do."""
    soonest: float
    """The time of the first queued event."""
    backfill_at: float
    """The wall-clock time from which a pause in the input is to start a backfill."""
    rereading: bool
    sweeping: bool
    warming: bool
    standing: int
    rows: int


@dataclass
class RuleJobResult:
    """The reports and health changes that one job of the rule has found."""

    standing: tuple[list[Report], float] | None = None
    """All that there was before it, and when, if the incidents are to be held to that."""
    reports: list[Report] = field(default_factory=list)
    changes: list[tuple[float, Problems]] = field(default_factory=list)
    found: int = 0
    rest: Target | None = None
    """What it has not reached yet."""
    backfilled: Backfilled | None = None
    refreshed: bool = False


class RuleWork:
    """A rule detector's working state, which only its jobs change: the matcher with its position in
    the event archive, the groups of matches behind open incidents, the rematching of late events,
    and the health problems."""

    def __init__(
        self,
        follower: Follower,
        streaks: Iterable[StreakRecord] = (),
        backfill: BackfillRecord | None = None,
        health: HealthRecord | None = None,
    ) -> None:
        self.follower, matcher = follower, follower.matcher
        self.streaks = None if matcher.rule.within is None else Streaks(follower, streaks)
        self.book = self.streaks or Clusters(follower)
        self.backfill = Backfill(follower, self.streaks, backfill)
        self.health = Health(matcher.rule, matcher.limits, health)

    def run(
        self, archive: View, given: JobInput, target: Target, told: list[frozenset[str]] | None
    ) -> tuple[RuleJobResult, Stock]:
        """Run one job of a rule: a bounded step of matching towards `target`. Return its results
        and a summary of the rule's state. If `told` gives the nodes of each open incident, the job
        first reports all present matches."""
        self.follower.matcher.forgotten = given.forgotten
        if self.follower.rereading:
            return self._catch_up(archive, given, target), self.stock()
        return self._step(archive, given, target, told), self.stock()

    def stock(self) -> Stock:
        """Return a summary of the rule's progress and size, such as its position in the archive and
        its next due time, for the detector to read between jobs."""
        follower, matcher, backfill = self.follower, self.follower.matcher, self.backfill
        ending = min(self.streaks.due if self.streaks else math.inf, backfill.ripe)
        looked_back = [a.within for a in matcher.rule.absences if not a.follows]
        return Stock(
            position=follower.position,
            needed=0 if follower.rereading else int(min(follower.position, backfill.position)),
            previewed=backfill.previewed,
            front=follower.front,
            due=-math.inf if follower.rereading else min(matcher.due, self.health.due, ending),
            soonest=matcher.queue.soonest,
            backfill_at=backfill.due,
            rereading=bool(follower.rereading),
            sweeping=bool(backfill.sweep),
            warming=bool(looked_back) and not matcher.now >= matcher.since + looked_back[0],
            standing=matcher.standing,
            rows=matcher.held,
        )

    def record(
        self, forgotten: float
    ) -> tuple[FollowerRecord, list[StreakRecord], BackfillRecord, HealthRecord]:
        """Return a rule's state for a checkpoint: its matcher, open incidents, rematching of late
        events, and health problems. Node and edge removals dated up to the time `forgotten` are
        left out."""
        self.follower.matcher.forgotten = forgotten
        return (
            self.follower.record(),
            self.book.record(),
            self.backfill.record(),
            self.health.record(),
        )

    def newest(self, top: int | None) -> list[Shown]:
        """Return the newest matches, as alerts show them."""
        return self.book.newest(top)

    def _catch_up(self, archive: View, given: JobInput, target: Target) -> RuleJobResult:
        """Run one step of a new rule through the archive's past. Only incidents that are still open
        at the end will alert."""
        follower = self.follower
        assert follower.rereading
        current = follower.position == given.stop and follower.rereading.until >= follower.front
        if current and not follower.matcher.rule.waits:  # a wait that ends meanwhile must alert
            # The wall clock may have moved time on since.
            follower.rereading.until = max(follower.rereading.until, target.until)
        step = follower.catch_up(archive, self.health.names.note)
        self.health.note_shortfalls(shortfalls(step), given.began)
        self.backfill.note_step(step, self._reports(step) if self.streaks else [])
        return RuleJobResult(rest=target)

    def _step(
        self, archive: View, given: JobInput, target: Target, told: list[frozenset[str]] | None
    ) -> RuleJobResult:
        """Do one bounded step of matching a rule against new events, and one of any second pass
        over the archive for events that came out of order."""
        outcome, backfill = RuleJobResult(), self.backfill
        if told is not None:
            time = max(self.follower.matcher.now, given.began)
            outcome.standing = self.book.everything(time, told), time
            outcome.changes.append((time, self.health.problems()))
        self._match(archive, given, target, outcome)
        if not outcome.rest:
            quiet = None if target.reached is None else given.now
            backfill.start(archive, math.inf if target.idle or given.urgent else quiet)
        if backfill.sweep:
            outcome.backfilled = found = backfill.advance(archive, given.now)
            now = self.follower.matcher.now
            if found.past or found.present:
                self.health.note_match(now)
            self.health.note_shortfalls(
                (s._replace(time=now) for s in found.shortfalls), given.began
            )
        if target.idle and backfill.position < math.inf:
            outcome.rest = target
        return outcome

    def _match(
        self, archive: View, given: JobInput, target: Target, outcome: RuleJobResult
    ) -> None:
        """Feed a rule's main matcher its next archived events, let it do a bounded amount of
        matching towards the time in `target`, and put the resulting reports and health changes in
        `outcome`."""
        follower, matcher, began = self.follower, self.follower.matcher, given.began
        since = matcher.since
        if intake := follower.read(archive, given.stop):
            self.health.note_events(intake)
            self.backfill.note_events(intake, given.now, since)
        held_back = matcher.rule.waits and follower.settled > target.until
        whole = follower.position >= given.stop or (held_back and not intake)
        goal = target if whole else Target(target.until if held_back else follower.settled)
        if not (matcher.waiting or matcher.rule.waits) and matcher.due > goal.until:
            step = NOTHING
        elif goal.reached is None:
            step = matcher.step(goal.until)
        else:
            step = follower.close(goal.until, goal.reached)
        self.health.note_shortfalls(shortfalls(step), began)
        reached = max(matcher.now, goal.until) if step.finished else matcher.now
        reports = self._reports(step)
        reports += self.streaks.expire(reached) if self.streaks and step.finished else []
        self.backfill.note_step(step, reports)
        outcome.reports = [r if r.time > EARLIEST else r._replace(time=began) for r in reports]
        outcome.found = int(np.count_nonzero(step.news["kind"] == recording.BORN))
        if outcome.reports:
            self.health.note_match(outcome.reports[0].time)
        if self.streaks and (goal.idle or given.now >= given.refresh_at):
            outcome.reports += self.streaks.read(matcher.show()) if given.shown else []
            outcome.refreshed = True
        outcome.rest = None if step.finished and goal is target else target
        if goal.reached is not None:
            reached = max(reached, began)
            if step.finished:
                self.backfill.note_early()
        outcome.changes += self.health.changes(reached, ended=goal.ended and step.finished)

    def _reports(self, step: Step) -> list[Report]:
        book = self.book
        return book.read(step.notices) if isinstance(book, Streaks) else book.read(step)
