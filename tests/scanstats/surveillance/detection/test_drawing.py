import numpy as np
import pytest
import scipy.stats

from graphvigil.scanstats.surveillance.detection.drawing import PoissonCells


@pytest.mark.parametrize("idle", [0, 300])
def test_the_cells_are_independent_poisson_counts(idle):
    means = np.pad([[0, 0.01, 0.2, 0, 0.49], [0.5, 3, 0.3, 40, 0]], ((0, 0), (0, idle)))
    cells, random = PoissonCells(means), np.random.default_rng(0)
    drawn = np.array([cells.draw(random) for _ in range(10_000)], np.uint8)
    assert not drawn[:, means == 0].any()
    drawn, means = drawn[:, means > 0], means[means > 0]
    for count in (0, 1, 2, 3, 40):
        expected = len(drawn) * scipy.stats.poisson.pmf(count, means)
        assert (abs((drawn == count).sum(axis=0) - expected) < 4 * np.sqrt(expected) + 1).all()
    assert abs(np.corrcoef(drawn.T) - np.eye(len(means))).max() < 4 / np.sqrt(len(drawn))
