"""Holds the working states of some detectors on a worker, and runs the service's calls on them."""

import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple

import zstandard

from graphvigil.stream.archive.lending import BorrowedShelf, Excerpt, Question
from graphvigil.stream.service.dask.connection import pickled

MOST_LOGGED = 1 << 25
"""A checkpoint of a state is due once the calls since the last one take so many bytes."""
_LEAST_REDONE, _REDONE_TIMES = 1.0, 10
"""It is also due after this many seconds of calls, and this many times what the last one took."""
_UNANSWERED = 300.0
"""After so many seconds without an answer, the service counts as gone."""


@dataclass
class Call:
    """A pickled function to run on a detector's state on a Dask worker. It keeps all the archived
    events that it reads, so that it can be repeated if the worker is lost."""

    function: bytes
    excerpt: Excerpt | None
    answers: dict[Question, bytes] = field(default_factory=dict)
    """The further parts of the archive that it has asked for."""


class Order(NamedTuple):
    """A request to run one function on the detector state with some number. A worker that lacks the
    state is also sent its `checkpoint`, and the calls since then to `repeat`."""

    state: int
    call: Call
    checkpoint: bytes | None
    repeat: list[Call]


class Request(NamedTuple):
    """A message to a worker: the calls to run on detectors' states, and the numbers of all states
    that it is to keep."""

    orders: list[Order]
    kept: list[int]


class Outcome(NamedTuple):
    """The result of running one function on a detector's state on a Dask worker, and a new
    checkpoint of that state if one was due."""

    result: Any
    checkpoint: bytes | None


class Asking(NamedTuple):
    """A worker's request for more of the event archive, with the index of the call that needs
    it."""

    order: int
    question: Question


@dataclass
class _Held:
    """A detector's working state on a Dask worker, with the figures that decide when to checkpoint
    it: the seconds that the last checkpoint took, and the seconds and bytes of the calls since."""

    state: Any
    cost: float
    seconds: float = 0.0
    size: int = 0


def checkpoint_of(state: object) -> bytes:
    """Return an exact copy of a state, compressed."""
    return zstandard.compress(pickled(state), 1)


class Host:
    """Holds detectors' working states in one process, and runs calls on them. It is of no further
    use once a request has failed."""

    def __init__(self) -> None:
        self._held: dict[int, _Held] = {}

    def serve(self, request: Request, ask: Callable[[Asking], bytes]) -> list[Outcome]:
        """Run a request's calls on the detectors' states in turn, and return their results. `ask`
        fetches more of the event archive."""
        self._held = {number: self._held[number] for number in self._held.keys() & request.kept}
        shelves, outcomes = dict[Excerpt, BorrowedShelf](), list[Outcome]()

        def answer(question: Question) -> bytes:
            data = call.answers.get(question) or ask(Asking(len(outcomes), question))
            held.size += len(data)
            return data

        for order in request.orders:
            if order.checkpoint:
                started, state = (
                    time.monotonic(),
                    pickle.loads(zstandard.decompress(order.checkpoint)),
                )
                self._held[order.state] = _Held(state, time.monotonic() - started)
            held = self._held[order.state]
            for call in (*order.repeat, order.call):
                started, arguments = time.monotonic(), [held.state]
                if excerpt := call.excerpt:
                    if excerpt not in shelves:  # only the latest is kept, since it is unpacked
                        shelves = {excerpt: BorrowedShelf(excerpt, answer)}
                    arguments.append(shelves[excerpt].view())
                result = pickle.loads(call.function)(*arguments)
                held.seconds += time.monotonic() - started
                held.size += len(call.function) + (len(excerpt.data) if excerpt else 0)
            outcomes.append(Outcome(result, _checkpoint_if_due(held)))
        return outcomes


def _checkpoint_if_due(held: _Held) -> bytes | None:
    if held.size < MOST_LOGGED and held.seconds < max(_LEAST_REDONE, _REDONE_TIMES * held.cost):
        return None
    started, checkpoint = time.monotonic(), checkpoint_of(held.state)
    held.cost, held.seconds, held.size = time.monotonic() - started, 0.0, 0
    return checkpoint


class HostActor:
    """A `Host` as a Dask actor. An actor cannot call its client, so each method returns the host's
    next message, pickled: a question for the service to `answer`, or else the outcomes."""

    def __init__(self) -> None:
        self._host, self._answers = Host(), SimpleQueue[bytes]()
        self._messages = SimpleQueue[bytes | Exception]()

    def serve(self, request: bytes) -> bytes:
        """Start a thread on this Dask worker that runs the detectors' calls in a pickled `request`.
        Return the first pickled reply: a request for archived events, or the results."""
        threading.Thread(target=self._serve, args=(request,), name="host", daemon=True).start()
        return self._next_message()

    def answer(self, data: bytes) -> bytes:
        """Pass archived events to the detector's job that has asked for them on this Dask worker.
        Return the worker's next pickled reply: another such request, or the results."""
        self._answers.put(bytes(data))
        return self._next_message()

    def _next_message(self) -> bytes:
        if isinstance(message := self._messages.get(), Exception):
            raise message
        return message

    def _serve(self, request: bytes) -> None:
        try:
            self._messages.put(pickled(self._host.serve(pickle.loads(request), self._ask)))
        except Exception as error:
            self._messages.put(error)

    def _ask(self, asking: Asking) -> bytes:
        self._messages.put(pickled(asking))
        return self._answers.get(timeout=_UNANSWERED)
