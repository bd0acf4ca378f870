"""The matches that a search has found, and how it records them."""

from typing import Any, NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, Digests
from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.rules.occurrences import EdgeIndex
from graphvigil.scoring.rules.plan import COUNT, DISTINCT, MATCHES, MAX, MIN, Plan
from graphvigil.scoring.rules.tables import claim, hashed, hashed_value, slot_of

FIND, RECALL = range(2)
"""Why a search runs: to record matches, or to note those that a change is not to report again."""
BORN, DIED, HUB, REFUSED, KNOWN, REFUTED = range(6)
"""The kinds of news. `HUB` is about a node, `REFUSED` says that `max_matches` was reached,
`KNOWN` is a birth that is no news, and `REFUTED` says that what a match lacked has come late."""
BUSY_FOR = 3600.0
"""For so long after a search failed at a hub, its long lists are not tried again in full."""

MATCH = np.dtype(
    [
        ("time", "f8"),  # of its latest edge
        ("key", "i8"),  # of its group; for a standing match, of its nodes and its group
        ("due", "f8"),  # see `absence.Waits`
        ("ordinal", "i8"),  # its number in its streak, until a notice has shown it
        ("before", "i4"),  # the last match before it that no notice has shown
        ("earlier", "i4"),  # its neighbours by time in its group
        ("later", "i4"),
        ("variant", "i2"),
        ("stage", "i1"),
        ("alive", "?"),
        ("repeat", "?"),  # another mapping of a match that is already recorded
        ("withdrawn", "?"),  # its group has heard that it is not alive
        ("dropped", "?"),  # it is not in its group's list
        ("counted", "?"),  # in an incident
        ("summed", "?"),  # in its group's aggregates
    ],
    align=True,
)
NEWS = np.dtype([("time", "f8"), ("kind", "i4"), ("about", "i4")])
LATE = np.dtype([("first", "f8"), ("last", "f8"), ("serial", "i8")])
"""The times at which an event should have taken effect, if it came too late for that."""
STANDING = np.dtype([("key", "i8"), ("lives", "?")], align=True)
SIGHTING = np.dtype([("key", "i8"), ("event", "i8")])
PROGRESS = np.dtype(
    [
        *((name, "i8") for name in ("matches", "standing", "news", "doubts", "event", "work")),
        ("late", "i8"),
        ("listed", "i8"),  # the matches of this event
        ("cut", "i8"),  # whether this search has left candidates untried
        ("deferred", "i8"),  # whether one of this event's was put off
        ("spent", "i8"),  # the work of the events since the news was last read
        ("busiest", "i8"),  # the node whose list was the longest in this event's searches
        ("longest", "i8"),
        ("fetched", "i8"),
        ("refused", "f8"),  # when that was last news
    ]
)


class MatchTable(NamedTuple):
    """The arrays that hold a rule's matches, a row each, and the unread records of which have begun
    or ended."""

    progress: Array
    matches: Array
    nodes: Array
    edges: Array
    chains: Array
    """For each edge of a match, the next entry with that occurrence: match << 4 | step, or -1."""
    values: Array
    """What it adds to each term of `having`, or NaN; and then the rule's `kept_values`."""
    standing: Array
    doubts: Array
    """Standing matches that may have ended."""
    news: Array
    late: Array


class Scratch(NamedTuple):
    """The reusable working arrays of the backtracking search for a rule's matches."""

    nodes: Array
    edges: Array
    levels: Array
    candidates: Array
    spans: Array
    sightings: Array
    stack: Array


@tight
def tell(news: Array, progress: Any, time: float, kind: int, about: int) -> None:
    """Append an item to `news`, a rule matcher's log of changes, such as that a match has begun or
    ended. `about` is the index of the match, or of a node."""
    item = news[progress.news]
    item.time, item.kind, item.about = time, kind, about
    progress.news += 1


@inlined
def _keys(
    plan: Plan, store: EdgeIndex, found: MatchTable, scratch: Scratch, number: int
) -> tuple[int, int, int]:
    """Store the attribute values that are kept with a newly found match. Returns three hashes: of
    its set of nodes, of its group, and of the kept values that are not in `group_by`."""
    whole = group = others = 0
    for i in range(plan.variants[number].nodes):
        whole += store.nodes[scratch.nodes[i]].hash
        if plan.rule.grouped >> i & 1:
            group += hashed(store.nodes[scratch.nodes[i]].hash + i)
    for k in range(len(plan.kept)):
        kept, value = plan.kept[k], np.nan
        for s in range(plan.variants[number].edges if kept.is_edge else 0):
            if plan.steps[number, s].link == kept.part:
                value = store.edge_values[scratch.edges[s], kept.column]
        value = value if kept.is_edge else store.node_values[scratch.nodes[kept.part], kept.column]
        found.values[found.progress[0].matches, len(plan.terms) + k] = value
        if k < plan.rule.group_values:
            group += hashed(hashed_value(value) + 2 * k)
        else:
            others += hashed(hashed_value(value) + 2 * k)
    return whole, group if plan.rule.grouped or plan.rule.group_values else whole, others


@inlined
def record_nodes(
    plan: Plan, store: EdgeIndex, found: MatchTable, scratch: Scratch, number: int, doubted: int
) -> bool:
    """Store the match that the search has just found, for a rule with no time window, unless the
    same nodes already match. Returns whether this confirms `doubted`, the index of an earlier match
    that is being rechecked, or -1 for none."""
    progress, now = found.progress[0], store.tally[0].now
    whole, group, _ = _keys(plan, store, found, scratch, number)
    key = hashed(hashed(whole) + group)
    if found.standing[slot_of(found.standing, key)].lives:
        return False
    if doubted >= 0 and key != found.matches[doubted].key:
        return False
    first, last = np.inf, -np.inf
    for s in range(plan.variants[number].edges):
        time = store.occurrences[scratch.edges[s]].time
        if time > -np.inf:
            first, last = min(first, time), max(last, time)
    if first + plan.rule.ttl <= last:  # an edge came early, and another will not live to see it
        return False
    progress.listed += 1
    if progress.standing >= plan.rule.max_matches:
        if not now < progress.refused + BUSY_FOR:
            progress.refused = max(now, -1e15)
            tell(found.news, progress, now, REFUSED, 0)
        return False
    found.standing[claim(found.standing, key)].lives = True
    progress.standing += 1
    _append(plan, store, found, scratch, number, key, False)
    if doubted < 0:
        tell(found.news, progress, now, BORN, progress.matches - 1)
    return doubted >= 0


@inlined
def record_occurrences(
    plan: Plan, store: EdgeIndex, found: MatchTable, scratch: Scratch, number: int, purpose: int
) -> None:
    """Record the match that a search has just completed in `scratch`, for a rule with a time
    window, once for each `group_by` group. Another assignment of the same edges to the template is
    recorded only if it adds something to a `having` aggregate."""
    progress, variant = found.progress[0], plan.variants[number]
    _, group, others = _keys(plan, store, found, scratch, number)
    match = group + others
    for s in range(variant.edges):
        match += hashed(scratch.edges[s])
    if others:  # a match that was there before a change is not new in another mapping either
        known = hashed(match - others + 1)
        if purpose == RECALL:
            _first_sight(scratch.sightings, known, progress.event)
        elif (
            scratch.sightings[_slot_for(scratch.sightings, known, progress.event)].event
            == progress.event
        ):
            return
    useful = new = _first_sight(scratch.sightings, hashed(match), progress.event)
    for t in range(len(plan.terms)):
        term, value, parts = plan.terms[t], np.nan, t
        if term.function == MATCHES or term.of_gaps:
            found.values[progress.matches, t] = 1.0 if new else np.nan
            continue
        for s in range(variant.edges if term.is_edge else 1):
            if not term.is_edge or plan.steps[number, s].link == term.part:
                row = scratch.edges[s] if term.is_edge else scratch.nodes[term.part]
                own = (store.edge_values if term.is_edge else store.node_values)[row, term.column]
                own = 1.0 if term.function == COUNT and not np.isnan(own) else own
                value, parts = combined(term.function, value, own), parts + hashed(~row)
        fresh = _first_sight(scratch.sightings, hashed(match + hashed(parts)), progress.event)
        found.values[progress.matches, t], useful = value if fresh else np.nan, useful or fresh
    if useful:
        progress.listed += 1
        if purpose == FIND:
            _append(plan, store, found, scratch, number, hashed(group), not new)
            tell(found.news, progress, store.tally[0].now, BORN, progress.matches - 1)


@tight
def combined(function: int, a: float, b: float) -> float:
    """Combine two partial values of an aggregate. NaN stands for no value."""
    if np.isnan(a) or np.isnan(b) or function == DISTINCT:
        return a if np.isnan(b) else b
    return min(a, b) if function == MIN else max(a, b) if function == MAX else a + b


@tight
def _first_sight(sightings: Array, key: int, event: int) -> bool:
    """Add a key to the hash set of what the present event has matched. Returns whether the key is
    new."""
    slot = sightings[_slot_for(sightings, key, event)]
    new, slot.key, slot.event = slot.event != event, key, event
    return bool(new)


@inlined
def _slot_for(sightings: Array, key: int, event: int) -> int:
    """Probe `sightings`, a hash set of what has been matched for the present `event`. Return the
    index of `key`, or else of a free position for it. Positions that other events filled count as
    free."""
    at = (key >> 8) & (len(sightings) - 1)
    while sightings[at].event == event and sightings[at].key != key:
        at = (at + 1) & (len(sightings) - 1)
    return at


@inlined
def _append(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    scratch: Scratch,
    number: int,
    key: int,
    repeat: bool,
) -> None:
    row, variant = found.progress[0].matches, plan.variants[number]
    found.progress[0].matches += 1
    match = found.matches[row]
    match.time, match.key, match.variant, match.repeat = -np.inf, key, number, repeat
    match.alive = match.dropped = True
    match.withdrawn = match.counted = match.summed = False
    match.stage = match.ordinal = 0
    for i in range(found.nodes.shape[1]):
        found.nodes[row, i] = scratch.nodes[i] if i < variant.nodes else -1
    for s in range(found.edges.shape[1]):
        found.edges[row, s] = scratch.edges[s] if s < variant.edges else -1
        if s < variant.edges:
            edge = store.occurrences[scratch.edges[s]]
            match.time = max(match.time, edge.time)
            if plan.rule.chained:
                found.chains[row, s], edge.match = edge.match, row << 4 | s


@tight
def digest(occurrences: Array, found: MatchTable, rows: Array, digests: Digests) -> None:
    """Write to `digests` a hash that identifies each of a rule's matches in `rows`. It is made from
    the key of the match's group and the sequence numbers of its edge events."""
    for at, row in enumerate(rows):
        total = found.matches[row].key
        for number in found.edges[row]:
            total += hashed(occurrences[number].serial) if number >= 0 else 0
        digests[at] = hashed(total)


@tight
def rechain(occurrences: Array, edges: Array, chains: Array, count: int) -> None:
    """Rebuild each edge's linked list of the matches that use it, from the first `count` matches,
    so that removing an edge can find the matches that it ends."""
    for row in range(count):
        for s in range(edges.shape[1]):
            if edges[row, s] >= 0:
                edge = occurrences[edges[row, s]]
                chains[row, s], edge.match = edge.match, row << 4 | s
