"""The named statistics. docs/scans.md defines them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.statistics.likelihood import CountRatio, Test
from graphvigil.scanstats.statistics.ranks import (
    MAX_LEVEL,
    BerkJones,
    HigherCriticism,
    RankTruncated,
    Tippett,
    p_values_of,
)
from graphvigil.scanstats.statistics.values import ElevatedMean, Sum, values_of


@dataclass(frozen=True)
class Named:
    """A statistic that users can name: how to `make` it, its formula, and the column that it reads.
    `make` takes the nodes and the statistic's one setting, whose default is `level`."""

    make: Callable[[Nodes, float], Statistic]
    formula: str
    level: float = 0.0
    reads: str = "count"


def _ratio(test: Test, nodes: Nodes, _: float) -> Statistic:
    """Build the likelihood-ratio scan statistic for the nodes' counts and expected counts. Counts
    are Poisson, except that cases among controls are compared as binomial ones."""
    if nodes.counts is None or nodes.baselines is None:
        raise ScanError(
            "this statistic needs a column `count`; for values or p-values, name another"
        )
    trials = nodes.trials.ravel() if nodes.trials is not None and test.against_outside else None
    test = test if trials is None else replace(test, family="Binomial")
    return CountRatio(test, nodes.counts.ravel(), nodes.baselines.ravel(), trials, nodes.redraw)


STATISTICS = {
    "poisson": Named(partial(_ratio, Test()), "C log(C/B) + B - C, where C > B"),
    "kulldorff": Named(
        partial(_ratio, Test(against_outside=True)),
        "C log(C/B) + (T - C) log((T - C)/(T - B)), where C > B and all B sum to the total count T",
    ),
    "sum": Named(lambda nodes, _: Sum(values_of(nodes, False)), "Σ value", reads="value"),
    "elevated-mean": Named(
        lambda nodes, _: ElevatedMean(values_of(nodes, True)), "Σ value / √|S|", reads="value"
    ),
    "berk-jones": Named(
        lambda nodes, level: BerkJones(p_values_of(nodes), level),
        "the most, over α ≤ {:g}, of |S| KL(share of p ≤ α, α)",
        MAX_LEVEL,
        "p",
    ),
    "higher-criticism": Named(
        lambda nodes, level: HigherCriticism(p_values_of(nodes), level),
        "the most, over α ≤ {:g}, of (count of p ≤ α - α|S|) / √(α (1 - α) |S|)",
        MAX_LEVEL,
        "p",
    ),
    "tippett": Named(
        lambda nodes, _: Tippett(p_values_of(nodes)), "-log(1 - (1 - least p)^|S|)", reads="p"
    ),
    "rank-truncated": Named(
        lambda nodes, count: RankTruncated(p_values_of(nodes), count),
        "-Σ log p, over the {:g} smallest p",
        5,
        "p",
    ),
}
