"""Guesses the `map` that makes events of a system's own JSON records."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphvigil.files.formats.frames import tabulated
from graphvigil.files.formats.header import COUNTS, EDGES
from graphvigil.files.logs import first_records, holds_records
from graphvigil.files.tables.table import Table, read_table
from graphvigil.files.tables.times import refuse_a_time_passed_over
from graphvigil.stream.settings.tables import TableSettings

_ATTRS = 20
_UNITS = {"ms": 1e11, "us": 1e14, "ns": 1e17}
"""For each unit, the number above which a time is taken to be in it, and not in a coarser one."""


def map_for(path: Path, options: TableSettings) -> list[dict[str, Any]]:
    """Guess a `map` for a file of JSON records from their field names. Empty for a file of
    events."""
    if not holds_records(path):
        return []
    records = [dict(_flat(record)) for record in first_records(path)]
    table = read_table(tabulated(records), EDGES, COUNTS, options=options, name=str(path))
    op = "edge" if table.has(*EDGES) else "count"
    roles = {"edge": (*EDGES, "type"), "count": ("node", "count", "stream")}[op]
    columns = {role: table[role] for role in (*roles, "time") if table.has(role)}
    when = _conditions(table, roles[:2])
    others = [c for c in table.others(*columns.values()) if c.name not in when]
    if "time" not in columns:
        refuse_a_time_passed_over(table, others)
    fields = {role.replace("count", "value"): column.name for role, column in columns.items()}
    rule: dict[str, Any] = {"op": op, "fields": fields}
    if "time" in columns:
        latest = np.nan_to_num(columns["time"].numbers()).max()
        units = [unit for unit, least in _UNITS.items() if latest > least]
        rule |= {"time_unit": unit} if (unit := options.time_unit or [None, *units][-1]) else {}
    if op == "edge" and others:
        fullest = sorted(others, key=lambda column: column.empty.sum())[:_ATTRS]
        rule["attrs"] = {c.name.replace(".", "_"): c.name for c in fullest if "[" not in c.name}
    return [rule | ({"when": when} if when else {})]


def _conditions(table: Table, needed: tuple[str, ...]) -> dict[str, list[str]]:
    """Build a rule's `when` from `--where`, and from the kinds of record wanted in a Suricata
    log."""
    when: dict[str, list[str]] = {}
    for test in table.options.where:
        if (column := table.named(test.column)) is not None:
            if not test.equal:
                raise table.error(f"--where {test}: a `map` can only name the values to keep")
            when.setdefault(column.name, []).append(test.value)
    if (kinds := table.named("event_type")) is not None and kinds.name not in when:
        whole = ~np.any([table[role].empty for role in needed], axis=0)
        names = kinds.take(np.flatnonzero(whole)).coded.names
        if "flow" in names or not whole.all():  # A flow has other records too, such as its alerts.
            when[kinds.name] = ["flow"] if "flow" in names else names
    return when


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.") if prefix.count(".") < 3 else ()
        elif not isinstance(value, list):
            yield prefix + key, value
