"""Small outbreaks of a rare disease, beside the space-time permutation scan."""

import numpy as np
import pandas as pd

from benchmarks import permutation
from benchmarks.common import DATA
from benchmarks.histories import history, run, shares
from graphvigil.scanstats.nodes import Places
from graphvigil.stream.detectors.scan.analysis.backtest import patch

FLAT, GROWING = [1.5] * 4, [0.67, 1.33, 2.67, 5.33]


class Districts:
    """Plants small outbreaks of `meningococcal`, and keeps them for the baseline."""

    def __init__(self, settings):
        nodes = pd.read_csv(DATA / "meningococcal/nodes.csv", dtype={"id": str})
        self.ids, self.places = pd.Index(nodes["id"]), Places(nodes[["x", "y"]].to_numpy(), False)
        self.settings, self.planted = settings, {}
        self.outbreaks = {
            "flat": self._sharing("flat", self._patch, FLAT),
            "growing": self._sharing("growing", self._patch, GROWING),
            "chain": self._sharing("chain", self._chain, [2] * 4),
            "disc": self._sharing("disc", self._disc, [2] * 4),
        }

    def _sharing(self, name, choose, rates):
        def outbreak(scanner, i, random):
            nodes = choose(scanner, random)
            cases = random.poisson(np.outer(rates, np.ones(len(nodes)) / len(nodes)))
            self.planted.setdefault(name, []).append((i, self.ids.get_indexer(nodes), cases))
            return [dict(zip(nodes, row, strict=True)) for row in cases.tolist()]

        return outbreak

    def _patch(self, scanner, random):
        return patch(scanner, self.settings, 4, random)

    def _chain(self, scanner, random):
        """Six districts, of which each touches only the one before and the one after."""
        graph, chain = scanner.layout(self.settings, 10**9).links, []
        while len(chain) < 6:
            behind = {*chain, *(w for v in chain[:-1] for w in graph.beside(v))}
            ahead = sorted(set(graph.beside(chain[-1])) - behind) if chain else []
            chain = [*chain, random.choice(ahead)] if ahead else [random.integers(len(self.ids))]
        return [scanner.nodes.ids[node] for node in chain]

    def _disc(self, _, random):
        points = self.places.points
        apart = np.linalg.norm(points - points[random.integers(len(points))], axis=1)
        return list(self.ids[np.argsort(apart)[:12]])


def meningococcal(trials=50):
    settings, readings = history("meningococcal")
    districts = Districts(settings)
    result = run(settings, readings, districts.outbreaks, trials, 56)
    since = list(result.firing)[56 - len(readings)]
    unplanted = sum(alert.time >= since for alert in result.opened)
    print(f"graphvigil: {shares(result)}; {unplanted} unplanted incidents")
    counts = np.array([[r.counts.get(node, 0) for node in districts.ids] for r in readings], float)
    scan = permutation.Permutation(districts.places, 100)
    bests = [scan.best(counts[week - 51 : week + 1]) for week in range(56, len(counts))]
    bar, found = permutation.threshold(bests, unplanted), []
    for name, planted in districts.planted.items():
        hits = []
        for start, nodes, cases in planted:
            more = counts[: start + 4].copy()
            more[start:, nodes] += cases
            weeks = range(start, start + 4)
            hits.append(any(scan.best(more[w - 51 : w + 1], nodes)[0] > bar for w in weeks))
        found.append(f"{name} {np.mean(hits):.0%}")
    print(
        f"permutation: {', '.join(found)}; on SaTScan's sample it scores {permutation.fever():.6f}"
    )
