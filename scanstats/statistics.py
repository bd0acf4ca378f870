"""Log-likelihood ratios of a set's summed count C and baseline B (Chen, 2015)."""

import math

import numpy as np

from scanstats.arrays import Array, kernel

POISSON, KULLDORFF = range(2)
STATISTICS = {"poisson": POISSON, "kulldorff": KULLDORFF}


@kernel
def score(statistic: int, count: float, baseline: float, total: float) -> float:
    """0 unless the set is elevated. Baselines come from `expected_counts`.

    `poisson` is C log(C/B) + B - C. For `kulldorff` the baselines sum to the `total` count T,
    which reduces it to C log(C/B) + (T - C) log((T - C) / (T - B)).
    """
    if count <= baseline * (1 + 1e-12):
        return 0.0
    inside = count * math.log(count / baseline)
    if statistic == POISSON:
        return inside + baseline - count
    if total <= count:
        return inside
    return inside + (total - count) * math.log((total - count) / (total - baseline))


def expected_counts(statistic: int, counts: Array, baselines: Array) -> Array:
    """What each node is expected to count if there is no cluster.

    A case on a zero baseline would score infinitely, so that node takes the smallest positive
    baseline of any node, or 1 if there is none.
    """
    positive = baselines[baselines > 0]
    expected = np.where((baselines <= 0) & (counts > 0), positive.min(initial=np.inf), baselines)
    expected[np.isinf(expected)] = 1.0
    if statistic == KULLDORFF and expected.any():
        expected *= counts.sum() / expected.sum()
    return expected


def draw_null(statistic: int, expected: Array, random: np.random.Generator) -> Array:
    """Counts as they would fall with no cluster; for `kulldorff`, with the same total."""
    if statistic == KULLDORFF:
        total = expected.sum()
        return random.multinomial(max(1, round(total)), expected / total).astype(np.float64)
    return random.poisson(expected).astype(np.float64)
