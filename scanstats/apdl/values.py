"""What an expression can stand for, beside a number, a set, a truth value or text."""

from dataclasses import dataclass
from typing import Any, TypeVar

from graphvigil.scanstats.apdl.algebra import Field, Members, Polynomial
from graphvigil.scanstats.apdl.syntax import ApdlError, Location, Node

_T = TypeVar("_T")


@dataclass(frozen=True)
class NodeColumn:
    """Called on a node it gives the node's value, and on a set their sum."""

    field: Field


@dataclass(frozen=True)
class LoopNode:
    """The node of a `for`: any node that is in S, or any that is not."""

    inside: bool


@dataclass(frozen=True)
class Hypothesis:
    number: int


@dataclass(frozen=True)
class Function:
    name: str


@dataclass(frozen=True)
class Edges:
    pass


@dataclass(frozen=True)
class Distribution:
    family: str
    arguments: tuple[Polynomial, ...]


@dataclass(frozen=True)
class Bound:
    """`difference` stands in `relation` to 0."""

    place: Location
    difference: Polynomial
    relation: str


@dataclass(frozen=True)
class Everywhere:
    """Every node is one of `members`."""

    place: Location
    members: Members


@dataclass(frozen=True)
class ShapeRule:
    place: Location
    name: str


Rule = Bound | Everywhere | ShapeRule


@dataclass(frozen=True)
class Rules:
    """A condition that depends on the answer, and so can only be imposed."""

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
    Edges: "the edges",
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
