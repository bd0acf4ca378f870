"""Templates: the small connected shapes whose matches are scored."""

import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import lark
import networkx as nx
import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.attributes import LABEL, TEXT, Columns, raw_column, raw_value, text_code

MAX_NODES = 6
_SHAPES: dict[str, Callable[[int], Any]] = {
    "clique": nx.complete_graph,
    "path": nx.path_graph,
    "cycle": nx.cycle_graph,
    "star": lambda size: nx.star_graph(size - 1),
}
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_GRAMMAR = r"""
start: chain ("," chain)* (_WHERE condition (_AND condition)*)?
chain: node (LINK node)*
node: _body | "(" _body ")"
_body: _name (":" label)? ("{" property ("," property)* "}")?
label: _name
property: _name ":" _value
condition: _name "." _name COMPARISON _value
_name: NAME | QUOTED
_value: NUMBER | NAME | QUOTED
_WHERE.3: /where\b/i
_AND.3: /and\b/i
LINK: /!?--?/
COMPARISON: /[<>!]=|<>|[<>=]/
NUMBER.2: /[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?(?!\w)/
NAME: /\w+/
QUOTED: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""


class TemplateError(ValueError):
    """A template that cannot be read or matched."""


@dataclass(frozen=True, order=True)
class Predicate:
    """Compares a raw attribute value with a constant. A node without the value fails."""

    attribute: str
    comparison: str
    value: float

    def holds(self, columns: Columns, nodes: Array) -> Array:
        raw = raw_column(columns, self.attribute, nodes)
        comparable = ~np.isnan(raw) if self.comparison in ("=", "!=", "<>") else raw < TEXT
        return np.asarray(comparable & _COMPARISONS[self.comparison](raw, self.value))


Role = frozenset[Predicate]
"""What a graph node must satisfy to stand for one template node."""


@dataclass(frozen=True)
class Template:
    """Template nodes are numbered from 0, and pairs hold the lower number first."""

    roles: tuple[Role, ...]
    edges: frozenset[tuple[int, int]]
    forbidden: frozenset[tuple[int, int]]
    text: str = field(compare=False)
    """How messages name it."""

    @property
    def size(self) -> int:
        return len(self.roles)

    @property
    def attributes(self) -> set[str]:
        """The columns that its predicates read, which may include `LABEL`."""
        return {p.attribute for role in self.roles for p in role}

    @property
    def selective(self) -> bool:
        return any(self.roles)

    def playable(self, columns: Columns, nodes: Array) -> Array:
        """A byte for each of `nodes`, with bit i set if it can stand for template node i."""
        bits = np.zeros(len(nodes), np.uint8)
        for i, role in enumerate(self.roles):
            fits = np.ones(len(nodes), bool)
            for predicate in role:
                fits &= predicate.holds(columns, nodes)
            bits[fits] |= 1 << i
        return bits


def template_from(source: "str | nx.Graph[Any]") -> Template:
    """Read a named shape, the text form, or a NetworkX graph.

    A graph's nodes may have a `label` and `where`, a list of (attribute, comparison, value).
    An edge with `forbidden=True` must be absent.

    >>> template_from("(a:host)-b-c, a!-c where b.load > 0.5").forbidden
    frozenset({(0, 2)})
    """
    graph = _read(source.strip()) if isinstance(source, str) else source
    if not 2 <= len(graph) <= MAX_NODES:
        raise TemplateError(f"a template has 2 to {MAX_NODES} nodes, and this has {len(graph)}")
    number = {name: i for i, name in enumerate(graph)}
    edges: set[tuple[int, int]] = set()
    forbidden: set[tuple[int, int]] = set()
    for a, b, facts in graph.edges(data=True):
        if a == b:
            raise TemplateError(f"{a} is linked to itself")
        pair = min(number[a], number[b]), max(number[a], number[b])
        (forbidden if facts.get("forbidden") else edges).add(pair)
        if pair in edges and pair in forbidden:
            raise TemplateError(f"the edge {a}-{b} is both required and forbidden")
    required = nx.Graph(list(edges))
    if len(required) < len(graph) or not nx.is_connected(required):
        raise TemplateError("the required edges must connect all nodes of the template")
    roles = tuple(_role(**_known(facts)) for _, facts in graph.nodes(data=True))
    text = source if isinstance(source, str) else ", ".join(f"{a}-{b}" for a, b in sorted(edges))
    return Template(roles, frozenset(edges), frozenset(forbidden), text.strip())


def _known(facts: dict[str, Any]) -> dict[str, Any]:
    if unknown := set(facts) - {"label", "where"}:
        raise TemplateError(f"a template node takes `label` and `where`, not {unknown.pop()!r}")
    return facts


def _role(label: object = None, where: Iterable[tuple[str, str, Any]] = ()) -> Role:
    predicates = set()
    for attribute, comparison, value in where:
        if comparison not in _COMPARISONS:
            raise TemplateError(f"{comparison!r} is not one of {' '.join(_COMPARISONS)}")
        if comparison not in ("=", "!=", "<>") and not raw_value(value) < TEXT:
            raise TemplateError(f"{attribute} {comparison} needs a number, not {value!r}")
        predicates.add(Predicate(attribute, comparison, raw_value(value)))
    if label is not None:
        predicates.add(Predicate(LABEL, "=", text_code(str(label))))
    return frozenset(predicates)


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr")


def _read(text: str) -> "nx.Graph[Any]":
    if text.lower() == "triangle":
        return nx.Graph([(0, 1), (0, 2), (1, 2)])
    if named := re.fullmatch(r"(\w+)\s*(?::\s*(\w*))?", text.lower()):
        shape, size = named[1], named[2] or ""
        if shape not in _SHAPES:
            raise TemplateError(
                f"unknown template {text!r}: use triangle, clique:N, path:N, cycle:N, star:N, "
                "or edges as in a-b, b-c"
            )
        least = 3 if shape == "cycle" else 2
        if size not in map(str, range(least, MAX_NODES + 1)):
            raise TemplateError(f"{shape}:N needs an N from {least} to {MAX_NODES}")
        return nx.Graph(_SHAPES[shape](int(size)))
    try:
        tree: Any = _parser().parse(text)
    except lark.UnexpectedInput as error:
        ended = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
        place = "its end" if ended else f"column {error.column}"
        raise TemplateError(
            f"cannot read the template {text!r} at {place}; "
            "write it like (a:host)-b-c, a!-c where b.load > 0.5"
        ) from None
    graph: nx.MultiGraph[str] = nx.MultiGraph()
    for part in tree.children:
        (_add_chain if part.data == "chain" else _add_condition)(graph, part.children)
    return graph


def _text(token: lark.Token) -> str:
    return str(token[1:-1] if token.type == "QUOTED" else token)


def _value(token: lark.Token) -> str | float:
    return {"true": 1.0, "false": 0.0}.get(token.lower(), _text(token))


def _add_chain(graph: "nx.Graph[str]", parts: list[Any]) -> None:
    names = []
    for token, *details in (node.children for node in parts[::2]):
        names.append(name := _text(token))
        graph.add_node(name)
        facts = graph.nodes[name]
        for detail in details:
            key = _text(detail.children[0])
            if detail.data == "property":
                facts.setdefault("where", []).append((key, "=", _value(detail.children[1])))
            elif facts.setdefault("label", key) != key:
                raise TemplateError(f"{name} has two labels, {facts['label']} and {key}")
    for a, link, b in zip(names, parts[1::2], names[1:], strict=False):
        graph.add_edge(a, b, forbidden=link.startswith("!"))


def _add_condition(graph: "nx.Graph[str]", parts: list[Any]) -> None:
    name, attribute, comparison, value = parts
    if _text(name) not in graph:
        raise TemplateError(f"the condition names {name}, which is not a node of the template")
    where = graph.nodes[_text(name)].setdefault("where", [])
    where.append((_text(attribute), str(comparison), _value(value)))
