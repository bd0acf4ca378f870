"""The kinds of value that an APDL expression can have, beside numbers, sets, truths and text."""

from dataclasses import dataclass
from typing import Any, TypeVar

from graphvigil.scanstats.apdl.algebra import Field, Members, Polynomial
from graphvigil.scanstats.apdl.syntax import ApdlError, Location, Node

_T = TypeVar("_T")


@dataclass(frozen=True)
class NodeColumn:
    """A column of data in APDL. Called on a node it gives its value, and on a set their sum."""

    field: Field


@dataclass(frozen=True)
class LoopNode:
    """The variable of a `for` loop in APDL, the language of scan models. It stands for any node
    inside the cluster being sought, S, or for any node outside it."""

    inside: bool


@dataclass(frozen=True)
class Hypothesis:
    """One of the two hypotheses, null and alternative, that a scan's APDL program compares. They
    are numbered 0 and 1 in the order written."""

    number: int


@dataclass(frozen=True)
class Function:
    """A built-in function of APDL that has not been called yet."""

    name: str


@dataclass(frozen=True)
class LoadedEdges:
    """The `E` that `LoadGraphData` gives, which a program can name but not compute with."""


@dataclass(frozen=True)
class Distribution:
    """A family of distributions with its arguments, such as `Poisson(q * B(v))`."""

    family: str
    arguments: tuple[Polynomial, ...]


@dataclass(frozen=True)
class Bound:
    """A constraint that compares a symbolic number, `difference`, with 0 by `relation`."""

    place: Location
    difference: Polynomial
    relation: str


@dataclass(frozen=True)
class Everywhere:
    """A constraint on the cluster being sought, which says that every node must meet the condition
    `members`. That condition differs for nodes inside and outside the cluster, so it can require or
    ban nodes."""

    place: Location
    members: Members


@dataclass(frozen=True)
class ShapeRule:
    """A constraint that S is connected, a circle or a rectangle."""

    place: Location
    name: str


Rule = Bound | Everywhere | ShapeRule


@dataclass(frozen=True)
class Rules:
    """The constraints that an APDL condition evaluates to when it depends on the sought set S or on
    an unknown. An `if` cannot test them."""

    parts: tuple[Rule, ...]


_KINDS: dict[type, str] = {
    Polynomial: "a number",
    Members: "a set",
    str: "text",
    bool: "a condition",
    Field: "a condition",
    Rules: "a constraint",
    NodeColumn: "a column",
    LoopNode: "a node",
    Hypothesis: "a hypothesis",
    Function: "a function",
    LoadedEdges: "the edges",
    Distribution: "a distribution",
}
_HINTS: dict[type, str] = {
    NodeColumn: "a column takes a node or a set, as in B(v) or B(S)",
    Members: "for the size of a set, write |S|",
    Function: "give it its arguments in brackets",
    Rules: "what depends on S or on an unknown can only go in `constrain`",
}


def kind_of(value: object) -> str:
    return _KINDS[type(value)]


def need(kind: type[_T], value: Any, at: Node) -> _T:
    if not isinstance(value, kind):
        hint = _HINTS.get(type(value), f"put {_KINDS[kind]} here")
        raise ApdlError(at, f"this is {kind_of(value)}, where {_KINDS[kind]} is needed", hint)
    return value


def constant(value: object, at: Node) -> float:
    if (number := need(Polynomial, value, at).constant) is None:
        raise ApdlError(at, "this must be a fixed number", "write one, such as 2")
    return number
