"""Turns Debezium's changes into events for the database rows whose earlier events are not stored:
rows without a key, and rows that were loaded with the starting graph. Only a change's own `before`
field says which events to undo for such a row."""

from collections.abc import Collection
from hashlib import blake2b

from graphvigil.stream.errors import EventError
from graphvigil.stream.sources.decoding.debezium.changes import Change
from graphvigil.stream.sources.decoding.debezium.differences import Effect, subject_of, undoing
from graphvigil.stream.sources.decoding.debezium.drafts import UNDOABLE, WHOLE_ROWS, Drafter
from graphvigil.stream.sources.decoding.mappings import Draft


def follow_unkeyed(drafter: Drafter, change: Change, time: float, effect: Effect) -> None:
    """Append to `effect` the events for a change to a database row that has no key: undo the events
    of its old values that the new ones do not replace, and add those of the new values."""
    old, _ = former_events(drafter, change, UNDOABLE, effect)
    new = effect.sound(change.made)
    subjects = set(map(subject_of, new)) - {None}
    effect.events += filter(None, (undoing(d, time) for d in old if subject_of(d) not in subjects))
    for draft in new:  # an update must outdo any removal since the row was made
        dated = change.op == "u" and draft["op"] != "count"
        effect.events.append(draft | {"time": time} if dated else {"time": time} | draft)
    name_counts(effect.events, change)


def former_events(
    drafter: Drafter, change: Change, ops: Collection[str], effect: Effect
) -> tuple[list[Draft], bool]:
    """Return the earlier events, of the kinds in `ops`, to undo for a changed database row that has
    no stored state, and whether the row had an edge whose ends are unknown.

    Its node event is always included: removing a node that no row maps to does no harm.
    """
    if change.op in ("c", "r"):
        return [], False
    old, rules = drafter.formerly_made(change.table, change.before, change.key or {})
    if change.op == "u":  # a node or a total is simply set anew
        rules = [rule for rule in rules if rule.op != "node" and "total" not in rule.fields]
    unknown = [rule.op for rule in rules if rule.op in ops]
    fault = f"the {{}} that this row stood for is not known, and so stays; {WHOLE_ROWS}"
    if change.op == "u" and "count" in unknown:  # its new count would come on top of the old
        raise EventError(fault.format("count"))
    effect.faults += map(fault.format, unknown)
    return [d for d in old if d["op"] == "node" or d["op"] in ops], "edge" in unknown


def name_counts(events: list[Draft], change: Change) -> None:
    """Give counts an `event_id` from the database's log, so that a repeat is dropped even though
    their row is not remembered."""
    if change.logged:
        facts = repr((change.source, change.before, change.after)).encode()
        name = blake2b(facts, digest_size=12).hexdigest()
        for number, event in enumerate(events):
            event |= {"event_id": f"{name}-{number}"} if event["op"] == "count" else {}
