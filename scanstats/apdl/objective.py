"""The objective that an APDL program maximises, a score F(S) plus other terms λΦ(S), and the code
that computes its parts from the data."""

import math
from dataclasses import dataclass, field

import numpy as np
import scipy

from graphvigil.scanstats.apdl.algebra import ZERO, Polynomial, SetMeasure
from graphvigil.scanstats.apdl.fields import BASELINES, COUNTS, Evaluator
from graphvigil.scanstats.apdl.functions import COMPACTNESS, LLR
from graphvigil.scanstats.apdl.structure import Likelihood
from graphvigil.scanstats.apdl.syntax import ApdlError, Location
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.space import Terms, no_terms
from graphvigil.scanstats.statistics import STATISTICS
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.likelihood import CountRatio, NormalRatio

MAX_PAIRED = 5000
"""The most nodes in a scan whose objective needs the distances between all pairs."""
_FORM = "write it like sum(S) - 0.5 * lasso(S) + 2 * |S ∩ A|"


@dataclass(frozen=True)
class Objective:
    """What a program maximises: a weighted statistic, plus a prior, less costs for compactness."""

    statistic: SetMeasure
    place: Location
    weight: float = 1.0
    prior: Polynomial = ZERO
    offset: Polynomial = ZERO
    costs: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, number: Polynomial, place: Location) -> "Objective":
        if (parts := number.linear()) is None:
            raise ApdlError(place, "a product of measures of S cannot be solved", _FORM)
        offset, prior, costs, scores = parts.pop(None, ZERO), ZERO, {}, {}
        for atom, factor in parts.items():
            if not isinstance(atom, SetMeasure):
                raise ApdlError(
                    place, "this has an unknown number", "give it a value, as in real λ = 0.5"
                )
            if atom.kind == "total":
                prior += factor * atom.argument
            elif atom.kind in COMPACTNESS and (factor.constant or 0) < 0:
                costs[atom.kind] = -(factor.constant or 0)
            elif atom.kind in (LLR, *STATISTICS) and (factor.constant or 0) > 0:
                scores[atom] = factor.constant or 0
            else:
                cause = f"`{atom.kind}` cannot be solved with this weight"
                hint = "give a statistic a fixed positive weight, and compactness a negative one"
                raise ApdlError(place, cause, hint)
        if len(scores) != 1:
            raise ApdlError(place, "this needs exactly one statistic", _FORM)
        (statistic, weight), *_ = scores.items()
        return cls(statistic, place, weight, prior, offset, costs)

    @property
    def plain(self) -> bool:
        return not (self.costs or self.prior.terms)

    def terms(self, data: Evaluator, connected: bool) -> Terms:
        """Compute from the data what a scan's objective has beside its statistic: each node's
        prior, and the penalties on sets that are not compact. All are divided by the statistic's
        weight."""
        nodes, count = data.nodes, len(data.nodes.ids)
        lasso, laplacian, steiner, hops, distance = (
            self.costs.get(kind, 0.0) / self.weight for kind in COMPACTNESS
        )
        terms = no_terms(count)._replace(lasso=lasso, laplacian=laplacian, steiner=steiner)
        terms = terms._replace(prior=data.numbers(self.prior, "the prior") / self.weight)
        by_hops = hops or (steiner and not connected)
        if (by_hops or distance) and count > MAX_PAIRED:
            raise ScanError(f"terms over all pairs of nodes take at most {MAX_PAIRED:,} nodes")
        if by_hops:
            between = scipy.sparse.csgraph.shortest_path(nodes.graph.matrix, unweighted=True)
            terms = terms._replace(hops=np.ascontiguousarray(np.minimum(between, count)))
        pairs = hops * terms.hops if hops else 0
        if distance:
            places = nodes.places
            pairs = pairs + distance * places.true_distance(
                scipy.spatial.distance.cdist(places.straight, places.straight)
            )
        return terms._replace(pairs=np.asarray(pairs)) if hops or distance else terms


def ratio_on(likelihood: Likelihood, data: Evaluator) -> Statistic:
    test, refuse = likelihood.test, data.nodes.refuse
    observed = data.numbers(likelihood.observed, "the observation")
    mean = data.numbers(likelihood.mean, "the mean")
    spread = data.numbers(likelihood.spread, "the size, the trials or the deviation")
    if test.family == "Normal":
        refuse(spread < 1e-30, "the deviation is not above 0")
        return NormalRatio(test, observed, mean, spread, data.numbers(likelihood.step, "the mean"))
    refuse(mean < 0, "the mean is negative")
    refuse(np.maximum(mean, observed) > 1e15, "the count or its mean is above 1e15")
    if test.family == "Poisson":
        factor = likelihood.mean.multiple_of(Polynomial.of(BASELINES))
        fitted = factor == 1 or (factor is not None and test.against_outside)
        same = fitted and likelihood.observed == Polynomial.of(COUNTS)
        return CountRatio(test, observed, mean, None, data.nodes.redraw if same else None)
    if test.family == "NegativeBinomial":
        refuse((spread <= 0) & ((mean > 0) | (observed > 0)), "the size is not above 0")
        return CountRatio(test, observed, mean, np.where(spread > 0, spread, 1.0))
    refuse(
        (spread < 0) | (spread % 1 != 0) | (spread > 1e15),
        "the trials are not a whole number from 0",
    )
    refuse(observed > spread, "the count is above the trials")
    if not test.against_outside:
        refuse((mean >= 1) & (spread > 0), "the probability is not below 1")
    return CountRatio(
        test,
        observed,
        mean * spread / (2 * max(mean.max(), 1e-30) if test.against_outside else 1),
        spread,
    )


def described(likelihood: Likelihood) -> str:
    test = likelihood.test
    family = {"NegativeBinomial": "negative binomial", "Binomial": "binomial"}.get(
        test.family, test.family
    )
    side = "inside against outside" if test.against_outside else "against a known baseline"
    way = (
        "an excess or a deficit"
        if len(test.signs) > 1
        else "an excess"
        if test.high > 0
        else "a deficit"
    )
    text = f"{family} log-likelihood ratio, {side}, for {way}"
    text += ", with the deviation fitted" * test.unknown_spread
    if {test.low, test.high} - {0, math.inf, -math.inf}:
        if test.family == "Normal":
            return f"{text}, with a shift from {test.low:g} to {test.high:g}"
        return f"{text}, with a relative risk from {np.exp(test.low):g} to {np.exp(test.high):g}"
    if test.family == "Poisson" and test.low == 0:
        text += ": " + STATISTICS["kulldorff" if test.against_outside else "poisson"].formula
    return text
