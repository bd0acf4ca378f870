"""Works out the events that a source's mappings make of a database row, and the events that undo
them."""

from collections.abc import Sequence
from contextlib import suppress
from zoneinfo import ZoneInfo

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.times import in_zone
from graphvigil.stream.settings.connections import EventMapping, as_compared
from graphvigil.stream.sources.decoding.debezium.changes import is_called
from graphvigil.stream.sources.decoding.debezium.columns import (
    DECIMAL_ADVICE,
    ID_ADVICE,
    is_blank,
    is_unavailable,
    may_be_decimal,
)
from graphvigil.stream.sources.decoding.mappings import (
    AMOUNTS,
    IDS,
    Draft,
    Row,
    applies,
    draft_of,
    event_of,
    field,
    real,
    suffixes_of,
    with_suffixes,
)

Outcome = Draft | str
"""An event, or the reason why a mapping could not make one."""
Subject = tuple[str, ...]
_NAMING = {"edge": ("source", "target"), "node": ("id",)}
UNDOABLE = ("node", "edge", "count")
WHOLE_ROWS = "have the database log whole rows, as with REPLICA IDENTITY FULL"


class Drafter:
    """Applies a source's mappings to database rows. A mapping that fails does not affect the
    others."""

    def __init__(self, rules: Sequence[EventMapping], zone: ZoneInfo | None) -> None:
        self._rules, self._zone = list(enumerate(rules)), zone
        self._suffixes = suffixes_of(rules)
        self._decimals: set[tuple[int, str]] = set()
        """The columns, with their mapping's number, that have been seen to hold a NUMERIC's
        bytes."""
        paths = (p for r in rules for p in (*r.fields.values(), *r.attrs.values(), *r.when))
        self.columns = {column for path in paths for column in (path, path.partition(".")[0])}
        """The columns that some mapping reads."""
        self.times = {rule.fields["time"] for rule in rules if "time" in rule.fields}

    def rules_for(self, table: str | None) -> list[tuple[int, EventMapping]]:
        """Return the mappings that read a table, each with its index in the `map`."""
        return [
            (n, rule) for n, rule in self._rules if not rule.table or is_called(table, rule.table)
        ]

    def refuse_decimal_ids(self, table: str | None, row: Row) -> None:
        """Raise `EventError` if an id in a row without a schema looks like a NUMERIC's bytes, which
        would name another node than the same number does in any other table."""
        for number, rule in self.rules_for(table):
            for name, path in rule.fields.items():
                if name in IDS and self._is_decimal(number, path, value := field(row, path)):
                    raise EventError(f"`{path}` is {value!r}, {ID_ADVICE}")

    def made(self, table: str | None, row: Row, name: str | None) -> list[Outcome]:
        """Return the events that a row stands for. If the row has a `name`, its edges get keys that
        start with it."""
        outcomes: list[Outcome] = []
        for number, rule in self.rules_for(table):
            if applies(rule, row):
                try:
                    draft = self._draft(number, rule, row, outcomes)
                except EventError as error:
                    outcomes.append(str(error))
                    continue
                if name and rule.op == "edge":
                    draft.setdefault("key", f"{name}/{number}")
                outcomes.append(draft)
        return outcomes

    def formerly_made(
        self, table: str | None, before: Row | None, key: Row
    ) -> tuple[list[Draft], list[EventMapping]]:
        """Work out, from its old values, the events that a row stood for when it is not remembered.
        Also return the mappings for which those values are not enough.

        By default a database logs only the `key` of those, and the other columns come blank.
        """
        row = key | (before or {})
        filled = {column for column, value in row.items() if not is_blank(value)}
        drafts, unknown = [], []
        for number, rule in self.rules_for(table):
            if rule.op not in UNDOABLE:
                continue
            naming = _NAMING.get(rule.op, rule.fields)
            fields = {name: path for name, path in rule.fields.items() if name in naming}
            needed = {*fields.values(), *(rule.when if rule.op == "count" else ())} - key.keys()
            if key:
                whole = bool(filled - key.keys())
            else:
                whole = bool(row) and not (filled and all(is_blank(field(row, p)) for p in needed))
            when = {
                path: values
                for path, values in rule.when.items()
                if path in key or (key and whole) or not is_blank(field(row, path))
            }
            if any(as_compared(field(row, path)) not in values for path, values in when.items()):
                continue
            if needed and not whole:
                unknown.append(rule)
            elif rule.op != "count" or applies(rule, row):
                bare = rule.model_copy(update={"fields": fields, "attrs": {}})
                with suppress(EventError):  # then it stood for nothing
                    drafts.append(self._draft(number, bare, row, []))
        return drafts, unknown

    def _draft(self, number: int, rule: EventMapping, row: Row, faults: list[Outcome]) -> Draft:
        for name, path in rule.fields.items():
            if not isinstance(value := field(row, path), str):
                continue
            if is_unavailable(value):
                raise EventError(f"`{path}` was left out as unchanged; {WHOLE_ROWS}")
            if name in AMOUNTS and self._is_decimal(number, path, value):
                raise EventError(f"`{path}` is {value!r}, {DECIMAL_ADVICE}")
        draft = with_suffixes(draft_of(rule, row, of_table=True), self._suffixes[number])
        for name, value in list(draft.get("attrs", {}).items()):
            if is_unavailable(value):
                del draft["attrs"][name]
            elif self._is_decimal(number, rule.attrs[name], value):
                del draft["attrs"][name]
                faults.append(f"`{rule.attrs[name]}` is {value!r}, {DECIMAL_ADVICE}")
        event_of(draft)
        if isinstance(draft.get("time"), str):
            try:
                draft["time"] = in_zone(parse_time(draft["time"]), self._zone)
            except (ValueError, OverflowError) as error:
                raise EventError(str(error)) from None
        return draft

    def _is_decimal(self, number: int, path: str, value: object) -> bool:
        if found := may_be_decimal(value, unpadded=(number, path) in self._decimals):
            self._decimals.add((number, path))
        return found


def subject_of(draft: Draft) -> Subject | None:
    """Return the edge, node or total that an event sets, and that a later event would replace. None
    for a count that only adds."""
    match draft:
        case {"op": "edge", "key": key}:
            return "edge", str(key)
        case {"op": "edge", "source": source, "target": target}:
            return "pair", *sorted(map(str, (source, target)))
        case {"op": "node", "id": node}:
            return "node", str(node)
        case {"op": "count", "total": _}:
            cell = (str(draft.get(name)) for name in ("stream", "node", "stratum"))
            return "total", *cell, repr(float(draft["time"]))
    return None


def undoing(draft: Draft, time: float) -> Draft | None:
    """Return the event that undoes another at `time`, or None. A count is undone at its own
    time."""
    match draft:
        case {"op": "edge", "key": key}:
            return {"op": "remove_edge", "time": time, "key": key}
        case {"op": "edge" | "node" as op}:
            return {"op": f"remove_{op}", "time": time, **{n: draft[n] for n in _NAMING[op]}}
        case {"op": "count"}:
            factor, amount = (0, "total") if "total" in draft else (-1, "value")
            names = [amount, *["denominator"] * ("denominator" in draft)]
            kept = {name: value for name, value in draft.items() if name != "baseline"}
            return kept | {name: factor * real(draft.get(name, 1)) for name in names}
    return None
