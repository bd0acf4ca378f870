"""Random studies over time, and their best cluster by brute force."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
from scipy import special

from graphvigil.runtime.progress import quietly
from graphvigil.scanstats.apdl.model import compile_model
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.expected import Permuted, Standardised, interpolation
from graphvigil.scanstats.intervals import Intervals
from graphvigil.scanstats.nodes import Nodes, Redraw
from graphvigil.scoring.attributes import raw_value
from tests.support.oracles.reference import connected_sets
from tests.support.oracles.scans import TERMS, Case, Problem, program

CIRCLES = program("maximize kulldorff(S)", "constrain(S is circle and B(S) <= 0.5 * B(V))")
CONNECTED = program("maximize kulldorff(S)", "constrain(S is connected and |S| <= 4)")


def nodes_of(case, periods=None, **arrays):
    """The case's map and columns, with `arrays` as the fields of `Nodes`."""
    count = len(case.x)
    names = "x", "y", "trials", "size", "deviation", "chance", "prior"
    columns = {name: 1.0 * getattr(case, name) for name in names}
    columns["label"] = np.array([raw_value(str(label)) for label in case.label])
    graph = map_from(np.array(case.graph.edges, int).reshape(-1, 2), count)
    ids = list(map(str, range(count)))
    return Nodes(ids, graph, columns=columns, code=raw_value, periods=periods, **arrays)


class Over:
    """A `Problem`, whose observations are drawn anew for each of some periods."""

    def __init__(self, problem: Problem, intervals: Intervals):
        self.problem, self.intervals, case = problem, intervals, problem.case
        random, shape = case.random, (intervals.periods, len(case.x))
        self.baseline = np.tile(case.baseline / intervals.periods, (intervals.periods, 1))
        risk = random.gamma(2, 0.6, shape)
        self.count = 1.0 * np.minimum(random.poisson(self.baseline * risk), case.trials)
        self.value, self.p = random.normal(-0.2, 1, shape), random.random(shape) ** 2
        data = {"counts": self.count, "baselines": self.baseline, "values": self.value, "p": self.p}
        self.nodes = nodes_of(case, intervals.periods, **data)

    def scan(self):
        return compile_model(self.problem.text).scan(self.nodes, intervals=self.intervals)

    def value_of(self, nodes, first, end):
        problem, case, (periods, count) = self.problem, self.problem.case, self.count.shape
        term, during = TERMS[problem.term](case, nodes), slice(first, end)
        if "normal" in problem.statistic:  # every cell is an observation
            cells = SimpleNamespace(value=self.value.ravel(), x=self.value.ravel())
            cells.deviation = np.tile(case.deviation, periods)
            held = {t * count + v for t in range(first, end) for v in nodes}
            return problem._score(cells, held) + term

        def summed(cells):  # by node, the interval, and then the other periods if there are any
            cells = np.broadcast_to(cells, self.count.shape)
            sides = [cells[during], np.delete(cells, during, axis=0)]
            return np.concatenate([side.sum(axis=0) for side in sides if len(side)])

        sums = SimpleNamespace(count=summed(self.count), baseline=summed(self.baseline))
        sums.trials, sums.size = summed(case.trials), summed(case.size)
        sums.chance, sums.everyone = summed(case.chance) / summed(1.0), set(range(len(sums.count)))
        sums.value = summed(self.value) / (end - first) ** (0.5 * ("mean" in problem.statistic))
        sums.p = special.chdtrc(2 * (end - first), -2 * np.log(self.p[during]).sum(axis=0))
        return problem._score(sums, nodes) + term

    def best(self):
        problem = self.problem
        graph = problem.case.graph if problem.connected else nx.complete_graph(self.count.shape[1])
        sets = [set(s) for s in connected_sets(graph, problem.most) if problem._obeys(set(s))]
        periods, longest, prospective = self.intervals
        spans = [(a, b) for b in range(1, periods + 1) for a in range(max(0, b - longest), b)]
        spans = [span for span in spans if span[1] == periods or not prospective]
        return max((self.value_of(s, *span) for s in sets for span in spans), default=None)


def null_p_values(expected, text, count, replicates, periods=6, nodes=12):
    """Of studies with no cluster, whose places differ much in age, and whose ages in risk.

    `expected` is `strata`, or `permutation`, in which the strata also have seasons of their own.
    """
    model, values = compile_model(text), []
    for seed in range(count):
        case = Case(3 * seed + 1, nodes)
        people = case.random.gamma(0.7, 1, (3, 2, nodes)) * [[[0.1]], [[1]], [[3]]]
        weights = interpolation(np.array([0, periods]), np.arange(periods) + 0.5)
        means = weights @ people
        if expected == "permutation":
            means = people[:, :1] * case.random.gamma(2, 0.5, (3, periods, 1))
        counts = case.random.poisson(means)
        if expected == "permutation":
            fit = Permuted(*np.nonzero(counts), counts[counts > 0], (periods, nodes))
        else:
            fit = Standardised(counts.sum(axis=(1, 2)), people, weights)
        data = {"counts": 1.0 * counts.sum(axis=0), "baselines": fit.baselines}
        study = nodes_of(case, periods, redraw=Redraw(fit.draw, ""), **data)
        scan = model.scan(study, intervals=Intervals(periods, 3))
        best = next(scan.clusters(), None)
        null = best and scan.null_scores(np.inf, replicates, seed, quietly)
        values.append(scan.p_value(best, null) if best else 1.0)
    return np.array(values)
