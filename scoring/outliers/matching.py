"""Incremental matching: each change is searched outward for the matches it makes or breaks."""

from collections.abc import Callable

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import inlined, tight
from graphvigil.scoring.adjacency import (
    SIZE,
    START,
    Adjacency,
    EdgeChanges,
    ListPool,
    ListRows,
    can_link,
    has_edge,
    link,
    position,
    unlink,
)
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.outliers.matches import (
    FIRST_FREE,
    Matches,
    MatchNodes,
    Store,
    add,
    drop,
    find,
    following,
)
from graphvigil.scoring.patterns import plans
from graphvigil.scoring.patterns.conditions import Values
from graphvigil.scoring.patterns.plans import ABOVE, LINKED, REFINES, ROLE, UNLINKED
from graphvigil.scoring.patterns.templates import Template

MAX_MATCHES = 2_000_000
_SLICE = 512

Pause = Callable[[], None]
"""A callback between slices of matching. It may raise, after which the matcher is unusable."""
Pattern = tuple[Array, Array, Array, Array]
"""A template for kernels: its `shapes` and `signatures`, the `roles` that each node can play as
bits, and each node's `support`: how many of its neighbours can play each role (empty if all
can)."""
Scratch = tuple[Array, Array, Array]
"""The search's scratch arrays: each step's candidates; its node, cursor and count; one sorted
set."""


class TooManyMatches(Exception):  # noqa: N818
    """The template matches more often than the limit allows."""


class Matcher:
    """Keeps `matches` equal to all matches of a template, starting from a graph without edges."""

    def __init__(self, template: Template, max_matches: int = MAX_MATCHES) -> None:
        self.matches = Matches(template.size)
        self._template, self._max_matches = template, max_matches
        self._edge_plans = plans.edge_plans(template, template.edges)
        self._gap_plans = plans.edge_plans(template, template.forbidden)
        self._node_plans = plans.node_plans(template)
        self._shapes, self._signatures = plans.shapes(template), plans.signatures(template)
        self._roles: Array = np.empty(0, np.uint8)
        self._support: Array = np.empty((0, template.size * template.selective), np.int32)
        self._candidates: Array = np.empty((template.size, 0), np.int32)

    @property
    def roles(self) -> Array:
        """For each graph node, a bit mask of the template nodes whose conditions it met when it was
        last checked."""
        return self._roles

    def restore(self, graph: Adjacency, roles: Array, matches: MatchNodes) -> Array:
        """Load saved `matches` into the matcher without a search, and return their indices in its
        table. `roles` has each node's bit mask of the template nodes that it can stand for."""
        self._prepare(graph)
        self._roles[: len(roles)] = roles[: len(self._roles)]
        for role in range(self._support.shape[1]):
            edges = graph.edges()
            fit = (self._roles[edges[:, ::-1].ravel()] >> role) & 1
            self._support[:, role] = np.bincount(edges.ravel(), fit, len(self._support))
        return self.matches.insert(matches)

    def recast(
        self, graph: Adjacency, nodes: NodeNumbers, roles: Array, pause: Pause = lambda: None
    ) -> None:
        """Update the matches after a change in which template nodes each of `nodes` can stand for.
        `roles` has their new bit masks, from `Template.playable`."""
        pattern, scratch = self._prepare(graph)
        changed = self._roles[nodes] != roles
        nodes = nodes[changed].astype(np.int64)
        _set_roles(graph.rows, graph.pool, pattern, self.matches.store, nodes, roles[changed])
        done = 0
        while done < len(nodes):
            state = graph.rows, graph.pool, pattern, self.matches.store, scratch
            done = _search_nodes(*state, self._node_plans, nodes[: done + _SLICE], done)
            self._make_room()
            pause()

    def follow(self, graph: Adjacency, changes: EdgeChanges, pause: Pause = lambda: None) -> None:
        """Apply edge `changes` to the graph one by one, as `Adjacency.apply` does, and add or drop
        the matches that each makes or breaks.

        The graph gets all of them even if `TooManyMatches` is raised.
        """
        pattern, scratch = self._prepare(graph)
        done = 0
        try:
            while done < len(changes):
                state = graph.rows, graph.pool, pattern, self.matches.store, scratch
                some = changes[: done + _SLICE]
                done = _follow(*state, self._edge_plans, self._gap_plans, some, done)
                if not self._make_room() and done < len(some):
                    graph.repack()
                pause()
        except TooManyMatches:
            if done < len(changes):
                u, v, present = changes[done]
                graph.apply(changes[done + ((v in graph.neighbours(u)) == present) :])
            raise

    def _make_room(self) -> bool:
        if len(self.matches) > self._max_matches:
            raise TooManyMatches(f"more than {self._max_matches:,} matches")
        full = len(self.matches) == len(self.matches.status)
        if full:
            self.matches.grow()
        return full

    def _prepare(self, graph: Adjacency) -> tuple[Pattern, Scratch]:
        nodes, size = len(graph.rows), self._template.size
        if len(self._roles) < nodes:
            blank = self._template.playable(lambda _: Values.of([None]), 1)[0]
            self._roles = extended(self._roles, nodes, blank)
            self._support = extended(self._support, nodes)
            self._candidates = np.empty((size, len(self._roles)), np.int32)
            self.matches.reserve(nodes)
        return (
            (self._shapes, self._signatures, self._roles, self._support),
            (self._candidates, np.empty((3, size), np.int64), np.empty(size, np.int32)),
        )


@inlined
def _can_play(
    rows: ListRows, needs: Array, roles: Array, support: Array, node: int, role: int
) -> bool:
    """Whether a node may stand for a template node, by its conditions, degree and neighbours."""
    fit = (roles[node] >> role) & 1 != 0 and rows[node, SIZE] >= needs[role, len(needs)]
    for other in range(support.shape[1]):
        fit = fit and support[node, other] >= needs[role, other]
    return bool(fit)


@inlined
def _count_support(roles: Array, support: Array, node: int, neighbour: int, step: int) -> None:
    for role in range(support.shape[1]):
        support[node, role] += step * ((roles[neighbour] >> role) & 1)


@tight
def _is_match(
    rows: ListRows, pool: ListPool, shapes: Array, roles: Array, nodes: NodeNumbers, u: int, v: int
) -> bool:
    """Whether the template would map onto the sorted `nodes` if the edge (u, v) were toggled: added
    if it is absent, or removed if present."""
    present, playable = 0, 0
    for i in range(len(nodes)):
        playable |= np.int64(roles[nodes[i]]) << (8 * i)  # type: ignore[assignment]
        for j in range(i + 1, len(nodes)):
            flipped = nodes[i] == min(u, v) and nodes[j] == max(u, v)
            if has_edge(rows, pool, nodes[i], nodes[j]) != flipped:
                present |= 1 << (8 * i + j)
    for s in range(len(shapes)):
        if not (shapes[s, 0] & ~present or shapes[s, 1] & present or shapes[s, 2] & ~playable):
            return True
    return False


@inlined
def _list_candidates(
    rows: ListRows, pool: ListPool, steps: Array, plan: int, depth: int, found: Array, path: Array
) -> int:
    """List in `found[depth]` the graph nodes that can extend a partial match, by being linked to
    all the chosen nodes that the template requires. Returns how many there are."""
    floor, shortest = 0, -1
    linked, wider = steps[plan, depth, LINKED] + 0, steps[plan, depth, REFINES]
    for i in range(depth):
        if (steps[plan, depth, ABOVE] >> i) & 1:
            floor = max(floor, path[0, i] + 1)
        if (linked >> i) & 1 and (
            shortest < 0 or rows[path[0, i], SIZE] < rows[path[0, shortest], SIZE]
        ):
            shortest = i
    count = 0
    if wider:
        linked &= ~steps[plan, wider, LINKED]
        for at in range(path[2, wider]):
            found[depth, count] = found[wider, at]
            count += found[wider, at] >= floor
    else:
        linked &= ~(1 << shortest)
        start = rows[path[0, shortest], START] + 0
        end = start + rows[path[0, shortest], SIZE]
        for at in range(position(pool, start, end, floor) if floor else start, end):
            found[depth, count] = pool[at]
            count += 1
    for i in range(depth):
        if (linked >> i) & 1:
            start = rows[path[0, i], START] + 0
            last, kept = start + rows[path[0, i], SIZE] - 1, 0
            for j in range(count):
                node = found[depth, kept] = found[depth, j]
                kept += pool[position(pool, start, last, node)] == node
            count = kept
    return count


@tight
def _search(
    rows: ListRows,
    pool: ListPool,
    pattern: Pattern,
    store: Store,
    scratch: Scratch,
    steps: Array,
    u: int,
    v: int,
    adding: bool,
) -> bool:
    """Find every mapping of the template that uses the pair (u, v), or the node u if v is -1, and
    update the stored matches.

    If `adding`, each is stored. Otherwise each is dropped, unless it would survive toggling the
    edge (u, v). Returns False if the store filled up, after which the same call can be made again.
    """
    shapes, needs, roles, support = pattern
    table, status, heads, buckets, tally = store
    found, path, nodes = scratch
    size, anchors = len(nodes), 1 if v < 0 else 2
    path[0, 0], path[0, 1] = u, v
    for plan in range(len(steps)):
        depth = 0
        while depth < anchors and _can_play(
            rows, needs, roles, support, path[0, depth], steps[plan, depth, ROLE]
        ):
            depth += 1
        entering = True
        while depth >= anchors:
            if depth == size:
                for i in range(size):
                    at = 0
                    for j in range(size):
                        at += path[0, j] < path[0, i]
                    nodes[at] = path[0, i]
                slot = find(table, buckets, nodes)
                if adding and slot < 0:
                    if tally[FIRST_FREE] < 0:
                        return False
                    add(table, status, heads, buckets, tally, nodes)
                elif (
                    not adding
                    and slot >= 0
                    and (len(shapes) == 1 or not _is_match(rows, pool, shapes, roles, nodes, u, v))
                ):
                    drop(table, status, heads, buckets, tally, slot)
                depth, entering = depth - 1, False
                continue
            if entering:
                path[1, depth], entering = 0, False
                path[2, depth] = _list_candidates(rows, pool, steps, plan, depth, found, path)
            if path[1, depth] == path[2, depth]:
                depth -= 1
                continue
            node = path[0, depth] = found[depth, path[1, depth]]
            path[1, depth] += 1
            entering = _can_play(rows, needs, roles, support, node, steps[plan, depth, ROLE])
            for i in range(depth):
                if path[0, i] == node or (
                    (steps[plan, depth, UNLINKED] >> i) & 1
                    and has_edge(rows, pool, node, path[0, i])
                ):
                    entering = False
            depth += entering
    return True


@tight
def _follow(
    rows: ListRows,
    pool: ListPool,
    pattern: Pattern,
    store: Store,
    scratch: Scratch,
    edge_plans: Array,
    gap_plans: Array,
    changes: EdgeChanges,
    first: int,
) -> int:
    """Apply edge additions and removals to the graph, from `changes[first]` on, and update the
    template's stored matches for each. Returns the index at which to resume if an array filled up,
    and otherwise the number of changes."""
    _, _, roles, support = pattern
    for i in range(first, len(changes)):
        u, v, linking = changes[i, 0] + 0, changes[i, 1] + 0, changes[i, 2] != 0
        for phase in range(2):
            if phase == 0 and i == first and has_edge(rows, pool, u, v) == linking:
                continue
            steps = edge_plans if linking == (phase == 1) else gap_plans
            if phase == 0 and linking and not can_link(rows, pool, u, v):
                return i
            if len(steps) and not _search(
                rows, pool, pattern, store, scratch, steps, u, v, phase == 1
            ):
                return i
            if phase == 0:
                if linking:
                    link(rows, pool, u, v)
                else:
                    unlink(rows, pool, u, v)
                _count_support(roles, support, u, v, 2 * linking - 1)
                _count_support(roles, support, v, u, 2 * linking - 1)
    return len(changes)


@tight
def _set_roles(
    rows: ListRows,
    pool: ListPool,
    pattern: Pattern,
    store: Store,
    nodes: NodeNumbers,
    new_roles: Array,
) -> None:
    """Record which template nodes each of `nodes` can now stand for, and drop the matches that this
    no longer allows."""
    shapes, needs, roles, support = pattern
    table, status, heads, buckets, tally = store
    for i in range(len(nodes)):
        for step in (-1, 1):
            for at in range(rows[nodes[i], START], rows[nodes[i], START] + rows[nodes[i], SIZE]):
                _count_support(roles, support, pool[at], nodes[i], step)
            roles[nodes[i]] = new_roles[i]
    for node in nodes:
        entry = heads[node] + 0
        while entry >= 0:
            slot, entry = entry >> 3, following(table, entry)
            if not _is_match(rows, pool, shapes, roles, table[slot, : len(needs)], node, node):
                drop(table, status, heads, buckets, tally, slot)


@tight
def _search_nodes(
    rows: ListRows,
    pool: ListPool,
    pattern: Pattern,
    store: Store,
    scratch: Scratch,
    steps: Array,
    nodes: NodeNumbers,
    first: int,
) -> int:
    for i in range(first, len(nodes)):
        if not _search(rows, pool, pattern, store, scratch, steps, nodes[i], np.int64(-1), i >= 0):  # type: ignore[arg-type]
            return i
    return len(nodes)
