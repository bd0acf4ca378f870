"""Estimates overdispersion: how much more the real counts vary than Poisson counts would."""

import math
from dataclasses import dataclass, field

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means
from graphvigil.runtime.kernels import inlined, kernel
from graphvigil.scanstats.surveillance.control import TINY, Control
from graphvigil.scanstats.surveillance.reordering import taken

_RIDGED = np.diag([0.0, 1, 1, 0])
"""Where all means are tiny, a penalty on b and c leaves the overdispersion to a, or they would grow
huge and hide any node whose mean rises."""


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
        return _ratios(self.terms, self.own, control.credit, means)

    def learn(self, control: Control, counts: Counts, means: Means, pace: float) -> None:
        """Update the estimated overdispersion with one period's counts and expected `means` by
        node, skipping nodes with a mean of 0. `pace`, from 0 to 1, scales how fast earlier periods
        fade. The first periods, whose means were poor, fade faster."""
        if not means.any():
            return
        self.periods += 1
        kept = 1 - pace * max(1 / control.spread_memory, 3 / (self.periods + 4))
        batch, young = self.batch, self.periods <= control.settled
        bend, most = math.inf if young else control.surge, control.outlier**2
        for _ in range(3 if young else 1):
            usual = self.of(control, means)
            excess, products, unit = _errors(counts, means, usual, batch, bend, most)
            moments = kept * self.moments + products
            self.terms = _fitted(moments + control.credit / 2 * unit / self.batch**2 * _RIDGED)
        self.moments = moments
        _learn_own(self.terms, self.own, kept, excess, means, batch)


@inlined
def shared(terms: Array, mean: float) -> float:
    """Return the variance-to-mean ratio of a count with this `mean`, by the curve that is fitted to
    all nodes, 1 + a + b √mean + c × mean, whose `terms` are a, b and c."""
    return float(1 + terms[0] + terms[1] * math.sqrt(mean) + terms[2] * mean)


@kernel
def _ratios(terms: Array, own: Array, credit: float, means: Means) -> Array:
    """Apply each node's own factor to the shared curve. The last axis of `means` is the node."""
    ratios, nodes = np.empty(means.shape), own.shape[1]
    for node in range(nodes):
        factor = (own[0, node] + credit) / (own[1, node] + credit)
        for at in range(node, means.size, nodes):
            ratios.flat[at] = max(1.0, shared(terms, means.flat[at]) * factor)
    return ratios


@kernel
def _errors(
    counts: Counts, means: Means, usual: Array, batch: float, bend: float, most: float
) -> tuple[Array, Array, float]:
    """Return each count's squared error beyond Poisson's, damped past `bend` times the `usual` one
    and capped at `most` times. Also return the weighted cross-products of 1, √mean, mean and that
    error, and the unit of their weights.

    Only a period's nodes are weighed against each other. Were the periods too, one with too low a
    fit would outweigh all that came after it.
    """
    excess, products, total = np.zeros(len(means)), np.zeros((4, 4)), 0.0
    for node, mean in enumerate(means):
        if mean > 0:
            information, bent = mean / (mean + batch), bend * usual[node]
            error = ((counts[node] - mean) ** 2 - counts[node]) / (mean + TINY)
            error = 2 * math.sqrt(bent * error) - bent if error > bent else error
            excess[node] = min(error, most * usual[node] / (information + TINY))
            row, weight = (1.0, math.sqrt(mean), mean, excess[node]), information / usual[node] ** 2
            total += information
            for i in range(4):
                for j in range(4):
                    products[i, j] += weight * row[i] * row[j]
    unit = total / products[0, 0]
    for i in range(products.size):
        products.flat[i] *= unit
    return excess, products, unit


@kernel
def _fitted(moments: Array) -> Array:
    """Fit a, b and c of the counts' variance-to-mean ratio, 1 + a + b √mean + c × mean, to the
    cross-products `moments`: non-negative least squares, by coordinate descent. A ridge of 1%
    keeps the three apart, and makes that converge within a few hundred rounds."""
    terms = np.zeros(3)
    for _ in range(2000):
        moved = False
        for i in range(3):
            rest = moments[i, 3]
            for j in range(3):
                rest -= (j != i) * moments[i, j] * terms[j]
            term = max(0.0, rest / (1.01 * moments[i, i] + 1e-300))
            terms[i], moved = term, moved or abs(term - terms[i]) > 1e-11 * term
        if not moved:
            break
    return terms


@kernel
def _learn_own(
    terms: Array, own: Array, kept: float, excess: Array, means: Means, batch: float
) -> None:
    for node in range(len(means)):
        information = means[node] / (means[node] + batch)
        factor = (1 + excess[node]) / shared(terms, means[node])
        own[0, node] = kept * own[0, node] + information * factor
        own[1, node] = kept * own[1, node] + information
