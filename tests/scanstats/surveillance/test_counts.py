import numpy as np
import pytest
from scipy import stats

from graphvigil.scanstats.surveillance import counts as kernels
from graphvigil.scanstats.surveillance.counts import common_ratio

as_poisson, deviance = (
    np.vectorize(kernels.as_poisson.__call__),
    np.vectorize(kernels.deviance.__call__),
)


def poisson_ratio(counts, means):
    return counts * np.log(counts / means) + means - counts


def test_the_deviance_is_the_ratio_of_two_negative_binomials():
    random = np.random.default_rng(0)
    means, sizes = 10 ** random.uniform(-2, 3, (2, 300))
    counts = random.poisson(3 * means).astype(float)
    own, given = (stats.nbinom.logpmf(counts, sizes, sizes / (sizes + m)) for m in (counts, means))
    assert deviance(counts, means, sizes) == pytest.approx(own - given, rel=1e-6, abs=1e-7)


def test_an_adjusted_count_is_about_as_rare_as_the_real_one():
    random = np.random.default_rng(0)
    means, dispersion = 10 ** random.uniform(-3, 3, 500), 1 + 10 ** random.uniform(-2, 1, 500)
    law = stats.nbinom(means / (dispersion - 1), 1 / dispersion)
    counts = law.isf(1e-6) + 1
    surprise = poisson_ratio(*as_poisson(counts, means, dispersion, 0.0))
    # A tail's chance is below e to minus its likelihood ratio, by a factor that grows slowly.
    assert np.all(abs(-law.logsf(counts - 1) - surprise - 2) < 2.5)


def test_a_lone_case_keeps_its_weight_and_a_burst_does_not():
    counts, means = np.array([1.0, 30.0]), np.full(2, 0.004)
    kept = poisson_ratio(*as_poisson(counts, means, np.full(2, 1.1), 0.15)) / poisson_ratio(
        counts, means
    )
    assert kept[0] > 0.95
    assert kept[1] < 0.4


def test_four_high_counts_outweigh_one_stray_one():
    counts, means, dispersion = np.array([300.0, 90]), np.full(2, 20.0), np.full(2, 6.0)
    plain, wild = (poisson_ratio(*as_poisson(counts, means, dispersion, w)) for w in (0.0, 0.15))
    assert plain[0] > 4 * plain[1]
    assert wild[1] < wild[0] < 4 * wild[1]


def test_a_count_barely_above_its_mean_is_adjusted_to_a_number():
    means = np.linspace(0.01, 3, 3000)
    counts, levels = as_poisson(means * (1 + 1e-3), means, np.full(3000, 2.0), 0.2)
    assert counts == pytest.approx(levels, abs=0.05)


def test_poisson_counts_are_left_alone():
    counts, means = np.array([0.0, 3, 1e12]), np.array([2.0, 1, 1e11])
    assert np.array_equal(as_poisson(counts, means, np.ones(3), 0.15), [counts, means])


def test_a_large_node_that_falls_does_not_sink_the_common_ratio():
    counts, means = np.full(30, 5.0), np.r_[105, np.full(29, 5.0)]
    assert common_ratio(counts, means, np.ones(30)).value == pytest.approx(1)


def test_a_few_hot_nodes_hardly_move_the_common_ratio():
    counts = np.random.default_rng(0).poisson(40, 30).astype(float)
    counts[:4] = 1e6, 400, 300, -3
    assert common_ratio(counts, np.full(30, 20.0), np.ones(30)).value == pytest.approx(2, rel=0.08)


@pytest.mark.parametrize("scale", [0.05, 5], ids=["sparse", "dense"])
def test_drawn_counts_are_independent_and_poisson(scale):
    means, random = scale * np.arange(6.0).reshape(2, 3), np.random.default_rng(0)
    cells = kernels.PoissonCells(means)
    counts = np.array([cells.drawn(random).ravel() for _ in range(20_000)])
    assert counts.mean(axis=0) == pytest.approx(means.ravel(), rel=0.1)
    assert np.cov(counts.T) == pytest.approx(np.diag(means.ravel()), abs=0.25 * scale)
