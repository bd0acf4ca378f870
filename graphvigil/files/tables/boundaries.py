"""Boundary files: shapefiles, GeoJSON and GeoPackages, each a table with a shape for every row."""

import json
import logging
import os
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphvigil.files.formats.column import Column, first_rows, to_arrow
from graphvigil.files.formats.frames import arrow_table, as_text
from graphvigil.files.formats.header import EDGES, NODES
from graphvigil.files.formats.sheets import BOUNDARIES
from graphvigil.files.formats.text import read_bytes, sheet_of
from graphvigil.files.tables.table import Table, listed, name_of, table_among
from graphvigil.kernels import Array
from graphvigil.scanstats.nodes import COORDINATES, Places
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.tables import TableSettings

if TYPE_CHECKING:
    from graphvigil.files.tables.geography import Areas

log = logging.getLogger(__name__)


class _Layer(NamedTuple):
    attributes: Any
    shapes: Array
    crs: Any


@dataclass(frozen=True)
class Boundaries:
    """The areas of a boundary file, and the table of their attributes."""

    table: Table
    areas: "Areas"

    @property
    def centres(self) -> dict[str, Array]:
        """The two columns of coordinates, by area."""
        names = ("lon", "lat") if self.areas.in_degrees else ("x", "y")
        return dict(zip(names, self.areas.centres().T, strict=True))

    def adjacent(self) -> Array:
        """Rows of two areas that touch. Points have their near neighbours instead."""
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
        """A node table of the areas: their centres, and their names and populations if given."""
        ids = self.table["id"].coded
        rows = np.flatnonzero(first_rows(ids.codes) == np.arange(len(self.table)))
        roles = ((role, self.table.get(role)) for role in ("id", "name", "population"))
        columns = [Column(role, c.take(rows).cells) for role, c in roles if c is not None]
        columns += [Column(n, pa.chunked_array([to_arrow(v)])) for n, v in self.centres.items()]
        return Table(self.table.name, columns, self.table.lines[rows], unit="row")

    def as_edges(self) -> Table:
        """An edge table of the areas that are adjacent."""
        return pairs_as_edges(self.table.name, self.areas.ids, self.adjacent())


def pairs_as_edges(name: str, ids: list[str], pairs: Array) -> Table:
    """An edge table, from rows of two places in `ids`."""
    texts, ends = pa.chunked_array([ids], pa.string()), zip(EDGES, pairs.T, strict=True)
    columns = [Column(end, texts).take(places) for end, places in ends]
    return Table(name, columns, np.arange(len(pairs)), unit="row")


def read_boundaries(source: Any, options: TableSettings) -> Boundaries:
    """The areas in a file or a GeoDataFrame. Rows that share an id are parts of one area."""
    name = name_of(source, "boundaries")
    if isinstance(source, str | os.PathLike):
        layer = _chosen_layer(Path(source))
    elif hasattr(source, "geometry") and hasattr(source, "crs"):
        layer = _Layer(arrow_table(source), np.asarray(source.geometry, object), source.crs)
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


def attribute_sheets(path: Path) -> dict[str, Any]:
    """Each layer's attributes, by which a boundary file serves as any other table."""
    return {name: _read(path, name).attributes for name, _ in _layers(path)}


def _chosen_layer(path: Path) -> _Layer:
    """The one that the path names after a `#`, or else the only one of polygons."""
    layers, wanted = dict(_layers(path)), sheet_of(path)[1]
    shaped = [name for name, kind in layers.items() if kind]
    fitting = [name for name in shaped if "Polygon" in layers[name]] or shaped
    if not shaped:
        raise InputError(f"{path}: it has no shapes; give a shapefile, GeoJSON or a GeoPackage")
    if wanted not in shaped and (wanted or len(fitting) > 1):
        example = f"{sheet_of(path)[0].name}#{fitting[0]}"
        raise InputError(f"{path}: name one of the layers {', '.join(shaped)}, as in {example}")
    return _read(path, wanted or fitting[0])


def _layers(path: Path) -> list[tuple[str, str]]:
    """Names, and the kinds of their shapes."""
    file = sheet_of(path)[0]
    if not all(map(find_spec, ("pyogrio", "pyproj", "shapely"))):
        raise InputError(f"{path}: to read boundaries, run: pip install 'graphvigil[geo]'")
    if not file.is_file():
        raise InputError(f"{path}: there is no such file")
    if file.suffix.lower() not in (*BOUNDARIES, ".json", ".zip"):
        raise InputError(f"{path}: boundaries must be a shapefile (.shp), GeoJSON or a GeoPackage")
    for suffix in (".shx", ".dbf") if file.suffix.lower() == ".shp" else ():
        if not (file.with_suffix(suffix).exists() or file.with_suffix(suffix.upper()).exists()):
            raise InputError(f"{path}: a shapefile needs {file.stem}{suffix} beside it")
    import pyogrio

    try:
        return [(name, kind) for name, kind in pyogrio.list_layers(file.resolve())]
    except RuntimeError as error:
        raise InputError(f"{path}: cannot read it as boundaries: {_first(error)}") from None


def _read(path: Path, layer: str) -> _Layer:
    import pyogrio
    import shapely

    file = sheet_of(path)[0]
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of what is mended
            about, table = pyogrio.read_arrow(file.resolve(), layer=layer)
            table.validate(full=True)
            if not about["geometry_type"]:
                return _Layer(table, np.empty(0, object), None)
            geometry = about["geometry_name"] or "wkb_geometry"
            shapes = shapely.from_wkb(table[geometry].to_pylist(), on_invalid="fix")
        return _Layer(_with_ids(table.drop_columns(geometry), file), shapes, about["crs"])
    except (RuntimeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: cannot read it as boundaries: {_first(error)}") from None


def _with_ids(table: Any, file: Path) -> Any:
    """GDAL takes a GeoJSON feature's numeric `id` for a row number, which it also makes up."""
    if not file.suffix.lower().endswith("json") or "id" in map(str.lower, table.column_names):
        return table
    features = json.loads(read_bytes(file)).get("features", ())
    if len(features) != len(table) or not all("id" in feature for feature in features):
        return table
    return table.append_column("id", pa.array([as_text(feature["id"]) for feature in features]))


def _first(error: Exception) -> str:
    return str(error).split(";")[0][:200]
