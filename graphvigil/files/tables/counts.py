"""Reads a table of counts, and refuses one in which it is unclear which rows add up."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphvigil.files.formats.column import Coded, Column, first_rows, grouped
from graphvigil.files.formats.header import key_of
from graphvigil.files.formats.messages import listed, option
from graphvigil.files.formats.satscan import is_cas
from graphvigil.files.tables.table import TOTALS, Table
from graphvigil.files.tables.times import TimeColumn, read_times, refuse_a_time_passed_over
from graphvigil.runtime.arrays import Array, Means, Times
from graphvigil.runtime.dates import is_date
from graphvigil.stream.events.times import DAY

AMOUNTS = ("count", "value", "total", "p")
"""The roles that can hold a row's amount. The first of them that a table has is read."""
SUPPRESSED = (
    r"(?i)(|n/?a|#n/a|nan|null|none|\?|x+|\*+|\.+|[-\x{2013}\x{2014}]+|:|~|(<=?|\x{2264}) ?\d+"
    r"|\d\d? ?(-|\x{2013}|to) ?\d\d?|\x{2026}|\[[a-z]+\]|s|n\.?[apr]\.?|suppressed|masked|redacted"
    r"|missing|unknown|not (available|reported))"
)
"""A pattern for the cells that mean a withheld or unknown count, such as `<5`, `1-4` or `*`."""
LARGEST = 1e12
_SUM = 20
"""A smaller count equals the sum of the others too easily by chance."""
_LARGEST_REGION = 0.08
"""Where a table has the sums of its regions, the largest is at least this share of its sum."""
_RISES = 30
"""Counts that rise this many times, with hardly a fall, are taken for running totals."""
_WHOLE = r"(?i)(all|totals?|overall|both|gesamt|insgesamt)([ _-].*)?"
_CODE = re.compile(r"-(99|88|77|(\d)\2\2+)(\.9+)?|9999+")
"""A pattern for the numbers that statisticians write for no value."""
_STRATUM = re.compile(r"(?i)stratum\d*")
_ROW_NUMBER = re.compile(r"(.*[_.])?(#|id|uid|uuid|no\.?|nr\.?|number|row|line|index|key|record)")


@dataclass(frozen=True)
class CountTable:
    """A table of counts or cases that has been read and checked. Arrays go by its rows."""

    table: Table
    role: str
    """The role of the column that the amounts come from: `count`, `value`, `total` or `p`."""
    nodes: Coded
    times: TimeColumn
    streams: Coded | None
    strata: Coded | None
    """Each row's stratum: its cells in the columns of the strata, joined by `|`."""
    amounts: Array
    """Each row's new count, never a running total. NaN where it is suppressed or unknown."""
    baselines: Means | None
    """Each row's expected count, or NaN where none is stated."""
    denominators: Array | None
    unread: list[str]
    """The names of the table's columns that were not used."""
    is_line_list: bool = False
    keys: Coded | None = None
    """The ids of a line list's cases."""
    reported: Array | None = None
    """The time at which each row was reported."""
    controls: Array | None = None
    """Each row's controls. Its denominator is then its cases and controls together."""

    def take(self, rows: Array) -> "CountTable":
        """Return the counts of only some rows, given by their indices or by a mask."""
        parts: dict[str, Any] = {"table": self.table.take(rows)}
        parts["times"] = self.times._replace(seconds=self.times.seconds[rows])
        for name, part in vars(self).items():
            if isinstance(part, Coded):
                parts[name] = Coded(part.codes[rows], part.names)
            elif isinstance(part, np.ndarray):
                parts[name] = part[rows]
        return replace(self, **parts)


def read_counts(table: Table, *, replacing: bool = False, once: bool = False) -> CountTable:
    """Read and check a table of counts, applying the options `where`, `strata` and `cumulative`.
    Raise `InputError` if it is unclear which rows add up.

    With `replacing`, a later row for a node and period replaces an earlier one. With `once`, for a
    one-off scan, counts need no time, as long as nothing is added up.
    """
    table = table.selected()
    table.refuse_a_last_row_of_sums()
    role = next(role for role in AMOUNTS if table.has(role))
    replacing = replacing or role == "total"
    nodes, times, layers = table.ids("node"), read_times(table), strata_columns(table)
    has_controls = role == "count" and table.options.columns.get("controls") != "none"
    has_controls &= table.has("controls")
    people = "controls" if has_controls else "denominator"
    read = map(table.get, (role, "node", "stream", "baseline", people))
    unread = table.others(*read, *times.columns, *layers)
    streams = table["stream"].coded if table.has("stream") else None
    strata = strata_of(layers)
    series = grouped(*(part.codes for part in (nodes, streams, strata) if part))
    cells = grouped(series, times.seconds)
    amounts, baselines = amounts_in(table, role), _stated(table, "baseline")
    has_sums = np.bincount(cells).max(initial=0) > 1
    if not times.columns and (has_sums or not once):
        refuse_a_time_passed_over(table, unread)
    if has_sums:
        _refuse_ambiguous_sums(table, cells, unread, replacing)
        _refuse_two_baselines(table, cells, None if replacing else baselines)
    for layer in layers:
        keys = (nodes, streams, *(other.coded for other in layers if other is not layer))
        wholes = grouped(times.seconds, *(key.codes for key in keys if key))
        refuse_a_stratum_of_sums(table, layer, wholes, amounts)
    if (denominators := _stated(table, people)) is not None:
        denominators = denominators + amounts if has_controls else denominators
        amounts[np.isnan(denominators)] = np.nan
    if gaps := int(np.isnan(amounts).sum()):
        row = int(np.isnan(amounts).argmax())
        is_code = table.options.missing and table[role].at(row) == "NA"  # Codes are rewritten so.
        first = f"on {table.unit} {table.lines[row]}" if is_code else repr(table[role].at(row))
        table.warn(
            f"{gaps:,} of its {len(table):,} counts are suppressed or missing, and are not taken "
            f"for 0. The first is {first}, of the node {nodes.at(row)!r}."
        )
    order = np.argsort(cells, kind="stable")
    if table.options.cumulative:
        amounts = _increments(table, amounts, series, times.seconds, order)
        if denominators is not None:
            denominators = _increments(table, denominators, series, times.seconds, order)
            amounts[~(denominators >= 0)] = np.nan
            denominators[np.isnan(amounts)] = np.nan
            if 2 * np.sum((amounts > 0) & (denominators < amounts)) > np.sum(amounts > 0):
                raise table.error(
                    f"--cumulative: `{table[people].name}` is no running total, as the "
                    "counts are; a population belongs in the node table"
                )
    elif table.options.cumulative is None and role in ("count", "value", "total"):
        _refuse_running_totals(table, role, amounts[order], series[order], times.seconds[order])
    others = [column.name for column in unread]
    counts = CountTable(
        table, role, nodes, times, streams, strata, amounts, baselines, denominators, others
    )
    return replace(counts, controls=denominators - amounts) if has_controls else counts


def refuse_a_covariate_read_as_time(counts: Table, covariates: int) -> None:
    """Raise `InputError` if a SaTScan `.cas` file's third column, read as a time, may really be a
    covariate: its values are small, and the file has fewer `covariates` than the population
    file."""
    fewer = is_cas(counts.name) and len(strata_columns(counts)) < covariates
    if fewer and (abs(read_times(counts).seconds) < 1e6).all():
        raise counts.error(
            "it has fewer covariates than the population, so its third column could be a time or a "
            "covariate; if it has no times, give --column time=none"
        )


def strata_columns(table: Table) -> list[Column]:
    """Return the columns that define strata: those in `strata`, or else `stratum`, `stratum1`…"""
    usual = [name for name in table.header.names if _STRATUM.fullmatch(name)]
    columns = map(table.named, dict.fromkeys(table.options.strata or usual))
    return [column for column in columns if column is not None]


def amounts_in(table: Table, role: str) -> Array:
    """Read the column that serves as `role`, such as `count` or `population`, as numbers, with NaN
    for withheld ones. Raise `InputError` for a number out of range."""
    low, high = {"p": (0, 1), "population": (0, 1e100)}.get(role, (-LARGEST, LARGEST))
    low = 0 if role in ("baseline", "denominator", "controls") else low
    numbers = table.numbers(table[role], SUPPRESSED)
    if "none" not in table.options.missing:
        table.refuse(
            _codes_among(numbers),
            lambda row: (
                f"`{table[role].name}` is {(code := f'{numbers[row]:.15g}')}, which looks like a "
                f"code for no value; give --missing {code}, or --missing none if it is a number"
            ),
        )
    cause = f"`{table[role].name}` must be from {low:g} to {high:g}"
    table.refuse((numbers < low) | (numbers > high), cause)
    return numbers


def _codes_among(numbers: Array) -> Array:
    """Mark the numbers that look like a code for no value: -99 or the like where nothing else is
    negative, a -9 that recurs so, and a 9999 that is far above all the rest."""
    negative, top = numbers[numbers < 0], np.fmax.reduce(numbers, initial=0)
    others = [n for n in np.unique(negative) if not _CODE.fullmatch(f"{n:.15g}")]
    if len(negative) and (not others or (others == [-9] and (negative == -9).sum() > 1)):
        return np.asarray(numbers < 0)
    is_code = (
        _CODE.fullmatch(f"{top:.15g}") and 0 < 20 * numbers[numbers < top].max(initial=0) < top
    )
    return np.asarray((numbers == top) & bool(is_code))


def _stated(table: Table, role: str) -> Array | None:
    return amounts_in(table, role) if table.has(role) else None


def strata_of(layers: list[Column]) -> Coded | None:
    """Return each row's stratum, named by its cells in these columns joined by `|`."""
    if not layers:
        return None
    keys = grouped(*(layer.coded.codes for layer in layers))
    _, rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    names = ["|".join(layer.coded.at(row) for layer in layers) for row in rows]
    return Coded(codes.astype(np.int32), names)


def refuse_a_node_of_sums(counts: CountTable, mapped: Callable[[], Collection[str]]) -> None:
    """Raise `InputError` if one node in a table of counts looks like a total of the others, as a
    country's row is among its regions.

    Such a node is not among the graph's ids, which `mapped` gives. It has a name such as `Total`,
    or counts as much as the graph's nodes do, alone or with the other unknown nodes. With no graph,
    it is compared with all the others.
    """
    table, (codes, names) = counts.table, counts.nodes
    if table.of_graph or counts.is_line_list or not len(table):
        return
    suspects = np.array(list(map(re.compile(TOTALS).fullmatch, names)), bool)
    totals = np.bincount(codes, np.nan_to_num(counts.amounts))
    if not (suspects.any() or totals.max() >= max(_SUM, _LARGEST_REGION * totals.sum())):
        return
    known = set(mapped())
    off = np.array([name not in known for name in names])
    largest = np.arange(len(names)) == np.where(off, totals, -np.inf).argmax()
    if len(names) > 3 and len(np.unique(totals)) > 2:
        suspects |= largest * _adds_up(counts, largest, ~largest, 1)
    if 0 < off.sum() < len(names) / 2:
        levels = round(totals[off].sum() / max(1, totals[~off].sum()))
        suspects |= largest * (
            _adds_up(counts, largest, ~off, 1) or _adds_up(counts, off, ~off, min(levels, 3))
        )
    for code in np.flatnonzero(suspects & off)[:1]:
        remedy = option("where", f"{table['node'].name}!={names[code]}")
        unmapped = " is not on the map, and" * bool(known)
        cause = f"the node {names[code]!r}{unmapped} looks like a sum of the others"
        table.refuse(codes == code, f"{cause}; leave it out with {remedy}")


def _adds_up(counts: CountTable, wholes: Array, parts: Array, levels: int) -> bool:
    """Whether the nodes in the mask `wholes` look like totals of those in `parts`, as a state is of
    its counties. At nearly every time their counts must sum to `levels` times those of `parts`, or
    a little more, to allow for cases that are suppressed or of no known place."""
    codes, gaps = counts.nodes.codes, np.isnan(counts.amounts)
    times = grouped(counts.times.seconds, *[counts.streams.codes] if counts.streams else [])
    weights = (np.where(gaps, 0, counts.amounts) * nodes[codes] for nodes in (wholes, parts))
    whole, rest, hidden = (np.bincount(times, w) for w in (*weights, gaps))
    fits = (whole >= 0.98 * levels * rest) & (whole <= levels * (1.15 * rest + 10 * hidden))
    return bool(whole.sum() >= _SUM and fits[whole > 0].mean() > 0.8)


def _refuse_ambiguous_sums(
    table: Table, cells: Array, unread: list[Column], replacing: bool
) -> None:
    """Refuse rows of one node, time, stream and stratum that differ in an unused column. Such rows
    might be parts that add up, or might overlap."""
    first = first_rows(cells)
    differing = []
    for column in unread:
        codes, distinct = column.encoded
        differs = codes != codes[first]
        revises = replacing and is_date(column.at(0))
        adds_up = _STRATUM.fullmatch(column.name) or revises
        if differs.any() and not (adds_up or _numbers_the_rows(distinct, len(table))):
            is_measure = not np.isnan(distinct.numbers()).all() and len(distinct) > 200
            differing.append((is_measure, len(distinct), int(differs.argmax()), column))
    if not differing:
        return
    (*_, row, column), *others = sorted(differing, key=lambda found: found[:2])
    values = column.take(np.flatnonzero(cells == cells[row])).coded.names
    whole = next((value for value in values if re.fullmatch(_WHOLE, value)), values[0])
    also = f" They also differ in {listed([other.name for *_, other in others])}." * bool(others)
    raise table.error(
        f"the node {table['node'].at(row)!r} has several counts for one time, which differ in "
        f"`{column.name}` ({listed(values)}), so it is unclear whether they add up.{also} Choose "
        f"rows as in {option('where', f'{column.name}={whole}')}, add parts up with "
        f"{option('strata', column.name)}, or give the column that tells them apart its role, as "
        f"in {option('column', f'stream={column.name}')} or --column node=NAME",
        row,
    )


def _numbers_the_rows(distinct: Column, rows: int) -> bool:
    """Whether a column only numbers the rows: all differ, and it is named so or counts up by 1."""
    if len(distinct) < rows:
        return False
    name = key_of(re.sub(r"(?<=[a-z])(?=I[Dd]$)", "_", distinct.name))
    numbers = np.sort(distinct.replaced(r"^\D+", "").numbers())
    return bool(_ROW_NUMBER.fullmatch(name)) or (rows > 2 and bool((np.diff(numbers) == 1).all()))


def _refuse_two_baselines(table: Table, cells: Array, baselines: Means | None) -> None:
    """Raise `InputError` if two rows of one node, time, stream and stratum both state an expected
    count: counts add up, but baselines do not."""
    if baselines is not None:
        stated = np.flatnonzero(~np.isnan(baselines))
        again = stated[first_rows(cells[stated]) != np.arange(len(stated))]
        table.refuse(
            np.isin(np.arange(len(table)), again),
            lambda row: f"the node {table['node'].at(row)!r} has a second row with a baseline",
        )


def refuse_a_stratum_of_sums(table: Table, layer: Column, wholes: Array, amounts: Array) -> None:
    """Refuse a stratum that is the sum of the others. It shows by a name such as `all`, or by
    holding half of nearly every node's count."""
    codes, names = layer.coded
    amounts = np.nan_to_num(amounts)
    largest = int(np.bincount(codes, amounts).argmax()) if len(codes) else 0
    own, sums = (np.bincount(wholes, amounts * mask) for mask in (codes == largest, True))
    halves = (2 * own == sums)[sums > 0]
    is_half = len(names) > 2 and len(np.unique(own)) > 5 and halves.mean() > 0.9
    for code, name in enumerate(names if len(names) > 1 else ()):
        if code == largest and (is_half or re.fullmatch(_WHOLE, name)):
            table.refuse(
                codes == code,
                f"the stratum {name!r} of `{layer.name}` looks like a sum of the others; leave it "
                f"out with {option('where', f'{layer.name}!={name}')}",
            )


def _refuse_running_totals(
    table: Table, role: str, amounts: Array, series: Array, times: Times
) -> None:
    """Refuse counts that nearly always rise, as running totals do. Published ones fall at times.
    The arrays must be in order of series and time."""
    steps = np.diff(times)
    # A period's `total` grows until the period ends, so only steps of a day or more tell.
    changes = np.diff(amounts)[(np.diff(series) == 0) & (steps > (role == "total") * (DAY - 1))]
    rises, falls, name = (changes > 0).sum(), (changes < 0).sum(), table[role].name
    named = re.search(r"(?i)(^|[^a-z])([ck]umul|cum([^a-z]|$))", name) and rises > 4 * falls
    if named or rises >= max(_RISES, 20 * falls):
        raise table.error(
            f"`{name}` rises {rises:,} times and falls {falls:,} times, as running totals do. Give "
            "--cumulative if they are, or --no-cumulative if they are new counts"
        )


def _increments(table: Table, totals: Array, series: Array, times: Times, order: Array) -> Array:
    """Turn running totals into new counts. A series that begins after the others starts from 0.

    What the totals at the table's first time were gathered over is unknown, so they give no count.
    """
    if not (np.ptp(times) if len(times) else 1) > 0:
        raise table.error("--cumulative: running totals of only one time give no new counts")
    totals, starts = totals[order], np.diff(series[order], prepend=-1) != 0
    before = np.where(starts, 0, np.roll(totals, 1))
    before[starts & (times[order] == times.min(initial=np.inf)) & (totals != 0)] = np.nan
    increments = np.empty_like(totals)
    increments[order] = totals - before
    return increments
