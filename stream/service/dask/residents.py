"""Keeps detectors' working states on Dask workers, and resumes them elsewhere when one is lost.

Dask cannot recompute what an actor held. So the service keeps each state's last checkpoint, and the
calls since, and any host can rebuild the state from those. A Dask call costs more than a small job,
so the jobs for one worker travel in one call.
"""

import logging
import math
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakSet

from graphvigil.stream.alerts import Alert
from graphvigil.stream.archive.lending import Lender
from graphvigil.stream.archive.view import View
from graphvigil.stream.detectors.base import Job
from graphvigil.stream.detectors.resident import RemoteJob, Resident
from graphvigil.stream.service.dask.connection import ANSWER_WITHIN, Connection
from graphvigil.stream.service.dask.host import (
    MOST_LOGGED,
    Asking,
    Call,
    Host,
    HostActor,
    Order,
    Outcome,
    Request,
    checkpoint_of,
)

log = logging.getLogger(__name__)

_State = TypeVar("_State")
_Result = TypeVar("_Result")
_SHUNNED = 30.0
"""A worker on which a request has failed gets no state for so many seconds."""
_POLL = 0.2
_numbers = count()


class RemoteResident(Resident[_State]):
    """A handle to a detector's working state, which moves to a Dask worker with its first job."""

    def __init__(self, state: _State, hosts: "Hosts") -> None:
        super().__init__(state)
        self._hosts, self.number = hosts, next(_numbers)
        self._checkpoint: bytes | None = None
        self.calls: list[Call] = []
        """The calls that have been made since the checkpoint."""
        self.link: Link | None = None
        """The link to the host that has the state, or is about to get it."""
        self.loaded = False
        """Whether that host has it."""

    def job(
        self,
        work: Callable[[_State, View], _Result],
        archive: View,
        unread: range,
        publish: Callable[[_Result], list[Alert]],
    ) -> Job:
        """Return a job that runs `work` on the Dask worker that holds the detector's state. The
        archived events at the positions `unread` are sent with it, and `publish` turns its result
        into alerts."""
        job = RemoteJob(self._hosts.send)

        def done(result: _Result) -> None:
            job.finish.set_result(partial(publish, result))

        call = Call(pickle.dumps(work), self._hosts.lender.excerpt(archive, unread))
        self._hosts.post(_Pending(self, call, archive, done, job.finish.set_exception))
        return job

    def begin_asking(self, question: Callable[[_State], _Result]) -> Callable[[], _Result]:
        """Start calling `question` on a detector's state, here or on its Dask worker, and return a
        function that waits for the result."""
        if self._checkpoint is None:
            return super().begin_asking(question)
        answer, call = Future[_Result](), Call(pickle.dumps(question), None)
        self._hosts.post(_Pending(self, call, None, answer.set_result, answer.set_exception))

        def result() -> _Result:
            self._hosts.send()
            return answer.result()

        return result

    def order(self, call: Call) -> Order:
        """Build the message that has a worker run `call` on this detector's state. If the worker
        lacks the state, it includes the last checkpoint and the calls since."""
        if self._checkpoint is None:
            self._checkpoint = checkpoint_of(self._state)
            del self._state
        if self.loaded:
            return Order(self.number, call, None, [])
        return Order(self.number, call, self._checkpoint, self.calls)

    def note(self, call: Call, checkpoint: bytes | None) -> None:
        """Log a call that a worker has run on the detector's state, so that it can be replayed. A
        new `checkpoint` replaces the log."""
        self.loaded = True
        if checkpoint:
            self._checkpoint, self.calls = checkpoint, []
        else:
            self.calls.append(call)


@dataclass(eq=False)
class _Pending:
    """An unfinished remote call on a detector's state, which a Dask worker holds. The callback
    `done` takes its result, and `failed` its error."""

    resident: RemoteResident[Any]
    call: Call
    archive: View | None
    done: Callable[[Any], None]
    failed: Callable[[Exception], None]
    fetched: int = 0
    """The bytes of the archive that it has asked for."""
    unreadable: bool = False
    """Whether the archive has failed it, which is no fault of the worker."""


class Hosts:
    """Assigns each detector's state to the Dask worker that has the fewest, or to this process if
    no worker is usable. A state moves to even out the workers only when it has a fresh
    checkpoint."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.lender = connection, Lender()
        self.failure: Exception | None = None
        """The error of the last worker that failed."""
        self._lock, self._posted, self._closed = threading.Lock(), list[_Pending](), False
        self._links: dict[str | None, Link] = {}
        """By the address of a worker, or by None for this process."""
        self._shunned: dict[str, float] = {}
        """By worker, when it may be tried again."""

    def post(self, pending: _Pending) -> None:
        """Queue a function call on a detector's state, which the next `send` takes to the Dask
        worker that holds that state."""
        with self._lock:
            self._posted.append(pending)

    def send(self) -> None:
        """Send the queued calls on detectors' states to the Dask workers that hold those states, in
        one request for each worker."""
        with self._lock:
            posted, self._posted = self._posted, []
            if not posted:
                return
            if self._closed:
                for pending in posted:
                    pending.failed(CancelledError())
                return
            links, requests = self._usable(), dict[Link, list[_Pending]]()
            for pending in posted:
                requests.setdefault(self._placed(pending.resident, links), []).append(pending)
            for link, calls in requests.items():
                link.queue.put(calls)

    def residents_of(self, link: "Link") -> list[int]:
        """Return the numbers of the detector states that are assigned to the worker behind
        `link`."""
        with self._lock:
            return [resident.number for resident in link.residents]

    def lost(self, link: "Link", calls: list[_Pending], error: Exception | None) -> None:
        """Stop using the connection `link` to a worker that held detectors' states, and send its
        unfinished `calls` elsewhere. With an `error`, a worker that is still reachable is blamed,
        and avoided for a while."""
        with self._lock:
            if self._links.get(link.worker) is link:
                self._drop(link)
                if error and link.worker and link.reachable:
                    self._shunned[link.worker], self.failure = time.monotonic() + _SHUNNED, error
            self._posted += calls
        self.send()

    def close(self) -> None:
        """Drop the connections to all workers that hold detectors' states. Calls sent afterwards
        are cancelled."""
        with self._lock:
            self._closed = True
            for link in list(self._links.values()):
                self._drop(link)

    def _usable(self) -> list["Link"]:
        """Return a link to each worker that can be used, or else the link to this process."""
        now, workers = time.monotonic(), list[str | None]()
        self._shunned = {worker: until for worker, until in self._shunned.items() if until > now}
        workers += (worker for worker in self.connection.workers if worker not in self._shunned)
        for link in [link for link in self._links.values() if not link.reachable]:
            self._drop(link)
        for worker in set(workers or [None]) - self._links.keys():
            self._links[worker] = Link(self, worker)
        return [self._links[worker] for worker in workers or [None]]

    def _placed(self, resident: RemoteResident[Any], links: list["Link"]) -> "Link":
        present, emptiest = resident.link, min(links, key=lambda link: len(link.residents))
        if present and present in links:
            spare = math.inf if resident.calls else 1
            if len(present.residents) <= len(emptiest.residents) + spare:
                return present
        if present:
            present.residents.discard(resident)
            if not present.residents and self._links.get(present.worker) is present:
                self._drop(present)
        resident.link, resident.loaded = emptiest, False
        emptiest.residents.add(resident)
        return emptiest

    def _drop(self, link: "Link") -> None:
        del self._links[link.worker]
        link.queue.put(None)
        if link.worker and link.residents and not self._closed:
            log.warning(
                "The Dask worker %s is lost, so its %d rules resume elsewhere.",
                *(link.worker, len(link.residents)),
            )


class Link:
    """A thread that takes requests to the host on one `worker`, or with None to a host here."""

    def __init__(self, hosts: Hosts, worker: str | None) -> None:
        self._hosts, self.worker, self._client = hosts, worker, hosts.connection.client
        self.residents = WeakSet[RemoteResident[Any]]()
        self.queue = SimpleQueue[list[_Pending] | None]()
        self._host: Any = None if worker else Host()
        self._error: Exception | None = None
        threading.Thread(target=self._work, name="dask-link", daemon=True).start()

    @property
    def reachable(self) -> bool:
        """Whether the worker is still in the cluster, as far as is known."""
        connection = self._hosts.connection
        same = connection.client is self._client is not None
        return not self.worker or (same and self.worker in connection.workers)

    def _work(self) -> None:
        while calls := self.queue.get():
            more: list[_Pending] | None = []
            while not self.queue.empty() and (more := self.queue.get()):
                calls += more
            self._take(calls)
            del calls
            if more is None:
                break
        self._host = None  # Dask then frees the actor

    def _take(self, calls: list[_Pending]) -> None:
        hosts, connection = self._hosts, self._hosts.connection
        try:
            if self._error:
                raise self._error
            orders = [pending.resident.order(pending.call) for pending in calls]
            outcomes = self._serve(Request(orders, hosts.residents_of(self)), calls)
        except Exception as error:
            self._error = error
            # A true fault of a function fails on every worker, and at last on the host here.
            failed = [pending for pending in calls if pending.unreadable or not self.worker]
            others = [pending for pending in calls if pending not in failed]
            hosts.lost(self, others, None if failed else error)
            for pending in failed:
                pending.failed(error)
            return
        failure = hosts.failure if connection.workers else None
        connection.count(len(calls), on_cluster=bool(self.worker), failure=failure)
        for pending, outcome in zip(calls, outcomes, strict=True):
            pending.resident.note(pending.call, outcome.checkpoint)
            pending.done(outcome.result)

    def _serve(self, request: Request, calls: list[_Pending]) -> list[Outcome]:
        def answer(asking: Asking) -> bytes:
            pending = calls[asking.order]
            assert pending.archive
            try:
                data = self._hosts.lender.answer(pending.archive, asking.question)
            except Exception:
                pending.unreadable = True
                raise
            if pending.fetched < MOST_LOGGED:  # beyond that, the call ends with a checkpoint
                pending.call.answers[asking.question] = data
            pending.fetched += len(data)
            return data

        if not self.worker:
            return list(self._host.serve(request, answer))
        if self._host is None:
            self._host = self._new_actor()
        message = pickle.loads(self._awaited(self._host.serve(pickle.dumps(request))))
        while isinstance(message, Asking):
            message = pickle.loads(self._awaited(self._host.answer(answer(message))))
        return list(message)

    def _new_actor(self) -> Any:
        client, submit = self._client, self._hosts.connection.submit
        future = submit(client, HostActor, actor=True, workers=[self.worker])
        while self.reachable and not future.done():
            time.sleep(_POLL / 10)
        with client.as_current():  # an actor's handle finds its client only so
            return future.result(ANSWER_WITHIN)

    def _awaited(self, future: Any) -> Any:
        while self.reachable:
            with suppress(TimeoutError):
                return future.result(_POLL)
        raise ConnectionError("it has left the cluster")
