"""Lets other threads ask the service's own thread, which alone may touch the engine."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from graphvigil.stream.driver import Driver

PATIENCE = 5.0
_T = TypeVar("_T")


class BusyError(Exception):
    """The service did not get to the request, and never will."""

    def __str__(self) -> str:
        return "the service is starting or busy; try again"


class _Request(NamedTuple):
    question: Callable[[Any], Any]
    detector: str | None
    answer: Future[Any]


class Requests:
    """The questions that wait for the service's thread."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[_Request] = SimpleQueue()
        self._closed = False

    def ask(self, question: Callable[[Any], _T], detector: str | None = None) -> _T:
        """The answer to a question about the engine, from between two batches of events; or to
        one about a `detector`, from its own thread between two of its jobs."""
        answer = Future[_T]()
        self._waiting.put(_Request(question, detector, answer))
        if not wait([answer], 0 if self._closed else PATIENCE).done and answer.cancel():
            raise BusyError
        return answer.result()

    def close(self) -> None:
        """Refuse those that wait, and all to come."""
        self._closed = True
        while not self._waiting.empty():
            if (answer := self._waiting.get().answer).set_running_or_notify_cancel():
                answer.set_exception(BusyError())

    def serve(self, driver: Driver) -> None:
        """Answer only what is there now, so that a flood of requests cannot hold up the events."""
        for _ in range(self._waiting.qsize()):
            request = self._waiting.get()
            if not request.answer.cancelled() and not _served(request, driver):
                self._waiting.put(request)


def _served(request: _Request, driver: Driver) -> bool:
    name, detectors = request.detector, driver.engine.detectors
    if name is None:
        _answer(request, driver.engine)
    elif name not in detectors.names:
        _answer(request._replace(question=detectors.__getitem__), name)  # which says so
    elif driver.settle([name]):
        driver.lend(name, partial(_answer, request, detectors[name]))
    else:
        return False
    return True


def _answer(request: _Request, subject: object) -> None:
    if request.answer.set_running_or_notify_cancel():
        try:
            request.answer.set_result(request.question(subject))
        except Exception as error:
            request.answer.set_exception(error)
