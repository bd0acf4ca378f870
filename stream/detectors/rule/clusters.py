"""What a rule's matcher has found, gathered into what its incidents are to say."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.kernels import Array
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.groups import EXAMPLES
from graphvigil.scoring.rules.matcher import Step
from graphvigil.stream.detectors.matching.follower import Follower
from graphvigil.stream.detectors.matching.records import EpisodeRecord
from graphvigil.stream.detectors.rule import evidence
from graphvigil.stream.detectors.rule.evidence import Shown


class Report(NamedTuple):
    """The state of one incident, at a time at which it changed."""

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


class Clusters:
    """The standing matches of a rule without a window, by group or joined by shared nodes.

    It keeps nothing that the matcher and the open incidents do not, so it is not stored.
    """

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._owners: dict[str, _Cluster] = {}
        """By group, or else by node."""
        self._changed: dict[_Cluster, None] = {}

    def record(self) -> list[EpisodeRecord]:
        """Nothing."""
        return []

    def everything(self, time: float, told: Iterable[frozenset[str]]) -> list[Report]:
        """Start anew from the matcher's matches. The nodes of each of `told` stay together."""
        matcher, self._owners = self._follower.matcher, {}
        for joined in () if matcher.rule.group_by else told:
            cluster = _Cluster(None, uses=Counter(dict.fromkeys(joined, 0)), idle=set(joined))
            self._owners |= dict.fromkeys(joined, cluster)
            self._changed[cluster] = None
        for match, nodes in self._with_nodes(matcher.alive()):
            self._count(match, nodes, 1, time)
        return [report for report in self._reports() if not report.ended]

    def newest(self, top: int | None) -> list[Shown]:
        """Some of the matches."""
        return self._shown(self._follower.matcher.alive()[::-1][:top])

    def read(self, step: Step) -> list[Report]:
        """The reports that a step's news comes to, round by round. A match that has come and gone
        within a round is reported as there, and then as gone."""
        news = step.news[step.news["kind"] <= recording.DIED]
        born = news["kind"] == recording.BORN
        rounds = np.floor(news["time"] / self._follower.matcher.limits.every)
        ends, reports = np.r_[rounds[1:] != rounds[:-1], True][: len(news)].tolist(), []
        # A match whose last edge came early has that edge's time.
        dated = np.where(born, self._follower.matcher.times(news["about"]), -math.inf)
        changes, times = np.where(born, 1, -1).tolist(), np.maximum(news["time"], dated).tolist()
        items = zip(self._with_nodes(news["about"]), changes, times, ends, strict=True)
        for (match, nodes), change, time, last in items:
            self._count(match, nodes, change, time)
            if last:
                reports += self._reports()
        return reports

    def _with_nodes(self, matches: Array) -> Iterator[tuple[int, list[str]]]:
        ids, cast = self._follower.matcher.ids, self._follower.matcher.cast(matches).tolist()
        nodes = ([ids[node] for node in row if node >= 0] for row in cast)
        return zip(matches.tolist(), nodes, strict=True)

    def _count(self, match: int, nodes: list[str], change: int, time: float) -> None:
        group_by, owners = self._follower.matcher.rule.group_by, self._owners
        key = repr([nodes[role] for role in group_by]) if group_by else None
        names = [key] if key else nodes
        met = dict.fromkeys(owners[name] for name in names if name in owners)
        cluster = max(met, key=lambda each: len(each.uses)) if met else _Cluster(key)
        for other in met:
            if other is not cluster:
                self._merge(other, cluster)
        for name in names:
            owners[name] = cluster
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
        larger.matches, larger.births = (
            larger.matches + smaller.matches,
            larger.births + smaller.births,
        )
        larger.born = sorted(larger.born + smaller.born)[:EXAMPLES]

    def _reports(self) -> list[Report]:
        reports, changed, self._changed = [], self._changed, {}
        for cluster in changed:
            key, examples = cluster.key, self._shown(np.array(cluster.born[::-1], int))
            left = frozenset(node for node in cluster.idle if not cluster.uses[node])
            if cluster.births:
                count = cluster.matches or cluster.births
                reports.append(
                    Report(cluster.born_at, key, frozenset(cluster.uses), count, examples, {})
                )
            for node in left:
                del cluster.uses[node]
            for name in left if key is None else [key] * (not cluster.matches):
                del self._owners[name]
            if cluster.idle:
                facts = key, frozenset(cluster.uses), cluster.matches, examples
                reports.append(Report(cluster.changed_at, *facts, {}, not cluster.matches, left))
            cluster.idle, cluster.born, cluster.births = set(), [], 0
        return sorted(reports, key=lambda report: (report.time, min(report.nodes | report.left)))

    def _shown(self, matches: Array) -> list[Shown]:
        return evidence.shown(self._follower.matcher, self._follower.details, matches)
