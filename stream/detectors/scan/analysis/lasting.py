"""Follows the rises that last: a wave over most of the graph, and a node's steady new level. In
time, each is accepted as normal."""

from dataclasses import dataclass, field, replace
from itertools import filterfalse

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import SLOW, Control
from graphvigil.scanstats.surveillance.detection.outbreaks import Stays
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.scan.nodes import ScannedNodes
from graphvigil.stream.detectors.scan.reporting.course import Course
from graphvigil.stream.detectors.scan.reporting.incidents import WIDE, is_wide


@dataclass
class Part:
    """The model of one stream or stratum among a scan's counts, or of their total."""

    baseline: Baseline
    stays: Stays = field(default_factory=Stays)


@dataclass
class LastingRises:
    """Changes a scan's incidents and models in place, as its rises spread and last."""

    nodes: ScannedNodes
    incidents: Incidents
    courses: dict[str, Course]
    models: dict[str | None, Part]

    def follow_wave(self, design: Design, row: Row, stays: Stays) -> None:
        """Reclassify an incident that has spread over most of the graph as a rise of all nodes, and
        accept such a rise as the new normal once it has long been steady, by its `stays`.

        The incident's counts are then no longer set aside. They are learnt again, and scanned
        against the present level common to all nodes, so a local outbreak within the rise is still
        found.
        """
        control, means = design.control, row.as_usual().means(SLOW)
        if row.everywhere:
            self._widen(control, row, means)
        wave = next(filter(is_wide, self.incidents.open), None)
        observed, expected, watched = row.counts.sum(), means.sum(), np.array([wave is not None])
        high = watched & (row.common[SLOW] > control.raised * row.outlook.usual)
        done, levels = stays.settled(control, observed, expected, watched, high)
        if wave and len(done):
            olds = means[self.nodes.places_of(wave.nodes)].tolist()
            rises = ((float(levels[0]) * old, old) for old in olds)
            self.courses[wave.name].accepted |= zip(wave.nodes, rises, strict=True)
            for part in self.models.values():
                part.baseline.accept_everywhere(control)

    def _widen(self, control: Control, row: Row, means: Array) -> None:
        """If high nodes hold two thirds of the expected counts, `means`, make each incident that
        has a crowd of them a rise of all nodes."""
        high = row.counts > control.raised * replace(row, wide=True).as_usual().means(SLOW)
        if not 3 * means[high].sum() > 2 * means.sum():
            return
        for incident in self.incidents.open:
            nodes = self.nodes.places_of(incident.nodes)
            if high[nodes].sum() >= control.crowd:
                incident.keys = WIDE
                for part in self.models.values():
                    part.baseline.learn_claimed(nodes)

    def accept_levels(self, control: Control, name: str | None, watched: Array) -> None:
        """Accept as normal the level of each node that has long been steady in an incident: move
        its baseline in the stream or stratum `name` to that level, and note the change for the
        incident's `resolved` alert."""
        part = self.models[name]
        row = part.baseline.rows[-1]
        watched = watched & np.isnan(row.stated) if len(row.stated) else watched
        if not (watched.any() or part.stays.periods.any()):
            return
        high = row.reported | (row.counts > control.raised * row.means(SLOW))
        exposures = row.base * row.turned_out
        nodes, levels = part.stays.settled(control, row.counts, exposures, watched, high)
        part.baseline.accept(control, nodes, levels)
        for node, level in zip(nodes.tolist(), levels.tolist(), strict=True):
            local = filterfalse(is_wide, self.incidents.open)
            owner = next(i.name for i in local if self.nodes.ids[node] in i.nodes)
            if (course := self.courses.get(owner)) and (name is None or name in course.parts):
                old = float(self.models[None].baseline.rows[-1].means(SLOW)[node])
                rise = (level - row.levels[SLOW, node]) * row.base[node] * row.turned_out
                course.accepted.setdefault(self.nodes.ids[node], (old + float(rise), old))
