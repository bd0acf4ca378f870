"""Reads a record of Debezium's, in any of its forms, as the change of one row."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any, Literal

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.decoding import MAX_EVENT_BYTES, MAX_NESTING, parsed
from graphvigil.stream.sources.decoding.debezium.columns import ColumnType, typed, types_in
from graphvigil.stream.sources.decoding.mappings import Outcome, Row, field, real

ColumnTypes = dict[str, list[ColumnType]]
"""The result of `types_in` for a record's schema, or nothing if no value needs converting."""
_OF_THE_LOG = ("lsn", "pos", "scn", "change_lsn")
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
    """The key under which the row is stored, or nothing if it has no `key`."""
    made: list[Outcome] | None = None
    """The events that the row stands for after the change."""
    long_values: Row | None = None
    """The values in `after` that a later update may leave out as unchanged, by column."""

    @property
    def logged(self) -> bool:
        """Whether the change has a position in the database's log, by which a repeat can be
        recognised."""
        return self.op != "r" and any(field(self.source, key) for key in _OF_THE_LOG)


def keys_of(raws: Sequence[bytes | None]) -> list[Row | None]:
    """Return the columns of each record's key, or None if it has none, as in a table without a
    primary key."""
    keys: list[Row | None] = []
    for raw, key, types in zip(raws, *_parsed(raws), strict=True):
        if type(key) is dict:
            keys.append(typed(key, types[""]) if types else key)
        elif raw and type(key) is EventError:  # another converter's: it still tells rows apart
            keys.append({"": raw.hex()})
        else:
            keys.append(None if key is None else {"": key})
    return keys


def changes_of(
    raws: Sequence[bytes | None], times: Collection[str]
) -> list[Change | EventError | None]:
    """Parse each record's value into a change, an error, or None if it is about no row. `times`
    names the columns from which events take their time."""
    changes: list[Change | EventError | None] = []
    for value, types in zip(*_parsed(raws), strict=True):
        try:
            changes.append(value if type(value) is EventError else _change(value, types, times))
        except EventError as error:
            changes.append(error.with_traceback(None))
    return changes


def _change(value: Any, types: ColumnTypes, times: Collection[str]) -> Change | None:
    if value is None:
        return Change("tombstone")
    if type(value) is not dict:
        raise EventError("the record is not a JSON object")
    if not value:
        raise EventError("the change has no row")
    has_schema = bool(types) and types is not _NO_TYPES
    if not ("op" in value and type(source := value.get("source")) is dict):
        if _is_no_row(value):
            return None
        return _flattened(typed(value, types[""], times) if types else value, has_schema)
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
    before = before if type(before) is dict else None
    after = after if type(after) is dict and op != "d" else None
    if types:
        typed(before or {}, types["before"], times)
        typed(after or {}, types["after"], times)
    if not after and op not in ("d", "t"):
        raise EventError("the change has no row")
    table = _table_name(source.get("db"), source.get("schema"), source.get("table"))
    time, place = real(source.get("ts_ms")) / 1000, None if op == "r" else _log_place(source)
    return Change(op, table, time, before, after, source, has_schema, place)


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


def _parsed(raws: Sequence[bytes | None]) -> tuple[list[Any], list[ColumnTypes]]:
    """Parse records into their values, and the types that their schemas declare. An empty record
    gives None, and one that cannot be read its `EventError`."""
    texts = [raw or b"null" for raw in raws]
    if b'"payload"' not in (joined := b"".join(texts)) and _are_small(texts, joined):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            may_have_decimals = b"scale" in joined or b"\\u00" in joined
            return list(map(_json, texts)), [_NO_TYPES if may_have_decimals else {}] * len(texts)
    values, types = [], []
    for text in texts:
        try:
            value, own = parsed(text, _unwrapped)
        except EventError as error:
            value, own = error.with_traceback(None), _NO_TYPES
        values.append(value)
        types.append(own)
    return values, types


def _are_small(texts: list[bytes], joined: bytes) -> bool:
    """Whether no record is too long, or has enough brackets to be nested too deeply."""
    if (longest := max(map(len, texts), default=0)) <= MAX_NESTING:
        return True
    counts = (map(bytes.count, texts, repeat(mark)) for mark in b"{[" if mark in joined)
    return longest <= MAX_EVENT_BYTES and sum(map(max, counts)) <= MAX_NESTING


def _unwrapped(raw: bytes) -> tuple[Any, ColumnTypes]:
    """Parse a record into its value and the types that its schema, if it has one, declares."""
    if raw.find(b'"payload"') >= 0:
        try:
            record = _with_schema(raw)
            return record.payload, _types_in(bytes(record.schema))
        except msgspec.ValidationError:  # a row with a column of that name
            pass
    return _json(raw), _NO_TYPES


@lru_cache(256)
def _types_in(text: bytes) -> ColumnTypes:
    return _NO_TYPES if (schema := _json(text)) is None else types_in(schema)
