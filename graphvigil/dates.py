"""Dates, weeks and times of day as people spell them."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from epiweeks import Week

from graphvigil.stream.events.times import parse_time, seconds_of
from graphvigil.stream.settings.tables import Weeks

_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%Y-%m", "%b %Y", "%B %Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
)
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ")
_CLOCK = re.compile(
    r"(?i)(?P<hour>\d\d?)(?P<rest>:\d\d(:\d\d([.,]\d+)?)?)"
    r"\s?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?"
)
_WEEK = re.compile(r"(?i)(?P<year>(19|20)\d\d)(?:[-/_ ]?(?P<mark>W)|[-/_ ])?(?P<week>\d\d?)")
CLOCK = r"\d\d?:\d\d.*"
COMPACT = r"(19|20)\d\d[01]\d[0-3]\d"
WEEKS = "--weeks iso, or --weeks mmwr for US epidemiological weeks"
_ADVICE = "write dates like 2020-03-02 or 2020-03-02T14:30:00Z"


class DateError(ValueError):
    """A text that cannot be read as a time."""

    def __init__(self, text: str, cause: str, advice: str = _ADVICE) -> None:
        super().__init__(f"{cause}; {advice}")
        self.text = text


def is_date(text: str) -> bool:
    """Whether the text is a date or a week in some spelling, perhaps with a time of day."""
    day = re.sub(rf"[ T:]{CLOCK}", "", text, count=1)
    for spelling in (*_DATES, *["%Y%m%d"] * bool(re.fullmatch(COMPACT, day))):
        with suppress(ValueError):
            _read(day, spelling)
            return True
    return bool((week := _WEEK.fullmatch(text)) and week["mark"])


def read_dates(texts: Collection[str], weeks: Weeks | None) -> dict[str, float]:
    """The start of each date. One spelling must fit all of them, and mean only one thing."""
    numbered = {text: found for text in texts if (found := _WEEK.fullmatch(text))}
    could_be_weeks = len(numbered) == len(texts)
    if could_be_weeks and (weeks or all(found["mark"] for found in numbered.values())):
        return {
            t: week_start(t, int(w["year"]), int(w["week"]), weeks) for t, w in numbered.items()
        }
    readings, failures = [], []
    compact = all(re.fullmatch(COMPACT, text) for text in texts)
    for spelling in (*["%Y%m%d"] * compact, "", *_DATES):
        reading: dict[str, float] = {}
        try:
            for text in texts:
                reading[text] = _read(text, spelling)
        except ValueError:
            failures.append((len(reading), text))
            continue
        if spelling in ("", "%Y%m%d"):
            return reading
        readings.append(reading)
    if not readings:
        text = max(failures, key=lambda failure: failure[0])[1]
        if could_be_weeks:
            raise DateError(text, f"{text!r} looks like a year and a week", f"give {WEEKS}")
        if is_date(text):  # A spreadsheet converts only the dates that fit its own order.
            raise DateError(text, f"{text!r} is spelled unlike the dates before it")
        raise DateError(text, f"cannot read the time {text[:40]!r}")
    for text in texts:
        if readings[0][text] != readings[-1][text]:
            raise DateError(text, f"{text!r} could be day first or month first")
    return readings[0]


def week_start(text: str, year: int, week: int, weeks: Weeks | None) -> float:
    """The Monday of an ISO week, or the Sunday of a US epidemiological (MMWR) week."""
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
    """Seconds after midnight in UTC, or on the wall if the time of day names no zone."""
    with suppress(ValueError):
        if clock := _CLOCK.fullmatch(text or "0:00"):
            hour, zone = int(clock["hour"]), (clock["zone"] or "").upper()
            if clock["half"]:
                hour = hour % 12 + 12 * (clock["half"].upper() == "PM")
            return parse_time(
                f"1970-01-01T{hour:02}{clock['rest']}{'Z' if zone.isalpha() else zone}"
            )
    raise DateError(text, f"cannot read the time of day {text[:40]!r}")


def _read(text: str, spelling: str) -> float:
    if not spelling:
        return parse_time(text)
    text = _WEEKDAY.sub("", " ".join(text.replace(", ", " ").split())).removesuffix(",")
    return seconds_of(datetime.strptime(text, spelling))
