"""The data of a one-off scan, as it comes from the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scanstats.clusters import Cluster
from graphvigil.scanstats.nodes import Nodes

if TYPE_CHECKING:
    from graphvigil.files.tables.geography import Areas


class CaseIds(NamedTuple):
    """The ids of a line list's cases, and each one's period and node."""

    ids: Array
    periods: Array
    nodes: Array

    def within(self, cluster: Cluster) -> list[str]:
        """Return the ids of the cases that lie in a cluster's nodes and periods."""
        first, end = cluster.interval
        during = (first <= self.periods) & (self.periods < end)
        return list(self.ids[during & np.isin(self.nodes, cluster.nodes)])


@dataclass(frozen=True)
class ScanData(Nodes):
    """The input of a one-off scan, with the period names, areas and cases that its result shows."""

    labels: Sequence[str] = ()
    """The start of each period, in a scan over time."""
    last_days: Mapping[str, str] = field(default_factory=dict)
    """By a period's label, its last day, which is what people are shown as a cluster's end."""
    span: str | None = None
    """The first and the last day of the counts, in words, if they have times."""
    period: float = 0.0
    areas: "Areas | None" = None
    cases: CaseIds | None = None
