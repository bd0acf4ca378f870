"""Compiles an APDL program to a model, which becomes a scan once it is given data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from graphvigil.scanstats.apdl import statements
from graphvigil.scanstats.apdl.algebra import (
    Field,
    Parameter,
    Polynomial,
    SetMeasure,
    TooComplexError,
    leaves,
)
from graphvigil.scanstats.apdl.fields import BASELINES, COUNTS, Evaluator
from graphvigil.scanstats.apdl.functions import LLR
from graphvigil.scanstats.apdl.objective import Objective, described, ratio_on
from graphvigil.scanstats.apdl.rules import Constraints, located
from graphvigil.scanstats.apdl.structure import Likelihood, derive
from graphvigil.scanstats.apdl.syntax import ApdlError, Location, normalised, parse
from graphvigil.scanstats.apdl.values import Bound, Everywhere
from graphvigil.scanstats.clusters import Scan
from graphvigil.scanstats.intervals import Intervals
from graphvigil.scanstats.nodes import COORDINATES, Nodes
from graphvigil.scanstats.search import Search
from graphvigil.scanstats.statistics import STATISTICS
from graphvigil.scanstats.statistics.base import Statistic
from graphvigil.scanstats.study import Study

_OBSERVED = {COUNTS, Field("column", ("value",)), Field("column", ("p",))}


@dataclass(frozen=True)
class Model:
    """What a scan looks for: its objective, its constraints, and any likelihood ratio behind
    them."""

    objective: Objective
    limits: Constraints
    likelihood: Likelihood | None = None
    ids: dict[str, Location] = field(default_factory=dict)
    """The node ids that the program names, each with where it first does."""
    columns: frozenset[str] = frozenset()
    """The names of the node columns that the model may read."""
    name: str = ""
    source: str = ""

    @classmethod
    def named(cls, statistic: str) -> "Model":
        """Build the model that maximises a named statistic, such as `poisson`, over connected
        sets."""
        measure = SetMeasure(statistic, STATISTICS[statistic].level)
        return cls(Objective(measure, Location(1, 1)), Constraints(connected=True), name=statistic)

    @property
    def statistic(self) -> str:
        """A short name for the score."""
        if self.likelihood is None:
            return self.objective.statistic.kind
        test = self.likelihood.test
        name = test.family.lower().replace("negative", "negative-")
        if test.against_outside:
            name = "kulldorff" if name == "poisson" else f"{name}-inside-outside"
        return name + ("-two-sided" if len(test.signs) > 1 else "-deficit" * (test.low < 0))

    @property
    def reads(self) -> str:
        """The name of the node column that the model's statistic scores: `count`, `value` or
        `p`."""
        return "count" if self.likelihood else STATISTICS[self.objective.statistic.kind].reads

    @property
    def of_rates(self) -> bool:
        """Whether the model only compares counts with baselines, so that periods can be summed."""
        if (likelihood := self.likelihood) is None:
            return True
        plain = likelihood.test.family == "Poisson" and likelihood.observed == Polynomial.of(COUNTS)
        return plain and likelihood.mean.multiple_of(Polynomial.of(BASELINES)) is not None

    @property
    def relative(self) -> bool:
        """Whether the model compares a set with the other nodes, and so ignores a rise
        everywhere."""
        return (
            self.likelihood.test.against_outside
            if self.likelihood
            else self.statistic == "kulldorff"
        )

    def statistic_on(self, nodes: Nodes) -> Statistic:
        if self.likelihood is None:
            measure = self.objective.statistic
            return STATISTICS[measure.kind].make(nodes, measure.argument)
        with _pointing_into(self.source, self.name), located(self.likelihood.place):
            return ratio_on(self.likelihood, Evaluator(nodes))

    def scan(
        self,
        nodes: Nodes,
        max_size: int | None = None,
        max_radius: float | None = None,
        intervals: Intervals | None = None,
    ) -> Scan:
        """Bind the model to data, as a scan of the nodes, or with `intervals` of their periods too.

        Raises `ScanError` if the data does not fit, or no set meets the constraints.
        """
        data, objective = Evaluator(nodes.whole), self.objective
        with _pointing_into(self.source, self.name):
            for stranger in sorted(self.ids.keys() - set(nodes.ids) if self.ids else ()):
                cause = f"there is no node {stranger!r}"
                raise ApdlError(self.ids[stranger], cause, "ids are text, so 7 and 07 differ")
            space, marks = self.limits.bind(data, max_size, max_radius)
            statistic = self.statistic_on(nodes)
            with located(objective.place):
                terms = objective.terms(data, space.connected)
                offset = float(data.numbers(objective.offset, "the constant")[0])
            search = Search(space, terms, self.limits.shapes(nodes, space.most, max_radius))
        if intervals:
            return Study(statistic, search, marks, objective.weight, offset, intervals)
        return Scan(statistic, search, marks, objective.weight, offset)

    def explain(self, scan: Scan | None = None) -> dict[str, str]:
        """Describe the model in words, for `--explain`. With a `scan`, also its sets, search and
        null."""
        objective, measure = self.objective, self.objective.statistic
        if self.likelihood:
            statistic = described(self.likelihood)
        else:
            statistic = (
                f"{measure.kind}: {STATISTICS[measure.kind].formula.format(measure.argument)}"
            )
        terms = [f"- {cost:g} {kind}(S)" for kind, cost in sorted(objective.costs.items())]
        terms += ["+ a prior over nodes"] * bool(objective.prior.terms)
        weighted = f"{objective.weight:g} F(S)".removeprefix("1 ")
        facts = {"statistic": statistic, "maximises": " ".join([weighted, *terms])}
        if scan is None:
            return facts
        space = scan.search.space
        sets = [
            "connected" if space.connected else "connected or not",
            f"{space.least} to {space.most} nodes",
            *[f"a {self.limits.shape.name}" if self.limits.shape else ""],
            *[f"{space.needed} required"] * bool(space.needed),
            *[f"{np.count_nonzero(scan.marks)} ruled out"] * bool(scan.marks.any()),
            *[f"limited sums: {len(space.lows)}"] * bool(len(space.lows)),
            *(f"{kind}(S) ≤ {most}" for kind, (most, _) in sorted(self.limits.windows.items())),
        ]
        return facts | {
            "sets": ", ".join(filter(None, sets)),
            "search": scan.method,
            "null": scan.statistic.null,
        }


@contextmanager
def _pointing_into(source: str, name: str) -> Iterator[None]:
    try:
        try:
            yield
        except (TooComplexError, OverflowError):
            raise ApdlError(
                Location(1, 1), "its numbers have too many parts, or are too large", "simplify it"
            ) from None
    except ApdlError as error:
        error.source, error.name = source, name
        raise


def compile_model(text: str, name: str = "the model") -> Model:
    """Compile an APDL program. Raises `ApdlError` for a mistake, or a model that cannot be
    solved."""
    source = normalised(text)
    with _pointing_into(source, name):
        facts, limits, unknowns = statements.run(parse(source)), Constraints(), []
        if facts.inferred is None:
            end = Location(source.rstrip().count("\n") + 1, 1)
            raise ApdlError(end, "the program infers nothing", "end it with `Infer S`")
        for rule in facts.rules:
            if isinstance(rule, Bound) and any(
                isinstance(a, Parameter) for a in rule.difference.atoms
            ):
                unknowns.append(rule)
            else:
                limits.add(rule)
        likelihood = derive(facts, unknowns) if facts.laws else None
        objective = _objective(facts, likelihood, unknowns)
        read = _fields_read(objective, limits, likelihood)
    columns = frozenset(f.arguments[0] for f in read if f.operation in ("column", "is"))
    shapes = {f.operation for f in read} & {"circle", "rectangle"} or limits.shape
    if shapes or "nearest" in limits.windows or "distance" in objective.costs:
        columns |= COORDINATES
    return Model(objective, limits, likelihood, facts.ids, columns, name, source)


def _objective(
    facts: statements.ProgramFacts, likelihood: Likelihood | None, unknowns: list[Bound]
) -> Objective:
    if facts.objective is None:
        if likelihood is None:
            hint = "state two hypotheses with `~`, or write maximize sum(S)"
            raise ApdlError(facts.inferred or Location(1, 1), "the program has no score", hint)
        return Objective(SetMeasure(LLR), likelihood.place)
    objective = Objective.of(*facts.objective)
    if (objective.statistic.kind == LLR) != bool(likelihood):
        cause = "`llr(S)` is the ratio of two hypotheses, and each needs the other"
        raise ApdlError(objective.place, cause, "state distributions and use llr(S), or do neither")
    if likelihood and likelihood.test.unknown_spread and not objective.plain:
        cause = "a fitted deviation together with other terms cannot be solved"
        raise ApdlError(objective.place, cause, "give the deviation a value")
    for bound in () if likelihood else unknowns:
        raise ApdlError(bound.place, "this number has no value", "give it one, as in int k = 5")
    return objective


def _fields_read(
    objective: Objective, limits: Constraints, likelihood: Likelihood | None
) -> set[Field]:
    """Return the fields that a model reads, and refuse one whose fixed parts use the observations.
    Replicates redraw the observations alone, so nothing else may depend on them."""
    rules: list[Everywhere | Bound] = [*limits.memberships, *limits.sums]
    fixed: list[tuple[object, Location]] = [(objective.prior + objective.offset, objective.place)]
    for rule in rules:
        parts = (
            [rule.difference]
            if isinstance(rule, Bound)
            else [rule.members.inside, rule.members.outside]
        )
        fixed += [(part, rule.place) for part in parts]
    read, observed = set[Field](), _OBSERVED
    if likelihood:
        read = set(leaves(likelihood.observed))
        observed = read & _OBSERVED or {f for f in read if f.operation == "column"}
        fixed += [
            (n, likelihood.place) for n in (likelihood.mean, likelihood.step, likelihood.spread)
        ]
    for symbol, place in fixed:
        if observed.intersection(leaves(symbol)):
            cause = "this depends on what is observed, which would spoil the p-values"
            raise ApdlError(place, cause, "use the baselines or another column")
        read.update(leaves(symbol))
    return read
