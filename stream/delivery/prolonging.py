"""Keeps the open incidents firing in Alertmanager while the state cannot be read.

Alertmanager resolves an alert that it is not reminded of, and reminders are made from the state.
Without the state, a service asks Alertmanager for its alerts, and posts again any that are about to
lapse. So it never revives an incident that a leader elsewhere has resolved, and it posts nothing
while such a leader is sending reminders.
"""

import json
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

import msgspec

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.delivery.receivers.base import EndedError, RefusedError, UndeliveredError
from graphvigil.stream.delivery.receivers.posting import post
from graphvigil.stream.events.times import format_time
from graphvigil.stream.http import Client, parse_date
from graphvigil.stream.settings.subscriptions import AlertmanagerSettings

_API = "/api/v2/alerts"
_LAPSING, _PROLONGED = 2.5, 4
"""In units of `resend`: an alert with less than the first left to live is given the second."""
_CHECKS = 4
"""The alerts are looked at so many times in each `resend`."""


class _Held(msgspec.Struct, rename="camel"):
    """An alert as Alertmanager gives and takes it."""

    labels: dict[str, str]
    annotations: dict[str, str]
    starts_at: str
    ends_at: str


class Prolonger:
    """A thread that prolongs alerts in the Alertmanagers that `targets` returns, if any."""

    def __init__(self, targets: Callable[[], Iterable[AlertmanagerSettings]]) -> None:
        self._targets, self._closing = targets, threading.Event()
        threading.Thread(target=self._work, name="prolonger", daemon=True).start()

    def close(self) -> None:
        """Stop the thread that keeps alerts firing in Alertmanager while the state cannot be
        read."""
        self._closing.set()

    def _work(self) -> None:
        checked: dict[tuple[str, str], float] = {}
        while not self._closing.wait(1 / _CHECKS):
            for target in self._targets():
                for url in (secret.get_secret_value() for secret in target.url):
                    key, now = (url, repr(target.labels)), time.monotonic()
                    if key not in checked or now >= checked[key] + target.resend / _CHECKS:
                        checked[key] = now
                        prolong(url, target)


def prolong(url: str, target: AlertmanagerSettings) -> None:
    """Post again a subscription's alerts that one Alertmanager is about to resolve. A failure is
    left for the next check."""
    own = {"alertname": "graphvigil", **target.labels}
    named = {"filter": f"alertname={json.dumps(own['alertname'], ensure_ascii=False)}"}
    failures = ConnectionError, ValueError, UndeliveredError, RefusedError, EndedError
    with closing(Client(url.rstrip("/").removesuffix(_API) + _API)) as client, suppress(*failures):
        with client.request("GET", params=named) as answer:
            body, now = answer.content, parse_date(answer.headers.get("date", "")) or time.time()
        ends = format_time(now + _PROLONGED * target.resend)
        lapsing = [
            msgspec.structs.replace(alert, ends_at=ends)
            for alert in msgspec.json.decode(body, type=list[_Held])
            if "incident" in alert.labels
            and own.items() <= alert.labels.items()
            and parse_time(alert.ends_at) < now + _LAPSING * target.resend
        ]
        if lapsing:
            post(client, msgspec.json.encode(lapsing), {})
