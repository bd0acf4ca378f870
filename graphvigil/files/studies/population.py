"""Reads populations by node, time and stratum, and derives expected counts from them."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphvigil.files.formats.column import Column, first_rows, grouped, joined
from graphvigil.files.formats.messages import listed, option
from graphvigil.files.studies.cells import PlacedRows
from graphvigil.files.studies.timeline import Timeline, calendar_unit, on_the_wall
from graphvigil.files.tables.counts import (
    CountTable,
    amounts_in,
    refuse_a_covariate_read_as_time,
    refuse_a_stratum_of_sums,
    strata_columns,
    strata_of,
)
from graphvigil.files.tables.reading import read_table
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import read_times, refuse_a_time_passed_over, time_columns
from graphvigil.files.tables.wide import with_populations
from graphvigil.runtime.arrays import Array, Mask, Times
from graphvigil.scanstats.expected import Standardised
from graphvigil.stream.detectors.scan.population import PopulationTable, stratum_key
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

_MOST = 100_000_000
"""The limit on the size of a population array: strata times censuses times nodes."""


@dataclass(frozen=True)
class People:
    """The population at risk in a one-off scan, by stratum (such as an age group), census date and
    node."""

    numbers: Array
    """The number of people, by stratum, census and node."""
    weights: Array | None
    """By period and census, its part in the period's person-time. None if each census is a
    period."""
    strata: Array
    """The stratum of each row of counts."""
    layers: list[str]
    """The columns that make the strata."""

    @property
    def by_period(self) -> Array:
        """By period and node, the mean number of people."""
        return self._means(self.numbers.sum(axis=0))

    def counted(self, rows: PlacedRows, counts: CountTable) -> Array:
        """Return the mean population at risk by period and node. A stratum, such as an age group,
        is left out wherever its case count is withheld or missing."""
        if not (self.layers and np.isnan(counts.amounts).any()):
            return self.by_period
        return np.asarray((self._means(self.numbers) * ~self._hidden(rows, counts)).sum(axis=0))

    def _means(self, people: Array) -> Array:
        if self.weights is None or self.weights.size == 1:
            return people
        spans = np.maximum(self.weights.sum(axis=1, keepdims=True), 1e-300)
        return np.asarray(self.weights / spans @ people)

    def _hidden(self, rows: PlacedRows, counts: CountTable) -> Mask:
        """Return a mask by stratum, period and node, true where the table of case counts has rows,
        but the count in every one is withheld or missing."""
        _check_size(counts.table, len(self.numbers) * (cells := np.prod(rows.shape)))
        hidden, gaps = np.zeros((len(self.numbers), cells), bool), np.isnan(counts.amounts)
        hidden[self.strata[gaps], rows.cells[gaps]] = True
        hidden[self.strata[~gaps], rows.cells[~gaps]] = False
        return hidden.reshape(len(hidden), -1, rows.shape[-1])

    def standardised(self, rows: PlacedRows, counts: CountTable, left_out: Mask) -> Standardised:
        """Compute expected counts by indirect standardisation: share each stratum's cases among
        periods and nodes by its population. Those marked in `left_out`, or whose count is withheld,
        get no share."""
        numbers, weights = self.numbers, self.weights
        if (left_out & (self.by_period > 0)).any() or np.isnan(counts.amounts).any():
            kept = ~(self._hidden(rows, counts) | left_out)
            numbers, weights = (numbers if weights is None else weights @ numbers) * kept, None
        amounts = np.where(left_out.ravel()[rows.cells], 0, np.nan_to_num(counts.amounts))
        cases = rows.netted(amounts, self.strata)
        empty = (numbers.sum(axis=(1, 2)) == 0)[self.strata] & (cases > 0)
        counts.table.refuse(empty, lambda row: self._nobody(counts.table, row))
        return Standardised(np.bincount(self.strata, cases, len(numbers)), numbers, weights)

    def _nobody(self, table: Table, row: int) -> str:
        cells = [f"{name}={c.at(row)}" for name in self.layers if (c := table.named(name))]
        remedy = option("where", cells[0].replace("=", "!=", 1)) if len(cells) == 1 else "--where"
        return (
            f"the population has nobody with {', '.join(cells)}. Spell the strata alike in both "
            f"tables, or leave such cases out with {remedy}"
        )


def population_table(source: Any, options: TableSettings, *, timed: bool) -> Table:
    """Read a population table, keeping the rows that meet `where`. If the counts are `timed`, a
    condition on time is not applied, so that every census is kept."""
    table = read_table(
        source, ("node", "population"), ("node",), options=options, name="population"
    )
    table = with_populations(table)
    options = table.options
    times = time_columns(table).values() if timed else ()
    where = [test for test in options.where if table.named(test.column) not in times]
    table = replace(table, options=options.model_copy(update={"where": where})).selected()
    table.refuse_a_last_row_of_sums()
    if not len(table):
        raise table.error("it has no rows")
    return table


def from_censuses(people: PlacedRows, counts: CountTable, timeline: Timeline) -> People:
    """Build a scan's population at risk from a separate population table. Its rows for one node,
    time and stratum add up."""
    table, (amounts, times) = people.table, _censuses(people.table)
    refuse_a_covariate_read_as_time(counts.table, len(strata_columns(table)))
    if np.ptp(times) and not counts.times.columns:
        column = next(iter(time_columns(table).values()))
        example = option("where", f"{column.name}={column.at(0)}")
        raise table.error(f"it has several times, and the counts have none; choose as in {example}")
    if np.ptp(times) and abs(times).max() < 1e6 < abs(timeline.steps).max():
        raise table.error("its times are small numbers, and not dates; write years in full")
    layers = [c for c in strata_columns(counts.table) if table.named(c.name) is not None]
    _refuse_a_stratum_under_another_name(table, counts.table, layers)
    return _people(people, amounts, times, counts, timeline, layers, repeated=False)


def _refuse_a_stratum_under_another_name(
    people: Table, counts: Table, shared: list[Column]
) -> None:
    """Refuse a population table that has a stratum of the counts under another column name. Its
    people would be added up, and the expected counts not adjusted as was asked."""
    read = people["node"], people["population"], *(people.named(layer.name) for layer in shared)
    for layer in (layer for layer in strata_columns(counts) if layer not in shared):
        values = set(map(stratum_key, layer.coded.names))
        for part in people.others(*read, *time_columns(people).values()):
            if 2 * len(values.intersection(map(stratum_key, part.coded.names))) > len(values):
                raise people.error(
                    f"it has no `{layer.name}`, but `{part.name}` has the same values. Name the "
                    "column alike in both tables"
                )


def read_census(source: Any, options: TableSettings) -> PopulationTable:
    """Read a population table into a `PopulationTable`, of people by stratum, census date and node,
    for a scan detector."""
    table = population_table(source, options, timed=True)
    (amounts, times), ids, layers = _censuses(table), table.ids("node"), strata_columns(table)
    names = list(dict.fromkeys(options.strata)) or [layer.name for layer in layers]
    places = [at for at, name in enumerate(names) if table.named(name) is not None]
    if lacking := [name for name in names if table.named(name) is None]:
        table.warn(f"it has no {listed(lacking)}, so expected counts are not adjusted for that.")
    codes, spelt = strata_of(layers) or (np.zeros(len(table), int), [""])
    strata, merged = np.unique(
        ["|".join(map(stratum_key, s.split("|"))) for s in spelt], return_inverse=True
    )
    cells = merged[codes], times, ids.codes
    censuses, people = _by_census(table, amounts, *cells, sizes=(len(strata), len(ids.names)))
    return PopulationTable(ids.names, strata.tolist(), places, censuses, people)


def _censuses(table: Table) -> tuple[Array, Array]:
    """Return the population and the census time in each row of a population table. A bare year or
    month stands for its middle."""
    amounts, times = amounts_in(table, "population"), read_times(table)
    table.refuse(np.isnan(amounts), lambda row: table.not_a_number(table["population"], row))
    parts = table.others(table["node"], table["population"], *times.columns)
    if not times.columns:
        refuse_a_time_passed_over(table, parts)
    seconds = np.nan_to_num(on_the_wall(times.seconds, table.options.timezone))
    _refuse_doubtful_sums(table, seconds, parts, amounts)
    return amounts, seconds + (calendar_unit(seconds) or 0) / 2


def from_column(people: PlacedRows, counts: CountTable, timeline: Timeline) -> People:
    """Build the population at risk from a `population` column of the counts or of a node table."""
    table, amounts = people.table, amounts_in(people.table, "population")
    if table is not counts.table:
        people.once(table["population"].name, amounts)
        return _people(people, amounts, np.zeros(len(table)), counts, timeline, [])
    times, known = np.nan_to_num(counts.times.seconds), ~np.isnan(amounts)
    moments, layers = grouped(people.places, times, known), strata_columns(table)
    if (amounts == amounts[first_rows(moments)])[known].all() and np.bincount(moments).max() > 1:
        layers = []  # Each stratum's row has the node's whole population.
    elif counts.strata:
        moments = grouped(moments, counts.strata.codes)
    table.refuse(
        known & (amounts != amounts[first_rows(moments)]),
        lambda row: (
            f"the id {counts.nodes.at(row)!r} has another row, with another "
            f"`{table['population'].name}`"
        ),
    )
    middles = timeline.starts[timeline.rows] + timeline.length / 2
    return _people(people, amounts, middles, counts, timeline, layers)


def from_denominators(rows: PlacedRows, counts: CountTable, timeline: Timeline) -> People:
    """Build the population at risk from the counts' denominators, which add up as counts do."""
    assert counts.denominators is not None
    layers = strata_columns(counts.table)
    strata = _matched(counts.table, counts.table, layers)[0]
    shape = strata.max(initial=0) + 1, len(timeline.starts), rows.shape[-1]
    _check_size(counts.table, np.prod(shape))
    numbers = np.zeros(shape)
    np.add.at(numbers, (strata, timeline.rows, rows.places), np.nan_to_num(counts.denominators))
    return People(numbers, None, strata, [layer.name for layer in layers])


def _people(
    rows: PlacedRows,
    amounts: Array,
    times: Times,
    counts: CountTable,
    timeline: Timeline,
    layers: list[Column],
    *,
    repeated: bool = True,
) -> People:
    cases, strata = _matched(counts.table, rows.table, layers)
    known = ~np.isnan(amounts) & (rows.places >= 0)
    sizes = max(cases.max(initial=0), strata.max(initial=0)) + 1, rows.shape[-1]
    columns = (column[known] for column in (amounts, strata, times, rows.places))
    censuses, numbers = _by_census(rows.table, *columns, sizes=sizes, repeated=repeated)
    return People(numbers, timeline.weights(censuses), cases, [layer.name for layer in layers])


def _by_census(
    table: Table,
    amounts: Array,
    strata: Array,
    times: Times,
    places: Array,
    *,
    sizes: tuple[int, int],
    repeated: bool = False,
) -> tuple[Array, Array]:
    """Gather population rows into an array by stratum, census and node, and return the census times
    and that array.

    `sizes` are the numbers of strata and of nodes. Rows for one element add up, or are averaged if
    `repeated` says that each gives its whole population.
    """
    censuses, which = np.unique(times, return_inverse=True)
    censuses = censuses if len(censuses) else np.zeros(1)
    shape = sizes[0], len(censuses), sizes[1]
    _check_size(table, size := np.prod(shape))
    cells = np.ravel_multi_index((strata, which, places), shape)
    sums, readings = (np.bincount(cells, w, size).reshape(shape) for w in (amounts, None))
    people = sums / np.maximum(readings, 1) if repeated else sums
    return censuses, _filled(people, readings > 0, censuses)


def _filled(numbers: Array, given: Array, times: Times) -> Array:
    """Fill in, by linear interpolation, the censuses that a node's stratum lacks."""
    for stratum, node in np.argwhere(given.any(axis=1) & ~given.all(axis=1)).tolist():
        own, series = given[stratum, :, node], numbers[stratum, :, node]
        series[:] = np.interp(times, times[own], series[own])
    return numbers


def _matched(counts: Table, people: Table, layers: list[Column]) -> tuple[Array, Array]:
    """Give the strata that the `layers` columns define the same integer codes in a table of counts
    and a population table. Return each table's codes by row."""
    codes = [np.zeros(len(counts) + len(people), int)]
    for layer in layers:
        places, names = joined("", [layer, people.named(layer.name) or layer]).coded
        spellings = list(map(stratum_key, names))
        codes.append(np.unique(spellings, return_inverse=True)[1][places])
    strata = np.unique(grouped(*codes), return_inverse=True)[1]
    return strata[: len(counts)], strata[len(counts) :]


def _refuse_doubtful_sums(table: Table, times: Times, parts: list[Column], amounts: Array) -> None:
    """Refuse a population table that repeats a row, or has a row that is the sum of others."""
    moments = grouped(table["node"].coded.codes, times)
    first = first_rows(moments)
    parts = [part for part in parts if (part.coded.codes != part.coded.codes[first]).any()]
    table.refuse(
        first_rows(grouped(moments, *(p.coded.codes for p in parts))) != np.arange(len(table)),
        lambda row: f"the node {table['node'].at(row)!r} has a second row for the same people",
    )
    for part in parts:
        others = (other.coded.codes for other in parts if other is not part)
        refuse_a_stratum_of_sums(table, part, grouped(moments, *others), amounts)
    if summed := [part.name for part in parts if part not in strata_columns(table)]:
        log.info("%s: its people are added up over %s.", table.name, listed(summed))


def _check_size(table: Table, size: Any) -> None:
    if size > _MOST:
        raise table.error("it has too many strata, times and nodes; use fewer --strata or periods")
