"""The search outward from one edge, pair or node.

The search has no fixed order. At each depth it counts, for every step that touches what is already
chosen, the occurrences in the times still allowed, and takes the step that has fewest.
"""

from typing import Any

import numpy as np

from graphvigil.runtime.kernels import Array, inlined, tight
from graphvigil.scoring.patterns.programs import truth
from graphvigil.scoring.rules.occurrences import Store, during, pair_key
from graphvigil.scoring.rules.plan import MATCH_WORK, Plan
from graphvigil.scoring.rules.recording import (
    BUSY_FOR,
    HUB,
    Found,
    Scratch,
    record_nodes,
    record_occurrences,
    tell,
)
from graphvigil.scoring.rules.tables import slot_of

_SHORT = 24
GLANCE = 8
"""Of a list that is too long, so many of the latest are still tried."""

LEVEL = np.dtype([(name, "i8") for name in ("step", "node", "next", "end")])


@tight
def search(
    plan: Plan,
    store: Store,
    found: Found,
    scratch: Scratch,
    u: int,
    v: int,
    edge: int,
    purpose: int,
    doubted: int,
) -> None:
    """Visit the mappings that use the occurrence `edge` from u to v; or, without one, that need
    an edge between u and v to be absent; or, without v either, that have u.

    Given a `doubted` match, it looks only for other edges among the same nodes.
    """
    rule, progress, nodes, edges = plan.rule, found.progress[0], scratch.nodes, scratch.edges
    first = 0 if edge >= 0 else rule.gap_anchors if v >= 0 else rule.node_anchors
    last = rule.gap_anchors if edge >= 0 else rule.node_anchors if v >= 0 else len(plan.anchors)
    lacking = 0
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
            and store.nodes[u].roles >> min(anchor.first, rule.named) & 1
            and (v < 0 or store.nodes[v].roles >> min(anchor.second, rule.named) & 1)
        ):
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
                    _expand(plan, store, found, scratch, number, level, doubted)
                elif holds == 1 and not _blocked(plan, store, progress, nodes, anchor.variant):
                    if rule.windowed:
                        record_occurrences(plan, store, found, scratch, anchor.variant, purpose)
                    elif record_nodes(plan, store, found, scratch, anchor.variant, doubted):
                        return
                progress.work += 1
                if progress.work > rule.max_work:
                    _name_hub(store.nodes, store.tally[0].now, found.news, progress, u)
                    return
            entering = level.next < level.end
            if entering:
                candidate = scratch.candidates[level.next]
                edges[level.step], nodes[level.node] = candidate.occurrence, candidate.other
                level.next, depth = level.next + 1, depth + 1
            else:
                edges[level.step] = nodes[level.node] = -1
                depth -= 1


@inlined
def _expand(
    plan: Plan, store: Store, found: Found, scratch: Scratch, anchor: int, level: Any, doubted: int
) -> None:
    """Choose the most selective step, and list its candidates."""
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
    near, most = max(source, target), fewest
    if fewest > progress.longest:
        progress.busiest, progress.longest = near, fewest
    if doubted < 0 and progress.work + fewest > rule.max_work:
        progress.busiest, most = near, GLANCE
        _name_hub(store.nodes, store.tally[0].now, found.news, progress, near)
    elif doubted < 0 and store.nodes[near].busy_until > store.tally[0].now:
        most = fewest if fewest <= rule.max_work // (10 * MATCH_WORK) else GLANCE
    # A doubted match is looked for among its own nodes alone, pair by pair.
    choices = found.nodes.shape[1] if doubted >= 0 and level.node >= 0 else 1
    for choice in range(choices if fewest else 0):
        far = found.nodes[doubted, choice] if choices > 1 else min(source, target)
        if choices > 1 and far < 0:
            break
        a, b = (far, near) if near == target else (near, far)
        for way in range(1 + step.undirected):
            start, end = during(store.pool, _list_of(store, a, b, way), earliest, latest)
            start = max(start, end - min(most, len(scratch.candidates) - level.end))
            progress.work += end - start
            for at in range(start, end):
                occurrence, node = (
                    store.pool[at].occurrence,
                    far if far >= 0 else store.pool[at].other,
                )
                fit = rule.uniform or store.occurrences[occurrence].fits >> step.link & 1 != 0
                if level.node < 0:
                    for s in range(variant.edges):
                        fit = fit and edges[s] != occurrence
                elif fit:
                    role = min(level.node, rule.named)
                    fit = (
                        rule.unselective >> role & 1 != 0
                        or store.nodes[node].roles >> role & 1 != 0
                    )
                    for i in range(variant.nodes):
                        fit = fit and nodes[i] != node
                        higher = plan.above[anchor, level.node] >> i & 1
                        if (
                            fit
                            and nodes[i] >= 0
                            and higher | plan.above[anchor, i] >> level.node & 1
                        ):
                            fit = (store.nodes[node].hash > store.nodes[nodes[i]].hash) == higher
                if fit:
                    candidate = scratch.candidates[level.end]
                    candidate.occurrence, candidate.other = occurrence, node
                    level.end += 1


@inlined
def _plainly_apart(store: Store, source: int, target: int, reverse: int, at_target: bool) -> bool:
    """Whether a short list at one end shows that a pair has no occurrence. A search meets the
    lists of its first nodes again and again, whereas each new pair costs a trip to memory."""
    near, far = (target, source) if at_target else (source, target)
    apart = min(near, far) >= 0
    if apart:
        listed = store.around[2 * near + (reverse ^ at_target)]
        apart = listed.size <= _SHORT
        for at in range(listed.start, listed.start + listed.size * apart):
            apart &= store.pool[at].other != far
    return apart


@inlined
def _list_of(store: Store, source: int, target: int, reverse: int) -> Any:
    """The occurrences from `source` to `target`, or the other way. -1 stands for any node."""
    if min(source, target) < 0:
        return store.around[2 * max(source, target) + (reverse ^ (source < 0))]
    key = pair_key(store.nodes, target if reverse else source, source if reverse else target)
    return store.between[slot_of(store.between, key)]


@inlined
def _blocked(plan: Plan, store: Store, progress: Any, nodes: Array, number: int) -> bool:
    """Whether an edge that must be absent is there."""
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


@tight
def _name_hub(nodes: Array, now: float, news: Array, progress: Any, otherwise: int) -> None:
    hub = progress.busiest if progress.longest else otherwise
    if nodes[hub].busy_until <= now:
        nodes[hub].busy_until = max(now, -1e15) + BUSY_FOR
        progress.work += MATCH_WORK
        tell(news, progress, now, HUB, hub)
