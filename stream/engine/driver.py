"""Drives the core from one ordered sequence of events, whose own times are the clock."""

import math

from graphvigil.stream.alerts import Alert
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.schema import Clock, Event, Heartbeat, stamp


class Replay:
    def __init__(self, core: Engine) -> None:
        self.core = core
        self._alerts: list[Alert] = []

    def feed(self, event: Event, now: float) -> None:
        """May raise `EventError`. The alerts that time's passing raised are kept even so."""
        reached = min(stamp(event, now, self.core.settings.timezone), now)
        if reached > self.core.clock.reached or type(event) is Heartbeat:
            self._alerts += self.core.advance(Clock(reached, reached, now), event)
        self.core.apply(event)

    def tick(self, now: float) -> None:
        self._alerts += self.core.advance(Clock(-math.inf, -math.inf, now)) + self.core.tick()

    def finish(self, now: float) -> None:
        self._alerts += self.core.advance(Clock(-math.inf, -math.inf, now)) + self.core.finish()

    def take_alerts(self) -> list[Alert]:
        alerts, self._alerts = self._alerts, []
        return alerts
