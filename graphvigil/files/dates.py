"""Dates and times as people spell them."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from graphvigil.stream.events.times import parse_time

_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%Y-%m", "%b %Y", "%B %Y"),
)
_IN_WORDS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]* ")
_CLOCK = re.compile(
    r"(?i)[ T:](?P<hour>\d\d?)(?P<rest>:\d\d(:\d\d(\.\d+)?)?)"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?$"
)
_COMPACT = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
_ADVICE = "write dates like 2020-03-02 or 2020-03-02T14:30:00Z"

plain_time = lru_cache(maxsize=4096)(parse_time)


class DateError(ValueError):
    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f"{cause}; {_ADVICE}")
        self.text = text


def is_plain(text: str) -> bool:
    """Whether it means the same whatever else its column holds."""
    try:
        plain_time(text)
    except ValueError:
        return False
    return not _COMPACT.fullmatch(text)


def is_date(text: str) -> bool:
    for spelling in (*_DATES, *_IN_WORDS, *["%Y%m%d"] * bool(_COMPACT.fullmatch(text))):
        with suppress(ValueError):
            _read(text, spelling)
            return True
    return False


def read_times(texts: Collection[str]) -> dict[str, float]:
    """One spelling of the date must fit all of them, and mean only one thing."""
    readings, failures = [], []
    compact = all(map(_COMPACT.fullmatch, texts))
    for spelling in (*["%Y%m%d"] * compact, "", *_DATES, *_IN_WORDS):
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
        if is_date(text):  # A spreadsheet converts only the dates that fit its own order.
            raise DateError(text, f"{text!r} is spelled unlike the dates before it")
        raise DateError(text, f"cannot read the time {text[:40]!r}")
    for text in texts:
        if readings[0][text] != readings[-1][text]:
            raise DateError(text, f"{text!r} could be day first or month first")
    return readings[0]


def _read(text: str, spelling: str) -> float:
    if not spelling:
        return parse_time(text)
    text = _WEEKDAY.sub("", " ".join(text.replace(", ", " ").split()))
    if not (clock := _CLOCK.search(text)):
        return parse_time(_iso_date(text, spelling))
    hour, zone = int(clock["hour"]), (clock["zone"] or "").upper()
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].upper() == "PM")
    day = _iso_date(text[: clock.start()], spelling)
    return parse_time(f"{day}T{hour:02}{clock['rest']}{'Z' if zone.isalpha() else zone}")


@lru_cache(maxsize=4096)
def _iso_date(text: str, spelling: str) -> str:
    return datetime.strptime(text, spelling).date().isoformat()
