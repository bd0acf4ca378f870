"""A scan of flows raises its threshold while marginal incidents open too often."""

import numpy as np
import pytest

from graphvigil.scanstats.surveillance.control import FLOWS, Control
from graphvigil.scanstats.surveillance.detection.calibration import Bar, Calibration

ALPHA = 0.002


@pytest.mark.parametrize(
    ("control", "p_value", "rises"),
    [(FLOWS, ALPHA / 2, True), (FLOWS, ALPHA / 100, False), (Control(), ALPHA / 2, False)],
    ids=["marginal alarms in flows", "clear outbreaks", "counts of a stream"],
)
def test_only_marginal_alarms_in_flows_raise_the_threshold(control, p_value, rises):
    calibration = Calibration()
    calibration.add_replicates(control, np.random.default_rng(0).gumbel(5, 1, (200, 1, 1)))
    before = Bar(control, calibration, 1, ALPHA).thresholds
    for period in range(100):
        calibration.count(ALPHA, p_value if period % 20 == 0 else None)
    assert (Bar(control, calibration, 1, ALPHA).thresholds > before).all() == rises
