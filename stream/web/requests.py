"""Lets other threads ask the service's own thread, which alone may touch the engine."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeVar

from graphvigil.stream.engine.engine import Engine

PATIENCE = 5.0
_T = TypeVar("_T")


class BusyError(Exception):
    """The service's thread did not take up another thread's query in time, so the query is
    cancelled."""

    def __str__(self) -> str:
        return "the service is starting or busy; try again"


class EngineKeeper(Protocol):
    """The object that changes the engine: the leader's driver, or a standby."""

    @property
    def engine(self) -> Engine:
        """The engine, with its graph and detectors, that other threads' queries read."""

    def settle(self, names: Collection[str]) -> bool:
        """Return whether none of the named detectors is in a job."""

    def lend(self, name: str, look: Callable[[], None]) -> None:
        """Run a read-only function, `look`, before the named detector's next job. The detector must
        be idle."""


class _Request(NamedTuple):
    question: Callable[[Any], Any]
    detector: str | None
    answer: Future[Any]


class Requests:
    """A queue of functions that other threads submit for the service's thread to run, since only it
    may touch the engine."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[_Request] = SimpleQueue()
        self._closed = False

    @property
    def waiting(self) -> bool:
        """Whether any query from another thread is still queued for the service's thread."""
        return not self._waiting.empty()

    def ask(self, question: Callable[[Any], _T], detector: str | None = None) -> _T:
        """Call `question` with the engine, on the service's thread between two batches of events,
        and wait for the result. If a `detector` is named, call it with that detector instead, on
        its thread between two jobs."""
        answer = Future[_T]()
        self._waiting.put(_Request(question, detector, answer))
        if not wait([answer], 0 if self._closed else PATIENCE).done and answer.cancel():
            raise BusyError
        return answer.result()

    def close(self) -> None:
        """Fail all queued queries from other threads, and all later ones, with `BusyError`."""
        self._closed = True
        while not self._waiting.empty():
            if (answer := self._waiting.get().answer).set_running_or_notify_cancel():
                answer.set_exception(BusyError())

    def serve(self, keeper: EngineKeeper) -> None:
        """Run the queries that other threads have queued so far, but no later ones, so that a flood
        of them cannot hold up the events."""
        for _ in range(self._waiting.qsize()):
            request = self._waiting.get()
            if not request.answer.cancelled() and not _served(request, keeper):
                self._waiting.put(request)


def _served(request: _Request, keeper: EngineKeeper) -> bool:
    name, detectors = request.detector, keeper.engine.detectors
    if name is None:
        _answer(request, keeper.engine)
    elif name not in detectors.names:
        _answer(request._replace(question=detectors.__getitem__), name)  # which says so
    elif keeper.settle([name]):
        keeper.lend(name, partial(_answer, request, detectors[name]))
    else:
        return False
    return True


def _answer(request: _Request, subject: object) -> None:
    if request.answer.set_running_or_notify_cancel():
        try:
            request.answer.set_result(request.question(subject))
        except Exception as error:
            request.answer.set_exception(error)
