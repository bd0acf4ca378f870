"""P-values by node from that node's own past, for the nonparametric statistics."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import taken

_KEPT = 100


def poisson_tail(counts: Array, means: Array) -> Array:
    """The chance of a count at least as high."""
    tail = special.gammainc(np.where(counts > 0, counts, 1), means)
    return np.where(counts > 0, np.maximum(tail, 1e-300), 1.0)


@dataclass
class Ranking:
    """Ranks a period among the node's earlier ones, each by its own tail chance, so that the level
    and the season drop out. That chance also says how far beyond all of them a record lies."""

    tails: Array = field(default_factory=lambda: np.empty((0, 0)))
    """By period and node; NaN where nothing was learnt."""

    def reindex(self, sources: Array) -> None:
        self.tails = taken(self.tails, sources, np.nan)

    def p_values(self, tails: Array) -> Array:
        as_rare, known = (self.tails <= tails).sum(axis=0), (~np.isnan(self.tails)).sum(axis=0)
        beyond = -np.expm1(special.xlog1py(known + 1, -tails))
        return np.asarray(np.maximum((as_rare + beyond) / (known + 1), 1e-300))

    def learn(self, tails: Array, usable: Array) -> None:
        self.tails = np.concatenate([self.tails, [np.where(usable, tails, np.nan)]])[-_KEPT:]


def combined(p_values: Array) -> Array:
    """Fisher's p-value for each column."""
    return np.asarray(special.gammaincc(len(p_values), -np.log(p_values).sum(axis=0)))
