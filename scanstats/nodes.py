"""The input of a scan: a graph, and the counts, coordinates and other data of its nodes."""

import difflib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy

from graphvigil.runtime.arrays import Array, Counts, Mask, Means, NodePairs
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.errors import ScanError

EARTH_KM = 6371.0
NEIGHBOURS = 5
_PLANE = ("x", "y")
_GLOBE = (("lon", "lat"), ("longitude", "latitude"), ("lng", "lat"), ("long", "lat"))
COORDINATE_PAIRS = (_PLANE, *_GLOBE)
COORDINATES = frozenset(name for pair in COORDINATE_PAIRS for name in pair)
_FEW_PLACES = 300
"""Up to so many places, sorting all distances takes far less time than loading SciPy's tree."""


def coordinates_among(columns: Iterable[str]) -> tuple[list[str], bool]:
    """Return the names of the two coordinate columns, if there are any, and whether in degrees."""
    names = {name.lower(): name for name in columns}
    pair = next((pair for pair in COORDINATE_PAIRS if names.keys() >= set(pair)), ())
    return [names[name] for name in pair], pair != _PLANE


def wrapped(longitudes: Array) -> Array:
    """Bring longitudes within -180 to 180, where some maps count from 0 to 360."""
    return np.where(abs(longitudes) > 180, (longitudes + 180) % 360 - 180, longitudes)


@dataclass(frozen=True)
class Places:
    """The nodes' coordinates: rows of (x, y), or on a `globe` of (longitude, latitude) in degrees.
    Distances on the globe are in kilometres."""

    points: Array
    globe: bool

    @property
    def straight(self) -> Array:
        """The nodes' Cartesian coordinates, three-dimensional on a globe, so that straight-line
        distances are in the same order as the true ones."""
        if not self.globe:
            return self.points
        lon, lat = np.radians(self.points).T
        ring = np.cos(lat)
        return np.asarray(EARTH_KM * np.c_[ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)])

    def chord(self, distance: float) -> float:
        """Convert a distance along the surface to one between `straight` coordinates, rounded
        up."""
        if self.globe:
            distance = 2 * EARTH_KM * math.sin(min(math.pi, distance / EARTH_KM) / 2)
        return distance * (1 + 1e-12)

    def nearest(self, count: int) -> tuple[Array, Array]:
        """Return, by place, the `straight` distances to its `count` nearest places, itself among
        them, and their numbers. Past the last place, distances are infinite."""
        points = self.straight
        if len(points) > _FEW_PLACES:
            distances, nearest = scipy.spatial.KDTree(points).query(points, [*range(1, count + 1)])
            return np.asarray(distances), np.asarray(nearest)
        apart = np.full((len(points), max(count, len(points))), np.inf)
        apart[:, : len(points)] = np.sqrt(((points[:, None] - points) ** 2).sum(axis=2))
        nearest = np.argsort(apart, kind="stable")[:, :count]
        return np.take_along_axis(apart, nearest, 1), nearest

    def neighbours(self) -> NodePairs:
        """Return the pairs (u, v) that link each place to its `NEIGHBOURS` nearest, and to any as
        near."""
        if (count := len(self.points)) < 2:
            return np.empty((0, 2), np.int64)
        distances, nearest = self.nearest(min(count, 2 * NEIGHBOURS + 1))
        near = distances <= distances[:, [min(NEIGHBOURS, count - 1)]] * (1 + 1e-9)
        return np.column_stack([np.nonzero(near)[0], nearest[near]])

    def true_distance(self, straight: Array) -> Array:
        if not self.globe:
            return straight
        return np.asarray(2 * EARTH_KM * np.arcsin(np.minimum(1, straight / (2 * EARTH_KM))))


@dataclass(frozen=True)
class Redraw:
    """How to simulate counts with no cluster, where the baselines were fitted to the counts."""

    draw: Callable[[np.random.Generator], Array]
    description: str


@dataclass(frozen=True)
class Nodes:
    """The input of a scan: a graph, and the data on its nodes, as arrays in the order of `ids`.

    In a study of several `periods`, the counts, baselines, values and p-values go by period and
    then by node, and so do the columns that change.
    """

    ids: Sequence[str]
    graph: Map
    counts: Counts | None = None
    baselines: Means | None = None
    values: Array | None = None
    p: Array | None = None
    columns: Mapping[str, Array] = field(default_factory=dict)
    """The nodes' other attributes by name: NaN where missing, and text as the number `code`
    gives."""
    code: Callable[[str], float] = float
    names: Mapping[str, str] = field(default_factory=dict)
    """The nodes' display names by id, for reports."""
    periods: int | None = None
    redraw: Redraw | None = None
    trials: Array | None = None
    """In a case-control study, the cases and the controls together, in the shape of the counts."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array of counts: by node, or by period and node."""
        return (len(self.ids),) if self.periods is None else (self.periods, len(self.ids))

    @cached_property
    def whole(self) -> "Nodes":
        """Return the scan's node data without its axis of time, for evaluating constraints on sets:
        expected counts are summed over the periods, and attribute columns are averaged."""
        if self.periods is None:
            return self
        baselines = None if self.baselines is None else self.baselines.sum(axis=0)
        columns = _Averaged(self.columns)
        return Nodes(self.ids, self.graph, None, baselines, None, None, columns, self.code)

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

    def refuse(self, faulty: Mask, complaint: str) -> None:
        if faulty.any():
            node = self.ids[int(faulty.argmax()) % len(self.ids)]
            raise ScanError(f"{complaint} at the node {node!r}")

    @property
    def places(self) -> Places:
        names, globe = coordinates_among(self.columns)
        if not names:
            raise ScanError(
                "the nodes have no coordinates: columns `x` and `y`, or `lat` and `lon`"
            )
        points = np.column_stack([self.whole.numbers(name) for name in names])
        self.refuse(np.isnan(points).any(axis=1), "a coordinate is missing")
        self.refuse(globe & (abs(points[:, 1]) > 90), "the latitude is past 90")
        return Places(points, globe)


class _Averaged(Mapping[str, Array]):
    """A mapping of node columns in which each is averaged over the time periods, only when it is
    asked for."""

    def __init__(self, columns: Mapping[str, Array]) -> None:
        self._columns = columns

    def __getitem__(self, name: str) -> Array:
        if (column := self._columns[name]).ndim == 1:
            return column
        known, highest = ~np.isnan(column), np.fmax.reduce(column)
        steady = (np.fmin.reduce(column) == highest) | ~(highest < 1e200)  # text has no mean
        total = np.where(known & ~steady, column, 0).sum(axis=0)
        return np.asarray(np.where(steady, highest, total / np.maximum(known.sum(axis=0), 1)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
