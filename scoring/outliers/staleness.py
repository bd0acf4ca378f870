"""Updates each match's outlier score, or the upper bound on it, as edges change, where that is
cheap.

A bound is adjusted for the node pairs that the edge affects. An exact score stands if the pair that
is linked or unlinked has a dual variable of 0 in the score's LP both before and after, and the
number of pairs that may violate the margin, k, stays the same. Every other match that a change
touches is marked `DIRTY`, to be scored again.
"""

from typing import NamedTuple

from graphvigil.runtime.arrays import Array, Mask, NodeNumbers, Scores
from graphvigil.runtime.kernels import inlined, kernel, tight
from graphvigil.scoring.adjacency import (
    SIZE,
    START,
    EdgeChanges,
    ListPool,
    ListRows,
    can_link,
    has_edge,
    link,
    unlink,
)
from graphvigil.scoring.outliers.lp.bounds import DEPTH, account, ceiling
from graphvigil.scoring.outliers.lp.levels import TOLERANCE, MarginLevels, Weights, budget
from graphvigil.scoring.outliers.lp.neighbourhoods import (
    UNSAMPLED,
    NodeScratch,
    Ranks,
    ScaledValues,
)
from graphvigil.scoring.outliers.lp.pairs import distance
from graphvigil.scoring.outliers.matches import (
    BOUNDED,
    DIRTY,
    SlotTable,
    Statuses,
    following,
    holds,
)

_STAMP, _VALUE = 0, 1
_WEAR = 12
"""The most nodes that may enter or leave a neighbourhood in one call before its bound is
dropped."""


class Known(NamedTuple):
    """Each match's outlier score or an upper bound on it, with the LP solution behind it: the
    attribute weights, and the distances that separate linked from unlinked pairs of nodes. The
    arrays have a row for each match."""

    scores: Scores
    """Each match's score: exact if it is `SCORED`, and an upper bound if it is `BOUNDED`."""
    weights: Weights
    levels: MarginLevels
    """The two levels of each match's margin, H and -L."""
    sizes: Array
    """The numbers of linked and of unlinked pairs in each match's neighbourhood."""
    terms: Array
    """The terms from which each match's bound is computed; see `bounds`."""
    cutoffs: Array
    """The rank at which each match's neighbourhood was cut off, or -1 if it holds a shared node."""


class Scene(NamedTuple):
    """The graph, its nodes' attributes and the template's matches as plain arrays, for the compiled
    functions that work out which outlier scores a change has made stale."""

    rows: ListRows
    pool: ListPool
    values: ScaledValues
    complete: Mask
    ranks: Ranks
    shared: Mask
    table: SlotTable
    status: Statuses
    heads: Array
    c: float
    limit: int


class Visits(NamedTuple):
    """Scratch arrays for finding the matches whose scores a graph change affects. To avoid clearing
    them, entries of `seen` and `reach` carry a counter (stamp), and are valid only if that is from
    the present call."""

    place: NodeScratch
    """Scratch space by node, which is all -1 between uses."""
    found: Array
    """Room for the nodes of a neighbourhood."""
    seen: Array
    """By match slot: the stamp of the last edge that touched it, and how many nodes came or
    went."""
    reach: Array
    """By node: a stamp, and the highest cutoff among its matches that are not dirty, or -1. It
    spares most walks over a hub's matches."""
    stamp: int


@inlined
def _beyond(reach: Array, stamp: int, node: int, rank: int) -> bool:
    return bool(reach[node, _STAMP] == stamp and reach[node, _VALUE] < rank)


@tight
def mark_revalued(
    scene: Scene, cutoffs: Array, scratch: Visits, nodes: NodeNumbers, work: float
) -> int:
    """Mark as stale the scores of the matches that have one of `nodes` in their neighbourhood.
    Stops after about `work` nanoseconds, and returns how many nodes are done."""
    rows, pool, table, status, heads = (
        scene.rows,
        scene.pool,
        scene.table,
        scene.status,
        scene.heads,
    )
    reach, stamp = scratch.reach, scratch.stamp
    for i, node in enumerate(nodes):
        if work < 0:
            return i
        entry, rank = heads[node] + 0, scene.ranks[node]
        while entry >= 0:
            slot, entry, work = entry >> 3, following(table, entry), work - 10
            status[slot] = min(status[slot], DIRTY)
        for at in range(rows[node, START], rows[node, START] + rows[node, SIZE]):
            near, highest, work = pool[at], -1, work - 10
            if scene.shared[near] or _beyond(reach, stamp, near, rank):
                continue
            entry = heads[near] + 0
            while entry >= 0:
                slot, entry, work = entry >> 3, following(table, entry), work - 10
                if status[slot] > DIRTY and rank <= cutoffs[slot]:
                    status[slot] = DIRTY
                elif status[slot] > DIRTY:
                    highest = max(highest, cutoffs[slot])
            reach[near, _STAMP], reach[near, _VALUE] = stamp, highest
    return len(nodes)


@tight
def _flip(
    values: ScaledValues, known: Known, c: float, slot: int, u: int, v: int, step: int
) -> bool:
    """Update the pair counts and score bound of the match at index `slot`, when the edge (u, v) in
    its neighbourhood is added (`step` 1) or removed (-1). Returns whether attribute weights that
    were optimal for its LP still are."""
    sizes, levels = known.sizes[slot], known.levels[slot]
    k = budget(sizes[0], sizes[1], c)
    sizes[0], sizes[1] = sizes[0] + step, sizes[1] - step
    apart = distance(values, known.weights[slot], u, v)
    account(levels, known.terms[slot], apart, step < 0, -1)
    account(levels, known.terms[slot], apart, step > 0, 1)
    below_h, above_l = levels[0] - apart, levels[1] + apart
    leaving, joining = (above_l, below_h) if step > 0 else (below_h, above_l)
    same = k > 0 and k == budget(sizes[0], sizes[1], c)
    return bool(same and leaving > 10 * TOLERANCE and joining >= 0)


@tight
def _count_pairs(
    scene: Scene,
    known: Known,
    place: NodeScratch,
    others: NodeNumbers,
    slot: int,
    node: int,
    step: int,
) -> None:
    """Update the upper bound on the outlier score of the match at index `slot`, as the pairs of
    `node` with `others` join the match's neighbourhood (`step` 1) or leave it (-1)."""
    rows, pool, values = scene.rows, scene.pool, scene.values
    weights, levels, terms = known.weights[slot], known.levels[slot], known.terms[slot]
    start, linked, both = rows[node, START], 0, levels[1] != 0 or terms[DEPTH] > 0
    for at in range(start, start + rows[node, SIZE]):
        place[pool[at]] = 0
    for other in others:
        linked += place[other] == 0
        if both or place[other] == 0:
            account(levels, terms, distance(values, weights, node, other), place[other] == 0, step)
    for at in range(start, start + rows[node, SIZE]):
        place[pool[at]] = -1
    known.sizes[slot, 0] += step * linked
    known.sizes[slot, 1] += step * (len(others) - linked)


@tight
def _come_or_go(
    scene: Scene, known: Known, scratch: Visits, slot: int, node: int, step: int
) -> int:
    """Update the upper bound on the outlier score of the match at index `slot`, as `node` becomes a
    neighbour of the match (`step` 1) or ceases to be (-1).

    Where only a sample of the neighbours is scored, the node displaces another or makes room for
    one. Returns the work done, in nodes read.
    """
    rows, pool, ranks, complete = scene.rows, scene.pool, scene.ranks, scene.complete
    place, found, cutoff = scratch.place, scratch.found, known.cutoffs[slot]
    match, count, read = scene.table[slot, : scene.table.shape[1] // 3], 0, 0
    for own in match:
        found[count], place[own] = own, 0
        count += complete[own]
    last, first_out, second_out, place[node] = count, -1, UNSAMPLED, 0
    for own in match:
        read += rows[own, SIZE]
        for at in range(rows[own, START], rows[own, START] + rows[own, SIZE]):
            near = pool[at]
            if ranks[near] >= second_out or place[near] == 0 or not complete[near]:
                continue
            if ranks[near] < cutoff:
                found[count], place[near] = near, 0
                last = count if ranks[near] > ranks[found[last]] else last
                count += 1
            elif ranks[near] == cutoff:
                first_out = near
            else:
                second_out = ranks[near]
    for other in found[:count]:
        place[other] = -1
    for own in match:
        place[own] = -1
    place[node] = -1

    if step < 0:
        known.cutoffs[slot] = second_out
        if ranks[node] < cutoff:
            _count_pairs(scene, known, place, found[:count], slot, node, -1)
        if first_out >= 0:
            _count_pairs(scene, known, place, found[:count], slot, first_out + 0, 1)
    elif count < scene.limit:
        _count_pairs(scene, known, place, found[:count], slot, node, 1)
    else:
        ousted, found[last] = found[last] + 0, found[count - 1]
        known.cutoffs[slot] = max(ranks[node], ranks[ousted])
        if ranks[node] < ranks[ousted]:
            _count_pairs(scene, known, place, found[: count - 1], slot, ousted, -1)
            _count_pairs(scene, known, place, found[: count - 1], slot, node, 1)
    return int(read + count * scene.values.shape[1] + rows[node, SIZE])


@inlined
def _conclude(known: Known, status: Statuses, c: float, slot: int, stands: bool) -> None:
    if status[slot] == BOUNDED:
        k = budget(known.sizes[slot, 0], known.sizes[slot, 1], c)
        known.scores[slot] = ceiling(known.levels[slot], known.terms[slot], k)
    elif not stands:
        status[slot] = DIRTY


@tight
def _mark_holding(
    scene: Scene, known: Known, scratch: Visits, u: int, v: int, step: int, stamp: int
) -> int:
    """Update the outlier score, or its upper bound, of each match that contains node u, as the edge
    (u, v) is added (`step` 1) or removed (-1). Where that is not cheap, mark the match for scoring
    again. Returns an estimate of the work done."""
    rows, pool, table, status = scene.rows, scene.pool, scene.table, scene.status
    seen, reach, cutoffs, rank = scratch.seen, scratch.reach, known.cutoffs, scene.ranks[v]
    entry, highest, work = scene.heads[u] + 0, -1, 0
    while entry >= 0:
        slot, entry, work = entry >> 3, following(table, entry), work + 10
        if status[slot] <= DIRTY:
            continue
        own = holds(table, slot, v)
        if seen[slot, _STAMP] != stamp and cutoffs[slot] >= (0 if own else rank):
            wear = seen[slot, _VALUE] * (seen[slot, _STAMP] >= scratch.stamp)
            near, stands = own, True
            for node in table[slot, : table.shape[1] // 3]:
                near = near or (node != u and has_edge(rows, pool, v, node))
            if near:
                if scene.complete[u] and (own or rank < cutoffs[slot]):
                    stands = _flip(scene.values, known, scene.c, slot, u, v, step)
            elif status[slot] == BOUNDED and wear < _WEAR:
                work, wear = work + 3 * _come_or_go(scene, known, scratch, slot, v, step), wear + 1
                for node in table[slot, : table.shape[1] // 3]:
                    reach[node, _VALUE] = max(reach[node, _VALUE], cutoffs[slot])
            else:
                status[slot] = DIRTY
            seen[slot, _STAMP], seen[slot, _VALUE] = stamp, wear
            _conclude(known, status, scene.c, slot, stands)
        highest = max(highest, cutoffs[slot]) if status[slot] > DIRTY else highest
    reach[u, _STAMP], reach[u, _VALUE] = scratch.stamp, highest
    return work


@tight
def _mark_beside(
    scene: Scene, known: Known, scratch: Visits, u: int, v: int, step: int, stamp: int
) -> int:
    """Adjust, or mark as stale, the outlier scores of the matches that have both u and v as
    neighbours, as the edge between those is added or removed. Returns an estimate of the work
    done."""
    rows, pool, table, status = scene.rows, scene.pool, scene.table, scene.status
    seen, reach, place, cutoffs = scratch.seen, scratch.reach, scratch.place, known.cutoffs
    rank, work, placed = max(scene.ranks[u], scene.ranks[v]), 0, 0
    for at in range(rows[u, START], rows[u, START] + rows[u, SIZE]):
        near, highest, work = pool[at], -1, work + 10
        if near == v or scene.shared[near] or _beyond(reach, scratch.stamp, near, rank):
            continue
        entry = scene.heads[near] + 0
        while entry >= 0:
            slot, entry, work = entry >> 3, following(table, entry), work + 15
            if status[slot] <= DIRTY:
                continue
            if rank < cutoffs[slot] and seen[slot, _STAMP] != stamp:
                while placed < rows[v, SIZE]:
                    place[pool[rows[v, START] + placed]], placed = 0, placed + 1
                beside = False
                for node in table[slot, : table.shape[1] // 3]:
                    beside |= place[node] == 0
                if beside:
                    seen[slot, _VALUE] *= seen[slot, _STAMP] >= scratch.stamp
                    seen[slot, _STAMP] = stamp
                    stands = _flip(scene.values, known, scene.c, slot, u, v, step)
                    _conclude(known, status, scene.c, slot, stands)
            highest = max(highest, cutoffs[slot]) if status[slot] > DIRTY else highest
        reach[near, _STAMP], reach[near, _VALUE] = scratch.stamp, highest
    for i in range(placed):
        place[pool[rows[v, START] + i]] = -1
    return work + 2 * placed


@kernel
def mark_relinked(
    scene: Scene, known: Known, scratch: Visits, changes: EdgeChanges, clique: bool, work: float
) -> int:
    """Adjust, or mark as stale, the scores of the matches that some edge `changes` affect. Returns
    how many of the changes were handled.

    It stops when the adjacency storage is full, or after about `work` nanoseconds, counting the
    later cost of finding those changes' matches. The changes are undone, so the graph ends as it
    began.
    """
    rows, pool, complete, reach = scene.rows, scene.pool, scene.complete, scratch.reach
    done, depth = 0, scene.table.shape[1] // 3 - 3
    while done < len(changes) and work > 0:
        u, v, step = changes[done, 0] + 0, changes[done, 1] + 0, 2 * changes[done, 2] - 1
        if rows[u, SIZE] > rows[v, SIZE]:
            u, v = v, u
        if step > 0:
            if not can_link(rows, pool, u, v):
                break
            link(rows, pool, u, v)
        stamp, done = scratch.stamp + done, done + 1
        # The first walk meets the matches that hold both ends, whatever their ranks.
        for inside, other, rank in ((u, v, 0), (v, u, scene.ranks[u])):
            skipped = scene.shared[inside] or _beyond(reach, scratch.stamp, inside, rank)
            if complete[other] and not skipped:
                work -= _mark_holding(scene, known, scratch, inside, other, step, stamp)
        if complete[u] and complete[v]:
            work -= _mark_beside(scene, known, scratch, u, v, step, stamp)
        breadth = rows[u, SIZE] + (0 if clique else rows[v, SIZE])
        work -= 500 + rows[v, SIZE] + 20.0 * breadth * (rows[u, SIZE] / 2 + 4) ** depth
        if step < 0:
            unlink(rows, pool, u, v)
    for i in range(done - 1, -1, -1):
        if changes[i, 2]:
            unlink(rows, pool, changes[i, 0] + 0, changes[i, 1] + 0)
        else:
            link(rows, pool, changes[i, 0] + 0, changes[i, 1] + 0)
    return done
