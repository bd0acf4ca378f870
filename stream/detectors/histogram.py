"""The distribution of a detector's scores, as the console draws it."""

import math

import numpy as np

from graphvigil.runtime.kernels import Array

_BINS = 40


def histogram(scores: Array, weights: Array | None = None) -> dict[str, list[float]]:
    """Return the `edges` of even bins over some scores, and the `counts` in them. Each score counts
    as its weight, or as 1."""
    low, high = (scores.min(), scores.max()) if len(scores) else (0.0, 0.0)
    spare = 0.5 * max(1, abs(high)) * (high - low <= 1e-9 * max(1, abs(high)))
    bins = int(np.clip(2 * math.sqrt(len(scores)), 5, _BINS))
    counts, edges = np.histogram(scores, bins, (low - spare, high + spare), weights=weights)
    return {"edges": edges.round(9).tolist(), "counts": counts.round().astype(int).tolist()}
