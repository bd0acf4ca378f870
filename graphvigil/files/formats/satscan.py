"""SaTScan's case, population and coordinate files, whose columns are known by their places."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from graphvigil.files.formats.column import MISSING
from graphvigil.files.formats.delimited import TableStart, Text
from graphvigil.files.formats.header import ChosenNames, Header, Layouts
from graphvigil.files.formats.numerals import PLAIN
from graphvigil.files.formats.text import read_utf8

log = logging.getLogger(__name__)

_SHORT_YEAR = re.compile(r"(?m)^([ \t]*[^\s,]+[ \t,]+)(\d\d)(?=[ \t,/])")
_MONTH = re.compile(r"(?<=[ \t,])(\d{4}/\d\d?)(?![\d/])")
_NEEDLESS_QUOTES = re.compile(r'(?<![^\s,])"([^\s,"]+)"(?![^\s,])')
_FIELD = re.compile(r'"[^"]*"|[^\s,]+')
_PLAIN = re.compile(PLAIN)
_NUMBER = re.compile(r"[-+]?[\d.][-+\d./eE]*")


@dataclass
class _Headless(Text):
    """Delimited text without a header, whose columns are given these `names`."""

    names: tuple[str, ...] = ()

    def start(self, layouts: Layouts, own: ChosenNames) -> TableStart | None:
        names = list(self.names)
        if names[1:2] == ["count"] and own.get("time") == "none":
            names[2:] = (f"stratum{n}" for n in range(1, len(names) - 1))
        header, gaps = Header(names, own), _FIELD.sub("", "".join(self.top[:1]))
        return TableStart(header, "," if "," in gaps else " ", 0) if header.fits(layouts) else None


def cases(path: Path) -> dict[str, Text]:
    """Read a SaTScan `.cas` or `.ctl` file, whose columns are a place, its cases or controls,
    perhaps a time, and strata."""
    text = _with_days(_read(path))
    given = (row[2] for row in _rows(text[:1000]) if len(row) > 2 and not _is_missing(row[2]))
    is_timed = all(map(_NUMBER.fullmatch, islice(given, 1)))
    return _sheet(text, "node", "count", *[_time_name(text, 2)] * is_timed)


def is_cas(name: str) -> bool:
    """Whether a file name is that of a SaTScan case or control file, `.cas` or `.ctl`. A scan
    without time adds up such a file's rows of all times."""
    return name.lower().removesuffix(".gz").endswith((".cas", ".ctl"))


def population(path: Path) -> dict[str, Text]:
    """Read a SaTScan `.pop` file: a place, a time, its people, and strata. The year 50 is 1950."""
    text = _read(path)
    text = _SHORT_YEAR.sub(lambda m: f"{m[1]}{19 if m[2] >= '50' else 20}{m[2]}", text)
    text = _with_days(text)
    return _sheet(text, "node", _time_name(text, 1), "population")


def coordinates(path: Path) -> dict[str, Text]:
    """Read a SaTScan `.geo` file: a place, and latitude and longitude, or else x and y."""
    text = _read(path)
    rows = [row for row in _rows(text) if len(row) > 2 and all(map(_PLAIN.fullmatch, row[1:3]))]
    if all(abs(float(row[1])) <= 90 and abs(float(row[2])) <= 180 for row in rows):
        log.info("%s: its coordinates are read as latitude and longitude.", path)
        return _sheet(text, "id", "lat", "lon", more="z")
    return _sheet(text, "id", "x", "y", more="z")


def _read(path: Path) -> str:
    text = "\n".join([*read_utf8(path).decode().splitlines(), ""])
    return _NEEDLESS_QUOTES.sub(r"\1", text) if '"' in text else text


def _is_missing(cell: str) -> bool:
    return bool(re.fullmatch(MISSING, cell))


def _with_days(text: str) -> str:
    """Write each month, such as 2020/3, as its first day."""
    return _MONTH.sub(r"\1/1", text) if "/" in text else text


def _sheet(text: str, *names: str, more: str = "stratum") -> dict[str, Text]:
    """Return a SaTScan file's text with `names` for its columns, unless it has a header of its
    own."""
    first = next(_rows(text[:10_000]), [])
    if not any(_NUMBER.fullmatch(cell) or _is_missing(cell) for cell in first[1:3]):
        return {"": Text(text.encode())}
    further = (f"{more}{n}" for n in range(1, len(first) - len(names) + 1))
    return {"": _Headless(text.encode(), names=(*names[: len(first)], *further))}


def _time_name(text: str, at: int) -> str:
    times = {row[at] for row in [*_rows(text[:10_000])][:-1] or _rows(text) if len(row) > at}
    return (
        "year" if all(re.fullmatch(r"(1[7-9]|20)\d\d(\.0+)?", time) for time in times) else "time"
    )


def _rows(text: str) -> Iterator[list[str]]:
    return filter(None, map(_FIELD.findall, text.splitlines()))
