"""Reads the time of each row of a table, from one column or from several such as `year` and
`week`."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from time import time as wall_clock
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphvigil.files.formats.column import Column, column_of, grouped
from graphvigil.files.formats.frames import as_text
from graphvigil.files.formats.header import EDGES, key_of
from graphvigil.files.formats.messages import option
from graphvigil.files.formats.numerals import DECIMAL_COMMA, PLAIN
from graphvigil.files.tables.table import Table
from graphvigil.runtime import dates
from graphvigil.runtime.arrays import Array, Indices, Times
from graphvigil.runtime.dates import CLOCK, COMPACT, WEEKS, DateError, WallTime, Weeks, seconds_of
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.checks import fault_of_time
from graphvigil.stream.events.times import DAY, WEEK, in_zone

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": DAY, "w": WEEK}
_PER_SECOND = 1, 1e3, 1e6, 1e9
_QUARTER = 900
"""The seconds in a quarter of an hour, within which no zone changes its offset."""
_STEPS = 5
"""A time column needs this many distinct small whole numbers to be taken for step numbers."""
_TIME_NAME = re.compile(
    r"(.*_)?(timestamp|date|step)|timestep|(week|month|day|period)(_n[our]\w*)?"
)


class TimeColumn(NamedTuple):
    """The time of each row of a table, in Unix seconds, and where it was read from."""

    seconds: Array
    columns: list[Column]
    """The columns that the times were read from. With none, every time is NaN."""
    doubt: str = ""
    """If the numbers may be steps and not Unix seconds, what to do. Otherwise empty."""


def time_columns(table: Table) -> dict[str, Column]:
    """Find the columns that give a table's times, by role, preferring any that the user named."""
    calendar = {
        role: c for role in ("year", "week", "month", "day") if (c := table.get(role)) is not None
    }
    is_node_data = table.of_graph and not table.has(*EDGES)
    if is_node_data or (table.options.columns.get("time") == "none" and not table.has("time")):
        return {}
    chosen = any(map(table.header.is_chosen, calendar)) and not table.header.is_chosen("time")
    if table.has("time") and not chosen:
        return _time_and_date(table)
    for column in calendar.values():  # A `week` may well hold the date on which it starts.
        first = column.at(0) if len(table) else ""
        if dates.is_date(first) or re.fullmatch(r"(19|20)\d\d\W?\d\d", first):
            return {"time": column}
    for roles in ("year", "week"), ("year", "month", "day"), ("year", "month"), ("year",):
        if calendar.keys() >= set(roles):
            return {role: calendar[role] for role in roles}
    return {}


def is_dated(table: Table) -> bool:
    """Whether a table has times finer than a `year`, which could also be an attribute."""
    return bool(time_columns(table).keys() - {"year"})


def _time_and_date(table: Table) -> dict[str, Column]:
    """Return the `time` column, or a `date` and a `clock` if `time` is only the time of day."""
    time, date = table["time"], table.get("date")
    if date is not None and date is not time and len(table):
        if re.fullmatch(CLOCK, first := time.at(0)):
            return {"time": date, "clock": time}
        if re.fullmatch(r"\d{1,6}", first) and not table.header.is_chosen("time"):
            raise table.error(
                f"beside a date, the time {first!r} could be an hour or Unix seconds; "
                "write it like 14:30, or choose as in --column time=date",
                0,
            )
    return {"time": time}


def read_times(table: Table) -> TimeColumn:
    """Read each row's time. One without an offset is in the configured zone, or else in UTC."""
    columns, doubt = time_columns(table), ""
    if not (columns and len(table)):
        return TimeColumn(np.full(len(table), np.nan), list(columns.values()))
    if "year" in columns:
        seconds, on_wall = _of_calendar(table, columns), np.ones(len(table), bool)
    elif pattern := _format_of(table, columns["time"]):
        read = partial(dates.read_by_format, pattern=pattern)
        seconds, on_wall = _spelled(table, columns["time"], columns.get("clock"), read)
    elif "clock" in columns:
        seconds, on_wall = _spelled(table, columns["time"], columns["clock"])
    elif (numbers := _numbers(table, columns["time"])) is not None:
        unit = table.options.time_unit
        seconds, on_wall = numbers * _SECONDS[unit or "s"], np.zeros(len(table), bool)
        doubt = "" if unit else _doubt(table, columns["time"].name, numbers)
    else:
        seconds, on_wall = _moments(table, columns["time"])
    _refuse_far_times(table, seconds)
    if doubt:
        table.warn(f"its times are read as Unix seconds, but look like {doubt}.")
    if (zone := table.options.timezone) and on_wall.any():
        quarters, places = np.unique(seconds[on_wall] // _QUARTER * _QUARTER, return_inverse=True)
        seconds[on_wall] += np.array([in_zone(WallTime(q), zone) - q for q in quarters])[places]
    return TimeColumn(seconds, list(columns.values()), doubt)


def _format_of(table: Table, column: Column) -> str | None:
    """Return the `date_format` pattern with which to read a time column. Return None if there is
    none, or if the column is plainly in ISO 8601 or Unix seconds instead, as the option may be
    meant for another table."""
    if not (pattern := table.options.date_format) or column.is_moment:
        return None
    with suppress(DateError):
        dates.read_by_format(column.at(0), pattern)
        return pattern
    return None if re.fullmatch(rf"\d{{4}}-\d\d.*|{PLAIN}", column.at(0)) else pattern


def times_in(table: Table, column: Column, rows: Indices) -> Array:
    """Read some rows of any column as times, by the rules that hold for the table's `time`."""
    alone = replace(table, columns=[column]).with_roles(time=column.name)
    return read_times(alone.take(rows)).seconds


def time_like(time: object, table: Table) -> float:
    """Read the value of an option such as `--time` in the same way as the table's own times."""
    text, options = as_text(time), table.options
    role = "year" if [*time_columns(table)] == ["year"] and len(text) == 4 else "time"
    week = table.get("week")
    weeks = options.weeks or ("mmwr" if week and "mmwr" in week.name.lower() else None)
    options = options.model_copy(update={"columns": {}, "weeks": weeks})
    column = column_of(role, [text])
    try:
        return float(read_times(Table("", [column], np.zeros(1, int), options)).seconds[0])
    except InputError as error:
        raise InputError(f"--time: {str(error).partition(': ')[2]}") from None


def refuse_a_time_passed_over(table: Table, unread: Iterable[Column]) -> None:
    """Refuse a table with no time column if one of its `unread` columns looks like times. Its rows
    would otherwise all happen at once."""
    named = table.options.columns.get("time")
    if named and named != "none" and len(table.columns) > 2:
        table.warn(f"it has no column `{named}`, so its rows have no time.")
    for column in unread if len(table) and not named else ():
        if looks_like_times(column):
            year = ", or name its year with --column year=NAME" * (column is table.get("week"))
            raise table.error(
                f"it has no `time`, but `{column.name}` looks like one. Give "
                f"{option('column', f'time={column.name}')}{year}, or --column time=none if its "
                "rows have no time"
            )


def looks_like_times(column: Column) -> bool:
    """Whether a column starts with dates or recent Unix times, or is whole numbers named so."""
    top = column.head(1000)
    top = top.take(np.flatnonzero(~top.empty))
    if not len(top) or top.is_moment:
        return bool(len(top))
    if _TIME_NAME.fullmatch(key_of(column.name)) and top.matches(r"\d+").all():
        return True
    numbers = top.numbers()
    recent = (((n := numbers / per) > 8e8) & (n < wall_clock() + DAY) for per in _PER_SECOND)
    return any(mask.all() for mask in recent) or all(map(dates.is_date, top.coded.names[:5]))


def _numbers(table: Table, column: Column) -> Array | None:
    """Return a time column as numbers, or None if any cell is none, or all are dates like
    20200302."""
    first = column.at(0)
    if column.is_moment or not re.fullmatch(f"|{PLAIN}|{DECIMAL_COMMA}", first):
        return None
    if re.fullmatch(COMPACT, first) and column.matches(COMPACT).all():
        return None
    if table.options.weeks and column.matches(r"(19|20)\d\d[0-5]\d").all():
        return None
    numbers = table.read_numbers(column)
    gaps = np.isnan(numbers)
    if gaps.any() and not (table.of_graph and column.empty[gaps].all()):
        return None
    return numbers


def _doubt(table: Table, name: str, numbers: Array) -> str:
    """Check numeric times that would be read as Unix seconds. Raise `InputError` if they look like
    years, weeks or spreadsheet days. Return a warning's text if they look like step numbers, or
    else an empty one."""
    low, high = numbers.min(), numbers.max()
    whole, seconds = (numbers % 1 == 0).all(), "or give --time-unit s if they are seconds"
    months = f"give --date-format %Y%m for months, {WEEKS}"
    for fits, look in (
        (whole and 1900 <= low <= high < 2100, f"years; give {option('column', f'year={name}')}"),
        (whole and 190_000 < low <= high < 210_000, f"years and weeks or months; {months}"),
        (30_000 <= low <= high < 60_000, "a spreadsheet's days; write dates like 2020-03-02"),
    ):
        if fits:
            raise table.error(f"its times look like {look}, {seconds}")
    remedy = f"say how long a step is, as in --time-unit d, {seconds}"
    return f"step numbers, {low:g} to {high:g}; {remedy}" * are_steps(numbers)


def are_steps(times: Times) -> bool:
    """Whether times look like the numbers of steps, 1, 2, 3 and so on, and not like seconds."""
    is_small = times.max() < 10_000 and (times % 1 == 0).all()
    return bool(is_small and len(np.unique(times)) >= max(_STEPS, np.ptp(times) / 2))


def _moments(table: Table, column: Column) -> tuple[Array, Array]:
    """Read a column of dates. Return Unix seconds, and whether each was written without an
    offset."""
    for zone in (None, "UTC") if column.is_text else ():
        with suppress(pa.ArrowInvalid):
            column.cells.slice(0, 100).cast(kind := pa.timestamp("us", zone))
            column = Column(column.name, column.cells.cast(kind))
            break
    if column.is_moment and (table.of_graph or not column.cells.null_count):
        return column.numbers(), np.full(len(table), column.cells.type.tz is None)
    codes, distinct = column.encoded
    days = distinct.replaced(rf"[ T:]{CLOCK}$", "")
    clocks = distinct.replaced(rf"^.*?(?:[ T:]({CLOCK}))?$", r"\1")
    return _spelled(table, days.take(codes), clocks.take(codes))


def _spelled(
    table: Table, days: Column, clocks: Column | None, read: Callable[[str], float] | None = None
) -> tuple[Array, Array]:
    """Parse a column of dates and an optional one of times of day. Return each row's Unix seconds,
    and whether it lacks a zone. Dates are parsed by `read`, or else in the format that the whole
    column shows."""

    def read_all(texts: list[str]) -> Iterable[float]:
        return map(read, texts) if read else dates.read_dates(texts, table.options.weeks).values()

    starts = _each(table, days, read_all)
    if clocks is None:
        return starts
    offsets = _each(table, clocks, lambda texts: map(dates.read_clock, texts))
    return starts[0] + offsets[0], starts[1] & offsets[1]


def _each(
    table: Table, column: Column, read: Callable[[list[str]], Iterable[float]]
) -> tuple[Array, Array]:
    """Apply `read` to a column's distinct texts. Return each row's seconds, and if it lacks a
    zone."""
    codes, texts = column.coded
    try:
        times = list(read(texts))
    except DateError as error:
        raise table.error(error, int(np.argmax(codes == texts.index(error.text)))) from None
    return np.array(times)[codes], np.array([type(time) is WallTime for time in times])[codes]


def _of_calendar(table: Table, columns: dict[str, Column]) -> Array:
    """Return each row's time from columns such as `year` and `week`: the start of that span."""
    weeks = table.options.weeks
    if "week" in columns and not weeks:
        weeks = "mmwr" if "mmwr" in columns["week"].name.lower() else None
        if not weeks:
            table.warn("its weeks are read as ISO weeks; give --weeks iso or --weeks mmwr to say.")
    keys = grouped(*(column.coded.codes for column in columns.values()))
    _, rows, places = np.unique(keys, return_index=True, return_inverse=True)
    starts = np.empty(len(rows))
    for at in np.argsort(rows):
        parts = {role: column.coded.at(rows[at]) for role, column in columns.items()}
        try:
            starts[at] = _start(parts, weeks)
        except DateError as error:
            raise table.error(error, rows[at]) from None
        except (ValueError, OverflowError):
            said = ", ".join(f"the {role} {text[:20]!r}" for role, text in parts.items())
            remedy = "; --column time=none reads the edges without times" * table.has(*EDGES)
            raise table.error(f"cannot read {said} as a time{remedy}", rows[at]) from None
    return np.asarray(starts[places])


def _start(parts: dict[str, str], weeks: Weeks | None) -> float:
    year, month, day = (parts.get(role, "1") for role in ("year", "month", "day"))
    if month[:1].isalpha():
        month = str(datetime.strptime(month[:3], "%b").month)
    if "week" in parts:
        week = _whole(re.sub(r"(?i)^w(eek)? ?", "", parts["week"]))
        return dates.week_start(parts["week"], _whole(year), week, weeks)
    return seconds_of(datetime(_whole(year), _whole(month), _whole(day)))


def _whole(text: str) -> int:
    if not (number := float(text)).is_integer():
        raise ValueError(text)
    return int(number)


def _refuse_far_times(table: Table, seconds: Array) -> None:
    for row in () if np.isnan(seconds).all() else (np.nanargmax(seconds), np.nanargmin(seconds)):
        if error := fault_of_time(seconds[row], wall_clock()):
            unit = {4: "ms", 5: "us", 6: "ns"}.get(round(len(f"{seconds[row]:.0f}") / 3))
            remedy = f" Then give --time-unit {unit}" * bool(unit and "milli" in error)
            raise table.error(f"{error}{remedy}", int(row))
