"""A rule's matcher, together with its position in the archive that feeds it."""

import math
import sys
from collections.abc import Callable

import msgspec
import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.rules.matcher import CROWD, RuleMatcher, Step
from graphvigil.scoring.rules.plan import Limits
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors.base import Setup
from graphvigil.stream.detectors.matching import records, seeds
from graphvigil.stream.detectors.matching.details import DETAIL, Details
from graphvigil.stream.detectors.matching.feed import MatcherFeed
from graphvigil.stream.detectors.matching.intake import FIRST_SERIAL, IndexedBatch, intake_at
from graphvigil.stream.detectors.matching.records import DetailsRecord, FollowerRecord
from graphvigil.stream.detectors.matching.rereading import Rereading
from graphvigil.stream.detectors.matching.settings import SubgraphSettings
from graphvigil.stream.graph.live import LiveGraph

EARLIEST = -sys.float_info.max
READ = 65_536
"""The most events that it reads at a time."""
_STEPS_AN_EVENT = 50
"""So many steps of search cost as much as to read an event."""
_RECALLED = 2_000_000
"""A new rule starts from at least so many of the latest events, to learn how long its groups have
been active."""


class Follower:
    """Reads events from the archive in order of arrival, and has a rule's matcher apply them in
    order of event time.

    An event that is more than `grace` late takes effect at the start of the round (the `every`
    interval) that the input had reached, so results do not depend on how much is read at once.
    """

    def __init__(self, matcher: RuleMatcher, grace: float, details: Details | None = None) -> None:
        self.matcher, self.details, self.grace = matcher, details or Details(), grace
        self.position, self.front = 0, -math.inf
        """The next event to read, and how far the stream's time had come before it."""
        self.rereading: Rereading | None = None
        """The past that it has to `catch_up` with, before it reads on."""
        self._feed, self._seeds = MatcherFeed(matcher, self.details), list[IndexedBatch]()

    @classmethod
    def restored(
        cls, rule: Rule, limits: Limits, grace: float, record: FollowerRecord
    ) -> "Follower":
        """Rebuild a rule's matcher and its position in the archive from their stored form, so that
        matching goes on where it stopped."""
        details = Details(
            records.table_from(record.details, DETAIL), record.texts, record.spellings
        )
        self = cls(RuleMatcher(rule, limits, records.snapshot_from(record.matcher)), grace, details)
        self.position, self.front, self._feed.serial = record.position, record.front, record.serial
        self.rereading = Rereading(record.rereading) if record.rereading else None
        return self

    @property
    def settled(self) -> float:
        """The time before which no unread event can take effect, so that the matcher may safely go
        that far."""
        return float(self._round_start(np.array(self.front)))

    def join(
        self,
        archive: View,
        graph: LiveGraph,
        kept: IndexedBatch | None,
        former: FollowerRecord | None,
    ) -> None:
        """Start a new or changed rule in the middle of the stream: plan a replay of recent archived
        events, after which it reads on from the archive's end, or from where its `former` version
        had come to. Events that the former version had read but not applied are treated as new, and
        not as history.

        Events that the archive has dropped are replaced by `kept`, the edges that another rule
        still holds, and by the live graph's nodes and edges. That graph has no direction, type or
        attributes for an edge, so its edges serve only template edges that ask for none.
        """
        rule, lost = self.matcher.rule, archive.lost_until
        at = former.position if former else archive.end
        self.position, self.front = at, archive.place_at(at)
        if lost > -math.inf:
            rules = rule, *(absence.rule for absence in rule.absences)
            self._seeds = [
                seed for each in rules for seed in seeds.described_nodes(graph, each, lost)
            ]
            self._seeds += [kept] if kept else []
            if any(link.bare for link in rule.template.links):
                self._seeds.append(seeds.linked_pairs(graph, lost, kept))
        until = self.front if at > archive.start else graph.changed_at
        if former and former.rereading:
            until = former.rereading.until
        elif former:
            until = min(until, former.matcher.events.at.min(initial=math.inf) + self.grace)
        since = min(min(self.front, until) - self.lookback, archive.place_at(at - _RECALLED))
        self.matcher.origin = archive.earliest, max(lost, since)
        self.rereading = Rereading.of(rule, [(since, math.inf)], max(EARLIEST, float(until)))

    @property
    def lookback(self) -> float:
        """How many seconds of earlier edges can affect what the rule matches at a given time."""
        matcher = self.matcher
        absent = any(link.forbidden for link in matcher.rule.template.links)
        return max(matcher.reach, matcher.limits.ttl) if absent else matcher.reach

    def catch_up(
        self,
        archive: View,
        note: Callable[[IndexedBatch], None] | None = None,
        *,
        final: bool = False,
    ) -> Step:
        """Do one bounded step of matching past events from the archive, and pass the events read to
        `note`. If `final`, the last step also ends every group's ongoing run of matches."""
        rereading = self.rereading
        assert rereading
        self._sow()
        for intake in rereading.load(archive, self.position) if rereading.loaded is None else ():
            self._feed.take(intake)
            if note:
                note(intake)
        assert rereading.loaded is not None
        if rereading.last:
            until = rereading.until - self.grace
            if rereading.until < self.front and not final:
                step = self.matcher.step(until)
            else:
                step = self.close(until, rereading.until, final=final)
            self.rereading = None if step.finished else rereading
        else:
            step = self.matcher.step(min(rereading.loaded, rereading.until - self.grace))
            rereading.loaded = None if step.finished else rereading.loaded
        rereading.events += step.work // _STEPS_AN_EVENT
        return step

    def read(self, archive: View, stop: int) -> IndexedBatch | None:
        """Read the archive's next events before position `stop` into the matcher's queue, and
        return them. Return None if there are none, or if the queue is already long."""
        if self.position >= stop or self.matcher.queue.ready(self.settled) > CROWD:
            return None
        stop = min(stop, self.position + READ)
        self.take(intake := intake_at(archive, self.position, stop))
        self.position = stop
        return intake

    def take(self, intake: IndexedBatch) -> None:
        """Queue the stream's next batch of events, `intake`, in a rule's matcher, which applies
        them later in order of event time."""
        self._feed.take(
            intake, lambda rows: self._round_start(np.maximum(intake.fronts[rows], self.front))
        )
        self.front = float(intake.fronts.max(initial=self.front))

    def close(self, until: float, reached: float, *, final: bool = False) -> Step:
        """Do one step of matching up to the time `until`, and also apply the queued events up to
        about the time `reached`, without waiting for their `every` interval to end.

        A rule without a time window also applies the events that are dated further ahead. But a
        rule that alerts on what has not happened goes no further than `until`.
        """
        reached = max(reached, self.front)
        ceiling = reached + self.matcher.limits.disorder
        if self.matcher.rule.within is None:
            self.matcher.hasten(ceiling, reached)
        ceiling = until if self.matcher.rule.waits else ceiling
        return self.matcher.step(until if until < math.inf else -math.inf, ceiling, final=final)

    def record(self) -> FollowerRecord:
        """Return the rule's matcher and its reading position in the archive, as a record for a
        checkpoint."""
        self._sow()
        saved = self.matcher.snapshot()
        self.details.keep(
            np.r_[saved.occurrences["serial"], saved.events["serial"]], self.matcher.values
        )
        return FollowerRecord(
            records.matcher_record(saved),
            self.front,
            self._feed.serial,
            records.columns_of(self.details.rows, DetailsRecord),
            list(self.details.texts),
            list(self.details.spellings.values()),
            self.position,
            self.rereading.record() if self.rereading else None,
        )

    def _round_start(self, fronts: Array) -> Array:
        every = self.matcher.limits.every
        if self.grace == math.inf:
            return np.full_like(fronts, -math.inf)
        return np.asarray(np.floor((fronts - self.grace) / every) * every)

    def _sow(self) -> None:
        while self._seeds:
            self._feed.take(self._seeds.pop(0))


def limits_of(setup: Setup[SubgraphSettings]) -> Limits:
    """Gather a detector's limits on time and work, as its matcher takes them."""
    options, ttl = setup.options, setup.graph.edge_ttl or math.inf
    bounds = options.max_work, options.max_matches
    limits = Limits(ttl, setup.grace + options.every, options.every, *bounds)
    return limits._replace(patience=1) if options.scored else limits._replace(defers=True)


def goes_on(setup: Setup[SubgraphSettings], former: Setup[SubgraphSettings]) -> bool:
    """Whether a matcher can go on from the state that it had under a `former` setup. It cannot if
    its rule has changed, or if it has let edges expire that a longer `edge_ttl` would have kept. An
    outlier detector scores the live graph, to which expired edges never return."""
    if setup.options.rule(setup.ignore) != former.options.rule(former.ignore):
        return False
    return setup.options.scored or limits_of(setup).ttl <= limits_of(former).ttl


def follower_for(
    setup: Setup[SubgraphSettings],
    graph: LiveGraph,
    record: FollowerRecord | None = None,
    former: Setup[SubgraphSettings] | None = None,
) -> Follower:
    """Create a detector's rule matcher with its reader of the archive. It is restored from `record`
    if that holds all that the rule needs, and otherwise set to catch up from the archive. `former`
    is the setup under which the record was made."""
    rule, limits, archive = setup.options.rule(setup.ignore), limits_of(setup), setup.archive.view
    before = former.options.rule(former.ignore) if former else None
    if record and former and goes_on(setup, former):
        return Follower.restored(rule, limits, setup.grace, record)
    follower, kept = Follower(RuleMatcher(rule, limits), setup.grace), None
    if record and before and archive.lost_until > -math.inf:
        kept = seeds.kept_edges(_drained(record, before, limits), FIRST_SERIAL + archive.start)
    if archive.end or graph.ids:
        follower.join(archive, graph, kept, record)
    return follower


def _drained(record: FollowerRecord, rule: Rule, limits: Limits) -> FollowerRecord:
    """Return a copy of a saved rule matcher in which the queued events whose time has come have
    been applied."""
    matcher = RuleMatcher(rule, limits, records.snapshot_from(record.matcher), grouping=False)
    while not matcher.step(-math.inf, record.front + limits.disorder).finished:
        pass
    return msgspec.structs.replace(record, matcher=records.matcher_record(matcher.snapshot()))
