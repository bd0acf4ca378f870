"""The settings that say how to read a table's columns, rows and times."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from graphvigil.runtime.dates import Weeks, checked_format
from graphvigil.stream.settings.base import Name, Section, Zone

Role = Literal[
    "id", "label", "name", "population",
    "source", "target", "type", "key", "op", "amount",
    "node", "count", "value", "total", "p", "baseline", "denominator", "controls", "stream",
    "time", "reported", "year", "month", "week", "day",
]  # fmt: skip
"""What a table's column can stand for."""
TimeUnit = Literal["ns", "us", "ms", "s", "m", "h", "d", "w"]


class RowFilter(NamedTuple):
    """One `--where` condition on a table's rows: `COLUMN=VALUE` or `COLUMN!=VALUE`."""

    column: str
    value: str
    equal: bool

    def __str__(self) -> str:
        return f"{self.column}{'=' if self.equal else '!='}{self.value}"


def _condition(text: object) -> RowFilter:
    if isinstance(text, RowFilter):
        return text
    if not (isinstance(text, str) and (found := re.fullmatch(r"(?s)(.+?)(!?=)(.*)", text))):
        raise ValueError("write a condition as COLUMN=VALUE or COLUMN!=VALUE")
    return RowFilter(found[1].strip(), found[3].strip(), found[2] == "=")


def _codes(given: object) -> list[str]:
    return list(map(str, given if isinstance(given, list | tuple) else [given]))


_OneOrMore = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)


class TableSettings(Section):
    """The facts about a table that its file does not give, such as its columns' roles and its time
    zone. Command-line options and Python arguments have the same names."""

    timezone: Zone | None = None
    columns: dict[Role, Name] = Field(default={})
    where: Annotated[
        list[Annotated[RowFilter, PlainValidator(_condition), PlainSerializer(str)]], _OneOrMore
    ] = Field(default=[])
    strata: Annotated[list[Name], _OneOrMore] = Field(default=[])
    cumulative: bool | None = None
    weeks: Weeks | None = None
    time_unit: TimeUnit | None = None
    date_format: Annotated[Name, AfterValidator(checked_format)] | None = None
    decimal: Literal[".", ","] | None = None
    missing: Annotated[list[Name], BeforeValidator(_codes)] = Field(default=[])
