"""Sends alerts to chat and e-mail, through Apprise."""

import logging
import re
from hashlib import blake2b
from typing import Any

import apprise

from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import (
    Receiver,
    RefusedError,
    UndeliveredError,
    inert,
    listed,
)
from graphvigil.stream.delivery.receivers.posting import REFUSALS
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.subscriptions import AppriseSettings

_STATUS = re.compile(r"error=(\d{3})\b")
_TIMEOUT = 60
_INCIDENTS_SHOWN = 5
_LIKE = str.maketrans("*~|[]_", "\u2217\u223c\u2223\uff3b\uff3d\uff3f")


def _unmarked(text: str) -> str:
    """Replace Markdown's signs in a text by look-alikes. An underscore within a word stays."""
    return re.sub(r"[*~|\[\]]|(?<![^\W_])_", lambda sign: sign[0].translate(_LIKE), text)


class AppriseReceiver(Receiver):
    """One service of an Apprise URL, with all the recipients that it names.

    An alert that only some of them took is refused for good, since every further try would reach
    those again.
    """

    pages = True

    def __init__(self, service: Any, target: str) -> None:
        self._apprise, self.target, self._reached = apprise.Apprise(service), target, False
        mark = service.mark_delivered

        def note(key: object, per_message: bool = False) -> None:
            self._reached |= not per_message
            mark(key, per_message)

        service.mark_delivered = note
        if len(service) > 1:  # Apprise's own retries leave out those that were reached
            service.retry = max(service.retry, 2)

    @classmethod
    def targets(cls, settings: AppriseSettings) -> list[Receiver]:
        """A receiver for each target that the URL names."""
        logging.getLogger("apprise").propagate = False  # its lines can hold the URL
        services = apprise.Apprise(asset=apprise.AppriseAsset(interpret_emojis=False))
        if not services.add(settings.url.get_secret_value()):
            raise InputError("Apprise does not understand the `url` of an `apprise` subscription")
        # Two bytes of the URL without its secrets tell the services apart, and give nothing away.
        marks = [blake2b(url.encode(), digest_size=2).hexdigest() for url in services.urls(True)]
        return [
            cls(service, f"{marks[n]}-{marks[:n].count(marks[n])}")
            for n, service in enumerate(services)
        ]

    def deliver(self, alert: Alert) -> None:
        """Send one alert as a message."""
        # Apprise escapes plain text for the markup of most services, but not of all.
        lines = [inert(alert.summary), *[f"Nodes: {listed(alert)}"] * bool(alert.nodes)]
        if len(alert.incidents) > 1:
            some = alert.incidents[:_INCIDENTS_SHOWN]
            lines += [inert("- {detector}, {status}: {summary}".format(**each)) for each in some]
        lines += [inert(alert.description)] if alert.description else []
        lines += [
            f"Score {alert.score:.4g}, at {alert.time}.",
            f"Incident {alert.incident}, alert {alert.id}.",
        ]
        # A runbook comes from the configuration, and not from events, so it may stay a link.
        runbook = f"\nRunbook: {alert.runbook}" if alert.runbook else ""
        urgency = f", {alert.severity}" * (alert.severity in ("info", "critical"))
        self._reached = False
        result = self._apprise.notify(
            _unmarked("\n".join(lines)) + runbook,
            inert(f"{alert.status.capitalize()}: {alert.detector} ({alert.kind}{urgency})"),
            apprise.NotifyType.SUCCESS
            if alert.status == "resolved"
            else apprise.NotifyType.WARNING,
            apprise.NotifyFormat.TEXT,
            log_level=logging.WARNING,
            timeout=_TIMEOUT,
        )
        with result:
            if result:
                return
            status = _STATUS.search(" ".join(entry.message for entry in result.logs()))
        reason = f"its service answered {status[1]}" if status else "Apprise could not send it"
        if self._reached:
            raise RefusedError(f"only some of its recipients got it; for the others, {reason}")
        raise (RefusedError if status and int(status[1]) in REFUSALS else UndeliveredError)(reason)
