"""Lists the node pairs around a match that can affect the linear program (LP) behind its outlier
score.

Nodes with equal attributes are merged into a *class*, so a pair of classes stands for many equal
pairs of nodes. Every pair with an edge is listed. Pairs without one are far more, and only those
with the most similar attributes matter, so only they are listed; `widen` adds any that other
attribute weights need. Finding them is the only work that grows with the square of the
neighbourhood, and it runs on vector instructions.
"""

from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import inlined, kernel, tight
from graphvigil.scoring.adjacency import SIZE, START, ListPool, ListRows, has_edge
from graphvigil.scoring.arrays import mix
from graphvigil.scoring.outliers.lp.levels import TOLERANCE, Pairs, Weights, excesses, level
from graphvigil.scoring.outliers.lp.neighbourhoods import NodeScratch

FIRST, SECOND, MASS = 0, 1, 2
_LANES = 32
"""Rows of distances are padded to a multiple of this, which leaves no scalar remainder."""


class Classes(NamedTuple):
    """The nodes around a match, on which its outlier score is computed, in compressed form: nodes
    with identical attributes are merged into one class, and edges are counted between classes."""

    values: Array
    """The scaled attributes of the classes, by attribute and class."""
    sizes: Array
    links: Array
    """The linked pairs of classes, as rows of (class, class no higher, edges), sorted by the
    first."""
    linked: int
    unlinked: int
    """The numbers of linked and of unlinked pairs of nodes, |S_L| and |S_NL|."""


class Shortlist(NamedTuple):
    """The pairs of nodes that can matter to a match's score: all linked pairs, and every unlinked
    pair closer than `radius` under the attribute weights `centre`."""

    pairs: Pairs
    centre: Array
    radius: float
    listed: Array
    """A bit for each pair of classes, set if it is among the listed unlinked pairs."""


@inlined
def difference(a: float, b: float) -> float:
    """Return how much two scaled values differ, from 0 to 1. It serves numbers and categories
    alike."""
    return min(abs(a - b), 1.0)


@inlined
def distance(values: Array, weights: Weights, u: int, v: int) -> float:
    """Return the weighted distance w·x between nodes u and v. `values` has a row for each node."""
    total = 0.0
    for d in range(len(weights)):
        total += weights[d] * difference(values[u, d], values[v, d])
    return total


@inlined
def _same_values(values: Array, u: int, v: int) -> bool:
    attribute = 0
    while attribute < values.shape[1] and values[u, attribute] == values[v, attribute]:
        attribute += 1
    return bool(attribute == values.shape[1])


@kernel
def _chain_equals(values: Array, members: NodeNumbers, place: NodeScratch) -> tuple[Array, Array]:
    """Group the nodes `members` by identical attribute `values`, and write each node's group number
    to `place`. Returns the groups as linked lists of indices into `members`: each group's last
    member, and for each member the one before it in its group, or -1."""
    mask = 15
    while mask < 4 * len(members):
        mask = 2 * mask + 1
    table = np.full(mask + 1, -1, np.int32)
    last, before, count = np.empty(len(members), np.int32), np.empty(len(members), np.int32), 0
    for i in range(len(members)):
        digest = np.uint64(0)
        for attribute in range(values.shape[1]):
            digest = mix(digest + np.float64(values[members[i], attribute]).view(np.uint64))
        at = np.int64(digest >> np.uint64(1)) & mask
        while table[at] >= 0 and not _same_values(values, members[last[table[at]]], members[i]):
            at = (at + 1) & mask
        if table[at] < 0:
            table[at], last[count] = count, -1
            count += 1
        place[members[i]], before[i] = table[at], last[table[at]]
        last[table[at]] = i
    return last[:count], before


@inlined
def _list_lower(
    rows: ListRows,
    pool: ListPool,
    members: NodeNumbers,
    place: NodeScratch,
    u: int,
    a: int,
    into: Array,
) -> int:
    """List node u's neighbours among `members`, by group: nodes with equal attributes share a group
    number, which `place` gives. Write to `into` each neighbour's number that is at most u's own,
    `a`, and return how many were written."""
    count = 0
    if rows[u, SIZE] > 16 * len(members):
        for v in members:
            into[count] = place[v]
            count += place[v] <= a and has_edge(rows, pool, v, u)
    else:
        start = np.uint64(rows[u, START])
        for at in range(start, start + np.uint64(rows[u, SIZE])):
            into[np.uint64(count)] = b = place[np.uint32(pool[at])]
            count += np.uint32(b) <= np.uint32(a)  # type: ignore[assignment]
    return count


@kernel
def classes_of(
    rows: ListRows, pool: ListPool, values: Array, members: NodeNumbers, place: NodeScratch
) -> Classes:
    """Group the nodes `members` into classes with identical attribute `values`, and count the edges
    between the classes. `rows` and `pool` are the graph's neighbour lists, and `place` is scratch
    space by node, all -1."""
    last, before = _chain_equals(values, members, place)
    count, most = len(last), 0
    for u in members:
        most += min(rows[u, SIZE], len(members))
    own, sizes = np.empty((values.shape[1], count)), np.zeros(count, np.int64)
    links, row_of = np.empty((most // 2 + 1, 3), np.uint32), np.full(count, -1, np.int32)
    lower, filled, linked = np.empty(len(members) + 1, np.uint32), 0, 0
    for a in range(count):
        for d in range(values.shape[1]):
            own[d, a] = values[members[last[a]], d]
        i, first = last[a], filled
        while i >= 0:
            for j in range(_list_lower(rows, pool, members, place, members[i], a, lower)):
                b = lower[j]
                if row_of[b] < first:
                    links[filled, FIRST], links[filled, SECOND], links[filled, MASS] = a, b, 0
                    row_of[b], filled = filled, filled + 1
                links[np.uint32(row_of[b]), MASS] += 1
            i, sizes[a] = before[i], sizes[a] + 1
        if row_of[a] >= first:
            links[row_of[a], MASS] //= 2  # met from both ends
    for u in members:
        place[u] = -1
    for i in range(filled):
        linked += links[i, MASS]
    return Classes(
        own, sizes, links[:filled], linked, len(members) * (len(members) - 1) // 2 - linked
    )


@kernel
def _joined(pairs: Pairs, values: Array, more: Array, sign: float) -> Pairs:
    """Return an LP's `pairs` of nodes with `more` appended, computing the attribute differences of
    those. A row of `more` has two column indices into the attribute `values`, and the number of
    equal pairs that it stands for. `sign` is 1 if they are linked, and -1 if not."""
    old = len(pairs.mass)
    x, mass = np.empty((len(values), old + len(more))), np.empty(old + len(more))
    for d in range(len(values)):
        for i in range(old):
            x[d, i] = pairs.x[d, i]
        for i in range(len(more)):
            a, b = values[d, more[i, FIRST]], values[d, more[i, SECOND]]
            x[d, np.uint64(old + i)] = sign * difference(a, b)
    for i in range(old):
        mass[i] = pairs.mass[i]
    for i in range(len(more)):
        mass[np.uint64(old + i)] = more[i, MASS]
    return Pairs(x, mass, len(mass) if sign > 0 else pairs.split)


@kernel
def linked_pairs(classes: Classes) -> Pairs:
    """List the attribute differences of the linked node pairs in a match's neighbourhood, for its
    LP. `classes` groups the nodes that have identical attributes. Unlinked pairs are added
    later."""
    return _joined(Pairs(np.empty((0, 0)), np.empty(0), 0), classes.values, classes.links, 1.0)


@tight
def _list_near(
    scaled: Array, caps: Array, a: int, radius: float, scratch: tuple[Array, Array, Array, Array]
) -> int:
    """Find the classes of equal nodes, numbered up to `a`, that lie within the weighted distance
    `radius` of class `a`. Writes them to the last `scratch` array, and returns how many. `scaled`
    has weighted values, in an even number of rows, and `caps` the weights."""
    sums, flags, words, near = scratch
    end, reach = (a + _LANES) & -_LANES, np.float32(radius)
    for b in range(end):
        sums[b] = 0
    for pair in range(len(caps) >> 1):
        one, two = scaled[2 * pair], scaled[2 * pair + 1]
        p, q, cap_p, cap_q = one[a], two[a], caps[2 * pair], caps[2 * pair + 1]
        for b in range(end):
            x, y = abs(one[b] - p), abs(two[b] - q)
            sums[b] += (x if x < cap_p else cap_p) + (y if y < cap_q else cap_q)
    for b in range(end):
        flags[b] = sums[b] <= reach
    for b in range(a + 1, (a | 7) + 1):
        flags[b] = 0
    busy, count = 0, 0
    for word in range((a >> 3) + 1):
        sums[np.uint64(busy)] = word
        busy += words[word] != 0
    for i in range(busy):
        first = np.uint64(sums[i]) << np.uint64(3)
        for b in range(8):
            near[np.uint64(count)] = first + np.uint64(b)
            count += flags[first + np.uint64(b)]
    return count


@kernel
def _unlisted_within(classes: Classes, weights: Weights, radius: float, listed: Array) -> Array:
    """Return the node pairs with no edge whose weighted attribute distance is below `radius`,
    skipping those in the bitmap `listed` and adding the rest to it. Nodes with equal attributes are
    taken together, as `classes`.

    Single precision sifts the pairs, erring towards too many, and double precision decides.
    """
    values, sizes, links = classes.values, classes.sizes, classes.links
    count, used = len(sizes), np.flatnonzero(weights)
    padded = (count + _LANES) & -_LANES
    caps = np.zeros(len(used) + (len(used) & 1), np.float32)
    scaled = np.zeros((len(caps), padded), np.float32)
    for i, d in enumerate(used):
        caps[i] = weights[d]
        for a in range(count):
            scaled[i, a] = weights[d] * values[d, a]
    flags, near = np.empty(padded, np.uint8), np.empty(padded + 1, np.uint32)
    scratch = np.empty(padded, np.float32), flags, flags.view(np.uint64), near
    found, taken = np.empty((16 * count, 3), np.uint32), np.zeros(count, np.int64)
    filled = link = 0
    for a in range(count):
        if filled + count > len(found):
            found = np.concatenate((found, found))
        first = link
        while link < len(links) and links[link, FIRST] == a:
            taken[links[link, SECOND]], link = links[link, MASS], link + 1
        for j in range(_list_near(scaled, caps, a, radius + 2e-7 * (len(caps) + 4), scratch)):
            b = near[j]
            if not (listed[a, b >> 3] >> (b & 7)) & 1:
                mass = sizes[a] * sizes[b] if a != b else sizes[a] * (sizes[a] - 1) // 2
                if mass > taken[b] and distance(values.T, weights, a, b) < radius:
                    listed[a, b >> 3] |= 1 << (b & 7)
                    found[filled, FIRST], found[filled, SECOND] = a, b
                    found[filled, MASS], filled = mass - taken[b], filled + 1
        for i in range(first, link):
            taken[links[i, SECOND]] = 0
    return found[:filled]


@kernel
def _radius_for(classes: Classes, weights: Weights, mass: float) -> float:
    """Estimate, from a random sample, the weighted attribute distance within which the `mass`
    closest unlinked pairs of nodes lie."""
    count, sizes = len(classes.sizes), classes.sizes
    drawn = min(count * count // 16, 1024)
    share = mass / classes.unlinked
    share += (1.5 * np.sqrt(share * drawn) + 1) / max(drawn, 1)
    if share > 0.5:
        return np.inf
    excess, masses = np.empty(drawn), np.empty(drawn)
    for i in range(drawn):
        bits = int(np.int64(mix(i)))
        a, b = (bits & 0xFFFF) * count >> 16, (bits >> 16 & 0xFFFF) * count >> 16
        b = b if a != b or sizes[a] > 1 else (a + 1) % count
        excess[i], masses[i] = -distance(classes.values.T, weights, a, b), sizes[a] * sizes[b]
    return -level(excess, masses, share * masses.sum()) + TOLERANCE


@kernel
def shortlist(classes: Classes, linked: Pairs, weights: Weights, k: float) -> Shortlist:
    """Choose the pairs of nodes for a match's outlier LP: all the `linked` ones, and well over `k`
    of the unlinked ones that are closest in their attributes under `weights`. `classes` are the
    nodes around the match, with identical ones merged.

    Each weight is raised a little, so that ties go to the pairs that are close on every attribute.
    """
    count, centre = len(classes.sizes), np.empty(len(weights))
    for d in range(len(weights)):
        centre[d] = weights[d] + 0.002 / len(weights)
    listed, pairs = np.zeros((count, (count + 7) >> 3), np.uint8), linked
    wanted = 1.5 * k + 4 * len(weights) + 16
    while True:
        radius = _radius_for(classes, centre, wanted)
        more = _unlisted_within(classes, centre, radius, listed)
        pairs, wanted = _joined(pairs, classes.values, more, -1.0), 4 * wanted
        if pairs.mass[pairs.split :].sum() >= k:
            return Shortlist(pairs, centre, radius, listed)


@kernel
def widen(classes: Classes, short: Shortlist, weights: Weights, low: float) -> Shortlist:
    """Extend the list of node pairs that can affect a match's score, so that it holds every pair
    with no edge whose distance under `weights` is below `low`.

    The list holds those closer than `short.radius` under the earlier weights `short.centre`. So for
    any factor r, an unlisted pair's distance is at least r·radius - Σ max(0, r·centre - weights).
    Often that spares the search.
    """
    sure = 0.0
    for r in (1.0, 0.9, 0.8, 0.65):
        least = r * short.radius
        for d in range(len(weights)):
            least -= max(0.0, r * short.centre[d] - weights[d])
        sure = max(sure, least)
    if low - TOLERANCE <= sure:
        return short
    more = _unlisted_within(classes, weights, low - TOLERANCE, short.listed)
    pairs = _joined(short.pairs, classes.values, more, -1.0) if len(more) else short.pairs
    return Shortlist(pairs, short.centre, short.radius, short.listed)


@kernel
def completed(classes: Classes, short: Shortlist, weights: Weights, k: float) -> Shortlist:
    """Extend `short`, the list of node pairs that can affect a match's score, so that it includes
    the k unlinked pairs that are closest under these attribute `weights`."""
    pairs = short.pairs
    if short.radius == np.inf:
        return short
    excess = excesses(pairs.x, weights)[pairs.split :]
    return widen(classes, short, weights, -level(excess, pairs.mass[pairs.split :], k))
