"""Runs pure functions on a Dask cluster, and on this machine's cores when that fails."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from graphvigil.scoring.outliers.lp.solving import cores
from graphvigil.stream.detectors.resident import Cluster, Resident
from graphvigil.stream.service.dask.connection import ANSWER_WITHIN, Connection, pickled
from graphvigil.stream.service.dask.residents import Hosts, RemoteResident

_T = TypeVar("_T")
_IN_FLIGHT = 64


class DaskExecutor(Cluster):
    """An executor that runs tasks on a Dask cluster. Dask itself repeats a lost worker's tasks. A
    thread here waits for each task, and runs it locally if the cluster cannot."""

    def __init__(self, address: str) -> None:
        self._connection = Connection(address)
        self.tasks = self._connection.tasks
        """How many tasks and jobs have run on the `cluster`, and how many were `local`."""
        self._hosts = Hosts(self._connection)
        self._waiters = ThreadPoolExecutor(_IN_FLIGHT, "dask")
        self._cores = threading.Semaphore(cores())

    @property
    def trouble(self) -> str | None:
        """Why work is being done locally, if it is."""
        return self._connection.trouble

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        """Run a pure function on the cluster, or locally if that fails."""
        return self._waiters.submit(self._run, partial(fn, *args, **kwargs))

    def resident(self, state: _T) -> Resident[_T]:
        """Keep a detector's working state on a Dask worker, and return a handle for running calls
        on it there."""
        return RemoteResident(state, self._hosts)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Cancel the queued tasks, abandon the detectors' states held on Dask workers, and
        disconnect from the cluster."""
        self._waiters.shutdown(False, cancel_futures=True)
        self._hosts.close()
        self._connection.close()

    def _run(self, task: Callable[[], _T]) -> _T:
        connection, failure = self._connection, None
        if (client := connection.client) is not None:
            try:
                future = connection.submit(client, _run_pickled, pickled(task))
                ended = threading.Event()
                future.add_done_callback(lambda _: ended.set())
                while not ended.wait(0.2) and connection.client is client:
                    pass
                result: _T = pickle.loads(future.result(ANSWER_WITHIN if ended.is_set() else 1e-3))
                connection.count(1, on_cluster=True)
                return result
            except Exception as error:  # a true fault of the function is raised again below
                failure = error if connection.client is client else None
        with self._cores:
            connection.count(1, on_cluster=False, failure=failure)
            return task()


def _run_pickled(task: bytes) -> bytes:
    return pickled(pickle.loads(task)())
