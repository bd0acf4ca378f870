"""Applies one mapping of a source's `map` to a record, to make an event."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import Any, get_args

import msgspec

from graphvigil.runtime.dates import is_seconds
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.checks import NO_ID
from graphvigil.stream.events.schema import Event
from graphvigil.stream.settings.connections import EventMapping, as_compared

Row = dict[str, Any]
"""A decoded JSON record, or a row of a database table, by field."""
Draft = dict[str, Any]
"""An event as a plain dictionary, whose fields are not yet checked."""
AMOUNTS = ("value", "total", "baseline", "denominator")
IDS = ("id", "source", "target", "node", "key")
_OPTIONAL = ("label", "name", "baseline", "event_id")
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9, "d": 1 / 86400}
_KINDS = {kind.op: kind for kind in get_args(Event)}
"""The class of event for each `op`. Converting to one is many times quicker than to their union."""
_EPOCH = datetime(1970, 1, 1)


def field(record: Any, path: str) -> Any:
    """Return a record's value at a dotted path, or None. A key that has dots goes before nested
    objects."""
    if not isinstance(record, dict):
        return None
    if path in record:
        return record[path]
    head, dot, rest = path.partition(".")
    return field(record.get(head), rest) if dot else None


def _has(record: Any, path: str) -> bool:
    """Whether a record has a value at a path, be it `null`."""
    head, _, rest = path.partition(".")
    return isinstance(record, dict) and (path in record or _has(record.get(head), rest))


def applies(rule: EventMapping, record: Row) -> bool:
    """Whether a record has the values that a mapping's `when` asks for."""
    return all(as_compared(field(record, path)) in values for path, values in rule.when.items())


def tested_by(rules: Iterable[EventMapping]) -> list[str]:
    """Return the paths of the fields that the mappings test in their `when`."""
    return list(dict.fromkeys(path for rule in rules for path in rule.when))


def why_unmapped(paths: Sequence[str], record: Row) -> str:
    """Return the message for a record that no mapping applies to. `paths` are the fields that they
    test."""
    for path in paths:
        if field(record, path) is None:
            return f"no rule of the `map` applies to a record without `{path}`"
    return f"no rule of the `map` applies to the record's `{'`, `'.join(paths)}`"


def draft_of(rule: EventMapping, record: Row, *, of_table: bool = False) -> Draft:
    """Return the event that a mapping makes of a record. Raises `EventError` if a field is missing.

    A number of days is a date, and so a local time. With `of_table`, so are microseconds, which is
    how Debezium gives a TIMESTAMP.
    """
    draft: Draft = {"op": rule.op, **rule.set}
    for name, path in rule.fields.items():
        draft[name] = field(record, path)
        if draft[name] is None and name not in _OPTIONAL:
            raise EventError(f"the record has no `{path}`, from which `{name}` comes")
        if name in ("source", "target") and isinstance(draft[name], str) and draft[name] in NO_ID:
            raise EventError(f"the record's `{path}` is {draft[name]!r}, which names no node")
        if of_table and name in IDS and isinstance(draft[name], float):
            draft[name] = _whole(draft[name], path)
    if draft.get("label", "") is None and not _has(record, rule.fields["label"]):
        del draft["label"]
    if rule.attrs:
        attrs = {name: field(record, path) for name, path in rule.attrs.items()}
        draft["attrs"] = {
            n: v for n, v in attrs.items() if v is not None or _has(record, rule.attrs[n])
        }
    for name in AMOUNTS:  # logs and databases often quote their numbers
        if isinstance(draft.get(name), str):
            draft[name] = _number(draft[name], name)
    if "time" in rule.fields and (rule.time_unit != "s" or rule.local_time):
        local = rule.time_unit == "d" or (of_table and rule.time_unit == "us")
        local = local if rule.local_time is None else rule.local_time
        draft["time"] = _time(draft["time"], rule.time_unit, local)
    return draft


def suffixes_of(rules: Sequence[EventMapping]) -> list[dict[str, str]]:
    """Return, for each mapping, the text to append to its `event_id` and to its `key`.

    The events of one record must not repeat or replace each other. So where several mappings can
    apply to one record and take an id from the same field, each but the first has a suffix.
    """
    suffixes: list[dict[str, str]] = [{} for _ in rules]
    for name in ("event_id", "key"):
        ranks: list[int] = []
        for rule, own in zip(rules, suffixes, strict=True):
            earlier = zip(rules, ranks, strict=False)
            taken = {rank for other, rank in earlier if _would_clash(rule, other, name)}
            ranks.append(next(rank for rank in count(1) if rank not in taken))
            own |= {name: f" ({ranks[-1]})"} if ranks[-1] > 1 else {}
    return suffixes


def with_suffixes(draft: Draft, suffixes: dict[str, str]) -> Draft:
    """Append its mapping's suffixes to the ids of an event, and return the event."""
    for name, suffix in suffixes.items():
        if type(draft.get(name)) in (str, int) and draft[name] != "":
            draft[name] = f"{draft[name]}{suffix}"
    return draft


def _would_clash(one: EventMapping, other: EventMapping, name: str) -> bool:
    """Whether two mappings can give one record's events the same `event_id`, or the same `key`."""
    if name not in one.fields or one.fields[name] != other.fields.get(name):
        return False
    if any(set(other.when.get(path, own)).isdisjoint(own) for path, own in one.when.items()):
        return False
    same_stream = one.set.get("stream") == other.set.get("stream")
    return name == "event_id" or (one.op == other.op != "remove_edge" and same_stream)


def event_of(draft: Draft) -> Event:
    """Convert a dictionary to an event. Raises `EventError` if a field has the wrong type."""
    try:
        event: Event = msgspec.convert(draft, _KINDS[draft["op"]])
    except msgspec.ValidationError as error:
        raise EventError(f"as a mapped `{draft['op']}`: {str(error)[:300]}") from None
    return event


def real(value: object) -> float:
    """A JSON number as a float. Raises `EventError` for anything else."""
    if isinstance(value, bool) or not isinstance(value, float | int) or abs(value) > 1e100:
        raise EventError(f"{str(value)[:40]!r} is not a number that can be used here")
    return float(value)


def local_time(number: float, unit: str) -> str | float:
    """Return a count of `unit`s since 1970 as ISO 8601 with no zone, or as seconds if it is beyond
    the calendar."""
    try:
        return (_EPOCH + timedelta(seconds=number / _PER_SECOND[unit])).isoformat()
    except OverflowError:
        return number / _PER_SECOND[unit]


def _time(given: object, unit: str, local: bool) -> str | float:
    if isinstance(given, str) and not is_seconds(given):  # a date needs no unit
        return given
    number = _number(given, "time") if isinstance(given, str) else real(given)
    return local_time(number, unit) if local else number / _PER_SECOND[unit]


def _whole(number: float, path: str) -> int:
    """Return the id that a NUMERIC column stands for, which Debezium may give as a float."""
    if not (number.is_integer() and abs(number) < 2**53):
        raise EventError(
            f"`{path}` is {number!r}, which is no exact id; set the connector's "
            "`decimal.handling.mode` to `string`"
        )
    return int(number)


def _number(text: str, name: str) -> float:
    try:
        return real(msgspec.json.decode(text, type=float))
    except msgspec.DecodeError:
        raise EventError(f"`{name}` is {text[:40]!r}, which is not a number") from None
