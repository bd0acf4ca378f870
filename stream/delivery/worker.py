"""Carries committed messages to one receiver, in order, on its own thread."""

import logging
import random
import threading
from collections.abc import Callable

from graphvigil.stream.delivery.receivers.base import EndedError, RefusedError, UndeliveredError
from graphvigil.stream.state.store import StateError

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 0.25, 30.0, 3600.0


class _ClosedError(Exception):
    pass


class Worker:
    """A subclass says what one `_round` sends."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.outcomes = {"delivered": 0, "failed": 0, "refused": 0}
        self.waiting = self.parked = 0
        self.failing = self._ended = False
        self._former: Worker | None = None
        self.failure: StateError | None = None
        self._woken, self._closing = threading.Event(), threading.Event()
        self._wakes, self._served = 1, 0
        self._thread = threading.Thread(target=self._work, name=f"worker-{name}", daemon=True)

    @property
    def busy(self) -> bool:
        """Whether something that was committed before the last `wake` is still to be sent."""
        return self._served < self._wakes and self._thread.is_alive()

    def start(self, former: "Worker | None") -> None:
        """It waits for its `former` self, which may be in the middle of a message."""
        self._former = former
        self._thread.start()

    def wake(self) -> None:
        self._wakes += 1
        self._woken.set()

    def stop(self) -> None:
        self._closing.set()
        self._woken.set()

    def join(self, seconds: float | None) -> None:
        if self._thread.is_alive():
            self._thread.join(seconds)

    def _begin(self) -> None:
        """Read its place from the state."""
        raise NotImplementedError

    def _round(self) -> None:
        raise NotImplementedError

    def _measure(self) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        raise NotImplementedError

    def _work(self) -> None:
        if self._former:
            self._former.join(None)
            self._former = None
        try:
            self._begin()
            while not self._closing.is_set():
                self._woken.clear()
                wakes = self._wakes
                self._serve()
                self._measure()
                self._served = wakes
                self._woken.wait(1.0)
        except StateError as error:
            self.failure = error
        except _ClosedError:
            pass
        finally:
            self._finish()

    def _serve(self) -> None:
        try:
            if not self._ended:
                self._round()
        except EndedError as error:
            log.error("%s has ended: %s. Its alerts wait for a reload.", self.name, error)
            self._ended = self.failing = True

    def _persist(self, send: Callable[[], None]) -> str | None:
        """Try until it has arrived. Returns the reason if it never will."""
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
                self._measure()
                self._closing.wait(
                    max(pause * random.uniform(0.8, 1), min(error.wait, _LONGEST_ASKED))
                )
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                if self.failing:
                    log.info("%s is delivering again.", self.name)
                self.outcomes["delivered"] += 1
                self.failing = False
                return None
        raise _ClosedError
