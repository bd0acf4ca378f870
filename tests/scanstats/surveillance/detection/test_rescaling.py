"""The kernels that sum a window, against the same in NumPy."""

import numpy as np
import pytest

from graphvigil.scanstats.surveillance.detection.rescaling import (
    held_means,
    long_sums,
    rescaled,
    short_sums,
)

NODES = 7


def cells(periods):
    random = np.random.default_rng(periods)
    means = random.lognormal(1, 1, (periods, NODES))
    noise, claimed = 1 + random.random(means.shape), random.random(means.shape) < 0.1
    return random, random.poisson(means).astype(float), means, noise, claimed


@pytest.mark.parametrize("periods", [1, 2, 8])
def test_the_sums_of_the_last_periods(periods):
    random, counts, means, noise, claimed = cells(periods)
    doubt = random.random(NODES) / 10
    each = np.array(list(map(rescaled, np.where(claimed, means, counts), means, noise)))
    (seen, expected), plain = each[::-1].cumsum(axis=0).swapaxes(0, 1), means[::-1].cumsum(axis=0)
    lasting = 1 + np.arange(periods)[:, None] * 0.25 * (1 - expected / plain)
    seen, expected = seen / lasting, expected / lasting
    wanted = np.array(list(map(rescaled, seen, expected, 1 + expected * doubt))).swapaxes(0, 1)
    np.testing.assert_allclose(short_sums(counts, claimed, means, noise, doubt, 0.0, 0.25), wanted)


def test_a_long_window_holds_each_node_to_its_level_after_its_last_claimed_count():
    random, _, units, _, claimed = cells(12)
    levels = random.lognormal(0, 1, (12, 2, NODES)).astype(np.float32)
    held, inside = held_means(units * levels[:, 0], units, levels, claimed)
    for node in range(NODES):
        first = max(np.flatnonzero(claimed[:, node]) + 1, default=0)
        assert inside[:, node].tolist() == [period >= first for period in range(12)]
        level = levels[min(first, 11), :, node].max()
        assert held[first:, node] == pytest.approx(units[first:, node] * level)


def test_the_sums_of_a_long_window():
    random, counts, means, noise, claimed = cells(12)
    inside, doubt, (a, b, c) = ~claimed, random.random(NODES), (terms := random.random(3))
    whole, periods = (means * inside).sum(axis=0), inside.sum(axis=0)
    own = (noise * means * inside).sum(axis=0) / whole
    own += np.maximum(whole * doubt, own * periods / (13 - periods))
    lasting = (periods - 1) * 0.25 * (a + b * np.sqrt(whole / periods) + c * whole / periods)
    np.testing.assert_allclose(
        long_sums(counts, means, inside, noise, doubt, 13, terms, 0.25),
        [(counts * inside).sum(axis=0), whole, own, lasting],
    )
