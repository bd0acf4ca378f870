"""Finds the margin between linked and unlinked pairs of nodes for given attribute weights w: the
distance H that linked pairs should lie within, and L that unlinked ones should exceed.

Both sides are handled alike through a pair's *excess*: its distance w·x if it is linked, and -w·x
if not. A pair violates the margin when its excess is above its side's *level*, H or -L.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.runtime.kernels import inlined, kernel, tight

TIE_BREAK = 1 + 1e-6
"""Enlarging k by this factor selects the smallest H - L among tied optima."""
TOLERANCE = 1e-11
"""The difference below which two weighted distances count as equal."""
_BUCKETS = 128
Weights: TypeAlias = Array
"""The weight of each attribute in a distance. They sum to 1. Several LPs have a row each."""
MarginLevels: TypeAlias = Array
"""A margin's two levels, H and -L. Several LPs have a row each."""


class Pairs(NamedTuple):
    """The pairs of nodes around a match, which its outlier LP tries to separate by their attribute
    differences: the linked ones up to index `split`, and then unlinked ones."""

    x: Array
    """The pairs' differences, by attribute and pair. Those of an unlinked pair are negated."""
    mass: Array
    """The number of pairs of nodes, all with equal values, that each entry stands for."""
    split: int


@inlined
def budget(linked: int, unlinked: int, c: float) -> float:
    """Return the LP's k: how many linked pairs, and how many unlinked, may violate the margin."""
    return min((linked + unlinked) / c, linked / 2, unlinked / 2) * TIE_BREAK


@kernel
def excesses(x: Array, weights: Weights) -> Array:
    """Return the weighted distance w·x of each pair, given their differences as columns of `x`."""
    excess = np.zeros(x.shape[1])
    for d in range(len(weights)):
        weight = weights[d]
        if weight:
            for i in range(len(excess)):
                excess[i] += weight * x[d, i]
    return excess


@kernel
def level(excess: Array, mass: Array, k: float) -> float:
    """Return the k-th largest value of `excess`, where each counts `mass` times. For fixed
    attribute weights, that is the optimal distance threshold for the linked node pairs, or minus
    that for the unlinked ones, in an outlier score's LP.

    Each round keeps the one bucket of a histogram in which the mass from the top reaches k.
    """
    count = len(excess)
    room = np.empty(2 * count + _BUCKETS)
    kept, kept_mass, totals = room[:count], room[count : 2 * count], room[2 * count :]
    while True:
        low = high = excess[0]
        for i in range(count):
            low, high = min(low, excess[i]), max(high, excess[i])
        if k <= 1 or high - low < 1e-300:
            return float(high)
        buckets = min(_BUCKETS, count + 1)
        scale = (buckets - 0.5) / (high - low)
        for bucket in range(buckets):
            totals[bucket] = 0.0
        for i in range(count):
            totals[np.uint32((excess[i] - low) * scale)] += mass[i]
        bucket = buckets - 1
        while bucket and totals[bucket] < k:
            k, bucket = k - totals[bucket], bucket - 1
        size = 0
        for i in range(count):
            if np.uint32((excess[i] - low) * scale) == bucket:
                kept[size], kept_mass[size] = excess[i], mass[i]
                size += 1
        excess, mass, count = kept, kept_mass, size


@kernel
def set_levels(pairs: Pairs, excess: Array, k: float, levels: MarginLevels) -> None:
    """Write to `levels` the two distance thresholds that best separate linked from unlinked node
    pairs: the k-th largest distance of a linked pair, and minus the k-th smallest of an unlinked
    pair, or 0 if there is none. `excess` has each pair's distance, negated if it is unlinked."""
    split = pairs.split
    levels[0] = level(excess[:split], pairs.mass[:split], k)
    levels[1] = level(excess[split:], pairs.mass[split:], k) if split < len(excess) else 0.0


@tight
def _list_worst(
    excess: Array, mass: Array, low: int, high: int, at: float, k: float, into: tuple[Array, Array]
) -> int:
    """Select the k node pairs that most violate the LP's margin: those from index `low` to `high`
    whose signed distance (`excess`) is at least `at`. Their indices and multiplicities (`mass`) go
    in `into`, with ties scaled so that the total is k. Returns how many indices there are."""
    worst, amounts = into
    count, above, tied = 0, 0.0, 0.0
    for i in range(low, high):
        worst[count] = i
        count += excess[np.uint64(i)] >= at
    for j in range(count):
        amounts[j] = mass[worst[j]]
        tied += amounts[j] * (excess[worst[j]] == at)
        above += amounts[j] * (excess[worst[j]] != at)
    for j in range(count):
        if excess[worst[j]] == at:
            amounts[j] *= (k - above) / tied
    return count


@kernel
def worst_sum(pairs: Pairs, excess: Array, k: float, levels: MarginLevels) -> Array:
    """Sum the signed attribute differences of the k farthest linked and the k closest unlinked
    pairs of nodes, by their signed weighted distances, `excess`. Writes the k-th of each kind to
    `levels`.

    The sum's product with the attribute weights is k times their objective in the outlier LP, of
    which it is a subgradient.
    """
    set_levels(pairs, excess, k, levels)
    x, total = pairs.x, np.zeros(len(pairs.x))
    worst, amounts = np.empty(len(excess) + 1, np.uint32), np.empty(len(excess))
    for side in range(2):
        low, high = (pairs.split, len(excess)) if side else (0, pairs.split)
        count = _list_worst(excess, pairs.mass, low, high, levels[side], k, (worst, amounts))
        for d in range(len(x)):
            even, odd = 0.0, amounts[count - 1] * x[d, worst[count - 1]] if count & 1 else 0.0
            for j in range(count >> 1):  # two sums, so that neither waits for the other
                even += amounts[2 * j] * x[d, worst[2 * j]]
                odd += amounts[2 * j + 1] * x[d, worst[2 * j + 1]]
            total[d] += even + odd
    return total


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
    """Return the positions of the `count` largest of `keys[low:high]` above `floor`, largest
    first."""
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
