"""Compares the events that a database row mapped to before and after a change, and makes the events
that update the graph and the counts accordingly."""

import math

import msgspec

from graphvigil.stream.events.checks import fault_of_time
from graphvigil.stream.records import Record
from graphvigil.stream.settings.connections import EventMapping
from graphvigil.stream.sources.decoding.debezium.drafts import NAMING
from graphvigil.stream.sources.decoding.debezium.keys import subject_key
from graphvigil.stream.sources.decoding.mappings import Draft, Outcome, real
from graphvigil.stream.sources.partitions.memory import Memory, MemoryNote

Subject = tuple[str, ...]
encode = msgspec.json.Encoder().encode


class ShareRecord(Record, array_like=True):
    """A stored reference count for Debezium input: how many database rows in one Kafka partition
    map to the same node, count total or keyed edge, and the time of their last event about it."""

    rows: int
    time: float


_read_share = msgspec.json.Decoder(ShareRecord).decode


class Effect(msgspec.Struct, gc=False):
    """The result of decoding one database change: its events, its error messages, and its writes to
    the decoder's stored state."""

    partition: str
    """The partition under whose name the change updates `ShareRecord`s."""
    now: float
    expires: float
    """The wall-clock time at which rows that the change deletes may be forgotten."""
    events: list[Draft] = msgspec.field(default_factory=list)
    faults: list[str] = msgspec.field(default_factory=list)
    """The reason for each event that could not be made."""
    notes: list[MemoryNote] = msgspec.field(default_factory=list)
    unmapped: str | None = None
    """The reason why no mapping applies to the row, or None."""

    def sound(self, outcomes: list[Outcome] | None) -> list[Draft]:
        """Return the valid events in `outcomes`, a list of events and error messages made from a
        database row, and add the errors to `faults`. An event dated far in the future counts as an
        error, since the row's later events would have to come after it."""
        events = []
        for outcome in outcomes or ():
            if isinstance(outcome, str):
                self.faults.append(outcome)
            elif fault := fault_of_time(outcome.get("time", self.now), self.now):
                self.faults.append(fault)
            else:
                events.append(outcome)
        return events


class Step(msgspec.Struct, gc=False):
    """The facts about one change of a database row, as Debezium reports it, that decide the times
    and the keys of the graph events made from it."""

    name: str
    """The row's name, with which the keys of its edges start."""
    time: float
    updated: bool
    remembered: bool
    again: bool
    """Whether the change may be a repeat of the row's known values, as a snapshot is."""


def add_difference(
    old: list[Draft], new: list[Draft], step: Step, memory: Memory, effect: Effect
) -> None:
    """Append to `effect` the events that update the graph and the counts when a database row
    changes, given the events that it mapped to before (`old`) and maps to now (`new`)."""
    added, setting, former = [], [], {}
    for draft in new:
        if subject := subject_of(draft):
            setting.append((subject, draft))
        else:
            added.append(draft)
    for draft in old:
        if (subject := subject_of(draft)) and any(subject == own for own, _ in setting):
            former[subject] = draft
        elif draft in added and (step.again or draft["op"] == "count"):
            added.remove(draft)
        else:
            if draft["op"] == "edge":
                step.time = max(step.time, draft.get("time", step.time))
            event = undoing(draft, step.time)
            if event and _share(event, subject, -step.remembered, step, memory, effect) <= 0:
                effect.events.append(event)
    for draft in added:
        effect.events.append(draft if "time" in draft else {"time": step.time} | draft)
    for subject, draft in setting:
        if event := _event(draft, was := former.get(subject), step):
            _share(event, subject, not (step.remembered and was), step, memory, effect)
            effect.events.append(event)


def is_unshared(rule: EventMapping) -> bool:
    """Whether a mapping makes events that no other row can replace: counts that only add, or edges
    whose key is their row's."""
    given = rule.fields.keys() | rule.set.keys()
    return (rule.op == "count" and "total" not in given) or (
        rule.op == "edge" and "key" not in given
    )


def first_events(made: list[Draft], time: float) -> list[Draft]:
    """Return what `add_difference` gives for a new row whose mappings are all `is_unshared`."""
    counts, edges = [], []
    for draft in made:
        if draft["op"] == "edge":
            draft.setdefault("time", time)
            edges.append(dict(draft))
        else:
            counts.append(draft)
    return counts + edges


def share_key(subject: Subject | None, name: str, memory: Memory) -> bytes | None:
    """Return the storage key of a reference count: how many database rows produce the same node,
    edge or count total, the `subject`. Return None if no count is needed, because only the row
    called `name` can produce it."""
    if not subject or subject[0] == "pair" or subject[1].startswith(name):
        return None
    return subject_key(subject, ordered=memory.ordered)


def _share(
    event: Draft, subject: Subject | None, gained: int, step: Step, memory: Memory, effect: Effect
) -> int:
    """Update a reference count: add `gained` to the number of database rows that produce the
    event's node, edge or count total, and return that number over all Kafka partitions.

    Several rows can produce one node, which is removed only with the last. They may be in several
    partitions, so the event is given a time after that of the one decoded before it.
    """
    if not (identity := share_key(subject, step.name, memory)):
        return 0
    own = effect.partition
    shares = {part: _read_share(data) for part, data in memory.recall(identity).items()}
    latest = max((share.time for share in shares.values()), default=-math.inf)
    event["time"] = max(float(event["time"]), math.nextafter(latest, math.inf))
    rows = gained + (shares[own].rows if own in shares else 0)
    shares[own], expires = ShareRecord(rows, event["time"]), None if rows else effect.expires
    effect.notes.append(memory.note(identity, own, encode(shares[own]), expires))
    return sum(share.rows for share in shares.values())


def _event(draft: Draft, former: Draft | None, step: Step) -> Draft | None:
    """Return the event to emit for a changed database row: `draft`, the node, count or edge event
    that the row now maps to, with its time filled in. Return None if the row's `former` event said
    the same.

    An edge's `draft` is updated with that time, so that a later replacement is never dated earlier.
    """
    was = former if step.remembered else None
    if draft["op"] != "edge":
        if draft == was and (step.again or draft["op"] == "count"):
            return None
        if step.updated and draft["op"] == "node":  # it must outdo any removal since it was made
            return draft | {"time": step.time}
        return {"time": step.time} | draft
    own, floor = draft.get("time"), was["time"] if was else -math.inf
    if was and draft | {"time": floor} == was and (step.again if own is None else own <= floor):
        draft["time"] = floor
        return None
    if own is not None and was and pair_of(was) == pair_of(draft):
        draft["time"] = max(own, floor)
    elif own is None or former or step.remembered:
        draft["time"] = max(step.time, floor, -math.inf if own is None else own)
    return dict(draft)


def pair_of(edge: Draft) -> Subject | None:
    """Return the two nodes of an edge, whatever its key."""
    return subject_of({name: value for name, value in edge.items() if name != "key"})


def subject_of(draft: Draft) -> Subject | None:
    """Return the edge, node or total that an event sets, and that a later event would replace. None
    for a count that only adds."""
    if (op := draft["op"]) == "edge" and "key" in draft:
        return "edge", str(draft["key"])
    if op == "edge":
        return "pair", *sorted((str(draft["source"]), str(draft["target"])))
    if op == "count" and "total" in draft:
        cell = (str(draft.get(name)) for name in ("stream", "node", "stratum"))
        return "total", *cell, repr(float(draft["time"]))
    return ("node", str(draft["id"])) if op == "node" else None


def undoing(draft: Draft, time: float) -> Draft | None:
    """Return the event that cancels the event `draft`, or None if there is none. A node or an edge
    is removed at `time`. A count is negated, or a total set to 0, at its original time."""
    match draft:
        case {"op": "edge", "key": key}:
            return {"op": "remove_edge", "time": time, "key": key}
        case {"op": "edge" | "node" as op}:
            return {"op": f"remove_{op}", "time": time, **{n: draft[n] for n in NAMING[op]}}
        case {"op": "count"}:
            factor, amount = (0, "total") if "total" in draft else (-1, "value")
            names = [amount, *["denominator"] * ("denominator" in draft)]
            kept = {name: value for name, value in draft.items() if name != "baseline"}
            return kept | {name: factor * real(draft.get(name, 1)) for name in names}
    return None
