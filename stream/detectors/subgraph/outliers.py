"""Decides, tick after tick, which matches are outliers."""

import numpy as np

from graphvigil.kernels import Array, kernel
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.scorer import outlier_threshold, threshold_from
from graphvigil.stream.records import Record

_FEWEST = 10
"""With fewer scores, none can lie 3 deviations above their mean."""
_GROWTH = 1.1


class RuleRecord(Record):
    """The threshold, and by match what the rule remembers of it."""

    threshold: float
    normal: tuple[int, float, float]
    set_from: int
    peaks: Array
    flagged: Array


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
        self._normal = 0, 0.0, 0.0
        """The number, mean and deviation of the scores above suspicion."""
        self._set_from = 0
        """How many matches there were when all of them last set the threshold."""
        self._peaks: Array = np.empty(0)
        """By slot: the last score above the threshold, or NaN once it has fallen clearly."""
        self._flagged: Array = np.empty(0, bool)

    def record(self, slots: Array) -> RuleRecord:
        """The rule, as it is stored for the matches in `slots`."""
        room = int(slots.max(initial=-1)) + 1
        peaks, flagged = extended(self._peaks, room, np.nan), extended(self._flagged, room)
        return RuleRecord(
            self.threshold, self._normal, self._set_from, peaks[slots], flagged[slots]
        )

    def restore(self, saved: RuleRecord, slots: Array, room: int) -> None:
        """`slots` has each saved match's new slot, or -1."""
        self.threshold, self._normal, self._set_from = saved.threshold, saved.normal, saved.set_from
        self._peaks, self._flagged, kept = np.full(room, np.nan), np.zeros(room, bool), slots >= 0
        self._peaks[slots[kept]], self._flagged[slots[kept]] = (
            saved.peaks[kept],
            saved.flagged[kept],
        )

    def flag(self, scores: Array, alive: Array, new: Array) -> Array:
        """Takes arrays by slot, and the slots of the new matches. Returns the outliers' slots."""
        self._peaks = extended(self._peaks, len(scores), np.nan)
        self._flagged = extended(self._flagged, len(scores))
        self._peaks[new], self._flagged[new] = np.nan, False
        anew = self._fixed is None and self._move_threshold(scores, alive)
        self._normal = _judge(scores, alive, self._peaks, self._flagged, self.threshold, anew)
        return np.flatnonzero(self._flagged)

    def _move_threshold(self, scores: Array, alive: Array) -> bool:
        """Returns whether it was set anew."""
        count, mean, deviation = self._normal
        self.threshold = threshold_from(mean, deviation, self._deviations)
        enough = _GROWTH * self._set_from
        anew = count < _FEWEST or (
            np.count_nonzero(alive) > enough
            and np.count_nonzero((scores <= self.threshold) & alive) > enough
        )
        if anew:
            self._set_from = int(np.count_nonzero(alive))
            self.threshold = outlier_threshold(scores[alive], self._deviations)
        return bool(anew)


@kernel
def _judge(
    scores: Array, alive: Array, peaks: Array, flagged: Array, threshold: float, anew: bool
) -> tuple[int, float, float]:
    """Update `peaks` and `flagged` in one pass, and return the moments of the normal scores.

    A match that has only slipped under the threshold hovers, and stays flagged. One that has
    fallen clearly, or to 0, which is no evidence at all, does not.
    """
    band = 0.2 * abs(threshold) if threshold else 0.02
    count, origin, total, squares = 0, 0.0, 0.0, 0.0
    for slot in range(len(scores)):
        score, peak = scores[slot], peaks[slot]
        if alive[slot] and score > threshold:
            peaks[slot], flagged[slot] = score, True
            continue
        if not np.isnan(peak):
            fallen = not alive[slot] or score <= peak - 2 * band or score == 0 < peak
            flagged[slot] &= not fallen and score > threshold - band
            if not (fallen or (anew and not flagged[slot])):
                continue
            peaks[slot] = np.nan
        if alive[slot]:
            origin = origin if count else score  # so that equal scores sum to exactly 0
            count, total = count + 1, total + (score - origin)
            squares += (score - origin) ** 2
    mean = total / max(count, 1)
    return count, origin + mean, np.sqrt(max(0.0, squares / max(count, 1) - mean**2))
