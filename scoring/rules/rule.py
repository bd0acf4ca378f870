"""A rule: a template, and how its matches are held to time and gathered into groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graphvigil.scoring.patterns.conditions import (
    ID,
    ITSELF,
    Aggregate,
    Expression,
    Feature,
    Operation,
    leaves,
    reads,
)
from graphvigil.scoring.patterns.syntax import ConditionReader, Source, TemplateError, nearest
from graphvigil.scoring.patterns.templates import Role, Template

_MAX_TERMS = 16


@dataclass(frozen=True)
class Rule:
    """What to match. Without `within`, a match is a set of nodes that lasts as its edges do."""

    template: Template
    within: float | None = None
    in_order: bool = False
    group_by: tuple[int, ...] = ()
    """Template nodes."""
    having: tuple[Expression, ...] = ()
    ignored: Expression | None = None
    """The condition on a node that keeps it out of every match."""

    @cached_property
    def roles(self) -> list[Role]:
        """Those of the template, and then that of a node inside a path."""
        seen = frozenset([Operation("not", (self.ignored,))] if self.ignored else [])
        return [role | seen for role in (*self.template.roles, frozenset())]

    @cached_property
    def terms(self) -> list[Aggregate]:
        """The distinct aggregates in `having`."""
        return list(dict.fromkeys(a for a in leaves(*self.having) if isinstance(a, Aggregate)))

    @cached_property
    def node_features(self) -> list[Feature]:
        """What must be known of each node."""
        conditions = (condition for role in self.roles for condition in role)
        return _features(False, *conditions, *self.template.across, *self.having)

    @property
    def reads_nodes(self) -> bool:
        """Whether it reads anything of a node that an event can change."""
        return any(feature.attribute != ID for feature in self.node_features)

    @cached_property
    def edge_features(self) -> list[Feature]:
        """What must be kept of each occurrence, beside which links it fits."""
        return _features(True, *self.template.across, *self.having)

    @cached_property
    def names(self) -> dict[int, str]:
        """Of the template nodes that have one."""
        parts = self.template.parts.items()
        return {part.number: name for name, part in parts if not part.is_edge}

    def written(self, term: Aggregate) -> str:
        """An aggregate as `having` would have it."""
        if term.read is None:
            return "count"
        name = next(name for name, part in self.template.parts.items() if part == term.read.part)
        feature = term.read.feature
        if feature.functions or feature.attribute != (ITSELF if term.read.part.is_edge else ID):
            name = feature.applied_to(f"{name}.{feature.attribute}")
        return (
            f"count(distinct {name})" if term.function == "distinct" else f"{term.function}({name})"
        )


def rule_from(
    template: Template,
    within: float | None = None,
    in_order: bool = False,
    group_by: Sequence[str] = (),
    having: str | None = None,
    ignored: Expression | None = None,
) -> Rule:
    """Read `group_by` and `having` against the template. `having` alone looks at all time."""
    nodes = {name: part.number for name, part in template.parts.items() if not part.is_edge}
    for name in group_by:
        if name not in nodes:
            hint = f"; the nearest is {nearest(name, nodes)}" if nodes else ""
            raise TemplateError(f"`group_by` names {name}, which is no node of the template{hint}")
    grouped = tuple(dict.fromkeys(nodes[name] for name in group_by))
    if having is None:
        return Rule(template, within, in_order, grouped, (), ignored)
    source = Source(having.strip(), "having")
    conditions = ConditionReader(source, template.parts).conditions(source.tree().children[0])
    window = math.inf if within is None else within
    rule = Rule(template, window, in_order, grouped, tuple(conditions), ignored)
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


def _features(of_edges: bool, *expressions: Expression) -> list[Feature]:
    """In an order that is the same in every process, since stored columns go by it."""
    found = {read.feature for read in reads(*expressions) if read.part.is_edge == of_edges}
    return sorted(
        found, key=lambda f: (f.attribute, f.reading, sorted(map(repr, f.constants)), f.functions)
    )
