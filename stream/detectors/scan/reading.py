"""What a closed period hands to the analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from graphvigil.kernels import Array

Amendment = tuple[int, str, float, float]
"""A late count: its period and node, and the node's count there before and after. If the
first is NaN, the second is what was added."""


@dataclass(frozen=True)
class Reading:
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
