"""Guesses the period that a scan should have, from the times in the data."""

import numpy as np

from graphvigil.stream.events.times import DAY, MONTH

_PERIODS = (60.0, 600.0, 3600.0, DAY)
_ENOUGH = 60
"""The periods that the data should span, so that a scan warms up and has some left."""


def period_for(times: set[float]) -> float:
    """Choose a scan's period for events at these times, no shorter than their usual step."""
    steps = np.diff(sorted(times))
    if not len(steps):
        return DAY
    step, span = float(np.median(steps)), float(steps.sum())
    if steps.min() >= 27.5 * DAY and (np.round(steps / DAY) % 7).any():
        return min(round(step / MONTH), 12) * MONTH
    if step >= 0.95 * DAY:
        return min(round(step / DAY), 364) * DAY if steps.min() > 1.5 * DAY else DAY
    return max(
        [p for p in _PERIODS if span / p >= _ENOUGH] + [min(p for p in _PERIODS if p >= step)]
    )
