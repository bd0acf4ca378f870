"""Holds back a new scan's alerts while it goes through the time before it was added."""

from dataclasses import dataclass, field
from functools import partial

import msgspec

from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incidents, IncidentsRecord, Point
from graphvigil.stream.records import Record


class WithheldRecord(Record):
    """The saved incidents and alerts that a newly added scan holds back while it works through past
    events. The alerts are in JSON."""

    until: int
    incidents: IncidentsRecord
    health: IncidentsRecord
    alerts: list[str]
    courses: dict[str, list[Point]]


@dataclass
class Withheld:
    """The incidents and alerts that a newly added scan holds back while it works through past
    events. An incident that ends in that time is never sent."""

    until: int
    """Where the archive ended when the scan was added."""
    incidents: Incidents
    health: Incidents
    alerts: list[Alert] = field(default_factory=list)
    """The alerts of the open incidents, with their pictures drawn."""
    courses: dict[str, dict[float, Point]] = field(default_factory=dict)

    def restore(self, record: WithheldRecord) -> None:
        """Load from a checkpoint the incidents and alerts that a newly added scan holds back while
        it catches up on past events."""
        self.incidents.restore(record.incidents)
        self.health.restore(record.health)
        self.alerts = [msgspec.json.decode(alert, type=Alert) for alert in record.alerts]
        self.courses = {n: {p.start: p for p in points} for n, points in record.courses.items()}

    def hold(self, alerts: list[Alert]) -> None:
        """Add one period's alerts to those being held back, and discard the held alerts and chart
        data of incidents that have ended."""
        still_open = {incident.name for incident in (*self.incidents.open, *self.health.open)}
        for alert in alerts:
            alert.picture = alert.picture and alert.picture()
        self.alerts = [alert for alert in self.alerts + alerts if alert.incident in still_open]
        self.courses = {name: own for name, own in self.courses.items() if name in still_open}

    def release(self) -> list[Alert]:
        """Return the held-back alerts of the incidents that are still open, ready to send. Each
        picture is wrapped in a function again, as the engine expects of a job's alerts."""
        for alert in self.alerts:
            alert.picture = alert.picture and partial(dict, alert.picture)
        return self.alerts

    def record(self) -> WithheldRecord:
        """Return, as a record for a checkpoint, the incidents and alerts that a new scan is holding
        back while it works through past events."""
        return WithheldRecord(
            self.until,
            self.incidents.record(),
            self.health.record(),
            [msgspec.json.encode(alert).decode() for alert in self.alerts],
            {name: list(points.values()) for name, points in self.courses.items()},
        )
