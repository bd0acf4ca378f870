"""A table of a template's current matches, which can be looked up by all their nodes or by any one.

A match's *slot* is its row number in `table`. The row holds its k sorted nodes; for each node,
links to the next and the previous match with that node; and the next slot in its hash chain or the
free list. A link, or *entry*, is slot << 3 | column, so it can be rewritten without first reading
its row.
"""

from typing import TypeAlias

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scoring.arrays import extended, mix

FREE, NEW, DIRTY, SCORED, BOUNDED = range(5)
"""A slot's `status`. Of a `BOUNDED` match, only an upper bound on the score is known."""
COUNT, FIRST_FREE = 0, 1
"""The indices in `tally` of the number of matches, and of the first free slot."""
Slots: TypeAlias = Array
"""Matches, each as its row in the table of matches."""
MatchNodes: TypeAlias = Array
"""Matches, each as a row of node numbers."""
SlotTable: TypeAlias = Array
"""By slot, a match's nodes and its links to other matches."""
Statuses: TypeAlias = Array
"""By slot, `FREE`, or how much is known of the match's score."""

Store = tuple[Array, Array, Array, Array, Array]
"""The arrays of `Matches` for kernels: `table`, `status`, `heads`, `buckets` and `tally`. `heads`
has each node's first entry, or -1."""


class Matches:
    """A hash table of a template's current matches. Each match is a sorted set of `size` nodes, and
    is known by the index of its row in the table, its *slot*."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.table: SlotTable = np.empty((0, 3 * size + 1), np.int32)
        self.status: Statuses = np.empty(0, np.int8)
        self.heads: Array = np.empty(0, np.int32)
        self._tally = np.array([0, -1], np.int64)
        self.grow()

    def __len__(self) -> int:
        return int(self._tally[COUNT])

    @property
    def nodes(self) -> MatchNodes:
        """The sorted nodes of each match, as a row for each position in the table of matches. The
        rows of unused positions mean nothing."""
        return self.table[:, : self.size]

    @property
    def slots(self) -> Slots:
        return np.flatnonzero(self.status)

    @property
    def store(self) -> Store:
        return self.table, self.status, self.heads, self._buckets, self._tally

    def slots_of(self, nodes: MatchNodes) -> Slots:
        """Return the index of each given match in the table of current matches, or -1 if it is
        absent. Each row of `nodes` is one match's sorted nodes."""
        return _slots_of(self.table, self._buckets, np.ascontiguousarray(nodes, np.int32))

    def insert(self, nodes: MatchNodes) -> Slots:
        """Add new matches, given as rows of sorted nodes, and return their indices in the table of
        matches."""
        while len(self.status) <= len(self) + len(nodes):
            self.grow()
        _insert(self.store, np.ascontiguousarray(nodes, np.int32))
        return self.slots_of(nodes)

    def reserve(self, nodes: int) -> None:
        self.heads = extended(self.heads, nodes, -1)

    def grow(self) -> None:
        slots = max(64, 2 * len(self.status))
        self.table = extended(self.table, slots)
        self.status = extended(self.status, slots, FREE)
        self._buckets = np.full(2 * slots, -1, np.int32)
        _rechain(self.table, self.status, self._buckets, self._tally)


@inlined
def _bucket(buckets: Array, nodes: MatchNodes, size: int) -> int:
    digest = 0
    for i in range(size):
        digest = digest * 0x9E3779B1 + nodes[i]
    return int(np.int64(mix(digest) >> np.uint64(1)) & (len(buckets) - 1))


@kernel
def _rechain(table: SlotTable, status: Statuses, buckets: Array, tally: Array) -> None:
    size = table.shape[1] // 3
    tally[FIRST_FREE] = -1
    for slot in range(len(status) - 1, -1, -1):
        if status[slot] == FREE:
            table[slot, 3 * size], tally[FIRST_FREE] = tally[FIRST_FREE], slot
        else:
            bucket = _bucket(buckets, table[slot], size)
            table[slot, 3 * size], buckets[bucket] = buckets[bucket], slot


@inlined
def holds(table: SlotTable, slot: int, node: int) -> bool:
    found = False
    for column in range(table.shape[1] // 3):
        found |= table[slot, column] == node
    return found


@inlined
def following(table: SlotTable, entry: int) -> int:
    """Step along the linked list of the matches that include one node: return the link after
    `entry`, or -1 at the end. A link is the match's row in `table` times 8, plus the node's
    column."""
    return int(table[entry >> 3, table.shape[1] // 3 + (entry & 7)])


@inlined
def find(table: SlotTable, buckets: Array, nodes: MatchNodes) -> int:
    """Look up a match by its sorted `nodes` in the hash table of matches. Return its row in
    `table`, or -1 if it is not there."""
    size = len(nodes)
    slot = np.int64(buckets[_bucket(buckets, nodes, size)])
    while slot >= 0:
        differences = 0
        for i in range(size):
            differences |= table[slot, i] ^ nodes[i]
        if not differences:
            break
        slot = table[slot, 3 * size]
    return int(slot)


@kernel
def _slots_of(table: SlotTable, buckets: Array, nodes: MatchNodes) -> Array:
    slots = np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        slots[i] = find(table, buckets, nodes[i])
    return slots


@inlined
def add(
    table: SlotTable,
    status: Statuses,
    heads: Array,
    buckets: Array,
    tally: Array,
    nodes: MatchNodes,
) -> None:
    """Store a new match, given as sorted nodes, in a free row of `table`, and link it into the hash
    index and each of its nodes' lists of matches. There must be a free row."""
    size, slot = len(nodes), tally[FIRST_FREE]
    tally[FIRST_FREE] = table[slot, 3 * size]
    tally[COUNT] += 1
    status[slot] = NEW
    bucket = _bucket(buckets, nodes, size)
    table[slot, 3 * size], buckets[bucket] = buckets[bucket], slot
    for i in range(size):
        node, after = nodes[i], heads[nodes[i]]
        table[slot, i], table[slot, size + i], table[slot, 2 * size + i] = node, after, -1
        heads[node] = slot << 3 | i
        if after >= 0:
            table[after >> 3, 2 * size + (after & 7)] = slot << 3 | i


@kernel
def _insert(store: Store, nodes: MatchNodes) -> None:
    table, status, heads, buckets, tally = store
    for i in range(len(nodes)):
        add(table, status, heads, buckets, tally, nodes[i])


@inlined
def drop(
    table: SlotTable, status: Statuses, heads: Array, buckets: Array, tally: Array, slot: int
) -> None:
    size = table.shape[1] // 3
    for i in range(size):
        node, after, before = table[slot, i], table[slot, size + i], table[slot, 2 * size + i]
        if after >= 0:
            table[after >> 3, 2 * size + (after & 7)] = before
        if before >= 0:
            table[before >> 3, size + (before & 7)] = after
        else:
            heads[node] = after
    bucket = _bucket(buckets, table[slot], size)
    if buckets[bucket] == slot:
        buckets[bucket] = table[slot, 3 * size]
    else:
        before = buckets[bucket]
        while table[before, 3 * size] != slot:
            before = table[before, 3 * size]
        table[before, 3 * size] = table[slot, 3 * size]
    table[slot, 3 * size], tally[FIRST_FREE] = tally[FIRST_FREE], slot
    tally[COUNT] -= 1
    status[slot] = FREE
