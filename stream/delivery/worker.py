"""Carries committed messages to one receiver, in order, on its own thread."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from graphvigil.stream.delivery.receivers.base import EndedError, RefusedError, UndeliveredError
from graphvigil.stream.state.outbox import Cursor
from graphvigil.stream.state.store import StateError

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 0.25, 30.0, 3600.0


class _ClosedError(Exception):
    pass


class Timer:
    """The timer of the delivery workers. A test passes one that does not really wait."""

    def now(self) -> float:
        """Seconds since some fixed moment."""
        return time.monotonic()

    def wall(self) -> float:
        """The time on the wall clock, by which silences end and stored alerts are dated."""
        return time.time()

    def sleep(self, seconds: float, unless: threading.Event) -> None:
        """Wait for some `seconds`, or until the event `unless` is set."""
        unless.wait(seconds)


REAL_TIME = Timer()


class Worker:
    """A thread that delivers stored messages, such as alerts, to one destination in order. Its
    `cursor` records how far it has come.

    A subclass implements `_round`, which sends the next messages.
    """

    def __init__(self, name: str, cursor: Cursor, clock: Timer) -> None:
        self.name, self.cursor, self._clock = name, cursor, clock
        self.outcomes = {"delivered": 0, "failed": 0, "refused": 0}
        self.parked = self._last = 0
        self.queued = 0
        """The number of messages that the worker has read, but is holding back for a while."""
        self.draining = False
        """Whether to hold nothing back, since the service is about to exit."""
        self.failing = self._ended = False
        self._former: Worker | None = None
        self.failure: StateError | None = None
        self._woken, self._closing = threading.Event(), threading.Event()
        self._wakes, self._served = 1, 0
        self._thread = threading.Thread(target=self._work, name=f"worker-{name}", daemon=True)

    @property
    def waiting(self) -> int:
        """The number of committed messages that the worker has yet to send or pass over."""
        return max(0, self._last - self.cursor.position) + self.queued

    @property
    def busy(self) -> bool:
        """Whether this delivery thread has yet to send a message that was stored before the last
        call of `wake`."""
        return self._served < self._wakes and self._thread.is_alive()

    def start(self, former: "Worker | None") -> None:
        """Start the thread that delivers messages to the receiver. It first waits for the `former`
        worker that it replaces, which may be in the middle of sending one."""
        self._former, self._last = former, self._last_number()
        self.cursor.load()
        self._thread.start()

    def mirror(self, *, failing: bool) -> None:
        """On a standby, where nothing is sent, load the leader's counts of waiting and refused
        messages for this receiver, so that they can be reported."""
        self.cursor.load_position()
        self._last, self.parked, self.failing = self._last_number(), self.cursor.parked(), failing
        self.queued = self.cursor.queued()

    def wake(self) -> None:
        """Tell the worker that more messages have been committed."""
        self._last = self._last_number()
        self._wakes += 1
        self._woken.set()

    def stop(self) -> None:
        """Have the worker end after the try that is under way."""
        self._closing.set()
        self._woken.set()

    def retire(self) -> None:
        """Stop this delivery thread for good. It no longer saves its progress, since a new thread
        may take over its name."""
        self.cursor.retired = True
        self.stop()

    def join(self, seconds: float | None) -> None:
        """Wait up to some `seconds` for the worker's thread to end."""
        if self._thread.is_alive():
            self._thread.join(seconds)

    def _last_number(self) -> int:
        raise NotImplementedError

    def _load(self) -> None:
        self.cursor.load()

    def _round(self) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        raise NotImplementedError

    def _work(self) -> None:
        if self._former:
            self._former.join(None)
            self._former = None
        try:
            self._load()
            while not self._closing.is_set():
                self._woken.clear()
                wakes = self._wakes
                self.parked = self.cursor.parked()
                self._serve()
                self._served = wakes
                self._woken.wait(1.0)
        except StateError as error:
            self.failure = error
        except _ClosedError:
            pass
        finally:
            with suppress(StateError):  # at worst, the last messages are sent again
                self.cursor.save()
            self._close()

    def _serve(self) -> None:
        try:
            if not self._ended:
                self._round()
        except EndedError as error:
            log.error("%s has ended: %s. Its alerts wait for a reload.", self.name, error)
            self._ended = self.failing = True

    def _persist(self, send: Callable[[], None]) -> str | None:
        """Call `send` until it succeeds, with growing pauses. Return the reason if the receiver
        refuses the message for good."""
        pause = _FIRST_PAUSE
        while not self._closing.is_set():
            try:
                send()
            except RefusedError as refusal:
                self.outcomes["refused"] += 1
                self.failing = False
                return str(refusal)
            except EndedError:
                raise
            except Exception as fault:  # a library's own error may quote a secret
                error = (
                    fault
                    if isinstance(fault, UndeliveredError)
                    else UndeliveredError(type(fault).__name__)
                )
                if not self.failing:
                    log.warning("%s will keep trying: %s.", self.name, error)
                self.outcomes["failed"] += 1
                self.failing = True
                asked = min(error.wait, _LONGEST_ASKED)
                self._clock.sleep(max(pause * random.uniform(0.8, 1), asked), self._closing)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                if self.failing:
                    log.info("%s is delivering again.", self.name)
                self.outcomes["delivered"] += 1
                self.failing = False
                return None
        raise _ClosedError
