import numpy as np
import pytest
from scipy.optimize import nnls

from graphvigil.scanstats.surveillance.baseline.dispersion import Dispersion, _fitted
from graphvigil.scanstats.surveillance.control import Control

CONTROL, NODES = Control(), 50
MEANS = np.geomspace(1, 100, NODES)


def fitted(counts, means=MEANS):
    spread = Dispersion()
    spread.reindex(np.full(NODES, -1))
    for row in counts:
        spread.learn(CONTROL, row.astype(float), means, 1.0)
    return spread.of(CONTROL, means)


def poisson(periods=150):
    return np.random.default_rng(0).poisson(MEANS, (periods, NODES))


def test_it_finds_the_dispersion_of_negative_binomial_counts():
    counts = np.random.default_rng(0).negative_binomial(5, 5 / (5 + MEANS), (150, NODES))
    assert np.median(fitted(counts) / (1 + MEANS / 5)) == pytest.approx(1, abs=0.15)


def test_counts_that_come_in_batches_have_the_batch_for_their_dispersion():
    assert np.median(fitted(900 * poisson(), 900 * MEANS)) == pytest.approx(900, rel=0.15)


def test_a_burst_in_the_first_periods_is_forgotten():
    counts = poisson()
    counts[4, :5] = 5000
    assert np.median(fitted(counts)) < 2


def test_a_bursty_node_does_not_blind_the_others():
    counts = poisson()
    counts[10::5, 3] = 5000
    dispersion = fitted(counts)
    assert np.median(dispersion) < 2
    assert dispersion[3] > 5 * np.median(dispersion)


@pytest.mark.parametrize("seed", range(20))
def test_the_curve_is_the_non_negative_least_squares_fit(seed):
    random = np.random.default_rng(seed)
    means = random.lognormal(random.normal(0, 3), 1, NODES)
    rows = np.array([np.ones(NODES), np.sqrt(means), means, random.normal(1 + means**0.7, 5)])
    ridge = np.diag(np.sqrt(0.01 * (rows[:3] ** 2).sum(axis=1)))
    wanted = nnls(np.vstack([rows[:3].T, ridge]), np.r_[rows[3], 0, 0, 0])[0]
    assert _fitted(rows @ rows.T) == pytest.approx(wanted, rel=1e-6, abs=1e-9)
