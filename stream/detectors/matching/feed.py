"""Turns the events that a rule can use into rows for its matcher."""

import math
from collections.abc import Callable

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.patterns.conditions import ID, ITSELF, holds
from graphvigil.scoring.rules import following
from graphvigil.scoring.rules.matcher import RuleMatcher
from graphvigil.scoring.rules.rows import picked
from graphvigil.stream.detectors.matching.details import Details
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.events.batch import ABSENT, Batch
from graphvigil.stream.events.columns import composed
from graphvigil.stream.events.digests import digests


class MatcherFeed:
    """Converts batches of events into rows in a rule matcher's queue, and saves the edges' types,
    keys and attributes in `details`, to be shown in alerts."""

    def __init__(self, matcher: RuleMatcher, details: Details | None, serial: int = 0) -> None:
        self.matcher, self.details, self.serial = matcher, details, serial
        """The next one for events that have no serials."""
        self._mutable = [f for f in matcher.rule.node_features if f.attribute != ID]
        self._absent = [MatcherFeed(absent, None) for absent in matcher.absent]

    def take(self, intake: IndexedBatch, earliest: Callable[[Array], Array] | None = None) -> int:
        """Queue in a rule's matcher those events of the batch `intake` that the rule can use, and
        return how many. Each takes effect at its own time, but no sooner than the time that
        `earliest` gives for its index in the batch."""
        serials = intake.serials
        if serials is None:
            serials, self.serial = (
                self.serial + np.arange(len(intake.batch)),
                self.serial + len(intake.batch),
            )
        if any(not absence.follows for absence in self.matcher.rule.absences):
            first, lost = self.matcher.origin
            self.matcher.origin = min(first, intake.earliest), lost
        return sum(feed._take(intake, serials, earliest) for feed in (self, *self._absent))

    def _take(
        self, intake: IndexedBatch, serials: Array, earliest: Callable[[Array], Array] | None
    ) -> int:
        rule, batch = self.matcher.rule, intake.batch
        edges, fits = self._fitting(intake)
        nodes = intake.nodes
        if len(nodes):
            named = [intake.named(nodes, feature.attribute) for feature in self._mutable]
            nodes = nodes[np.logical_or.reduce([np.zeros(len(nodes), bool), *named])]
        others = [rows for rows in (intake.keyed, intake.removals, nodes) if len(rows)]
        rows = distinct(edges, *others) if others else edges
        if not len(rows):
            return 0
        events = picked(intake.events, rows)
        width = max(len(rule.node_features), len(rule.edge_features))
        values = np.full((len(rows), width), following.UNCHANGED)
        if earliest:
            events["at"] = np.maximum(events["at"], earliest(rows))
        events["serial"] = serials[rows]
        places = np.searchsorted(rows, edges) if others else slice(None)
        events["fits"][places], serials = fits, events["serial"][places]
        read = intake.reader(edges, of_edges=True)
        for column, feature in enumerate(rule.edge_features):
            itself = feature.attribute == ITSELF
            values[places, column] = serials if itself else feature.of(read(feature.attribute))
        if others:
            self._describe_nodes(intake, rows, events["op"], values)
        self._number(batch, events)
        self.matcher.queue.add(events, values)
        if details := self.details:
            details.add(intake, edges, serials)
            for value in rule.group_values:
                if value.feature.attribute != ID:
                    own = read if value.part.is_edge else intake.reader(nodes, of_edges=False)
                    details.spell(own(value.feature.attribute))
            if details.crowded:
                details.keep(self.matcher.serials(), self.matcher.values)
        return len(rows)

    def _fitting(self, intake: IndexedBatch) -> tuple[Array, Array]:
        """Return the rows of the edge events in the batch `intake` that meet the conditions of some
        edge of the rule's template, and for each a bit mask of those template edges."""
        rule = self.matcher.rule
        rows = intake.edges_of(rule.template.types)
        fits, read = np.zeros(len(rows), np.int32), intake.reader(rows, of_edges=True)
        for number, link in enumerate(rule.template.links if len(rows) else ()):
            fit = holds(link.conditions, read, len(rows)) & (intake.directed or link.bare)
            if rule.within is not None and rule.within < math.inf and not link.forbidden:
                fit &= intake.times[rows] > -math.inf
            fits[fit] |= 1 << number
        return rows[fits != 0], fits[fits != 0]

    def _describe_nodes(self, intake: IndexedBatch, rows: Array, ops: Array, values: Array) -> None:
        places = np.flatnonzero(ops == following.NODE)
        read, features = (
            intake.reader(rows[places], of_edges=False),
            self.matcher.rule.node_features,
        )
        for feature in self._mutable:
            column, named = features.index(feature), intake.named(rows[places], feature.attribute)
            values[places[named], column] = feature.of(read(feature.attribute))[named]
            values[ops == following.REMOVE_NODE, column] = feature.blank

    def _number(self, batch: Batch, events: Array) -> None:
        """In `events`, replace each source and target, an index into the batch's strings, by the
        number that the rule's matcher has for that node. An event that only removes an edge by its
        key needs no nodes, and gets -1."""
        ends = np.array([events["source"], events["target"]])
        ends[:, np.flatnonzero((events["op"] <= following.REMOVE_KEY) & (events["fits"] == 0))] = (
            ABSENT
        )
        used = (
            batch.used(ends) if len(batch.texts) < 32 * len(events) else distinct(ends[ends >= 0])
        )
        numbers = np.empty(len(batch.texts) + 1, np.int32)
        ids = composed(batch.texts_of(used))  # Those from a stored graph may not be.
        numbers[used], numbers[ABSENT] = self.matcher.numbers(ids, digests), -1
        events["source"], events["target"] = numbers[ends]
