"""Finds conditions that no value can meet, such as `a.load > 5 and a.load < 3`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from graphvigil.scoring.attributes import TEXT, raw_value
from graphvigil.scoring.patterns.conditions import (
    COMPARISONS,
    Aggregate,
    Expression,
    Operation,
    Part,
    Read,
    Values,
    holds,
    reads,
    with_features,
)
from graphvigil.scoring.patterns.templates import Template
from graphvigil.scoring.rules.rule import Rule


def contradiction(rule: Rule) -> str | None:
    """Say why no data could ever meet a rule, or return None if no contradiction is found."""
    return _of_conditions(rule.template) or _of_groups(rule)


def _of_groups(rule: Rule) -> str | None:
    """Say why a `having` asks for more distinct nodes than a group can have, or return None."""
    template = rule.template
    nodes = template.size + sum(link.hops[-1] - 1 for link in template.links)
    for condition in rule.having:
        match condition:
            case Operation(
                sign, (Aggregate("distinct", Read(Part(False, role))) as term, float(n))
            ):
                fixed = role in rule.group_by or not rule.grouped
                most = 1 if rule.group_by else nodes
                if fixed and not COMPARISONS[sign](np.arange(most + 1), n).any():
                    return (
                        f"{rule.written(term)} is at most {most} in a group; `group_by` should "
                        f"name the node that the matches share, and not {rule.names[role]}"
                    )
    return None


def _of_conditions(template: Template) -> str | None:
    """Say which node or edge has conditions on one attribute that exclude each other, if any."""
    names = {part: name for name, part in template.parts.items()}
    parts = {Part(False, n): role for n, role in enumerate(template.roles)}
    parts |= {Part(True, n): k.conditions for n, k in enumerate(template.links) if not k.forbidden}
    for part, conditions in parts.items():
        if attribute := _unmet(conditions):
            name = names.get(part, "an edge" if part.is_edge else "a node")
            return f"no `{attribute}` meets all the conditions on {name}"
    return None


def _unmet(conditions: Iterable[Expression]) -> str | None:
    """Return an attribute for which no value meets all these conditions, if there is one. It is
    enough to try the conditions' constants, and a value in each gap between them."""
    by_attribute = defaultdict(list)
    for condition in conditions:
        attributes = {r.feature.applied_to(r.feature.attribute) for r in reads(condition)}
        if len(attributes) == 1 and (constants := _constants(condition)) is not None:
            on_result = with_features(condition, lambda feature: replace(feature, functions=()))
            by_attribute[attributes.pop()].append((on_result, constants))
    for attribute, found in sorted(by_attribute.items()):
        given = [constant for _, constants in found for constant in constants]
        numbers = sorted({-1e101, 1e101, *(n for c in given if (n := raw_value(c)) < TEXT)})
        between = [(low + high) / 2 for low, high in pairwise(numbers)]
        respelt = [f"{number:+.17e}" for number in numbers]
        values = Values.of([*given, *numbers, *between, *respelt, "\0", None])
        if not holds((c for c, _ in found), lambda _: values, len(values.raw)).any():  # noqa: B023
            return attribute
    return None


def _constants(condition: Expression) -> list[float | str] | None:
    """List the constants that a condition compares its attribute with; None if it does more."""
    match condition:
        case Operation("and" | "or" | "not", operands):
            parts = [_constants(operand) for operand in operands]
            return None if None in parts else [c for part in parts for c in part or ()]
        case Operation("=", (Read(_, feature), 1.0)) if feature.reading in ("in", "present"):
            return list(feature.constants)
        case Operation(sign, (Read(_, feature), float(bound)) | (float(bound), Read(_, feature))):
            return [bound] if sign in COMPARISONS and feature.reading == "number" else None
    return None
