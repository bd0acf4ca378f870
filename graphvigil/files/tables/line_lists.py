"""Line lists: tables with a row for each case, which has a place and a date but no count."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from graphvigil.files.formats.column import MISSING, Coded, Column, first_rows, grouped
from graphvigil.files.formats.header import EDGES, key_of
from graphvigil.files.formats.messages import listed, option
from graphvigil.files.tables.counts import (
    AMOUNTS,
    CountTable,
    read_counts,
    strata_columns,
    strata_of,
)
from graphvigil.files.tables.reading import read_table
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import (
    TimeColumn,
    is_dated,
    read_times,
    refuse_a_time_passed_over,
    time_columns,
    times_in,
)
from graphvigil.runtime.arrays import Array, Times
from graphvigil.runtime.dates import is_date
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.checks import MAX_ID_LENGTH
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

CASE_ID = re.compile(r"case_?(id|no\.?|nr\.?|number)?|record_?id")
_OF_A_CASE = re.compile(r"(.*_)?(age|sex|year|lat|lon|latitude|longitude|x|y|zip|id|code)(_.*)?")
"""A pattern for the names of numeric columns that describe a case, and so are no count."""
_CASE, _CONTROL = "(?i:cases?)", "(?i:controls?)"
_KINDS = 50
"""A column of text with more distinct values than this is neither a stratum nor a stream."""
_OTHER_KEYS = "name the cases' ids with --column key=NAME, or give --column key=none"


def is_line_list(table: Table) -> bool:
    """Whether a table has one case a row: a `node` and no count, but dates or case ids."""
    if table.has(*EDGES) or any(map(table.has, AMOUNTS)) or table.of_graph or not table.has("node"):
        return False
    header, times = table.header, time_columns(table)
    if table.options.columns.get("count") == "none" and times:
        return key_of(table["node"].name) != "id"
    keyed_as_nodes = key_of(table["node"].name) in ("id", key_of(header.own.get("id", "")))
    if keyed_as_nodes:
        timed = bool(times) and not header.names_outright("time")
        return header.is_chosen("id") and (_keys(table)[1] or (timed and header.is_chosen("node")))
    of_people = table.options.columns.get("count") == "none" or _statuses(table) is not None
    return is_dated(table) or _keys(table)[1] or of_people


def read_counted(table: Table, **how: bool) -> CountTable:
    """Read a table with one case a row, or one of aggregated counts, as a `CountTable`. `how` is
    passed on to `read_counts`."""
    if is_line_list(table):
        return _read_cases(table)
    counts = read_counts(table, **how)
    if (column := counts.table.get("reported")) is None or not _holds_dates(column):
        return counts
    unread = [name for name in counts.unread if name != column.name]
    return replace(counts, reported=_report_times(counts.table, counts.times), unread=unread)


def warn_of_unread(counts: CountTable, used: Collection[str] = ()) -> None:
    """Warn of unused columns in a table of counts that may matter, since they tell one node's rows
    apart as a stratum, a stream or a denominator would. The columns named in `used` are exempt."""
    if not counts.unread:
        return
    table, first = counts.table, first_rows(counts.nodes.codes)
    names = []
    for column in (c for c in table.columns if c.name in counts.unread):
        codes, distinct = column.encoded
        is_amount = not np.isnan(column.head(100).numbers()).all()
        of_nodes = (codes == codes[first]).all() and not (is_amount and len(distinct) > 1)
        if not (of_nodes or key_of(column.name) in used) and (is_amount or len(distinct) <= _KINDS):
            names.append(column.name)
    if names:
        table.warn(
            f"no use is made of {listed(names, 20)}. If one matters, give --strata, --where or "
            f"--column {'stream' if counts.is_line_list else 'denominator'}=NAME."
        )


def _holds_dates(column: Column) -> bool:
    known = np.flatnonzero(~column.matches(MISSING))
    return bool(len(known)) and (column.is_moment or is_date(column.at(int(known[0]))))


def _statuses(table: Table) -> Column | None:
    """Return the column of a line list that says `case` or `control` for each person, if any."""
    wanted = table.options.columns.get("controls") != "none"
    for column in (column for column in table.columns if column.is_text and wanted):
        if not (column.contains("trol") | column.contains("TROL")).any():
            continue
        values = column.encoded[1]
        if (well := values.matches(_CONTROL)).any() and (well.all() or values.matches(_CASE).any()):
            return column
    return None


def place_column(source: Any, options: TableSettings, ids: Collection[str]) -> str | None:
    """Return the name of the only column whose values are all among the graph's node `ids`, in a
    dated table with no `node` and no count column. Otherwise return None."""
    if "node" in options.columns:
        return None
    try:
        table = read_table(source, ("time",), options=options, name="counts")
    except InputError:
        return None
    if table.header.names_outright("node") or table.has(*EDGES) or any(map(table.has, AMOUNTS)):
        return None
    times, known = time_columns(table), {*ids, ""}
    fitting = [c for c in table.others(*times.values()) if known.issuperset(c.coded.names)]
    fitting = [column for column in fitting if len(column.coded.names) > 1]
    if not times or len(fitting) != 1:
        return None
    if fitting[0] is table.get("id") and (  # as in a node table
        key_of(fitting[0].name) == "id" or len(fitting[0].coded.names) == len(table)
    ):
        return None
    log.info("%s: `%s` holds the map's ids, so it is the `node`.", table.name, fitting[0].name)
    return fitting[0].name


def _keys(table: Table) -> tuple[Column | None, bool]:
    """Return the column of case ids, if any, and whether its name makes certain that it is that."""
    named = (c for c in table.others(_statuses(table)) if CASE_ID.fullmatch(key_of(c.name)))
    column, is_sure = table.get("key") or next(named, None), True
    if column is None:
        column, is_sure = table.named("id"), False
    unwanted = column is table.get("node") or table.options.columns.get("key") == "none"
    return None if unwanted else column, is_sure


def _read_cases(table: Table) -> CountTable:
    table = _dated(table.selected())
    nodes, times, layers = table.ids("node"), read_times(table), strata_columns(table)
    keys, is_sure = _keys(table)
    read = map(table.get, ("node", "stream", "reported"))
    statuses = _statuses(table)
    unread = table.others(*read, keys, statuses, *times.columns, *layers)
    if not times.columns:
        refuse_a_time_passed_over(table, unread)
    if not is_sure:
        _refuse_a_count_passed_over(table, unread, keys)
    reported = _report_times(table, times)
    if keys is not None:
        long = keys.lengths > MAX_ID_LENGTH
        table.refuse(long, f"`{keys.name}` has over {MAX_ID_LENGTH} characters")
        if reported is not None:
            _refuse_ids_of_many_cases(table, keys, nodes.codes, times.seconds)
        elif len(keys.encoded[1]) < len(table):
            _refuse_two_cases_with_one_id(table, keys)
    cases = CountTable(
        *(table, "count", nodes, times, table["stream"].coded if table.has("stream") else None),
        *(strata_of(layers), np.ones(len(table)), None, None, [column.name for column in unread]),
        is_line_list=True,
        keys=None if keys is None else keys.coded,
        reported=reported,
    )
    if statuses is None:
        return cases
    ill, well = statuses.matches(_CASE), statuses.matches(_CONTROL)
    table.refuse(
        ~(ill | well),
        f"`{statuses.name}` is neither `case` nor `control`; --where can leave it out",
    )
    log.info("%s: `%s` tells its cases from its controls.", table.name, statuses.name)
    return replace(cases, amounts=ill * 1.0, controls=well * 1.0, denominators=cases.amounts)


def _dated(table: Table) -> Table:
    """Fill in each missing onset date of a line list with that case's report date."""
    onset, report = table.get("time"), table.get("reported")
    if onset is None or report is None or not (gaps := onset.matches(MISSING)).any():
        return table
    table.warn(f"{gaps.sum():,} cases have no `{onset.name}`, so their `{report.name}` stands in.")
    blank = pc.match_substring_regex(onset.texts, f"^(?:{MISSING})$")
    return table.with_column(Column(onset.name, pc.if_else(blank, report.texts, onset.texts)))


def _report_times(table: Table, onsets: TimeColumn) -> Array | None:
    """Return when each case was reported, or its onset if that is later or the report is
    missing."""
    if (column := table.get("reported")) is None or not onsets.columns:
        return None
    times, known = onsets.seconds.copy(), np.flatnonzero(~column.matches(MISSING))
    times[known] = times_in(table, column, known)
    return np.asarray(np.maximum(times, onsets.seconds))


def _refuse_a_count_passed_over(table: Table, unread: list[Column], keys: Column | None) -> None:
    """Refuse to read a table as one case a row if an unused column looks like a count."""
    if (named := table.options.columns.get("count")) == "none":
        return
    if named:
        raise table.error(
            f"it has no column `{named}`; for one case a row, give --column count=none"
        )
    for column in unread:
        numbers = column.numbers()
        if _OF_A_CASE.fullmatch(key_of(column.name)) or not 2 * (numbers >= 0).sum() > len(table):
            continue
        rows = grouped(*(other.encoded[0] for other in table.others(column, keys)))
        if not column.is_moment and np.bincount(rows).max() == 1:
            raise table.error(
                f"it has no `count`, but `{column.name}` may be one. Give "
                f"{option('column', f'count={column.name}')}, or --column count=none if each row "
                "is one case"
            )


def _refuse_two_cases_with_one_id(table: Table, keys: Column) -> None:
    """Refuse differing rows with one case id, where no report date says which is the later."""
    first, rows = first_rows(keys.coded.codes), grouped(*(c.encoded[0] for c in table.columns))
    table.refuse(
        (rows != rows[first]) & ~keys.empty,
        lambda row: (
            f"the case {keys.at(row)!r} differs from its row on {table.unit} "
            f"{table.lines[first[row]]}. Keep one, or {_OTHER_KEYS}"
        ),
    )


def _refuse_ids_of_many_cases(table: Table, keys: Column, places: Array, onsets: Times) -> None:
    """Refuse a column of case ids that seem to be reused: rows of one id differ in place and
    date."""
    first = first_rows(keys.coded.codes)
    others = (places != places[first]) & (onsets != onsets[first]) & ~keys.empty
    if others.sum() > max(2, len(table) / 10):
        table.refuse(
            others,
            lambda row: (
                f"`{keys.name}` does not tell cases apart: {others.sum():,} rows have that of a "
                f"case with another place and date, as this one has that of {table.unit} "
                f"{table.lines[first[row]]}. Mend that, or {_OTHER_KEYS}"
            ),
        )


def latest(counts: CountTable) -> CountTable:
    """Keep only the last reported row of each case in a line list."""
    keys: Coded | None = counts.keys
    if keys is None:
        return counts
    reported = np.zeros(len(keys.codes)) if counts.reported is None else counts.reported
    order = np.argsort(reported, kind="stable")[::-1]
    kept = np.array([not name for name in keys.names], bool)[keys.codes]
    kept[order[np.unique(keys.codes[order], return_index=True)[1]]] = True
    return counts.take(kept)
