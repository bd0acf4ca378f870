"""Finds the matches that a rule missed because events came late, by replaying some time ranges of
the event archive, in order of time, through a second matcher."""

import math
from collections.abc import Sequence

import numpy as np

from graphvigil.runtime.arrays import Mask, Times
from graphvigil.scoring.rules import recording
from graphvigil.scoring.rules.matcher import RuleMatcher, Step
from graphvigil.scoring.rules.rows import joined, picked
from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors.matching.details import Details
from graphvigil.stream.detectors.matching.follower import Follower
from graphvigil.stream.detectors.matching.intake import FIRST_SERIAL
from graphvigil.stream.detectors.matching.records import SweepRecord
from graphvigil.stream.detectors.matching.rereading import Rereading
from graphvigil.stream.detectors.rule.clusters import Clusters, Report
from graphvigil.stream.detectors.rule.late.told import Told
from graphvigil.stream.detectors.rule.streaks import Streaks

_MARGIN = 1.0
"""A stretch does not include its end, so it ends this much later."""


class Sweep:
    """Finds the matches that late events have made, by running a second matcher over some time
    ranges of the event archive. `lows` and `highs` are the ranges' starts and ends. It reports only
    matches that began within them, and reads earlier events as context."""

    def __init__(
        self, follower: Follower, lows: Sequence[float], highs: Sequence[float], first: int
    ) -> None:
        self.follower, self._lows, self._highs = follower, list(lows), list(highs)
        self.first = first
        """The position of the first event that it was made for."""
        self._streaks, matcher = Streaks(follower), follower.matcher
        rule, matcher.forgotten = matcher.rule, math.inf
        if rule.within is not None and not (rule.having or rule.absences):
            matcher.searching = lows[0]
        self._born: dict[int, float] = {}
        """Without a window: the standing matches that have not been told, and since when."""

    @classmethod
    def around(
        cls, spans: Sequence[tuple[float, float]], first: int, live: Follower, archive: View
    ) -> "Sweep":
        """Set up a second matcher to go over some time ranges of the archived events that the
        `live` matcher has read. Edges and node values that the archive has dropped are copied from
        the live matcher."""
        matcher, saved, details = live.matcher, None, Details()
        rule, lost = matcher.rule, FIRST_SERIAL + archive.start
        if archive.lost_until > -math.inf and (
            rule.reads_nodes or (matcher.serials() < lost).any()
        ):
            saved = matcher.remnant(lost, archive.lost_until)
            details = Details(
                live.details.rows, live.details.texts, live.details.spellings.values()
            )
            details.keep(saved.events["serial"])
        follower = Follower(
            RuleMatcher(rule, matcher.limits._replace(defers=False), saved), 0.0, details
        )
        follower.position = live.position
        follower.matcher.origin = matcher.origin[0], archive.lost_until
        lows, highs = [low for low, _ in spans], [high + matcher.reach for _, high in spans]
        read = [(low - live.lookback, high + matcher.reach + _MARGIN) for low, high in spans]
        until = matcher.now if rule.within is None or rule.has_deadlines else math.inf
        follower.rereading = Rereading.of(rule, read, until)
        return cls(follower, lows, highs, first)

    @classmethod
    def restored(cls, record: SweepRecord, live: RuleMatcher) -> "Sweep":
        """Rebuild an unfinished pass over late events from its saved record, with the rule and
        limits of the `live` matcher."""
        follower = Follower.restored(
            live.rule, live.limits._replace(defers=False), 0.0, record.follower
        )
        self = cls(follower, record.lows, record.highs, record.first)
        self._streaks, self._born = Streaks(follower, record.streaks), dict(record.born)
        return self

    def wants(self, times: Times) -> Mask:
        """Return a mask of the `times` that lie in the time ranges for which this pass over the
        archive reports matches."""
        return np.asarray(
            np.searchsorted(self._lows, times, "right") > np.searchsorted(self._highs, times)
        )

    def streaks(self, step: Step) -> list[Report]:
        """For a rule with a time window that is being matched again for late events, return a
        report of each incident (an unbroken run of one group's matches) that ended in this `step`
        and began within the time ranges being matched again."""
        ended = [report for report in self._streaks.read(step.notices) if report.ended]
        wanted = self.wants(np.array([report.opened for report in ended]))
        return [report for report, chosen in zip(ended, wanted, strict=True) if chosen]

    def transients(self, step: Step, told: Told, floor: int) -> list[Report]:
        """For a rule without a time window, return reports of the start and end of each match that
        ended in this step and was never reported, and add those matches to `told`. Matches that
        still hold are left to the live matcher, and those among events before archive position
        `floor` count as reported."""
        matcher, news = self.follower.matcher, step.news[step.news["kind"] <= recording.DIED]
        keys, times, born = (
            matcher.keys(news["about"]),
            news["time"],
            news["kind"] == recording.BORN,
        )
        fresh = self.wants(times) & (
            matcher.facts(news["about"]).serials.max(axis=1) >= FIRST_SERIAL + floor
        )
        rows, ends, since = (
            np.flatnonzero(~born | (fresh & ~told.covers(keys, times, times))),
            [],
            [],
        )
        for row, key in zip(rows.tolist(), keys[rows].tolist(), strict=True):
            if born[row]:
                self._born[key] = float(times[row])
            elif key in self._born:
                ends.append(row)
                since.append(self._born.pop(key))
        deaths, births = picked(news, np.array(ends, int)), picked(news, np.array(ends, int))
        births["time"], births["kind"] = since, recording.BORN
        untold = ~told.covers(keys[ends], births["time"], deaths["time"])
        births, deaths = picked(births, untold), picked(deaths, untold)
        told.add(keys[ends][untold], births["time"], deaths["time"], self.follower.position)
        lives = joined([births, deaths])
        lives = picked(lives, np.argsort(lives["time"], kind="stable"))
        return Clusters(self.follower).read(step._replace(news=lives))

    def record(self) -> SweepRecord:
        """Return the state of this unfinished pass over late events, as a record for a
        checkpoint."""
        parts = self.follower.record(), self._streaks.record()
        return SweepRecord(*parts, self._lows, self._highs, self.first, list(self._born.items()))
