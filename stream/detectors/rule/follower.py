"""A rule's matcher together with what feeds it: the part of a detector that keeps occurrences."""

import math
import sys

import msgspec
import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.rules.matcher import RuleMatcher, Step
from graphvigil.scoring.rules.plan import Limits
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.detectors.base import Setup
from graphvigil.stream.detectors.rule import records, seeds
from graphvigil.stream.detectors.rule.details import DETAIL, Details
from graphvigil.stream.detectors.rule.feed import Feed
from graphvigil.stream.detectors.rule.intake import Intake
from graphvigil.stream.detectors.rule.records import DetailsRecord, FollowerRecord
from graphvigil.stream.detectors.subgraph.settings import SubgraphSettings
from graphvigil.stream.graph.live import LiveGraph

EARLIEST = -sys.float_info.max


class Follower:
    """Follows a rule from some point of a stream on. It reads the live graph only when it is made.

    It starts from the graph's nodes and edges, or from a `record` of the same rule. The graph
    knows no direction, type or attribute of an edge, so its edges stand only for links that ask for
    none. A record of a `former`, other rule adds the occurrences which that one kept.
    """

    def __init__(
        self,
        rule: Rule,
        limits: Limits,
        grace: float,
        graph: LiveGraph,
        record: FollowerRecord | None = None,
        former: Rule | None = None,
    ) -> None:
        same = record if former == rule else None
        saved = records.snapshot_from(same.matcher) if same else None
        self.matcher = RuleMatcher(rule, limits, saved)
        self.details = Details()
        self.seeded_until: float | None = None
        """While it still has to go through what it started from: up to which time."""
        self._seeds: list[Intake] = []
        if same:
            self.details = Details(records.table_from(same.details, DETAIL), same.texts)
            self.seeded_until = same.seeded_until
        elif graph.ids:
            kept = seeds.kept_edges(_drained(record, former, limits)) if record and former else None
            self._seeds = [*seeds.described_nodes(graph, rule), *[kept] * bool(kept)]  # type: ignore[list-item]
            if any(link.bare for link in rule.template.links):
                self._seeds.append(seeds.linked_pairs(graph, kept))
            self.seeded_until = max(EARLIEST, math.nextafter(graph.changed_at, math.inf))
        self._feed = Feed(self.matcher, grace, self.details)
        if same:
            self._feed.front, self._feed.serial = same.front, same.serial

    def catch_up(self) -> Step | None:
        """Take one step through what it started from. None if that is all done."""
        if self.seeded_until is None:
            return None
        self._sow()
        step = self.matcher.step(self.seeded_until, closing=True)
        self.seeded_until = None if step.finished else self.seeded_until
        return step

    def take(self, intake: Intake) -> Array:
        """Queue some events. Returns the matcher's rows for those that the rule can use."""
        self._sow()
        return self._feed.take(intake)

    def record(self) -> FollowerRecord:
        """Its state."""
        self._sow()
        saved = self.matcher.snapshot()
        self.details.keep(np.r_[saved.occurrences["serial"], saved.events["serial"]])
        return FollowerRecord(
            records.matcher_record(saved),
            float(self._feed.front),
            self._feed.serial,
            records.columns_of(self.details.rows, DetailsRecord),
            list(self.details.texts),
            self.seeded_until,
        )

    def _sow(self) -> None:
        while self._seeds:
            self._feed.take(self._seeds.pop(0))


def limits_of(setup: Setup[SubgraphSettings]) -> Limits:
    """What a detector's rule runs under."""
    options, ttl = setup.options, setup.graph.edge_ttl or math.inf
    disorder, bounds = setup.grace + options.every, (options.max_work, options.max_matches)
    return Limits(ttl, disorder, setup.horizon, options.every, *bounds)


def follower_for(
    setup: Setup[SubgraphSettings],
    graph: LiveGraph,
    record: FollowerRecord | None = None,
    former: Setup[SubgraphSettings] | None = None,
) -> Follower:
    """The follower of a detector, perhaps from the record of one with a `former` setup."""
    before = former.options.rule(former.ignore) if former else None
    return Follower(
        setup.options.rule(setup.ignore), limits_of(setup), setup.grace, graph, record, before
    )


def _drained(record: FollowerRecord, rule: Rule, limits: Limits) -> FollowerRecord:
    """The record, once the events that wait in it have been applied."""
    matcher = RuleMatcher(rule, limits, records.snapshot_from(record.matcher), grouping=False)
    while not matcher.step(-math.inf, closing=True).finished:
        pass
    return msgspec.structs.replace(record, matcher=records.matcher_record(matcher.snapshot()))
