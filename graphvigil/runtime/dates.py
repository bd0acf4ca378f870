"""The one grammar of times, for events, tables, conditions and settings.

A time is Unix seconds, or a date with an optional time of day. A date is ISO 8601, a numbered week,
or one of `_SPELLINGS`. `parse_time` reads one text. `read_dates` reads a whole column, whose other
cells can show whether the day or the month comes first.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from shlex import quote
from typing import Literal

from epiweeks import Week

Weeks = Literal["iso", "mmwr"]
CLOCK = r"\d\d?:\d\d.*"
"""A pattern for the time of day that may follow a date."""
COMPACT = r"(19|20)\d\d[01]\d[0-3]\d"
"""A pattern for a date such as 20200304, which would otherwise pass for Unix seconds in 1970."""
WEEKS = "--weeks iso, or --weeks mmwr for US epidemiological weeks"
_ADVICE = "write dates like 2020-03-02 or 2020-03-02T14:30:00Z"
_SPELLINGS = {
    "9-9-9": ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y"),
    "9/9/9": ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"),
    "9.9.9": ("%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    "9-a-9": ("%d-%b-%y", "%d-%b-%Y"),
    "9/a/9": ("%d/%b/%Y",),
    "9a9": ("%d%b%Y",),
    "9 a 9": ("%d %b %Y", "%d %B %Y"),
    "a 9 9": ("%b %d %Y", "%B %d %Y"),
    "9-9": ("%Y-%m",),
    "a 9": ("%b %Y", "%B %Y"),
}
"""Patterns for `strptime`, by the shape of the text: 9 stands for digits, and a for letters."""
_SECONDS = re.compile(rf"(?!{COMPACT}$)[+-]?\d+(\.\d*)?([eE]\+?\d+)?")
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ")
_CLOCK = re.compile(
    r"(?i)(?P<hour>\d\d?)(?P<rest>:\d\d(:\d\d([.,]\d+)?)?)"
    r"\s?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?"
)
_BEFORE_CLOCK = re.compile(rf"[ T:](?={CLOCK})")
_WEEK = re.compile(r"(?i)(?P<year>(19|20)\d\d)(?:[-/_ ]?(?P<mark>W)|[-/_ ])?(?P<week>\d\d?)")
_PERIOD = re.compile(
    r"(?i)(?P<year>\d{4})[-/ ]?(?:Q(?P<quarter>[1-4])|M(?P<month>\d\d))"
    r"|Q(?P<early>[1-4])[-/ ](?P<late>\d{4})"
)
"""A pattern for a quarter or a month as statistics offices write it: 2023Q1, Q1 2023, 2023M01."""


class WallTime(float):
    """A time that was written without an offset. It counts as UTC until it is put in a zone."""


class DateError(ValueError):
    """A text cannot be read as a time. `text` is the one at fault."""

    def __init__(self, text: str, cause: str, advice: str = _ADVICE) -> None:
        super().__init__(f"{cause}; {advice}")
        self.text = text


def parse_time(text: str) -> float:
    """Read a time as Unix seconds, which are a `WallTime` if the text has a date but no offset.

    >>> parse_time("20200304") == parse_time("4 Mar 2020") == parse_time("1583280000")
    True
    """
    try:
        return _standard(text)
    except ValueError:
        day, *clock = _BEFORE_CLOCK.split(text.strip(), maxsplit=1)
    if is_seconds(day) and clock:
        raise DateError(text, f"cannot read the time {text[:40]!r}")
    return _sum(_read_date(day[:100]), read_clock("".join(clock)))


def _sum(start: float, offset: float) -> float:
    return WallTime(start + offset) if type(start) is type(offset) is WallTime else start + offset


def is_seconds(text: str) -> bool:
    """Whether a text is a number, and not a date such as 20200304."""
    return bool(_SECONDS.fullmatch(text))


def is_date(text: str) -> bool:
    """Whether a text is a date or a week in some spelling, perhaps with a time of day."""
    day = _BEFORE_CLOCK.split(text, maxsplit=1)[0]
    for spelling in (*_spellings(day), *["%Y%m%d"] * bool(re.fullmatch(COMPACT, day))):
        with suppress(ValueError):
            _read(day, spelling)
            return True
    return bool(_PERIOD.fullmatch(text) or ((week := _WEEK.fullmatch(text)) and week["mark"]))


def read_dates(texts: Collection[str], weeks: Weeks | None) -> dict[str, float]:
    """Return the start of each date in a column.

    Raises `DateError` unless one spelling fits all the dates, and gives each only one meaning.
    """
    numbered = {text: found for text in texts if (found := _WEEK.fullmatch(text))}
    could_be_weeks = len(numbered) == len(texts)
    if could_be_weeks and (weeks or all(found["mark"] for found in numbered.values())):
        return {
            t: week_start(t, int(w["year"]), int(w["week"]), weeks) for t, w in numbered.items()
        }
    readings, failures = {}, []
    for spelling in ("", *_spellings(next(iter(texts)))):
        reading: dict[str, float] = {}
        try:
            for text in texts:
                reading[text] = _read(text, spelling) if spelling else _standard(text)
        except ValueError:
            failures.append((len(reading), text))
            continue
        if not spelling:
            return reading
        readings[spelling] = reading
    if not readings:
        text = max(failures, key=lambda failure: failure[0])[1]
        if could_be_weeks:
            months = re.sub(r"^\d{4}(\D?)\d+", r"%Y\1%m", text)
            advice = f"give {WEEKS}, or --date-format {quote(months)} for months"
            raise DateError(text, f"{text!r} could be a year and a week or a month", advice)
        if is_date(text):  # A spreadsheet converts only the dates that fit its own order.
            raise DateError(text, f"{text!r} is spelled unlike the dates before it")
        raise DateError(text, f"cannot read the time {text[:40]!r}")
    first, *_, last = [*readings.values()] * 2
    for text in texts:
        if first[text] != last[text]:
            advice = " or ".join(f"--date-format {quote(spelling)}" for spelling in readings)
            cause = f"{text!r} could be day first or month first"
            raise DateError(text, cause, f"write it like 2020-03-02, or for a table give {advice}")
    return first


def read_by_format(text: str, pattern: str) -> float:
    """Read a time by a `strptime` pattern. A time of day may follow one that has only a date."""
    day, *clock = [text] if re.search("%[HIXc]", pattern) else _BEFORE_CLOCK.split(text, maxsplit=1)
    try:
        start = seconds_of(datetime.strptime(day, pattern))
    except ValueError:
        raise DateError(text, f"{text[:40]!r} is not like {pattern}", "see --date-format") from None
    return _sum(start, read_clock(clock[0])) if clock else start


def checked_format(pattern: str) -> str:
    """Return a `strptime` pattern, or raise `ValueError` if it would lose a part of a time."""
    written = (moment := datetime(2021, 11, 23, 17, 45, 56, tzinfo=UTC)).strftime(pattern)
    with suppress(ValueError, re.error):
        if re.search("%[YyGxc]", pattern):
            read = datetime.strptime(written, pattern).replace(tzinfo=UTC)
            if read.strftime(pattern) == written and read.hour in (0, moment.hour):
                return pattern
    raise ValueError("write a strptime pattern with a year, like %m/%d/%Y; for weeks give --weeks")


def week_start(text: str, year: int, week: int, weeks: Weeks | None) -> float:
    """Return the Monday of an ISO week, or the Sunday of a US epidemiological (MMWR) week."""
    try:
        day = Week(year, week, "cdc" if weeks == "mmwr" else "iso").startdate()
    except ValueError:
        cause = f"{year} has no {(weeks or 'iso').upper()} week {week}"
        if week != 53:
            raise DateError(text, cause, "weeks are numbered from 1 to 52 or 53") from None
        other = "iso for ISO" if weeks == "mmwr" else "mmwr for US epidemiological"
        raise DateError(text, cause, f"give --weeks {other} weeks") from None
    return seconds_of(datetime(day.year, day.month, day.day))


def read_clock(text: str) -> float:
    """Read a time of day as seconds after midnight in UTC, or as a `WallTime` if it has no zone."""
    with suppress(ValueError):
        if clock := _CLOCK.fullmatch(text or "0:00"):
            hour, zone = int(clock["hour"]), (clock["zone"] or "").upper()
            if clock["half"]:
                hour = hour % 12 + 12 * (clock["half"].upper() == "PM")
            return _standard(
                f"1970-01-01T{hour:02}{clock['rest']}{'Z' if zone.isalpha() else zone}"
            )
    raise DateError(text, f"cannot read the time of day {text[:40]!r}")


def seconds_of(moment: datetime) -> float:
    """Convert a `datetime` to Unix seconds, which are a `WallTime` if it has no offset."""
    return moment.timestamp() if moment.tzinfo else WallTime(moment.replace(tzinfo=UTC).timestamp())


def _standard(text: str) -> float:
    """Parse a time that has only one meaning, as Unix seconds: a number, ISO 8601, or a quarter or
    month such as 2023Q1 or 2023M01."""
    if _SECONDS.fullmatch(text):
        return float(text)
    if len(text) < 9 and (found := _PERIOD.fullmatch(text)):
        month = int(found["month"] or 3 * int(found["quarter"] or found["early"]) - 2)
        return seconds_of(datetime(int(found["year"] or found["late"]), month, 1))
    return seconds_of(datetime.fromisoformat(text.upper().replace(" UTC", "Z")))


@lru_cache(4096)
def _read_date(text: str) -> float:
    return read_dates([text], None)[text]


def _spellings(text: str) -> tuple[str, ...]:
    return _SPELLINGS.get(re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", _tidy(text))), ())


def _tidy(text: str) -> str:
    return _WEEKDAY.sub("", " ".join(text.replace(", ", " ").split())).removesuffix(",")


def _read(text: str, spelling: str) -> float:
    return seconds_of(datetime.strptime(_tidy(text), spelling))
