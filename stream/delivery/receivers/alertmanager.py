"""Keeps Alertmanager told of what is firing. It resolves an alert that it is not reminded of."""

import time
from typing import Any

import msgspec

from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import (
    EndedError,
    Receiver,
    RefusedError,
    UndeliveredError,
    inert,
    listed,
)
from graphvigil.stream.delivery.receivers.posting import Poster
from graphvigil.stream.events.times import format_time, parse_time
from graphvigil.stream.settings.subscriptions import AlertmanagerSettings

_LIFETIME = 4
"""An alert outlives this many reminders that do not come."""
_AT_ONCE = 200


class AlertmanagerReceiver(Receiver):
    pages = True

    def __init__(self, settings: AlertmanagerSettings) -> None:
        self.reminder, self._labels = settings.resend, settings.labels
        bases = (
            url.get_secret_value().rstrip("/").removesuffix("/api/v2/alerts")
            for url in settings.url
        )
        self._instances = [Poster(f"{base}/api/v2/alerts") for base in bases]

    def deliver(self, alert: Alert) -> None:
        self.remind([alert])

    def remind(self, alerts: list[Alert]) -> None:
        """Every instance is told, and one is enough: the others catch up at a later reminder."""
        for start in range(0, len(alerts), _AT_ONCE):
            body = msgspec.json.encode([self._form(a) for a in alerts[start : start + _AT_ONCE]])
            failures: list[Exception] = []
            for instance in self._instances:
                try:
                    instance.post(body, {})
                except (UndeliveredError, RefusedError) as error:
                    failures.append(error)
                except EndedError as error:
                    failures.append(UndeliveredError(str(error)))
            if len(failures) == len(self._instances):
                raise min(failures, key=lambda failure: isinstance(failure, RefusedError))

    def close(self) -> None:
        for instance in self._instances:
            instance.close()

    def _form(self, alert: Alert) -> dict[str, Any]:
        """Labels are the identity, so all that can change goes into annotations."""
        now, opened = time.time(), parse_time(alert.evidence["opened"])
        own = {"detector": alert.detector, "kind": alert.kind, "incident": alert.incident}
        facts = {"summary": inert(alert.summary), "nodes": listed(alert, 100), "id": alert.id}
        return {
            "labels": {"alertname": "graphvigil", **self._labels, **own},
            "annotations": facts | {"score": f"{alert.score:.6g}", "time": alert.time},
            "startsAt": format_time(min(opened, now - 1)),
            "endsAt": format_time(now + _LIFETIME * self.reminder * (alert.status != "resolved")),
        }
