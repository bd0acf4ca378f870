"""Applies events to a rule's stored edges one by one, and searches from each for the matches that
it makes or ends.

A match of a rule without a window keeps one set of edges as its witness. When one of those goes, or
something else may have spoilt the match, it is *doubted*, and searched for again among its own
nodes.

An event that comes after its time is matched all the same. But if something that it might have
matched has gone meanwhile, it is also noted as *late*, for the caller to look at its time again.
"""

from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.patterns.programs import truth
from graphvigil.scoring.rules.occurrences import (
    EdgeIndex,
    fetch,
    index,
    pair_key,
    pool_has_room,
    pop,
    push,
    relist,
    unindex,
)
from graphvigil.scoring.rules.plan import FIXED, MATCH_WORK, Plan, Scalars
from graphvigil.scoring.rules.recording import DIED, FIND, RECALL, MatchTable, Scratch, tell
from graphvigil.scoring.rules.search import search
from graphvigil.scoring.rules.tables import claim, slot_of

EDGE, REMOVE_KEY, REMOVE_PAIR, NODE, REMOVE_NODE = range(5)
"""An event's `op`. An edge that fits no link is still one, if it has a key to take over."""
UNCHANGED = np.inf
"""The value of a feature whose attribute a node event does not name."""
EVENT = np.dtype(
    [
        ("at", "f8"),  # the clock at which it takes effect
        ("time", "f8"),
        ("key", "i8"),
        ("serial", "i8"),
        ("source", "i4"),  # or the node
        ("target", "i4"),
        ("fits", "i4"),
        ("op", "i4"),
    ]
)
FINISHED, PAUSED, CRAMPED = range(3)
"""Why `follow` stopped: it is done; it has worked for long; or it needs more room."""
SPARE = 8
"""One event records at most so many matches beyond those that `max_work` allows."""
_SLICE, MUCH_NEWS = 20_000_000, 32_768
"""It pauses once it has taken so many steps, or has so much news."""
_AHEAD = 32
_RECENT = 32
"""So many of a pair's latest occurrences are compared with a new one, to see if it renews one."""


@tight
def follow(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    scratch: Scratch,
    events: Array,
    values: Array,
    until: float,
) -> tuple[int, int]:
    """Apply queued events to a rule's edges, find the matches that each makes or ends, and then let
    time come to `until`. Returns how many were applied, and why it stopped."""
    rule, tally, progress = plan.rule, store.tally[0], found.progress[0]
    done, room = 0, rule.max_work // MATCH_WORK + SPARE
    while pool_has_room(store) and progress.matches + room <= len(found.matches):
        progress.spent += progress.work
        progress.spent += MATCH_WORK * progress.listed
        progress.event += 1
        progress.work = progress.listed = progress.longest = progress.deferred = 0
        if progress.doubts:
            _verify(plan, store, found, scratch)
            continue
        if progress.spent > _SLICE or progress.news > MUCH_NEWS:
            return done, PAUSED
        at = max(tally.now, events[done].at if done < len(events) else until)
        expiring = tally.heaped > 0 and store.heap[0].time <= at
        tally.now = max(tally.now, store.heap[0].time) if expiring else at
        while (
            tally.retired < tally.occurrences
            and store.occurrences[tally.retired].arrived + rule.retention < tally.now
        ):
            if tally.retired % _AHEAD == 0:
                ahead = min(tally.retired + _AHEAD, tally.occurrences)
                progress.fetched += fetch(store, store.occurrences, tally.retired + 0, ahead)
            _retire(store, tally.retired, rule.forbidden)
            tally.retired += 1
        if expiring:
            _expire(plan, store, found, scratch)
            continue
        if done == len(events):
            return done, FINISHED
        if done % _AHEAD == 0:
            progress.fetched += fetch(store, events, done, done + _AHEAD)
        event = events[done]
        event.fits = event.fits if event.fits and _castable(plan, store, event) else 0
        stale, required = event.time + rule.lateness < tally.now, event.fits & ~rule.forbidden
        late = stale or event.time < (tally.now if rule.settles else tally.disturbed)
        late |= event.time < tally.disturbed
        if stale and required:
            event.fits &= rule.forbidden
            tally.disturbed = max(tally.disturbed, event.time + rule.reach)
        if event.op == EDGE or event.op == REMOVE_KEY:
            late |= _set_edge(plan, store, found, scratch, event, values, done)
        elif event.op == REMOVE_PAIR:
            _remove_pair(plan, store, found, scratch, event)
        else:
            late |= _set_node(plan, store, found, scratch, event, values, done)
        if late or progress.deferred:
            _note_late(plan, found, event, tally.now + 0.0, required != 0)
        done += 1
    return done, CRAMPED


@tight
def recast(plan: Plan, store: EdgeIndex, scratch: Scratch, first: int, last: int) -> None:
    """Work out which template nodes each graph node from `first` up to `last` can stand for, by its
    id and values, and store that as its bit mask `roles`."""
    nodes, values = scratch.nodes, store.node_values
    for node in range(first, last):
        nodes[0], roles = node, 0
        for bit in range(len(plan.roles)):
            span = plan.code, plan.roles[bit].start, plan.roles[bit].end
            if span[1] == span[2] or truth(*span, values, nodes, values, nodes, scratch.stack) == 1:
                roles |= 1 << bit
        store.nodes[node].roles = roles


@inlined
def _note_late(plan: Plan, found: MatchTable, event: Any, now: float, required: bool) -> None:
    """Note the span of time that must be matched again because an event came late. For an edge that
    is its own time. A change of a node, or of an edge that must be absent, may matter at any time
    since."""
    progress, removes = found.progress[0], event.op != EDGE or event.key != 0
    lasting = event.op >= NODE or (removes and plan.rule.forbidden != 0)
    if lasting or required or (removes and len(plan.terms) > 0):
        item, progress.late = found.late[progress.late], progress.late + 1
        item.first, item.serial = event.time, event.serial
        item.last = max(now, event.time) if lasting else event.time


@inlined
def _set_edge(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    scratch: Scratch,
    event: Any,
    values: Array,
    row: int,
) -> bool:
    """Apply an event that adds an edge, replacing any with the same key, or that removes the edge
    with that key, and update the matches. Returns whether the new edge was already removed,
    replaced or expired when it came."""
    rule, tally, u, v = plan.rule, store.tally[0], event.source, event.target
    old = freed = new = -1
    outranked = False
    if event.key:
        slot = store.keyed[slot_of(store.keyed, event.key)]
        old = slot.occurrence if slot.key and store.occurrences[slot.occurrence].fits else -1
        outranked = _removed_since(store.removals, event.key, event.time)
        outranked = outranked or (old >= 0 and store.occurrences[old].time > event.time)
        old = -1 if outranked else old
        if not outranked:
            store.removals[claim(store.removals, event.key)].time = event.time
    if old >= 0:
        freed = old if store.occurrences[old].fits & rule.forbidden else -1
        _recall(plan, store, found, scratch, old)
        _remove(rule, store, found, old)
    gone = event.fits != 0 and (outranked or not _alive(plan, store, event))
    if gone or event.fits & rule.forbidden:
        tally.disturbed = max(tally.disturbed, tally.now)
    if event.fits and not gone and not (rule.copies and _renew(plan, store, event, values, row)):
        new, tally.occurrences = tally.occurrences, tally.occurrences + 1
        edge = store.occurrences[new]
        edge.time, edge.arrived, edge.key = event.time, tally.now, event.key
        edge.source, edge.target, edge.serial = u, v, event.serial
        edge.fits, edge.match = event.fits, -1
        for column in range(store.edge_values.shape[1]):
            store.edge_values[new, column] = values[row, column]
        index(store, new, rule.copies == 0)
        if event.key:
            store.keyed[claim(store.keyed, event.key)].occurrence = new
        if np.isfinite(event.time + rule.ttl):
            push(store.heap, tally, event.time + rule.ttl, new)
    if freed >= 0:
        gap = store.occurrences[freed]
        search(plan, store, found, scratch, gap.source + 0, gap.target + 0, -1, FIND, -1)
    if new >= 0:
        if event.fits & rule.forbidden and not rule.windowed:
            _doubt_around(store, found, u + 0, v + 0)
        if event.time >= tally.searching:
            search(plan, store, found, scratch, u + 0, v + 0, new, FIND, -1)
    return bool(gone)


@inlined
def _alive(plan: Plan, store: EdgeIndex, event: Any) -> bool:
    """Whether an edge has not expired, and neither its pair nor an end has been removed since."""
    if event.time < max(store.nodes[event.source].removed, store.nodes[event.target].removed):
        return False
    if -np.inf < event.time + plan.rule.ttl <= store.tally[0].now:
        return False
    return not _removed_since(store.removals, _either_way(store.nodes, event), event.time)


@inlined
def _castable(plan: Plan, store: EdgeIndex, event: Any) -> bool:
    """Whether an event's edge could stand for some edge of the template, as far as the ids of its
    two ends tell."""
    source, target = store.nodes[event.source], store.nodes[event.target]
    usable, loop = event.fits & plan.rule.forbidden != 0, event.source == event.target
    for number in range(len(plan.variants)):
        for s in range(plan.variants[number].edges if not usable else 0):
            step = plan.steps[number, s]
            a, b = (
                FIXED + min(step.source, plan.rule.named),
                FIXED + min(step.target, plan.rule.named),
            )
            forward, back = (
                source.roles >> a & target.roles >> b,
                source.roles >> b & target.roles >> a,
            )
            fits = event.fits >> step.link & (forward | back & step.undirected) & 1 != 0
            usable = usable or (fits and (step.source == step.target) == loop)
    return bool(usable)


@inlined
def _either_way(nodes: Array, event: Any) -> Any:
    return (
        pair_key(nodes, event.source, event.target) + pair_key(nodes, event.target, event.source)
        | 1
    )


@tight
def _removed_since(removals: Array, key: int, time: float) -> bool:
    slot = removals[slot_of(removals, key)]
    return bool(slot.key != 0 and slot.time > time)


@inlined
def _renew(plan: Plan, store: EdgeIndex, event: Any, values: Array, row: int) -> bool:
    """Avoid storing a redundant parallel edge: if its pair of nodes already has as many equivalent
    edges as one match of the rule can use, give the oldest of them the new edge's time instead.
    Returns whether the pair has so many."""
    pair = store.between[slot_of(store.between, pair_key(store.nodes, event.source, event.target))]
    count, oldest, end, now = 0, -1, pair.start + pair.size, store.tally[0].now
    renewing = event.key == 0 and event.time <= now
    for at in range(max(pair.start, end - _RECENT), end if renewing else 0):
        number = store.pool[at].occurrence
        edge = store.occurrences[number]
        alike = edge.key == 0 and edge.fits == event.fits and edge.time <= now
        for column in range(store.edge_values.shape[1]):
            a, b = store.edge_values[number, column], values[row, column]
            alike = alike and (a == b or (np.isnan(a) and np.isnan(b)))
        count += alike
        if alike and (oldest < 0 or edge.time < store.occurrences[oldest].time):
            oldest = number
    if count >= plan.rule.copies and event.time >= store.occurrences[oldest].time:
        edge = store.occurrences[oldest]
        if edge.time == -np.inf and np.isfinite(event.time + plan.rule.ttl):
            push(store.heap, store.tally[0], event.time + plan.rule.ttl, oldest)
        edge.time, edge.serial = event.time, event.serial
    return count >= plan.rule.copies


@inlined
def _recall(plan: Plan, store: EdgeIndex, found: MatchTable, scratch: Scratch, number: int) -> None:
    """Before removing an edge that the template forbids, remember the matches near it that already
    exist. The search after the removal then reports only the matches that this edge had
    prevented."""
    edge = store.occurrences[number]
    if plan.rule.windowed and edge.fits & plan.rule.forbidden:
        node = _quieter(store.around, edge.source + 0, edge.target + 0)
        search(plan, store, found, scratch, node, -1, -1, RECALL, -1)


@tight
def _remove(rule: Scalars, store: EdgeIndex, found: MatchTable, number: int) -> None:
    """Remove the stored edge `number` from a rule's index. The matches that use it are withdrawn,
    or if the rule has no time window, queued to be searched for again with other edges."""
    edge, progress, tally = store.occurrences[number], found.progress[0], store.tally[0]
    unindex(store, number, rule.copies == 0)
    tally.disturbed = max(tally.disturbed, tally.now)
    entry = edge.match + 0
    while entry >= 0:
        row, entry = entry >> 4, found.chains[entry >> 4, entry & 15]
        if found.matches[row].alive:
            found.matches[row].alive = False
            if rule.windowed:
                tell(found.news, progress, tally.now, DIED, row)
            else:
                found.doubts[progress.doubts], progress.doubts = row, progress.doubts + 1


@inlined
def _remove_pair(
    plan: Plan, store: EdgeIndex, found: MatchTable, scratch: Scratch, event: Any
) -> None:
    u, v, freed = event.source + 0, event.target + 0, False
    if not _removed_since(store.removals, _either_way(store.nodes, event), event.time):
        store.removals[claim(store.removals, _either_way(store.nodes, event))].time = event.time
    for key in (pair_key(store.nodes, u, v), pair_key(store.nodes, v, u)):
        pair = store.between[slot_of(store.between, key)]
        for place in range(pair.size - 1, -1, -1):
            number = store.pool[pair.start + place].occurrence + 0
            if store.occurrences[number].time <= event.time:
                frees = store.occurrences[number].fits & plan.rule.forbidden != 0
                if not freed:
                    _recall(plan, store, found, scratch, number)
                _remove(plan.rule, store, found, number)
                freed = freed or frees
    if freed:
        search(plan, store, found, scratch, u, v, -1, FIND, -1)


@inlined
def _expire(plan: Plan, store: EdgeIndex, found: MatchTable, scratch: Scratch) -> None:
    """Remove the edge whose time to live ends first, unless it has been renewed or removed
    since."""
    tally, number, due = store.tally[0], store.heap[0].occurrence + 0, store.heap[0].time
    edge = store.occurrences[number]
    pop(store.heap, tally)
    if edge.fits and edge.time + plan.rule.ttl > due:
        push(store.heap, tally, edge.time + plan.rule.ttl, number)
    elif edge.fits:
        frees = edge.fits & plan.rule.forbidden
        _recall(plan, store, found, scratch, number)
        _remove(plan.rule, store, found, number)
        if frees:
            search(plan, store, found, scratch, edge.source + 0, edge.target + 0, -1, FIND, -1)


@inlined
def _retire(store: EdgeIndex, number: int, forbidden: int) -> None:
    """Drop the stored edge `number`, which has left the rule's time window. If it is the only
    evidence of an edge that the template forbids (bit mask `forbidden`), it is kept for that
    purpose alone."""
    edge = store.occurrences[number]
    needed = edge.fits & forbidden
    if needed:
        key = pair_key(store.nodes, edge.source, edge.target)
        pair = store.between[slot_of(store.between, key)]
        latest = store.occurrences[store.pool[pair.start + pair.size - 1].occurrence]
        if latest.serial != edge.serial and latest.key == 0 and not needed & ~latest.fits:
            needed = 0
    if needed:
        for side in range(2):
            relist(store, number + 0, side, edge.fits & ~needed, edge.time + 0.0, False)
        edge.fits = needed
    elif edge.fits:
        unindex(store, number, True)


@inlined
def _set_node(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    scratch: Scratch,
    event: Any,
    values: Array,
    row: int,
) -> bool:
    """Apply an event that sets a node's attributes, or removes the node, to a rule's copy of the
    graph, and update the rule's matches. A removal clears the attributes, and removes the node's
    edges too. Returns whether a later event had already overridden any of the change."""
    number, tally = event.source + 0, store.tally[0]
    node, changed, outranked = store.nodes[number], False, False
    if event.time < node.removed:
        return True
    if event.op == REMOVE_NODE:
        node.removed = event.time
        for side in range(2):
            listed = store.around[2 * number + side]
            for place in range(listed.size - 1, -1, -1):
                occurrence = store.pool[listed.start + place].occurrence + 0
                if store.occurrences[occurrence].time <= event.time:
                    _remove(plan.rule, store, found, occurrence)
    for column in range(store.node_values.shape[1]):
        old, new = store.node_values[number, column], values[row, column]
        if new != UNCHANGED and event.time >= store.node_times[number, column]:
            changed = changed or not (old == new or (np.isnan(old) and np.isnan(new)))
        elif new != UNCHANGED:
            outranked = True
    linked = changed and store.around[2 * number].size + store.around[2 * number + 1].size > 0
    roles = node.roles
    # The values are set twice if it turns out to matter what matched before them.
    for attempt in range(2):
        _swap_values(store, number, event.time, values, row)
        recast(plan, store, scratch, number, number + 1)
        matters = linked and (plan.rule.compares_nodes or node.roles != roles)
        if attempt or not (matters and plan.rule.windowed):
            break
        _swap_values(store, number, event.time, values, row)
        node.roles = roles
        search(plan, store, found, scratch, number, -1, -1, RECALL, -1)
    if changed and (plan.rule.compares_nodes or roles & ~node.roles):
        tally.disturbed = max(tally.disturbed, tally.now)
    if matters and not plan.rule.windowed:
        _doubt_around(store, found, number, number)
    if matters and (plan.rule.compares_nodes or node.roles & ~roles):
        search(plan, store, found, scratch, number, -1, -1, FIND, -1)
    return outranked


@inlined
def _swap_values(store: EdgeIndex, node: int, time: float, values: Array, row: int) -> None:
    """Apply a node event's attribute values, `values[row]`, to the stored node, except where the
    stored value is newer than `time`. The values that they replace are left in `values[row]`."""
    for column in range(store.node_values.shape[1]):
        old, new = store.node_values[node, column], values[row, column]
        if new != UNCHANGED and time >= store.node_times[node, column]:
            store.node_values[node, column], values[row, column] = new, old
            store.node_times[node, column] = time


@tight
def _quieter(around: Array, u: int, v: int) -> int:
    busier = (
        around[2 * u].size + around[2 * u + 1].size > around[2 * v].size + around[2 * v + 1].size
    )
    return v if busier else u


@tight
def _doubt_around(store: EdgeIndex, found: MatchTable, u: int, v: int) -> None:
    """Queue the current matches that hold both u and v, to be searched for again in case they have
    ended."""
    node, progress = _quieter(store.around, u, v), found.progress[0]
    for side in range(2):
        listed = store.around[2 * node + side]
        for at in range(listed.start, listed.start + listed.size):
            entry = store.occurrences[store.pool[at].occurrence].match + 0
            while entry >= 0:
                row, entry = entry >> 4, found.chains[entry >> 4, entry & 15]
                for i in range(found.nodes.shape[1]):
                    if found.matches[row].alive and found.nodes[row, i] == u + v - node:
                        found.matches[row].alive = False
                        found.doubts[progress.doubts], progress.doubts = row, progress.doubts + 1


@inlined
def _verify(plan: Plan, store: EdgeIndex, found: MatchTable, scratch: Scratch) -> None:
    """Recheck the last match that was queued as perhaps ended, by searching among its own nodes,
    and record its end if no edges support it."""
    progress = found.progress[0]
    progress.doubts, progress.standing = progress.doubts - 1, progress.standing - 1
    row = found.doubts[progress.doubts] + 0
    slot = found.standing[slot_of(found.standing, found.matches[row].key)]
    slot.lives = False
    search(plan, store, found, scratch, found.nodes[row, 0] + 0, -1, -1, FIND, row)
    if not slot.lives:
        tell(found.news, progress, store.tally[0].now, DIED, row)
