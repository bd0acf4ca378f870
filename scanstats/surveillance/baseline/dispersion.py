"""Estimates overdispersion: how much more the real counts vary than Poisson counts would."""

from dataclasses import dataclass, field

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array, Counts, Means
from graphvigil.scanstats.arrays import taken
from graphvigil.scanstats.surveillance.control import TINY, Control

_RIDGED, _JITTER = np.diag([0.0, 1, 1]), 1e-2 * np.eye(3)


@dataclass
class Dispersion:
    """Learns the overdispersion of each node's counts: their variance-to-mean ratio around one of
    the scan's two baselines, fast or slow.

    All nodes share the ratio 1 + a + b √mean + c × mean, and each has a factor on that which is
    shrunk toward 1, as in Robinson and Smyth (2007). Both are fitted to ((count - mean)² - count) /
    mean, which is 0 on average for Poisson counts, and which a lone case at a quiet node does not
    move. Large values are damped by Huber's loss, or a few bursty nodes would hide clusters at all
    the rest.
    """

    moments: Array = field(default_factory=lambda: np.zeros((4, 4)))
    terms: Array = field(default_factory=lambda: np.zeros(3))
    own: Array = field(default_factory=lambda: np.zeros((2, 0), np.float32))
    """By node, decayed sums of its weighted factors on the shared dispersion, and of their
    weights."""
    periods: int = 0

    def reindex(self, sources: Array) -> None:
        self.own = taken(self.own, sources)

    @property
    def batch(self) -> float:
        """The typical amount that is counted at a time, such as one case or a flow's bytes. It is
        the variance-to-mean ratio at a mean of 0."""
        return float(1 + self.terms[0])

    def of(self, control: Control, means: Means) -> Array:
        """Return each node's variance-to-mean ratio for a count with the given mean."""
        factor = (self.own[0] + control.credit) / (self.own[1] + control.credit)
        return np.asarray(np.maximum(1.0, self.shared(means) * factor))

    def learn(self, control: Control, counts: Counts, means: Means, pace: float) -> None:
        """Update the estimated overdispersion with one period's counts and expected `means` by
        node, skipping nodes with a mean of 0. `pace`, from 0 to 1, scales how fast earlier periods
        fade. The first periods, whose means were poor, fade faster."""
        if not means.any():
            return
        self.periods += 1
        kept = 1 - pace * max(1 / control.spread_memory, 3 / (self.periods + 4))
        information, young = means / (means + self.batch), self.periods <= control.settled
        errors = ((counts - means) ** 2 - counts) / (means + TINY)
        for _ in range(3 if young else 1):
            usual = self.of(control, means)
            bend = np.minimum(errors, control.bend * usual)
            huber = np.where(errors > bend, 2 * np.sqrt(bend * errors) - bend, errors)
            most = control.outlier**2 * usual / (information + TINY)
            excess = np.minimum(errors if young else huber, most)
            rows = np.array([np.ones(len(means)), np.sqrt(means), means, excess])
            # Only a period's nodes are weighed against each other. Were the periods too, one with
            # too low a fit would outweigh all that came after it.
            unit = information.sum() / (information / usual**2).sum()
            moments = kept * self.moments + rows * (information * unit / usual**2) @ rows.T
            self.terms = _fitted(moments, control.credit / 2 * unit / self.batch**2)
        self.moments, factors = moments, (1 + excess) / self.shared(means)
        self.own = (kept * self.own + [information * factors, information]).astype(np.float32)

    def shared(self, means: Means) -> Array:
        """Return the variance-to-mean ratio of counts with these `means`, by the curve fitted to
        all nodes, 1 + a + b √mean + c × mean, before any node's own correction."""
        a, b, c = self.terms
        return np.asarray(1 + a + b * np.sqrt(means) + c * means)


def _fitted(moments: Array, ridge: float) -> Array:
    """Fit a, b and c of the counts' variance-to-mean ratio, 1 + a + b √mean + c × mean, by
    non-negative least squares on the accumulated cross-products `moments`.

    Where all means are tiny, the `ridge` penalty leaves the overdispersion to a, or b and c would
    grow huge and hide any node whose mean rises.
    """
    square = moments[:3, :3] + ridge * _RIDGED
    scale = np.sqrt(square.diagonal()) + 1e-150
    root = np.linalg.cholesky(square / (scale[:, None] * scale) + _JITTER)
    solution = scipy.optimize.nnls(root.T, np.linalg.solve(root, moments[:3, 3] / scale))[0]
    return np.asarray(solution / scale)
