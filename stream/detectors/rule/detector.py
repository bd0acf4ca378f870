"""Alerts on every match of a template, or on every group of matches that meets a condition."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from graphvigil.runtime.dates import parse_time
from graphvigil.runtime.progress import quietly
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors import registry
from graphvigil.stream.detectors.base import Clock, Detector, Job, Measure, Setup
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.matching.follower import READ, follower_for, goes_on
from graphvigil.stream.detectors.matching.records import RuleRecord
from graphvigil.stream.detectors.matching.settings import SubgraphSettings
from graphvigil.stream.detectors.resident import resident_on
from graphvigil.stream.detectors.rule.alerting import Alerting
from graphvigil.stream.detectors.rule.evidence import Shown
from graphvigil.stream.detectors.rule.late.backfill import Backfilled, under_another_rule
from graphvigil.stream.detectors.rule.work import JobInput, RuleJobResult, RuleWork, Stock, Target
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.times import format_time
from graphvigil.stream.graph.live import LiveGraph

_REFRESH = 1.0
"""An incident shows a match that raised no alert after so many seconds."""
_EXPLAINED = 10_000
"""The most matches that are looked through for one node."""


class RuleDetector(Detector[SubgraphSettings, RuleRecord]):
    """A subgraph detector with `alert: any-match`: it alerts on every match of a template, or on
    every group of matches that meets a condition.

    It reads the archive, and applies events in order of time once the watermark has passed their
    `every` interval. It keeps all that it needs of the graph itself, so one job can do many
    intervals, and the engine need not cut a batch for it. Events dated too far from the stream's
    time are matched separately, by its `Backfill`.
    """

    kind, stored_as = "subgraph", "rule"
    Options, Stored = SubgraphSettings, RuleRecord
    timer, unit = "matching", "events"
    _stock: Stock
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
        self._until, self._flush, self._pending = -math.inf, Target(-math.inf), False
        self._adopt(RuleWork(follower_for(setup, graph)))

    @classmethod
    def suits(cls, options: SubgraphSettings) -> bool:
        """Whether the settings are those of a rule, with `alert: any-match`."""
        return options.alert == "any-match"

    @property
    def quiet_until(self) -> float:
        """The event time before which only a late event can raise an alert, since the rule's
        present `every` interval and its grace time have not ended."""
        return self._until + self.settings.every + self.setup.grace

    @property
    def position(self) -> int:
        """The archive position of the first event that the rule has yet to read, or to match
        again."""
        return self._stock.needed

    @property
    def reach(self) -> float:
        """How many seconds of past events the archive must keep for this rule's late edges."""
        if (within := self._rule.within) is None:
            return self.setup.graph.edge_ttl or 0.0
        return max(2 * within + self.setup.grace, self._reach)

    def preload(self, events: Batch) -> None:
        """Note that the archive has grown by a batch of the starting graph, to be read like any
        events."""
        self._shown = self.setup.archive.end

    def observe(self, events: Batch, clock: Clock) -> None:
        """Note how many events the archive now has, and the time. Ask for a job of matching if one
        of the rule's `every` intervals has ended with work to do, or if many events are unread."""
        self._shown, self._now = self.setup.archive.end, clock.now
        if self._began == -math.inf:
            placed = events["place"][events["place"] > -math.inf]
            self._began = min(float(placed[0]), clock.reached) if len(placed) else clock.reached
        every, unread = self.settings.every, self._shown - self._read
        watermark = self._watermark(clock)
        until = watermark // every * every if watermark > -math.inf else -math.inf
        if until > self._until:
            self._until = until
            self._pending = self._pending or unread > 0 or self._stock.due <= until
        self._pending = self._pending or unread > READ
        if self._pending:
            self.waiting_since = min(self.waiting_since, clock.now)

    @property
    def holds_back(self) -> bool:
        """Whether it waits for absences, and has events that time has not yet reached."""
        return self._waits and self._stock.soonest < math.inf

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """Ask for a job that matches all events so far, without waiting for their round to end."""
        if self._began == -math.inf:
            self._began = clock.reached if clock.reached > -math.inf else clock.now
        watermark = self._watermark(clock)
        due = self._stock.due <= watermark or (
            self._stock.soonest <= clock.reached and not self._waits
        )
        due = due or self._stock.backfill_at < (math.inf if clock.idle else clock.now)
        if (
            due
            or self._refresh_at <= clock.now
            or ended
            or self._pending
            or self._shown > self._stock.previewed
        ):
            self._flush, self._now = (
                Target(watermark, clock.reached, clock.idle, ended),
                clock.now,
            )
            self.waiting_since, self._pending = min(self.waiting_since, clock.now), True

    def next_job(self) -> Job | None:
        """Return a job that matches the rule against the next new events, and advances any search
        for the matches of late events. Return None if there is no work."""
        if not (self._pending or self._stock.sweeping) or self._began == -math.inf:
            self.waiting_since = math.inf
            return None
        archive, target, told = self.setup.archive, self._flush, None
        given = JobInput(
            self._shown,
            self._now,
            self._began,
            archive.overfull,
            self._refresh_at,
            self.setup.shown,
            self._forgotten,
        )
        target = target._replace(until=max(target.until, self._until))
        self._pending, self._flush, unread = False, Target(-math.inf), range(0)
        if not self._stock.rereading:
            told = [incident.nodes for incident in self.incidents.open] if self._unsettled else None
            self._read, self._unsettled = self._shown, False
            unread = range(self._stock.position, min(self._shown, self._stock.position + READ))
        work = partial(RuleWork.run, given=given, target=target, told=told)
        return self._work.job(work, archive.view, unread, self._publish)

    def review(self) -> None:
        """Have the next job make the open incidents agree with the present matches."""
        self._unsettled = self._pending = True

    def forget_removals(self, before: float) -> None:
        """Let the rule's next job forget the node and edge removals dated up to `before`, which
        were kept to cancel older events that arrive late."""
        self._forgotten = before

    def record(self) -> RuleRecord:
        """Return the rule's edges, matches, groups and backfills, as they are stored."""
        return self.begin_record()()

    def begin_record(self) -> Callable[[], RuleRecord]:
        """Start taking the rule's state for a checkpoint, which may involve a remote worker. Return
        a function that waits for it and gives the finished record."""
        parts = self._work.begin_asking(partial(RuleWork.record, forgotten=self._forgotten))
        pace = self._began, self._until, self._pending, tuple(self._flush), self._now
        return lambda: RuleRecord(*parts(), self.matches, *pace, self._refresh_at)  # type: ignore[arg-type]

    def restore(self, record: RuleRecord, former: Setup[SubgraphSettings]) -> bool:
        """Go on from a stored record. If the rule has changed, or edges now last longer, it matches
        the recent past anew, and then opens and resolves incidents to agree."""
        self.matches, self._began, self._until = record.matches, record.began, record.until
        self._pending, self._flush, self._now = record.pending, Target(*record.flush), record.now
        self._refresh_at = record.refresh_at
        if record.follower and record.health:
            follower = follower_for(self.setup, self.graph, record.follower, former)
            if goes_on(self.setup, former):
                self._adopt(
                    RuleWork(follower, record.streaks, record.backfill, record.health),
                    restored=True,
                )
                return True
            backfill = record.backfill and under_another_rule(record.backfill)
            self._adopt(RuleWork(follower, (), backfill, record.health.of_names()), restored=True)
        self.review()
        return True

    def status(self) -> dict[str, Any]:
        """Return the rule's state, template and number of matches, for the API."""
        template = self.settings.template.text
        return {
            "state": "warming-up" if self._stock.warming else "watching",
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
            "rule_rows", "Nodes, edges, matches and groups that a rule holds.", self._stock.rows
        )

    def explain(self, node: str, time: float | None) -> dict[str, Any]:
        """Say how many of the matches that the rule still holds have a node."""
        held = self._newest(_EXPLAINED)
        own = sum(node in match["nodes"] for match in held)
        which = f"its newest {_EXPLAINED:,}" if len(held) == _EXPLAINED else f"the {len(held)}"
        summary = f"This node is in {own or 'none'} of {which} matches that it holds."
        summary = summary if held else "It holds no match, of this node or any other."
        return {"summary": summary, "matches": own}

    def top_matches(self, top: int) -> dict[str, Any]:
        """Return the rule's newest matches, as the API lists them. Call it only between two
        jobs."""
        unscored = {"score": 0.0, "outlier": True, "weights": {}, "sampled": False}
        entries = [match | unscored for match in self._newest(top)]
        return {"detector": self.name, "match_count": self.matches, "matches": entries}

    def ranking(self, top: int | None = None) -> dict[str, Any]:
        """Return the rule's matches ranked by outlier score. If the rule has a time window, an
        order, or directions, types or conditions on edges, return its newest matches instead. Call
        it only between two jobs."""
        rule = self._rule
        if not rule.template.plain or rule.within is not None or rule.in_order:
            return {"match_count": self.matches, "matches": self._newest(top)}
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
        """Return the event time up to which the rule may match. A rule that alerts on what has not
        happened also waits for sources that are cut off, unless the input has stopped for good."""
        if self._waits and not clock.idle:
            return min(clock.watermark, clock.complete - self.setup.grace)
        return clock.watermark

    def _adopt(self, work: RuleWork, *, restored: bool = False) -> None:
        follower, matcher = work.follower, work.follower.matcher
        self._rule, self._reach, self._waits = matcher.rule, matcher.reach, matcher.rule.waits
        self._read = follower.position
        """Up to which position its jobs have been given events."""
        if not restored or follower.rereading:
            work.health.names.note_graph(self.graph)
        refreshed = self.refreshed if self.setup.shown else None
        self._alerting, self._unsettled = Alerting(matcher.rule, self.graph, refreshed), True
        self._stock, self._work = work.stock(), resident_on(self.setup.cluster, work)

    def _newest(self, top: int | None) -> list[Shown]:
        return self._work.ask(partial(RuleWork.newest, top=top))

    def _publish(self, result: tuple[RuleJobResult, Stock]) -> list[Alert]:
        outcome, self._stock = result
        windowed, rest, late = self._rule.within is not None, outcome.rest, outcome.backfilled
        found = outcome.found + (late.matches if late else 0)
        self.matches = self.matches + found if windowed else self._stock.standing
        if outcome.refreshed:
            self._refresh_at = math.inf
        elif outcome.found and windowed and self.setup.shown:
            self._refresh_at = min(self._refresh_at, self._now + _REFRESH)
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
        """Return the alerts for the matches found by matching late events again. Incidents that are
        already over fire and resolve at once, without touching the open ones."""
        apart = Incidents(self.name, self.kind, last_opened=self.incidents.last_opened)
        alerts = Alerting(self._rule, self.graph).take(apart, found.past)
        self.incidents.last_opened = apart.last_opened
        alerts += self._alerting.take(self.incidents, found.present)
        for alert in alerts:
            alert.raised = format_time(max(parse_time(alert.time), self._stock.front))
        return alerts
