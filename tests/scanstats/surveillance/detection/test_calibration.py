import numpy as np
import pytest

from graphvigil.scanstats.surveillance.control import Control
from graphvigil.scanstats.surveillance.detection.calibration import Bar, Calibration

CONTROL = Control()


def calibrated(seed, real=1.0, periods=0):
    """Of best scores that are Gumbel in two windows, and in real periods `real` times that."""
    calibration, random = Calibration(), np.random.default_rng(seed)
    calibration.add_replicates(CONTROL, random.gumbel(3, 1, (300, 2, 1)))
    for scores in random.gumbel(3, 1, (periods, 1, 2, 1)):
        calibration.learn(CONTROL, Bar(CONTROL, calibration, 1, 0.01).relative(real * scores))
    return calibration


def test_the_threshold_is_right_and_hardly_depends_on_the_replicates():
    found = [Bar(CONTROL, calibrated(seed), 1, 0.01).thresholds.mean() for seed in range(30)]
    true = 3 + np.log(2 / 0.01)
    assert true < np.mean(found) < true + 1.5  # A tail that rests on no real period is widened.
    assert np.std(found) < 0.03 * true


def test_calm_periods_lower_the_threshold_no_further_than_the_leeway():
    past = calibrated(0, real=0.1, periods=200)
    plain, lowered = (Bar(CONTROL, past, 1, 0.01, least=least).thresholds for least in (1, 0.8))
    assert lowered / plain == pytest.approx(np.full((1, 2, 1), 0.8), abs=0.04)


@pytest.mark.parametrize(("real", "least"), [(1, 1), (2, 1), (0.3, 0.75)])
def test_scores_that_are_passed_over_as_ordinary_have_a_p_value_of_1(real, least):
    bar = Bar(CONTROL, calibrated(0, real, 100), 1, 0.01, least=least)
    drawn = np.random.default_rng(1).gumbel(3, 1, (300, 1, 2, 1))
    ordinary = list(filter(bar.is_ordinary, drawn))
    assert {bar.p_value(bar.surprises(scores).max()) for scores in ordinary} == {1.0}
