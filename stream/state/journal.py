"""The steps that a core takes. It has no other input, so taking them again gives the same state."""

import math
from collections.abc import Callable

import msgspec

from graphvigil.stream.alerts import Alert
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import Clock, Event, Heartbeat


class Batch(msgspec.Struct, tag="batch"):
    """Events in order, each with the time that had been reached in its own input. None stands for
    a record that held no event."""

    events: list[Event | None]
    places: list[float]
    complete: float
    quiet_until: float
    now: float


class Tick(msgspec.Struct, tag="tick"):
    waive_grace: bool = False


Step = Batch | Tick


class Entry(msgspec.Struct):
    """The steps of one commit, and the ids of the alerts that they raised."""

    steps: list[Step]
    alerts: list[str]


def take(
    core: Engine, step: Step, reject: Callable[[int, EventError], None] = lambda *_: None
) -> list[Alert]:
    """`reject` is told of each event that the core sets aside, by its number in the batch."""
    if isinstance(step, Tick):
        return core.tick(waive_grace=step.waive_grace)
    alerts, reached, complete, now = [], -math.inf, step.complete, step.now
    for number, (event, place) in enumerate(zip(step.events, step.places, strict=True)):
        if place > reached or type(event) is Heartbeat:
            reached = place
            alerts += core.advance(Clock(place, min(place, complete), now), event)
        if event is not None:
            try:
                core.apply(event, place)
            except EventError as error:
                reject(number, error)
    return alerts + core.advance(Clock(step.quiet_until, min(step.quiet_until, complete), now))
