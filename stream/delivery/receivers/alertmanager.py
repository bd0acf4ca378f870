"""Keeps Alertmanager told of what is firing. It resolves an alert that it is not reminded of."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import (
    EndedError,
    Receiver,
    RefusedError,
    UndeliveredError,
    inert,
    listed,
)
from graphvigil.stream.delivery.receivers.posting import post
from graphvigil.stream.events.times import format_time
from graphvigil.stream.http import Client
from graphvigil.stream.settings.subscriptions import AlertmanagerSettings

_LIFETIME = 4
"""An alert outlives this many reminders that do not come."""
_AT_ONCE = 200
_DOUBT = 2.0
"""The seconds by which our idea of an instance's clock may be wrong."""


class _Instance:
    """One Alertmanager. It judges `endsAt` by its own clock, so times are given by that clock,
    which the `Date` of its answers shows."""

    def __init__(self, url: str) -> None:
        api = "/api/v2/alerts"
        self.client, self._ahead = Client(url.rstrip("/").removesuffix(api) + api), 0.0

    def post(self, body_at: Callable[[float], bytes]) -> None:
        date = post(self.client, body_at(time.time() + self._ahead), {})
        if date is not None and abs((ahead := date + 0.5 - time.time()) - self._ahead) > _DOUBT / 2:
            self._ahead = ahead
            post(self.client, body_at(time.time() + ahead), {})


class AlertmanagerReceiver(Receiver):
    """A group of Alertmanagers. All are told, and one is enough: the others catch up at a later
    reminder."""

    pages = True

    def __init__(self, settings: AlertmanagerSettings) -> None:
        self.reminder, self._labels = settings.resend, settings.labels
        self._instances = [_Instance(url.get_secret_value()) for url in settings.url]
        self._known_as: dict[str, dict[str, str]] = {}
        """By open incident, the labels under which it was last sent."""

    def deliver(self, alert: Alert) -> None:
        """Post one alert."""
        self._tell([alert])

    def remind(self, alerts: list[Alert]) -> None:
        """Post the open incidents again, before Alertmanager lets them lapse."""
        for start in range(0, len(alerts), _AT_ONCE):
            self._tell(alerts[start : start + _AT_ONCE])

    def close(self) -> None:
        """Close the connections."""
        for instance in self._instances:
            instance.client.close()

    def _tell(self, alerts: list[Alert]) -> None:
        """Post some alerts. One whose labels have changed also ends under its former labels."""
        failures: list[Exception] = []
        labelled = [(alert, self._labels_of(alert)) for alert in alerts]
        renamed = [
            (msgspec.structs.replace(alert, status="resolved"), self._known_as[alert.incident])
            for alert, labels in labelled
            if self._known_as.get(alert.incident, labels) != labels
        ]

        def body_at(now: float) -> bytes:
            return msgspec.json.encode([self._form(*each, now) for each in (*renamed, *labelled)])

        for instance in self._instances:
            try:
                instance.post(body_at)
            except (UndeliveredError, RefusedError) as error:
                failures.append(error)
            except EndedError as error:
                failures.append(UndeliveredError(str(error)))
        if len(failures) == len(self._instances):
            raise min(failures, key=lambda failure: isinstance(failure, RefusedError))
        for alert, labels in labelled:
            self._known_as[alert.incident] = labels
            if alert.status == "resolved":
                del self._known_as[alert.incident]

    def _labels_of(self, alert: Alert) -> dict[str, str]:
        """Return an alert's labels. Of the subscription's own `labels`, none can replace the three
        that name the incident."""
        given = {"severity": alert.severity, "episode": alert.episode, "tags": ",".join(alert.tags)}
        own = {"detector": alert.detector, "kind": alert.kind, "incident": alert.incident}
        labels = {name: value for name, value in given.items() if value}
        return {"alertname": "graphvigil", **labels, **self._labels, **own}

    def _form(self, alert: Alert, labels: dict[str, str], now: float) -> dict[str, Any]:
        """Return an alert in Alertmanager's form. Labels are its identity there, so the facts that
        change often go into annotations."""
        facts = {"summary": inert(alert.summary), "nodes": listed(alert, 100), "id": alert.id}
        given = {"description": alert.description, "runbook_url": alert.runbook}
        facts |= {name: text for name, text in given.items() if text}
        lasts = -_DOUBT if alert.status == "resolved" else _LIFETIME * self.reminder
        return {
            "labels": labels,
            "annotations": facts | {"score": f"{alert.score:.6g}", "time": alert.time},
            "startsAt": format_time(min(parse_time(alert.evidence["opened"]), now - _DOUBT - 1)),
            "endsAt": format_time(now + lasts),
        }
