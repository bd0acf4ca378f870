import numpy as np
import pytest

from graphvigil.scanstats.surveillance.detection.sums import _summed


@pytest.mark.parametrize("periods", [1, 2, 8])
def test_the_sums_of_the_last_periods_are_those_of_numpy(periods):
    cells = np.random.default_rng(periods).random((3, periods, 5)).cumsum(axis=0)
    counts, means, plain = cells[:, ::-1].cumsum(axis=1)
    lasting = 1 + np.arange(periods)[:, None] * 0.25 * (1 - means / plain)
    np.testing.assert_allclose(_summed(*cells, 0.25), [counts / lasting, means / lasting])
