"""Applies one mapping of a source's `map` to some records, to make an event of each.

The work goes a field at a time, so that a record costs no Python call unless a value needs one.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import count, repeat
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
Outcome = Draft | str
"""An event, or the reason why a mapping could not make one."""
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


def values_at(records: Sequence[Row], path: str) -> list[Any]:
    """Return each record's value at a dotted path, or None."""
    return list(map(field if "." in path else dict.get, records, repeat(path)))


def applying(rule: EventMapping, records: Sequence[Row]) -> Sequence[int]:
    """Return the indices of the records that have the values which a mapping's `when` asks for."""
    chosen: Sequence[int] = range(len(records))
    for path, wanted in rule.when.items():
        values = values_at(records, path)
        chosen = [at for at in chosen if as_compared(values[at]) in wanted]
    return chosen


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


def drafts_of(
    rule: EventMapping, records: Sequence[Row], suffixes: dict[str, str], *, of_table: bool = False
) -> list[Outcome]:
    """Convert each input record to an event dictionary by the field mapping `rule`, or to the
    reason why that fails. `suffixes` has text to append to id fields, by field name.

    A time given in days is a date, and so a local time. With `of_table`, so is one in microseconds,
    which is how Debezium gives a TIMESTAMP.
    """
    fixed: Draft = {"op": rule.op, **rule.set}
    columns = {name: [value] * len(records) for name, value in fixed.items()}
    columns |= {name: values_at(records, path) for name, path in rule.fields.items()}
    faults: dict[int, str] = {}

    def convert(name: str, function: Callable[[Any], Any], *kinds: type) -> None:
        """Apply a function to a field's values of these types, or else to all."""
        values = columns.get(name, [])
        for at, value in enumerate(values) if not kinds or {*kinds} & {*map(type, values)} else ():
            try:
                values[at] = function(value) if not kinds or type(value) in kinds else value
            except EventError as error:
                faults.setdefault(at, str(error))

    for name, path in rule.fields.items():
        if name not in _OPTIONAL:
            convert(name, partial(_absent, path, name), type(None))
        if name in ("source", "target") and not NO_ID.isdisjoint(texts_among(columns[name])):
            convert(name, partial(_node_id, path), str)
        if of_table and name in IDS:
            convert(name, partial(_whole, path), float)
    for name in AMOUNTS:  # logs and databases often quote their numbers
        convert(name, partial(_number, name), str)
    if "time" in rule.fields and (rule.time_unit != "s" or rule.local_time):
        local = rule.time_unit == "d" or (of_table and rule.time_unit == "us")
        local = local if rule.local_time is None else rule.local_time
        convert("time", partial(_time, rule.time_unit, local))
    for name, suffix in suffixes.items():
        convert(name, partial(_suffixed, suffix), str, int)
    if rule.attrs:
        attrs = {name: values_at(records, path) for name, path in rule.attrs.items()}
        columns["attrs"] = _as_rows(attrs, rule.attrs, records)
    label = {"label": rule.fields["label"]} if "label" in rule.fields else {}
    outcomes: list[Outcome] = [*_as_rows(columns, label, records)]
    for at, fault in faults.items():
        outcomes[at] = fault
    return outcomes


def _as_rows(
    columns: dict[str, list[Any]], optional: dict[str, str], records: Sequence[Row]
) -> list[Row]:
    """Turn columns into a dictionary for each record. An `optional` value is left out where the
    record has nothing at its path, since a `null` there means to take the value away."""
    rows = list(map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True))))
    for name, path in optional.items():
        for row, record in zip(rows, records, strict=True) if None in columns[name] else ():
            if row[name] is None and not _has(record, path):
                del row[name]
    return rows


def texts_among(values: list[Any]) -> list[str]:
    """Return the values that are text."""
    kinds = set(map(type, values))
    return values if kinds == {str} else [v for v in values if type(v) is str] * (str in kinds)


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


def _would_clash(one: EventMapping, other: EventMapping, name: str) -> bool:
    """Whether two mappings can give one record's events the same `event_id`, or the same `key`."""
    if name not in one.fields or one.fields[name] != other.fields.get(name):
        return False
    if any(set(other.when.get(path, own)).isdisjoint(own) for path, own in one.when.items()):
        return False
    same_stream = one.set.get("stream") == other.set.get("stream")
    return name == "event_id" or (one.op == other.op != "remove_edge" and same_stream)


def event_of(draft: Draft) -> Event:
    """Convert a dictionary, whose fields are known to have the right types, to an event."""
    event: Event = msgspec.convert(draft, _KINDS[draft["op"]])
    return event


def checked_events(op: str, outcomes: list[Outcome]) -> list[Event | str]:
    """Convert one mapping's event dictionaries to typed events of the kind `op`. One with a field
    of the wrong type becomes an error message, and existing error messages pass through."""
    kind: Any = _KINDS[op]
    with suppress(msgspec.ValidationError):
        return list(msgspec.convert(outcomes, list[kind | str]))
    events: list[Event | str] = []
    for outcome in outcomes:
        try:
            events.append(outcome if isinstance(outcome, str) else event_of(outcome))
        except msgspec.ValidationError as error:
            events.append(f"as a mapped `{op}`: {str(error)[:300]}")
    return events


def real(value: Any) -> float:
    """A JSON number as a float. Raises `EventError` for anything else."""
    if type(value) not in (float, int) or abs(value) > 1e100:
        raise EventError(f"{str(value)[:40]!r} is not a number that can be used here")
    return float(value)


def local_time(number: float, unit: str) -> str | float:
    """Return a count of `unit`s since 1970 as ISO 8601 with no zone, or as seconds if it is beyond
    the calendar."""
    try:
        return (_EPOCH + timedelta(seconds=number / _PER_SECOND[unit])).isoformat()
    except OverflowError:
        return number / _PER_SECOND[unit]


def _absent(path: str, name: str, _: None) -> None:
    raise EventError(f"the record has no `{path}`, from which `{name}` comes")


def _node_id(path: str, text: str) -> str:
    if text in NO_ID:
        raise EventError(f"the record's `{path}` is {text!r}, which names no node")
    return text


def _suffixed(suffix: str, value: str | int) -> str:
    return f"{value}{suffix}" if value != "" else ""


def _time(unit: str, local: bool, given: object) -> str | float:
    if isinstance(given, str) and not is_seconds(given):  # a date needs no unit
        return given
    number = _number("time", given) if isinstance(given, str) else real(given)
    return local_time(number, unit) if local else number / _PER_SECOND[unit]


def _whole(path: str, number: float) -> int:
    """Return the id that a NUMERIC column stands for, which Debezium may give as a float."""
    if not (number.is_integer() and abs(number) < 2**53):
        raise EventError(
            f"`{path}` is {number!r}, which is no exact id; set the connector's "
            "`decimal.handling.mode` to `string`"
        )
    return int(number)


def _number(name: str, text: str) -> float:
    try:
        return real(msgspec.json.decode(text, type=float))
    except msgspec.DecodeError:
        raise EventError(f"`{name}` is {text[:40]!r}, which is not a number") from None
