"""Guesses, for `init`, the source settings whose `map` converts another system's JSON log records
to events."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from graphvigil.files.formats.header import COUNTS, EDGES
from graphvigil.files.formats.messages import advice, listed
from graphvigil.files.formats.records import wrapping
from graphvigil.files.logs import first_records, records_table
from graphvigil.files.survey.roles import guessed_roles, guessed_time, named_ends, said, unit_of
from graphvigil.files.tables.reading import LayoutError
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import refuse_a_time_passed_over
from graphvigil.runtime.arrays import Array
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

_ATTRS, _SAMPLED = 20, 100_000
_KIND = re.compile(r"(?i)_path|@stream|(.*\.)?(event|method|operation|log)[_.]?(type|name|code)")
"""A pattern for the name of the field that says what kind of record it is."""


def source_of(path: Path, options: TableSettings) -> dict[str, Any]:
    """Guess the source settings for a JSON log: the `map` from its records' fields to events, and
    `each` if the records are wrapped in lists."""
    table = records_table(path, options, _SAMPLED)
    if not ("source" in options.columns or table.has(*COUNTS)):
        usual = [*map(table.get, EDGES)]
        ends = {r: c for r, c in named_ends(table).items() if c not in usual}
        table = table.with_roles(**said(table, ends))
    is_read = table.header.fits([EDGES, COUNTS])
    table = table.with_roles(**guessed_roles(table, set, is_read=is_read))
    if not table.header.fits([EDGES, COUNTS]):
        names = listed(table.header.names, 60)
        cause = f"cannot tell which fields name the nodes, of {names}. {advice([EDGES, COUNTS])}"
        raise LayoutError(table.error(cause))
    op = "edge" if table.has(*EDGES) else "count"
    roles = {"edge": (*EDGES, "type"), "count": ("node", "count", "stream")}[op]
    whole = ~np.any([table.no_ids(table[role]) for role in roles[:2]], axis=0)
    when, table = _conditions(table, whole), table.take(whole)
    if table.has("time") and table["time"].empty.any() and not table.header.is_chosen("time"):
        table = table.with_roles(**said(table, guessed_time(table.columns)))
    columns = {role: table[role] for role in (*roles, "time") if table.has(role)}
    columns = {role: c for role, c in columns.items() if role == "time" or not c.empty.any()}
    others = [c for c in table.others(*columns.values()) if c.name not in when]
    if "time" not in columns:
        refuse_a_time_passed_over(table, others)
    fields = {role.replace("count", "value"): column.name for role, column in columns.items()}
    rule: dict[str, Any] = {"op": op, "fields": fields}
    if "time" in columns and (unit := options.time_unit or unit_of(columns["time"]) or "s") != "s":
        rule["time_unit"] = unit
    if op == "edge" and (others := [column for column in others if not column.empty.all()]):
        fullest = sorted(others, key=lambda column: column.empty.sum())[:_ATTRS]
        rule["attrs"] = {re.sub(r"\W+", "_", c.name).strip("_"): c.name for c in fullest}
    each = wrapping(first_records(path))
    return ({"each": each} if each else {}) | {"map": [rule | ({"when": when} if when else {})]}


def _conditions(table: Table, whole: Array) -> dict[str, list[str]]:
    """Guess the filter that selects which of a JSON log's records become events, as allowed values
    by field. It comes from the `--where` options, and from the record types of the rows marked in
    `whole`, which have all the fields that an event needs."""
    when: dict[str, list[str]] = {}
    for test in table.options.where:
        if (column := table.named(test.column)) is not None:
            if not test.equal:
                raise table.error(f"--where {test}: a `map` can only name the values to keep")
            when.setdefault(column.name, []).append(test.value)
    kinds = [c for c in table.columns if _KIND.fullmatch(c.name) and not c.empty[whole].any()]
    if (kind := max(kinds, key=lambda column: len(column.coded.names), default=None)) is not None:
        names = kind.take(np.flatnonzero(whole)).coded.names
        # A connection has other records too, such as its alerts, and must count once.
        names = [name for name in names if name in ("flow", "conn")] or names
        if kind.name not in when and len(names) < len(kind.coded.names):
            log.info(
                "%s: only records whose `%s` is %s are used.", table.name, kind.name, listed(names)
            )
            when[kind.name] = names
    return when
