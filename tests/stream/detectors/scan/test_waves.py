"""Rises of many nodes at once, and what a scan makes of the years after them."""

import numpy as np
import pytest

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.events.times import WEEK
from tests.support.inputs.streams import IDS, watch


def weekly(means, seed=0):
    """The week, the status and the alert, of each start and end of an incident."""
    counts = np.random.default_rng(seed).poisson(means) * 1.0
    alerts = watch(counts, period="7d", recurrence="7000d")[0]
    return [(parse_time(a.time) // WEEK, a.status, a) for a in alerts if a.status != "updated"]


@pytest.mark.parametrize("seed", range(2))
def test_one_wave_ends_on_time_and_raises_nothing_a_year_later(seed):
    wave = 1 + 5 * np.exp(-(((np.arange(170) - 75) / 8) ** 2))
    (began, *_), (ended, status, _) = weekly(20 * wave[:, None] * np.ones(len(IDS)), seed)
    assert (55 < began < 70, status, 85 < ended < 100) == (True, "resolved", True)


def test_the_end_of_a_slow_rise_on_half_of_the_map_raises_nothing_on_the_other_half():
    means = np.full((150, len(IDS)), 20.0)
    means[70:120, :18] *= 1.02 ** np.arange(50)[:, None]
    told = weekly(means)
    assert (told[-1][1], 120 < told[-1][0] < 130) == ("resolved", True)
    assert not [week for week, status, _ in told if status == "firing" and week >= 120]


def test_nodes_that_join_late_open_one_incident_and_leave_no_false_season():
    means = np.full((230, len(IDS)), 20.0)
    means[:50, 30:] = 0
    (_, _, first), (_, _, last) = weekly(means)
    assert (first.nodes, last.evidence["outcome"]) == (IDS[30:], "accepted")
