"""Decides whether periods with few or no counts are really quiet, or mean that the data source is
down."""

from dataclasses import dataclass, field

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means
from graphvigil.scanstats.surveillance.control import Control


def is_thin(control: Control, counts: Counts, heard: int, means: Means, dispersion: Array) -> bool:
    """Whether so little data came for a period that its source may be down: no node reported, or
    both the number that did, `heard`, and the total count are far below what the `means`
    predict."""
    reporting = -np.expm1(-means / dispersion).sum()
    few = heard < control.thin * reporting - 1 and counts.sum() < control.thin * means.sum()
    return bool(few or not heard)


@dataclass
class EmptyRuns:
    """A sequential test of whether the present run of empty periods means that the feed is down."""

    surprise: float = 0.0
    """Minus the log of the chance of the present run of empty periods, by the forecast."""
    lulls: list[tuple[int, int]] = field(default_factory=list)
    """The first and last period of each recent run of empty periods."""

    def is_missing(self, control: Control, period: int, batches: float, lags: list[int]) -> bool:
        """Record an empty period, and return whether the data source seems to be down. `batches` is
        the number of independent arrivals that were expected in it.

        A lull that came at the same time of an earlier day or week, and ended, is no surprise.
        """
        self.note(control, period)
        if not any(a <= period - lag <= b for a, b in self.lulls[:-1] for lag in lags):
            self.surprise += batches
        return self.surprise > control.silent_feed

    def note(self, control: Control, period: int) -> None:
        """Record that a period had no counts at all, extending the present run of such periods or
        starting a new one. A long run may mean that the input is down."""
        if self.lulls and self.lulls[-1][1] == period - 1:
            first = self.lulls.pop()[0]
        else:
            first, self.surprise = period, 0.0
        self.lulls = [*self.lulls, (first, period)][-control.revised :]
