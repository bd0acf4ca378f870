"""The baseline for rare diseases: the prospective space-time permutation scan over circles
(Kulldorff and others, 2005), as SaTScan runs it."""

import numpy as np
import pandas as pd
from scipy.special import xlogy

from benchmarks.common import DATA
from graphvigil.scanstats.nodes import Places


class Permutation:
    def __init__(self, places, radius, longest=7):
        points = places.straight
        apart = places.true_distance(np.linalg.norm(points[:, None] - points, axis=2))
        self.order = np.argsort(apart, axis=1, kind="stable")[:, : (apart <= radius).sum(1).max()]
        self.inside = np.take_along_axis(apart, self.order, 1) <= radius
        self.longest = longest

    def best(self, counts, touching=None):
        """The highest score of a cylinder that ends with the last row of counts, and its nodes."""
        total, own = counts.sum(), counts.sum(axis=0)[self.order].cumsum(axis=1)
        recent = counts[::-1][: self.longest].cumsum(axis=0)
        seen = recent[:, self.order].cumsum(axis=2)
        means = recent.sum(axis=1)[:, None, None] * own / total
        allowed = self.inside & (seen > means) & (seen > 1)
        if touching is not None:
            allowed &= np.isin(self.order, touching).cumsum(axis=1) > 0
        if not allowed.any():
            return 0.0, set()
        c, m = seen[allowed], means[allowed]
        scores = xlogy(c, c / m) + xlogy(total - c, (total - c) / (total - m))
        _, centre, size = np.argwhere(allowed)[scores.argmax()]
        return float(scores.max()), set(self.order[centre, : size + 1].tolist())


def threshold(bests, incidents):
    """The lowest score, to be exceeded, at which so many incidents open. As with ours, an alert
    continues an incident that it overlaps, unless that has been quiet for three periods."""
    for bar in sorted((score for score, _ in bests), reverse=True):
        last, opened = {}, 0
        for period, (score, nodes) in enumerate(bests):
            if score >= bar:
                opened += all(period - last.get(node, -9) > 3 for node in nodes)
                last |= dict.fromkeys(nodes, period)
        if opened > incidents:
            return bar
    return 0.0


def fever():
    """Its score on SaTScan's own sample, for which SaTScan gives 3.845418."""
    read = {"sep": r"\s+", "header": None, "dtype": {0: str}}
    cases, where = (pd.read_csv(DATA / f"nyc_fever/NYCfever.{k}", **read) for k in ("cas", "geo"))
    days = pd.to_datetime(cases[2]) - pd.to_datetime(cases[2]).min()
    counts = np.zeros((days.max().days + 1, len(where)))
    np.add.at(counts, (days.dt.days, pd.Index(where[0]).get_indexer(cases[0])), cases[1])
    return Permutation(Places(where[[2, 1]].to_numpy(), True), 3).best(counts)[0]
