"""Turns event objects into a batch, and back."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, count, repeat
from operator import attrgetter
from typing import Any
from unicodedata import normalize
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from graphvigil.runtime.arrays import Array, Indices
from graphvigil.runtime.dates import parse_time, seconds_of
from graphvigil.stream.events import batch as ops
from graphvigil.stream.events.batch import ABSENT, ATTRIBUTE, NUMBER_COLUMNS, Batch
from graphvigil.stream.events.checks import MAX_NUMBER
from graphvigil.stream.events.schema import (
    OTHER_TIMES,
    Count,
    Edge,
    Event,
    Heartbeat,
    Node,
    RemoveEdge,
    RemoveNode,
)
from graphvigil.stream.events.times import in_zone

MAX_NAME = 100
_EXACT = 2**53
_OPS: dict[type, int] = {
    Node: ops.NODE,
    Edge: ops.EDGE,
    Count: ops.COUNT,
    RemoveNode: ops.REMOVE_NODE,
    RemoveEdge: ops.REMOVE_EDGE,
    Heartbeat: ops.HEARTBEAT,
    type(None): ops.NOTHING,
}
_KINDS = {op: kind for kind, op in _OPS.items()}
_COLUMNS: dict[type, dict[str, str]] = {
    kind: {
        field: column
        for field in kind.__struct_fields__
        if (column := "node" if field in ("id", "source") else field) in (ops.ROW.names or ())
    }
    for kind in (Node, Edge, Count, RemoveNode, RemoveEdge, Heartbeat)
}
"""By kind of event, the column that each field goes into."""
_OTHER_TIMES = attrgetter(*OTHER_TIMES)

CodeBook = defaultdict[Any, int]


def batch_of(events: Sequence[Event | None], zone: ZoneInfo | None = None) -> Batch:
    """Convert events to a batch, with a row for each event and an empty row for each None.

    Times without an offset are in `zone`. An event whose fields do not fit is marked as refused.
    """
    batch = Batch.blank(len(events))
    codes: CodeBook = defaultdict(count().__next__, {None: ABSENT})
    batch["op"][:] = np.frombuffer(bytes(map(_OPS.__getitem__, map(type, events))), np.uint8)
    attrs, faults = [], dict[int, str]()
    for op in np.flatnonzero(np.bincount(batch["op"])[: ops.NOTHING]).tolist():
        rows = np.flatnonzero(batch["op"] == op)
        whole = len(rows) == len(events)
        own: Sequence[Any] = events if whole else list(map(events.__getitem__, rows.tolist()))
        for field, column in _COLUMNS[_KINDS[op]].items():
            values = list(map(attrgetter(field), own))
            values = list(map(_label, values)) if column == "label" else values
            absent = values.count(None)
            if column == "time":
                filled = _times(_other_times(values, own) if absent else values, zone, rows, faults)
            elif absent == len(values):
                continue
            elif column in NUMBER_COLUMNS:
                filled = np.array(values, np.float64)
                if np.count_nonzero(np.isnan(filled)) > absent:
                    nans = (row for row, v in zip(rows.tolist(), values, strict=True) if v != v)
                    faults |= dict.fromkeys(nans, f"`{field}` is nan")
            else:
                texts = map(_name, values) if column == "name" else values
                filled = np.fromiter(map(codes.__getitem__, texts), np.int32, len(values))
            batch[column][slice(None) if whole else rows] = filled
        if op in (ops.NODE, ops.EDGE):
            attrs.append(_attributes(list(map(attrgetter("attrs"), own)), rows, codes, op))
        elif op == ops.COUNT:
            _default_values(batch, own, rows, faults)
        elif op == ops.REMOVE_EDGE:
            ends = (batch["node"][rows] == ABSENT).astype(int) + (batch["target"][rows] == ABSENT)
            vague = rows[(ends == 1) | ((ends == 2) & (batch["key"][rows] == ABSENT))]
            faults |= dict.fromkeys(vague.tolist(), "it needs `source` and `target`, or a `key`")
    batch.texts = composed(list(map(str, codes))[1:])
    if attrs := [some for some in attrs if len(some)]:
        batch.attrs = np.concatenate(attrs)
        batch.attrs = batch.attrs[np.argsort(batch.attrs["row"], kind="stable")]
    batch.refuse(faults, faults.__getitem__)
    return batch


def events_of(batch: Batch) -> Iterator[Event]:
    """Convert a batch back to event objects, leaving out refused and empty rows."""
    attrs: dict[int, dict[str, Any]] = defaultdict(dict)
    for number, row, name, text in batch.attrs.tolist():
        given = batch.texts[text] if text != ABSENT else None if math.isnan(number) else number
        attrs[row][batch.texts[name]] = given
    events: list[Event | None] = [None] * len(batch)
    sound = (batch["op"] < ops.NOTHING) & (batch["fault"] == ABSENT)
    for op in np.unique(batch["op"][sound]).tolist():
        rows, kind = np.flatnonzero(sound & (batch["op"] == op)), _KINDS[op]
        every = {field: _given(batch, name, rows) for field, name in _COLUMNS[kind].items()}
        columns = {f: v for f, v in every.items() if f == "time" or v.count(None) < len(rows)}
        for row, values in zip(rows.tolist(), zip(*columns.values(), strict=True), strict=True):
            fields = dict(zip(columns, values, strict=True))
            if (label := fields.pop("label", None)) is not None:
                fields["label"] = label or None
            if row in attrs:
                fields["attrs"] = attrs[row]
            if op == ops.COUNT and fields.get("value") is None and fields.get("total") is None:
                fields["missing"] = True
            events[row] = kind(**fields)
    return (event for event in events if event is not None)


def _given(batch: Batch, column: str, rows: Indices) -> list[Any]:
    """Return the values of an event batch's `column` at `rows` as Python numbers or strings, with
    None where an event has no value."""
    values = batch[column][rows].tolist()
    if column in NUMBER_COLUMNS:
        return [None if math.isnan(number) else number for number in values]
    return [None if code == ABSENT else batch.texts[code] for code in values]


def composed(texts: list[str]) -> list[str]:
    """Texts in Unicode's composed form, NFC, so that those that look the same are the same."""
    return texts if "".join(texts).isascii() else [normalize("NFC", text) for text in texts]


def _name(given: object) -> str | None:
    return str(given)[:MAX_NAME] if isinstance(given, str | int) else None


def _label(given: object) -> object:
    """Convert a node event's `label` to its form in a batch. An omitted label becomes None, which
    leaves the node's label alone. A null becomes the empty text, which removes it. A list is joined
    by semicolons."""
    if given is None or given is msgspec.UNSET:
        return "" if given is None else None
    return ";".join(given) if isinstance(given, list) else given


def _other_times(times: list[Any], events: Sequence[Any]) -> list[Any]:
    """Return each event's `time`, or where that is absent its `timestamp`, `ts`, `@timestamp` or
    `date`.

    A whole number under `date` becomes text, so that 20200304 is a date there.
    """
    others: list[object] = list(map(_OTHER_TIMES, events))
    if others.count((None,) * len(OTHER_TIMES)) == len(others):
        return times
    return [
        next((t for t in (time, *other) if t is not None), str(date) if type(date) is int else date)
        for time, (*other, date) in zip(times, map(_OTHER_TIMES, events), strict=True)
    ]


def _times(given: list[Any], zone: ZoneInfo | None, rows: Indices, faults: dict[int, str]) -> Array:
    kinds = set(map(type, given))
    if kinds <= {float, type(None)}:
        return np.array(given, np.float64)
    if kinds == {str}:
        with suppress(msgspec.ValidationError):  # RFC 3339 with offsets is the common case
            moments = msgspec.convert(given, list[datetime])
            if None not in map(attrgetter("tzinfo"), moments):
                return np.fromiter(map(datetime.timestamp, moments), np.float64, len(given))
    times, known = np.full(len(given), np.nan), dict[str, float]()
    for i, time in enumerate(given):
        try:
            if isinstance(time, float | datetime):
                times[i] = in_zone(time if isinstance(time, float) else seconds_of(time), zone)
            elif type(time) is int:
                times[i] = float(time)
            elif time is not None:
                if (text := str(time)) not in known:
                    known[text] = in_zone(parse_time(text), zone)
                times[i] = known[text]
        except (ValueError, OverflowError) as error:
            faults[int(rows[i])] = str(error)
    return times


def _default_values(
    batch: Batch, counts: Sequence[Count], rows: Indices, faults: dict[int, str]
) -> None:
    """Give the value 1 to each count that states no number, unless the count says that it is
    missing."""
    bare = np.flatnonzero(np.isnan(batch["value"][rows]) & np.isnan(batch["total"][rows]))
    batch["value"][rows[bare]] = 1.0
    for i in bare.tolist():
        if counts[i].count is not None:
            faults[int(rows[i])] = "a count's number goes in `value` or `total`, not in `count`"
        elif counts[i].missing:
            batch["value"][rows[i]] = np.nan


def _attributes(
    given: list[dict[str, Any] | None], rows: Indices, codes: CodeBook, op: int
) -> Array:
    if not any(given):
        return np.empty(0, ATTRIBUTE)
    mappings = [mapping or {} for mapping in given]
    values = list(chain.from_iterable(map(dict.values, mappings)))
    attrs = np.empty(len(values), ATTRIBUTE)
    attrs["row"] = np.repeat(rows, list(map(len, mappings)))
    attrs["name"] = list(map(codes.__getitem__, chain.from_iterable(mappings)))
    if set(map(type, values)) <= {float, int} and max(map(abs, values)) <= _EXACT:
        attrs["number"], attrs["text"] = values, ABSENT
    else:
        numbers, texts = zip(*map(_number_or_text, values, repeat(op)), strict=True)
        attrs["number"], attrs["text"] = numbers, list(map(codes.__getitem__, texts))
    return attrs


def _number_or_text(value: Any, op: int) -> tuple[float, str | None]:
    """Split an attribute's value into a number and a text, of which one is absent.

    A whole number too long for a float becomes text. An edge's attribute is never refused, so there
    a list, an object or an outsize number becomes text too.
    """
    if value is None or isinstance(value, str):
        return math.nan, value
    if isinstance(value, float | int):
        if abs(value) <= (_EXACT if isinstance(value, int) else MAX_NUMBER) or value != value:
            return value, None
        if op == ops.NODE and abs(value) > MAX_NUMBER:
            return math.inf, None
    return math.nan, str(value)[:MAX_NAME]
