"""Compiles a rule into a `Plan`, the arrays that guide the search for its matches.

As in the matcher of simple undirected templates, starting edges or nodes that a symmetry of the
template exchanges share one search. The remaining symmetries are broken by requiring the nodes'
hashes to rise, so that each match is found once.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.patterns.conditions import (
    ID,
    ITSELF,
    TIME,
    UNARY,
    Aggregate,
    Expression,
    Operation,
    Part,
    Read,
    moved,
    reads,
)
from graphvigil.scoring.patterns.plans import Symmetries, fixed_at, unlike
from graphvigil.scoring.patterns.programs import (
    CONSTANT,
    INSTRUCTION,
    OF_EDGE,
    OF_NODE,
    OPERATORS,
    SPAN,
)
from graphvigil.scoring.patterns.templates import MAX_EDGES
from graphvigil.scoring.rules.grouping.settling import OF_AGE, guarded
from graphvigil.scoring.rules.plan import (
    ANCHOR,
    BY_LINK,
    BY_RANGE,
    BY_VALUE,
    COUNT,
    DISTINCT,
    FIXED,
    LATEST,
    LOOKUP,
    MATCHES,
    MAX,
    MIN,
    ROUNDING,
    SIZE,
    STDDEV,
    STEP,
    SUM,
    TERM,
    VARIANT,
    WAY_BACK,
    Limits,
    Plan,
    Scalars,
)
from graphvigil.scoring.rules.rule import Rule, equalities

_FUNCTIONS = {"sum": SUM, "min": MIN, "max": MAX, "stddev": STDDEV, "latest": LATEST}
_MAX_SYMMETRIES = 720
_Locate = Callable[[Read | Aggregate], tuple[int, int, int]]
"""Gives the op that loads a leaf, the part whose row holds it, and its column."""


class _Assembler:
    """Compiles conditions into programs for the stack machine, all in one array."""

    def __init__(self) -> None:
        self._code: list[tuple[float, int, int, int]] = []

    @property
    def code(self) -> Array:
        """The stack-machine instructions of all the conditions compiled so far, as one array."""
        return np.array(self._code, INSTRUCTION)

    def add(self, conditions: Iterable[Expression], locate: _Locate) -> tuple[int, int]:
        """Compile the conjunction of `conditions` to stack-machine instructions, append those to
        the shared code array, and return their start and end indices."""
        start = len(self._code)
        if conditions := tuple(conditions):
            self._append(Operation("and", conditions), locate)
        return start, len(self._code)

    def _append(self, expression: Expression, locate: _Locate) -> None:
        if isinstance(expression, float):
            self._code.append((expression, CONSTANT, 0, 0))
        elif not isinstance(expression, Operation):
            self._code.append((0.0, *locate(expression)))
        else:
            for i, operand in enumerate(expression.operands):
                self._append(operand, locate)
                if i or expression.operator in UNARY:
                    self._code.append((0.0, OPERATORS[expression.operator], 0, 0))


class _Step(NamedTuple):
    source: int
    target: int
    link: int
    undirected: bool


def plan_for(rule: Rule, given: Limits, *, grouping: bool = True) -> Plan:
    """Compile a rule into the arrays that drive the matcher's search, within the `given` limits.
    Without `grouping`, matches are only listed, and not gathered into groups and incidents."""
    links, assembler = rule.template.links, _Assembler()

    def locate(leaf: Read | Aggregate) -> tuple[int, int, int]:
        if isinstance(leaf, Aggregate):
            return (OF_EDGE, 1, 0) if leaf == OF_AGE else (OF_NODE, 0, rule.terms.index(leaf))
        features = rule.edge_features if leaf.part.is_edge else rule.node_features
        op = OF_EDGE if leaf.part.is_edge else OF_NODE
        return op, leaf.part.number, features.index(leaf.feature)

    layouts = [_steps(rule, lengths) for lengths in product(*(link.hops for link in links))]
    variants, steps = np.zeros(len(layouts), VARIANT), np.zeros((len(layouts), MAX_EDGES), STEP)
    lookups = np.array([(BY_LINK, -1, -1, 0, 1 << 30, 0)] * len(links), LOOKUP)
    anchors: list[list[tuple[tuple[int, ...], list[int]]]] = [[], [], []]
    for number, layout in enumerate(layouts):
        nodes = 1 + max(max(step.source, step.target) for step in layout)
        edges = sum(not links[step.link].forbidden for step in layout)
        across = list(_across(rule, layout))
        variants[number] = nodes, edges, len(layout), *assembler.add(across, locate)
        steps[number, : len(layout)] = [(*step, -1, 0, 0) for step in layout]
        _choose_lookups(across, steps[number, :edges], lookups, locate)
        for kind, anchor, above in _anchors(rule, layout, nodes):
            anchors[kind].append(((number, *anchor), above))
    roles = np.zeros(2 * FIXED, SPAN)
    for number, role in enumerate(rule.roles):
        fixed = [each for each in role if all(r.feature.attribute == ID for r in reads(each))]
        roles[number], roles[FIXED + number] = (assembler.add(c, locate) for c in (role, fixed))

    def table(wanted: Iterable[tuple[int, Read | None, bool]]) -> Array:
        rows = (
            (function, *((read.part.is_edge, *locate(read)[1:]) if read else (0, 0, 0)), of_gaps)
            for function, read, of_gaps in wanted
        )
        return np.array(list(rows), TERM)

    scalars = _scalars(rule, given, layouts, grouping)._replace(
        gap_anchors=len(anchors[0]), node_anchors=len(anchors[0]) + len(anchors[1])
    )
    start, end = assembler.add(map(guarded, rule.having), locate)
    lookups["sides"] *= (lookups["kind"] != BY_LINK) | (not scalars.uniform)
    listed, orders = zip(*(each for kind in anchors for each in kind), strict=True)
    return Plan(
        scalars._replace(having_start=start, having_end=end),
        variants,
        steps,
        np.array(list(listed), ANCHOR),
        np.array(orders, np.int64),
        roles,
        table((_function(term), term.read, term.of_gaps) for term in rule.terms),
        table((0, read, False) for read in rule.totals),
        table((0, read, False) for read in rule.kept_values),
        lookups,
        assembler.code,
    )


def _scalars(rule: Rule, given: Limits, layouts: list[list[_Step]], grouping: bool) -> Scalars:
    """Work out the single numbers and flags of a compiled rule, such as its window and how long it
    keeps edges. The offsets of its search's starting points and of its `having` code are left at
    0."""
    links, longest = rule.template.links, rule.template.longest
    within = math.inf if rule.within is None else rule.within
    lateness = within + rule.wait + float(given.disorder)
    # A change of a node or a removal may complete a match later, and a group looks back from it.
    lingers = rule.reads_nodes or any(link.forbidden for link in links) or rule.waits
    reach = within + (lateness if lingers or (rule.having and longest > 1) else ROUNDING)
    reach += (within if rule.settles else 0) + sum(a.within for a in rule.absences if not a.follows)
    parallel = max(max(Counter(frozenset(s[:2]) for s in each).values()) for each in layouts)
    compared = reads(*rule.template.across, *rule.group_values)
    return Scalars(
        windowed=rule.within is not None,
        within=within + ROUNDING,
        lasting=max(within, rule.lasting) + ROUNDING,
        settles=rule.settles,
        in_order=rule.in_order,
        ttl=float(given.ttl),
        lateness=lateness,
        retention=within + lateness,
        reach=float(given.ttl) if rule.within is None else reach,
        every=float(given.every),
        max_work=given.max_work,
        max_matches=given.max_matches,
        patience=given.patience,
        defers=given.defers and rule.within is not None,
        recorded=rule.within is None or grouping or bool(rule.absences),
        chained=rule.within is None or bool(rule.having),
        entries=longest + 1 + longest * max(len(rule.terms), len(rule.totals)),
        copies=parallel if rule.within is None and not rule.in_order else 0,
        forbidden=sum(link.forbidden << number for number, link in enumerate(links)),
        grouped=sum(1 << node for node in rule.group_by),
        group_values=len(rule.group_values),
        compares_nodes=any(not r.part.is_edge and r.feature.reading != ITSELF for r in compared),
        uniform=len({(k.conditions, k.bare, k.forbidden) for k in links}) == 1,
        unselective=sum((not role) << number for number, role in enumerate(rule.roles)),
        named=rule.template.size,
        way_back=max(_way_back(rule, each, step) for each in layouts for step in each),
        gap_anchors=0,
        node_anchors=0,
        having_start=0,
        having_end=0,
    )


def _function(term: Aggregate) -> int:
    """Return the code by which the compiled matcher knows the function of a `having` aggregate. A
    `count` of a node or an edge counts matches; a `count` of an attribute counts each edge or node
    once."""
    if term.function != "count":
        return _FUNCTIONS.get(term.function, DISTINCT)
    if not (term.read or term.of_gaps):
        return MATCHES
    whole = term.read and ITSELF in (term.read.feature.attribute, term.read.feature.reading)
    return COUNT if whole else SIZE


def _choose_lookups(
    across: list[Expression], steps: Array, lookups: Array, locate: _Locate
) -> None:
    """Choose how each required edge of a template is looked up at a busy node, and write that to
    `steps` and `lookups`. It goes by a value that must equal another if there is one, and else by a
    number that is compared."""
    for own, other in (pair[::way] for pair in equalities(across) for way in (1, -1)):
        if own.part.is_edge and own.part != other.part:
            step, column = steps[own.part.number], locate(own)[2]
            lookup = lookups[step["link"]]
            if lookup["kind"] != BY_VALUE:
                lookup["kind"], lookup["column"] = BY_VALUE, column
            if lookup["column"] == column:
                step["other"], step["other_column"] = locate(other)[1:]
                step["other_is_edge"] = other.part.is_edge
    for read in sorted(reads(*across), key=locate):
        if read.part.is_edge and read.feature.reading == "number":
            lookup = lookups[steps[read.part.number]["link"]]
            if read.feature.attribute == TIME:
                lookup["time"] = locate(read)[2]
            elif lookup["kind"] == BY_LINK:
                lookup["kind"], lookup["column"] = BY_RANGE, locate(read)[2]
    degrees = Counter([*steps["source"].tolist(), *steps["target"].tolist()])
    for step in steps:
        sides = (degrees[step["source"]] > 1) + 2 * (degrees[step["target"]] > 1)
        lookups[step["link"]]["sides"] |= 3 if sides and step["undirected"] else sides


def _steps(rule: Rule, lengths: tuple[int, ...]) -> list[_Step]:
    """Spell a template out as single edges, given the length of each path: the required ones as
    written, and then the forbidden ones."""
    links, steps, nodes = rule.template.links, list[_Step](), rule.template.size
    for number, (link, length) in enumerate(zip(links, lengths, strict=True)):
        for ends in pairwise([link.left, *range(nodes, nodes + length - 1), link.right]):
            source, target = ends[::-1] if link.direction < 0 else ends
            steps.append(_Step(source, target, number, not link.direction and source != target))
        nodes += length - 1
    return sorted(steps, key=lambda step: links[step.link].forbidden)


def _across(rule: Rule, steps: list[_Step]) -> Iterator[Expression]:
    """Yield the conditions that read several nodes or edges, rewritten for the single edges in
    `steps`. A condition on a path holds for each of its edges, or with `prev`, for each but the
    first."""
    for condition in rule.template.across:
        read = sorted({read.part for read in reads(condition) if read.part.is_edge})
        choices = [[i for i, s in enumerate(steps) if s.link == part.number] for part in read]
        chained = {read.part for read in reads(condition) if read.previous}
        choices = [some[part in chained :] for part, some in zip(read, choices, strict=True)]
        for chosen in product(*choices):
            places = {part: Part(True, step) for part, step in zip(read, chosen, strict=True)}
            yield moved(condition, lambda part: places.get(part, part))  # noqa: B023


def _anchors(
    rule: Rule, steps: list[_Step], nodes: int
) -> Iterator[tuple[int, tuple[int, ...], list[int]]]:
    """Yield the starting points of a search for a template: a required edge, a forbidden edge or a
    node. Each comes as its kind, a row that names its edge and nodes, and the order of nodes that
    breaks the template's symmetries."""
    links, colours = rule.template.links, _colours(rule, steps)
    symmetries = _symmetries(rule, steps, colours, nodes)
    alike: dict[tuple[int, int], dict[tuple[int, ...], tuple[int, int]]] = defaultdict(dict)
    # Backwards, so that in a ring the edge that closes it is the one written last.
    for number, step in reversed(list(enumerate(steps))):
        gap = links[step.link].forbidden
        for ends in (step[:2], step[1::-1])[: 1 + (gap or step.undirected)]:
            alike[gap, colours[number]].setdefault(ends, (-1 if gap else number, step.link))
    alike[2, 0] = {(node,): (-1, 0) for node in range(nodes)}
    for (kind, _), starts in alike.items():
        for anchor, fixing in unlike(starts, symmetries):
            above = [0] * (MAX_EDGES + 1)
            for node in range(nodes):
                twins, fixing = fixed_at(node, fixing)
                for twin in twins:
                    above[twin] |= 1 << node
            needs = 0 if kind else _needs(rule, steps, starts[anchor][0], anchor)
            yield kind, (*(*starts[anchor], *anchor, -1)[:4], needs), above


def _needs(rule: Rule, steps: list[_Step], start: int, ends: tuple[int, ...]) -> int:
    """Return a bit mask of the incoming and outgoing edges that the two ends of template edge
    `start` must have, for the template's other edges to match, and whether it closes a cycle."""
    needs = WAY_BACK * bool(_way_back(rule, steps, steps[start]))
    for number, step in enumerate(steps):
        if number != start and not (step.undirected or rule.template.links[step.link].forbidden):
            for bit, (end, side) in enumerate(product(ends, step[:2])):
                needs |= (end == side) << (bit + 4 * (rule.in_order and number > start))
    return needs


def _way_back(rule: Rule, steps: list[_Step], start: _Step) -> int:
    """Return the fewest required, directed edges of a template that lead from the target of such an
    edge back to its source, or 0 if none do."""
    links, reached = rule.template.links, {start.target}
    directed = [step for step in steps if not (step.undirected or links[step.link].forbidden)]
    for length in range(1, len(directed)) if start in directed else ():
        reached = {step.target for step in directed if step.source in reached}
        if start.source in reached:
            return length
    return 0


def _colours(rule: Rule, steps: list[_Step]) -> list[int]:
    """Give each edge of a template a number, the same for edges that can stand in for each
    other."""
    pinned = {read.part for read in reads(*rule.template.across, *rule.having, *rule.kept_values)}
    chained = {read.part.number for read in reads(*rule.template.across) if read.previous}
    known: dict[Any, int] = {}
    colours = []
    for number, step in enumerate(steps):
        link = rule.template.links[step.link]
        own = number if rule.in_order else step.link if Part(True, step.link) in pinned else -1
        facts = (
            own,
            number if step.link in chained else -1,
            link.conditions,
            link.forbidden,
            step.undirected,
        )
        colours.append(known.setdefault(facts, len(known)))
    return colours


def _symmetries(rule: Rule, steps: list[_Step], colours: list[int], nodes: int) -> Symmetries:
    """Return the automorphisms of a rule's template: the permutations of its nodes that change
    neither a match, nor its `group_by` group, nor the values read from it. If there are too many,
    return only the identity."""
    pinned = {read.part for read in reads(*rule.template.across, *rule.having, *rule.kept_values)}
    pinned |= {Part(False, node) for node in rule.group_by}
    degrees = Counter(node for step in steps for node in step[:2])
    kinds = [
        node
        if Part(False, node) in pinned
        else (rule.roles[min(node, rule.template.size)], degrees[node])
        for node in range(nodes)
    ]
    between: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for colour, step in sorted(zip(colours, steps, strict=True)):
        for ends in (step[:2], step[1::-1])[: 1 + step.undirected]:
            between[ends].append(colour)

    def completions(place: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if (node := len(place)) == nodes:
            yield place
            return
        for image in set(range(nodes)).difference(place):
            if kinds[image] == kinds[node] and all(
                between[old, node] == between[new, image]
                and between[node, old] == between[image, new]
                for old, new in enumerate(place)
            ):
                yield from completions((*place, image))

    found = list(islice(completions(()), _MAX_SYMMETRIES + 1))
    # With more, the search finds a match many times, and keeps one.
    return found if len(found) <= _MAX_SYMMETRIES else [tuple(range(nodes))]
