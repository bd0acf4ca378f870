"""Templates: the small connected shapes whose matches are scored, or alerted on."""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any

import lark
import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.patterns.condition_reader import ConditionReader
from graphvigil.scoring.patterns.conditions import (
    COMPARISONS,
    ID,
    TYPE,
    Expression,
    Part,
    Reader,
    demanded,
    has_label,
    holds,
    moved,
    passes,
    reads,
)
from graphvigil.scoring.patterns.syntax import (
    KEYWORDS,
    TemplateError,
    TemplateText,
    quoted,
    unquoted,
)

if TYPE_CHECKING:
    import networkx as nx

__all__ = ["NODE", "Link", "Role", "Template", "TemplateError", "template_from"]

MAX_NODES = 6
MAX_HOPS = 8
MAX_EDGES = 16
"""The most edges in a template, with each path at its longest. The most nodes is one more."""
MAX_LENGTHS = 64
"""The most combinations of lengths that a template's paths may have."""
MAX_READS = 100_000
"""The most fields that the conditions between parts may read, over all lengths of paths."""
NODE, EDGE = Part(False, 0), Part(True, 0)
"""The placeholders by which a condition on a single node, or a single edge, refers to it."""
OUTER = 100
"""In a template that a rule wants absent, a part of the rule itself has its number plus this."""
_SHAPES: dict[str, Callable[[str], Iterable[Iterable[str]]]] = {
    "clique": lambda names: combinations(names, 2),
    "path": pairwise,
    "cycle": lambda names: pairwise(names + names[0]),
    "star": lambda names: ((names[0], leaf) for leaf in names[1:]),
}

Role = frozenset[Expression]
"""What a graph node must satisfy to stand for one template node."""


@dataclass(frozen=True)
class Link:
    """An edge of a template, or a path of like edges, between two template nodes as written."""

    left: int
    right: int
    direction: int = 0
    """The edge's direction: 1 from left to right, -1 from right to left, or 0 for either way."""
    conditions: frozenset[Expression] = frozenset()
    hops: range = range(1, 2)
    forbidden: bool = False

    @property
    def pair(self) -> tuple[int, int]:
        """The numbers of the link's two template nodes, the lower first."""
        return min(self.left, self.right), max(self.left, self.right)

    @property
    def bare(self) -> bool:
        """Whether this template edge has no direction and no conditions on type or attributes, so
        that any graph edge matches it."""
        return not (self.direction or self.conditions)

    def covers(self, other: "Link") -> bool:
        """Whether any edge that fits `other` plainly fits this link too."""
        way = other.direction if other.left == self.left else -other.direction
        alike = self.pair == other.pair and other.hops == range(1, 2)
        return alike and self.direction in (0, way) and self.conditions <= other.conditions


@dataclass(frozen=True)
class Template:
    """A pattern of nodes and links, each numbered from 0 in the order written."""

    roles: tuple[Role, ...]
    links: tuple[Link, ...]
    across: frozenset[Expression]
    """The conditions that read more than one node or edge, as any with `prev` does."""
    parts: dict[str, Part] = field(compare=False)
    """The template's named nodes and links, by name."""
    text: str = field(compare=False)
    outer: frozenset[Expression] = frozenset()
    """The conditions that read a part of another template; see `OUTER`."""

    @property
    def size(self) -> int:
        """The number of the template's nodes, without those inside paths."""
        return len(self.roles)

    @property
    def longest(self) -> int:
        """The most edges in a match."""
        return sum(link.hops[-1] for link in self.links if not link.forbidden)

    @cached_property
    def edges(self) -> frozenset[tuple[int, int]]:
        """The pairs of nodes that must be linked."""
        return frozenset(link.pair for link in self.links if not link.forbidden)

    @cached_property
    def forbidden(self) -> frozenset[tuple[int, int]]:
        """The pairs of nodes between which some edge must be absent."""
        return frozenset(link.pair for link in self.links if link.forbidden)

    @cached_property
    def plain(self) -> bool:
        """Whether the template can be matched on the simple undirected graph. It then has no
        direction, path, parallel links, or condition other than on a single node."""
        bare = all(k.bare and k.hops == range(1, 2) and k.left != k.right for k in self.links)
        return bare and not self.across and len(self.links) == len(self.edges | self.forbidden)

    @property
    def conditions(self) -> list[Expression]:
        """All the template's conditions: on its nodes, on its links, and across them."""
        groups = (*self.roles, *(link.conditions for link in self.links), self.across)
        return [condition for group in groups for condition in group]

    @cached_property
    def attributes(self) -> set[str]:
        """The names of the node attributes that the template reads, which may include `LABEL`."""
        found = {r.feature.attribute for r in reads(*self.conditions) if not r.part.is_edge}
        return found - {ID}

    @cached_property
    def types(self) -> frozenset[str] | None:
        """The types of edge that the template can match, or None if it can match any."""
        wanted = [demanded(link.conditions, TYPE) for link in self.links]
        return frozenset().union(*(each[0] for each in wanted)) if all(wanted) else None

    @property
    def selective(self) -> bool:
        """Whether any node of the template has a label or a condition."""
        return any(self.roles)

    def playable(self, read: Reader, count: int) -> Array:
        """Return a byte for each of `count` nodes, with bit i set if it can stand for template node
        i."""
        bits = np.zeros(count, np.uint8)
        for i, role in enumerate(self.roles):
            bits[holds(role, read, count)] |= 1 << i
        return bits


def template_from(source: "str | nx.Graph[Any]", outer: Template | None = None) -> Template:
    """Read a template from a named shape such as `triangle`, from text, or from a NetworkX graph.

    A graph's nodes may have a `label` and `where`, a list of (attribute, comparison, value). Its
    edges may have a `type` or `label`, `where`, a `name`, and values that they must equal. An edge
    with `forbidden=True` must be absent. Conditions may also read the parts of an `outer` template.

    >>> template_from("(a:host)-b-c, a!-c where b.load > 0.5").forbidden
    frozenset({(0, 2)})
    """
    text = source.strip() if isinstance(source, str) else _written(source)
    return replace(
        _Builder(TemplateText(_spelt_out(text), "template"), outer).template(), text=text
    )


def _spelt_out(text: str) -> str:
    """Expand a named shape such as `cycle:4` into its edges. Return any other text as it is."""
    named = re.fullmatch(r"(\w++)\s*+(?::\s*+(\w*+))?", text.lower())
    if not named:
        return text
    shape, size = ("cycle", "3") if named[0] == "triangle" else (named[1], named[2] or "")
    least, source = 3 if shape == "cycle" else 2, TemplateText(text, "template")
    if shape not in _SHAPES:
        raise TemplateError(
            f"unknown template {text[:200]!r} at column 1: use triangle, clique:N, path:N, "
            "cycle:N, star:N, or edges as in a-b, b-c"
        )
    if size not in map(str, range(least, MAX_NODES + 1)):
        raise source.error(len(shape), f"{shape}:N needs an N from {least} to {MAX_NODES}")
    return ", ".join(map("-".join, _SHAPES[shape]("abcdef"[: int(size)])))


class _Builder:
    """Gathers a template from its parse tree."""

    def __init__(self, source: TemplateText, outer: Template | None) -> None:
        self._source = source
        self._parts: dict[str, Part] = {}
        given = outer.parts.items() if outer else ()
        self._outer = {name: Part(part.is_edge, OUTER + part.number) for name, part in given}
        self._reader = ConditionReader(source, ChainMap(self._parts, self._outer))
        self._roles: list[set[Expression]] = []
        self._links: list[Link] = []
        self._trees: dict[Part, Any] = {}
        self._bare: set[tuple[tuple[int, int], bool]] = set()

    def template(self) -> Template:
        *chains, where = self._source.tree().children
        for chain in chains:
            left = self._node(chain.children[0])
            for link, node in zip(chain.children[1::2], chain.children[2::2], strict=True):
                right = self._node(node)
                self._link(link, left, right)
                left = right
        across, outer = set(), set()
        for condition in self._reader.conditions(where) if where else ():
            parts = {read.part for read in reads(condition)}
            if any(read.previous for read in reads(condition)):
                across.add(self._along_a_path(condition, where))
            elif any(part.number >= OUTER for part in parts):
                outer.add(condition)
            elif len(parts) == 1:
                self._require(parts.pop(), condition)
            elif any(part.is_edge and self._links[part.number].forbidden for part in parts):
                raise self._source.error(
                    where, "an absent edge cannot be compared with other parts"
                )
            else:
                across.add(condition)
        self._check_shape()
        self._check_size(across, where)
        roles = tuple(map(frozenset, self._roles))
        return Template(
            roles, tuple(self._links), frozenset(across), self._parts, "", frozenset(outer)
        )

    def _along_a_path(self, condition: Expression, where: Any) -> Expression:
        """Check and return a condition that uses `prev()`, the previous edge along a path. Raises
        `TemplateError` if `prev()` is applied to anything but a path of several edges, or if the
        condition reads something that the rule requires to be absent."""
        for read in reads(condition):
            own = read.part in self._trees
            link = self._links[read.part.number] if own and read.part.is_edge else None
            if read.previous and not (link and link.hops[-1] > 1):
                raise self._source.error(where, "prev() reads a path, as p is in (a)-[p*2..4]->(b)")
            if not own or (link and link.forbidden):
                raise self._source.error(where, "prev() cannot compare with what must be absent")
        return condition

    def _node(self, tree: Any) -> int:
        name = _name_in(tree)
        part = self._parts.get(name, Part(False, len(self._roles))) if name else None
        part = part or Part(False, len(self._roles))
        if part.is_edge:
            raise self._source.error(tree, f"{name} names both a node and an edge")
        if part.number == len(self._roles):
            if part.number == MAX_NODES:
                raise self._source.error(tree, f"a template has 2 to {MAX_NODES} nodes")
            self._roles.append(set())
            self._trees[part] = tree
        self._describe(part, tree)
        return part.number

    def _link(self, tree: Any, left: int, right: int) -> None:
        marks = {t.type: t for t in tree.children if isinstance(t, lark.Token)}
        drawn = "".join(t for t in tree.children if isinstance(t, lark.Token) and t.type == "LINK")
        if not re.fullmatch(r"!?(-+>?|<-+)", drawn):
            raise self._source.error(tree, "an edge points one way, as in -->, <-- or -[:PAYS]->")
        direction, hops = (">" in drawn) - ("<" in drawn), self._hops(marks.get("HOPS"))
        link = Link(left, right, direction, hops=hops, forbidden="!" in drawn)
        if left == right and hops.start < 2 and len(tree.children) == 1 and not direction:
            raise self._source.error(
                tree, "a node is linked to itself; if that is meant, write (a)-->(a)"
            )
        if link.forbidden and hops != range(1, 2):
            raise self._source.error(tree, "only a single edge can be required to be absent")
        if len(tree.children) == 1 and not direction:
            if (link.pair, link.forbidden) in self._bare:
                return  # a-b, b-a says twice that the two are linked
            self._bare.add((link.pair, link.forbidden))
        if (name := _name_in(tree)) in self._parts:
            raise self._source.error(tree, f"the name {name} is used twice")
        part = Part(True, len(self._links))
        self._links.append(link)
        self._trees[part] = tree
        if sum(each.hops[-1] for each in self._links) > MAX_EDGES:
            raise self._source.error(tree, f"a template has {MAX_EDGES} edges at most")
        if math.prod(len(each.hops) for each in self._links) > MAX_LENGTHS:
            raise self._source.error(tree, f"the paths have over {MAX_LENGTHS} lengths together")
        self._describe(part, tree)

    def _hops(self, token: lark.Token | None) -> range:
        if token is None:
            return range(1, 2)
        low, dots, high = re.sub(r"[*\s]", "", token).partition("..")
        least, most = int(low[:9] or 1), int((high if dots else low)[:9] or 0)
        if not 1 <= least <= most <= MAX_HOPS:
            raise self._source.error(token, f"a path has 1 to {MAX_HOPS} edges, as in *3..5")
        return range(least, most + 1)

    def _describe(self, part: Part, tree: Any) -> None:
        """Record the name written on a template's node or edge, and turn its labels or types and
        its properties into conditions."""
        if name := _name_in(tree):
            if name in self._outer and (part.is_edge or self._outer[name].is_edge):
                raise self._source.error(tree, f"the rule itself has used the name {name}")
            self._parts[name] = part
        for labels in tree.find_data("labels"):
            names = [unquoted(label.children[0]) for label in labels.children]
            self._require(
                part, passes(part, TYPE, "in", names) if part.is_edge else has_label(part, names)
            )
        for given in tree.find_data("property"):
            key, value = given.children
            if not (attribute := unquoted(key.children[0])):
                raise self._source.error(key, "a property needs a name")
            self._require(part, self._reader.among(part, attribute, [value]))

    def _require(self, part: Part, condition: Expression) -> None:
        if part.is_edge:
            link = self._links[part.number]
            conditions = link.conditions | {moved(condition, lambda _: EDGE)}
            self._links[part.number] = replace(link, conditions=conditions)
        else:
            self._roles[part.number].add(moved(condition, lambda _: NODE))

    def _check_size(self, across: Iterable[Expression], where: Any) -> None:
        longest = {Part(True, n): link.hops[-1] for n, link in enumerate(self._links)}
        size = sum(
            len(read) * math.prod(longest.get(part, 1) for part in {each.part for each in read})
            for read in map(reads, across)
        )
        if size * math.prod(len(link.hops) for link in self._links) > MAX_READS:
            raise self._source.error(where, "it is too long to test on every edge of the paths")

    def _check_shape(self) -> None:
        required = [link for link in self._links if not link.forbidden]
        for number, link in enumerate(self._links):
            if link.forbidden and any(map(link.covers, required)):
                raise self._source.error(
                    self._trees[Part(True, number)], "this edge is both required and forbidden"
                )
        if len(self._roles) == 1 and not required:
            raise self._source.error(0, f"a template has 2 to {MAX_NODES} nodes, and this has 1")
        joined = {0}
        for _ in self._roles:
            joined.update(*(link.pair for link in required if joined.intersection(link.pair)))
        if apart := set(range(len(self._roles))) - joined:
            raise self._source.error(
                self._trees[Part(False, min(apart))],
                "the required edges must connect all nodes of the template",
            )


def _name_in(tree: Any) -> str | None:
    names = (child for child in tree.children if getattr(child, "data", None) == "name")
    return next((unquoted(name.children[0]) for name in names), None)


def _written(graph: "nx.Graph[Any]") -> str:
    """Write a template that was given as a NetworkX graph in the text form."""
    if len(set(map(str, graph))) < len(graph) or not 2 <= len(graph) <= MAX_NODES:
        raise TemplateError(f"a template has 2 to {MAX_NODES} nodes, each with a name of its own")
    parts, conditions = [], list[str]()
    for node, facts in graph.nodes(data=True):
        if unknown := set(facts) - {"label", "where"}:
            raise TemplateError(f"a template node takes `label` and `where`, not {unknown.pop()!r}")
        if facts or not graph.degree[node]:
            parts.append(f"({_word(node)}{_labelled(facts.get('label'), ':')})")
        conditions += _compared(_word(node), facts.get("where", ()))
    for number, (a, b, facts) in enumerate(graph.edges(data=True)):
        own = ("forbidden", "type", "label", "name", "where")
        tests = [*facts.get("where", ()), *((k, "=", v) for k, v in facts.items() if k not in own)]
        name = _word(facts.get("name", f"edge {number}")) if tests or "name" in facts else ""
        inside = name + _labelled(facts.get("type", facts.get("label")), "|")
        body = f"-[{inside}]-" if inside or graph.is_multigraph() else "--"
        drawn = "!" * bool(facts.get("forbidden")) + body + ">" * graph.is_directed()
        parts.append(f"({_word(a)}){drawn}({_word(b)})")
        conditions += _compared(name, tests)
    return ", ".join(parts) + (" where " + " and ".join(conditions) if conditions else "")


def _labelled(labels: Any, joint: str) -> str:
    listed = labels if isinstance(labels, list | tuple | set) else [labels] * (labels is not None)
    return ":" + joint.join(sorted(map(_word, listed))) if listed else ""


def _compared(name: str, tests: Iterable[tuple[str, str, Any]]) -> list[str]:
    found = []
    for attribute, comparison, value in tests:
        if comparison not in (known := (*COMPARISONS, "!=", "<>")):
            raise TemplateError(f"{comparison!r} is not one of {' '.join(known)}")
        constant = quoted(value) if isinstance(value, str) else value
        found.append(f"{name}.{_word(attribute)} {comparison} {constant}")
    return found


def _word(name: object) -> str:
    plain = str(name).isidentifier() and str(name).isascii() and str(name).lower() not in KEYWORDS
    return str(name) if plain else quoted(str(name))
