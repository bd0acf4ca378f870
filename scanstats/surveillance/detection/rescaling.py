"""Sums each node's counts over a time window, rescaled to vary as Poisson counts do, so that the
Poisson likelihood ratio can test them. Arrays of two axes go by period, oldest first, and node."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Mask, Means
from graphvigil.runtime.kernels import kernel
from graphvigil.scanstats.surveillance.baseline.dispersion import shared
from graphvigil.scanstats.surveillance.control import TINY
from graphvigil.scanstats.surveillance.counts import Sums, as_poisson


@kernel
def short_sums(
    counts: Counts,
    claimed: Mask,
    means: Means,
    noise: Array,
    doubt: Array,
    wild: float,
    persistence: float,
) -> Sums:
    """Return the rescaled sums over the last period, the last two, and so on. A count that an
    incident has `claimed` is taken to be as expected.

    Each period is rescaled by itself for its `noise`, since one wild count is far more common than
    several high ones in a row. The sums are then rescaled for the errors that last: the share
    `persistence` of the noise beyond Poisson's, and the relative variance of the level, `doubt`.
    """
    periods, nodes = counts.shape
    observed, expected, sums = np.empty_like(means), np.empty_like(means), np.zeros((nodes, 3))
    for age in range(periods):
        row = periods - 1 - age
        for node in range(nodes):
            plain = means[row, node]
            count = plain if claimed[row, node] else max(counts[row, node], 0.0)
            count, mean = as_poisson(count, plain, noise[row, node], wild)
            count = sums[node, 0] = sums[node, 0] + count
            mean = sums[node, 1] = sums[node, 1] + mean
            plain = sums[node, 2] = sums[node, 2] + plain
            lasting = 1 + age * persistence * (1 - mean / (plain + TINY))
            count, mean = count / lasting, mean / lasting
            scaled = as_poisson(count, mean, 1 + mean * doubt[node], 0.0)
            observed[age, node], expected[age, node] = scaled
    return observed, expected


@kernel
def held_means(means: Means, units: Array, levels: Array, claimed: Mask) -> tuple[Means, Mask]:
    """Return the expected counts of a long window, and a mask of the counts to test.

    Each node is held to the higher of its two `levels` where its window begins, so that a slow rise
    cannot raise its own baseline. That is at its first known count after the last that was
    `claimed`, or had no level. `units` turn a level into a mean, and are 0 where that is stated.
    """
    periods, nodes = means.shape
    held, inside = means.copy(), np.zeros(means.shape, np.bool_)
    for node in range(nodes):
        first, level = periods, math.nan
        while first and not (claimed[first - 1, node] or levels[first - 1, 1, node] <= 0):
            first -= 1
        for row in range(first, periods):
            if means[row, node] > 0:
                if math.isnan(level):
                    level = max(levels[row, 0, node], levels[row, 1, node])
                inside[row, node] = True
                held[row, node] = units[row, node] * level or means[row, node]
    return held, inside


@kernel
def long_sums(
    counts: Counts,
    means: Means,
    inside: Mask,
    noise: Array,
    doubt: Array,
    known: int,
    terms: Array,
    persistence: float,
) -> tuple[Counts, Means, Array, Array]:
    """Sum the counts and means that are `inside` a long window, and return two parts of each sum's
    variance-to-mean ratio as well.

    One is the `noise` of its periods and the error of its level. A learnt level has some `doubt`,
    and rests on no more of the scan's `known` periods than came before the window. The other is the
    share `persistence` of all nodes' noise beyond Poisson's, whose curve has these `terms`.
    """
    nodes = counts.shape[1]
    observed, expected = np.zeros(nodes), np.zeros(nodes)
    own, lasting = np.zeros(nodes), np.zeros(nodes)
    for row in range(len(counts)):
        for node in range(nodes):
            if inside[row, node]:
                observed[node] += counts[row, node]
                expected[node] += means[row, node]
                own[node] += noise[row, node] * means[row, node]
                lasting[node] += 1
    for node in range(nodes):
        whole, periods = expected[node], max(lasting[node], 1.0)
        ratio = max(own[node] / (whole + TINY), 1.0)
        young = (doubt[node] > 0) * ratio * periods / max(known - periods, 1.0)
        own[node] = ratio + max(whole * doubt[node], young)
        lasting[node] = (periods - 1) * persistence * (shared(terms, whole / periods) - 1)
    return observed, expected, own, lasting


def drift(counts: Counts, means: Means, noise: Array | float, fewest: int) -> float:
    """Estimate how far the nodes' true means have drifted from the expected `means` in a time
    window. The result is the relative variance that, added to the variance-to-mean ratios `noise`,
    leaves two thirds of the `counts` within one standard deviation.

    This is genomic control (Devlin and Roeder, 1999) across the nodes, so it needs no history. It
    is 0 unless at least `fewest` nodes have a mean over three times their `noise`.
    """
    if len(means) < fewest or np.count_nonzero(telling := means > 3 * noise) < fewest:
        return 0.0
    each = (4 * (np.sqrt(counts) - np.sqrt(means)) ** 2 - noise)[telling] / means[telling]
    each.partition(rank := 2 * len(each) // 3)
    return max(0.0, float(each[rank]))


@kernel
def rescaled(counts: Counts, means: Means, dispersion: Array) -> Sums:
    """Rescale sums with these variance-to-mean ratios to Poisson ones that are as surprising."""
    observed, expected = np.empty(len(counts)), np.empty(len(counts))
    for node in range(len(counts)):
        observed[node], expected[node] = as_poisson(
            counts[node], means[node], dispersion[node], 0.0
        )
    return observed, expected
