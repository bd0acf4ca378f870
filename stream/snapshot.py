"""A snapshot of the engine: plain values that the engine's thread copies for other threads to
read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors.base import Measure
from graphvigil.stream.events.times import format_time

_DISABLING = ("blind", "model", "no_field", "never_matches", "no_counts")
"""The problems under which a detector finds nothing."""
STARVING = ("full", "rejecting", "silent")
"""The service's own problems that keep events from a detector."""


class Limit(NamedTuple):
    """The current use of a configured resource limit, and the consequence of reaching it."""

    what: str
    """The key of the configuration that sets the limit."""
    used: float
    limit: float
    past_it: str
    """The consequence of reaching the limit, in words."""


@dataclass(frozen=True)
class DetectorView:
    """One detector's status and metrics in a snapshot."""

    status: dict[str, Any]
    """The detector's status, as the API lists it."""
    measures: list[Measure]
    firing: Mapping[str, int]
    """The number of the detector's open incidents, by their kind."""
    waiting_since: float
    last_event: float
    silent_from: float

    def condition(self, now: float) -> str:
        """Return one word for the detector's health: its worst problem, such as `stopped` or
        `silent`, or its state if it has none."""
        state, problems = self.status["state"], self.status["problems"]
        faults = ["stopped"] * (state == "stopped")
        faults += [problem for problem in (*STARVING, *_DISABLING) if problem in problems]
        if self.last_event == -math.inf:
            faults.append("waiting")
        elif now > self.silent_from:
            faults.append("silent")
        return str(next(iter(faults + problems), state))


@dataclass(frozen=True)
class Snapshot:
    """A read-only copy of the engine's status and metrics as of its last commit, for other
    threads."""

    detectors: Mapping[str, DetectorView]
    outcomes: Mapping[tuple[str, str], int]
    sources: Mapping[tuple[str, str], bool]
    """By the name of a file or a topic and a problem, whether it has that problem."""
    limits: Sequence[Limit]
    archive: View
    watermark: float
    nodes: int
    edges: int
    measured_at: float
    """When the nodes and edges were counted."""

    def lags(self, now: float) -> dict[str, float]:
        """Return, by detector name, the age in seconds of its oldest unprocessed input, or 0 if it
        has none."""
        since = {name: view.waiting_since for name, view in self.detectors.items()}
        return {name: max(0.0, now - at) if at < math.inf else 0.0 for name, at in since.items()}

    def status(self, name: str, now: float) -> dict[str, Any]:
        """A detector's status, with its condition, its last event and its lag."""
        view = self.detectors[name]
        return view.status | {
            "condition": view.condition(now),
            "last_event": format_time(view.last_event) if view.last_event > -math.inf else None,
            "lag": round(self.lags(now)[name], 3),
        }
