"""Assigns a node to each row of a table of cases that are located only by coordinates."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphvigil.files.formats.column import Column, column_of, first_rows
from graphvigil.files.formats.header import EDGES, key_of
from graphvigil.files.formats.messages import option
from graphvigil.files.tables.boundaries import Boundaries
from graphvigil.files.tables.counts import AMOUNTS
from graphvigil.files.tables.line_lists import CASE_ID
from graphvigil.files.tables.reading import LayoutError, read_table
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import is_dated, time_columns
from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.nodes import COORDINATE_PAIRS, coordinates_among
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)

Areas = Callable[[], Boundaries | None]
"""Reads the boundaries, if there are any."""


def read_points(source: Any, options: TableSettings, refusal: InputError) -> Table:
    """Read a table whose rows are located by coordinates and have no node column. If it is no such
    table, raise `refusal`, the error from an earlier attempt to read it."""
    with suppress(LayoutError):
        table = read_table(source, *COORDINATE_PAIRS, options=options, name="counts")
        if has_only_points(table):
            return table
    raise refusal


def has_only_points(table: Table) -> bool:
    """Whether a table has coordinates, and no column for its nodes. An `id` is then a case's,
    unless there are counts beside it."""
    if table.has(*EDGES) or table.of_graph or not coordinates_among(table.header.names)[0]:
        return False
    if not table.has("node"):
        return True
    counted = any(map(table.has, (*AMOUNTS, "controls")))
    return key_of(table["node"].name) == "id" and not (counted or table.header.is_chosen("node"))


def describes_cases(table: Table) -> bool:
    """Whether a table has a column that only cases have: an onset, a report date or a case's id."""
    names = [key_of(column.name) for column in table.columns]
    return table.has("reported") or any("onset" in n or CASE_ID.fullmatch(n) for n in names)


def lists_cases(table: Table) -> bool:
    """Whether a table with coordinates lists dated cases, one a row, and not nodes."""
    return is_dated(table) and (describes_cases(table) or not table.has("id"))


def located(table: Table, areas: Boundaries | None) -> tuple[Table, Table | None]:
    """Put a `node` in place of each row's coordinates: the area that holds them, or else the point.

    Also returns a node table of those points, if any row is in no area.
    """
    table = table.selected()
    names, globe = coordinates_among(table.header.names)
    columns = [column for name in names if (column := table.named(name)) is not None]
    points = np.column_stack([table.numbers(column) for column in columns])
    remedy = option("where", f"{names[0]}!=")
    table.refuse(np.isnan(points).any(axis=1), f"it has no coordinates; {remedy} reads the others")
    table.refuse(globe & (abs(points[:, 1]) > 90), f"`{names[1]}` is past 90")
    ids, owners = np.empty(len(table), object), _owners(table, points, globe, areas)
    if areas:
        ids[owners >= 0] = np.array(areas.areas.ids, object)[owners[owners >= 0]]
    alone = np.flatnonzero(owners < 0)
    spelt = points[alone, ::-1] if globe else points[alone]  # as people write a latitude first
    ids[alone] = [f"{first:.15g} {second:.15g}" for first, second in spelt.tolist()]
    node = column_of("node", ids.tolist())
    cases = replace(table, columns=[node, *table.others(*columns)]).with_roles(node=node.name)
    if not (time_columns(table) or any(map(table.has, AMOUNTS))):
        cases = cases.with_roles(count="none")
    if not len(alone):
        return cases, None
    rows = alone[np.unique(first_rows(node.take(alone).coded.codes))]
    own = points[rows]
    if areas and not globe:
        own, globe = areas.areas.as_shown(own), areas.areas.in_degrees
    axes = map(column_of, ("lon", "lat") if globe else ("x", "y"), own.T)
    facts = [Column("id", node.take(rows).cells), *axes]
    return cases, Table(table.name, facts, table.lines[rows], unit=table.unit)


def _owners(table: Table, points: Array, globe: bool, areas: Boundaries | None) -> Array:
    """Return the index of the area that holds each point, or -1."""
    if areas is None or not len(points):
        return np.full(len(points), -1)
    owners = areas.areas.holding(points, degrees=globe)
    if (outside := owners < 0).all():
        raise table.error(
            f"none of its points lies in an area of {areas.table.name}. Name degrees `lon` and "
            "`lat`, and the coordinates of that file's own projection `x` and `y`"
        )
    if outside.any():
        table.warn(
            f"{outside.sum():,} of its {len(table):,} rows lie in no area, the first on "
            f"{table.unit} {table.lines[outside.argmax()]}. Each is at a point of its own."
        )
    log.info("%s: each row is placed in the area that holds its coordinates.", table.name)
    return owners
