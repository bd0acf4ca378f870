"""What other threads may read of an engine: plain values, copied by the thread that changes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphvigil.stream.detectors.base import Measure


@dataclass(frozen=True)
class DetectorView:
    """One detector."""

    status: dict[str, Any]
    """As the API lists it."""
    measures: list[Measure]
    firing: Mapping[str, int]
    """Its open incidents, by their kind."""
    waiting_since: float


@dataclass(frozen=True)
class Snapshot:
    """An engine, as of its last commit."""

    detectors: Mapping[str, DetectorView]
    outcomes: Mapping[tuple[str, str], int]
    watermark: float
    nodes: int
    edges: int
    measured_at: float
    """When the nodes and edges were counted."""

    def lags(self, now: float) -> dict[str, float]:
        """By detector, the age of the oldest input that it has yet to deal with."""
        since = {name: view.waiting_since for name, view in self.detectors.items()}
        return {name: max(0.0, now - at) if at < math.inf else 0.0 for name, at in since.items()}

    def status(self, name: str, now: float) -> dict[str, Any]:
        """A detector's status, with its lag."""
        return self.detectors[name].status | {"lag": round(self.lags(now)[name], 3)}
