"""The connection to a Dask scheduler, which is watched and made again when it is lost."""

import logging
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, TypeVar

from graphvigil.stream.errors import InputError

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_CONNECT_WITHIN = 5
"""Seconds to wait for a connection to the scheduler."""
ANSWER_WITHIN = 60
"""Seconds to wait for an answer of a scheduler that is connected. To give up one that is only busy
would make every rule start again from its checkpoint."""


class Connection:
    """A client of one scheduler. A thread asks each second which workers the cluster has."""

    def __init__(self, address: str) -> None:
        if not find_spec("distributed"):
            raise InputError("a Dask cluster needs an extra: pip install 'graphvigil[dask]'")
        logging.getLogger("distributed").propagate = False
        warnings.filterwarnings("ignore", "Sending large graph")  # a large scan, which must travel
        self._address, self._release = address, version("graphvigil")
        self.client: Any = None
        """Dask's client, or None while the cluster cannot be used."""
        self.workers: list[str] = []
        """The addresses of the cluster's workers."""
        self.trouble: str | None = None
        """Why work is being done locally, if it is."""
        self.tasks = {"cluster": 0, "local": 0}
        """How many tasks and jobs have run in each place."""
        self.closed, self._lock = threading.Event(), threading.Lock()
        self._failure: str | None = None
        self._look()
        threading.Thread(target=self._watch, name="dask-watch", daemon=True).start()

    def submit(
        self, client: Any, function: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        """Submit a task that fails on a worker with another release, and return Dask's future."""
        return client.submit(_checked, self._release, function, *arguments, pure=False, **options)

    def count(self, tasks: int, *, on_cluster: bool, failure: Exception | None = None) -> None:
        """Count tasks that have run. Give the `failure` of a worker that made them run locally."""
        with self._lock:
            self.tasks["cluster" if on_cluster else "local"] += tasks
        if on_cluster:
            self._failure = None
        elif failure:
            self._failure = f"a task failed on a worker ({type(failure).__name__}: {failure})"

    def close(self) -> None:
        """Leave the cluster."""
        self.closed.set()
        self._disconnect()

    def _watch(self) -> None:
        while not self.closed.wait(1.0):
            self._look()
        self._disconnect()

    def _look(self) -> None:
        from distributed import Client

        client, cause = self.client, self._failure
        try:
            client = client or Client(self._address, set_as_default=False, timeout=_CONNECT_WITHIN)
            if not (
                workers := client.sync(client.scheduler.ncores, callback_timeout=ANSWER_WITHIN)
            ):
                raise LookupError
            self.workers, self.client = sorted(workers), client
        except Exception as error:  # Dask fails in many ways, which all mean the same here
            cause = "it has no worker" if type(error) is LookupError else "it cannot be reached"
            self.client, self._failure = client, None
            self._disconnect()
        trouble = (
            cause and f"Computing locally, not on the Dask cluster at {self._address}: {cause}."
        )
        if trouble != self.trouble and not self.closed.is_set():
            log.warning("%s", trouble or f"The Dask cluster at {self._address} is back.")
        self.trouble = trouble

    def _disconnect(self) -> None:
        client, self.client, self.workers = self.client, None, []
        if client is not None:
            with suppress(Exception):
                client.close(timeout=1)


def pickled(value: object) -> bytes:
    """Pickle a value for another process, closures included. Dask's own serialisation would make
    arrays read-only, and every kernel would then compile again."""
    import cloudpickle

    return bytes(cloudpickle.dumps(value))


def _checked(release: str, function: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function on a Dask worker, unless the worker has another release of graphvigil."""
    if version("graphvigil") != release:
        raise RuntimeError(f"it has graphvigil {version('graphvigil')}, not {release}")
    return function(*arguments)
