"""Reads a boundary file as areas with ids, which can serve as a node table and an edge table."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphvigil.files.formats.column import Column, column_of, first_rows
from graphvigil.files.formats.frames import arrow_table
from graphvigil.files.formats.header import EDGES, NODES
from graphvigil.files.formats.messages import listed
from graphvigil.files.formats.shapes import Layer, chosen_layer
from graphvigil.files.tables.reading import name_of, table_among
from graphvigil.files.tables.table import Table
from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.nodes import COORDINATES, Places
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.tables import TableSettings

if TYPE_CHECKING:
    from graphvigil.files.tables.geography import Areas

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Boundaries:
    """The areas of a boundary file, and the table of their attributes."""

    table: Table
    areas: "Areas"

    def adjacent(self) -> Array:
        """Return the pairs of areas that touch. If the shapes are points, pair near neighbours."""
        if not self.areas.are_polygons:
            return Places(self.areas.centres(), self.areas.in_degrees).neighbours()
        pairs, ids = self.areas.adjacent(), self.areas.ids
        islands = [ids[area] for area in np.setdiff1d(np.arange(len(ids)), pairs)]
        alone = f"; {len(islands)} touch no other: {listed(islands)}" * bool(islands)
        log.info(
            "%s: %d areas, with %d adjacencies%s.", self.table.name, len(ids), len(pairs), alone
        )
        return pairs

    def as_nodes(self) -> Table:
        """Build a node table of the areas: their centres, and their names and populations if
        given."""
        ids = self.table["id"].coded
        rows = np.flatnonzero(first_rows(ids.codes) == np.arange(len(self.table)))
        roles = ((role, self.table.get(role)) for role in ("id", "name", "population"))
        columns = [Column(role, c.take(rows).cells) for role, c in roles if c is not None]
        axes = ("lon", "lat") if self.areas.in_degrees else ("x", "y")
        columns += map(column_of, axes, self.areas.centres().T)
        return Table(self.table.name, columns, self.table.lines[rows], unit="row")

    def as_edges(self) -> Table:
        """Build an edge table that links adjacent areas."""
        return pairs_as_edges(self.table.name, self.areas.ids, self.adjacent())


def pairs_as_edges(name: str, ids: list[str], pairs: Array) -> Table:
    """Build an edge table from pairs of indices into `ids`."""
    columns = [column_of(end, ids).take(places) for end, places in zip(EDGES, pairs.T, strict=True)]
    return Table(name, columns, np.arange(len(pairs)), unit="row")


def read_boundaries(source: Any, options: TableSettings) -> Boundaries:
    """Read the areas in a file or a GeoDataFrame. Rows that share an id are parts of one area."""
    name = name_of(source, "boundaries")
    if isinstance(source, str | os.PathLike):
        layer = chosen_layer(Path(source))
    elif hasattr(source, "geometry") and hasattr(source, "crs"):
        layer = Layer(arrow_table(source), np.asarray(source.geometry, object), source.crs)
    else:
        raise InputError(f"{name}: give a path or a GeoDataFrame, not a {type(source).__name__}")
    import shapely

    from graphvigil.files.tables.geography import Areas

    placed = [column for column in layer.attributes.column_names if column.lower() in COORDINATES]
    table = table_among({"": layer.attributes.drop_columns(placed)}, [NODES], options, name)
    if len(table) != len(layer.shapes) or not len(table):
        raise table.error("some of its shapes have no id" if len(layer.shapes) else "it is empty")
    with np.errstate(invalid="ignore"):
        shaped = np.isfinite(shapely.bounds(layer.shapes)).all(axis=1)
    if not shaped.all():
        lacking = listed([table["id"].at(row) for row in np.flatnonzero(~shaped).tolist()])
        if not shaped.any():
            raise table.error(f"none of its areas has a shape: {lacking}")
        table.warn(f"passed over {lacking}, for lack of a shape.")
    ids = (table := table.take(shaped)).ids("id")
    return Boundaries(table, Areas.of(ids.names, ids.codes, layer.shapes[shaped], layer.crs))
