"""The sample of matches whose exact scores give the mean and deviation for the outlier threshold.

Up to 1,000 matches, it has all. Beyond that it has 400 to 5,000: enough for a standard error of 1%
in the threshold.
"""

import numpy as np

from graphvigil.runtime.arrays import Array, Mask, Scores
from graphvigil.runtime.kernels import kernel
from graphvigil.scoring.adjacency import SIZE
from graphvigil.scoring.arrays import extended, mix
from graphvigil.scoring.outliers.lp.neighbourhoods import Graph, Ranks
from graphvigil.scoring.outliers.matches import Slots, SlotTable
from graphvigil.scoring.outliers.scorer import Scorer

FEW = 1000
"""Up to so many matches, all are in the sample."""
LEAST, MOST = 400, 5000
"""The least and the greatest size of a sample of more than `FEW` matches."""
_PRECISION = 0.01
"""The standard error that is sought, as a part of the threshold."""


class Sample:
    """A weighted random sample of matches, whose exact scores estimate the mean and standard
    deviation for the outlier threshold. A match is in it if a hash of its node ids, as a number
    from 0 to 1, is below `rate` divided by the sum of its nodes' degrees.

    Matches with small neighbourhoods are thus drawn more often, and weigh less. They are cheap to
    score, and have the extreme scores that dominate the standard deviation.
    """

    def __init__(self) -> None:
        self.rate, self.target = np.inf, min(FEW, LEAST)
        self.sizes: Array = np.empty(0, np.float32)
        """For each match's slot, the sum of its nodes' degrees at the last `draw`, up to the limit
        of a neighbourhood. It is infinite for a match that holds a node that is left out of the
        scores."""
        self.draws: Array = np.empty(0, np.float32)
        """For each match's slot, its hash times its size. The match is sampled if this is below
        `rate`."""

    def draw(self, graph: Graph, scorer: Scorer, slots: Slots) -> None:
        """For the matches at the indices `slots`, compute what decides whether each is in the
        random sample that sets the outlier threshold: the sum of its nodes' degrees, and a hash of
        its nodes."""
        room = len(scorer.scores)
        self.sizes, self.draws = extended(self.sizes, room), extended(self.draws, room)
        nodes = graph.adjacency.rows, graph.ranks, scorer.shared
        _draw(*nodes, scorer.matches.table, scorer.max_neighbourhood, slots, self.sizes, self.draws)

    def among(self, slots: Slots) -> Mask:
        """Return a mask of which matches, given by their indices `slots`, are in the random sample
        whose exact scores set the outlier threshold."""
        return np.asarray(self.draws[slots] < self.rate)

    def weights(self, slots: Slots) -> Array:
        """Return how many matches each of these sampled matches stands for."""
        return np.asarray(np.maximum(1, self.sizes[slots].astype(float) / self.rate))

    def takes_all(self, count: int) -> bool:
        """Return whether `count` matches are so few that all should be scored exactly to set the
        outlier threshold, and not just a random sample."""
        return count <= max(FEW, self.target)

    def plan(self, slots: Slots) -> None:
        """Set the sampling rate so that about `target` of the matches in `slots` are sampled, or
        all of them if they are few."""
        sizes = self.sizes[slots]
        counts = np.bincount(sizes[sizes < np.inf].astype(np.intp), minlength=2)[1:]
        rates = np.geomspace(1e-6, len(counts), 1000)
        steps = np.flatnonzero(counts)
        drawn = np.minimum(1, rates[:, None] / (steps + 1)) @ counts[steps]
        enough = int(drawn.searchsorted(self.target))
        # In the precision of the draws, so that NumPy and the kernels compare them alike.
        self.rate = np.inf if self.takes_all(counts.sum()) else float(np.float32(rates[enough]))

    def needed(self, scores: Scores, weights: Array, deviations: float) -> int:
        """Return the sample size that would give the threshold, the mean plus so many `deviations`,
        precisely enough, to judge by the scores sampled so far."""
        mean, deviation = moments(scores, weights)
        if not deviation:
            return self.target
        apart = scores - mean
        influence = weights * (apart + deviations * (apart**2 - deviation**2) / (2 * deviation))
        error = np.sqrt((influence**2).sum()) / weights.sum()
        allowed = _PRECISION * max(mean + deviations * deviation, deviation)
        return int(np.clip(len(scores) * (error / allowed) ** 2, min(FEW, LEAST), MOST))


@kernel
def moments(scores: Scores, weights: Array) -> tuple[float, float]:
    """The weighted mean and deviation of some scores."""
    total, first, second = 1e-300, 0.0, 0.0
    origin = scores[0] if len(scores) else 0.0  # so that equal scores deviate by exactly 0
    for i in range(len(scores)):
        apart, total = scores[i] - origin, total + weights[i]
        first, second = first + weights[i] * apart, second + weights[i] * apart**2
    return origin + first / total, np.sqrt(max(0.0, second / total - (first / total) ** 2))


@kernel
def _draw(
    rows: Array,
    ranks: Ranks,
    shared: Array,
    table: SlotTable,
    limit: int,
    slots: Slots,
    sizes: Array,
    draws: Array,
) -> None:
    for slot in slots:
        size, digest, idle = 0, np.uint64(0), False
        for node in table[slot, : table.shape[1] // 3]:
            size, digest = size + rows[node, SIZE], digest + np.uint64(ranks[node])
            idle |= shared[node]
        sizes[slot] = np.inf if idle else min(size, limit)
        draws[slot] = sizes[slot] * ((mix(digest) >> np.uint64(40)) + 0.5) / 2**24
