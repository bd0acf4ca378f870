"""Random APDL programs with their meaning in plain Python, and the best set by brute force."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import networkx as nx
import numpy as np
from scipy import optimize, special

import graphvigil
from tests.support.oracles.reference import connected_sets

HEAD = """
V, E, C, B = LoadGraphData(FileName)
N = column("trials")
R = column("size")
D = column("deviation")
P = column("chance")
W = column("prior")
X = column("value")
set S
"""


def program(*lines):
    return HEAD + "\n".join(lines) + "\nInfer S\n"


def hypotheses(law, null, inside, outside, *lines):
    return "\n".join(
        [
            "real q, a, o, s",
            *lines,
            "h = {null, alternative}",
            f"if h == null:\n    for v in V: {law.format(null)}",
            f"else:\n    for v in S: {law.format(inside)}",
            f"    for v not in S: {law.format(outside)}",
        ]
    )


class Case:
    """A random map. Each column is an attribute here, as an array by node."""

    def __init__(self, seed, nodes, degree=4.5, signal=True):
        self.random = random = np.random.default_rng(seed)
        self.x, self.y = random.random((2, nodes))
        if seed % 3 == 0:  # ties in the coordinates
            self.x, self.y = (self.x * nodes**0.5).round() / 4, (self.y * nodes**0.5).round() / 4
        places = dict(
            enumerate(random.random((nodes, 2)) if seed % 3 == 0 else np.c_[self.x, self.y])
        )
        self.graph = nx.random_geometric_graph(nodes, (degree / nodes / 2.6) ** 0.5, pos=places)
        self.baseline, self.trials = random.uniform(0.5, 6, nodes), random.integers(5, 30, nodes)
        self.size, self.deviation = random.uniform(1, 9, nodes), random.uniform(0.5, 2, nodes)
        self.chance, self.prior = self.baseline / 12, random.normal(0, 0.3, nodes)
        risk = random.gamma(3, 0.4, nodes) if signal else 1
        self.count = np.minimum(random.poisson(self.baseline * risk), self.trials)
        self.value, self.p = random.normal(-0.2, 1, nodes), random.random(nodes) ** (1 + signal)
        self.label = random.choice(["host", "user"], nodes, p=[0.8, 0.2])
        self.everyone = set(range(nodes))

    def as_graph(self):
        graph = nx.Graph(self.graph)
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray) and column.ndim == 1:
                nx.set_node_attributes(graph, dict(enumerate(column)), name)
        return graph

    @cached_property
    def hops(self):
        return np.minimum(nx.floyd_warshall_numpy(self.graph), len(self.x))

    @cached_property
    def apart(self):
        return np.hypot(self.x[:, None] - self.x, self.y[:, None] - self.y)

    def some(self, count):
        centre = self.random.integers(len(self.x))
        near = np.argsort(self.hops[centre], kind="stable")[:12]
        return set(self.random.choice(near, count, replace=False).tolist())


def _fit(likelihood, nodes, low=-25, high=6):
    """The highest log-likelihood of those nodes, and the log of the factor that gives it."""
    if not nodes:
        return 0.0, math.nan
    nodes = list(nodes)

    def loss(eta):
        return min(1e9 + eta, -likelihood(math.exp(eta))[nodes].sum())

    best = optimize.minimize_scalar(loss, bounds=(low, high), options={"xatol": 1e-10}).x
    best = min((best, low, high), key=loss)
    return -loss(best), best


def _ratio(likelihood, outside=False, low=0, high=6):
    def score(case, nodes):
        def each(q):
            with np.errstate(all="ignore"):
                return likelihood(case, q)

        if not outside:
            return max(0, _fit(each, nodes, low, high)[0] - each(1)[list(nodes)].sum())
        (a, inner), (b, outer) = _fit(each, nodes), _fit(each, case.everyone - set(nodes))
        right = (inner > outer and high > 0) or (inner < outer and low < 0)
        return a + b - _fit(each, case.everyone)[0] if right else 0.0

    return score


def _poisson(case, q):
    return special.xlogy(case.count, q * case.baseline) - q * case.baseline


def _negative_binomial(case, q):
    mean = q * case.baseline
    return special.xlogy(case.count, mean) - (case.size + case.count) * np.log(case.size + mean)


def _binomial(case, chance):
    chance = np.minimum(chance, 1)
    return special.xlogy(case.count, chance) + special.xlog1py(case.trials - case.count, -chance)


def _normal(case, nodes, outside=False, fitted=False):
    inside, weight = np.isin(np.arange(len(case.x)), list(nodes)), case.deviation**-2.0
    if outside and inside.all():
        return 0.0
    null, rest, own = (
        np.average(case.value[w], weights=weight[w]) if outside or w is inside else 0
        for w in (inside | True, ~inside, inside)
    )
    before, after = (
        (weight * (case.value - m) ** 2).sum() for m in (null, np.where(inside, own, rest))
    )
    return (own > rest) * (
        len(inside) / 2 * math.log(before / after) if fitted else (before - after) / 2
    )


def _levels(case, nodes, score):
    p = case.p[list(nodes)]
    shares = [((p <= level).mean(), level) for level in p[p <= 0.15]]
    return max([0.0, *(score(share, level, len(p)) for share, level in shares if share > level)])


def _divergence(share, level, size):
    return size * (special.rel_entr(share, level) + special.rel_entr(1 - share, 1 - level))


POISSON, NEGATIVE = "C(v) ~ Poisson({} * B(v))", "C(v) ~ NegativeBinomial({} * B(v), R(v))"
TRIALS, CHANCES = "C(v) ~ Binomial(N(v), {})", "C(v) ~ Binomial(N(v), {} * P(v))"
NORMAL, SCALED = "X(v) ~ Normal({}, D(v))", "X(v) ~ Normal({}, s * D(v))"
KNOWN, LEVELS = ("1", "q", "1"), ("a", "q", "o")
RAISED, ABOVE = "constrain(q > 1)", "constrain(q > o)"
STATISTICS = {
    "poisson": (hypotheses(POISSON, *KNOWN, RAISED), _ratio(_poisson)),
    "deficit": (hypotheses(POISSON, *KNOWN, "constrain(q < 1)"), _ratio(_poisson, False, -25, 0)),
    "two-sided": (hypotheses(POISSON, *KNOWN), _ratio(_poisson, False, -25)),
    "bounded": (
        hypotheses(POISSON, *KNOWN, "constrain(1.5 <= q <= 2)"),
        _ratio(_poisson, False, math.log(1.5), math.log(2)),
    ),
    "kulldorff": (hypotheses(POISSON, *LEVELS, ABOVE), _ratio(_poisson, True)),
    "kulldorff deficit": (
        hypotheses(POISSON, *LEVELS, "constrain(q < o)"),
        _ratio(_poisson, True, -25, 0),
    ),
    "negative binomial": (hypotheses(NEGATIVE, *KNOWN, RAISED), _ratio(_negative_binomial)),
    "negative binomial sides": (
        hypotheses(NEGATIVE, *LEVELS, ABOVE),
        _ratio(_negative_binomial, True),
    ),
    "binomial": (
        hypotheses(TRIALS, 0.2, "q", 0.2, "constrain(q > 0.2)"),
        _ratio(lambda case, q: _binomial(case, 0.2 * q)),
    ),
    "binomial sides": (
        hypotheses(TRIALS, *LEVELS, ABOVE),
        _ratio(lambda case, q: _binomial(case, 0.2 * q), True),
    ),
    "binomial by node": (
        hypotheses(CHANCES, *KNOWN, RAISED),
        _ratio(lambda case, q: _binomial(case, q * case.chance)),
    ),
    "binomial by node sides": (
        hypotheses(CHANCES, *LEVELS, "constrain(q != o)"),
        _ratio(lambda case, q: _binomial(case, q * case.chance), True, -25),
    ),
    "normal": (hypotheses(NORMAL, 0, "q", 0, "constrain(q > 0)"), _normal),
    "normal sides": (hypotheses(NORMAL, *LEVELS, ABOVE), lambda case, s: _normal(case, s, True)),
    "normal fitted": (
        hypotheses(SCALED, *LEVELS, ABOVE),
        lambda case, s: _normal(case, s, True, True),
    ),
    "sum": ("sum(S)", lambda case, s: case.value[list(s)].sum()),
    "elevated-mean": (
        "elevated-mean(S)",
        lambda case, s: case.value[list(s)].sum() / len(s) ** 0.5,
    ),
    "berk-jones": ("berk_jones(S)", lambda case, s: _levels(case, s, _divergence)),
    "higher-criticism": (
        "higher_criticism(S)",
        lambda case, s: _levels(case, s, lambda x, a, n: (x - a) * (n / a / (1 - a)) ** 0.5),
    ),
    "tippett": ("tippett(S)", lambda case, s: -math.log(1 - (1 - case.p[list(s)].min()) ** len(s))),
    "rank-truncated": (
        "rank_truncated(S, 3)",
        lambda case, s: -np.log(np.sort(case.p[list(s)])[:3]).sum(),
    ),
}


def _laplacian(case, nodes):
    count = len(case.x)
    return nx.cut_size(case.graph, nodes) * count / len(nodes) / max(1, count - len(nodes))


def _steiner(case, nodes):
    closure = nx.from_numpy_array(case.hops[np.ix_(list(nodes), list(nodes))])
    return nx.minimum_spanning_tree(closure).size("weight")


TERMS = {
    "": lambda case, s: 0,
    "+ W(S)": lambda case, s: case.prior[list(s)].sum(),
    "- 0.1 * lasso(S)": lambda case, s: -0.1 * nx.cut_size(case.graph, s),
    "- 0.2 * laplacian(S)": lambda case, s: -0.2 * _laplacian(case, s),
    "- 0.2 * steiner(S)": lambda case, s: -0.2 * _steiner(case, s),
    "- 0.03 * hops(S)": lambda case, s: -0.03 * sum(case.hops[pair] for pair in combinations(s, 2)),
    "- 0.3 * distance(S)": lambda case, s: (
        -0.3 * sum(case.apart[pair] for pair in combinations(s, 2))
    ),
}


def _in_rectangle(case, nodes):
    x, y = case.x[list(nodes)], case.y[list(nodes)]
    return (
        len(nodes)
        == (
            (x.min() <= case.x) & (case.x <= x.max()) & (y.min() <= case.y) & (case.y <= y.max())
        ).sum()
    )


def _in_circle(case, nodes):
    return any(
        (case.apart[c] <= case.apart[c, list(nodes)].max() + 1e-12).sum() == len(nodes)
        for c in nodes
    )


def constraints(case):
    one, two, four = case.some(1), case.some(2), case.some(4)
    share, nearest = 9 / len(case.x) / 2.5, np.sort(case.apart)[:, 5]
    return {
        "none": ("S ⊆ V", lambda s: True),
        "size": ("|S| >= 4", lambda s: len(s) >= 4),
        "contains": (f"{two} subset S", lambda s: two <= s),
        "avoids": (f"S & {four} == {{}}", lambda s: not s & four),
        "at most": (f"|S ∩ {four}| < 2", lambda s: len(s & four) < 2),
        "at least": (f"|S ∩ {four}| ≥ 2", lambda s: len(s & four) >= 2),
        "label": ('S ⊆ labelled("host")', lambda s: all(case.label[v] == "host" for v in s)),
        "near": (f"S ⊆ near({one}, 2)", lambda s: case.hops[min(one), list(s)].max() <= 2),
        "radius": ("radius(S) <= 1", lambda s: any(case.hops[c, list(s)].max() <= 1 for c in s)),
        "nearest": (
            "nearest(S) <= 6",
            lambda s: any(case.apart[c, list(s)].max() <= nearest[c] for c in s),
        ),
        "share": (
            f"B(S) / B(V) <= {share}",
            lambda s: case.baseline[list(s)].sum() <= (share + 1e-12) * case.baseline.sum(),
        ),
        "least share": ("B(S) > 12", lambda s: case.baseline[list(s)].sum() > 12),
        "circle": ("S is circle", lambda s: _in_circle(case, s)),
        "rectangle": ("S is rectangle", lambda s: _in_rectangle(case, s)),
        "region": (
            "S ⊆ circle(0.5, 0.5, 0.41)",
            lambda s: all(math.hypot(case.x[v] - 0.5, case.y[v] - 0.5) <= 0.41 for v in s),
        ),
    }


CONSTRAINTS = list(constraints(Case(1, 12)))


@dataclass
class Problem:
    case: Case
    statistic: str
    constraint: str
    term: str = ""
    connected: bool = True
    most: int = 5

    def __post_init__(self):
        (stated, self._score), (rule, self._obeys) = (
            STATISTICS[self.statistic],
            constraints(self.case)[self.constraint],
        )
        self.text = program(
            f"{stated}\nmaximize llr(S) {self.term}"
            if "~" in stated
            else f"maximize {stated} {self.term}",
            f"constrain({rule})\nconstrain(|S| ≤ {self.most})",
            "constrain(S is connected)" * self.connected,
        )

    def allows(self, nodes):
        joined = not self.connected or nx.is_connected(self.case.graph.subgraph(nodes))
        return len(nodes) <= self.most and joined and self._obeys(set(nodes))

    def value(self, nodes):
        return self._score(self.case, nodes) + TERMS[self.term](self.case, nodes)

    def found(self, **options):
        """The first cluster, checked against the meaning. None if there is none."""
        try:
            result = graphvigil.scan(
                self.case.as_graph(), self.text, replicates=0, top=1, **options
            )
        except graphvigil.InputError as error:
            if "cannot be met" not in str(error):
                raise
            return None
        for cluster in result["clusters"]:
            nodes = set(map(int, cluster["nodes"]))
            assert self.allows(nodes)
            assert math.isclose(cluster["score"], self.value(nodes), rel_tol=1e-5, abs_tol=1e-5)
            return cluster
        return None

    def best(self):
        """None if no set is allowed."""
        graph = self.case.graph if self.connected else nx.complete_graph(len(self.case.x))
        sets = (s for s in connected_sets(graph, self.most) if self._obeys(set(s)))
        return max(map(self.value, sets), default=None)


def problems(count, nodes, most, first_seed=0):
    """Statistics and constraints in turn, so that each pair of them comes up in the end."""
    pairs = list(product(STATISTICS, CONSTRAINTS))
    for seed in range(first_seed, first_seed + count):
        statistic, constraint = pairs[seed * 46 % len(pairs)]
        seed += constraint == "nearest" and seed % 3 == 0  # a tie for the last place is arbitrary
        term = list(TERMS)[seed // 2 % len(TERMS)] if seed % 2 and "fitted" not in statistic else ""
        yield Problem(Case(seed, nodes), statistic, constraint, term, seed % 5 > 0, most)


NULLS = {
    "poisson": lambda case: {"count": case.random.poisson(case.baseline)},
    "kulldorff": lambda case: {"count": case.random.poisson(3 * case.baseline)},
    "negative binomial": lambda case: {"count": _overdispersed(case, case.baseline)},
    "negative binomial sides": lambda case: {"count": _overdispersed(case, 3 * case.baseline)},
    "binomial": lambda case: {"count": case.random.binomial(case.trials, 0.2)},
    "binomial sides": lambda case: {"count": case.random.binomial(case.trials, 0.4)},
    "normal": lambda case: {"value": case.random.normal(0, case.deviation)},
    "normal sides": lambda case: {"value": case.random.normal(7, case.deviation)},
    "normal fitted": lambda case: {"value": case.random.normal(7, 3 * case.deviation)},
    **dict.fromkeys(["sum", "elevated-mean"], lambda case: {"value": case.random.normal(size=30)}),
    **dict.fromkeys(
        ["berk-jones", "higher-criticism", "tippett", "rank-truncated"], lambda case: {}
    ),
}


def _overdispersed(case, means):
    return case.random.negative_binomial(case.size, case.size / (case.size + means))


def null_p_values(statistic, count, replicates):
    values = []
    for seed in range(count):
        case = Case(seed, 30, signal=False)
        vars(case).update(NULLS[statistic](case))
        text = Problem(case, statistic, "none", most=4).text
        result = graphvigil.scan(case.as_graph(), text, replicates=replicates, seed=seed, top=1)
        values += [cluster["p_value"] for cluster in result["clusters"]] or [1.0]
    return np.array(values)
