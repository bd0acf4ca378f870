"""Learns how long a source is usually quiet, and tells when it has been quiet for too long.

Quiet is measured in usual gaps: each second counts as one over the usual gap between records at
that hour. So a night adds at most one gap to a source that always rests at night, and the next
morning adds many. Only the seconds in which the service was listening count.
"""

import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from graphvigil.stream.records import Record

SILENT_AFTER = 2.5
"""A source is silent after so many usual gaps."""
_LEAST_GAP = 20.0
_FEWEST, _KEPT = 4, 200
"""A source's habit is known once it has had the first number of gaps, and rests on at most the
second number of recent ones."""
_SAMPLED_LIVE, _SAMPLED_OLD = 5.0, 60.0
"""At most one gap is kept in so many seconds, for events of the present and for older ones. So one
short load of history is no habit."""
_SPREAD, _FEW = 3.5, 8
"""The usual gap is at least the first number times the gaps' spread, so random arrivals look silent
after some 14 mean gaps. With only as many gaps as the second number, the spread counts twice."""
_DAYS = 28
_NIGHT = 8 * 3600.0
_TRIAL = 900.0
"""A source that stops this soon after its first record is not taken to have closed for the day."""


class GapsRecord(Record):
    """A source's past gaps, and its present one. Hours are local, and numbered from 1970."""

    recent: list[float]
    sampled_at: float
    """When the last of the `recent` gaps ended."""
    first: float
    """When the first record came, or infinity."""
    longest: dict[int, float]
    """By hour, the longest gap that has touched it."""
    quiet: float
    """The seconds of the present gap."""
    missed: float
    """The length of the present gap, counted in usual gaps."""
    hours: list[int]
    """The hours that the present gap has touched."""


class Silence:
    """Learns how long a source usually goes between records, to tell when it has been quiet for too
    long. A gap in seconds that the user has `stated` replaces the learnt ones."""

    def __init__(
        self, stated: float | None, zone: ZoneInfo | None, record: GapsRecord | None = None
    ) -> None:
        self._stated, self._zone = stated, zone or UTC
        self.gaps = record or GapsRecord([], -math.inf, math.inf, {}, 0.0, 0.0, [])
        self._usual: tuple[int, float] | None = None
        """An hour and its usual gap, until the next record comes."""

    @property
    def silent(self) -> bool:
        """Whether the present gap is far longer than usual."""
        return self.gaps.missed >= SILENT_AFTER

    def usual(self, now: float) -> float:
        """The usual gap at this hour, in seconds. Infinite while it is not known."""
        hour = self._hour(now)
        if not self._usual or self._usual[0] != hour:
            self._usual = hour, self._stated or self._learnt(hour)
        return self._usual[1]

    def wait(self, now: float, seconds: float) -> None:
        """Note that no record has come in the last so many seconds."""
        gaps, hour = self.gaps, self._hour(now)
        gaps.quiet += seconds
        gaps.missed += seconds / self.usual(now)
        if hour not in gaps.hours[-1:]:
            gaps.hours = [*gaps.hours[-24 * _DAYS :], hour]

    def hear(self, now: float, seconds: float, *, live: bool) -> None:
        """Note that records have come in the last so many seconds. They are `live` if their
        events are of the present."""
        gaps, hour, gap = self.gaps, self._hour(now), self.gaps.quiet + seconds
        if gaps.first == math.inf:
            gaps.first = gaps.sampled_at = now
        else:
            if abs(now - gaps.sampled_at) >= (_SAMPLED_LIVE if live else _SAMPLED_OLD):
                gaps.recent, gaps.sampled_at = [*gaps.recent[1 - _KEPT :], gap], now
            if hour not in gaps.longest:
                gaps.longest = {h: g for h, g in gaps.longest.items() if h > hour - 25 * _DAYS}
            for touched in (*gaps.hours, hour):
                gaps.longest[touched] = max(gap, gaps.longest.get(touched, 0.0))
        gaps.quiet, gaps.missed, gaps.hours, self._usual = 0.0, 0.0, [], None

    def _learnt(self, hour: int) -> float:
        """Return the source's learnt gap: the longest of its median recent gap, a multiple of the
        gaps' spread, and the gap that is usual at this hour."""
        if (count := len(self.gaps.recent)) < _FEWEST:
            return math.inf
        median, high = np.quantile(self.gaps.recent, [0.5, 0.9]).tolist()
        spread = _SPREAD * (1 + _FEW / count) * (high - median)
        return float(max(_LEAST_GAP, median, spread, self._at(hour)))

    def _at(self, hour: int) -> float:
        """Return a source's usual gap between records at an hour: the gap reached within an hour of
        that time on over a quarter of similar days, or twice on that weekday. So one outage or
        holiday does not count as usual."""
        longest = self.gaps.longest
        past = {
            then: max(longest[then + shift] for shift in (-1, 0, 1))
            for then in range(hour - 24 * _DAYS, hour, 24)
            if _kind_of_day(then) == _kind_of_day(hour)
            and all(then + shift in longest for shift in (-2, -1, 0, 1))
        }
        if not past:
            return self._unseen(hour)
        weekly = sorted(gap for then, gap in past.items() if (hour - then) % (24 * 7) == 0)
        return max([_upper_quartile(list(past.values())), *weekly[-2:-1]])

    def _unseen(self, hour: int) -> float:
        """Return the gap between records to allow at an hour with no history on similar days.
        Outside office hours it is infinite, as the source may be closed, unless it has been seen to
        work round the clock."""
        gaps = self.gaps
        if _is_workday_between(hour, 10, 16) or gaps.sampled_at < gaps.first + _TRIAL:
            return 0.0
        gap = _upper_quartile(list(gaps.longest.values()))
        by_day_only = all(_is_workday_between(seen, 6, 22) for seen in gaps.longest)
        return math.inf if by_day_only or gap >= _NIGHT else gap

    def _hour(self, now: float) -> int:
        local = datetime.fromtimestamp(now, self._zone).replace(tzinfo=UTC)
        return int(local.timestamp() // 3600)


def _kind_of_day(hour: int) -> int:
    """Return the kind of a day: 0 from Monday to Friday, 1 on Saturday and 2 on Sunday."""
    return max(0, (hour // 24 + 3) % 7 - 4)


def _is_workday_between(hour: int, start: int, stop: int) -> bool:
    return not _kind_of_day(hour) and start <= hour % 24 < stop


def _upper_quartile(gaps: list[float]) -> float:
    """Return the upper quartile of some gaps, which of several gaps is never the longest."""
    return sorted(gaps, reverse=True)[(len(gaps) + 2) // 4]
