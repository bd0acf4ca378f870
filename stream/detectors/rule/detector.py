"""Alerts on every match of a template, or on every group of matches that meets a condition."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphvigil.runtime.dates import parse_time
from graphvigil.runtime.progress import Progress, quietly
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.matcher import NOTHING, Step
from graphvigil.stream.alerts import Alert
from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors import registry
from graphvigil.stream.detectors.base import Clock, Detector, Finish, Job, Measure, Setup
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.matching.follower import EARLIEST, READ, Follower, follower_for
from graphvigil.stream.detectors.matching.health import Health, Problems, shortfalls
from graphvigil.stream.detectors.matching.records import (
    BackfillRecord,
    EpisodeRecord,
    HealthRecord,
    RuleRecord,
)
from graphvigil.stream.detectors.matching.settings import SubgraphSettings
from graphvigil.stream.detectors.rule.alerting import Alerting
from graphvigil.stream.detectors.rule.clusters import Clusters, Report
from graphvigil.stream.detectors.rule.episodes import Episodes
from graphvigil.stream.detectors.rule.late.backfill import Backfill, Backfilled, under_another_rule
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.times import format_duration, format_time
from graphvigil.stream.graph.live import LiveGraph

log = logging.getLogger(__name__)

_REFRESH = 1.0


class _Target(NamedTuple):
    """The event time that a job is to bring the rule's matcher to, and whether the input is quiet
    or over."""

    until: float
    reached: float | None = None
    """The stream's time, if the input is quiet, so that nothing is to wait for its round's end."""
    idle: bool = False
    ended: bool = False


class _Input(NamedTuple):
    """The archive and the clocks, as a job of the rule sees them."""

    archive: View
    stop: int
    """The position up to which the rule has been shown events."""
    now: float
    began: float
    urgent: bool
    """Whether the archive is past its limit, so that no backfill may be put off."""
    refresh_at: float


@dataclass
class _Outcome:
    """The reports and health changes that one job of the rule has found."""

    standing: tuple[list[Report], float] | None = None
    """All that there was before it, and when, if the incidents are to be held to that."""
    reports: list[Report] = field(default_factory=list)
    changes: list[tuple[float, Problems]] = field(default_factory=list)
    found: int = 0
    rest: _Target | None = None
    """What it has not reached yet."""
    backfilled: Backfilled | None = None
    refreshed: bool = False


class RuleDetector(Detector[SubgraphSettings, RuleRecord]):
    """A subgraph detector with `alert: any-match`.

    It reads the archive, and applies the events in the order of their times once the watermark has
    passed their round. It keeps all that it needs of the graph itself, so one job can do many
    rounds, and the engine need not cut a batch for it. Events that are too far from the stream's
    time for that go to its `Backfill`.
    """

    kind, stored_as = "subgraph", "rule"
    Options, Stored = SubgraphSettings, RuleRecord
    timer, unit = "matching", "events"
    _flushed: int
    _waits: bool
    _unsettled: bool
    """Whether its incidents have yet to be held to its matches."""

    def __init__(self, setup: Setup[SubgraphSettings], graph: LiveGraph) -> None:
        super().__init__(setup, graph)
        self.delay, self.matches = self.settings.every, 0
        """The matches that stand now, or with a window, that have been found."""
        self._shown, self._now, self._forgotten = setup.archive.end, 0.0, -math.inf
        """The position up to which it has been shown events, and the wall clock then."""
        self._refresh_at = math.inf
        """When, by the wall clock, its incidents are to show the matches that raised no alert."""
        self._began = -math.inf
        """When it first had a clock, which dates the matches among untimed edges."""
        self._until, self._flush, self._pending = -math.inf, _Target(-math.inf), False
        self._adopt(follower_for(setup, graph))

    @classmethod
    def suits(cls, options: SubgraphSettings) -> bool:
        """Whether the settings are those of a rule, with `alert: any-match`."""
        return options.alert == "any-match"

    @property
    def quiet_until(self) -> float:
        """The event time before which no timely event can alert, since its round has not ended."""
        return self._until + self.settings.every + self.setup.grace

    @property
    def position(self) -> int:
        """The archive position of the first event that the rule has yet to read, or to match
        again."""
        return self._needed

    @property
    def reach(self) -> float:
        """How many seconds of past events the archive must keep for this rule's late edges."""
        matcher = self._follower.matcher
        if (within := matcher.rule.within) is None:
            return self.setup.graph.edge_ttl or 0.0
        return max(2 * within + self.setup.grace, matcher.reach)

    def preload(self, events: Batch) -> None:
        """Note that the archive has grown by a batch of the starting graph, to be read like any
        events."""
        self._shown = self.setup.archive.end

    def observe(self, events: Batch, clock: Clock) -> None:
        """Note how far the archive and the clock have come, and ask for a job if a round has
        ended."""
        self._shown, self._now = self.setup.archive.end, clock.now
        if self._began == -math.inf:
            placed = events["place"][events["place"] > -math.inf]
            self._began = min(float(placed[0]), clock.reached) if len(placed) else clock.reached
        every, unread = self.settings.every, self._shown - self._read
        watermark = self._watermark(clock)
        until = watermark // every * every if watermark > -math.inf else -math.inf
        if until > self._until:
            self._until = until
            self._pending = self._pending or unread > 0 or self._next <= until
        self._pending = self._pending or unread > READ
        if self._pending:
            self.waiting_since = min(self.waiting_since, clock.now)

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """Ask for a job that matches all events so far, without waiting for their round to end."""
        if self._began == -math.inf:
            self._began = clock.reached if clock.reached > -math.inf else clock.now
        watermark = self._watermark(clock)
        due = self._next <= watermark or (self._soonest <= clock.reached and not self._waits)
        due = due or self._backfill_at < (math.inf if clock.idle else clock.now)
        if (
            due
            or self._refresh_at <= clock.now
            or ended
            or self._pending
            or self._shown > self._flushed
        ):
            self._flush, self._now = (
                _Target(watermark, clock.reached, clock.idle, ended),
                clock.now,
            )
            self.waiting_since, self._pending = min(self.waiting_since, clock.now), True

    def next_job(self) -> Job | None:
        """Return a job that does one step of live matching and one of any backfill, if there is
        work."""
        if not (self._pending or self._backfill.sweep) or self._began == -math.inf:
            self.waiting_since = math.inf
            return None
        archive, target = self.setup.archive, self._flush
        given = _Input(
            archive.view, self._shown, self._now, self._began, archive.overfull, self._refresh_at
        )
        target = target._replace(until=max(target.until, self._until))
        self._pending, self._flush = False, _Target(-math.inf)
        self._follower.matcher.forgotten = self._forgotten
        if self._follower.rereading:
            return partial(self._catch_up, given, target)
        told = [incident.nodes for incident in self.incidents.open] if self._unsettled else None
        self._read, self._unsettled = self._shown, False
        return partial(self._step, given, target, told)

    def review(self) -> None:
        """Have the next job make the open incidents agree with the present matches."""
        self._unsettled = self._pending = True

    def forget_removals(self, before: float) -> None:
        """Let the next job drop the removals that are dated up to some time."""
        self._forgotten = before

    def record(self) -> RuleRecord:
        """Return the rule's edges, matches, groups and backfills, as they are stored."""
        self._follower.matcher.forgotten = self._forgotten
        parts = self._follower.record(), self._book.record(), self._backfill.record()
        pace = self._began, self._until, self._pending, tuple(self._flush), self._now
        return RuleRecord(*parts, self._health.record(), self.matches, *pace, self._refresh_at)  # type: ignore[arg-type]

    def restore(self, record: RuleRecord, former: Setup[SubgraphSettings]) -> bool:
        """Go on from a stored record. If the rule has changed, it matches the recent past anew, and
        then opens and resolves incidents to agree."""
        self.matches, self._began, self._until = record.matches, record.began, record.until
        self._pending, self._flush, self._now = record.pending, _Target(*record.flush), record.now
        self._refresh_at = record.refresh_at
        if record.follower and record.health:
            follower = follower_for(self.setup, self.graph, record.follower, former)
            if follower.matcher.rule == former.options.rule(former.ignore):
                self._adopt(follower, record.episodes, record.backfill, record.health)
                return True
            backfill = record.backfill and under_another_rule(record.backfill)
            self._adopt(follower, (), backfill, record.health.of_names())
        self.review()
        return True

    def status(self) -> dict[str, Any]:
        """Return the rule's state, template and number of matches, for the API."""
        template = self.settings.template.text
        return {
            "state": "warming-up" if self._warming else "watching",
            "template": template,
            "matches": self.matches,
            "threshold": None,
        }

    def details(self) -> dict[str, Any]:
        """Return the rule's window, groups and absences in words, for its page."""
        return {"rule": self.settings.rule_in_words()}

    def measures(self) -> Iterator[Measure]:
        """Yield the metrics of the rule's matches and of its memory."""
        yield Measure("matches", "Current matches.", self.matches)
        yield Measure(
            "rule_rows", "Nodes, edges, matches and groups that a rule holds.", self._rows
        )

    def top_matches(self, top: int) -> dict[str, Any]:
        """Return the rule's newest matches, as the API lists them. Call it only between two
        jobs."""
        unscored = {"score": 0.0, "outlier": True, "weights": {}, "sampled": False}
        entries = [match | unscored for match in self._book.newest(top)]
        return {"detector": self.name, "match_count": self.matches, "matches": entries}

    def ranking(self, top: int | None = None) -> dict[str, Any]:
        """Return the rule's matches with outlier scores, if its template is plain and has no
        window; otherwise its newest matches. Call it only between two jobs."""
        rule = self._follower.matcher.rule
        if not rule.template.plain or rule.within is not None or rule.in_order:
            return {"match_count": self.matches, "matches": self._book.newest(top)}
        options = self.settings.model_copy(update={"alert": "outliers", "group_by": []})
        scorer: Any = registry.kind_for("subgraph", options)(
            replace(self.setup, options=options), self.graph
        )
        try:
            scorer.flush(Clock(self._began, self._began, self._began, self._began), ended=True)
            while job := scorer.next_job():
                job(quietly)()
            return dict(scorer.ranking(top))
        finally:
            scorer.close()

    def _watermark(self, clock: Clock) -> float:
        """Return the time that the rule may go to. One that alerts on what has not happened also
        waits for sources that are cut off."""
        if self._waits and not clock.idle:
            return min(clock.watermark, clock.complete - self.setup.grace)
        return clock.watermark

    def _adopt(
        self,
        follower: Follower,
        episodes: Iterable[EpisodeRecord] = (),
        backfill: BackfillRecord | None = None,
        health: HealthRecord | None = None,
    ) -> None:
        self._follower, matcher = follower, follower.matcher
        self._waits = matcher.rule.waits
        self._episodes = None if matcher.rule.within is None else Episodes(follower, episodes)
        self._book = self._episodes or Clusters(follower)
        self._backfill = Backfill(follower, self._episodes, backfill)
        self._read = follower.position
        """Up to which position its jobs have been given events."""
        self._health = Health(matcher.rule, matcher.limits, health)
        if (ttl := self.setup.graph.edge_ttl) and ttl < (matcher.rule.within or 0):
            log.warning(
                "%s: edges expire after the graph's `edge_ttl` of %s, so it finds no match that "
                "takes longer, although its `within` is longer.",
                *(self.name, format_duration(ttl)),
            )
        if health is None or follower.rereading:
            self._health.names.note_graph(self.graph)
        refreshed = self.refreshed if self.setup.shown else None
        self._alerting, self._unsettled = Alerting(matcher.rule, self.graph, refreshed), True
        self._take_stock()

    def _take_stock(self) -> None:
        """Copy the facts that the engine's thread reads while a job is changing the matcher."""
        follower, matcher = self._follower, self._follower.matcher
        self._flushed = self._backfill.previewed
        ending = min(self._episodes.due if self._episodes else math.inf, self._backfill.ripe)
        looked_back = [a.within for a in matcher.rule.absences if not a.follows]
        self._warming = bool(looked_back) and not matcher.now >= matcher.since + looked_back[0]
        self._next = -math.inf if follower.rereading else min(matcher.due, self._health.due, ending)
        self._soonest, self._rows, self._backfill_at = (
            matcher.queue.soonest,
            matcher.held,
            self._backfill.due,
        )
        self._needed = (
            0 if follower.rereading else int(min(follower.position, self._backfill.position))
        )

    def _catch_up(self, given: _Input, target: _Target, progress: Progress) -> Finish:
        """Run one step of a new rule through the archive's past. Only incidents that are still open
        at the end will alert."""
        follower = self._follower
        assert follower.rereading
        current = follower.position == given.stop and follower.rereading.until >= follower.front
        if current and not follower.matcher.rule.waits:  # a wait that ends meanwhile must alert
            # The wall clock may have moved time on since.
            follower.rereading.until = max(follower.rereading.until, target.until)
        step = follower.catch_up(given.archive, self._health.names.note)
        self._health.note_shortfalls(shortfalls(step), given.began)
        self._backfill.note_step(step, self._reports(step) if self._episodes else [])
        return partial(self._publish, _Outcome(rest=target))

    def _step(
        self, given: _Input, target: _Target, told: list[frozenset[str]] | None, progress: Progress
    ) -> Finish:
        """Run one job: a step of live matching, and one of any backfill. Given the nodes of the
        incidents already `told`, it first reports all present matches."""
        outcome, backfill = _Outcome(), self._backfill
        if told is not None:
            time = max(self._follower.matcher.now, given.began)
            outcome.standing = self._book.everything(time, told), time
            outcome.changes.append((time, self._health.problems()))
        self._match(given, target, outcome)
        if not outcome.rest:
            quiet = None if target.reached is None else given.now
            backfill.start(given.archive, math.inf if target.idle or given.urgent else quiet)
        if backfill.sweep:
            outcome.backfilled = found = backfill.advance(given.archive, given.now)
            now = self._follower.matcher.now
            self._health.note_shortfalls(
                (s._replace(time=now) for s in found.shortfalls), given.began
            )
        if target.idle and backfill.position < math.inf:
            outcome.rest = target
        return partial(self._publish, outcome)

    def _match(self, given: _Input, target: _Target, outcome: _Outcome) -> None:
        """Read on in the archive, do one step of the live matcher, and note the results in
        `outcome`."""
        follower, matcher, began = self._follower, self._follower.matcher, given.began
        since = matcher.since
        if intake := follower.read(given.archive, given.stop):
            self._health.note_events(intake)
            self._backfill.note_events(intake, given.now, since)
        held_back = self._waits and follower.settled > target.until
        whole = follower.position >= given.stop or (held_back and not intake)
        goal = target if whole else _Target(target.until if held_back else follower.settled)
        if not (matcher.waiting or self._waits) and matcher.due > goal.until:
            step = NOTHING
        elif goal.reached is None:
            step = matcher.step(goal.until)
        else:
            step = follower.close(goal.until, goal.reached)
        self._health.note_shortfalls(shortfalls(step), began)
        reached = max(matcher.now, goal.until) if step.finished else matcher.now
        reports = self._reports(step)
        reports += self._episodes.expire(reached) if self._episodes and step.finished else []
        self._backfill.note_step(step, reports)
        outcome.reports = [r if r.time > EARLIEST else r._replace(time=began) for r in reports]
        outcome.found = int(np.count_nonzero(step.news["kind"] == recording.BORN))
        if outcome.reports:
            self._health.note_match(outcome.reports[0].time)
        if self._episodes and (goal.idle or given.now >= given.refresh_at):
            outcome.reports += self._episodes.read(matcher.show()) if self.setup.shown else []
            outcome.refreshed = True
        outcome.rest = None if step.finished and goal is target else target
        if goal.reached is not None:
            reached = max(reached, began)
            if step.finished:
                self._backfill.note_early()
        outcome.changes += self._health.changes(reached, ended=goal.ended and step.finished)

    def _reports(self, step: Step) -> list[Report]:
        book = self._book
        return book.read(step.notices) if isinstance(book, Episodes) else book.read(step)

    def _publish(self, outcome: _Outcome) -> list[Alert]:
        matcher, rest, late = self._follower.matcher, outcome.rest, outcome.backfilled
        found = outcome.found + (late.matches if late else 0)
        self.matches = self.matches + found if self._episodes else matcher.standing
        if outcome.refreshed:
            self._refresh_at = math.inf
        elif outcome.found and self._episodes and self.setup.shown:
            self._refresh_at = min(self._refresh_at, self._now + _REFRESH)
        self._take_stock()
        self._pending = self._pending or rest is not None
        if rest and rest.reached is not None and self._flush.reached is None:
            self._flush = rest
        if not self._pending:  # a backfill does not make it behind
            self.waiting_since = self._now
        alerts = (
            self._alerting.settle(self.incidents, *outcome.standing) if outcome.standing else []
        )
        alerts += self._alerting.take(self.incidents, outcome.reports)
        for time, problems in outcome.changes:
            alerts += self.health.report(time, **problems)
        for alert in alerts:
            alert.raised = alert.time
        return alerts + self._backfilled(late) if late else alerts

    def _backfilled(self, found: Backfilled) -> list[Alert]:
        """Return the alerts of a backfill. Incidents that are already over fire and resolve at
        once, apart from the open ones."""
        apart = Incidents(self.name, self.kind, last_opened=self.incidents.last_opened)
        alerts = Alerting(self._follower.matcher.rule, self.graph).take(apart, found.past)
        self.incidents.last_opened = apart.last_opened
        alerts += self._alerting.take(self.incidents, found.present)
        for alert in alerts:
            alert.raised = format_time(max(parse_time(alert.time), self._follower.front))
        return alerts
