"""Areas as polygons: which of them touch, where their centres lie, and their outlines.

It needs the extra `geo`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
import shapely.affinity
from pyproj import CRS, Transformer

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.nodes import wrapped

_TOUCH = 1e-4
"""Two areas touch if the gap between them is within this share of the smaller one's width.
Published boundaries often miss each other by such a sliver."""
_POINTS, _DETAIL = 1500, 25
"""An outline is simplified to within 1 part in so many of the map's width, and of its own."""


@dataclass(frozen=True)
class Areas:
    """The shapes of a map's areas, with their ids, in the coordinate system `crs`. Without one,
    coordinates are taken for degrees if they lie in the range of degrees."""

    ids: list[str]
    shapes: Array
    crs: Any = None

    @classmethod
    def of(cls, ids: list[str], owners: Array, parts: Array, crs: Any) -> "Areas":
        """Build areas from shapes. `owners` gives each one's index in `ids`; those of an id are
        joined."""
        parts, shapes = shapely.force_2d(parts), np.empty(len(ids), object)
        broken = ~shapely.is_valid(parts)
        parts[broken] = shapely.make_valid(parts[broken], method="structure", keep_collapsed=True)
        shapes[owners] = parts
        for owner in np.flatnonzero(np.bincount(owners) > 1):
            shapes[owner] = shapely.union_all(parts[owners == owner])
        return cls(ids, shapes, None if crs is None else CRS.from_user_input(crs))

    @property
    def are_polygons(self) -> bool:
        """Whether any of the shapes is a polygon, so that shapes can touch."""
        return bool((shapely.get_dimensions(self.shapes) == 2).any())

    @cached_property
    def in_degrees(self) -> bool:
        """Whether `centres`, `outlines` and `joined` are in longitude and latitude."""
        if self._on_earth:
            return True
        west, south, east, north = shapely.total_bounds(self.shapes)
        return bool(-180.1 <= west <= east <= 360.1 and -90.1 <= south <= north <= 90.1)

    def adjacent(self) -> Array:
        """Return the pairs (u, v), with u < v, of areas that touch, if only at a point."""
        gaps, tree = _TOUCH * _widths(shapely.bounds(self.shapes)), shapely.STRtree(self.shapes)
        pairs = tree.query(self.shapes, "dwithin", gaps).T
        if self.in_degrees and not (self._on_earth and self.crs.is_projected):
            turned = shapely.transform(self.shapes, lambda xy: xy + np.array([360, 0]))
            across = tree.query(turned, "dwithin", gaps).T  # the date line
            pairs = np.concatenate([pairs, across, across[:, ::-1]])
        pairs, found = np.unique(np.sort(pairs), axis=0, return_counts=True)
        return np.asarray(pairs[(found > 1) & (pairs[:, 0] < pairs[:, 1])])

    def holding(self, points: Array, *, degrees: bool) -> Array:
        """Return the index of the area that holds each point, or -1. One on a border is in the
        first of its areas. Points are in `degrees`, or else in the areas' own coordinates."""
        tree = shapely.STRtree(self._on_globe if degrees and self.in_degrees else self.shapes)
        if degrees:
            points = np.column_stack([wrapped(points[:, 0]), points[:, 1]])
        rows, areas = tree.query(shapely.points(points), "intersects")
        owners = np.full(len(points), len(self.ids))
        np.minimum.at(owners, rows, areas)
        return np.where(owners < len(self.ids), owners, -1)

    def as_shown(self, points: Array) -> Array:
        """Convert points from the areas' own coordinates to those of `centres`."""
        moved = replace(self, shapes=shapely.points(points))
        return np.asarray(shapely.get_coordinates(moved._shown))

    def centres(self) -> Array:
        """Return each area's centroid as (x, y). An area may lie on both sides of the date line."""
        shapes = self._shown.copy()
        west, _, east, _ = shapely.bounds(shapes).T
        split = (east - west > 180) & self.in_degrees
        shapes[split] = shapely.transform(shapes[split], lambda xy: xy + 360 * (xy < [0, -np.inf]))
        points = shapely.get_coordinates(shapely.centroid(shapes))
        points[split & (points[:, 0] > 180), 0] -= 360
        return np.asarray(points)

    def outlines(self) -> dict[str, Any]:
        """Return simplified `outlines` to draw, as rings of [x, y] by id, and whether in
        `degrees`."""
        width = _widths(shapely.total_bounds(self._shown))
        tolerances = np.minimum(width / _POINTS, _widths(shapely.bounds(self._shown)) / _DETAIL)
        simple = shapely.simplify(self._shown, tolerances)
        polygons, owners = shapely.get_parts(simple, return_index=True)
        rings, parts = shapely.get_rings(polygons, return_index=True)
        outlines: dict[str, list[Any]] = {}
        for ring, owner in zip(rings, owners[parts], strict=True):
            digits = 1 - int(np.floor(np.log10(tolerances[owner])))
            points = shapely.get_coordinates(ring)[:-1].round(digits).tolist()
            outlines.setdefault(self.ids[owner], []).append(points)
        return {"outlines": outlines, "degrees": self.in_degrees}

    def joined(self, ids: Collection[str]) -> dict[str, Any] | None:
        """Return the union of the areas with these ids as a GeoJSON geometry, or None if there are
        none. As RFC 7946 asks, outer rings run anticlockwise and none crosses the date line."""
        wanted = set(ids)
        if not (own := [at for at, area in enumerate(self.ids) if area in wanted]):
            return None
        whole = shapely.union_all(self._on_globe[own] if self.in_degrees else self.shapes[own])
        return dict(shapely.orient_polygons(whole).__geo_interface__)

    @property
    def _on_earth(self) -> bool:
        """Whether the coordinate system is a real one. A GeoPackage names even an undefined one."""
        known = self.crs is not None and (self.crs.is_geographic or self.crs.is_projected)
        return known and not self.crs.name.lower().startswith("undefined")

    @cached_property
    def _on_globe(self) -> Array:
        """The shapes with longitudes from -180 to 180, cut where they cross the date line."""
        shapes = self._shown.copy()
        west, _, east, _ = shapely.bounds(shapes).T
        for at in np.flatnonzero((east - west > 180) | (east > 180) | (west < -180)):
            shapes[at] = shapely.union_all([_cut(part) for part in shapely.get_parts(shapes[at])])
        return np.asarray(shapely.make_valid(shapes, method="structure", keep_collapsed=True))

    @cached_property
    def _shown(self) -> Array:
        if not self._on_earth:
            return self.shapes
        move = Transformer.from_crs(self.crs, "OGC:CRS84", always_xy=True).transform
        return np.asarray(shapely.transform(self.shapes, move, interleaved=False))


def _cut(part: Any) -> Any:
    """Bring a point or a polygon within ±180°. An edge of over 180° goes the short way round,
    unless it runs along a pole from one side of the map to the other."""
    steps = abs(np.diff(shapely.get_coordinates(part)[:, 0]))
    if ((steps > 180) & (steps < 360)).any():
        part = shapely.transform(part, lambda xy: xy + 360 * (xy < [0, -np.inf]))
    part = shapely.make_valid(part, method="structure", keep_collapsed=True)
    turns = [shapely.affinity.translate(part, shift) for shift in (-360, 0, 360)]
    pieces = shapely.get_parts(shapely.intersection(turns, shapely.box(-180, -90, 180, 90)))
    return shapely.union_all(pieces[shapely.get_dimensions(pieces) == shapely.get_dimensions(part)])


def _widths(bounds: Array) -> Any:
    return (bounds[..., 2:] - bounds[..., :2]).max(axis=-1)
