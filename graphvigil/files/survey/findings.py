"""The facts about a set of files from which `init` chooses a configuration."""

import re
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphvigil.files.survey.traffic import Traffic
from graphvigil.files.tables.table import Table
from graphvigil.runtime.arrays import Array, Indices
from graphvigil.scanstats.nodes import COORDINATES, coordinates_among
from graphvigil.scoring.arrays import distinct
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT, COUNT, EDGE, NODE, Batch

_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}|[\da-fA-F]{0,4}(:[\da-fA-F]{0,4}){2,7}")


@dataclass
class Survey:
    """What `init` has found in a user's files: the part that each plays, and facts on their
    events."""

    tables: dict[str, Any]
    """The settings for reading tables: the options given, and any that the files make plain."""
    boundaries: Path | None = None
    population: Path | None = None
    nodes: Path | None = None
    edges: Path | None = None
    timed: list[Path] = field(default_factory=list)
    """The files to replay."""
    counts: list[Table] = field(default_factory=list)
    """The files to replay that are tables of counts."""
    sources: dict[Path, dict[str, Any]] = field(default_factory=dict)
    """For each file of a system's own JSON records, the `map` and `each` that make events."""
    attributes: set[str] = field(default_factory=set)
    has_edges: bool = False
    count_times: dict[str, set[float]] = field(default_factory=dict)
    """The distinct times of the counts, by stream."""
    edge_times: set[float] = field(default_factory=set)
    traffic: Traffic = field(default_factory=Traffic)
    has_coordinates: bool = False
    report_delays: list[Array] = field(default_factory=list)
    """The seconds from onset to report, for the cases that have a report date."""
    passed_over: dict[Path, InputError] = field(default_factory=dict)
    """The files that could not be used, each with the reason."""
    _numbers: dict[str, int] = field(default_factory=dict)
    _pairs: list[Array] = field(default_factory=list)

    @property
    def has_addresses(self) -> bool:
        """Whether most of the edges' nodes are IP addresses, to judge by the first thousand."""
        ids = list(islice(self._numbers, 1000))
        return 2 * sum(bool(_ADDRESS.fullmatch(node)) for node in ids) > len(ids)

    @property
    def has_triangles(self) -> bool:
        """Whether the graph of all the edges has a triangle. One of clients and servers has
        none."""
        keys = distinct(np.concatenate([np.empty(0, np.int64), *self._pairs]))
        ends, nodes = np.array([keys >> 32, keys & 0xFFFFFFFF]), len(self._numbers)
        # With each edge pointing to its busier end, a hub is the middle of few paths.
        rank = np.argsort(np.argsort(np.bincount(ends.ravel(), minlength=nodes)))
        upward = csr_array((np.ones(len(keys), bool), np.sort(rank[ends], axis=0)), (nodes, nodes))
        return bool((upward @ upward).multiply(upward).nnz)

    @property
    def edges_recur(self) -> bool:
        """Whether timed edges keep arriving through most of the data's time span. If they stop long
        before the counts do, they are taken as a fixed graph."""
        last = max(chain(self.edge_times, *self.count_times.values()), default=0)
        first = min(self.edge_times, default=0)
        return len(self.edge_times) > 1 and max(self.edge_times) - first > (last - first) / 2

    def note(self, batch: Batch) -> None:
        """Update the facts that `init` gathers from a batch of events: the times of counts and
        edges, node attributes, and reporting delays."""
        ops, times = np.where(batch["fault"] == ABSENT, batch["op"], -1), batch["time"]
        timed = ~np.isnan(times)
        for code in np.unique(batch["stream"][ops == COUNT]):
            own = np.unique(times[(ops == COUNT) & (batch["stream"] == code) & timed])
            self.count_times.setdefault(batch.texts[code], set()).update(own.tolist())
        self.has_edges |= bool((ops == EDGE).any())
        self._note_edges(batch, np.flatnonzero((ops == EDGE) & (batch["node"] != batch["target"])))
        self.edge_times.update(np.unique(times[(ops == EDGE) & timed] // 60 * 60).tolist())
        names = batch.texts_of(batch.used(batch.attrs["name"][ops[batch.attrs["row"]] == NODE]))
        self.has_coordinates |= bool(coordinates_among(names)[0])
        if len(delays := (batch["place"] - times)[batch["place"] > -np.inf]):
            self.report_delays.append(delays)
        self.attributes.update(n for n in names if n.lower() not in (*COORDINATES, "population"))

    def _note_edges(self, batch: Batch, rows: Indices) -> None:
        codes, places = np.unique([batch["node"][rows], batch["target"][rows]], return_inverse=True)
        numbers = [self._numbers.setdefault(n, len(self._numbers)) for n in batch.texts_of(codes)]
        ends = np.array(numbers, np.int64)[places].reshape(2, -1)
        self._pairs.append(distinct(ends.min(axis=0) << 32 | ends.max(axis=0)))
        self.traffic.note(batch, rows, ends)
