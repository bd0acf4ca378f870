"""Finds the edges of one node in the archive, in the order of their times."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from graphvigil.stream.archive.segments import Segment, may_mention, unpacked
from graphvigil.stream.archive.view import RecentEvents, Stretch, View
from graphvigil.stream.events.batch import EDGE, Batch


class Mark(NamedTuple):
    """An edge event's place in a listing: its time, and among equal times its position."""

    time: float
    position: int


@dataclass(frozen=True)
class Page:
    """One page of a node's edge events from the archive. Each event's `offset` is its position in
    the archive."""

    edges: Batch
    next: Mark | None
    """The mark of the page's last edge, if more edges follow it."""
    complete: bool
    """False if events of the times that were asked for may have left the archive."""


def edges_of(
    view: View, node: str, after: Mark, until: float, most: int, between: Callable[[], None]
) -> Page:
    """Return a page of a node's archived edge events by time: the first `most` past the cursor
    `after`, up to and including the time `until`.

    Segments are read by their earliest time, until no other can have an edge for the page.
    `between` is called before each, and may raise to abandon the search.
    """
    stretch = Stretch(after.time, math.nextafter(until, math.inf), 1 << EDGE)
    in_memory = view.recent[0].start if view.recent else view.end
    stored = (s for s in view.segments if s.start < in_memory and stretch.meets(s))
    parts: list[RecentEvents | Segment] = [
        *view.recent,
        *sorted(stored, key=attrgetter("earliest")),
    ]
    found, complete = Batch.blank(0), not after.time <= view.lost_until > -math.inf
    for part in parts:
        between()
        if isinstance(part, RecentEvents):
            events = part.events
        elif len(found) > most and part.earliest > found["time"][most]:
            break
        else:
            try:
                data = view.shelf.get(part)
            except KeyError:  # It has been dropped since the view was taken.
                complete = False
                continue
            if not may_mention(data, node):
                continue
            events = unpacked(data)[: in_memory - part.start]  # The rest are among the recent.
        new = _own(events, part.start, node, stretch, after)
        if len(new := new[(new["offset"] >= view.start) & (new["offset"] < view.end)]):
            found = Batch.join([found, new])
            found = found[np.lexsort((found["offset"], found["time"]))[: most + 1]].compact()
    if len(found) <= most:
        return Page(found, None, complete)
    last = Mark(float(found["time"][most - 1]), int(found["offset"][most - 1]))
    return Page(found[:most], last, complete)


def _own(events: Batch, start: int, node: str, stretch: Stretch, after: Mark) -> Batch:
    """Return a copy of the edge events that touch `node`, lie in the time range `stretch` and come
    past the cursor `after`. Each gets its archive position, counted from `start`, as its
    `offset`."""
    times, positions = events["time"], start + np.arange(len(events))
    wanted = stretch.holds(times, events["op"])
    wanted &= (times > after.time) | (positions > after.position)
    wanted &= events.among(events["node"], (node,)) | events.among(events["target"], (node,))
    own: Batch = events[wanted]
    own["offset"][:] = positions[wanted]
    return own
