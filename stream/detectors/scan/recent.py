"""The last few periods of a scan: its nodes, their counts, and the edges among them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import Map, map_from, taken
from graphvigil.stream.detectors.scan.reading import Reading

_HUB_FLOOR, _HUB_TIMES = 10, 4


@dataclass
class Row:
    """One period. Arrays go by node, but `edges`, which holds each pair as u << 32 | v."""

    period: int
    counts: Array
    means: Array
    arrived: Array
    """The share of the means that should have come by now."""
    dispersion: Array
    edges: Array
    reported: Array
    """Where an incident accounts for the count, which is then no evidence of another."""
    ranks: Array
    """The p-values of the nonparametric statistics, or empty."""
    levels: Array
    """The means without their cycles and the tide; NaN where they are not learnt."""
    cycles: Array
    reach: float = 1.0
    """The largest common rise that was ordinary."""
    missing: bool = False

    def reindex(self, sources: Array, targets: Array) -> None:
        self.counts, self.means = taken(self.counts, sources), taken(self.means, sources)
        self.dispersion, self.reported = (
            taken(self.dispersion, sources, 1),
            taken(self.reported, sources),
        )
        self.levels, self.cycles = taken(self.levels, sources, np.nan), taken(self.cycles, sources)
        self.arrived = taken(self.arrived, sources, 1)
        self.ranks = taken(self.ranks, sources, 1) if len(self.ranks) else self.ranks
        self.edges = targets[self.edges >> 32] << 32 | targets[self.edges & 0xFFFFFFFF]


@dataclass
class Recent:
    """Nodes go in the order of their ids, so that the order of events does not show."""

    ids: list[str] = field(default_factory=list)
    last_seen: Array = field(default_factory=lambda: np.empty(0))
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.places = {node: i for i, node in enumerate(self.ids)}

    def admit(self, reading: Reading, pinned: Collection[str], memory: float) -> Array | None:
        """Take on the reading's nodes, and drop those unseen for `memory` periods.

        If the nodes change, returns each one's former place, or -1.
        """
        named = {*reading.counts, *reading.linked, *pinned, *(a[1] for a in reading.amendments)}
        fresh = named.difference(self.places)
        self.last_seen[self.places_of(named - fresh)] = reading.period
        stale = self.last_seen < reading.period - memory
        if not fresh and not stale.any():
            return None
        ids = sorted([*fresh, *(self.ids[i] for i in np.flatnonzero(~stale).tolist())])
        sources = np.array([self.places.get(node, -1) for node in ids], np.int64)
        targets = np.full(len(self.ids), -1)
        targets[sources[sources >= 0]] = np.flatnonzero(sources >= 0)
        for row in self.rows:
            row.reindex(sources, targets)
            row.edges = row.edges[row.edges >= 0]
        self.ids, self.last_seen = ids, taken(self.last_seen, sources, reading.period)
        self.__post_init__()
        return sources

    def places_of(self, nodes: Iterable[str]) -> Array:
        return np.fromiter(map(self.places.__getitem__, nodes), np.int64)

    def by_node(self, values: Mapping[str, float], absent: float) -> Array:
        known = {node: value for node, value in values.items() if node in self.places}
        column = np.full(len(self.ids), absent)
        column[self.places_of(known)] = list(known.values())
        return column

    def edges_of(self, reading: Reading) -> Array:
        """Shares its memory with the last period's if they are the same."""
        u, v = np.sort(self.places_of(reading.linked)[reading.edges], axis=1).T
        edges = np.unique(u << 32 | v)
        return (
            self.rows[-1].edges
            if self.rows and np.array_equal(edges, self.rows[-1].edges)
            else edges
        )

    def within(self, periods: int) -> list[Row]:
        """The rows of the last so many periods."""
        return [row for row in self.rows if row.period > self.rows[-1].period - periods]

    def map_of(self, rows: list[Row], hubs: int | str | None) -> Map:
        """Every edge of those rows, but those of a hub."""
        keys = np.concatenate(list({id(row.edges): row.edges for row in rows}.values()))
        edges = np.c_[keys >> 32, keys & 0xFFFFFFFF]
        graph = map_from(edges, len(self.ids))
        degrees = np.diff(graph.starts)
        if hubs is None or not degrees.any():
            return graph
        usual = max(_HUB_FLOOR, _HUB_TIMES * np.median(degrees[degrees > 0]))
        is_hub = degrees > (usual if isinstance(hubs, str) else hubs)
        return map_from(edges[~is_hub[edges].any(axis=1)], len(self.ids)) if is_hub.any() else graph
