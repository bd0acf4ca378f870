"""Compiles a template into the search orders that the matcher follows.

A plan starts from an anchor (a required edge, a forbidden edge or a node) and adds one template
node a step. Anchors that a symmetry of the template exchanges share one plan, and the symmetries
that fix the anchor are broken by requiring node numbers to rise (Grochow and Kellis, 2007).
"""

from collections.abc import Iterable, Iterator
from itertools import permutations

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.patterns.templates import Template

ROLE, LINKED, UNLINKED, ABOVE, REFINES = range(5)
"""The columns of a plan's step: its template node, three bit masks over earlier steps, and an
earlier step whose candidates include this step's, or 0."""

Pairs = frozenset[tuple[int, int]]
Symmetries = list[tuple[int, ...]]
"""A template's symmetries, each a permutation that gives the place that every node goes to."""


def edge_plans(template: Template, pairs: Pairs) -> Array:
    return _plans(template, [*sorted(pairs), *sorted((b, a) for a, b in pairs)])


def node_plans(template: Template) -> Array:
    return _plans(template, [(node,) for node in range(template.size)])


def shapes(template: Template) -> Array:
    """List each distinct way to assign the template's nodes to the sorted nodes of a candidate
    match.

    Each gives a row of three bit masks: the required edges and the forbidden edges (bit 8i + j for
    positions i < j), and the assignment (bit 8i + n if position i takes template node n).
    """
    found = {}
    for place in permutations(range(template.size)):
        required, forbidden = (
            sum(1 << (8 * i + j) for i, j in _moved(pairs, place))
            for pairs in (template.edges, template.forbidden)
        )
        roles = sum(1 << (8 * place[node] + node) for node in range(template.size))
        cast = tuple(template.roles[place.index(i)] for i in range(template.size))
        found[required, forbidden, cast] = required, forbidden, roles
    return np.array(list(found.values()), np.int64)


def signatures(template: Template) -> Array:
    """Return the neighbours that a graph node needs in order to stand for each template node. Entry
    (a, b) is how many must be fit for template node b, to stand for a. The last column is the
    degree needed."""
    needs = np.zeros((template.size, template.size + 1), np.int32)
    for a, b in [*template.edges, *((b, a) for a, b in template.edges)]:
        needs[a] += [role == template.roles[b] for role in template.roles] + [True]
    return needs


def unlike(
    anchors: Iterable[tuple[int, ...]], symmetries: Symmetries
) -> Iterator[tuple[tuple[int, ...], Symmetries]]:
    """Yield the starting points of a search, `anchors`, leaving out any that a symmetry of the
    template maps an earlier one to. Each comes with the symmetries that keep it fixed."""
    covered: set[tuple[int, ...]] = set()
    for anchor in anchors:
        if anchor not in covered:
            covered |= {tuple(place[node] for node in anchor) for place in symmetries}
            yield anchor, [place for place in symmetries if all(place[n] == n for n in anchor)]


def fixed_at(node: int, symmetries: Symmetries) -> tuple[set[int], Symmetries]:
    """Return the other nodes that symmetries map `node` to, and the symmetries that keep it
    fixed."""
    twins = {place[node] for place in symmetries} - {node}
    return twins, [place for place in symmetries if place[node] == node]


def _moved(pairs: Pairs, place: tuple[int, ...]) -> Pairs:
    return frozenset((min(place[a], place[b]), max(place[a], place[b])) for a, b in pairs)


def _plans(template: Template, anchors: Iterable[tuple[int, ...]]) -> Array:
    symmetries = [
        place
        for place in permutations(range(template.size))
        if _moved(template.edges, place) == template.edges
        and _moved(template.forbidden, place) == template.forbidden
        and all(template.roles[a] == template.roles[b] for a, b in enumerate(place))
    ]
    plans = [_plan(template, anchor, fixing) for anchor, fixing in unlike(anchors, symmetries)]
    return np.array(plans, np.int32).reshape(len(plans), template.size, REFINES + 1)


def _plan(template: Template, anchor: tuple[int, ...], symmetries: Symmetries) -> Array:
    order = list(anchor)

    def towards(node: int, pairs: Pairs) -> int:
        return sum(1 << i for i, n in enumerate(order) if (min(n, node), max(n, node)) in pairs)

    def constraint(node: int) -> tuple[int, int]:
        return towards(node, template.edges).bit_count(), sum(node in e for e in template.edges)

    steps = [[node, 0, 0, 0, 0] for node in anchor]
    above = [0] * template.size
    while len(order) < template.size:
        node = max((n for n in range(template.size) if n not in order), key=constraint)
        linked = towards(node, template.edges)
        wider = [
            i
            for i in range(len(anchor), len(order))
            if not steps[i][LINKED] & ~linked and not steps[i][ABOVE] & ~above[node]
        ]
        unlinked = towards(node, template.forbidden)
        steps.append([node, linked, unlinked, above[node], max(wider, default=0)])
        twins, symmetries = fixed_at(node, symmetries)
        for twin in twins:
            above[twin] |= 1 << len(order)
        order.append(node)
    return np.array(steps)
