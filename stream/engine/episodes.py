"""Joins the incidents of all detectors into episodes, so that one attack is one page.

Two incidents are *linked* if they overlap in time and are tied to the same node (see `ties`).
An incident that has long had no alert is linked to no new one, or a standing finding that was
acknowledged months ago would swallow every later attack on its nodes.

Each incident starts as an episode of its own, and a link merges the younger of two episodes into
the older. The merge is refused if it could leave an incident more than `MAX_DEPTH` links from the
first incident of its episode, so no chain of links grows without end.

An episode's id is made from its first incident to be reported. Detectors that keep up report in
the order of the configuration, but no alert waits for one that is behind. The journal keeps the
order, so a restart and a standby have the same episodes.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.alerts import Alert, episode_of
from graphvigil.stream.engine.ties import Tie
from graphvigil.stream.records import Record

MAX_DEPTH = 4
_A_NODE = 64
"""A node keeps its ties to so many incidents, which bounds the work for one alert."""
_REMEMBERED = 20_000
"""Resolved incidents are remembered up to this total of incidents and ties, since a scan reports a
period only after its end, and late events bring incidents of the past."""
_seconds = lru_cache(maxsize=1024)(parse_time)


class MemberRecord(Record):
    """The saved state of one incident as a member of an episode, which is a group of incidents that
    overlap in time and share nodes."""

    incident: str
    episode: str
    founded: int
    number: int
    depth: int
    began: float
    ended: float
    told: float
    ties: list[tuple[str, bool]]


class EpisodesRecord(Record):
    """The saved grouping of incidents into episodes: the incidents that others can still join, with
    the resolved ones in the order of their ends, and how many incidents there have been."""

    members: list[MemberRecord]
    count: int


@dataclass(eq=False)
class _Episode:
    name: str
    founded: int
    """The `number` of its first incident."""
    members: set["_Member"] = field(default_factory=set)


@dataclass(eq=False)
class _Member:
    incident: str
    episode: _Episode
    number: int
    """The incident's place in the order of first alerts."""
    depth: int
    """The incident is at most so many links from the first of its episode."""
    began: float
    ended: float
    told: float
    """The time of the incident's last `firing` or `updated` alert."""
    ties: set[Tie] = field(default_factory=set)


class Episodes:
    """Groups the open and recently resolved incidents of all detectors into episodes: sets of
    incidents that overlap in time and share nodes."""

    def __init__(self, record: EpisodesRecord | None = None) -> None:
        self._open: dict[str, _Member] = {}
        self._resolved = OrderedDict[str, _Member]()
        self._tied: dict[tuple[str, bool], set[_Member]] = {}
        self._count, self._remembered = record.count if record else 0, 0
        episodes: dict[str, _Episode] = {}
        for each in record.members if record else ():
            episode = episodes.setdefault(each.episode, _Episode(each.episode, each.founded))
            facts = each.number, each.depth, each.began, each.ended, each.told
            self._open[each.incident] = member = _Member(each.incident, episode, *facts)
            episode.members.add(member)
            self._tie(member, {Tie(*tie) for tie in each.ties})
            if member.ended < math.inf:
                self._resolve(member)

    def join(
        self, alerts: Sequence[Alert], ties_of: Callable[[Alert], set[Tie]], stale: float
    ) -> None:
        """Group the incidents of new alerts with related incidents, and set each alert's `episode`
        and `merged_episodes`. An incident is not linked to one that begins `stale` seconds or more
        after its last alert."""
        ends = {a.incident: _seconds(a.time) for a in alerts if a.status == "resolved"}
        for alert in alerts:
            if alert.kind == "health":
                alert.episode = episode_of(alert.incident)
                continue
            member = self._open.get(alert.incident) or self._begin(alert)
            member.ended = float(ends.get(alert.incident, math.inf))
            linked = []
            if alert.status != "resolved":
                began = _seconds(alert.evidence.get("began") or alert.evidence["opened"])
                member.began, ties = min(member.began, float(began)), ties_of(alert)
                member.told = max(member.told, float(_seconds(alert.time)))
                linked += self._overlapping(member, ties - member.ties, stale)
                self._tie(member, ties)
            elif heir := alert.evidence.get("merged_into"):
                linked += [self._open[heir]] if heir in self._open else []
            unheard = member.episode.name if alert.status == "firing" else None
            merged = [name for name in self._link(member, linked) if name != unheard]
            alert.episode, alert.merged_episodes = member.episode.name, merged
            if alert.status == "resolved":
                self._resolve(member)

    def keep_open(self, incidents: Collection[str]) -> None:
        """Stop tracking every open incident whose id is not in `incidents`, so that no new incident
        is grouped with it."""
        for name in self._open.keys() - incidents:
            self._forget(self._open[name])

    def record(self) -> EpisodesRecord:
        """Return the episodes in their stored form."""
        members = [
            MemberRecord(
                *(m.incident, m.episode.name, m.episode.founded, m.number, m.depth),
                *(m.began, m.ended, m.told, [(tie.node, tie.own) for tie in sorted(m.ties)]),
            )
            for m in (*self._resolved.values(), *self._open.values())
        ]
        return EpisodesRecord(members, self._count)

    def _begin(self, alert: Alert) -> _Member:
        if stale := self._resolved.get(alert.incident):  # by a journal that went otherwise
            self._forget(stale)
        self._count += 1
        episode = _Episode(episode_of(alert.incident), self._count)
        member = _Member(alert.incident, episode, self._count, 0, math.inf, math.inf, -math.inf)
        episode.members.add(member)
        self._open[alert.incident] = member
        return member

    def _overlapping(self, member: _Member, ties: Iterable[Tie], stale: float) -> list[_Member]:
        """Return the incidents of other episodes that share a node in `ties` with the incident
        `member`, and overlap it in time. The node must be in at least one of the two incidents. An
        incident counts as over `stale` seconds after its last alert."""
        met = set[_Member]()
        for node, own in ties:
            met.update(self._tied.get((node, True), ()))
            if own:
                met.update(self._tied.get((node, False), ()))
        began, until = member.began, min(member.ended, member.told + stale)
        others = met - member.episode.members
        return [m for m in others if began < m.ended and m.began < until and began < m.told + stale]

    def _link(self, member: _Member, others: list[_Member]) -> list[str]:
        """Merge the episodes (groups of incidents) of `member` and of `others`, the younger into
        the older, unless an incident could end up over `MAX_DEPTH` links from its episode's first.
        Return the ids of the episodes that were merged away."""
        ceased = []
        for other in sorted(others, key=attrgetter("episode.founded", "depth", "number")):
            older, younger = sorted((member.episode, other.episode), key=attrgetter("founded"))
            further = member.depth + 1 + other.depth
            if older is younger or any(m.depth + further > MAX_DEPTH for m in younger.members):
                continue
            for moved in younger.members:
                moved.episode, moved.depth = older, moved.depth + further
            older.members |= younger.members
            ceased.append(younger.name)
        return ceased

    def _tie(self, member: _Member, ties: set[Tie]) -> None:
        """Index an incident under the graph nodes in `ties`, so that incidents sharing a node can
        be grouped into one episode. A node with too many incidents drops the one least likely to be
        joined: the first to have resolved, or else the one most indirectly related to its episode's
        first incident."""
        for tie in member.ties - ties:
            self._untie(member, tie)
        for tie in ties - member.ties:
            member.ties.add(tie)
            (tied := self._tied.setdefault(tie, set())).add(member)
            if len(tied) > _A_NODE:
                self._untie(min(tied, key=lambda m: (m.ended, -m.depth, m.number)), tie)

    def _untie(self, member: _Member, tie: Tie) -> None:
        member.ties.remove(tie)
        self._remembered -= member.incident in self._resolved
        self._tied[tie].remove(member)
        if not self._tied[tie]:
            del self._tied[tie]

    def _resolve(self, member: _Member) -> None:
        self._resolved[member.incident] = self._open.pop(member.incident)
        self._remembered += 1 + len(member.ties)
        while self._remembered > _REMEMBERED:
            self._forget(next(iter(self._resolved.values())))

    def _forget(self, member: _Member) -> None:
        self._tie(member, set())
        member.episode.members.remove(member)
        self._open.pop(member.incident, None)
        self._remembered -= self._resolved.pop(member.incident, None) is not None
