"""Tracks the event times of the removals that arrived lately, so that none is forgotten too soon.

The graph and the rules know only a removal's own time. A removal must outrank older events for
`horizon` after it arrived, whatever that time is.
"""

import math

from graphvigil.stream.events.batch import ABSENT, EDGE, NODE, REMOVE_EDGE, REMOVE_NODE, Batch

_ERAS = 8


class RecentRemovals:
    """Tracks the event times of recently arrived removals, so that each is remembered for the
    `horizon` after its arrival and older events cannot undo it.

    For each eighth of the horizon on the wall clock, it keeps that span's end and the earliest time
    of an event that can take something away: a removal, new values for a node, or an edge with a
    key.
    """

    def __init__(self, eras: list[tuple[float, float]] | None = None) -> None:
        self.eras = list(eras or ())

    def note(self, events: Batch, now: float, horizon: float) -> None:
        """Remember the earliest time of those newly applied events that can remove a node, an edge
        or a value. The graph must remember removals back to that time for `horizon` seconds from
        `now`, so that older events cannot undo them."""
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
