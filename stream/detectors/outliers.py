"""Decides, tick after tick, which matches are outliers."""

import numpy as np

from scoring.arrays import Array, extended
from scoring.scorer import outlier_threshold

_FEWEST = 10
"""With fewer scores, none can lie 3 deviations above their mean."""
_GROWTH = 1.1


class OutlierRule:
    """The threshold is fixed, or μ + δσ of the scores before the tick that are above suspicion.

    Were a wave of outliers let into μ and σ, it would raise the threshold and hide. That also
    holds for a match that only the rising threshold has cleared, so it stays out until its own
    score falls.

    Left at that, a graph that grows from nothing would keep the low threshold of its first
    matches. So whenever the ordinary matches have grown by a tenth, all present scores set the
    threshold anew. A wave of outliers adds no ordinary matches, and so cannot bring that about.
    """

    def __init__(self, deviations: float, fixed: float | None) -> None:
        self._deviations, self._fixed = deviations, fixed
        self.threshold = fixed or 0.0
        self._normal: Array = np.empty(0)
        self._set_from = 0
        """How many matches there were when all of them last set the threshold."""
        self._peaks: Array = np.empty(0)
        """By slot: the last score above the threshold, or NaN once it has fallen clearly."""
        self._flagged: Array = np.empty(0, bool)

    def flag(self, scores: Array, alive: Array, new: Array) -> Array:
        """Takes arrays by slot, and the slots of the new matches. Returns the outliers' slots."""
        self._peaks = extended(self._peaks, len(scores), np.nan)
        self._flagged = extended(self._flagged, len(scores))
        self._peaks[new], self._flagged[new] = np.nan, False
        anew = self._fixed is None and self._move_threshold(scores, alive)

        # A match that has only slipped under the threshold hovers, and stays flagged. One that
        # has fallen clearly, or to 0, which is no evidence at all, does not.
        band = 0.2 * abs(self.threshold) or 0.02
        above = np.flatnonzero((scores > self.threshold) & alive)
        self._peaks[above], self._flagged[above] = scores[above], True
        suspects = np.flatnonzero(~np.isnan(self._peaks))
        now, peaks = scores[suspects], self._peaks[suspects]
        fallen = ~alive[suspects] | (now <= peaks - 2 * band) | ((now == 0) & (peaks > 0))
        self._flagged[suspects] &= ~fallen & (now > self.threshold - band)
        self._peaks[suspects[fallen | (anew & ~self._flagged[suspects])]] = np.nan

        self._normal = scores[alive & np.isnan(self._peaks)]
        return np.asarray(suspects[self._flagged[suspects]])

    def _move_threshold(self, scores: Array, alive: Array) -> bool:
        """Returns whether it was set anew."""
        self.threshold = outlier_threshold(self._normal, self._deviations)
        ordinary = np.count_nonzero((scores <= self.threshold) & alive)
        anew = len(self._normal) < _FEWEST or ordinary > _GROWTH * self._set_from
        if anew:
            self._set_from = int(np.count_nonzero(alive))
            self.threshold = outlier_threshold(scores[alive], self._deviations)
        return bool(anew)
