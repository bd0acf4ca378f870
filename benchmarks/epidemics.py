"""What a scan finds in real counts of disease, as they are and with outbreaks planted."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks import permutation
from benchmarks.common import DATA
from benchmarks.histories import WEEKLY, history, ramp, run, shares, step, varied
from graphvigil.scanstats.nodes import Places
from graphvigil.stream.detectors.scan.analysis.backtest import patch
from graphvigil.stream.detectors.scan.reading import Reading
from graphvigil.stream.detectors.scan.settings import ScanSettings

FLAT, GROWING = [1.5] * 4, [0.67, 1.33, 2.67, 5.33]


def measles():
    states, districts = run(*history("measles_de")), run(*history("measles_weser"))
    for name, result, node, since in (
        ("NW", states, "NW", "2006"),
        ("Emden", districts, "03402", "2001"),
        ("Leer", districts, "03457", "2001-11"),
    ):
        first = result.first(node, since)
        print(f"{name}: firing from {first} to {first and result.until(node, first)}")
    print(f"{len(states.opened)} incidents by state, and {len(districts.opened)} by district")


def influenza():
    settings, readings = history("ilinet")
    result = run(settings, readings)
    print(
        f"New York City from {result.first('New York City', '2020-03')}; opens {result.opens:.1%}"
    )
    raised, random = [], np.random.default_rng(0)
    for start in range(60, len(readings) - 30, 45):
        node = str(random.choice(sorted(readings[start].denominators)))
        jumped = [_tenfold(r, node) for r in readings[start : start + 12]]
        plain, after = (
            run(settings, [*readings[start - 60 : start], *rest])
            for rest in (readings[start : start + 12], jumped)
        )
        days = list(plain.firing)[-12:]
        raised.append(any(node in after.firing[d] - plain.firing[d] for d in days))
    print(f"a tenfold jump in one state's patients is reported in {sum(raised)} of {len(raised)}")


def _tenfold(reading, node):
    more = {"counts": reading.counts, "denominators": reading.denominators}
    return replace(
        reading, **{k: {**v, node: 10 * v[node]} if node in v else v for k, v in more.items()}
    )


def chickenpox(trials=400):
    settings, readings = history("chickenpox")
    result = run(settings, readings, {s: step(settings, readings, s) for s in (1, 2, 5)}, trials)
    halves = (run(settings, part).opens for part in (readings[:261], readings[261:]))
    print(
        f"opens {result.opens:.1%}; halves started cold {', '.join(map('{:.1%}'.format, halves))}; "
        f"firing {np.mean(list(map(bool, result.firing.values()))):.0%}; by size {shares(result)}"
    )


def ramps(trials=200):
    for name in WEEKLY:
        settings, readings = history(name)
        print(shares(run(settings, readings, {name: ramp(settings, readings)}, trials)), flush=True)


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


def meningococcal(trials=200):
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


def faint(choices, trials):
    """On a simulated map with about 20 cases a node, a disc of 14 counts a third more for a day."""
    graph = nx.convert_node_labels_to_integers(nx.triangular_lattice_graph(20, 38))
    ids, edges, draw = list(map(str, graph)), np.array(graph.edges), np.random.default_rng(0)
    levels = draw.lognormal(3, 0.5, len(ids))
    days = draw.poisson(levels, (200, len(ids))).astype(float)
    readings = [
        Reading(day, dict(zip(ids, row, strict=True)), {}, ids, edges)
        for day, row in enumerate(days)
    ]

    def outbreak(_, __, random):
        disc = list(nx.bfs_tree(graph, int(random.integers(len(ids)))))[:14]
        return [{ids[node]: random.poisson(levels[node] / 3) for node in disc}]

    return run(varied(ScanSettings(stream="s"), **choices), readings, {"": outbreak}, trials, 40)


ABLATIONS = {
    "Nothing": {},
    "The fast levels": {"memories": (250, 250, 250)},
    "The guard band": {"guard": 1},
    "The period's say in the common level": {"caution": 1e9},
    "The longer tail of one count": {"wild": 0},
    "Errors that last": {"persistence": 0},
    "Single nodes calibrated apart": {"sizes": (16,)},
    "Calibration by history": {"model_credit": 1e9, "plausible": 0, "tail_credit": 1e9},
}


def ablation(trials=100):
    """What each part of the model is worth: a row of a table for each that is left out."""
    sets = [history(name) for name in WEEKLY]
    for name, choices in ABLATIONS.items():
        states, weser, rare, pox, flu = ((varied(s, **choices), r) for s, r in sets)
        small = {k: v for k, v in Districts(rare[0]).outbreaks.items() if k in ("flat", "disc")}
        results = (
            run(*states, {"ramp": ramp(*states)}, trials // 2),
            run(*weser, {"ramp": ramp(*weser)}, trials // 2),
            run(*rare, small, trials, 56),
            run(*pox, {"step": step(*pox, 2)}, trials),
            run(*flu, {"ramp": ramp(*flu)}, trials // 2),
            faint(choices, trials),
        )
        cells = (
            f"{', '.join(f'{np.mean(hits):.0%}' for hits in r.found.values())} ({len(r.opened)})"
            for r in results
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
