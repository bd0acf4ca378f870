"""Holds back a new scan's alerts while it goes through the time before it was added."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import msgspec

from graphvigil.stream.alerts import Alert
from graphvigil.stream.detectors.incidents import Incidents, IncidentsRecord, Point
from graphvigil.stream.records import Record


class WithheldRecord(Record):
    """See `Withheld`. The incidents of each kind come with the name that their ids are made of."""

    until: int
    incidents: tuple[str, IncidentsRecord]
    health: tuple[str, IncidentsRecord]
    alerts: list[str]
    courses: dict[str, list[Point]]


@dataclass
class Withheld:
    """Incidents that no subscriber knows of yet. One that ends meanwhile is never told."""

    until: int
    """Where the archive ended when the scan was added."""
    incidents: Incidents
    health: Incidents
    alerts: list[Alert] = field(default_factory=list)
    """Those of the open incidents, with their pictures drawn."""
    courses: dict[str, dict[float, Point]] = field(default_factory=dict)

    @classmethod
    def new(cls, until: int, incidents: Incidents, health: Incidents) -> Self:
        """For a scan with those published incidents. A namesake may have told of the very same
        outbreaks, so its last opening goes into the new ids."""

        def apart(told: Incidents) -> Incidents:
            name = f"{told.detector} {told.last_opened}" if told.last_opened else told.detector
            return Incidents(name, told.kind, told.patience)

        return cls(until, apart(incidents), apart(health))

    @classmethod
    def restored(cls, record: WithheldRecord, incidents: Incidents, health: Incidents) -> Self:
        """What a record was made of."""
        withheld = cls.new(record.until, incidents, health)
        for own, stored in (withheld.incidents, record.incidents), (withheld.health, record.health):
            own.detector = stored[0]
            own.restore(stored[1])
        withheld.alerts = [msgspec.json.decode(alert, type=Alert) for alert in record.alerts]
        withheld.courses = {n: {p.start: p for p in points} for n, points in record.courses.items()}
        return withheld

    def hold(self, alerts: list[Alert]) -> None:
        """Keep the alerts of one period, and drop all that is kept of the incidents that ended."""
        still_open = {incident.name for incident in (*self.incidents.open, *self.health.open)}
        for alert in alerts:
            alert.picture = alert.picture and alert.picture()
        self.alerts = [alert for alert in self.alerts + alerts if alert.incident in still_open]
        self.courses = {name: own for name, own in self.courses.items() if name in still_open}

    def release(self, incidents: Incidents, health: Incidents) -> list[Alert]:
        """Move the open incidents to the published ones, and return their alerts."""
        for own, told in (self.incidents, incidents), (self.health, health):
            told.open, last, former = own.copy().open, own.last_opened, told.last_opened
            if last and former:  # it must differ from every earlier one, for the next namesake
                last = max(last[0], former[0]), last[1] + former[1] + 1
            told.last_opened = last or former
        for alert in self.alerts:
            alert.detector = incidents.detector
            alert.picture = alert.picture and partial(dict, alert.picture)
        return self.alerts

    def record(self) -> WithheldRecord:
        """The incidents and their alerts, as they are stored."""
        return WithheldRecord(
            self.until,
            (self.incidents.detector, self.incidents.record()),
            (self.health.detector, self.health.record()),
            [msgspec.json.encode(alert).decode() for alert in self.alerts],
            {name: list(points.values()) for name, points in self.courses.items()},
        )
