"""Runs each detector's jobs on a thread of its own, so that no detector holds up another.

A batch of events waits for jobs for half a second in all, and not for a detector that is already so
far behind, or whose jobs take longer anyway. So a detector that keeps up sees the events just as it
would in a replay, and any other works on behind them.
"""

import math
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from graphvigil.runtime.progress import Progress
from graphvigil.stream.detectors.base import Detector, Finish, Job
from graphvigil.stream.detectors.resident import RemoteJob
from graphvigil.stream.driver import Jobs, Watch, unwatched

_TURN = 0.2
"""The longest that one turn of the service waits for jobs."""
_WAIT = 0.5
"""The longest that a batch of events waits for jobs."""
_HOPELESS = 2
"""After so many jobs in a row that outlast that wait, events do not wait for the next. One alone
may only have compiled its kernels."""
_MOMENT = 1.0


class _AbandonedError(Exception):
    pass


@dataclass
class _Worker:
    """The bookkeeping for one detector's background thread: its queue of jobs, and the future and
    timing of its current job."""

    queue: SimpleQueue[tuple[AbstractContextManager[Progress], Job, Future[Finish]] | None] = field(
        default_factory=SimpleQueue
    )
    result: Future[Finish] | None = None
    started: float = 0.0
    awaited_until: float = 0.0
    overruns: int = 0
    """The number of its latest jobs that each took longer than events wait."""
    abandoned: bool = False
    on_cluster: bool = False


class BackgroundJobs(Jobs):
    """Runs each detector's jobs on a thread of its own. If it is `patient`, events wait for every
    job, however long, though each turn of the service stays short."""

    def __init__(self, watch: Watch, *, patient: bool) -> None:
        super().__init__(watch)
        self.patient, self._workers, self._turn_ends = patient, dict[str, _Worker](), 0.0
        self._held_since = 0.0
        """When the next events began to wait for jobs."""
        self.seconds = 0.0
        """About the seconds that it would take to repeat all jobs so far. Jobs that overlap on a
        cluster count once."""
        self._last_return = 0.0
        self.returned = threading.Event()
        """Set whenever a job returns."""

    def begin_turn(self, *, backlogged: bool) -> None:
        """Begin an iteration of the service's loop, by resetting its deadline for waiting on
        detectors' jobs. `backlogged` means that the previous batch of events is not yet fully
        applied, so the time that this batch has waited is not reset."""
        now = time.monotonic()
        self._turn_ends = now + _TURN
        if not (backlogged or self.awaited):
            self._held_since = now

    @property
    def awaited(self) -> bool:
        """Whether events should wait for a job that is running."""
        return any(map(self.awaits, self._workers))

    def awaits(self, name: str) -> bool:
        """Return whether events should wait for a job of the named detector."""
        worker = self._workers[name]
        return bool(worker.result) and (self.patient or worker.awaited_until > time.monotonic())

    @property
    def overdue(self) -> bool:
        """Whether this iteration of the service's loop has used up its time for waiting on
        detectors' jobs."""
        return time.monotonic() > self._turn_ends

    def start(self, detector: Detector[Any, Any], job: Job, *, timed: bool = True) -> None:
        """Hand a job to its detector's thread, or send it to its cluster."""
        if not (worker := self._workers.get(detector.name)):
            worker = self._workers[detector.name] = _Worker()
            name = f"detector-{detector.name}"
            threading.Thread(target=self._serve, args=(worker,), name=name, daemon=True).start()
        worker.started, lag = time.monotonic(), time.time() - detector.waiting_since
        worker.awaited_until = min(self._held_since, worker.started - lag) + _WAIT
        if worker.overruns >= _HOPELESS:
            worker.awaited_until = 0.0
        worker.on_cluster = detector.setup.cluster is not None
        watch = (self._watch if timed else unwatched)(detector)
        if isinstance(job, RemoteJob):
            worker.result = job.finish
            self._send(worker, watch, job)
        else:
            worker.result = Future[Finish]()
            worker.queue.put((watch, job, worker.result))

    def result(self, name: str) -> Finish | None:
        """Wait briefly for the named detector's background job and return its result, or None if it
        is still running when this iteration of the service's loop can wait no longer. An error in
        the job is raised here."""
        worker, now = self._workers[name], time.monotonic()
        assert worker.result
        until = min(self._turn_ends, math.inf if self.patient else worker.awaited_until)
        if not wait([worker.result], max(0.0, until - now)).done:
            return None
        result, worker.result = worker.result, None
        return result.result()

    def done(self, name: str) -> bool:
        """Whether a detector's job has returned."""
        result = self._workers[name].result
        return result is None or result.done()

    def soon_done(self, names: Collection[str]) -> bool:
        """Return whether each named detector's job has returned or has only just started. A job
        that has run for long may well run for long yet."""
        young = time.monotonic() - _MOMENT
        names = self._workers.keys() & names
        return all(self.done(name) or self._workers[name].started > young for name in names)

    def keep_only(self, names: Collection[str]) -> None:
        """Abandon the jobs, and end the threads, of all detectors but the named ones."""
        for name in self._workers.keys() - set(names):
            worker = self._workers.pop(name)
            worker.abandoned = True
            worker.queue.put(None)

    def _send(
        self, worker: _Worker, watch: AbstractContextManager[Progress], job: RemoteJob
    ) -> None:
        watching, started = ExitStack(), worker.started
        watching.enter_context(watch)

        def returned(_: object) -> None:
            watching.close()
            self._count(worker, started)
            self.returned.set()

        job.finish.add_done_callback(returned)
        job.send()

    def _count(self, worker: _Worker, started: float) -> None:
        since = max(started, self._last_return) if worker.on_cluster else started
        self._last_return = now = time.monotonic()
        self.seconds += now - since
        worker.overruns = worker.overruns + 1 if now - started > _WAIT else 0

    def _serve(self, worker: _Worker) -> None:
        while work := worker.queue.get():
            self._run(worker, *work)
            del work

    def _run(
        self,
        worker: _Worker,
        watch: AbstractContextManager[Progress],
        job: Job,
        result: Future[Finish],
    ) -> None:
        started = time.monotonic()
        try:
            with watch as show:

                def progress(done: int, total: int) -> None:
                    if worker.abandoned:
                        raise _AbandonedError
                    show(done, total)

                finish = job(progress)
            self._count(worker, started)
            result.set_result(finish)
        except Exception as error:
            result.set_exception(error)
        self.returned.set()
