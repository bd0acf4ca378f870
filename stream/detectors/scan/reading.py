"""What a closed period hands to the analysis."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graphvigil.runtime.kernels import Array


class Amendment(NamedTuple):
    """What late events have made of one node's numbers in a closed period."""

    period: int
    node: str
    before: float
    """Its count until now. If that is NaN, `after` is only what was added."""
    after: float
    baseline: float = math.nan
    denominator: float = math.nan


@dataclass(frozen=True)
class Reading:
    """One period's numbers by node, and its graph. A count of NaN is missing."""

    period: int
    counts: Mapping[str, float]
    baselines: Mapping[str, float]
    linked: list[str]
    edges: Array
    """Rows of two places in `linked`."""
    vouched: bool = False
    """Whether the feed is known to have been running, even if it counted nothing."""
    amendments: list[Amendment] = field(default_factory=list)
    columns: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The attributes that the scan reads, by name and node."""
    denominators: Mapping[str, float] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    """The nodes that should have reported and have not. Their counts are missing."""
