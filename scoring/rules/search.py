"""The backtracking search for a rule's matches, outward from one edge, node pair or node.

The search has no fixed order. At each depth it counts the candidate edge events in the times still
allowed, for every template edge that touches the nodes already chosen, and takes the one that has
fewest.

At a hub it first tries only a limited number. If that leaves candidates untried, the search is put
off, or done again with a larger budget. It gives up only on an edge that has too many matches, or
once that budget has run out too, and then reports the hub.
"""

from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.patterns.programs import truth
from graphvigil.scoring.rules.lookups import look_up, narrowed_times
from graphvigil.scoring.rules.occurrences import EdgeIndex, during, pair_key
from graphvigil.scoring.rules.plan import MATCH_WORK, WAY_BACK, Plan, Scalars
from graphvigil.scoring.rules.recording import (
    BUSY_FOR,
    HUB,
    MatchTable,
    Scratch,
    record_nodes,
    record_occurrences,
    tell,
)
from graphvigil.scoring.rules.tables import slot_of

_SHORT = 24
_NEARBY = 48
"""The most nodes, on each side of an edge, among which a way back is first looked for."""
GLANCE = 8
"""Of a list that is too long, so many of the latest are still tried."""

LEVEL = np.dtype([(name, "i8") for name in ("step", "node", "next", "end")])
SPAN = np.dtype([(name, "i8") for name in ("start", "end", "far")])
"""A part of the pool with candidates. If `far` is a node, they must lead to it."""


@tight
def search(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    scratch: Scratch,
    u: int,
    v: int,
    edge: int,
    purpose: int,
    doubted: int,
) -> None:
    """Find and record the matches that use the edge `edge` from u to v. If `edge` is -1, find those
    that need an edge between u and v to be absent; and if v is -1 too, those that have the node u.

    Given the row of a match that may have ended, `doubted`, it looks only for other edges among the
    same nodes.
    """
    rule, progress, now = plan.rule, found.progress[0], store.tally[0].now
    for attempt in range(1 if doubted >= 0 else 0, 2):
        progress.cut = 0
        budget = rule.max_work * (rule.patience if attempt else 1)
        _visit(plan, store, found, scratch, u, v, edge, purpose, doubted, budget, attempt == 0)
        if not progress.cut:
            return
        number = progress.busiest if progress.longest else u
        hub, until = store.nodes[number], max(now, -1e15) + BUSY_FOR
        hub.busy_until = hub.busy_until if hub.busy_until > now else until
        flooded = progress.listed > rule.max_work // MATCH_WORK
        if flooded or attempt:
            if max(hub.flooded_until, hub.spent_until) <= now:
                tell(found.news, progress, now, HUB, number)
            hub.flooded_until = hub.busy_until if flooded else hub.flooded_until
            hub.spent_until = hub.spent_until if flooded else hub.busy_until
            return
        if hub.spent_until > now or (hub.flooded_until > now and progress.listed >= GLANCE):
            return
        if rule.defers and edge >= 0:
            progress.deferred = 1
            return


@inlined
def _visit(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    scratch: Scratch,
    u: int,
    v: int,
    edge: int,
    purpose: int,
    doubted: int,
    budget: int,
    hasty: bool,
) -> None:
    """Search depth-first for the rule's matches that include a given edge, node pair (u, v) or node
    u, trying each position that it can have in the template. It stops once the work spent on the
    present event passes `budget`."""
    rule, progress, nodes, edges = plan.rule, found.progress[0], scratch.nodes, scratch.edges
    first = 0 if edge >= 0 else rule.gap_anchors if v >= 0 else rule.node_anchors
    last = rule.gap_anchors if edge >= 0 else rule.node_anchors if v >= 0 else len(plan.anchors)
    lacking, looked_back = 0, False
    for bit in range(4 if edge >= 0 else 0):
        listed = store.around[2 * (v if bit > 1 else u) + (bit & 1)]
        if not listed.size:
            lacking |= 0x11 << bit
        elif rule.in_order:
            latest = store.pool[listed.start + listed.size - 1].time
            lacking |= (0x10 << bit) * (latest < store.occurrences[edge].time)
    for number in range(first, last):
        anchor = plan.anchors[number]
        variant = plan.variants[anchor.variant]
        if anchor.needs & lacking or not (
            (edge < 0 or store.occurrences[edge].fits >> anchor.link & 1)
            and (u == v) == (anchor.first == anchor.second)
            and store.nodes[u].roles >> min(anchor.first, rule.named) & 1
            and (v < 0 or store.nodes[v].roles >> min(anchor.second, rule.named) & 1)
        ):
            continue
        if anchor.needs & WAY_BACK and not looked_back:
            looked_back = True
            if not _may_lead_back(rule, store, scratch.candidates, edge):
                lacking |= WAY_BACK
                continue
        for i in range(variant.edges):
            nodes[i] = nodes[i + 1] = edges[i] = -1
        nodes[anchor.second], edges[anchor.step] = v, edge  # -1 is a spare place
        nodes[anchor.first] = u
        top = depth = 1 if edge >= 0 else 0
        entering = True
        while depth >= top:
            level = scratch.levels[depth]
            if entering:
                level.next = level.end = scratch.levels[depth - 1].end if depth > top else 0
                level.step = level.node = -1
                holds = 1.0
                if variant.end > variant.start:
                    span, stack = (plan.code, variant.start, variant.end), scratch.stack
                    holds = truth(*span, store.node_values, nodes, store.edge_values, edges, stack)
                if holds and depth < variant.edges:
                    _expand(plan, store, found, scratch, number, level, doubted, budget, hasty)
                elif holds == 1 and not _blocked(plan, store, progress, nodes, anchor.variant):
                    if rule.windowed:
                        record_occurrences(plan, store, found, scratch, anchor.variant, purpose)
                    elif record_nodes(plan, store, found, scratch, anchor.variant, doubted):
                        return
                progress.work += 1
                if progress.work > budget or progress.listed > rule.max_work // MATCH_WORK:
                    progress.cut = 1
                    return
            entering = level.next < level.end
            if entering:
                candidate = scratch.candidates[level.next]
                edges[level.step], nodes[level.node] = candidate.occurrence, candidate.other
                level.next, depth = level.next + 1, depth + 1
            else:
                edges[level.step] = nodes[level.node] = -1
                depth -= 1


@tight
def _may_lead_back(rule: Scalars, store: EdgeIndex, reached: Array, edge: int) -> bool:
    """Whether a short walk within the window may lead from an edge's target back to its source.

    Most edges close no cycle. This shows it once, by a breadth-first search from both ends that
    heeds no condition, where the full search would for each length and position. It answers True
    if either end reaches many nodes. `reached` is working space, whose halves go to the two ends.
    """
    start, room = store.occurrences[edge], min(_NEARBY, len(reached) // 2)
    if start.source == start.target or not room:
        return True
    width = np.inf if rule.copies else rule.within
    low, high = (start.time - width, start.time + width) if width < np.inf else (-width, width)
    reached[0].other, reached[room].other = start.target, start.source
    first, last, other_first, other_last, side = 0, 1, room, room + 1, 0
    edges = store.around[2 * start.target].size + 0
    other_edges = store.around[2 * start.source + 1].size + 0
    for _ in range(rule.way_back):
        if edges > other_edges:  # go on from the side that has fewer
            first, last, other_first, other_last = other_first, other_last, first, last
            edges, other_edges, side = other_edges, edges, side ^ 1
        end, edges = last, 0
        for at in range(first, last):
            begin, stop = during(store.pool, store.around[2 * reached[at].other + side], low, high)
            if end + stop - begin > room * (1 + side):
                return True
            for entry in range(begin, stop):
                reached[end].other = node = store.pool[entry].other
                end, edges = end + 1, edges + store.around[2 * node + side].size
                for met in range(other_first, other_last):
                    if reached[met].other == node:
                        return True
        if end == last:
            return False
        first, last = last, end
    return False


@inlined
def _expand(
    plan: Plan,
    store: EdgeIndex,
    found: MatchTable,
    scratch: Scratch,
    anchor: int,
    level: Any,
    doubted: int,
    budget: int,
    hasty: bool,
) -> None:
    """Choose the template's edge that has the fewest candidates, given the nodes chosen so far, and
    list those."""
    rule, progress, nodes, edges = plan.rule, found.progress[0], scratch.nodes, scratch.edges
    number = plan.anchors[anchor].variant
    first, second = nodes[plan.anchors[anchor].first], nodes[plan.anchors[anchor].second]
    variant, fewest, earliest, latest = plan.variants[number], 1 << 62, 0.0, 0.0
    for s in range(variant.edges - 1, -1, -1):  # in order, the later steps have fewer
        step = plan.steps[number, s]
        if fewest and edges[s] < 0 and max(nodes[step.source], nodes[step.target]) >= 0:
            low, high = -np.inf, np.inf
            for other in range(variant.edges if rule.copies == 0 else 0):
                if edges[other] >= 0:
                    time = store.occurrences[edges[other]].time
                    if rule.within < np.inf:
                        low, high = max(low, time - rule.within), min(high, time + rule.within)
                    if rule.in_order:
                        low, high = (max(low, time), high) if other < s else (low, min(high, time))
            count = 0
            for way in range(1 + step.undirected):
                a, b = nodes[step.source], nodes[step.target]
                if not _plainly_apart(store, a, b, way, b == first or b == second):  # noqa: SIM109
                    start, end = during(store.pool, _list_of(store, a, b, way), low, high)
                    count += end - start
            if count < fewest:
                level.step, fewest, earliest, latest = s, count, low, high
    step = plan.steps[number, level.step]
    source, target = nodes[step.source], nodes[step.target]
    level.node = step.source if source < 0 else step.target if target < 0 else -1
    near, spans, total = max(source, target), 0, 0
    if fewest > progress.longest:
        progress.busiest, progress.longest = near, fewest
    long = fewest > _SHORT and doubted < 0
    if long and rule.copies == 0:
        earliest, latest = narrowed_times(
            plan, store, scratch, number, level.step, earliest, latest
        )
    # A doubted match is looked for among its own nodes alone, pair by pair.
    choices = found.nodes.shape[1] if doubted >= 0 and level.node >= 0 else 1
    for choice in range(choices if fewest else 0):
        far = found.nodes[doubted, choice] if choices > 1 else min(source, target)
        if choices > 1 and far < 0:
            break
        a, b = (far, near) if near == target else (near, far)
        for way in range(1 + step.undirected):
            listed, looked = spans, -1
            if long:
                around, times = 2 * near + (way ^ (near == target)), (earliest, latest)
                looked = look_up(plan, store, scratch, number, level.step, around, times, spans)
            span = scratch.spans[max(spans, looked)]
            span.start, span.end = during(store.pool, _list_of(store, a, b, way), earliest, latest)
            size = 0
            for at in range(listed, looked):
                size += scratch.spans[at].end - scratch.spans[at].start
            if looked < 0 or size > span.end - span.start:
                scratch.spans[spans].start, scratch.spans[spans].end = span.start, span.end
                size, looked = span.end - span.start, spans + 1
            spans, total = looked, total + size
            for at in range(listed, spans):
                scratch.spans[at].far = far
    # Short spans go first, since an unusual value is more telling than one of a flood.
    few = rule.max_work // (10 * MATCH_WORK)
    glancing = hasty and total > few and store.nodes[near].busy_until > store.tally[0].now
    for at in range(spans if spans == 1 else 2 * spans):
        span = scratch.spans[at % spans]
        size = span.end - span.start
        if spans == 1 or (size > few) == (at >= spans):
            most = GLANCE if glancing and size > few else max(GLANCE, (budget - progress.work) // 2)
            most = min(most, len(scratch.candidates) - level.end)
            if most < size:
                progress.cut, progress.busiest, span.start = 1, near, span.end - most
            progress.work += span.end - span.start
            _list_candidates(plan, store, scratch, anchor, level, span)
            span.start = span.end


@inlined
def _list_candidates(
    plan: Plan, store: EdgeIndex, scratch: Scratch, anchor: int, level: Any, span: Any
) -> None:
    """Append to `scratch.candidates` the stored edges that can extend a partial match by one
    template edge, out of a range (`span`) of an adjacency list. Each must fit that template edge,
    and its far end must fit the template node there."""
    rule, nodes, edges, number = (
        plan.rule,
        scratch.nodes,
        scratch.edges,
        plan.anchors[anchor].variant,
    )
    variant, link = plan.variants[number], plan.steps[number, level.step].link
    for at in range(span.start, span.end):
        occurrence, node = store.pool[at].occurrence, store.pool[at].other
        fit = rule.uniform or store.occurrences[occurrence].fits >> link & 1 != 0
        if span.far >= 0:
            edge, node = store.occurrences[occurrence], span.far
            fit = fit and (edge.source == node or edge.target == node)
            step = plan.steps[number, level.step]
            fit = fit and (edge.source == edge.target) == (step.source == step.target)
        if level.node < 0:
            for s in range(variant.edges):
                fit = fit and edges[s] != occurrence
        elif fit:
            role = min(level.node, rule.named)
            fit = rule.unselective >> role & 1 != 0 or store.nodes[node].roles >> role & 1 != 0
            for i in range(variant.nodes):
                fit = fit and nodes[i] != node
                higher = plan.above[anchor, level.node] >> i & 1
                if fit and nodes[i] >= 0 and higher | plan.above[anchor, i] >> level.node & 1:
                    fit = (store.nodes[node].hash > store.nodes[nodes[i]].hash) == higher
        if fit:
            candidate = scratch.candidates[level.end]
            candidate.occurrence, candidate.other = occurrence, node
            level.end += 1


@inlined
def _plainly_apart(
    store: EdgeIndex, source: int, target: int, reverse: int, at_target: bool
) -> bool:
    """Whether two nodes have no edge in the given direction, as a short list of edges at one of
    them shows; False if it cannot tell. A search meets the lists of its first nodes again and
    again, whereas looking up a new pair costs a trip to memory."""
    near, far = (target, source) if at_target else (source, target)
    apart = min(near, far) >= 0
    if apart:
        listed = store.around[2 * near + (reverse ^ at_target)]
        apart = listed.size <= _SHORT
        for at in range(listed.start, listed.start + listed.size * apart):
            apart &= store.pool[at].other != far
    return apart


@inlined
def _list_of(store: EdgeIndex, source: int, target: int, reverse: int) -> Any:
    """Return the index's list of the edges from `source` to `target`, or with `reverse` the other
    way. -1 stands for any node."""
    if min(source, target) < 0:
        return store.around[2 * max(source, target) + (reverse ^ (source < 0))]
    key = pair_key(store.nodes, target if reverse else source, source if reverse else target)
    return store.between[slot_of(store.between, key)]


@inlined
def _blocked(plan: Plan, store: EdgeIndex, progress: Any, nodes: Array, number: int) -> bool:
    """Whether a candidate match on `nodes` is ruled out, because the graph has an edge among them
    that the template forbids. `number` picks the template's variant, a choice of its paths'
    lengths."""
    blocked = False
    for s in range(plan.variants[number].edges, plan.variants[number].steps):
        step = plan.steps[number, s]
        for way in range(1 + step.undirected):
            listed = _list_of(store, nodes[step.source], nodes[step.target], way)
            at = listed.start + listed.size - 1
            while not blocked and at >= listed.start:
                blocked = store.occurrences[store.pool[at].occurrence].fits >> step.link & 1 != 0
                at, progress.work = at - 1, progress.work + 1
    return blocked
