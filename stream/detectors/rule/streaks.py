"""The streaks of a rule with a window: the runs of matches in a group, each of which is one
incident."""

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
    """The open streaks of a rule with a window. A streak is a run of matches in one group, and
    becomes one incident.

    One that a backfill has found may `join` them. It shares an incident with the matcher's streak
    of the same group, until both are over.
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
        """The event time at which the next streak that a backfill found is to end."""
        alone = (e.ends for key, e in self._joined.items() if key not in self._open)
        return math.nextafter(min(alone, default=math.inf), math.inf)

    def record(self) -> list[StreakRecord]:
        """The streaks, as they are stored."""
        return [
            StreakRecord(
                *(key, sorted(e.nodes), e.count, list(e.examples), dict(e.aggregates)),
                *(dict(e.totals), e.first, e.opened, e.ends),
            )
            for key, e in (*self._open.items(), *self._joined.items())
        ]

    def everything(self, time: float, _: Iterable[frozenset[str]]) -> list[Report]:
        """Return a report of every open streak that has a match."""
        wholes = ((key, self._whole(key)) for key in sorted(self._open | self._joined))
        return [streak.report(time, key) for key, streak in wholes if streak.count]

    def newest(self, top: int | None) -> list[Shown]:
        """Return the newest matches of the open streaks, as alerts show them."""
        streaks = map(self._whole, list(self._open | self._joined)[::-1][:top])
        return [example for streak in streaks for example in streak.examples[::-1]][:top]

    def since(self, report: Report) -> float:
        """The time of the first match in the open streak of a report's group, or infinity."""
        return self._whole(int(report.key or 0)).first

    def join(self, report: Report) -> list[Report]:
        """Add a streak that a backfill found and that lasts until its report's time. Returns a
        report if its incident is new or has grown."""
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
        """End the streaks that backfills found and that were over before some time, and report
        each."""
        over = [k for k, e in self._joined.items() if e.ends < now and k not in self._open]
        return [self._end_joined(key) for key in over]

    def read(self, notices: Notices) -> list[Report]:
        """Apply the matcher's notices to the streaks, and return the resulting reports in the
        order of their times."""
        matcher, details, rows = self._follower.matcher, self._follower.details, notices.rows
        if not len(rows):
            return []
        rule, reports, joining = matcher.rule, [], rows["match"][rows["kind"] == MEMBER]
        examples = iter(evidence.shown(matcher, details, rows["match"][rows["kind"] == EXAMPLE]))
        members = zip(matcher.cast(joining).tolist(), matcher.times(joining).tolist(), strict=True)
        for at, (time, key, count, kind, _) in enumerate(rows.tolist()):
            if not (streak := self._open.get(key)):
                if key in self._joined and self._joined[key].ends < time:
                    reports.append(self._end_joined(key))
                streak = self._open[key] = _Streak(opened=time)
            if kind == MEMBER:
                nodes, dated = next(members)
                streak.nodes.update(matcher.ids[node] for node in nodes if node >= 0)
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
        """Report a change of the live matcher's streak, unless it only repeats what a backfill has
        reported."""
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
        """Combine two parts of one group's streak. With `having`, both may have counted the same
        matches; otherwise they share none."""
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
