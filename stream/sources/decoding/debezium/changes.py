"""Reads a record of Debezium's, in any of its forms, as the change of one row."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.decoding import parsed
from graphvigil.stream.sources.decoding.debezium.columns import typed
from graphvigil.stream.sources.decoding.mappings import Row, field, real

_json = msgspec.json.Decoder().decode
_OF_THE_LOG = ("lsn", "pos", "scn", "change_lsn")


@dataclass(slots=True)
class Change:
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

    @property
    def logged(self) -> bool:
        """Whether the change has a position in the database's log, by which a repeat can be
        recognised."""
        return self.op != "r" and any(field(self.source, key) for key in _OF_THE_LOG)

    @property
    def log_place(self) -> list[Any] | None:
        """The change's position in the log of PostgreSQL or MySQL, which rises with each change of
        a row. None for a snapshot or another database."""
        if self.op == "r" or not self.source:
            return None
        if isinstance(lsn := self.source.get("lsn"), int):
            return ["", lsn, 0]
        place = [self.source.get(key) for key in ("file", "pos", "row")]
        return place if list(map(type, place)) == [str, int, int] else None


def key_of(raw: bytes | None) -> Row | None:
    """Return the columns of a record's key, or None if it has none, as in a table without a primary
    key."""
    if not raw:
        return None
    try:
        key, schema = _unwrapped(parsed(raw, _json))
    except EventError:  # another converter's: it still tells one row from another
        return {"": raw.hex()}
    return typed(key, schema) if isinstance(key, dict) else None if key is None else {"": key}


def change_of(raw: bytes | None, times: Collection[str]) -> Change | None:
    """Parse a record's value into a change, or None if it is about no row. `times` names the
    columns from which events take their time."""
    value, schema = _unwrapped(parsed(raw, _json)) if raw else (None, None)
    if value is None:
        return Change("tombstone")
    if not isinstance(value, dict):
        raise EventError("the record is not a JSON object")
    if not ("op" in value and isinstance(source := value.get("source"), dict)):
        if _is_no_row(value):
            return None
        return replace(_flattened(typed(value, schema, times)), has_schema=schema is not None)
    op = value["op"]
    if op == "m":
        return None
    if op not in ("c", "r", "u", "d", "t"):
        raise EventError("it is not a Debezium change event")
    if source.get("connector") == "mongodb":
        raise EventError(
            "MongoDB's documents come as text, which is not read; add the transformation "
            "`ExtractNewDocumentState` to the connector"
        )
    before, after = (_row(value, schema, name, times) for name in ("before", "after"))
    if op not in ("d", "t") and after is None:
        raise EventError("the change has no row")
    table = ".".join(str(source[part]) for part in ("db", "schema", "table") if source.get(part))
    time = real(source.get("ts_ms")) / 1000
    named = table if source.get("table") else None
    return Change(op, named, time, before, None if op == "d" else after, source, schema is not None)


def _is_no_row(value: Row) -> bool:
    """Whether a record is a heartbeat, the start or end of a transaction, or a change of schema."""
    bound = value.get("status") in ("BEGIN", "END") and "event_count" in value
    return value.keys() == {"ts_ms"} or bound or value.keys() >= {"source", "ddl"}


def is_called(table: str | None, name: str) -> bool:
    """Whether `name` is a table's, with or without its schema and its database before it."""
    return f".{table}".endswith(f".{name}")


def _flattened(row: Row) -> Change:
    """Read a record that `ExtractNewRecordState` has reduced to the bare row and some `__`
    fields."""
    op, table = row.get("__op"), row.get("__table", row.get("__source_table"))
    stamp = row.get("__source_ts_ms", row.get("__ts_ms"))
    table, time = table and str(table), None if stamp is None else real(stamp) / 1000
    if op == "d" or row.get("__deleted") in ("true", True):
        return Change("d", table, time, {k: v for k, v in row.items() if not k.startswith("__")})
    return Change(op if op in ("c", "u") else "r", table, time, None, row)


def _unwrapped(record: Any) -> tuple[Any, Any]:
    """Return a record's value and its Kafka Connect schema, which is None if the record is bare."""
    if isinstance(record, dict) and "payload" in record and record.keys() <= {"schema", "payload"}:
        return record["payload"], record.get("schema")
    return record, None


def _row(change: Row, schema: Any, name: str, times: Collection[str]) -> Row | None:
    if not isinstance(row := change.get(name), dict):
        return None
    parts = field(schema, "fields")
    own = (part for part in parts if field(part, "field") == name) if type(parts) is list else ()
    return typed(row, next(iter(own), None), times)
