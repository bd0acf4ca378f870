"""What an expression can stand for, beside a number, a set, a truth value or text."""

from dataclasses import dataclass
from typing import Any, TypeVar

from graphvigil.scanstats.apdl.algebra import Field, Members, Number
from graphvigil.scanstats.apdl.syntax import ApdlError, Node, Place

_T = TypeVar("_T")


@dataclass(frozen=True)
class Column:
    """Called on a node it gives the node's value, and on a set their sum."""

    field: Field


@dataclass(frozen=True)
class Cursor:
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
    arguments: tuple[Number, ...]


@dataclass(frozen=True)
class Bound:
    """`difference` stands in `relation` to 0."""

    place: Place
    difference: Number
    relation: str


@dataclass(frozen=True)
class Everywhere:
    """Every node is one of `members`."""

    place: Place
    members: Members


@dataclass(frozen=True)
class Shape:
    place: Place
    name: str


Rule = Bound | Everywhere | Shape


@dataclass(frozen=True)
class Rules:
    """A condition that depends on the answer, and so can only be imposed."""

    parts: tuple[Rule, ...]


_KINDS: dict[type, str] = {
    Number: "a number",
    Members: "a set",
    str: "text",
    bool: "a condition",
    Field: "a condition",
    Rules: "a constraint",
    Column: "a column",
    Cursor: "a node",
    Hypothesis: "a hypothesis",
    Function: "a function",
    Edges: "the edges",
    Distribution: "a distribution",
}
_HINTS: dict[type, str] = {
    Column: "a column takes a node or a set, as in B(v) or B(S)",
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
    if (number := need(Number, value, at).constant) is None:
        raise ApdlError(at, "this must be a fixed number", "write one, such as 2")
    return number
