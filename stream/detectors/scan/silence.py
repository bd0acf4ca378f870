"""Tells a quiet period from a feed that is down."""

from dataclasses import dataclass, field

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.history.baselines import SETTLED, Baselines
from graphvigil.stream.detectors.scan.reading import Reading

_IMPLAUSIBLE = 13.0
"""Empty periods are missing data once their chance is below e to minus this: 2 in a million."""
_FEW = 0.2
"""A period with less than this share of its usual nodes and counts is as good as empty."""


@dataclass
class Silence:
    surprise: float = 0.0
    """Minus the log of the chance of the present run of empty periods."""
    lulls: list[tuple[int, int]] = field(default_factory=list)
    """The first and last periods of the recent such runs."""

    def is_missing(
        self, reading: Reading, counts: Array, baselines: Baselines, lags: list[int]
    ) -> bool:
        """A lull that came at the same time of an earlier day or week, and ended, is expected."""
        period, lulls, means = reading.period, self.lulls, baselines.means
        batches = means / baselines.spread.of(means)
        reporting = -np.expm1(-batches).sum()
        thin = len(reading.counts) < _FEW * reporting - 1 and counts.sum() < _FEW * means.sum()
        if reading.vouched or (reading.counts and not thin):
            self.surprise = 0.0
            return False
        first = lulls.pop()[0] if lulls and lulls[-1][1] == period - 1 else period
        usual = any(a <= period - lag <= b for a, b in lulls for lag in lags)
        self.lulls = [*lulls, (first, period)][-50:]
        if not usual and baselines.periods >= SETTLED:
            # Counts that come in batches, such as bytes, are absent as often as the batches are.
            whole = baselines.total_mean / baselines.total_spread.of(baselines.total_mean)
            self.surprise += float(min(batches.sum(), 3 * whole[0]))
        return self.surprise > _IMPLAUSIBLE
