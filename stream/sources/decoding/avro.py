"""Turns Avro records into JSON, each by the schema that it was written with."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.decoding import MAX_EVENT_BYTES
from graphvigil.stream.sources.decoding.debezium.columns import LOCAL_TIMES
from graphvigil.stream.sources.decoding.mappings import local_time

TYPE_FIELD = "@type"
"""The field that is added to a record of a top-level union, with the full name of its type."""
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# The logical types of Avro 1.12, which fastavro lacks, and those of Debezium.
LOGICAL_READERS["long-timestamp-nanos"] = lambda n, *_: _EPOCH + timedelta(microseconds=n // 1000)
LOGICAL_READERS["fixed-uuid"] = lambda raw, *_: UUID(bytes=raw) if len(raw) == 16 else raw
for _name, _unit in (LOCAL_TIMES | {"local-timestamp-nanos": "ns"}).items():
    for _kind in ("int", "long"):
        LOGICAL_READERS[f"{_kind}-{_name}"] = lambda n, *_, unit=_unit: local_time(n, unit)


def reader(schemas: list[str], debezium: bool) -> Callable[[bytes], bytes]:
    """Build the function that turns an Avro record into JSON. The record's schema is the last of
    `schemas`, and may refer to the others.

    Decimals become numbers, dates and times ISO 8601, and bytes base64. With `debezium`, the JSON
    has Kafka Connect's form for a value whose types are known.
    """
    try:
        *referred, own = (_usable(msgspec.json.decode(text), debezium) for text in schemas)
        named: dict[str, Any] = {}
        for schema in referred:
            fastavro.parse_schema(schema, named)
        is_union = isinstance(own, list)
        branches = {n: _parsed(one, named) for n, one in enumerate(own if is_union else [own])}
    except Exception as error:  # the library has no common kind for these
        raise EventError(f"{type(error).__name__}: {error!s:.200}") from None
    read: Any = fastavro.schemaless_reader

    def as_json(raw: bytes) -> bytes:
        if len(raw) > MAX_EVENT_BYTES:
            raise EventError(f"the event is larger than {MAX_EVENT_BYTES:,} bytes")
        source = BytesIO(raw)
        try:
            name, schema = branches[read(source, "long", None) if is_union else 0]
            value = read(source, schema, None)["value"]
            if is_union and isinstance(value, dict):
                value[TYPE_FIELD] = name
            text = _encode({"schema": {}, "payload": value} if debezium else value)
        except Exception as error:
            raise EventError(f"it is not Avro of its schema ({type(error).__name__})") from None
        if source.tell() < len(raw):
            raise EventError("it is not Avro of its schema (bytes are left over)")
        return text

    return as_json


def _parsed(schema: Any, named: dict[str, Any]) -> tuple[str, Any]:
    """Return a schema's full name, and the schema parsed as the one field of a record.

    That changes no byte of the encoding, and only for a record does fastavro keep the `named`
    types that the schema refers to.
    """
    record = {"type": "record", "name": "_", "fields": [{"name": "value", "type": schema}]}
    parsed: Any = fastavro.parse_schema(record, named)
    own = parsed["fields"][0]["type"]
    return str(own.get("name", own["type"]) if isinstance(own, dict) else own), parsed


def _usable(schema: Any, debezium: bool) -> Any:
    """Return a schema without its invalid decimals, which a reader must take as their underlying
    type. With `debezium`, the dates and times named in `connect.name` become logical types."""
    if isinstance(schema, list):
        return [_usable(branch, debezium) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    parts = schema.keys() & {"type", "fields", "items", "values"}
    schema = schema | {part: _usable(schema[part], debezium) for part in parts}
    if debezium and schema.get("connect.name") in LOCAL_TIMES:
        schema["logicalType"] = schema["connect.name"]
    if schema.get("logicalType") == "decimal" and not _is_valid_decimal(schema):
        del schema["logicalType"]
    return schema


def _is_valid_decimal(schema: dict[str, Any]) -> bool:
    if schema.get("type") not in ("bytes", "fixed") or not schema.get("precision"):
        return False
    try:
        fastavro.parse_schema(schema)
    except SchemaParseException:
        return False
    return True
