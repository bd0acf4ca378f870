"""Turns a source's own JSON records, and Debezium's change events, into events."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.decoding import attempt, decode, gathered, parsed
from graphvigil.stream.events.schema import Event
from graphvigil.stream.settings.connections import Rule, Source, as_compared
from graphvigil.stream.sources.partition import Decoder

Row = dict[str, Any]
_SECONDS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9, "d": 1 / 86400}
_LOG_PLACES = ("lsn", "pos", "scn", "change_lsn")
_IDENTITY = {"edge": ("source", "target"), "node": ("id",)}
_json = msgspec.json.Decoder().decode


def unmapped(zone: ZoneInfo | None) -> Decoder:
    """The decoder of records that are events."""
    return lambda records, now: decode(records.values, now, zone)


def decoder_for(source: Source, zone: ZoneInfo | None) -> Decoder:
    """The decoder of a source's records, by its `map` if it has one."""

    def mapped(raw: bytes | None) -> Sequence[Event]:
        if source.debezium and (not raw or raw == b"null"):  # the tombstone after a deletion
            return []
        if not isinstance(record := parsed(raw, _json), dict):
            raise EventError("the record is not a JSON object")
        drafts = (
            _changes(source.map, record)
            if source.debezium
            else (_draft(rule, record) for rule in source.map if _applies(rule, record))
        )
        return list(map(_event, drafts))

    if not source.map:
        return unmapped(zone)
    return lambda records, now: gathered([attempt(mapped, r) for r in records.values], now, zone)


def _field(record: Any, path: str) -> Any:
    """A key that has dots in it goes before a path through nested objects."""
    if not isinstance(record, dict):
        return None
    head, dot, rest = path.partition(".")
    return record[path] if path in record else _field(record.get(head), rest) if dot else None


def _applies(rule: Rule, record: Row) -> bool:
    return all(as_compared(_field(record, path)) in values for path, values in rule.when.items())


def _draft(rule: Rule, record: Row) -> Row:
    """The event as JSON would have it. A field that the rule names must be there."""
    draft: Row = {"op": rule.op, **rule.set}
    for name, path in rule.fields.items():
        draft[name] = _field(record, path)
        if draft[name] is None and name not in ("label", "name", "baseline", "event_id"):
            raise EventError(f"the record has no `{path}`, from which `{name}` comes")
    if rule.attrs:
        attrs = {name: _field(record, path) for name, path in rule.attrs.items()}
        draft["attrs"] = {
            n: v for n, v in attrs.items() if v is not None or rule.attrs[n] in record
        }
    for name in ("value", "total", "baseline"):  # logs and databases often quote their numbers
        if isinstance(draft.get(name), str):
            draft[name] = _number(draft[name], name)
    if "time" in rule.fields and rule.time_unit != "s":
        time = draft["time"]
        draft["time"] = (
            _number(time, "time") if isinstance(time, str) else _real(time)
        ) / _SECONDS[rule.time_unit]
    return draft


def _real(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, float | int) or abs(value) > 1e100:
        raise EventError(f"{str(value)[:40]!r} is not a number that can be used here")
    return float(value)


def _number(text: str, name: str) -> float:
    try:
        return _real(msgspec.json.decode(text, type=float))
    except msgspec.DecodeError:
        raise EventError(f"`{name}` is {text[:40]!r}, which is not a number") from None


def _event(draft: Row) -> Event:
    try:
        event: Event = msgspec.convert(draft, Event)
    except msgspec.ValidationError as error:
        raise EventError(f"as a mapped `{draft['op']}`: {str(error)[:300]}") from None
    return event


def _changes(rules: list[Rule], record: Row) -> list[Row]:
    """A row that is deleted or changed takes back the events that it stood for."""
    change = record["payload"] if "payload" in record and "op" not in record else record
    operation, before, after = (_field(change, key) for key in ("op", "before", "after"))
    if change is None or operation == "m" or (operation is None and _field(change, "ts_ms")):
        return []  # a tombstone, a message or a heartbeat
    if operation not in ("c", "r", "u", "d"):
        what = "a table was truncated" if operation == "t" else "it is not a Debezium change event"
        raise EventError(f"{what}, which cannot be applied")
    if not isinstance(before if operation == "d" else after, dict):
        raise EventError("the change has no row")
    table, time = _field(change, "source.table"), _real(_field(change, "source.ts_ms")) / 1000
    rules = [rule for rule in rules if rule.table in (None, table)]
    new = [
        {"time": time} | _draft(r, after) for r in rules if operation != "d" and _applies(r, after)
    ]
    for draft in new if operation == "u" else ():
        if draft["op"] != "count":  # it must outdo any removal since the row was made
            draft["time"] = time
    old = [_undoing(rule, before, time) for rule in rules if operation in "ud"]
    # What a new event names again is not removed first, which would take a node's edges.
    drafts = [d for d in old if d and not any(_same_thing(d, other) for other in new)] + new
    if operation != "r" and any(_field(change, f"source.{key}") for key in _LOG_PLACES):
        name = blake2b(repr((change["source"], before, after)).encode(), digest_size=12).hexdigest()
        for i, draft in enumerate(drafts):  # a connector that restarts sends some changes again
            draft |= {"event_id": f"{name}-{i}"} if draft["op"] == "count" else {}
    return drafts


def _undoing(rule: Rule, before: object, time: float) -> Row | None:
    """The event that takes back what the rule made of a row. That may have only its key."""
    if not isinstance(before, dict):
        if rule.op == "count" and "total" not in rule.fields:
            raise EventError("a changed count needs the old row; have the database log whole rows")
        return None
    known = all(_field(before, path) is not None for path in rule.when)
    if not _applies(rule, before) and (known or rule.op == "count"):
        return None
    if rule.op == "count":
        old = _draft(rule, before)
        return old | ({"total": 0} if "total" in old else {"value": -_real(old.get("value", 1))})
    if rule.op not in _IDENTITY:
        return None
    fields = {name: path for name, path in rule.fields.items() if name in _IDENTITY[rule.op]}
    old = _draft(rule.model_copy(update={"fields": fields, "attrs": {}}), before)
    return {"op": f"remove_{rule.op}", "time": time, **{n: old[n] for n in _IDENTITY[rule.op]}}


def _same_thing(removal: Row, draft: Row) -> bool:
    names = _IDENTITY.get(draft["op"], ())
    return removal["op"] == f"remove_{draft['op']}" and all(removal[n] == draft[n] for n in names)
