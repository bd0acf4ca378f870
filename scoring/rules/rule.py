"""A rule: a template, and how its matches are held to time and gathered into groups."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from graphvigil.scoring.patterns.condition_reader import ConditionReader
from graphvigil.scoring.patterns.conditions import (
    ID,
    ITSELF,
    TIME,
    Aggregate,
    Expression,
    Feature,
    Operation,
    Part,
    Read,
    leaves,
    reads,
)
from graphvigil.scoring.patterns.syntax import TemplateError, TemplateText, nearest
from graphvigil.scoring.patterns.templates import OUTER, Role, Template, template_from
from graphvigil.scoring.rules.grouping.settling import guarded

_MAX_TERMS = 16


@dataclass(frozen=True)
class Absence:
    """A template that must have no match for some time after a rule's match, or before it."""

    rule: "Rule"
    within: float
    follows: bool
    conditions: tuple[Expression, ...]
    """Those between the two matches, among them that a role of both is one node."""

    @staticmethod
    def of_rule(read: Read) -> Read | None:
        """Translate `read`, a reference to a node's or edge's value in a `not_followed_by` or
        `not_preceded_by` condition, into the main rule's numbering of nodes and edges. Return None
        if it refers to the template that must be absent, and not to the main rule's."""
        is_edge, number = read.part
        return replace(read, part=Part(is_edge, number - OUTER)) if number >= OUTER else None

    @cached_property
    def equal(self) -> list[tuple[Read, Read]]:
        """The pairs of values that the conditions require to be equal, one from the rule's own
        match and one from the template that must be absent."""
        pairs = (pair[::way] for pair in equalities(self.conditions) for way in (1, -1))
        return [(own, b) for a, b in pairs if (own := self.of_rule(a)) and not self.of_rule(b)]


@dataclass(frozen=True)
class Rule:
    """A template with its window, groups and absences. Without `within`, a match is a set of nodes
    that lasts as long as its edges do."""

    template: Template
    within: float | None = None
    in_order: bool = False
    group_by: tuple[int, ...] = ()
    """Template nodes."""
    having: tuple[Expression, ...] = ()
    ignored: Expression | None = None
    """The condition on a node that keeps it out of every match."""
    group_values: tuple[Read, ...] = ()
    """The attributes in `group_by`."""
    absences: tuple[Absence, ...] = ()

    @property
    def grouped(self) -> bool:
        """Whether the rule has a `group_by`."""
        return bool(self.group_by or self.group_values)

    @cached_property
    def kept_values(self) -> list[Read]:
        """The attribute values that are stored with each match: those in `group_by`, and those that
        `not_followed_by` or `not_preceded_by` compares."""
        leaves = (read for absence in self.absences for read in reads(*absence.conditions))
        compared = sorted({own for read in leaves if (own := Absence.of_rule(read))}, key=_order)
        return [*self.group_values, *(read for read in compared if read not in self.group_values)]

    @cached_property
    def totals(self) -> list[Read]:
        """The numbers on edges that an incident adds up: those that the rule bounds or sums."""
        links = [(n, link) for n, link in enumerate(self.template.links) if not link.forbidden]
        found = {Read(Part(True, n), r.feature) for n, k in links for r in reads(*k.conditions)}
        found |= {term.read for term in self.terms if term.function == "sum" and term.read}
        numbers = (
            r
            for r in found
            if r.part.is_edge and r.feature == Feature(r.feature.attribute, "number")
        )
        wanted = (read for read in numbers if read.feature.attribute != TIME)
        return sorted(wanted, key=_order)[:_MAX_TERMS] if self.within is not None else []

    @cached_property
    def settles(self) -> bool:
        """Whether the rule's `having` condition on a group of matches can turn from true to false
        as more matches arrive, as an upper limit on their count can."""
        return tuple(map(guarded, self.having)) != self.having

    @property
    def wait(self) -> float:
        """How long after a match its `not_followed_by` is decided."""
        return max((absence.within for absence in self.absences if absence.follows), default=0.0)

    @property
    def waits(self) -> bool:
        """Whether the rule alerts on what has not happened, and so must not run ahead of its
        input."""
        return self.settles or bool(self.absences)

    @property
    def has_deadlines(self) -> bool:
        """Whether the mere passing of time can make the rule alert."""
        return self.settles or self.wait > 0

    @property
    def lasting(self) -> float:
        """How long an incident stays open, in seconds. Meanwhile, a late event that meets
        `not_followed_by` can still withdraw its matches."""
        return max(self.within or 0.0, self.wait)

    @cached_property
    def roles(self) -> list[Role]:
        """The set of conditions that a graph node must meet to match each template node, followed
        by one set for the inner nodes of a path. Each set also excludes the nodes that the `ignore`
        setting names."""
        seen = frozenset([Operation("not", (self.ignored,))] if self.ignored else [])
        return [role | seen for role in (*self.template.roles, frozenset())]

    @cached_property
    def terms(self) -> list[Aggregate]:
        """The distinct aggregates in `having`."""
        return list(dict.fromkeys(a for a in leaves(*self.having) if isinstance(a, Aggregate)))

    @cached_property
    def node_features(self) -> list[Feature]:
        """The values that the matcher must keep of each node."""
        conditions = (condition for role in self.roles for condition in role)
        return _features(False, *conditions, *self.template.across, *self.having, *self.kept_values)

    @property
    def reads_nodes(self) -> bool:
        """Whether the rule reads a label or an attribute of a node, which events can change."""
        return any(feature.attribute != ID for feature in self.node_features)

    @cached_property
    def edge_features(self) -> list[Feature]:
        """The values that the matcher must keep of each edge, beside which links it fits."""
        needed = _features(True, *self.template.across, *self.having, *self.kept_values)
        return list(dict.fromkeys([*needed, *_features(True, *self.totals)]))

    @cached_property
    def names(self) -> dict[int, str]:
        """The names of the template's nodes, by number, for those that have one."""
        parts = self.template.parts.items()
        return {part.number: name for name, part in parts if not part.is_edge}

    def written(self, term: Aggregate) -> str:
        """Write an aggregate as `having` would, such as `sum(p.amount)`."""
        if term.function == "latest" or not (term.read or term.of_gaps):
            return "gap" if term.of_gaps else "count"
        name = self.spelt(term.read) if term.read else "gap"
        return (
            f"count(distinct {name})" if term.function == "distinct" else f"{term.function}({name})"
        )

    def spelt(self, read: Read) -> str:
        """Return the text, such as `p.amount`, by which a rule's condition refers to the node or
        edge attribute that `read` describes."""
        name = next((name for name, part in self.template.parts.items() if part == read.part), "")
        feature = read.feature
        if not feature.functions and feature.attribute == (ITSELF if read.part.is_edge else ID):
            return name
        return feature.applied_to(f"{name}.{feature.attribute}" if name else feature.attribute)


def rule_from(
    template: Template,
    within: float | None = None,
    in_order: bool = False,
    group_by: Sequence[str] = (),
    having: str | None = None,
    ignored: Expression | None = None,
) -> Rule:
    """Build a rule, reading `group_by` and `having` against its template. `having` without `within`
    looks at all time."""
    nodes, values = _grouping(template, group_by)
    if having is None:
        return Rule(template, within, in_order, nodes, (), ignored, values)
    source = TemplateText(having.strip(), "having")
    conditions = ConditionReader(source, template.parts).conditions(source.tree().children[0])
    window = math.inf if within is None else within
    rule = Rule(template, window, in_order, nodes, tuple(conditions), ignored, values)
    if len(rule.terms) > _MAX_TERMS:
        raise source.error(0, f"it may have {_MAX_TERMS} aggregates at most")
    for term in rule.terms:
        link = (
            template.links[term.read.part.number] if term.read and term.read.part.is_edge else None
        )
        if link and (link.forbidden or (term.function == "distinct" and link.hops[-1] > 1)):
            cause = "an edge that must be absent" if link.forbidden else "a path, not one edge"
            raise source.error(0, f"{rule.written(term)} is about {cause}")
    return rule


def without(rule: Rule, text: Any, within: float, *, follows: bool) -> Rule:
    """Return the rule with a `not_followed_by` added, or unless `follows` a `not_preceded_by`.
    `text` is the template that must be absent for `within` seconds, and may use the rule's own
    names."""
    template, outer = template_from(text, rule.template), rule.template
    key, conditions = "not_followed_by" if follows else "not_preceded_by", set(template.outer)
    for read in reads(*conditions):
        own = Absence.of_rule(read)
        if not _is_single((outer if own else template), (own or read).part):
            raise TemplateError(f"`{key}` can compare only single edges that are there, not paths")
    for name in template.parts.keys() & outer.parts.keys():
        parts = template.parts[name], Part(False, OUTER + outer.parts[name].number)
        conditions.add(Operation("=", tuple(Read(part, Feature(ID, ITSELF)) for part in parts)))
    if not conditions and not all(part.is_edge for part in template.parts.values()):
        raise TemplateError(
            f"`{key}` shares no role with the rule, so a match anywhere would count. Use the "
            "rule's names for the same nodes; or if that is meant, leave the nodes without names"
        )
    inner = sorted({read for read in reads(*conditions) if not Absence.of_rule(read)}, key=_order)
    span = 0.0 if template.longest == 1 else within
    absent = Rule(template, span, ignored=rule.ignored, group_values=tuple(inner))
    if rule.within is None and outer.longest > 1:
        raise TemplateError(f"`{key}` needs `within`, the most time that a match may span")
    absences = *rule.absences, Absence(absent, within, follows, tuple(sorted(conditions, key=repr)))
    return replace(rule, within=within if rule.within is None else rule.within, absences=absences)


def equalities(conditions: Iterable[Expression]) -> list[tuple[Read, Read]]:
    """The pairs of values that some conditions require to be equal."""
    found = []
    for condition in conditions:
        match condition:
            case Operation("=", (Read() as a, Read() as b)):
                found.append((a, b))
    return sorted(found, key=lambda pair: [_order(read) for read in pair])


def _grouping(template: Template, names: Sequence[str]) -> tuple[tuple[int, ...], tuple[Read, ...]]:
    """The nodes and the attributes that `group_by` names."""
    roles = {name: part.number for name, part in template.parts.items() if not part.is_edge}
    nodes, values = list[int](), list[Read]()
    for name in names:
        if name in roles:
            nodes.append(roles[name])
        elif "." in name:
            read = ConditionReader(TemplateText(name, "group_by"), template.parts).field(name)
            if not _is_single(template, read.part):
                raise TemplateError(
                    f"`group_by` names {name}, which is not of one edge that is there"
                )
            values.append(read)
        else:
            hint = f"; the nearest is {nearest(name, roles)}" if roles else ""
            raise TemplateError(f"`group_by` names {name}, which is no node of the template{hint}")
    return tuple(dict.fromkeys(nodes)), tuple(dict.fromkeys(values))


def _is_single(template: Template, part: Part) -> bool:
    link = template.links[part.number] if part.is_edge else None
    return not link or (link.hops == range(1, 2) and not link.forbidden)


def _order(read: Read) -> tuple[Any, ...]:
    """Return a sort key for one node or edge attribute that a rule's conditions `read`. The order
    is the same in every process, since it fixes the order of stored columns."""
    feature = read.feature
    constants = sorted(map(repr, feature.constants))
    return feature.attribute, feature.reading, constants, feature.functions, read.part


def _features(of_edges: bool, *expressions: Expression) -> list[Feature]:
    found = sorted(
        (read for read in reads(*expressions) if read.part.is_edge == of_edges), key=_order
    )
    return list(dict.fromkeys(read.feature for read in found))
