import numpy as np
import pytest

from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.expected import Permuted, Standardised, interpolation


def mean_of_draws(fit):
    random = np.random.default_rng(0)
    return np.mean([fit.draw(random) for _ in range(2000)], axis=0)


def test_each_stratum_expects_its_own_rate_of_its_interpolated_people():
    people = np.array([[[100.0, 10], [300, 10]], [[0, 50], [0, 150]]])
    fit = Standardised(np.array([63, 30]), people, interpolation(np.array([0, 2]), np.arange(3)))
    assert fit.baselines == pytest.approx(np.array([[10, 6], [20, 11], [30, 16]]))
    assert mean_of_draws(fit) == pytest.approx(fit.baselines, rel=0.03)
    assert fit.draw(np.random.default_rng(1)).sum() == 93


def test_a_population_stays_as_it_is_beyond_its_censuses():
    assert interpolation(np.array([1, 3]), np.array([0, 2, 9])).tolist() == [
        [1, 0],
        [0.5] * 2,
        [0, 1],
    ]


@pytest.mark.parametrize("scale", [1, 50], ids=["by case", "by cell"])
def test_permutation_keeps_the_totals_of_each_period_and_node(scale):
    counts = scale * np.array([[[3, 0, 0], [1, 4, 0]], [[0, 0, 2], [0, 0, 0]]])
    fit = Permuted(*np.nonzero(counts), counts[counts > 0], (2, 3))
    assert fit.baselines / scale == pytest.approx(np.array([[1.5, 1.5, 2], [2.5, 2.5, 0]]))
    assert mean_of_draws(fit) == pytest.approx(fit.baselines, rel=0.04)
    drawn = fit.draw(np.random.default_rng(1))
    for axis in (0, 1):
        assert (drawn.sum(axis) == counts.sum(0).sum(axis)).all()


def test_permutation_needs_whole_cases():
    with pytest.raises(ScanError, match="whole numbers"):
        Permuted(*np.zeros((3, 1), int), np.array([0.5]), (1, 1))


@pytest.mark.parametrize("cases", [40, 300_000], ids=["one by one", "in bulk"])
def test_standardised_cases_are_redrawn_as_a_multinomial(cases):
    people = np.array([[[5.0, 0, 1], [9, 2, 0]], [[0, 0, 3], [0, 1, 8]]])
    weights, totals = interpolation(np.array([0, 2]), np.arange(4)), np.array([cases, cases // 2])
    exposure = (weights @ people).reshape(2, -1)
    shares = exposure / exposure.sum(axis=1, keepdims=True)
    covariance = sum(n * (np.diag(p) - np.outer(p, p)) for n, p in zip(totals, shares, strict=True))
    fit, random = Standardised(totals, people, weights), np.random.default_rng(0)
    drawn = np.array([fit.draw(random).ravel() for _ in range(1500)])
    assert (drawn.sum(axis=1) == totals.sum()).all()
    spread = np.sqrt(covariance.diagonal())
    assert (abs(drawn.mean(axis=0) - totals @ shares) <= 0.12 * spread).all()
    assert (abs(np.cov(drawn.T) - covariance) <= 0.15 * np.outer(spread, spread)).all()
