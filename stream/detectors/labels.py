"""Compares a detector's alerts with known events, such as labelled attacks, for `backtest`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.alerts import Alert


class EventLabel(NamedTuple):
    """A node that took part in a known event, and when. All the labels of one event have its
    name."""

    name: str
    node: str
    start: float = -math.inf
    end: float = math.inf


class FoundEvents(NamedTuple):
    """Which known events some alerts found, and how soon."""

    delays: dict[str, float | None]
    """For each event that was found, the seconds from its start to the first alert, or None if it
    has no start."""
    incidents: dict[str, set[str]]
    """For each incident, the names of the known events that it found."""

    @property
    def unmatched(self) -> int:
        """The number of incidents that found no known event."""
        return sum(not events for events in self.incidents.values())


def matched(
    alerts: Iterable[Alert], labels: Sequence[EventLabel], reach: float = 0.0
) -> FoundEvents:
    """Work out which known events some alerts found. An alert finds an event if it names one of the
    event's nodes, for a time at which that node took part.

    A scan's alert is for its window. Any other is for the `reach` seconds up to its time.
    """
    by_node, starts, result = defaultdict(list), dict[str, float](), FoundEvents({}, {})
    for label in labels:
        by_node[label.node].append(label)
        starts[label.name] = min(label.start, starts.get(label.name, math.inf))
    for alert in alerts:
        if alert.status == "resolved" or alert.kind == "health":
            continue
        time, window = float(parse_time(alert.time)), alert.evidence.get("period_start")
        # A period does not hold the instant at which it ends.
        first, last = (parse_time(window), time - 1e-3) if window else (time - reach, time)
        near = (label for node in alert.nodes for label in by_node.get(node, ()))
        events = {label.name for label in near if label.start <= last and label.end >= first}
        result.incidents.setdefault(alert.incident, set()).update(events)
        for name in events - result.delays.keys():
            result.delays[name] = time - starts[name] if starts[name] > -math.inf else None
    return result
