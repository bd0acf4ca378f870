"""Works out the expected counts of a one-off scan, from baselines, populations or the cases."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from graphvigil.files.formats.messages import listed
from graphvigil.files.studies import population
from graphvigil.files.studies.cells import PlacedRows
from graphvigil.files.studies.controls import Controls
from graphvigil.files.studies.settings import OneScan
from graphvigil.files.studies.timeline import Timeline
from graphvigil.files.tables.counts import CountTable, amounts_in, strata_columns
from graphvigil.runtime.arrays import Array, Mask, Means
from graphvigil.scanstats.expected import Labelled, Permuted
from graphvigil.scanstats.nodes import Redraw

log = logging.getLogger(__name__)


class Baselines(NamedTuple):
    """Expected counts by period and node, a phrase that says how they were derived, and perhaps a
    function that simulates counts under the null hypothesis."""

    expected: Means
    basis: str
    redraw: Redraw | None = None


@dataclass
class Expectations:
    """Works out a one-off scan's expected counts from its tables and settings. Arrays go by period
    and node. A scan of one time has one period."""

    ids: list[str]
    counts: CountTable
    rows: PlacedRows
    """The rows of the table of counts."""
    tables: list[PlacedRows]
    """The tables that may have a `baseline` or a `population` column. The first that has is
    read."""
    censuses: PlacedRows | None
    timeline: Timeline
    settings: OneScan
    controls: Controls | None = None
    left_out: Mask = field(init=False)
    """Marks the cells that take no part: with only suppressed counts, or with cases but no
    population."""

    def __post_init__(self) -> None:
        self._known = ~np.isnan(self.counts.amounts)
        self._sums = self._grid(self.rows.summed(np.nan_to_num(self.counts.amounts)))
        self.left_out = self._grid(self.rows.summed(self._known) == 0)
        self._sums[self.left_out] = np.nan
        if self.controls:  # Labels are shuffled among all of a node's people, so all must be known.
            self.left_out.ravel()[self.rows.cells[~self._known]] = True
            self.left_out.ravel()[self.controls.rows.cells[np.isnan(self.controls.amounts)]] = True

    @cached_property
    def labelled(self) -> Labelled | None:
        """The Bernoulli null model fitted to the cases and controls, or None if the data has no
        controls."""
        return self.controls and self.controls.labelled(self.counts, self.rows, self.left_out)

    @property
    def has_people(self) -> bool:
        """Whether any table has a population, or the counts have denominators."""
        stated = any(rows.table.has("population") for rows in self.tables)
        return stated or self.censuses is not None or self.counts.denominators is not None

    def at_risk(self) -> Array:
        """Return the population at risk by period and node, in the shape of the counts, with 0
        where the scan leaves the count out."""
        people = self._people.counted(self.rows, self.counts)
        return np.asarray((people * ~self.left_out).reshape(self.rows.shape))

    def baselines(self) -> Baselines | None:
        """Compute the expected counts from the controls, a stated baseline, the permutation model
        or the population, or else equal shares. Return None for measured values or p-values that
        have no baseline."""
        settings, counted = self.settings, self.counts.role == "count"
        stated = next((rows for rows in self.tables if rows.table.has("baseline")), None)
        if not counted and (settings.permutation or self.censuses):
            raise self.counts.table.error("--permutation and --population need a `count`")
        if self.labelled:
            return self._among_controls(self.labelled)
        if settings.baseline is not None:
            return Baselines(
                settings.baseline * self._cover, f"{settings.baseline:g} at every node"
            )
        if settings.permutation:
            return self._permuted()
        if stated and not self.censuses:
            return self._stated(stated)
        if not counted:
            return None
        if self.censuses or (self.has_people and self._people.numbers.any()):
            return self._standardised(self._people, "the total count, shared by population")
        everyone = population.People(
            np.ones((1, 1, len(self.ids))),
            self.timeline.exposure[:, None],
            np.zeros(len(self.rows.cells), int),
            [],
        )
        equally = "the total count, shared equally, as there is no baseline or population"
        return self._standardised(everyone, equally)

    @cached_property
    def _people(self) -> population.People:
        if self.censuses:
            return population.from_censuses(self.censuses, self.counts, self.timeline)
        if self.counts.denominators is not None:
            return population.from_denominators(self.rows, self.counts, self.timeline)
        rows = next(rows for rows in self.tables if rows.table.has("population"))
        return population.from_column(rows, self.counts, self.timeline)

    @property
    def _cover(self) -> Array:
        """By period and node, the fraction of a full period that the data covers, or 0 where the
        scan leaves the count out."""
        exposure = self.timeline.exposure
        return np.asarray((exposure / exposure.max())[:, None] * ~self.left_out)

    def _grid(self, cells: Array) -> Array:
        return cells.reshape(len(self.timeline.starts), len(self.ids))

    def _stated(self, source: PlacedRows) -> Baselines:
        """Read a scan's expected counts from a table's `baseline` column. In a table of counts, the
        rows for one node and period add up. In a node table, a node's value applies to every
        period."""
        table, stated = source.table, amounts_in(source.table, "baseline")
        counted = ~np.isnan(self._sums)
        needed = self._known if source is self.rows else (counted.sum(axis=0) > 0)[source.cells]
        table.refuse(np.isnan(stated) & needed, lambda r: table.not_a_number(table["baseline"], r))
        if source is self.rows:
            expected = self._grid(source.summed(np.where(self._known, stated, 0)))
        else:
            expected = source.once("baseline", stated) * self._cover
        basis = "the baseline column"
        if absent := int((np.isnan(expected) & ~self.left_out).sum()):
            basis += (
                f", and 0 at the {absent} nodes{' and periods' * (len(expected) > 1)} without one"
            )
        return Baselines(np.nan_to_num(expected), basis)

    def _standardised(self, people: population.People, basis: str) -> Baselines:
        table = self.counts.table
        empty = (people.by_period == 0) & (self._sums > 0)
        if empty.any() and (empty == (self._sums > 0)).all() and self.censuses:
            raise self.censuses.table.error(f"it has nobody at any node with cases in {table.name}")
        if nobody := [self.ids[node] for node in np.flatnonzero(empty.any(axis=0))]:
            log.warning(
                "%d nodes have cases but no population, and take no part: %s.",
                *(len(nobody), listed(nobody)),
            )
            self.left_out = self.left_out | empty
        if lacking := [c.name for c in strata_columns(table) if c.name not in people.layers]:
            log.warning(
                "Expected counts are not adjusted for %s: that takes a population by stratum.",
                listed(lacking),
            )
        fit, redraw = people.standardised(self.rows, self.counts, self.left_out), None
        if people.layers:
            basis = f"each stratum's cases, shared by its population, for {listed(people.layers)}"
        if (people.layers or self.settings.over_time) and not (self._sums % 1 > 0).any():
            redraw = Redraw(fit.draw, basis.split(",")[0] + ", shared out anew at random")
        return Baselines(fit.baselines, basis, redraw)

    def _among_controls(self, fit: Labelled) -> Baselines:
        settings = self.settings
        if settings.baseline or settings.permutation or self.censuses:
            raise self.counts.table.error(
                "its controls say what is expected, and so do --baseline, --permutation and "
                "--population. Give one, or --column controls=none"
            )
        for rows, role in product(self.tables, ("baseline", "population")):
            if rows.table.has(role):
                rows.table.warn(f"beside controls, `{rows.table[role].name}` is not used.")
        within = ", within each stratum" * bool(self.counts.strata)
        redraw = Redraw(fit.draw, f"the labels of cases and controls, shuffled{within}")
        return Baselines(fit.baselines, f"the cases, shared by cases and controls{within}", redraw)

    def _permuted(self) -> Baselines:
        counts, rows = self.counts, self.rows
        counts.table.refuse(np.isnan(counts.amounts), "--permutation cannot do without this count")
        strata = counts.strata.codes if counts.strata else np.zeros(len(rows.cells), int)
        periods, shape = self.timeline.rows, (len(self.timeline.starts), len(self.ids))
        fit = Permuted(strata, periods, rows.places, rows.netted(counts.amounts, strata), shape)
        within = ", within each stratum" * bool(counts.strata)
        redraw = Redraw(fit.draw, f"the cases' periods, shuffled{within}")
        return Baselines(fit.baselines, f"each node's share of each period's cases{within}", redraw)
