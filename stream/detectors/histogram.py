"""The distribution of a detector's scores, as the console draws it."""

import math

import numpy as np

from graphvigil.runtime.arrays import Array, Scores

_BINS = 40


def histogram(
    scores: Scores, weights: Array | None = None, threshold: float | None = None
) -> dict[str, list[float]]:
    """Return a histogram of scores, optionally weighted, as the `edges` of even bins and their
    `counts`.

    A `threshold` within the scores' range is one of the edges, so that no bar lies on both of its
    sides.
    """
    low, high = (scores.min(), scores.max()) if len(scores) else (0.0, 0.0)
    spare = 0.5 * max(1, abs(high)) * (high - low <= 1e-9 * max(1, abs(high)))
    bins = int(np.clip(2 * math.sqrt(len(scores)), 5, _BINS))
    edges = np.linspace(low - spare, high + spare, bins + 1)
    if threshold is not None and edges[0] <= threshold < edges[-1]:
        width = edges[1] - edges[0]
        below = math.floor((threshold - edges[0]) / width) + 1
        edges = threshold + width * (np.arange(bins + 2) - below)
    own = np.clip(np.searchsorted(edges, scores) - 1, 0, len(edges) - 2)
    counts = np.bincount(own, weights, len(edges) - 1)
    return {"edges": edges.round(9).tolist(), "counts": counts.round().astype(int).tolist()}
