"""A pool of processes, for work that is mostly Python and so gains nothing from threads."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

_T = TypeVar("_T")
_MOST = 8
"""The most worker processes. Each loads the libraries anew, in about 250 MB."""


class Processes(Executor):
    """An executor that starts worker processes only once the work has proved long.

    It runs tasks in the caller until they have taken `patience` seconds, about what starting a
    process takes, and from then on in one process for each of the `cores`.
    """

    def __init__(self, cores: int, patience: float = 2.0) -> None:
        self._count, self._patience = min(cores, _MOST), patience
        self._pool: ProcessPoolExecutor | None = None

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        """Run a function that can be pickled, as can its arguments and its result."""
        if self._patience <= 0 and self._count > 1:
            context = multiprocessing.get_context("spawn")
            self._pool = self._pool or ProcessPoolExecutor(self._count, context, _attend)
            return self._pool.submit(fn, *args, **kwargs)
        started, future = time.monotonic(), Future[_T]()
        future.set_result(fn(*args, **kwargs))
        self._patience -= time.monotonic() - started
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Stop the worker processes, and cancel the tasks that have not begun."""
        if self._pool:
            self._pool.shutdown(wait, cancel_futures=cancel_futures)


def _attend() -> None:
    """Set up a worker process to exit with its parent, and to die quietly on Ctrl-C."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
