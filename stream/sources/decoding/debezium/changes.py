"""Reads a record of Debezium's, in any of its forms, as the change of one row."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Literal

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.decoding import parsed
from graphvigil.stream.sources.decoding.debezium.columns import ColumnType, typed, types_in
from graphvigil.stream.sources.decoding.mappings import Outcome, Row, field, real

_OF_THE_LOG = ("lsn", "pos", "scn", "change_lsn")
_OF_THE_TABLE = ("db", "schema", "table")
_NO_TYPES = types_in(None)


class _WithSchema(msgspec.Struct, forbid_unknown_fields=True):
    """A value as Kafka Connect writes it with `schemas.enable`. The schema is left unparsed, as it
    is most of each record and seldom changes."""

    payload: Any
    schema: msgspec.Raw = msgspec.Raw(b"null")


_json, _with_schema = msgspec.json.Decoder().decode, msgspec.json.Decoder(_WithSchema).decode


class Change(msgspec.Struct, gc=False):
    """One change of one database row, as a record of Debezium's reports it."""

    op: Literal["c", "r", "u", "d", "t", "tombstone"]
    """The row was created, read by a snapshot, updated or deleted, or its table was truncated. A
    flattened row that does not say counts as read."""
    table: str | None = None
    """The table's name, after its database and schema where those are known, with dots between."""
    time: float | None = None
    before: Row | None = None
    after: Row | None = None
    source: Row | None = None
    """The record's `source` block, with its place in the database's log. A flattened record has
    none."""
    has_schema: bool = False
    """Whether the types of the columns came with the record."""
    log_place: list[Any] | None = None
    """The change's position in the log of PostgreSQL or MySQL, which rises with each change of a
    row. None for a snapshot or another database."""
    key: Row | None = None
    """The columns that tell the row from others. This and what follows, the decoder fills in."""
    identity: bytes = b""
    """The digest under which the row is stored, or nothing if it has no `key`."""
    made: list[Outcome] | None = None
    """The events that the row stands for after the change."""
    long_values: Row | None = None
    """The values in `after` that a later update may leave out as unchanged, by column."""

    @property
    def logged(self) -> bool:
        """Whether the change has a position in the database's log, by which a repeat can be
        recognised."""
        return self.op != "r" and any(field(self.source, key) for key in _OF_THE_LOG)


def key_of(raw: bytes | None) -> Row | None:
    """Return the columns of a record's key, or None if it has none, as in a table without a primary
    key."""
    if not raw:
        return None
    try:
        key, types = parsed(raw, _unwrapped)
    except EventError:  # another converter's: it still tells one row from another
        return {"": raw.hex()}
    return typed(key, types[""]) if type(key) is dict else None if key is None else {"": key}


def change_of(raw: bytes | None, times: Collection[str]) -> Change | None:
    """Parse a record's value into a change, or None if it is about no row. `times` names the
    columns from which events take their time."""
    value, types = parsed(raw, _unwrapped) if raw else (None, _NO_TYPES)
    if value is None:
        return Change("tombstone")
    if type(value) is not dict:
        raise EventError("the record is not a JSON object")
    if not ("op" in value and type(source := value.get("source")) is dict):
        if _is_no_row(value):
            return None
        return _flattened(typed(value, types[""], times), types is not _NO_TYPES)
    if (op := value["op"]) == "m":
        return None
    if op not in ("c", "r", "u", "d", "t"):
        raise EventError("it is not a Debezium change event")
    if source.get("connector") == "mongodb":
        raise EventError(
            "MongoDB's documents come as text, which is not read; add the transformation "
            "`ExtractNewDocumentState` to the connector"
        )
    before, after = value.get("before"), value.get("after")
    before = typed(before, types["before"], times) if type(before) is dict else None
    after = typed(after, types["after"], times) if type(after) is dict and op != "d" else None
    if after is None and op not in ("d", "t"):
        raise EventError("the change has no row")
    table = _table_name(*map(source.get, _OF_THE_TABLE))
    time, place = real(source.get("ts_ms")) / 1000, None if op == "r" else _log_place(source)
    return Change(op, table, time, before, after, source, types is not _NO_TYPES, place)


def _table_name(db: object, schema: object, table: object) -> str | None:
    table = table and (f"{schema}.{table}" if schema else table)
    return (f"{db}.{table}" if db else str(table)) if table else None


def _log_place(source: Row) -> list[Any] | None:
    if isinstance(lsn := source.get("lsn"), int):
        return ["", lsn, 0]
    place = [source.get("file"), source.get("pos"), source.get("row")]
    return place if list(map(type, place)) == [str, int, int] else None


def _is_no_row(value: Row) -> bool:
    """Whether a record is a heartbeat, the start or end of a transaction, or a change of schema."""
    bound = value.get("status") in ("BEGIN", "END") and "event_count" in value
    return value.keys() == {"ts_ms"} or bound or value.keys() >= {"source", "ddl"}


def is_called(table: str | None, name: str) -> bool:
    """Whether `name` is a table's, with or without its schema and its database before it."""
    return f".{table}".endswith(f".{name}")


def _flattened(row: Row, has_schema: bool) -> Change:
    """Read a record that `ExtractNewRecordState` has reduced to the bare row and some `__`
    fields."""
    op, table = row.get("__op"), row.get("__table", row.get("__source_table"))
    stamp = row.get("__source_ts_ms", row.get("__ts_ms"))
    table, time = table and str(table), None if stamp is None else real(stamp) / 1000
    if op == "d" or row.get("__deleted") in ("true", True):
        before = {column: value for column, value in row.items() if not column.startswith("__")}
        return Change("d", table, time, before, has_schema=has_schema)
    return Change(op if op in ("c", "u") else "r", table, time, None, row, has_schema=has_schema)


def _unwrapped(raw: bytes) -> tuple[Any, dict[str, list[ColumnType]]]:
    """Parse a record into its value and the types that its schema, if it has one, declares."""
    if raw.find(b'"payload"') >= 0:
        try:
            record = _with_schema(raw)
            return record.payload, _types_in(bytes(record.schema))
        except msgspec.ValidationError:  # a row with a column of that name
            pass
    return _json(raw), _NO_TYPES


@lru_cache(256)
def _types_in(text: bytes) -> dict[str, list[ColumnType]]:
    return _NO_TYPES if (schema := _json(text)) is None else types_in(schema)
