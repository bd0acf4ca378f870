"""Builds the epidemic curve of each open incident of a scan: its nodes' counts by period, from
before it began until now."""

import math
from collections.abc import Collection, Iterable
from itertools import chain

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.surveillance.baseline.model import Baseline
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import FAST, SLOW
from graphvigil.scanstats.surveillance.reordering import taken
from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incident, Point
from graphvigil.stream.detectors.scan.nodes import ScannedNodes
from graphvigil.stream.detectors.scan.reading import Amendment
from graphvigil.stream.detectors.scan.reporting.incidents import is_wide
from graphvigil.stream.detectors.scan.settings import ScanSettings
from graphvigil.stream.records import Record, frozen

_PERIODS, _CELLS = 28, 1_000_000
"""So many periods are kept after the model has dropped them, and fewer if their nodes are more."""
_COUNTS = 2


class CurvesRecord(Record):
    """The saved history for a scan's epidemic curves. For each older period, `earlier` has three
    rows by node index: the counts expected by the fast and the slow baseline, and those observed.
    `slow` names the open incidents found against the slow baseline."""

    earlier: dict[int, Array]
    slow: list[str]


class Curves:
    """The epidemic curves of a scan's incidents. It keeps counts for longer than the model does."""

    def __init__(
        self, settings: ScanSettings, nodes: ScannedNodes, baseline: Baseline, record: CurvesRecord
    ) -> None:
        self._settings, self._nodes, self._baseline = settings, nodes, baseline
        self._earlier, self._slow = dict(record.earlier), set(record.slow)
        self._ids, self._rows = list(nodes.ids), self._judged()

    def record(self) -> CurvesRecord:
        """Return, for a checkpoint, the older observed and expected counts that are kept for charts
        of a scan's incidents."""
        return CurvesRecord(dict(self._earlier), sorted(self._slow))

    def step(
        self,
        amendments: Collection[Amendment],
        before: Iterable[Incident],
        still_open: Collection[Incident],
        alerts: Iterable[Alert],
    ) -> dict[str, list[Point]]:
        """Update the history of counts after a period is scanned, and return the epidemic curves by
        incident id: recent counts by period, summed over every node that the incident has had. They
        cover the incidents open `before` the scan, and those `still_open` after it."""
        self._follow_nodes()
        self._amend(amendments)
        self._follow_rows()
        for alert in alerts:
            if reference := alert.evidence.get("reference"):
                (self._slow.add if reference == "slow" else self._slow.discard)(alert.incident)
        courses = self._courses(dict.fromkeys([*before, *still_open]))
        self._slow &= {incident.name for incident in still_open}
        return courses

    def _judged(self) -> list[Row]:
        """Return the recent periods that the baseline model holds, without the scan's first few,
        whose expected counts were unreliable."""
        return list(filter(self._settings.design.scans, self._baseline.rows))

    def _follow_nodes(self) -> None:
        """Reorder the kept counts of older periods to match the scan's present list of nodes. New
        nodes are appended, so this is needed only when some have been dropped."""
        ids = self._nodes.ids
        if ids[: len(self._ids)] != self._ids:
            former = {node: place for place, node in enumerate(self._ids)}
            sources = np.array([former.get(node, -1) for node in ids], np.int64)
            self._earlier = {
                period: frozen(taken(cells, sources)) for period, cells in self._earlier.items()
            }
        self._ids = list(ids)

    def _follow_rows(self) -> None:
        former, self._rows = self._rows, self._judged()
        held = {row.period for row in self._rows}
        self._earlier |= {row.period: _cells(row) for row in former if row.period not in held}
        room = min(_PERIODS, _CELLS // max(1, len(self._ids)))
        self._earlier = dict(sorted(self._earlier.items())[::-1][:room])

    def _amend(self, amendments: Collection[Amendment]) -> None:
        """Apply late counts to the older periods that the baseline model has dropped, and that are
        kept here for the charts."""
        places = self._nodes.places
        late = [a for a in amendments if a.period in self._earlier and a.node in places]
        copies = {}
        for period in {amendment.period for amendment in late}:
            cells = self._earlier[period]
            copies[period] = np.pad(cells, ((0, 0), (0, len(places) - cells.shape[1])))
        for period, node, before, after, *_ in late:
            counts, place = np.nan_to_num(copies[period][_COUNTS], copy=False), places[node]
            counts[place] = np.nan_to_num(after) + counts[place] * math.isnan(before)
        self._earlier |= {period: frozen(cells) for period, cells in copies.items()}

    def _courses(self, incidents: Collection[Incident]) -> dict[str, list[Point]]:
        """Return each incident's epidemic curve by id: the observed and expected counts of its
        nodes in each kept period. It sums one period at a time, to spare memory.

        A rise of all nodes is measured against the usual level, as its alerts are. That level is
        not kept for the periods that the model has dropped, so those since the incident opened are
        left out: their points stay as they were last returned.
        """
        if not (incidents and self._rows):
            return {}
        members = {i: self._nodes.places_of(i.told_nodes) for i in incidents}
        courses, newest = {i.name: list[Point]() for i in incidents}, self._rows[-1].period
        dropped = ((period, cells, None) for period, cells in self._earlier.items())
        held = ((row.period, _cells(row), row) for row in self._rows)
        for period, present, row in chain(dropped, held):
            start = float(self._settings.periods.start(period))
            for incident, nodes in members.items():
                cells = present
                if is_wide(incident) and row:
                    cells = _cells(row.as_usual())
                elif is_wide(incident) and start >= incident.opened:
                    continue
                sums = cells[:, np.sort(nodes[(nodes >= 0) & (nodes < cells.shape[1])])].sum(axis=1)
                observed = None if math.isnan(sums[_COUNTS]) else float(sums[_COUNTS])
                expected = round(float(sums[SLOW if incident.name in self._slow else FAST]), 6)
                raised = incident.began <= start and period <= newest - incident.quiet
                courses[incident.name].append(Point(start, observed, expected, raised))
        return courses


def _cells(row: Row) -> Array:
    """Return an array of three rows by node for one period of a scan: the counts that the
    fast-adapting and the long-run baseline expect once all late reports are in, and the observed
    counts, which are NaN if the period is missing."""
    cells = np.empty((3, len(row.counts)))
    for reference in (FAST, SLOW):
        cells[reference] = row.means(reference)
    cells[_COUNTS] = np.nan if row.missing else row.counts
    return frozen(cells)
