"""Sets the outlier threshold at each tick, and decides which matches need exact scores and which
are outliers."""

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, Scores
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.arrays import extended
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph
from graphvigil.scoring.outliers.lp.solving import EXACTLY
from graphvigil.scoring.outliers.matches import BOUNDED, DIRTY, FREE, SCORED, Slots, Statuses
from graphvigil.scoring.outliers.scorer import Scorer, threshold_from
from graphvigil.stream.detectors.outliers.records import ThresholdRecord
from graphvigil.stream.detectors.outliers.sample import Sample, moments

_FEWEST = 10
"""With fewer scores, none can lie 3 deviations above their mean."""
_GROWTH = 1.1
_SHRUNK = 0.7
"""The sample's rate is set anew when the number of matches has fallen to this share of what it was
set for."""
_FORESEEN = 2
"""The number of ticks over which the fall of a new threshold is foreseen."""
LONGEST_WAIT = 50
"""The most ticks that are counted for a match that waits for its score."""


class Thresholding:
    """Sets the score above which a match is an outlier, and tracks which matches are outliers.

    The threshold is fixed, or the mean μ plus δ standard deviations σ of the scores before this
    round of scoring, without those of outliers. While there are fewer than 10, all present scores
    are used.

    Were a wave of outliers let into μ and σ, it would raise the threshold and hide. That also holds
    for a match that stopped being an outlier only because the threshold rose, so it stays out until
    its own score falls.

    Left at that, a graph that grows from nothing would keep the low threshold of its first matches.
    So whenever the number of ordinary matches has grown by a tenth, all present scores set the
    threshold anew. A wave of outliers adds no ordinary matches, and so cannot bring that about.

    Exact scores are needed only for present or recent outliers, and for the random sample of
    matches that estimates μ and σ. For the others, an upper bound at or under the threshold will
    do.
    """

    def __init__(self, scorer: Scorer, deviations: float, fixed: float | None) -> None:
        self._scorer, self._deviations, self._fixed = scorer, deviations, fixed
        self.threshold, self.sample = fixed or 0.0, Sample()
        self.sampling = False
        """Whether the threshold cannot be set until the sampled matches have been scored."""
        self._normal = 0, 0.0, 0.0
        """The number, mean and deviation of the sampled scores, without those of present or recent
        outliers."""
        self._set_from = self._planned_for = 0
        """The number of matches when the threshold was last set from all scores, and when the
        sample's rate was."""
        self._anew = False
        self._peaks: Array = np.empty(0)
        """For each match's slot, its last score above the threshold, or NaN once the score has
        fallen clearly."""
        self.flagged: Array = np.empty(0, bool)
        self.waits: Array = np.empty(0, np.int8)
        """For each match's slot, the number of ticks for which it has waited to be scored again."""

    def record(self, slots: Slots) -> ThresholdRecord:
        """Return, for a checkpoint, the outlier threshold and the sample of matches from which it
        is set. `slots` are the matches to store, as rows of the table of matches."""
        sample = self.sample
        by_slot = self._peaks, self.flagged, self.waits, sample.sizes, sample.draws
        counts = self._set_from, self._planned_for, sample.target
        states = float(sample.rate), self.sampling, self._anew
        return ThresholdRecord(
            self.threshold, self._normal, *counts, *states, *(column[slots] for column in by_slot)
        )

    def restore(self, record: ThresholdRecord, slots: Slots) -> None:
        """Load from a checkpoint the outlier threshold, and the random sample of matches from which
        it is estimated. `slots` has each saved match's present index, for which `admit` must have
        been called, or -1 for a match that is gone."""
        sample, kept = self.sample, slots >= 0
        self.threshold, self._normal = record.threshold, record.normal
        self._set_from, self._planned_for = record.set_from, record.planned_for
        sample.target, sample.rate = record.target, record.rate
        self.sampling, self._anew = record.sampling, record.anew
        ours = self._peaks, self.flagged, self.waits, sample.sizes, sample.draws
        stored = record.peaks, record.flagged, record.waits, record.sizes, record.draws
        for column, rows in zip(ours, stored, strict=True):
            if len(rows):
                column[slots[kept]] = rows[kept]

    def restart(self, *, forget: bool = False) -> None:
        """Have the next tick learn the threshold anew. With `forget`, no match counts as an outlier
        until then."""
        self._normal, self._planned_for = (0, 0.0, 0.0), 0
        if forget:
            self.threshold, self._peaks[:], self.flagged[:] = self._fixed or 0.0, np.nan, False

    def admit(self, graph: Graph, new: Array) -> None:
        """Grow and reset the per-match arrays for the new matches at the indices `new`, and decide
        which of them are in the sample that sets the outlier threshold."""
        room = len(self._scorer.scores)
        self._peaks, self.flagged = (
            extended(self._peaks, room, np.nan),
            extended(self.flagged, room),
        )
        self.waits = extended(self.waits, room)
        self._peaks[new], self.flagged[new], self.waits[new] = np.nan, False, 0
        self._scorer.scores[new] = np.inf
        self.sample.draw(graph, self._scorer, new)

    def begin(self, graph: Graph) -> None:
        """Set the outlier threshold at the start of a round of scoring, once the matches are up to
        date. If it must be learnt anew from a sample of scores, turn on `sampling`."""
        matches, sample = self._scorer.matches, self.sample
        count, (normal, mean, deviation) = len(matches), self._normal
        dirty = np.flatnonzero(matches.status == DIRTY)
        sample.draw(graph, self._scorer, dirty)
        self.waits[dirty] = np.minimum(self.waits[dirty] + 1, LONGEST_WAIT)
        kept = _SHRUNK * self._planned_for < count <= _GROWTH * self._planned_for
        if sample.takes_all(count):
            sample.rate, self._planned_for = np.inf, 0
        elif not kept:
            sample.plan(matches.slots)
            self._planned_for = count
        if self._fixed is None:
            self.threshold = threshold_from(mean, deviation, self._deviations)
            self.sampling = normal < _FEWEST or count > _GROWTH * self._set_from

    def open(self, graph: Graph) -> Slots:
        """Return the indices of the matches that need an exact score or a new upper bound, the most
        urgent first: new matches, and then those that were near the outlier threshold. A match
        moves up with each round of scoring that it waits through."""
        scorer, sample = self._scorer, self.sample
        by_slot = scorer.matches.status, scorer.scores, sample.draws
        slots = _open(*by_slot, sample.rate, self.threshold, self.sampling).nonzero()[0]
        if len(slots) < 2:
            return slots
        scores = scorer.scores[slots]
        far = (scores < 0.75 * self.threshold) & np.isnan(self._peaks[slots])
        urgency = LONGEST_WAIT - self.waits[slots] + 3 * (scores < np.inf) + 6 * far
        return scorer.in_order(graph, slots, urgency)

    def bars(self, slots: Slots) -> Array:
        """Return, for each match at the indices `slots`, the score up to which an upper bound will
        do in place of its exact outlier score. That is the threshold, unless the exact score is
        always needed, as for the matches sampled to set the threshold."""
        self.waits[slots] = 0
        exact = self.sample.among(slots) | ~np.isnan(self._peaks[slots])
        return np.where(exact, EXACTLY, self._settling() if self._anew else self.threshold)

    def _settling(self) -> float:
        """Foresee how far a threshold that is set from all scores will fall in the next ticks, as
        they leave out its outliers. Bounds above that would have to be found all over again."""
        members, lowest = self.members(), self.threshold
        scores, weights = self._scorer.scores[members], self.sample.weights(members)
        for _ in range(_FORESEEN):
            normal = moments(scores[scores <= lowest], weights[scores <= lowest])
            lowest = min(lowest, threshold_from(*normal, self._deviations))
        return lowest

    def members(self) -> Slots:
        """Return the indices of the matches that are in the random sample which sets the outlier
        threshold, and whose exact scores are known."""
        drawn = (self.sample.draws < self.sample.rate).nonzero()[0]
        return np.asarray(drawn[self._scorer.matches.status[drawn] == SCORED])

    def conclude_sampling(self) -> None:
        """Decide what follows the scoring of a random sample of matches. If the sample is too small
        to give a precise outlier threshold, enlarge it. Otherwise stop sampling, and set the
        threshold from its scores if a new one is due."""
        sample, members, count = self.sample, self.members(), len(self._scorer.matches)
        scores, weights = self._scorer.scores[members], sample.weights(members)
        ordinary = count * weights[scores <= self.threshold].sum() / max(1, weights.sum())
        if self._normal[0] < _FEWEST or round(ordinary, 6) > _GROWTH * self._set_from:
            former = sample.target
            if sample.rate < np.inf:
                sample.target = sample.needed(scores, weights, self._deviations)
            if sample.target * _SHRUNK > former:
                sample.plan(self._scorer.matches.slots)
                return
            self.threshold = threshold_from(*moments(scores, weights), self._deviations)
            self._set_from, self._anew = count, True
            self._note_normal(members[scores <= self.threshold])
        self.sampling = False

    def flag(self) -> Array:
        """Compare the matches' exact outlier scores with the threshold, and return the indices of
        the matches that are outliers."""
        scorer = self._scorer
        by_slot = scorer.scores, scorer.matches.status, scorer.known.cutoffs, self._peaks
        _judge(*by_slot, self.flagged, self.threshold, self._anew)
        return np.flatnonzero(self.flagged)

    def end(self) -> None:
        """Finish a round of outlier scoring: note the mean and deviation of the scores in the
        random sample of matches, leaving out outliers. The next round's threshold is set from
        them."""
        members, self._anew = self.members(), False
        self._note_normal(members[np.isnan(self._peaks[members])])

    def _note_normal(self, slots: Slots) -> None:
        mean, deviation = moments(self._scorer.scores[slots], self.sample.weights(slots))
        self._normal = len(slots), mean, deviation


@kernel
def _open(
    status: Statuses, scores: Scores, draws: Array, rate: float, threshold: float, sampling: bool
) -> Mask:
    """Return a mask of the matches that need scoring: those whose neighbourhood has changed, and
    those with only an upper bound that may pass `threshold` or are in the sample that sets it
    (`draws` below `rate`). While `sampling`, only matches in that sample count."""
    found = np.empty(len(status), np.bool_)
    for slot in range(len(status)):
        sampled = draws[slot] < rate
        weak = (status[slot] == BOUNDED) & ((scores[slot] > threshold) | sampled)
        found[slot] = ((status[slot] == DIRTY) | weak) & (sampled | (not sampling))
    return found


@kernel
def _judge(
    scores: Scores,
    status: Statuses,
    cutoffs: Array,
    peaks: Array,
    flagged: Array,
    threshold: float,
    anew: bool,
) -> None:
    """Mark in `flagged` the matches that are outliers, and keep in `peaks` their last scores above
    the threshold. A match whose exact score is not known stays as it was.

    A match that has only slipped under the threshold stays flagged. One that has fallen clearly, or
    to 0, which is no evidence at all, does not.
    """
    band = 0.2 * abs(threshold) if threshold else 0.02
    for slot in range(len(status)):
        score, peak = scores[slot], peaks[slot]
        if not (score > threshold) | (peak == peak):
            continue
        if status[slot] == FREE or (status[slot] == SCORED and cutoffs[slot] < 0):
            peaks[slot], flagged[slot] = np.nan, False
        elif status[slot] == SCORED and score > threshold:
            peaks[slot], flagged[slot] = score, True
        elif status[slot] == SCORED:
            fallen = score <= peak - 2 * band or score == 0 < peak
            flagged[slot] &= not fallen and score > threshold - band
            if fallen or (anew and not flagged[slot]):
                peaks[slot] = np.nan
