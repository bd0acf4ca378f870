"""Periods, zones and durations. Times are Unix seconds; `runtime.dates` reads them from text."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from graphvigil.runtime.dates import WallTime

DAY = 86400.0
WEEK = 7 * DAY
YEAR = 31_556_952.0
"""The mean year of the calendar, 365.2425 days."""
MONTH = YEAR / 12
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY, "w": WEEK, "mo": MONTH, "y": YEAR}
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Periods:
    """A division of time into periods of one `length`, numbered from the one that starts at
    `origin`. Its methods take arrays too.

    In a `zone`, the origin is on the wall clock, and periods of two hours or more keep to it.
    A length that is a multiple of `MONTH` stands for so many calendar months, or years.
    """

    length: float
    origin: float = 0.0
    zone: ZoneInfo | None = None

    def holding(self, time: Any) -> Any:
        """The number of the period that holds a time."""
        if self._on_wall and np.ndim(time):
            near = np.unique((time - self.origin) // self.length)
            reach = math.ceil(DAY / self.length)
            numbers = np.unique(near[:, None] + np.arange(-reach, reach + 1))
            return numbers[np.searchsorted(self.start(numbers), time, "right") - 1]
        origin = self.origin if self._on_wall else self._first
        number = ((self.on_the_wall(time) if self._on_wall else time) - origin) // self.length
        # Where rounding fell short, the clocks have just changed, or months differ in length:
        return number + (self.start(number + 1) <= time) - (self.start(number) > time)

    def start(self, number: Any) -> Any:
        """The time at which a period starts."""
        if not self._on_wall:
            return self._first + number * self.length
        if np.ndim(number):
            distinct, places = np.unique(number, return_inverse=True)
            return np.array([self.start(n) if abs(n) < math.inf else n for n in distinct])[places]
        wall = self._months_on(number) if self._months else self.origin + number * self.length
        return in_zone(WallTime(wall), self.zone)

    def _months_on(self, number: float) -> float:
        """Return the wall-clock start of a period of calendar months. It is as long after the first
        of its month as the origin is."""
        if not abs(number) < math.inf:
            return number
        month = np.datetime64(math.floor(self.origin), "s").astype("datetime64[M]")
        later = month + int(number) * self._months
        return self.origin + int((later - month.astype("datetime64[s]")).astype(np.int64))

    def on_the_wall(self, time: float) -> float:
        """Return what a clock in the zone shows at a time, as seconds since 1970 on that clock."""
        moment = (_EPOCH + timedelta(seconds=time)).astimezone(self.zone or UTC)
        return moment.replace(tzinfo=UTC).timestamp()

    @cached_property
    def _on_wall(self) -> bool:
        return self._months > 0 or (self.zone is not None and self.length >= 7200)

    @cached_property
    def _months(self) -> int:
        return 0 if self.length % MONTH else int(self.length / MONTH)

    @cached_property
    def _first(self) -> float:
        """The Unix time at which period 0 starts. It uses a recent UTC offset, since some zones
        have moved by part of an hour since 1970."""
        later = self.origin if abs(self.origin) > WEEK else 1.7e9
        return self.origin + in_zone(WallTime(later), self.zone) - later


def in_zone(time: float, zone: ZoneInfo | None) -> float:
    """A time in Unix seconds. One that was written without an offset is taken to be in `zone`."""
    if zone is None or type(time) is not WallTime:
        return float(time)
    return (_EPOCH + timedelta(seconds=time)).replace(tzinfo=zone).timestamp()


def format_time(seconds: float) -> str:
    """A time as RFC 3339, in UTC."""
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def format_local(seconds: float, zone: ZoneInfo | None) -> str:
    """A time as people read it, on the clocks of a zone. Midnight is just the day."""
    wall = format_time(math.floor(Periods(DAY, zone=zone).on_the_wall(seconds)))
    return wall[:19].replace("T", " ").removesuffix(" 00:00:00")


def format_last(end: float, periods: Periods) -> str:
    """The last day of a period that has this `end`, or its last second if it is no whole days."""
    last = format_local(end - 1, periods.zone)
    return last.removesuffix(" 23:59:59") if periods.length >= DAY else last


def parse_duration(value: object) -> float:
    """Return the seconds of a duration: a number, a `timedelta`, or text such as `1h30m`."""
    value = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(value, float) and value >= 0:
        return value
    text = str(value).replace(" ", "")
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|mo|[smhdwy])", text)
    if not parts or "".join(number + unit for number, unit in parts) != text:
        raise ValueError(f"{value!r} is not a duration; write it like 10s, 5m, 2h, 7d, 1w or 1mo")
    return math.fsum(float(number) * _UNITS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """A duration in the largest unit that divides it."""
    unit = next((u for u in ("y", "mo", *"dhm") if seconds and seconds % _UNITS[u] == 0), "s")
    return f"{seconds / _UNITS[unit]:.12g}{unit}"
