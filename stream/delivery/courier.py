"""Carries one subscription's alerts in order, on its own thread, until each has arrived."""

import logging
import threading
from collections import deque
from collections.abc import Collection
from typing import Protocol

from stream.alerts import Alert

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 10.0


class UndeliveredError(Exception):
    """The receiver may take the alert later."""


class RefusedError(Exception):
    """The receiver will never take this alert."""


class Receiver(Protocol):
    def deliver(self, alert: Alert) -> None: ...

    def close(self) -> None: ...


class Courier:
    def __init__(self, name: str, receiver: Receiver, detectors: Collection[str] | None) -> None:
        self.name, self._receiver, self._detectors = name, receiver, detectors
        self.waiting: deque[Alert] = deque()
        self.outcomes = {"delivered": 0, "failed": 0, "refused": 0}
        self._offered, self._closing = threading.Semaphore(0), threading.Event()
        threading.Thread(target=self._work, name=f"courier-{name}", daemon=True).start()

    def offer(self, alert: Alert) -> None:
        if self._detectors is None or alert.detector in self._detectors:
            self.waiting.append(alert)
            self._offered.release()

    def close(self) -> None:
        self._closing.set()
        self._offered.release()
        self._receiver.close()

    def _work(self) -> None:
        while self._offered.acquire() and not self._closing.is_set():
            pause = 0.25
            while not self._try(self.waiting[0]):
                if self._closing.wait(pause):
                    return
                pause = min(2 * pause, _LONGEST_PAUSE)
            self.waiting.popleft()

    def _try(self, alert: Alert) -> bool:
        try:
            self._receiver.deliver(alert)
        except RefusedError as error:
            log.error("Subscription %s refused the alert %s: %s.", self.name, alert.id, error)
            self.outcomes["refused"] += 1
        except UndeliveredError as error:
            log.warning("Subscription %s will try again: %s.", self.name, error)
            self.outcomes["failed"] += 1
            return False
        else:
            self.outcomes["delivered"] += 1
        return True
