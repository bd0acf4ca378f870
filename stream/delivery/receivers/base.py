"""The interface of a receiver of alerts, and its errors. No error's text may hold a secret."""

import math
import re
from typing import Any

from graphvigil.stream.alerts import Alert


class UndeliveredError(Exception):
    """The receiver may take the message later, and asks for a `wait` of so many seconds."""

    def __init__(self, reason: str, wait: float = 0.0) -> None:
        super().__init__(reason)
        self.wait = wait


class RefusedError(Exception):
    """The receiver will never take this message."""


class EndedError(Exception):
    """The receiver wants no more messages."""


class Receiver:
    """A place to send alerts to. Making one contacts nobody, so a dead one cannot keep the service
    from starting."""

    pages = False
    """Whether the receiver wakes people, who should hear of past incidents only if they are still
    open."""
    quick = False
    """Whether sending is so quick that the position is better stored after many alerts than after
    each."""
    reminder = math.inf
    """The seconds after which the receiver must be told again of the open incidents."""

    target = ""
    """The stored name that tells this receiver from the other targets of its subscription, if there
    are any."""

    @classmethod
    def targets(cls, settings: Any) -> list["Receiver"]:
        """Build a receiver for each destination that some settings name. Each gets its own thread
        and its own position among the alerts."""
        return [cls(settings)]  # type: ignore[call-arg]

    def deliver(self, alert: Alert) -> None:
        """Send one alert to its destination. Raises `UndeliveredError` if a later try may work,
        `RefusedError` if this alert will never be accepted, or `EndedError` if no more alerts are
        wanted."""
        raise NotImplementedError

    def remind(self, alerts: list[Alert]) -> None:
        """Tell the receiver again that these incidents are open. It is called only if `reminder` is
        set."""
        raise NotImplementedError

    def close(self) -> None:
        """Drop any connection."""


def inert(text: str) -> str:
    """One line of text, with a zero-width space in whatever a chat would turn into a mention, a
    tag or a link."""
    one_line = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]", " ", text)
    return re.sub(r"[@<#`]|\](?=\()|:(?=//)|(?i:www)(?=\.)", lambda m: m[0] + "\u200b", one_line)


def listed(alert: Alert, most: int = 20) -> str:
    """An alert's first nodes as inert text, and how many more there are."""
    more: int = alert.evidence.get("node_count", 0) - most
    return inert(", ".join(alert.nodes[:most])) + f" and {more} more" * (more > 0)
