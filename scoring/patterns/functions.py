"""The functions of conditions that need a library: local time, and regular expressions."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, Times

CALENDAR = {"hour": range(24), "weekday": range(1, 8)}
"""The functions of a time, and the values that they give. Monday is 1, as in ISO 8601."""
_HOUR, _DAY = 3600, 86400
_DATED = -6.2e10, 2.5e11
"""The Unix times that have a date, which is from about the year 1 to 9999."""


def local(times: Times, zone: ZoneInfo | None) -> Array:
    """Return what the clocks of a zone show at some Unix times, as seconds since 1970. It is NaN
    for a number that is no time.

    A zone's offset is looked up at both ends of each day, and for each time only if those differ.
    """
    times = np.where((times > _DATED[0]) & (times < _DATED[1]), np.floor(times), np.nan)
    if zone:
        dated = times[known := ~np.isnan(times)]
        offsets, last = (_offsets(dated // _DAY * _DAY + at, zone) for at in (0, _DAY - 1))
        offsets[offsets != last] = _offsets(dated[offsets != last], zone)
        times[known] = dated + offsets
    return times


def calendar(function: str, clocks: Array) -> Array:
    """Return the `hour` or the `weekday` of some `local` times."""
    return np.asarray(clocks // _HOUR % 24 if function == "hour" else (clocks // _DAY + 3) % 7 + 1)


def _offsets(times: Times, zone: ZoneInfo) -> Array:
    distinct, places = np.unique(times, return_inverse=True)
    found = [datetime.fromtimestamp(time, zone).utcoffset() for time in distinct.tolist()]
    return np.array([offset.total_seconds() if offset else 0.0 for offset in found])[places]


@lru_cache
def check_regex(pattern: str) -> None:
    """Raise `ValueError` unless a text is a regular expression that `matches_regex` can use."""
    if ")" in pattern:
        _search(pattern, [""])  # alone, since `a)(b` would pass inside parentheses
    matches_regex(pattern, [""])


def matches_regex(pattern: str, texts: Sequence[str]) -> Mask:
    """Return whether the whole of each text matches a regular expression.

    Arrow does it with RE2, which never backtracks, so the time is linear in a text's length.
    """
    return _search(rf"\A(?:{pattern})\z", texts)


def _search(pattern: str, texts: Sequence[str]) -> Array:
    import pyarrow as pa  # slow to load, and few rules need it
    import pyarrow.compute as pc

    encoded = [text.encode(errors="replace") for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    column = pa.Array.from_buffers(pa.large_string(), len(texts), buffers)  # pa.array loads pandas
    return np.array(pc.match_substring_regex(column, pattern).to_pylist(), bool)
