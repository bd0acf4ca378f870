"""Tracks the event times of the removals that arrived lately, so that none is forgotten too soon.

The graph and the rules know only a removal's own time. A removal must outrank older events for
`horizon` after it arrived, whatever that time is.
"""

import math

from graphvigil.stream.events.batch import ABSENT, EDGE, NODE, REMOVE_EDGE, REMOVE_NODE, Batch

_ERAS = 8


class RecentRemovals:
    """Tracks how far back the recently arrived removals are dated, so that none is forgotten too
    soon. For each eighth of the horizon on the wall clock, it keeps the end and the earliest time
    of an event that can take something away: a removal, a node's values, or an edge with a key."""

    def __init__(self, eras: list[tuple[float, float]] | None = None) -> None:
        self.eras = list(eras or ())

    def note(self, events: Batch, now: float, horizon: float) -> None:
        """Note the removals among some events that have just been applied."""
        ops, times = events["op"], events["time"]
        removing = (ops == REMOVE_EDGE) | (ops == REMOVE_NODE) | (ops == NODE)
        removing |= (ops == EDGE) & (events["key"] != ABSENT)
        earliest = float(times.min(initial=math.inf, where=removing & (times > -math.inf)))
        if earliest == math.inf:
            return
        if not self.eras or self.eras[-1][0] < now:
            self.eras.append((now + horizon / _ERAS, earliest))
        self.eras[-1] = self.eras[-1][0], min(self.eras[-1][1], earliest)

    def forgettable(self, now: float, horizon: float) -> float:
        """Return the event time up to which removals of nodes and edges may be forgotten, because
        all such removals arrived over `horizon` seconds ago."""
        self.eras = [era for era in self.eras if era[0] > now - horizon]
        return math.nextafter(min((era[1] for era in self.eras), default=math.inf), -math.inf)
