"""The working state of a detector, kept where its jobs run: in this process, or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, Generic, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from graphvigil.runtime.progress import Progress
from graphvigil.stream.alerts import Alert
from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors.base import Finish, Job

_State = TypeVar("_State")
_Result = TypeVar("_Result")


class Resident(Generic[_State]):
    """Holds a detector's working state in this process, behind the same interface as a state that
    lives on a Dask worker.

    The detector reaches the state only through functions, one call at a time. The functions, their
    arguments and their results must pickle, and the same calls must always lead to the same state.
    """

    def __init__(self, state: _State) -> None:
        self._state = state

    def job(
        self,
        work: Callable[[_State, View], _Result],
        archive: View,
        unread: range,
        publish: Callable[[_Result], list[Alert]],
    ) -> Job:
        """Return a job that calls `work` with a detector's working state and the event archive, and
        then has `publish` turn the result into alerts. The work may read any archived event, but is
        likely to need only those numbered in `unread`."""
        return lambda _: partial(publish, work(self._state, archive))

    def ask(self, question: Callable[[_State], _Result]) -> _Result:
        """Call `question` on a detector's working state while none of its jobs runs, and return the
        result."""
        return self.begin_asking(question)()

    def begin_asking(self, question: Callable[[_State], _Result]) -> Callable[[], _Result]:
        """Start a call of `question` on the detector's working state, and return a function that
        waits for the result, so that many states can be queried at once."""
        return partial(question, self._state)


class RemoteJob:
    """A job that runs on a cluster, and so needs no thread here. All such jobs that have been made
    travel together, when the first of them is sent."""

    def __init__(self, send: Callable[[], None]) -> None:
        self.send, self.finish = send, Future[Finish]()

    def __call__(self, _: Progress) -> Finish:
        """Send a detector's job to the Dask cluster and wait for it. Return the function that
        publishes its results."""
        self.send()
        return self.finish.result()


class Cluster(Executor, ABC):
    """The interface of a compute cluster: an executor that runs pure functions on other machines,
    and can also keep detectors' working states there."""

    @abstractmethod
    def resident(self, state: _State) -> Resident[_State]:
        """Keep a detector's working state on the compute cluster, and return a handle for running
        calls on it there."""


def resident_on(cluster: Executor | None, state: _State) -> Resident[_State]:
    """Keep a detector's working state on a cluster, or without one in this process."""
    return cluster.resident(state) if isinstance(cluster, Cluster) else Resident(state)


class LocalFunction(Generic[_Result]):
    """A function that never leaves this process, such as one that reads the graph. A worker gets a
    token that it cannot call, and which turns back into the function when the worker returns it."""

    def __init__(self, function: Callable[..., _Result]) -> None:
        self._function, self._token = function, uuid4().hex
        _local_functions[self._token] = self

    def __call__(self, *arguments: Any) -> _Result:
        """Call the function."""
        return self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Token(self._token).__reduce__()


class _Token(str):
    def __reduce__(self) -> tuple[Any, ...]:
        return _redeemed, (str(self),)


_local_functions = WeakValueDictionary[str, LocalFunction[Any]]()


def _redeemed(token: str) -> object:
    return _local_functions.get(token) or _Token(token)
