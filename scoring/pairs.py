"""The pairs of one neighbourhood, and where the margin lies for given weights.

Nodes with equal attributes form one class, so a pair of classes stands for many equal pairs of
nodes. `pairs` has rows of (node, node, mass): the linked ones first, up to `split`, then the
unlinked. Differences are computed when needed, never stored, so memory does not grow with the
number of attributes.

Both sides are handled alike through a pair's *excess*: w·x if it is linked, -w·x if not. A pair
violates the margin when its excess is above its side's *level*, H or -L.
"""

import numpy as np

from graphvigil.kernels import Array, inlined, kernel
from graphvigil.scoring.adjacency import SIZE, START, has_edge
from graphvigil.scoring.arrays import mix

FIRST, SECOND, MASS = 0, 1, 2
TIE_BREAK = 1 + 1e-6
"""Enlarging k by this factor selects the smallest H - L among tied optima."""
TOLERANCE = 1e-11
"""Distances this close are equal."""


@inlined
def difference(values: Array, u: int, v: int, attribute: int) -> float:
    """Numbers lie in [0, 1] and categories are whole numbers, so one formula serves both."""
    return float(min(abs(values[u, attribute] - values[v, attribute]), 1.0))


@inlined
def budget(linked: int, unlinked: int, c: float) -> float:
    """The LP's k: how many pairs of each side may violate the margin."""
    return min((linked + unlinked) / c, linked / 2, unlinked / 2) * TIE_BREAK


@inlined
def _same_values(values: Array, u: int, v: int) -> bool:
    attribute = 0
    while attribute < values.shape[1] and values[u, attribute] == values[v, attribute]:
        attribute += 1
    return bool(attribute == values.shape[1])


@kernel
def _classes(values: Array, members: Array) -> tuple[Array, Array, Array]:
    """Each member's class, and each class's first node and size."""
    mask = 15
    while mask < 2 * len(members):
        mask = 2 * mask + 1
    table = np.full(mask + 1, -1, np.int32)
    class_of = np.empty(len(members), np.int32)
    nodes = np.empty(len(members), np.int32)
    sizes = np.zeros(len(members), np.int32)
    count = 0
    for i in range(len(members)):
        digest = np.uint64(0)
        for attribute in range(values.shape[1]):
            digest = mix(digest + np.float64(values[members[i], attribute]).view(np.uint64))
        at = np.int64(digest >> np.uint64(1)) & mask
        while table[at] >= 0 and not _same_values(values, nodes[table[at]], members[i]):
            at = (at + 1) & mask
        if table[at] < 0:
            table[at], nodes[count] = count, members[i]
            count += 1
        class_of[i] = table[at]
        sizes[table[at]] += 1
    return class_of, nodes[:count], sizes[:count]


@kernel
def merged_pairs(
    rows: Array, pool: Array, values: Array, members: Array, place: Array
) -> tuple[Array, int, int, int]:
    """Return `pairs`, `split`, |S_L| and |S_NL|. `place` is scratch space, all -1, by node."""
    class_of, nodes, sizes = _classes(values, members)
    count = len(nodes)
    links = np.zeros((count, count), np.int32)
    for i in range(len(members)):
        place[members[i]] = class_of[i]
    for i in range(len(members)):
        u = members[i]
        if rows[u, SIZE] > 16 * len(members):
            for j in range(len(members)):
                if members[j] < u and has_edge(rows, pool, members[j], u):
                    links[class_of[i], class_of[j]] += 1
            continue
        for at in range(rows[u, START], rows[u, START] + rows[u, SIZE]):
            if pool[at] > u:
                break
            if place[pool[at]] >= 0:
                links[class_of[i], place[pool[at]]] += 1
    for u in members:
        place[u] = -1

    split = 0
    for a in range(count):
        for b in range(a):
            links[a, b] += links[b, a]
            split += links[a, b] > 0
        split += links[a, a] > 0
    pairs = np.empty((split + count * (count + 1) // 2, 3), np.int32)
    low, high, linked = 0, split, 0
    for a in range(count):
        for b in range(a + 1):
            mass = sizes[a] * sizes[b] if a != b else sizes[a] * (sizes[a] - 1) // 2
            if links[a, b]:
                pairs[low, FIRST], pairs[low, SECOND] = nodes[a], nodes[b]
                pairs[low, MASS] = links[a, b]
                linked += links[a, b]
                low += 1
            if mass > links[a, b]:
                pairs[high, FIRST], pairs[high, SECOND] = nodes[a], nodes[b]
                pairs[high, MASS] = mass - links[a, b]
                high += 1
    return pairs[:high], split, linked, len(members) * (len(members) - 1) // 2 - linked


@kernel
def excesses(values: Array, pairs: Array, split: int, weights: Array) -> Array:
    excess = np.zeros(len(pairs))
    for attribute in range(len(weights)):
        weight = weights[attribute]
        if weight:
            for i in range(len(pairs)):
                u, v = np.uint32(pairs[i, FIRST]), np.uint32(pairs[i, SECOND])
                excess[i] += weight * difference(values, u, v, attribute)  # type: ignore[arg-type]
    for i in range(split, len(pairs)):
        excess[i] = -excess[i]
    return excess


@inlined
def _sift(heap: Array, size: int, keys: Array, item: int) -> None:
    """Replace the top of a min-heap of positions in `keys` by `item`."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and keys[heap[child + 1]] < keys[heap[child]]:
            child += 1
        if keys[heap[child]] >= keys[item]:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = item


@kernel
def largest(keys: Array, low: int, high: int, count: int, floor: float) -> Array:
    """Positions of the `count` largest of `keys[low:high]` above `floor`, largest first."""
    heap = np.empty(count, np.int64)
    size = 0
    for item in range(low, high):
        if keys[item] <= floor:
            continue
        if size < count:
            at = size
            size += 1
            while at and keys[heap[(at - 1) // 2]] > keys[item]:
                heap[at] = heap[(at - 1) // 2]
                at = (at - 1) // 2
            heap[at] = item
        else:
            _sift(heap, size, keys, item)
        if size == count:
            floor = keys[heap[0]]
    for end in range(size - 1, 0, -1):
        item, heap[end] = heap[end], heap[0]
        _sift(heap, end, keys, item)
    return heap[:size]


@kernel
def level(excess: Array, pairs: Array, low: int, high: int, k: float) -> float:
    """The best level for one side under fixed weights: the excess of its k-th worst pair."""
    mass = 0
    for i in largest(excess, low, high, int(k) + 1, -np.inf):
        mass += pairs[i, MASS]
        if mass >= k:
            break
    return float(excess[i])
