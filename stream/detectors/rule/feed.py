"""Turns the events that a rule can use into rows for its matcher."""

import math

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.conditions import ID, ITSELF, holds
from graphvigil.scoring.rules import following
from graphvigil.scoring.rules.matcher import RuleMatcher
from graphvigil.stream.detectors.rule.details import Details
from graphvigil.stream.detectors.rule.intake import Intake
from graphvigil.stream.events.batch import ABSENT, EDGE, NODE, REMOVE_EDGE


class Feed:
    """An event takes effect at its own time. One that is more than `grace` late does so at the
    start of the round that its input had come to, so the batches' boundaries make no difference.
    """

    def __init__(self, matcher: RuleMatcher, grace: float, details: Details | None = None) -> None:
        self.matcher, self.details, self._grace = matcher, details, grace
        self.front, self.serial = -math.inf, 0
        """How far the input has come, and the serial of the next edge."""
        self._mutable = [f for f in matcher.rule.node_features if f.attribute != ID]

    def take(self, intake: Intake) -> Array:
        """Queue what the rule can use. Returns those rows of `following.EVENT`."""
        rule, batch = self.matcher.rule, intake.batch
        edges, fits = self._fitting(intake)
        nodes = intake.nodes
        if len(nodes):
            named = [intake.named(nodes, feature.attribute) for feature in self._mutable]
            nodes = nodes[np.logical_or.reduce([np.zeros(len(nodes), bool), *named])]
        others = [rows for rows in (intake.keyed, intake.removals, nodes) if len(rows)]
        rows = distinct(edges, *others) if others else edges
        events = np.zeros(len(rows), following.EVENT)
        if len(rows):
            width = max(len(rule.node_features), len(rule.edge_features))
            values = np.full((len(rows), width), following.UNCHANGED)
            self._place(intake, rows, events)
            places = np.searchsorted(rows, edges) if others else slice(None)
            serials = self.serial + np.arange(len(edges))
            events["fits"][places], events["serial"][places] = fits, serials
            read = intake.reader(edges, of_edges=True)
            for column, feature in enumerate(rule.edge_features):
                itself = feature.attribute == ITSELF
                values[places, column] = serials if itself else feature.of(read(feature.attribute))
            if others:
                self._describe_nodes(intake, rows, events["op"], values)
            self._number(intake, rows, events)
            self.matcher.add(events, values)
            if self.details:
                self.details.add(intake, edges, serials)
                if self.details.crowded:
                    self.details.keep(self.matcher.serials())
        self.serial += len(edges)
        self.front = max(self.front, intake.fronts[-1]) if len(batch) else self.front
        return events

    def _fitting(self, intake: Intake) -> tuple[Array, Array]:
        """The rows of the edges that can stand for some link, and as bits, for which."""
        rule = self.matcher.rule
        rows = intake.edges_of(rule.template.types)
        fits, read = np.zeros(len(rows), np.int32), intake.reader(rows, of_edges=True)
        for number, link in enumerate(rule.template.links if len(rows) else ()):
            fit = holds(link.conditions, read, len(rows)) & (intake.directed or link.bare)
            if rule.within is not None and rule.within < math.inf and not link.forbidden:
                fit &= intake.times[rows] > -math.inf
            fits[fit] |= 1 << number
        return rows[fits != 0], fits[fits != 0]

    def _place(self, intake: Intake, rows: Array, events: Array) -> None:
        """Fill in what each event does, and when."""
        batch, every = intake.batch, self.matcher.limits.every
        ops, keyed = batch["op"][rows], intake.keys[rows] != 0
        events["op"] = np.select(
            [ops == EDGE, ops == NODE, (ops == REMOVE_EDGE) & keyed, ops == REMOVE_EDGE],
            [following.EDGE, following.NODE, following.REMOVE_KEY, following.REMOVE_PAIR],
            following.REMOVE_NODE,
        )
        events["key"] = intake.keys[rows]
        events["time"] = at = intake.times[rows]
        events["serial"] = -1
        if (ops == NODE).any():  # one without a time has its arrival's, and must not wait for that
            at = np.where(ops == NODE, np.minimum(at, batch["place"][rows]), at)
        if self._grace < math.inf:
            settled = np.maximum(intake.fronts[rows], self.front) - self._grace
            at = np.maximum(at, np.floor(settled / every) * every)
        events["at"] = at

    def _describe_nodes(self, intake: Intake, rows: Array, ops: Array, values: Array) -> None:
        places = np.flatnonzero(ops == following.NODE)
        read, features = (
            intake.reader(rows[places], of_edges=False),
            self.matcher.rule.node_features,
        )
        for feature in self._mutable:
            column, named = features.index(feature), intake.named(rows[places], feature.attribute)
            values[places[named], column] = feature.of(read(feature.attribute))[named]
            values[ops == following.REMOVE_NODE, column] = feature.blank

    def _number(self, intake: Intake, rows: Array, events: Array) -> None:
        """Fill in the nodes. An event that only has a key to take away needs none."""
        bare = (events["op"] <= following.REMOVE_KEY) & (events["fits"] == 0)
        ends = np.where(bare, ABSENT, [intake.batch[end][rows] for end in ("node", "target")])
        numbers = np.zeros(len(intake.batch.texts) + 1, np.int32)
        numbers[ends] = 1
        used = np.flatnonzero(numbers[:-1]) if len(numbers) < 32 * len(rows) else distinct(ends)
        used = used[used != ABSENT]
        numbers[used], numbers[ABSENT] = self.matcher.numbers(intake.batch.texts_of(used)), -1
        events["source"], events["target"] = numbers[ends]
