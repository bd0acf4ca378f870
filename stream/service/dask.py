"""Runs pure functions on a Dask cluster, and on this machine's cores when that fails."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, TypeVar

from graphvigil.scoring.outliers.lp.solving import cores
from graphvigil.stream.errors import InputError

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_IN_FLIGHT = 64
_PATIENCE = 5
"""Seconds to wait for the scheduler's answer."""


def _checked(release: str, function: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function on a Dask worker, unless the worker has another release of graphvigil."""
    if version("graphvigil") != release:
        raise RuntimeError(f"it has graphvigil {version('graphvigil')}, not {release}")
    return function(*arguments)


class DaskExecutor(Executor):
    """An executor that runs tasks on a Dask cluster. Dask itself repeats a lost worker's tasks. A
    thread here waits for each task, and runs it locally if the cluster cannot."""

    def __init__(self, address: str) -> None:
        if not find_spec("distributed"):
            raise InputError("a Dask cluster needs an extra: pip install 'graphvigil[dask]'")
        logging.getLogger("distributed").propagate = False
        self._address, self._release = address, version("graphvigil")
        self._client: Any = None
        self.trouble: str | None = None
        """Why work is being done locally, if it is."""
        self.tasks = {"cluster": 0, "local": 0}
        self._waiters = ThreadPoolExecutor(_IN_FLIGHT, "dask")
        self._cores, self._closing = threading.Semaphore(cores()), threading.Event()
        self._failure: str | None = None
        self._look()
        threading.Thread(target=self._watch, name="dask-watch", daemon=True).start()

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        """Run a pure function on the cluster, or locally if that fails."""
        return self._waiters.submit(self._run, fn, args)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Give up the tasks, and leave the cluster."""
        self._closing.set()
        self._waiters.shutdown(False, cancel_futures=True)
        self._disconnect()

    def _run(self, function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        client = self._client
        if client is not None:
            try:
                future = client.submit(_checked, self._release, function, *arguments, pure=False)
                ended = threading.Event()
                future.add_done_callback(lambda _: ended.set())
                while not ended.wait(0.2) and self._client is client:
                    pass
                result: _T = future.result(_PATIENCE if ended.is_set() else 1e-3)
                self.tasks["cluster"] += 1
                self._failure = None
                return result
            except Exception as error:  # a true fault of the function is raised again below
                if self._client is client:
                    self._failure = f"a task failed on a worker ({type(error).__name__}: {error})"
        with self._cores:
            self.tasks["local"] += 1
            return function(*arguments)

    def _watch(self) -> None:
        while not self._closing.wait(1.0):
            self._look()

    def _look(self) -> None:
        from distributed import Client

        client, cause = self._client, self._failure
        try:
            client = client or Client(self._address, set_as_default=False, timeout=_PATIENCE)
            if not client.sync(client.scheduler.ncores, callback_timeout=_PATIENCE):
                raise LookupError
            self._client = client
        except Exception as error:  # Dask fails in many ways, which all mean the same here
            cause = "it has no worker" if type(error) is LookupError else "it cannot be reached"
            self._client = client
            self._disconnect()
        trouble = (
            cause and f"Computing locally, not on the Dask cluster at {self._address}: {cause}."
        )
        if trouble != self.trouble and not self._closing.is_set():
            log.warning("%s", trouble or f"The Dask cluster at {self._address} is back.")
        self.trouble = trouble

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(Exception):
                client.close(timeout=1)
