"""The yardstick for the search's speed: compiled greedy growth from every elevated node."""

import math

import numba
import numpy as np


@numba.njit(inline="always")
def _kulldorff(count, baseline, total):
    if count <= baseline:
        return 0.0
    rest = total - count
    return count * math.log(count / baseline) + rest * math.log(rest / (total - baseline))


@numba.njit
def greedy(starts, neighbours, counts, baselines, most):
    """Adds the neighbour that scores highest, for as long as the score rises."""
    total, best = counts.sum(), 0.0
    seen, frontier = np.full(len(counts), -1), np.empty(len(counts), np.int64)
    for seed in np.flatnonzero(counts > baselines):
        node, count, baseline, edge, seen[seed] = seed, 0.0, 0.0, 0, seed
        for size in range(1, most + 1):
            count, baseline = count + counts[node], baseline + baselines[node]
            score, chosen = _kulldorff(count, baseline, total), -1
            best = max(best, score)
            for other in neighbours[starts[node] : starts[node + 1]]:
                if seen[other] != seed:
                    seen[other], frontier[edge], edge = seed, other, edge + 1
            for i in range(edge if size < most else 0):
                other = frontier[i]
                tried = _kulldorff(count + counts[other], baseline + baselines[other], total)
                if tried > score:
                    score, chosen = tried, i
            if chosen < 0:
                break
            node, frontier[chosen], edge = frontier[chosen], frontier[edge - 1], edge - 1
    return best
