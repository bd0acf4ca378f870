"""Finds the labels, edge types and attributes that a rule names but no event has had, such as
misspellings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphvigil.scoring.attributes import LABEL
from graphvigil.scoring.patterns.conditions import (
    ID,
    ITSELF,
    TIME,
    TYPE,
    demanded,
    labels_in,
    reads,
)
from graphvigil.scoring.patterns.syntax import nearest
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.events.batch import ABSENT, EDGE, NODE
from graphvigil.stream.graph.live import LiveGraph

LABELS, _TYPES, _OF_NODES, _OF_EDGES = KINDS = (
    "labels",
    "types",
    "node attributes",
    "edge attributes",
)
_WORDS = {
    LABELS: ("node", "label"),
    _TYPES: ("edge", "type"),
    _OF_NODES: ("node", "attribute"),
    _OF_EDGES: ("edge", "attribute"),
}
_COUNTERPARTS = {LABELS: _TYPES, _TYPES: LABELS, _OF_NODES: _OF_EDGES, _OF_EDGES: _OF_NODES}
_KEPT = 1000
"""So many names of each kind are remembered, beside those that are asked for."""
_ALIKE = 0.75


class Missing(NamedTuple):
    """A label, type or attribute that a rule asks for, and that no event has had."""

    kind: str
    name: str
    message: str
    fatal: bool
    """Whether the rule needs it, having no alternative that does occur."""
    suspect: float
    """Since when a name has occurred that it is probably a slip for; or infinity."""


class Names:
    """The labels, edge types and attributes that have occurred, and when each first did. It stops
    looking once it has seen all that a rule asks for."""

    def __init__(self, rule: Rule, seen: Mapping[str, Mapping[str, float]] | None = None) -> None:
        self.seen = {kind: dict((seen or {}).get(kind, {})) for kind in KINDS}
        self.wanted: dict[tuple[str, str], list[frozenset[str]]] = defaultdict(list)
        """For each name, the sets of alternatives that it is in, of which one must occur."""
        template = rule.template
        choices = [
            (LABELS, names, True) for role in template.roles for names in demanded(role, LABEL)
        ]
        for link in template.links:
            choices += [
                (_TYPES, names, not link.forbidden) for names in demanded(link.conditions, TYPE)
            ]
        own_choices = len(choices)
        absent = (link for each in rule.absences for link in each.rule.template.links)
        choices += [
            (_TYPES, names, False) for k in absent for names in demanded(k.conditions, TYPE)
        ]
        needed = reads(*template.conditions, *rule.having)
        others = [c for a in rule.absences for c in (*a.rule.template.conditions, *a.conditions)]
        for read in (*needed, *reads(*rule.kept_values, *others)):
            name, of_edge = read.feature.attribute, read.part.is_edge
            own = (ITSELF, TIME, TYPE) if of_edge else (LABEL, ID)
            if name not in own and read.feature.reading != "present":
                choices.append(
                    (_OF_EDGES if of_edge else _OF_NODES, frozenset([name]), read in needed)
                )
        self.beside = {
            (kind, name)
            for kind, names, fatal in choices[own_choices:]
            if not fatal
            for name in names
        }
        """The names in `group_by` and in absent templates. A slip there makes false alerts."""
        for kind, names, fatal in choices:
            for name in names:
                self.wanted[kind, name] += [names] * fatal

    @property
    def complete(self) -> bool:
        """Whether every label, type and attribute that the rule asks for has occurred."""
        return all(name in self.seen[kind] for kind, name in self.wanted)

    def note_graph(self, graph: LiveGraph) -> None:
        """Record the labels and attribute names of the nodes already in the graph as having
        occurred."""
        for name in graph.columns if not self.complete else ():
            found = [(LABELS, text) for text in graph.spellings(LABEL)[1]] if name == LABEL else []
            for kind, text in found or [(_OF_NODES, name)]:
                self._note(kind, text, -math.inf)

    def note(self, intake: IndexedBatch) -> None:
        """Note the labels, types and attributes that occur in some events."""
        for kind, text, time in () if self.complete else _firsts(intake):
            self._note(kind, text, time)

    def missing(self, by: float = math.inf) -> Iterator[Missing]:
        """Yield the labels, types and attributes that the rule asks for and that had not occurred
        by some time."""
        seen = {kind: {n: t for n, t in self.seen[kind].items() if t <= by} for kind in KINDS}
        for (kind, name), choices in sorted(self.wanted.items(), key=lambda item: item[0]):
            if name not in seen[kind]:
                hint, suspect = self._hint(kind, name, seen)
                message = "No {} has the {} `{}`{}.".format(*_WORDS[kind], name, hint)
                fatal = any(names.isdisjoint(seen[kind]) for names in choices)
                yield Missing(kind, name, message, fatal, suspect)

    def _hint(self, kind: str, name: str, seen: dict[str, dict[str, float]]) -> tuple[str, float]:
        other, known = _COUNTERPARTS[kind], seen[kind]
        if name in seen[other]:
            return "; {}s have that {}".format(*_WORDS[other]), seen[other][name]
        if kind == _OF_NODES and (name == TIME or (name == TYPE and seen[_TYPES])):
            return "; that is a field of an edge, as in (a)-[p]->(b) where p." + name, -math.inf
        if kind == _OF_NODES and name == "label" and seen[LABELS]:
            return "; write a label as in (a:host)", min(seen[LABELS].values())
        strangers = [each for each in known if (kind, each) not in self.wanted]
        strangers = list(known) if (kind, name) in self.beside else strangers
        if close := nearest(name, strangers, _ALIKE):
            return f"; the nearest that occurs is `{close}`", known[close]
        return f"; the nearest that occurs is `{nearest(name, known)}`" if known else "", math.inf

    def _note(self, kind: str, text: str, time: float) -> None:
        seen = self.seen[kind]
        for name in labels_in(text) if kind == LABELS else [text]:
            whole = kind == LABELS and ";" in name
            if (kind, name) in self.wanted or (len(seen) < _KEPT and not whole):
                seen[name] = min(seen.get(name, math.inf), float(time))


@lru_cache(maxsize=1)
def _firsts(intake: IndexedBatch) -> list[tuple[str, str, float]]:
    """List the labels, types and attributes in some events, each with its kind and first time.
    Rules share the result."""
    batch, times = intake.batch, intake.fronts
    found = [(_TYPES, name, times[rows.min()]) for name, rows in intake.by_type.items()]
    for name, places in intake.by_name.items():
        rows = batch.attrs["row"][places]
        for kind, op in ((_OF_NODES, NODE), (_OF_EDGES, EDGE)):
            if len(own := rows[batch["op"][rows] == op]):
                found.append((kind, name, times[own.min()]))
    labelled = intake.nodes[batch.labels(intake.nodes) != ABSENT]
    codes, first = np.unique(batch["label"][labelled], return_index=True)
    labels = zip(batch.texts_of(codes), times[labelled[first]], strict=True)
    return found + [(LABELS, text, time) for text, time in labels]
