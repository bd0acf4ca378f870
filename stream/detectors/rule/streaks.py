"""Tracks the open incidents of a rule with a time window. Each is a *streak*: an unbroken run of
matches in one group."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from graphvigil.scoring.rules.grouping.gathering import Notices
from graphvigil.scoring.rules.grouping.layout import ANSWERED, ENDED, EXAMPLE, MEMBER, SEEN
from graphvigil.scoring.rules.grouping.streaks import EXAMPLES, GROWTH
from graphvigil.stream.detectors.matching.follower import Follower
from graphvigil.stream.detectors.matching.records import StreakRecord
from graphvigil.stream.detectors.rule import evidence
from graphvigil.stream.detectors.rule.clusters import Report
from graphvigil.stream.detectors.rule.evidence import Shown


@dataclass
class _Streak:
    nodes: set[str] = field(default_factory=set)
    count: int = 0
    examples: list[Shown] = field(default_factory=list)
    """The newest last."""
    aggregates: dict[str, float | None] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    first: float = math.inf
    opened: float = math.inf
    ends: float = -math.inf
    """Of one that has joined. The matcher ends its own."""

    def report(self, time: float, key: int, *, ended: bool = False) -> Report:
        nodes, examples = frozenset(self.nodes), self.examples[: -EXAMPLES - 1 : -1]
        facts = nodes, self.count, examples, self.aggregates, ended
        return Report(
            time, str(key), *facts, first=self.first, opened=self.opened, totals=self.totals
        )


class Streaks:
    """The open streaks of a rule with a time window. A streak is a run of matches in one group, and
    becomes one incident.

    A streak found among late events can be added with `join`. It shares an incident with the live
    streak of the same group, until both are over.
    """

    def __init__(self, follower: Follower, stored: Iterable[StreakRecord] = ()) -> None:
        self._follower = follower
        self._open: dict[int, _Streak] = {}
        self._joined: dict[int, _Streak] = {}
        for e in stored:
            facts = set(e.nodes), e.count, list(e.examples), dict(e.aggregates), dict(e.totals)
            held = self._joined if e.ends > -math.inf else self._open
            held[e.key] = _Streak(*facts, e.first, e.opened, e.ends)

    @property
    def due(self) -> float:
        """The event time at which the next streak (run of matches) found among late events is to
        end, or infinity. Those whose group also has a live streak do not count."""
        alone = (e.ends for key, e in self._joined.items() if key not in self._open)
        return math.nextafter(min(alone, default=math.inf), math.inf)

    def record(self) -> list[StreakRecord]:
        """Return each group's ongoing run of matches as a record for a checkpoint."""
        return [
            StreakRecord(
                *(key, sorted(e.nodes), e.count, list(e.examples), dict(e.aggregates)),
                *(dict(e.totals), e.first, e.opened, e.ends),
            )
            for key, e in (*self._open.items(), *self._joined.items())
        ]

    def everything(self, time: float, _: Iterable[frozenset[str]]) -> list[Report]:
        """Return a report, dated `time`, of the nodes and matches of every group that has an
        ongoing run of matches."""
        wholes = ((key, self._whole(key)) for key in sorted(self._open | self._joined))
        return [streak.report(time, key) for key, streak in wholes if streak.count]

    def newest(self, top: int | None) -> list[Shown]:
        """Return up to `top` example matches, as alerts show them, from the groups that have an
        ongoing run of matches. The newest run comes first."""
        streaks = map(self._whole, list(self._open | self._joined)[::-1][:top])
        return [example for streak in streaks for example in streak.examples[::-1]][:top]

    def since(self, report: Report) -> float:
        """Return the time of the first match in the ongoing run of matches of a report's group, or
        infinity if the group has none."""
        return self._whole(int(report.key or 0)).first

    def join(self, report: Report) -> list[Report]:
        """Merge a `report` of matches found among late events into the ongoing incident of the same
        `group_by` group. Those matches keep it open until the report's time. Return a list with one
        report if the incident is new or has grown, and otherwise an empty one."""
        before = self._whole(key := int(report.key or 0))
        facts = set(report.nodes), report.matches, report.examples[::-1], report.aggregates
        found = _Streak(*facts, dict(report.totals), report.first, report.opened, report.time)
        self._joined[key] = self._merged(self._joined.get(key), found)
        whole = self._whole(key)
        if whole.nodes <= before.nodes and whole.count <= GROWTH * before.count:
            return []
        last = report.time - self._follower.matcher.rule.lasting
        return [whole.report(last if before.count else report.opened, key)]

    def expire(self, now: float) -> list[Report]:
        """End the runs of matches that were found among late events, were over before `now` and
        have no live run in their group. Return a final report for each."""
        over = [k for k, e in self._joined.items() if e.ends < now and k not in self._open]
        return [self._end_joined(key) for key in over]

    def read(self, notices: Notices) -> list[Report]:
        """Update the open incident of each of a rule's `group_by` groups from `notices`, the
        matcher's log of new matches, examples, counts and ends. Return a report of each change, in
        order of time."""
        matcher, details, rows = self._follower.matcher, self._follower.details, notices.rows
        if not len(rows):
            return []
        rule, reports, joining = matcher.rule, [], rows["match"][rows["kind"] == MEMBER]
        examples = iter(evidence.shown(matcher, details, rows["match"][rows["kind"] == EXAMPLE]))
        casts = zip(*matcher.cast(joining).T.tolist(), strict=True)
        members = zip(casts, matcher.times(joining).tolist(), strict=True)
        columns = (rows[name].tolist() for name in ("time", "key", "count", "kind"))
        for at, (time, key, count, kind) in enumerate(zip(*columns, strict=True)):
            if not (streak := self._open.get(key)):
                if key in self._joined and self._joined[key].ends < time:
                    reports.append(self._end_joined(key))
                streak = self._open[key] = _Streak(opened=time)
            if kind == MEMBER:
                nodes, dated = next(members)
                streak.nodes.update([matcher.ids[node] for node in nodes if node >= 0])
                streak.first = min(streak.first, dated)
            elif kind == EXAMPLE:
                streak.examples.append(next(examples))
            else:
                streak.count, streak.examples = count, streak.examples[-EXAMPLES:]
                streak.aggregates = evidence.aggregates_of(rule, notices.values[at])
                streak.totals = evidence.totals_of(rule, notices.values[at])
                for report in self._reports(time, key, ended=kind >= ENDED):
                    reports.append(report._replace(answered=kind == ANSWERED, quiet=kind == SEEN))
        return sorted(reports, key=lambda report: (report.time, report.key))

    def _reports(self, time: float, key: int, *, ended: bool) -> list[Report]:
        """Return a report that the group `key`'s run of matches has changed or `ended`, as a list
        of one. The list is empty if a run found among late events already covers the change, or
        outlasts this run."""
        whole, joined = self._whole(key), self._joined.get(key)
        if ended:
            del self._open[key]
            if joined and joined.ends > time:
                self._joined[key] = whole
                return []
            self._joined.pop(key, None)
        elif joined and joined.opened <= time and joined.count == whole.count:
            return []
        return [whole.report(time, key, ended=ended)]

    def _end_joined(self, key: int) -> Report:
        streak = self._joined.pop(key)
        return streak.report(streak.ends, key, ended=True)

    def _whole(self, key: int) -> _Streak:
        return self._merged(self._joined.get(key), self._open.get(key) or _Streak())

    def _merged(self, one: _Streak | None, other: _Streak) -> _Streak:
        """Combine two records of one group's run of matches into one. With `having`, both may have
        counted the same matches, so the larger count is kept; otherwise the counts add up."""
        if not one:
            return other
        overlapping = bool(self._follower.matcher.rule.having)
        examples = [e for e in one.examples if not (overlapping and e in other.examples)]
        examples = sorted(examples + other.examples, key=lambda e: max(evidence.times_in(e)))
        return _Streak(
            one.nodes | other.nodes,
            max(one.count, other.count) if overlapping else one.count + other.count,
            examples[-EXAMPLES:],
            (larger := one if one.count > other.count else other).aggregates,
            larger.totals
            if overlapping
            else {n: one.totals.get(n, 0) + other.totals.get(n, 0) for n in larger.totals},
            min(one.first, other.first),
            min(one.opened, other.opened),
            max(one.ends, other.ends),
        )
