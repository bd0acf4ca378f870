"""Lets other threads ask the service's own thread, which alone may touch the core."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

PATIENCE = 5.0
_T = TypeVar("_T")


class BusyError(Exception):
    """The service did not get to the request, and never will."""

    def __str__(self) -> str:
        return "the service is starting or busy; try again"


class Requests:
    def __init__(self) -> None:
        self._requests: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._closed = False

    def ask(self, request: Callable[[], _T]) -> _T:
        answer = Future[_T]()
        self._requests.put((request, answer))
        if not wait([answer], 0 if self._closed else PATIENCE).done and answer.cancel():
            raise BusyError
        return answer.result()

    def close(self) -> None:
        self._closed = True
        while not self._requests.empty():
            if (answer := self._requests.get()[1]).set_running_or_notify_cancel():
                answer.set_exception(BusyError())

    def serve(self) -> None:
        """Only what is there now, so that a flood of requests cannot hold up the events."""
        for _ in range(self._requests.qsize()):
            request, answer = self._requests.get()
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(request())
                except Exception as error:
                    answer.set_exception(error)
