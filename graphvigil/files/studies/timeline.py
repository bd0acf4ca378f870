"""Divides a one-off scan's data into time periods, and works out how much of each the data
covers."""

import logging
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import numpy as np

from graphvigil.files.tables.counts import CountTable
from graphvigil.runtime.arrays import Array, Times
from graphvigil.scanstats.expected import interpolation
from graphvigil.stream.events.times import (
    DAY,
    MONTH,
    WEEK,
    YEAR,
    Periods,
    format_duration,
    format_time,
)

log = logging.getLogger(__name__)

MAX_CELLS = 20_000_000
"""The most periods times nodes in a study."""
_USUAL = (60.0, 3600.0, DAY, WEEK, MONTH, YEAR)
_MANY = 400
"""A study's default period is the shortest that gives no more than this many periods."""
_STEPS = 20_000
SLACK = 2 * 3600.0
"""The seconds by which daily times may wander, as they do in UTC when the clocks change."""
_BUSY, _BUSY_ROWS = 20, 4
"""An empty step is a gap in the data if both its neighbours count this many, in so many rows."""


@dataclass(frozen=True)
class Timeline:
    """The time periods of a one-off scan, and the finer steps, such as days, in which its data is
    reported.

    Times are local clock times. Each step lies in one period, so a period that the data only partly
    covers expects only that part.
    """

    starts: Array
    """The time at which each period starts."""
    length: float
    rows: Array
    """The period of each row of counts."""
    steps: Array
    """The times at which the data's steps start, and then that at which the last one ends."""
    reported: Array | bool = True
    """By step, whether the data covers it."""

    @property
    def exposure(self) -> Array:
        """For each period of the scan, the number of seconds in it that the data covers."""
        return np.bincount(self._holding, self._covered, len(self.starts))

    @property
    def labels(self) -> list[str]:
        """The start of each period: a date, a date and a time, or a step's number."""
        if abs(self.starts).max() < 1e6 and self.length < DAY:
            return [f"{start:g}" for start in self.starts]
        digits = 19 if (self.starts % DAY).any() else 10
        return [format_time(start)[:digits] for start in self.starts]

    @property
    def last_days(self) -> list[str]:
        """A label for the end of each period: the last day that the data covers, or for short
        periods the last second. Times that are only step numbers keep their numbers."""
        if abs(self.starts).max() < 1e6 and self.length < DAY:
            return self.labels
        ends = np.append(self.starts[1:], self.steps[-1])
        digits = 19 if (self.starts % DAY).any() or self.length < DAY else 10
        return [format_time(end - 1)[:digits] for end in ends]

    @property
    def span(self) -> str:
        """The first and the last day that the data covers, in words."""
        return f"{replace(self, starts=self.steps[:1]).labels[0]} to {self.last_days[-1]}"

    def weights(self, censuses: Array) -> Array:
        """Return a matrix by period and census that turns the populations at the times `censuses`
        into each period's person-time, by interpolation."""
        shares = interpolation(censuses, (self.steps[:-1] + self.steps[1:]) / 2)
        weights = np.zeros((len(self.starts), len(censuses)))
        np.add.at(weights, self._holding, shares * self._covered[:, None])
        return weights

    @property
    def _covered(self) -> Array:
        return np.asarray(np.diff(self.steps) * self.reported)

    @property
    def _holding(self) -> Array:
        return np.searchsorted(self.starts, self.steps[:-1], "right") - 1


def as_one_period(counts: CountTable) -> Timeline:
    """Build a timeline of one period that spans all the counts, which need not have times."""
    times = np.unique(on_the_wall(counts.times.seconds, counts.table.options.timezone))
    steps = np.arange(2.0)
    if len(times) and not np.isnan(times).any():
        steps = _steps(times, _step_of(times), np.linspace(times[0], times[-1], 100))
    return Timeline(steps[:1], np.ptp(steps), np.zeros(len(counts.table), int), steps)


def in_periods(counts: CountTable, length: float | None, nodes: int) -> Timeline:
    """Build a timeline of periods of `length`, or of a fitting length, that spans the counts."""
    table = counts.table
    if not len(table):
        raise table.error("it has no rows, so there is no time to search")
    if np.isnan(counts.times.seconds).any():
        raise table.error("--over-time needs counts with times; name them with --column time=NAME")
    seconds = on_the_wall(counts.times.seconds, table.options.timezone)
    seconds = seconds if counts.is_line_list else _at_even_steps(seconds)
    times = np.unique(seconds)
    step = _step_of(times)
    if counts.times.doubt and length and length > np.ptp(times):
        raise table.error(f"its times look like {counts.times.doubt}")
    _refuse_a_stray_date(counts, seconds, times)
    if length is None:
        fitting = (n for n in (step, *_USUAL) if n >= step and np.ptp(times) / n < _MANY)
        length = next(fitting, max(step, YEAR))
    origin = (3 if table.options.weeks == "mmwr" else 4) * DAY * (length % WEEK == 0)
    if length % MONTH and (length == step or length % WEEK == step % WEEK == 0):
        origin = times[0]  # The data's own weeks, on whichever day they start.
    periods = Periods(length, float(origin))
    first, last = (int(periods.holding(float(time))) for time in times[[0, -1]])
    if (last - first + 1) * nodes > MAX_CELLS:
        raise table.error(
            f"{last - first + 1:,} periods at {nodes:,} nodes are too many; give a longer --period"
        )
    starts = periods.start(np.arange(first, last + 1.0))
    rows = np.searchsorted(starts, seconds, "right") - 1
    steps = _steps(times, step, starts)
    timeline = Timeline(starts, length, rows, steps, _reported(counts, seconds, steps))
    labels, every = timeline.labels, format_duration(length)
    log.info("The study has %d periods of %s, %s to %s.", len(starts), every, labels[0], labels[-1])
    if timeline.exposure[-1] < 0.85 * length:
        log.info("The data covers %.0f%% of the last.", 100 * timeline.exposure[-1] / length)
    return timeline


def on_the_wall(seconds: Array, zone: ZoneInfo | None) -> Array:
    """Convert Unix seconds to what clocks in the zone show, counted as if that were UTC."""
    if zone is None or np.isnan(seconds).any():
        return seconds
    distinct, places = np.unique(seconds, return_inverse=True)
    return np.asarray(np.array([*map(Periods(DAY, zone=zone).on_the_wall, distinct)])[places])


def calendar_unit(times: Times) -> float | None:
    """Return `YEAR` or `MONTH` if each of the times is the start of one, and otherwise None."""
    moments = times.astype("datetime64[s]")
    units = ((YEAR, "datetime64[Y]"), (MONTH, "datetime64[M]"))
    return next((unit for unit, kind in units if (moments == moments.astype(kind)).all()), None)


def _months(times: Times) -> Array:
    return times.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)


def _starts_of(months: Array) -> Array:
    return months.astype("datetime64[M]").astype("datetime64[s]").astype(float)


def _at_even_steps(seconds: Array) -> Array:
    """Move each count's time to the start of the day, month or quarter that it stands for.

    Else counts that are dated by the end of each month would seem to be of single days.
    """
    times, places = np.unique(seconds, return_inverse=True)
    days = times[0] + np.round((times - times[0]) / DAY) * DAY
    if len(times) < 4 or abs(times - days).max() > SLACK or not np.diff(days).all():
        return seconds
    months = _months(days)
    apart, firsts = np.diff(months), _starts_of(months)
    at_ends = (_months(days + DAY) > months).all()
    if apart.all() and at_ends:
        step = np.gcd.reduce(apart)
        months -= step - 1 if step in (3, 6, 12) else 0
        days = _starts_of(months)
    elif apart.all() and not np.ptp(days - firsts):
        days = firsts
    return np.asarray(days[places])


def _reported(counts: CountTable, seconds: Array, steps: Array) -> Array:
    """Return, for each time interval between the boundaries `steps`, whether the counts cover it.
    One with no rows between two with many counts is taken as missing data, with a warning."""
    own, count = np.searchsorted(steps, seconds, "right") - 1, len(steps) - 1
    rows = np.bincount(own, minlength=count)
    filled = rows > 0
    if counts.role != "count" or counts.is_line_list or 2 * filled.sum() < count:
        return np.ones(count, bool)
    totals = np.bincount(own, np.nan_to_num(counts.amounts), count)
    busy, before = ((totals >= _BUSY) & (rows >= _BUSY_ROWS))[filled], np.cumsum(filled) - 1
    if (gaps := ~filled & busy[before] & np.append(busy, False)[before + 1]).any():
        first = format_time(steps[gaps.argmax()]).removesuffix("T00:00:00Z")
        counts.table.warn(
            f"it has no row for {gaps.sum():,} of its times, from {first}, though the others have "
            "many counts. Those are taken as missing, and not as zeros."
        )
    return np.asarray(~gaps)


def _step_of(times: Times) -> float:
    """Infer the data's reporting interval in seconds: a unit of the calendar, or the greatest
    common divisor of the gaps between `times`."""
    if unit := calendar_unit(times):
        months = np.gcd.reduce(np.diff(_months(times)))
        return float(months * MONTH) if months in (3, 6) and len(times) > 3 else unit
    return float(np.gcd.reduce(np.diff(times).round().astype(np.int64))) or DAY


def _steps(times: Times, step: float, coarse: Array) -> Array:
    """Return the boundaries of intervals of `step` seconds that span the `times`. If they would be
    too many, use the `coarse` boundaries instead."""
    if np.ptp(times) / step > _STEPS:
        return np.unique(np.r_[times[0], coarse[coarse > times[0]], times[-1] + step])
    own = Periods(step, float(times[0]))
    return np.asarray(own.start(np.arange(own.holding(float(times[-1])) + 2.0)))


def _refuse_a_stray_date(counts: CountTable, seconds: Array, times: Times) -> None:
    """Refuse a date far from all others. A mistyped year would add years of zeros to the study."""
    gaps = np.diff(times)
    if len(times) > 8 and 2 * gaps.max() > np.ptp(times):
        early = seconds <= times[gaps.argmax()]
        stray = early if early.mean() < 0.5 else ~early
        if stray.sum() <= max(1, len(seconds) // 200):
            said = format_time(seconds[stray.argmax()])[:10]
            counts.table.refuse(stray, f"{said} lies far from all other times; is it mistyped?")
