"""The forms in which Debezium gives the values of some types of column."""

import base64
import binascii
import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from graphvigil.stream.sources.decoding.mappings import Row, field, local_time

LOCAL_TIMES = {
    "io.debezium.time.Date": "d",
    "io.debezium.time.Timestamp": "ms",
    "io.debezium.time.MicroTimestamp": "us",
    "io.debezium.time.NanoTimestamp": "ns",
    "org.apache.kafka.connect.data.Date": "d",
    "org.apache.kafka.connect.data.Timestamp": "ms",
}
"""The unit of each of Debezium's types of date or time that has no zone, by the type's name."""
DECIMAL_ADVICE = (
    "which looks like a NUMERIC without its scale; set the connector's `decimal.handling.mode` to "
    "`double`, or its converter's `schemas.enable` to `true`"
)
ID_ADVICE = DECIMAL_ADVICE.replace("`double`", "`string`")
"""For a column that names something, where a `double` would round long numbers."""
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
UNAVAILABLE = "__debezium_unavailable_value"
_PLACEHOLDERS = (UNAVAILABLE, base64.b64encode(UNAVAILABLE.encode()).decode(), [UNAVAILABLE])
_BLANKS = (None, 0, "", "AA==", "1970-01-01")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,2}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")


class ColumnType(NamedTuple):
    """A column that a Kafka Connect schema declares a decimal, or a date or time without a zone."""

    column: str
    scale: Any
    time_unit: str | None


def types_in(schema: Any) -> dict[str, list[ColumnType]]:
    """List the columns that need converting, by row: `before`, `after`, and "" for a bare one."""
    rows = {"": schema} | {part["field"]: part for part in _fields(schema)}
    types: dict[str, list[ColumnType]] = {name: [] for name in ("", "before", "after")}
    for name, own in types.items():
        for part in _fields(rows.get(name)):
            if (kind := str(part.get("name"))) == _DECIMAL or kind in LOCAL_TIMES:
                scale = field(part, "parameters.scale")
                own.append(ColumnType(part["field"], scale, LOCAL_TIMES.get(kind)))
    return types


def _fields(schema: Any) -> list[Row]:
    parts = field(schema, "fields")
    return [p for p in parts if isinstance(field(p, "field"), str)] if type(parts) is list else []


def typed(row: Row, types: Iterable[ColumnType], times: Collection[str] = ()) -> Row:
    """Convert a row's decimals to numbers, and the columns in `times` to ISO 8601, in place."""
    for column, scale, unit in types:
        if isinstance(value := row.get(column), str) and not unit:
            row[column] = _decimal(value, scale, value)
        elif unit and column in times and isinstance(value, int):
            row[column] = local_time(value, unit)
    for column, value in row.items():
        if type(value) is dict and value.keys() == {"scale", "value"}:  # of no fixed scale
            row[column] = _decimal(value["value"], value["scale"], value)
    return row


def is_unavailable(value: object) -> bool:
    """Whether a value is Debezium's placeholder for a long value that an update has left
    unchanged."""
    return value in _PLACEHOLDERS


def is_blank(value: object) -> bool:
    """Whether a value is the filler, such as 0 or "", that an old row has in a column that the
    database did not log."""
    return value in _BLANKS or (isinstance(value, str) and value.startswith("1970-01-01T00:00:00"))


def may_be_decimal(value: object, *, unpadded: bool) -> bool:
    """Whether a value is base64 of up to 9 bytes, as a NUMERIC without its schema is. Text without
    `=` could be any short word, so it counts only if `unpadded` is set."""
    if not (isinstance(value, str) and _BASE64.fullmatch(value)) or value.isdigit():
        return False
    try:
        exact = base64.b64encode(base64.b64decode(value)).decode() == value
    except binascii.Error:
        return False
    return exact and (unpadded or value.endswith("="))


def _decimal(digits: Any, scale: Any, otherwise: object) -> object:
    """Decode a NUMERIC, or return `otherwise`. `digits` is base64 of the number times 10^scale, in
    big-endian two's complement."""
    try:
        whole = int.from_bytes(base64.b64decode(digits, validate=True), signed=True)
        scale = int(scale)
        if abs(scale) > 1000 or whole.bit_length() > 4000:
            return otherwise
        return whole * 10**-scale if scale <= 0 else whole / 10**scale
    except (TypeError, ValueError, OverflowError):
        return otherwise
