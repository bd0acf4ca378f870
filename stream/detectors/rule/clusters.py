"""Groups the matches of a rule without a time window by `group_by` or by shared nodes, and reports
each changed group so that its incident can be updated."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.grouping.streaks import EXAMPLES
from graphvigil.scoring.rules.matcher import Step
from graphvigil.stream.detectors.matching.follower import Follower
from graphvigil.stream.detectors.matching.records import StreakRecord
from graphvigil.stream.detectors.rule import evidence
from graphvigil.stream.detectors.rule.evidence import Shown

FEW = 20
"""Without a window, an incident of up to so many nodes is updated for each that it gains."""


class Report(NamedTuple):
    """The nodes and matches of one of a rule's incidents, at a time at which they changed."""

    time: float
    key: str | None
    """Its group. Without one, it is the same incident as any that it shares a node with."""
    nodes: frozenset[str]
    matches: int
    examples: list[Shown]
    """The newest first."""
    aggregates: dict[str, float | None]
    ended: bool = False
    left: frozenset[str] = frozenset()
    """Nodes that it had until now."""
    first: float = math.inf
    opened: float = math.inf
    """With a window: the time of its earliest match, and when it first met the rule."""
    totals: Mapping[str, float] = MappingProxyType({})
    answered: bool = False
    """Whether it has ended because what its matches had lacked has come."""
    quiet: bool = False
    """Whether it only brings the incident up to date, and is worth no alert."""


@dataclass(eq=False)
class _Cluster:
    key: str | None
    matches: int = 0
    uses: Counter[str] = field(default_factory=Counter)
    """By node, its matches. One that has lost its last stays until the round ends."""
    idle: set[str] = field(default_factory=set)
    born: list[int] = field(default_factory=list)
    """The first matches of this round."""
    births: int = 0
    born_at: float = -math.inf
    changed_at: float = -math.inf
    joined: set[str] = field(default_factory=set)
    """Nodes that it has gained this round."""
    changes: int = 0
    """How many nodes have joined or left, or matches come, since it was last reported whole."""
    merged: bool = False


class Clusters:
    """Groups the current matches of a rule that has no time window, by `group_by` or else by shared
    nodes. Each group makes one incident.

    It keeps nothing that the matcher and the open incidents do not, so it is not stored.
    """

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._owners: dict[str, _Cluster] = {}
        """By group, or else by node."""
        self._changed: dict[_Cluster, None] = {}

    def record(self) -> list[StreakRecord]:
        """Return an empty list: clusters are rebuilt from the matcher, and not stored."""
        return []

    def everything(self, time: float, told: Iterable[frozenset[str]]) -> list[Report]:
        """Regroup all of a rule's present matches into clusters, by `group_by` or by shared nodes,
        and return a report of each. `told` has the nodes of each open incident, which stay in one
        cluster."""
        matcher, self._owners = self._follower.matcher, {}
        for joined in () if matcher.rule.group_by else told:
            cluster = _Cluster(None, uses=Counter(dict.fromkeys(joined, 0)), idle=set(joined))
            self._owners |= dict.fromkeys(joined, cluster)
            self._changed[cluster] = None
        for match, nodes, key in self._with_nodes(matcher.alive()):
            self._count(match, nodes, key, 1, time)
        return [report for report in self._reports() if not report.ended]

    def newest(self, top: int | None) -> list[Shown]:
        """Return the `top` newest of the matches that still hold, as alerts show them."""
        return self._shown(self._follower.matcher.alive()[::-1][:top])

    def read(self, step: Step) -> list[Report]:
        """Update the clusters of a rule's matches with those that appeared or ended in a step of
        matching, and return reports of the changed clusters for each `every` interval. A match that
        came and went within one interval is reported as there, and then as gone."""
        news = step.news[step.news["kind"] <= recording.DIED]
        born = news["kind"] == recording.BORN
        rounds = np.floor(news["time"] / self._follower.matcher.limits.every)
        ends, reports = np.r_[rounds[1:] != rounds[:-1], True][: len(news)].tolist(), []
        # A match whose last edge came early has that edge's time.
        dated = np.where(born, self._follower.matcher.times(news["about"]), -math.inf)
        changes, times = np.where(born, 1, -1).tolist(), np.maximum(news["time"], dated).tolist()
        items = zip(self._with_nodes(news["about"]), changes, times, ends, strict=True)
        for (match, nodes, key), change, time, last in items:
            self._count(match, nodes, key, change, time)
            if last:
                reports += self._reports()
        return reports

    def _with_nodes(self, matches: Array) -> Iterator[tuple[int, list[str], str | None]]:
        """Yield each given match of a rule as its index, the ids of its nodes, and its `group_by`
        key, which is None if the rule has no `group_by`."""
        matcher = self._follower.matcher
        rule, values = matcher.rule, matcher.facts(matches).values.tolist()
        for match, row, own in zip(
            matches.tolist(), matcher.cast(matches).tolist(), values, strict=True
        ):
            nodes = [matcher.ids[node] for node in row if node >= 0]
            group = [*(nodes[role] for role in rule.group_by), *own]
            yield match, nodes, repr(group) if group else None

    def _count(
        self, match: int, nodes: list[str], key: str | None, change: int, time: float
    ) -> None:
        owners = self._owners
        names = [key] if key else nodes
        met = dict.fromkeys(owners[name] for name in names if name in owners)
        cluster = max(met, key=lambda each: len(each.uses)) if met else _Cluster(key)
        for other in met:
            if other is not cluster:
                self._merge(other, cluster)
        for name in names:
            owners[name] = cluster
        cluster.joined.update(node for node in nodes if node not in cluster.uses)
        for node in nodes:
            cluster.uses[node] += change
        cluster.matches += change
        cluster.changed_at = max(cluster.changed_at, time)
        self._changed[cluster] = None
        if change < 0:
            cluster.idle.update(nodes)
            return
        cluster.births, cluster.born_at = cluster.births + 1, time
        if len(cluster.born) < EXAMPLES:
            cluster.born.append(match)

    def _merge(self, smaller: _Cluster, larger: _Cluster) -> None:
        self._owners |= dict.fromkeys(smaller.uses, larger)
        self._changed.pop(smaller, None)
        dict.update(larger.uses, smaller.uses)
        larger.idle |= smaller.idle
        larger.merged = True
        larger.matches, larger.births = (
            larger.matches + smaller.matches,
            larger.births + smaller.births,
        )
        larger.born = sorted(larger.born + smaller.born)[:EXAMPLES]

    def _reports(self) -> list[Report]:
        reports, changed, self._changed = [], self._changed, {}
        for cluster in changed:
            key = cluster.key
            left = frozenset(node for node in cluster.idle if not cluster.uses[node])
            # To report a large cluster whole at each small change would take quadratic time.
            cluster.changes += len(cluster.joined) + len(left) + cluster.births
            whole = (
                cluster.merged
                or not cluster.matches
                or 16 * cluster.changes >= len(cluster.uses) - FEW
            )
            examples = self._shown(np.array(cluster.born[::-1] * whole, int))
            if not whole:
                joined = frozenset({*cluster.joined, next(iter(cluster.uses))})
                reports.append(
                    Report(
                        cluster.changed_at,
                        key,
                        joined,
                        cluster.matches,
                        [],
                        {},
                        left=left,
                        quiet=True,
                    )
                )
            elif cluster.births:
                count = cluster.matches or cluster.births
                reports.append(
                    Report(cluster.born_at, key, frozenset(cluster.uses), count, examples, {})
                )
            for node in left:
                del cluster.uses[node]
            for name in left if key is None else [key] * (not cluster.matches):
                del self._owners[name]
            if whole and cluster.idle:
                facts = key, frozenset(cluster.uses), cluster.matches, examples
                reports.append(Report(cluster.changed_at, *facts, {}, not cluster.matches, left))
            cluster.idle, cluster.born, cluster.births = set(), [], 0
            cluster.joined, cluster.merged, cluster.changes = (
                set(),
                False,
                cluster.changes * (not whole),
            )
        return sorted(reports, key=lambda report: (report.time, min(report.nodes | report.left)))

    def _shown(self, matches: Array) -> list[Shown]:
        return evidence.shown(self._follower.matcher, self._follower.details, matches)
