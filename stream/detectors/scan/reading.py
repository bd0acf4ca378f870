"""Defines `Reading`: the counts by node and the graph of one finished period, which are all that a
scan's analysis is given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graphvigil.runtime.arrays import NodePairs

_APART = "|\x1f"
"""Begins as a further cell of the stratum, which a table of populations passes over."""


class Amendment(NamedTuple):
    """A change that late events have made to one node's numbers in a closed period."""

    period: int
    node: str
    before: float
    """Its count until now. If that is NaN, `after` is only what was added."""
    after: float
    """Its count from now on, which is NaN if it has been revised to missing."""
    baseline: float = math.nan
    denominator: float = math.nan


@dataclass(frozen=True)
class Reading:
    """One period's numbers by node, and its graph. A count of NaN is missing."""

    period: int
    counts: Mapping[str, float]
    baselines: Mapping[str, float]
    linked: list[str]
    edges: NodePairs
    """Rows of two places in `linked`."""
    vouched: bool = False
    """Whether the feed is known to have been running, even if it counted nothing."""
    amendments: list[Amendment] = field(default_factory=list)
    columns: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The attributes that the scan reads, by name and node."""
    denominators: Mapping[str, float] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    """The nodes that should have reported and have not. Their counts are missing."""
    parts: Mapping[str, "Reading"] = field(default_factory=dict)
    """The numbers of each stream or stratum apart, by `part_name`. The graph is the whole's."""

    @property
    def late(self) -> list[Amendment]:
        """The corrections that late events have made to earlier periods' counts. If the counts are
        split by stream or stratum, the corrections come from those, which have them even where the
        total is missing."""
        own = [late for part in self.parts.values() for late in part.amendments]
        return own if self.parts else self.amendments

    def blank(self) -> "Reading":
        """Return an empty scan input for the same time period, with no counts and no edges."""
        return Reading(self.period, {}, {}, [], self.edges[:0])


def part_name(stratum: str, stream: str | None) -> str:
    """Return the key under which a scan keeps one stratum's counts: the stratum's name, joined with
    `stream` if the scan has several streams."""
    return stratum if stream is None else f"{stratum}{_APART}{stream}"


def stratum_and_stream(part: str) -> tuple[str, str]:
    """Split the key of a subset of a scan's counts, as `part_name` makes it, into (stratum,
    stream). Either is empty if the key has none."""
    stratum, found, stream = part.rpartition(_APART)
    return (stratum, stream) if found else (part, "")
