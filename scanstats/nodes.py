"""What a scan is given: a map, and what is known of each node."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.errors import ScanError

EARTH_KM = 6371.0
_PLANE = ("x", "y")
_GLOBE = (("lon", "lat"), ("longitude", "latitude"), ("lng", "lat"), ("long", "lat"))
COORDINATES = frozenset(name for pair in (_PLANE, *_GLOBE) for name in pair)


def coordinates_among(columns: Iterable[str]) -> tuple[list[str], bool]:
    """The two columns that place a node, or none, and whether they are degrees."""
    names = {name.lower(): name for name in columns}
    pair = next((pair for pair in (_PLANE, *_GLOBE) if names.keys() >= set(pair)), ())
    return [names[name] for name in pair], pair != _PLANE


@dataclass(frozen=True)
class Places:
    """Rows of (x, y), or of (longitude, latitude) in degrees, where distances are kilometres."""

    points: Array
    globe: bool

    @property
    def straight(self) -> Array:
        """Coordinates in which straight-line distances are ordered as the true ones are."""
        if not self.globe:
            return self.points
        lon, lat = np.radians(self.points).T
        ring = np.cos(lat)
        return np.asarray(EARTH_KM * np.c_[ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)])

    def true_distance(self, straight: Array) -> Array:
        if not self.globe:
            return straight
        return np.asarray(2 * EARTH_KM * np.arcsin(np.minimum(1, straight / (2 * EARTH_KM))))


@dataclass(frozen=True)
class Nodes:
    """Arrays go by the place of a node in `ids`."""

    ids: Sequence[str]
    graph: Map
    counts: Array | None = None
    baselines: Array | None = None
    values: Array | None = None
    p: Array | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)
    """Other facts by name: NaN where missing, and text as the number that `code` gives it."""
    code: Callable[[str], float] = float
    names: Mapping[str, str] = field(default_factory=dict)
    """By id, for those who read a report."""

    def raw(self, name: str) -> Array:
        if name not in self.columns:
            near = difflib.get_close_matches(name.lower(), self.columns, n=1, cutoff=0.5)
            hint = f"; the nearest is `{near[0]}`" if near else ""
            raise ScanError(f"the nodes have no column `{name}`{hint}")
        return self.columns[name]

    def numbers(self, name: str) -> Array:
        column = self.raw(name)
        self.refuse(column > 1e200, f"`{name}` is text, not a number,")
        return column

    def refuse(self, faulty: Array, complaint: str) -> None:
        if faulty.any():
            raise ScanError(f"{complaint} at the node {self.ids[int(faulty.argmax())]!r}")

    @property
    def places(self) -> Places:
        names, globe = coordinates_among(self.columns)
        if not names:
            raise ScanError(
                "the nodes have no coordinates: columns `x` and `y`, or `lat` and `lon`"
            )
        points = np.column_stack([self.numbers(name) for name in names])
        self.refuse(np.isnan(points).any(axis=1), "a coordinate is missing")
        self.refuse(globe & (abs(points[:, 1]) > 90), "the latitude is past 90")
        return Places(points, globe)
