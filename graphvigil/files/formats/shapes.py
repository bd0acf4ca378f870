"""Reads shapefiles, GeoJSON and GeoPackages: layers of rows that each have a shape."""

import json
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphvigil.files.formats.frames import as_text
from graphvigil.files.formats.text import read_bytes, sheet_of
from graphvigil.runtime.arrays import Array
from graphvigil.stream.errors import InputError

BOUNDARIES = (".shp", ".geojson", ".gpkg")
"""The suffixes of boundary files. `--boundaries` also takes `.json` and `.zip`."""


class Layer(NamedTuple):
    """One layer of a boundary file: an Arrow table, each row's shape, and the coordinate system."""

    attributes: Any
    shapes: Array
    crs: Any


def attribute_sheets(path: Path) -> dict[str, Any]:
    """Read the attribute table of each layer, so that a boundary file can serve as a plain
    table."""
    return {name: _read(path, name).attributes for name, _ in _layers(path)}


def chosen_layer(path: Path) -> Layer:
    """Read the layer that the path names after a `#`, or else the file's only layer of polygons."""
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
    """List the name and the kind of shape of each layer in a boundary file."""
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


def _read(path: Path, layer: str) -> Layer:
    import pyogrio
    import shapely

    file = sheet_of(path)[0]
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of what is mended
            about, table = pyogrio.read_arrow(file.resolve(), layer=layer)
            table.validate(full=True)
            if not about["geometry_type"]:
                return Layer(table, np.empty(0, object), None)
            geometry = about["geometry_name"] or "wkb_geometry"
            shapes = shapely.from_wkb(table[geometry].to_pylist(), on_invalid="fix")
        return Layer(_with_ids(table.drop_columns(geometry), file), shapes, about["crs"])
    except (RuntimeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: cannot read it as boundaries: {_first(error)}") from None


def _with_ids(table: Any, file: Path) -> Any:
    """Add a GeoJSON file's feature ids as a column `id`. GDAL takes numeric ones for row
    numbers, and passes over a faulty feature, which is refused here."""
    if not file.suffix.lower().endswith("json"):
        return table
    features = json.loads(read_bytes(file)).get("features", ())
    if len(features) > len(table):
        raise ValueError(f"{len(features) - len(table)} of its features are not of type `Feature`")
    has_ids = len(features) == len(table) and all("id" in feature for feature in features)
    if not has_ids or "id" in map(str.lower, table.column_names):
        return table
    return table.append_column("id", pa.array([as_text(feature["id"]) for feature in features]))


def _first(error: Exception) -> str:
    return str(error).split(";")[0][:200]
