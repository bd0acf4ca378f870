"""Works out the events that a source's mappings make of database rows."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.events.times import in_zone
from graphvigil.stream.settings.connections import EventMapping, as_compared
from graphvigil.stream.sources.decoding.debezium.changes import Change, is_called
from graphvigil.stream.sources.decoding.debezium.columns import (
    DECIMAL_ADVICE,
    ID_ADVICE,
    UNAVAILABLE,
    is_blank,
    is_unavailable,
    may_be_decimal,
)
from graphvigil.stream.sources.decoding.debezium.keys import name_of
from graphvigil.stream.sources.decoding.mappings import (
    AMOUNTS,
    IDS,
    Draft,
    Outcome,
    Row,
    applying,
    checked_events,
    drafts_of,
    field,
    suffixes_of,
    texts_among,
    values_at,
)

NAMING = {"edge": ("source", "target"), "node": ("id",)}
UNDOABLE = ("node", "edge", "count")
WHOLE_ROWS = "have the database log whole rows, as with REPLICA IDENTITY FULL"
TABLES = 1000
"""The number of tables whose mappings are kept at hand."""
_SHORT = 16
"""A value of so few characters is never left out of an update."""


class Drafter:
    """Applies a source's mappings to the rows of one table at a time. A mapping that fails for a
    row does not affect the others."""

    def __init__(self, rules: Sequence[EventMapping], zone: ZoneInfo | None) -> None:
        self._rules, self._zone, self._suffixes = rules, zone, suffixes_of(rules)
        self._decimals: set[tuple[int, str]] = set()
        """The columns, with their mapping's number, that have been seen to hold a NUMERIC's
        bytes."""
        paths = (p for r in rules for p in (*r.fields.values(), *r.attrs.values(), *r.when))
        self._columns = {column for path in paths for column in (path, path.partition(".")[0])}
        self.times = {rule.fields["time"] for rule in rules if "time" in rule.fields}
        self.rules_for = lru_cache(TABLES)(self._rules_for)
        self.primary_key = lru_cache(TABLES)(self._primary_key)

    def _rules_for(self, table: str | None) -> dict[int, EventMapping]:
        """Return the mappings that read a table, by their index in the `map`."""
        return {n: r for n, r in enumerate(self._rules) if not r.table or is_called(table, r.table)}

    def _primary_key(self, table: str | None) -> set[str]:
        """Return the columns that the mappings name as a table's `primary_key`."""
        return {column for rule in self.rules_for(table).values() for column in rule.primary_key}

    def decimal_ids(self, table: str | None, rows: list[Row]) -> dict[int, str]:
        """Find the rows, given without a schema, in which an id looks like a NUMERIC's bytes. That
        would name another node than the same number does in any other table."""
        faults: dict[int, str] = {}
        for number, rule in self.rules_for(table).items():
            for path in (path for name, path in rule.fields.items() if name in IDS):
                faults = self._as_decimals(number, path, rows, ID_ADVICE) | faults
        return faults

    def draft(self, table: str | None, changes: list[Change]) -> None:
        """Map each inserted or updated row to events, and store them in its change's `made`, with
        its long column values in `long_values`. If the row has an identity, its edges get keys that
        start with it."""
        rows = [change.after or {} for change in changes]
        made: list[list[Outcome]] = [[] for _ in changes]
        for number, rule in self.rules_for(table).items():
            chosen, keyed = applying(rule, rows), rule.op == "edge"
            outcomes, dropped = self._drafts(number, rule, [rows[at] for at in chosen])
            for place, fault in dropped:
                made[chosen[place]].append(fault)
            for at, outcome in zip(chosen, outcomes, strict=True):
                if keyed and changes[at].identity and not isinstance(outcome, str):
                    outcome.setdefault("key", f"{name_of(changes[at].identity)}/{number}")
                made[at].append(outcome)
        for change, own, long in zip(changes, made, _long_values(rows, self._columns), strict=True):
            change.made, change.long_values = own, long

    def complete(self, change: Change, remembered: Row) -> None:
        """Fill in the large column values that Debezium left out of a row's update, from those
        `remembered` or from the old row, and map the row to events again."""
        after, before = change.after or {}, change.before or {}
        for column, value in (change.long_values or {}).items():
            if is_unavailable(value):
                known = remembered.get(column, before.get(column))
                after[column] = value if known is None else known
        self.draft(change.table, [change])
        long = (change.long_values or {}).items()
        change.long_values = {column: value for column, value in long if not is_unavailable(value)}

    def formerly_made(
        self, table: str | None, before: Row | None, key: Row
    ) -> tuple[list[Draft], list[EventMapping]]:
        """Rebuild the events that a database row mapped to from its old values, for a row with no
        stored state. Also return the mappings for which those values are not enough.

        By default a database logs only the old row's `key`, and the other columns come blank.
        """
        row = key | (before or {})
        filled = {column for column, value in row.items() if not is_blank(value)}
        drafts, unknown = [], []
        for number, rule in self.rules_for(table).items():
            if rule.op not in UNDOABLE:
                continue
            by_key = rule.op == "edge" and "key" in rule.fields  # whatever its ends were
            naming = ("key",) if by_key else NAMING.get(rule.op, rule.fields)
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
            elif rule.op != "count" or applying(rule, [row]):
                op = "remove_edge" if by_key else rule.op
                bare = rule.model_copy(update={"op": op, "fields": fields, "attrs": {}})
                (outcome,), _ = self._drafts(number, bare, [row])
                if not isinstance(outcome, str):  # or else it stood for nothing
                    drafts.append(outcome | {"op": rule.op})
        return drafts, unknown

    def _drafts(
        self, number: int, rule: EventMapping, rows: list[Row]
    ) -> tuple[list[Outcome], list[tuple[int, str]]]:
        """Apply one mapping to database rows. Return each row's event or error message, and the row
        index and reason for each attribute that had to be left out."""
        outcomes, dropped = drafts_of(rule, rows, self._suffixes[number], of_table=True), []
        for name, path in reversed(rule.fields.items()):
            faults = dict.fromkeys(
                _left_out(values_at(rows, path)),
                f"`{path}` was left out as unchanged; {WHOLE_ROWS}",
            )
            if name in AMOUNTS:
                faults |= self._as_decimals(number, path, rows, DECIMAL_ADVICE)
            for at, fault in faults.items():
                outcomes[at] = fault
        for name, path in rule.attrs.items():
            faults = self._as_decimals(number, path, rows, DECIMAL_ADVICE)
            for at in (*faults, *_left_out(values_at(rows, path))):
                if not isinstance(draft := outcomes[at], str):
                    del draft["attrs"][name]
                    dropped += [(at, faults[at])] if at in faults else []
        for at, event in enumerate(checked_events(rule.op, outcomes)):
            if isinstance(event, str):
                outcomes[at] = event
            elif isinstance(event.time, str) and not isinstance(draft := outcomes[at], str):
                try:
                    draft["time"] = in_zone(parse_time(event.time), self._zone)
                except (ValueError, OverflowError) as error:
                    outcomes[at] = str(error)
        return outcomes, dropped

    def _as_decimals(self, number: int, path: str, rows: list[Row], advice: str) -> dict[int, str]:
        """Return an error message, by index, for each database row whose field at `path` looks like
        a NUMERIC that Debezium has sent as base64 bytes. `number` is the index of the mapping that
        reads the field, and `advice` ends the message."""
        values, column, faults = values_at(rows, path), (number, path), {}
        if column in self._decimals or "=" in "".join(texts_among(values)):
            for at, value in enumerate(values):
                if may_be_decimal(value, unpadded=column in self._decimals):
                    self._decimals.add(column)
                    faults[at] = f"`{path}` is {value!r}, {advice}"
        return faults


def _left_out(values: list[Any]) -> list[int]:
    """Return the indices of Debezium's placeholders for unchanged long values."""
    if not _may_be_long(values, len(UNAVAILABLE) - 1):
        return []
    return [at for at, value in enumerate(values) if is_unavailable(value)]


def _long_values(rows: list[Row], columns: Collection[str]) -> list[Row]:
    """Return each row's values, in these columns, that a database may store apart from the row."""
    long: list[Row] = [{} for _ in rows]
    for column in columns:
        values = list(map(dict.get, rows, repeat(column)))
        if _may_be_long(values, _SHORT):
            for own, value in zip(long, values, strict=True):
                if type(value) in (list, dict) or (type(value) is str and len(value) > _SHORT):
                    own[column] = value
    return long


def _may_be_long(values: list[Any], short: int) -> bool:
    """Whether any value is a list, an object, or a text of more than `short` characters."""
    kinds = set(map(type, values))
    texts = values if kinds == {str} else texts_among(values) if str in kinds else ()
    return list in kinds or dict in kinds or max(map(len, texts), default=0) > short
