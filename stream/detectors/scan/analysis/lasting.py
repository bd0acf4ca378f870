"""Follows the rises that last: a wave over most of the graph, and a node's steady new level. In
time, each is accepted as normal."""

from itertools import filterfalse
from typing import TYPE_CHECKING

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.surveillance.baseline.model import Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import SLOW, Control
from graphvigil.stream.detectors.scan.reporting.incidents import WIDE, is_wide

if TYPE_CHECKING:
    from graphvigil.stream.detectors.scan.analysis.scanner import Scanner


def follow_wave(scanner: "Scanner", design: Design, row: Row) -> None:
    """Reclassify an incident that has spread over most of the graph as a rise of all nodes, and
    accept such a rise as the new normal once it has long been steady.

    The incident's counts are then no longer set aside. They are learnt again, and scanned
    against the present level common to all nodes, so a local outbreak within the rise is still
    found.
    """
    control, means = design.control, row.as_usual().means(SLOW)
    for incident in scanner.incidents.open if row.everywhere else ():
        nodes = scanner.nodes.places_of(incident.nodes)
        high = nodes[row.counts[nodes] > means[nodes]]
        if len(high) >= control.crowd and 2 * means[high].sum() > means.sum():
            incident.keys = WIDE
            for part in scanner.models.values():
                part.baseline.learn_claimed(nodes)
    wave = next(filter(is_wide, scanner.incidents.open), None)
    observed, expected, watched = row.counts.sum(), means.sum(), np.array([wave is not None])
    high = watched & (row.common[SLOW] > control.raised * row.outlook.usual)
    done, levels = scanner.wave.settled(control, observed, expected, watched, high)
    if wave and len(done):
        olds = means[scanner.nodes.places_of(wave.nodes)].tolist()
        rises = ((float(levels[0]) * old, old) for old in olds)
        scanner.courses[wave.name].accepted |= zip(wave.nodes, rises, strict=True)
        for part in scanner.models.values():
            part.baseline.accept_everywhere(control)


def accept_levels(scanner: "Scanner", control: Control, name: str | None, watched: Array) -> None:
    """Accept as normal the level of each node that has long been steady in an incident: move
    its baseline in the stream or stratum `name` to that level, and note the change for the
    incident's `resolved` alert."""
    part = scanner.models[name]
    row = part.baseline.rows[-1]
    watched = watched & np.isnan(row.stated) if len(row.stated) else watched
    if not (watched.any() or part.stays.periods.any()):
        return
    high = row.reported | (row.counts > control.raised * row.means(SLOW))
    exposures = row.base * row.turned_out
    nodes, levels = part.stays.settled(control, row.counts, exposures, watched, high)
    part.baseline.accept(nodes, levels)
    for node, level in zip(nodes.tolist(), levels.tolist(), strict=True):
        local = filterfalse(is_wide, scanner.incidents.open)
        owner = next(i.name for i in local if scanner.nodes.ids[node] in i.nodes)
        if (course := scanner.courses.get(owner)) and (name is None or name in course.parts):
            old = float(scanner.baseline.rows[-1].means(SLOW)[node])
            rise = (level - row.levels[SLOW, node]) * row.base[node] * row.turned_out
            course.accepted.setdefault(scanner.nodes.ids[node], (old + float(rise), old))
