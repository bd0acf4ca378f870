"""The forms in which Debezium gives the values of some types of column."""

import base64
import binascii
import re
from collections.abc import Collection
from typing import Any

from graphvigil.stream.sources.decoding.mappings import Row, local_time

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
_UNAVAILABLE = "__debezium_unavailable_value"
_PLACEHOLDERS = (_UNAVAILABLE, base64.b64encode(_UNAVAILABLE.encode()).decode(), [_UNAVAILABLE])
_BLANKS = (None, 0, "", "AA==", "1970-01-01")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,2}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")


def typed(row: Row, schema: Any, times: Collection[str] = ()) -> Row:
    """Convert a row's decimals to numbers, and the columns named in `times` to ISO 8601, in place.

    `schema` is Kafka Connect's for the row, if there is one.
    """
    fields = schema.get("fields") if isinstance(schema, dict) else None
    for field in fields if isinstance(fields, list) else ():
        if not isinstance(field, dict) or not isinstance(column := field.get("field"), str):
            continue
        kind, value, parameters = str(field.get("name")), row.get(column), field.get("parameters")
        if kind == _DECIMAL and isinstance(value, str) and isinstance(parameters, dict):
            row[column] = _decimal(value, parameters.get("scale"), value)
        elif kind in LOCAL_TIMES and column in times and isinstance(value, int):
            row[column] = local_time(value, LOCAL_TIMES[kind])
    for column, value in row.items():
        if isinstance(value, dict) and value.keys() == {"scale", "value"}:  # of no fixed scale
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
