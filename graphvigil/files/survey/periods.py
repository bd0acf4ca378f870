"""Guesses the period that a scan should have, from the times in the data."""

import numpy as np

from graphvigil.stream.events.times import DAY, MONTH, WEEK

_PERIODS = (60.0, 600.0, 3600.0, DAY, WEEK)
_ENOUGH = 60
"""A period is the longest that gives this many, so that a scan warms up and has some left."""


def period_for(times: set[float]) -> float:
    """No shorter than the usual step between times, which for dated counts is their own period."""
    steps = np.diff(sorted(times))
    if not len(steps):
        return DAY
    step, span = float(np.median(steps)), float(steps.sum())
    if steps.min() >= 27.5 * DAY and (np.round(steps / DAY) % 7).any():
        return min(round(step / MONTH), 12) * MONTH
    if step >= 0.95 * DAY:
        return min(round(step / DAY), 364) * DAY if steps.min() > 1.5 * DAY else DAY
    return max(
        [p for p in _PERIODS[:4] if span / p >= _ENOUGH] + [min(p for p in _PERIODS if p >= step)]
    )
