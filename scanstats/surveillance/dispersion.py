"""How much more than Poisson counts the real ones vary."""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.surveillance.control import TINY, Control


@dataclass
class Dispersion:
    """Variance over mean, around one reference.

    All nodes share 1 + a + b √mean + c × mean, and each has a factor on that which is shrunk
    toward 1, as in Robinson and Smyth (2007). Both are fitted to ((count - mean)² - count) / mean,
    which is 0 on average for Poisson counts, and which a lone case at a quiet node does not move.
    """

    moments: Array = field(default_factory=lambda: np.zeros((4, 4)))
    terms: Array = field(default_factory=lambda: np.zeros(3))
    own: Array = field(default_factory=lambda: np.zeros((2, 0), np.float32))
    """By node, its weighted factors and their weight."""
    lasting: Array = field(default_factory=lambda: np.zeros(2))
    """The covariance of errors some periods apart, and their variance beyond Poisson's."""
    periods: int = 0

    def reindex(self, sources: Array) -> None:
        self.own = taken(self.own, sources)

    @property
    def batch(self) -> float:
        """What is left of it at a mean of 0: how many are counted at a time."""
        return float(1 + self.terms[0])

    @property
    def persistence(self) -> float:
        """The share of the variance beyond Poisson's that lasts from period to period."""
        return min(1.0, max(0.0, float(self.lasting[0] / (self.lasting[1] + 1))))

    def of(self, control: Control, means: Array) -> Array:
        """By node, that of a count with this mean."""
        factor = (self.own[0] + control.spread_credit) / (self.own[1] + control.spread_credit)
        return np.asarray(np.maximum(1.0, self._common(means) * factor))

    def learn(
        self, control: Control, counts: Array, means: Array, later: Array, pace: float
    ) -> None:
        """A mean of 0 teaches nothing. `later` are the errors of a later period, or zeros.

        The first periods, whose means were poor, fade faster.
        """
        if not means.any():
            return
        self.periods += 1
        kept = 1 - pace * max(1 / control.spread_memory, 3 / (self.periods + 4))
        if self.periods > control.settled:
            usual = self.of(control, means)
            most = means + control.outlier * np.sqrt(usual * means) + control.jolt * usual
            counts = np.minimum(counts, most)
        excess = ((counts - means) ** 2 - counts) / (means + TINY)
        information = means / (means + self.batch)
        rows = np.array([np.ones(len(means)), np.sqrt(means), means, excess])
        for _ in range(3 if self.periods < control.settled else 1):
            usual = self.of(control, means)
            weighted = rows * (information / usual**2)
            moments = kept * self.moments + weighted @ rows.T
            self.terms = _fitted(moments, control.spread_credit / 2 / self.batch**2)
        self.moments = moments
        factors = np.minimum(1 + excess, control.jolt * usual) / self._common(means)
        self.own = (kept * self.own + [information * factors, information]).astype(np.float32)
        weight = (later != 0) * information / (usual * means + TINY)
        self.lasting = kept * self.lasting + [
            weight @ ((counts - means) * later),
            weight @ (means * (usual - 1)),
        ]

    def _common(self, means: Array) -> Array:
        a, b, c = self.terms
        return np.asarray(1 + a + b * np.sqrt(means) + c * means)


def _fitted(moments: Array, ridge: float) -> Array:
    """Least squares with no negative term, from the normal equations.

    Where all means are tiny, the ridge leaves the excess to the constant,
    or the other terms would grow huge and hide any node whose mean rises.
    """
    square = moments[:3, :3] + np.diag([0, ridge, ridge])
    scale = np.sqrt(np.diag(square)) + 1e-150
    root = np.linalg.cholesky(square / np.outer(scale, scale) + 1e-2 * np.eye(3))
    solution = optimize.nnls(root.T, np.linalg.solve(root, moments[:3, 3] / scale))[0]
    return np.asarray(solution / scale)
