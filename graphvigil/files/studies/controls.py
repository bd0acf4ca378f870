"""Reads the controls of a case-control study, and places them beside its cases."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphvigil.files.formats.column import Coded
from graphvigil.files.studies.cells import PlacedRows
from graphvigil.files.studies.timeline import Timeline, in_periods
from graphvigil.files.tables.counts import CountTable
from graphvigil.runtime.arrays import Array, Mask
from graphvigil.scanstats.expected import Labelled
from graphvigil.stream.detectors.scan.population import stratum_key


class Controls(NamedTuple):
    """The control group of a case-control scan: its table, each row's node and period, and the
    number of controls in each row."""

    counts: CountTable
    rows: PlacedRows
    amounts: Array

    def labelled(self, cases: CountTable, rows: PlacedRows, left_out: Mask) -> Labelled:
        """Fit the Bernoulli null model to the cases and these controls: within a stratum, everyone
        is equally likely to be a case. `left_out` marks the periods and nodes to exclude."""
        if bool(cases.strata) != bool(self.counts.strata):
            having, lacking = (cases, self.counts) if cases.strata else (self.counts, cases)
            raise lacking.table.error(f"it lacks the strata that {having.table.name} has")
        for table, amounts in (cases.table, cases.amounts), (self.counts.table, self.amounts):
            table.refuse((amounts < 0) | (amounts % 1 > 0), "cases and controls are whole people")
        if not np.nansum(self.amounts):
            raise self.counts.table.error("it has no controls")
        strata = np.unique(np.r_[_strata(cases), _strata(self.counts)], return_inverse=True)[1]
        cells, people = np.r_[rows.cells, self.rows.cells], np.r_[cases.amounts, self.amounts]
        ill, kept = people * (np.arange(len(cells)) < len(rows.cells)), ~left_out.ravel()[cells]
        return Labelled(strata[kept], cells[kept], ill[kept], people[kept], left_out.shape)


def shared_periods(
    cases: CountTable, controls: CountTable, length: float | None, nodes: int
) -> tuple[Timeline, Array]:
    """Divide the time span of the cases and controls together into periods of `length`. Return the
    timeline, whose `rows` are the cases' periods, and the period of each row of controls."""
    if np.isnan(controls.times.seconds).any() or not len(controls.table):
        raise controls.table.error("--over-time needs controls with times")
    count = len(cases.table)
    padded = cases.take(np.r_[:count, np.zeros(len(controls.table) * bool(count), int)])
    times = padded.times._replace(seconds=np.r_[cases.times.seconds, controls.times.seconds])
    timeline = in_periods(replace(padded, times=times), length, nodes)
    return replace(timeline, rows=timeline.rows[:count]), timeline.rows[count:]


def _strata(counts: CountTable) -> Array:
    codes, names = counts.strata or Coded(np.zeros(len(counts.table), int), [""])
    return np.asarray(np.array([stratum_key(name) for name in names], str)[codes])
