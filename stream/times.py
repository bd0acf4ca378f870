"""Times are Unix seconds and durations are seconds; these read and write them as text."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

DAY = 86400.0
WEEK = 7 * DAY
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": DAY, "w": WEEK}
_EPOCH = datetime.fromtimestamp(0, UTC)
_SECONDS = re.compile(r"[+-]?\d+(\.\d*)?([eE]\+?\d+)?")


@dataclass(frozen=True)
class Periods:
    """Equal spans of time, numbered from the one that starts at `origin`. Works on arrays too."""

    length: float
    origin: float = 0.0

    def holding(self, time: Any) -> Any:
        number = (time - self.origin) // self.length
        return number + (self.start(number + 1) <= time)  # where rounding fell short

    def start(self, number: Any) -> Any:
        return self.origin + number * self.length


def parse_time(text: str) -> float:
    """Unix seconds, or ISO 8601, which is UTC unless it has an offset."""
    if _SECONDS.fullmatch(text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"the time {text[:40]!r} is neither RFC 3339 nor Unix seconds") from None
    return seconds_of(moment)


def seconds_of(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def format_time(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def parse_duration(value: object) -> float:
    """Seconds, or text such as `10s` or `1h30m`."""
    text = str(value).replace(" ", "")
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[smhdw])", text)
    if not parts or "".join(number + unit for number, unit in parts) != text:
        raise ValueError(f"{value!r} is not a duration; write it like 10s, 5m, 2h, 7d or 1w")
    return math.fsum(float(number) * _UNITS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    unit = next((u for u in "dhm" if seconds and seconds % _UNITS[u] == 0), "s")
    return f"{seconds / _UNITS[unit]:.12g}{unit}"
