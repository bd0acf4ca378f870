"""Sends alerts to chat and e-mail, through Apprise."""

import logging
import re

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
_LIKE = str.maketrans("*~|[]_", "\u2217\u223c\u2223\uff3b\uff3d\uff3f")


def _unmarked(text: str) -> str:
    """Markdown's signs become their look-alikes. An underscore within a word is none."""
    return re.sub(r"[*~|\[\]]|(?<![^\W_])_", lambda sign: sign[0].translate(_LIKE), text)


class AppriseReceiver(Receiver):
    pages = True

    def __init__(self, settings: AppriseSettings) -> None:
        logging.getLogger("apprise").propagate = False  # its lines can hold the URL
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(interpret_emojis=False))
        if not self._apprise.add(settings.url.get_secret_value()):
            raise InputError("Apprise does not understand the `url` of an `apprise` subscription")

    def deliver(self, alert: Alert) -> None:
        """Apprise escapes plain text for the markup of most services, but not of all."""
        lines = [inert(alert.summary), *[f"Nodes: {listed(alert)}"] * bool(alert.nodes)]
        lines += [
            f"Score {alert.score:.4g}, at {alert.time}.",
            f"Incident {alert.incident}, alert {alert.id}.",
        ]
        result = self._apprise.notify(
            _unmarked("\n".join(lines)),
            inert(f"{alert.status.capitalize()}: {alert.detector} ({alert.kind})"),
            apprise.NotifyType.SUCCESS
            if alert.status == "resolved"
            else apprise.NotifyType.WARNING,
            apprise.NotifyFormat.TEXT,
            log_level=logging.WARNING,
        )
        with result:
            if result:
                return
            status = _STATUS.search(" ".join(entry.message for entry in result.logs()))
        reason = f"its service answered {status[1]}" if status else "Apprise could not send it"
        raise (RefusedError if status and int(status[1]) in REFUSALS else UndeliveredError)(reason)
