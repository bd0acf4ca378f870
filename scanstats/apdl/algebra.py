"""The symbolic numbers, conditions and sets that an APDL program computes with before there is any
data.

Every number is a polynomial in normal form, so two spellings of the same quantity are equal.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from graphvigil.scanstats.apdl.syntax import Location

_MAX_WEIGHT = 300


class TooComplexError(ArithmeticError):
    """A symbolic expression has grown past the limit on its size."""


@dataclass(frozen=True)
class Field:
    """A symbol for a number or truth value that the data will give, for each node or for all.
    `fields.Evaluator` carries out its `operation`."""

    operation: str
    arguments: tuple[Any, ...] = ()
    weight: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        weight = 1 + sum(getattr(argument, "weight", 0) for argument in self.arguments)
        object.__setattr__(self, "weight", _checked(weight))


@dataclass(frozen=True)
class Parameter:
    """A symbol for a number that a program declares without a value, and the scan estimates."""

    place: Location
    name: str
    whole: bool
    weight = 1


@dataclass(frozen=True)
class SetMeasure:
    """A symbol for a function of the sought set S. The kind `total` sums its argument over S."""

    kind: str
    argument: Any = None

    @property
    def weight(self) -> int:
        return 1 + int(getattr(self.argument, "weight", 0))


Atom = Field | Parameter | SetMeasure
Monomial = frozenset[tuple[Atom, int]]
Truth = Field | bool
NO_ATOMS: Monomial = frozenset()


def _checked(weight: int) -> int:
    if weight > _MAX_WEIGHT:
        raise TooComplexError
    return weight


class Polynomial:
    """A symbolic number: a sum of products of powers of fields, parameters and measures of S."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]]) -> None:
        summed: dict[Monomial, float] = {}
        for monomial, factor in terms:
            summed[monomial] = summed.get(monomial, 0.0) + factor
        if not all(abs(factor) < 1e100 for factor in summed.values()):
            raise OverflowError
        self.terms: Mapping[Monomial, float] = {m: f for m, f in summed.items() if f}
        self.weight = _checked(sum(a.weight * abs(p) for m in self.terms for a, p in m))

    @classmethod
    def of(cls, value: float | Atom) -> "Polynomial":
        if isinstance(value, Atom):
            return cls([(frozenset([(value, 1)]), 1.0)])
        return cls([(NO_ATOMS, float(value))])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._rounded == other._rounded

    def __hash__(self) -> int:
        return hash(self._rounded)

    def __repr__(self) -> str:
        return repr(sorted((sorted(map(repr, m)), factor) for m, factor in self.terms.items()))

    @property
    def _rounded(self) -> frozenset[tuple[Monomial, str]]:
        return frozenset((monomial, f"{factor:.12g}") for monomial, factor in self.terms.items())

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * Polynomial.of(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        pairs = ((a, b) for a in self.terms.items() for b in other.terms.items())
        return Polynomial((_product(m, n), f * g) for (m, f), (n, g) in pairs)

    @property
    def atoms(self) -> set[Atom]:
        return {atom for monomial in self.terms for atom, _ in monomial}

    @property
    def known(self) -> bool:
        """Whether the data alone gives the polynomial's value: it has no unknown parameter, and no
        function of the sought set S."""
        return all(isinstance(atom, Field) for atom in self.atoms)

    @property
    def constant(self) -> float | None:
        return None if self.atoms else self.terms.get(NO_ATOMS, 0.0)

    def linear(self) -> "dict[Atom | None, Polynomial] | None":
        """Split the polynomial into the factor of each unknown, with the rest under the key None.
        Returns None if it is not linear in its unknowns."""
        parts: dict[Atom | None, Polynomial] = {}
        for monomial, factor in self.terms.items():
            unknown = [pair for pair in monomial if not isinstance(pair[0], Field)]
            if len(unknown) > 1 or any(power != 1 for _, power in unknown):
                return None
            key = unknown[0][0] if unknown else None
            parts[key] = parts.get(key, ZERO) + Polynomial([(monomial.difference(unknown), factor)])
        return parts

    def multiple_of(self, other: "Polynomial") -> float | None:
        """Return the constant k for which this polynomial is k times `other`, or None."""
        for monomial, factor in other.terms.items():
            times = self.terms.get(monomial, 0.0) / factor
            return times if other * Polynomial.of(times) == self else None
        return None


ZERO, ONE = Polynomial.of(0), Polynomial.of(1)


def _product(first: Monomial, second: Monomial) -> Monomial:
    powers = dict(first)
    for atom, power in second:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset((atom, power) for atom, power in powers.items() if power)


def inverse(number: Polynomial) -> Polynomial | None:
    """Return 1 over a polynomial, or None if that is a sum with an unknown in it."""
    if not number.terms:
        raise ZeroDivisionError
    if len(number.terms) > 1:
        return inverse(Polynomial.of(Field("same", (number,)))) if number.known else None
    return Polynomial((frozenset((a, -p) for a, p in m), 1 / f) for m, f in number.terms.items())


def negated(truth: Truth) -> Truth:
    return not truth if isinstance(truth, bool) else Field("not", (truth,))


def both(first: Truth, second: Truth) -> Truth:
    if isinstance(first, bool):
        return first and second
    return (second and first) if isinstance(second, bool) else Field("and", (first, second))


def either(first: Truth, second: Truth) -> Truth:
    return negated(both(negated(first), negated(second)))


@dataclass(frozen=True)
class Members:
    """A symbolic set of nodes, as two conditions for membership: one for nodes in the sought set S,
    and one for nodes outside S."""

    inside: Truth
    outside: Truth

    def __and__(self, other: "Members") -> "Members":
        return Members(both(self.inside, other.inside), both(self.outside, other.outside))

    def __invert__(self) -> "Members":
        return Members(negated(self.inside), negated(self.outside))

    def __or__(self, other: "Members") -> "Members":
        return Members(either(self.inside, other.inside), either(self.outside, other.outside))

    def total(self, each: Polynomial) -> Polynomial:
        """Return the symbolic sum of `each` over the members of the set."""
        inside, outside = Polynomial.of(self.inside) * each, Polynomial.of(self.outside) * each
        fixed = Polynomial.of(Field("total", (outside,))) if outside.terms else ZERO
        return (
            fixed
            if inside == outside
            else fixed + Polynomial.of(SetMeasure("total", inside - outside))
        )


S = Members(True, False)
EVERY_NODE = Members(True, True)


def leaves(symbol: object) -> Iterator[Field]:
    """Yield every `Field` within a symbolic expression."""
    if isinstance(symbol, Field):
        yield symbol
    parts = getattr(symbol, "atoms", None) or getattr(symbol, "arguments", None)
    for part in parts or ([symbol.argument] if isinstance(symbol, SetMeasure) else []):
        yield from leaves(part)
