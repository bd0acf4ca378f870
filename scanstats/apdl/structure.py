"""Derives a scan statistic's likelihood ratio from the distributions stated in a program in APDL,
the language for scan statistics.

The null is the hypothesis under which the sought set of nodes, S, makes no difference. If its mean
is known, the alternative must keep that mean outside S, and scale or shift it inside. If its mean
has an unknown level, the alternative must have one such level outside S and another inside.
"""

import math
from dataclasses import dataclass, field
from typing import cast

from graphvigil.scanstats.apdl.algebra import ONE, ZERO, Atom, Parameter, Polynomial
from graphvigil.scanstats.apdl.statements import Law, ProgramFacts
from graphvigil.scanstats.apdl.syntax import ApdlError, Location
from graphvigil.scanstats.apdl.values import Bound
from graphvigil.scanstats.statistics.likelihood import Family, Test

Range = tuple[float, float]
_ANY = -math.inf, math.inf
_FORMS = (
    "inside S write q * B(v) with B(v) elsewhere, or q_in * B(v) with q_out * B(v) and q_all * B(v)"
)


@dataclass(frozen=True)
class Likelihood:
    """The likelihood ratio that an APDL program's distributions imply, with its quantities still as
    symbols. `mean` is the mean under the null hypothesis, or a binomial's probability. Under the
    alternative, a Normal's mean is shifted by a multiple of `step`."""

    test: Test
    observed: Polynomial
    mean: Polynomial
    step: Polynomial
    spread: Polynomial
    """The negative binomial's size, the binomial's trials or the Normal's deviation."""
    place: Location = field(compare=False)


def derive(facts: ProgramFacts, bounds: list[Bound]) -> Likelihood:
    """Derive the likelihood ratio from a program's distributions and the `bounds` on its
    unknowns."""
    null, inside, outside = _roles(facts)
    family = cast(Family, null.distribution.family)
    unknowns = _Unknowns(bounds)
    spread, fitted = _spread(null, inside, outside, unknowns)
    derive_means = _against_baseline if _mean(null).known else _against_outside
    mean, step, (low, high) = derive_means(null, inside, outside, unknowns)
    unknowns.check_all_used()
    test = Test(family, not _mean(null).known, low, high, fitted)
    return Likelihood(test, null.observed, mean, step, spread, null.place)


def _roles(facts: ProgramFacts) -> tuple[Law, Law, Law]:
    laws, any_law = facts.laws, next(iter(facts.laws.values()))
    if facts.hypotheses is None:
        raise ApdlError(
            any_law.place, "this belongs to no hypothesis", "write hypothesis = {null, alternative}"
        )
    if len(laws) < 4:
        cause = "under one of these hypotheses, some nodes have no distribution"
        raise ApdlError(facts.hypotheses, cause, "cover `v in S` and `v not in S`, or `v in V`")
    nulls = [h for h in (0, 1) if laws[h, True] == laws[h, False]]
    if len(nulls) != 1:
        cause = f"S makes a difference under {'neither' if nulls else 'each'} of these hypotheses"
        raise ApdlError(
            facts.hypotheses, cause, "the null treats all nodes alike, and the alternative does not"
        )
    roles = laws[nulls[0], True], laws[1 - nulls[0], True], laws[1 - nulls[0], False]
    for law in roles:
        if (law.observed, law.distribution.family) != (
            roles[0].observed,
            roles[0].distribution.family,
        ):
            cause = "a ratio of different families or observations cannot be solved"
            raise ApdlError(law.place, cause, f"keep to those of line {roles[0].place.line}")
        for atom in (atom for number in law.distribution.arguments for atom in number.atoms):
            if not Polynomial.of(atom).known and (not isinstance(atom, Parameter) or atom.whole):
                cause = "an unknown `int` or a measure of S in a distribution cannot be solved"
                raise ApdlError(law.place, cause, "use an unknown that is declared `real`")
    return roles


def _mean(law: Law) -> Polynomial:
    return law.distribution.arguments[law.distribution.family == "Binomial"]


def _unsolvable(law: Law, what: str) -> ApdlError:
    return ApdlError(law.place, f"this model cannot be solved: {what}", _FORMS)


def _affine(number: Polynomial, law: Law) -> tuple[Polynomial, Atom | None, Polynomial]:
    """Split a number that is linear in one unknown into its offset, the unknown and its factor."""
    parts = number.linear()
    if parts is None or len(parts.keys() - {None}) > 1:
        raise _unsolvable(law, "this must be linear in one unknown")
    offset = parts.pop(None, ZERO)
    return (offset, *next(iter(parts.items()), (None, ZERO)))


def _spread(null: Law, inside: Law, outside: Law, unknowns: "_Unknowns") -> tuple[Polynomial, bool]:
    """Check that a scan model's three distributions (the null, and the alternative inside and
    outside the cluster) differ only in their mean, and return their other parameter: the negative
    binomial's size, the binomial's trials or the Normal's standard deviation. Also return whether
    its scale must be estimated."""
    family = null.distribution.family
    if family == "Poisson":
        return ONE, False
    first, second, third = (
        law.distribution.arguments[family != "Binomial"] for law in (null, inside, outside)
    )
    if first == second == third and first.known:
        return first, False
    if family == "Normal" and second == third:
        (a, sigma, base), (b, other, same) = _affine(first, null), _affine(second, inside)
        shared = {sigma, other} & {a for law in (null, inside, outside) for a in _mean(law).atoms}
        if sigma and other and a == b == ZERO and base == same and not shared:
            unknowns.require_free(sigma, (0, math.inf))
            unknowns.require_free(other, (0, math.inf))
            return base, True
    raise ApdlError(
        inside.place,
        "this model cannot be solved: only the mean may differ between its distributions",
        "give all three the same known size, trials or deviation; a deviation may be one unknown",
    )


def _against_baseline(
    null: Law, inside: Law, outside: Law, unknowns: "_Unknowns"
) -> tuple[Polynomial, Polynomial, Range]:
    mean = _mean(null)
    if _mean(outside) != mean:
        raise _unsolvable(outside, "the null's mean is known, so it must hold outside S too")
    normal = null.distribution.family == "Normal"
    offset, unknown, factor = _affine(_mean(inside) - mean if normal else _mean(inside), inside)
    step = mean if not normal else factor if unknown else offset
    start, rate = offset.multiple_of(step), factor.multiple_of(step)
    if start is None or rate is None:
        raise _unsolvable(
            inside, "the mean in S must be a multiple of the null's, or a Normal's shifted"
        )
    low, high = (
        sorted(start + rate * end for end in unknowns.range(unknown)) if unknown else (start, start)
    )
    if not normal:
        low, high = (math.log(end) if end > 0 else -math.inf for end in (low, high))
    low, high = (0.0 if abs(end) < 1e-12 else end for end in (low, high))
    if high == -math.inf or low == high == 0 or (not normal and low > 100):
        raise ApdlError(
            inside.place, "the constraints leave this mean no room", "try constrain(q > 1)"
        )
    return mean, step, (low, high)


def _against_outside(
    null: Law, inside: Law, outside: Law, unknowns: "_Unknowns"
) -> tuple[Polynomial, Polynomial, Range]:
    normal = null.distribution.family == "Normal"
    offset, overall, base = _affine(_mean(null), null)
    same, level, step = _affine(_mean(outside), outside)
    if not (overall and level and same == offset and base == step and (normal or offset == ZERO)):
        raise _unsolvable(outside, "the null has an unknown level, so outside S must have its like")
    natural = (
        _ANY
        if normal
        else (0, 1 / (step.constant or 1) if null.distribution.family == "Binomial" else math.inf)
    )
    unknowns.require_free(overall, natural)
    unknowns.require_free(level, natural)
    others = [atom for atom in _mean(inside).atoms - {level} if isinstance(atom, Parameter)]
    own = others[0] if len(others) == 1 else None
    if own and _mean(inside) == offset + Polynomial.of(own) * step:
        unknowns.require_free(own, natural)
        span = unknowns.order(own, level)
    elif own and _mean(inside) == _mean(outside) + Polynomial.of(own) * step:
        span = unknowns.range(own)
    elif own and not normal and _mean(inside) == _mean(outside) * Polynomial.of(own):
        low, high = unknowns.range(own)
        span = low - 1 if low > 0 else -math.inf, high - 1
    else:
        raise _unsolvable(inside, "the mean in S must have a level of its own, of the same form")
    if span not in (_ANY, (0, math.inf), (-math.inf, 0)):
        raise _unsolvable(inside, "S can only be held above the rest, or below, or to either")
    return offset if normal else step, step, span


class _Unknowns:
    """The constraints that an APDL program puts on its unknown parameters, such as `q > 1`. Each
    must be used in deriving the likelihood ratio, or be of no consequence."""

    def __init__(self, bounds: list[Bound]) -> None:
        self._parts: dict[Bound, dict[Atom | None, float]] = {}
        for bound in bounds:
            parts = {key: n.constant for key, n in (bound.difference.linear() or {}).items()}
            if not parts or None in parts.values():
                cause = "this constraint on an unknown cannot be solved"
                raise ApdlError(
                    bound.place, cause, "compare it with a number, or with another unknown"
                )
            self._parts[bound] = cast(dict[Atom | None, float], parts)
        self._unused = [bound for bound in bounds if len(self._parts[bound].keys() - {None}) > 1]
        for bound in bounds:
            for atom in bound.difference.atoms:
                self.range(atom)

    def range(self, unknown: Atom) -> Range:
        """Return the closed interval that a model's constraints, such as `q > 1`, allow one of its
        unknown parameters."""
        low, high = _ANY
        for bound, parts in self._parts.items():
            if parts.keys() - {None} == {unknown}:
                below, above = _side(
                    bound.relation, parts[unknown], -parts.get(None, 0) / parts[unknown]
                )
                low, high = max(low, below), min(high, above)
                if low > high or (low == high and bound.relation in "<>"):
                    cause = "this contradicts an earlier constraint"
                    raise ApdlError(bound.place, cause, "remove one of them")
        return low, high

    def require_free(self, unknown: Atom, natural: Range) -> None:
        low, high = self.range(unknown)
        if low > natural[0] or high < natural[1]:
            bound = [b for b, parts in self._parts.items() if parts.keys() - {None} == {unknown}][
                -1
            ]
            cause = "this model cannot be solved: an unknown level or deviation must be free"
            raise ApdlError(bound.place, cause, "hold it only above 0, or compare q_in with q_out")

    def order(self, first: Atom, second: Atom) -> Range:
        """Return the interval in which the difference of two unknown parameters, `first` minus
        `second`, must lie by the model's constraints that compare the two."""
        low, high = _ANY
        for bound, parts in self._parts.items():
            if parts.keys() == {first, second} and parts[first] == -parts[second]:
                below, above = _side(bound.relation, parts[first], 0.0)
                low, high = max(low, below), min(high, above)
                self._unused.remove(bound)
        return low, high

    def check_all_used(self) -> None:
        for bound in self._unused:
            cause = "this model cannot be solved with this constraint"
            raise ApdlError(
                bound.place, cause, "two unknowns can only be compared, as in q_in > q_out"
            )


def _side(relation: str, factor: float, edge: float) -> Range:
    """Return the range of x for which factor × (x - edge) stands in `relation` to 0."""
    if relation in ("==", "!="):
        return (edge, edge) if relation == "==" else _ANY
    return (edge, math.inf) if (relation[0] == ">") == (factor > 0) else (-math.inf, edge)
