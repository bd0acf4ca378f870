"""The loop of a running service: read, apply, commit, and only then wake the deliveries."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphvigil.runtime.progress import Progress
from graphvigil.stream.delivery.dispatch import Dispatch
from graphvigil.stream.detectors.base import Detector
from graphvigil.stream.driver import Driver, Pending, Watch
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.times import DAY, format_time
from graphvigil.stream.service.bulletin import Bulletin, digests
from graphvigil.stream.service.dask import DaskExecutor
from graphvigil.stream.service.health import ServiceHealth
from graphvigil.stream.service.jobs import BackgroundJobs
from graphvigil.stream.service.metrics import Metrics
from graphvigil.stream.service.snapshot import snapshot_of
from graphvigil.stream.sources import posted
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partitions.merge import SETTLE
from graphvigil.stream.sources.partitions.positions import Rejected
from graphvigil.stream.sources.retried import Retried
from graphvigil.stream.state import outbox, rejects
from graphvigil.stream.state.commit import Committer, stored_health
from graphvigil.stream.state.memory import open_memory
from graphvigil.stream.state.requests import carry_out
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)

_NAP = 0.01
_COMMIT_EVERY = 0.25
_LEAST_DEBT, _DEBT_TIMES = 0.5, 10
"""A checkpoint is due after this many seconds of work, and this many times what the last took."""
_MOST_REDONE = 3.0
"""A checkpoint is also due after so many seconds of jobs, if that is twice what the last checkpoint
took. A restart repeats those jobs, and must get past them even if it is soon killed too."""
_FLUSH_EVERY = 0.3
_CAUGHT_UP = 1.0
"""A partition that was read to its end this recently is caught up."""
_LOAD_ENDED = 5.0
"""A load of history is over once nothing has come for this long."""
_LOGGED_A_MINUTE = 20


class Loop:
    """The service's main loop, which reads, applies and commits events on the one thread that
    touches the engine. `display` shows a job's progress. If `patient`, no event is applied while a
    detector's job runs. `compiled_at` returns when kernels were last being compiled."""

    def __init__(
        self,
        store: Store,
        committer: Committer,
        dispatch: Dispatch,
        engine: Engine,
        display: Watch,
        compiled_at: Callable[[], float],
        *,
        patient: bool,
    ) -> None:
        self._store, self._committer, self._dispatch = store, committer, dispatch
        self.engine, self._display = engine, display
        self.jobs = BackgroundJobs(self._watch, patient=patient)
        self.driver = Driver(engine, self.jobs, journalled=True)
        self._memory, self._bulletin = open_memory(store), Bulletin()
        started, stored = time.time(), stored_health(store)
        self.health = ServiceHealth(stored, self._memory, lambda: max(started, compiled_at()))
        self.sources: Sequence[Source] = []
        self.list_trouble: str | None = None
        """Why some lists are not what their files hold."""
        self.caught_up = False
        """Whether the service has read up to the present, so that its open incidents are
        current."""
        self.debt, self.cost = 0.0, 0.0
        """The seconds of work since the last checkpoint, and the seconds that the checkpoint
        took."""
        self._worked = 0.0
        self._cluster: DaskExecutor | None = None
        self._last_read = self._committed_at = self._checkpointed_at = self._minute = time.time()
        self._causes: dict[str, float] = {}
        """By detector, when the input behind its last job was taken."""
        self._flush_at, self._chores_at, self._prune_at = math.inf, 0.0, 0.0
        self._rejected = self._logged = 0
        self._overflow = rejects.Overflow(store)
        self.snapshot = snapshot_of(engine, self.health, None)
        """The engine's plain values as of the last commit, which any thread may read."""
        self.follow([], None)

    def follow(self, sources: Sequence[Source], cluster: DaskExecutor | None) -> None:
        """After a reload of the configuration, switch the service's main loop to the new event
        `sources` and Dask `cluster`, and set up their health monitors and metrics."""
        self.sources, self._cluster = sources, cluster
        self._retried = Retried(self.engine.settings)
        self._digests = digests(self.engine.settings) if self._store.shared else {}
        self.driver.follow([*sources, Source(self._retried)])
        self.health.feeds.follow(sources, self.engine.settings.timezone)
        self.jobs.keep_only(self.engine.detectors.names)
        self.metrics = Metrics(lambda: self.snapshot, sources, self._dispatch.workers, cluster)
        self.metrics.expect(self.engine.detectors)

    def turn(self, *, ended: bool = False) -> None:
        """Read, apply and commit the events that have come, or wait a moment if there are none."""
        self.jobs.returned.clear()
        paused = self.engine.overfull and self.driver.unfinished
        read = not (ended or paused) and self.driver.read()
        now, worked, steps = time.time(), self.jobs.seconds, len(self.driver.pending.steps)
        self._last_read = now if read else self._last_read
        if now >= self._chores_at or any(source.gaps for source in self.sources):
            self._chores(now)
        self.jobs.begin_turn(backlogged=self.driver.backlogged)
        applied = self.driver.turn(now, ended=ended)
        self._flush_if_caught_up()
        if len(self.driver.pending.steps) > steps:
            self.debt += max(time.time() - now, self.jobs.seconds - worked)
        due = self.debt > max(_LEAST_DEBT, _DEBT_TIMES * self.cost)
        due |= self.jobs.seconds - self._worked > max(_MOST_REDONE, 2 * self.cost)
        # Only a checkpoint deletes what the archive has dropped.
        dropped, settings = self._committer.shelf.dropped, self.engine.settings
        due |= dropped > settings.archive.max_size / 10
        due |= dropped > 0 and now > self._checkpointed_at + settings.horizon / 8
        if due and not self._committer.checkpointing and self._settled():
            self._begin_checkpoint()
        pending = self.driver.pending
        awaited = pending.alerts or posted.KEY in pending.positions or self._committer.checkpointing
        if awaited or time.time() > self._committed_at + _COMMIT_EVERY:
            self.commit()
        if not (read or applied or awaited):
            self.jobs.returned.wait(_NAP)

    @property
    def idle(self) -> bool:
        """Whether the sources have been at their end for a moment."""
        since = self._last_read + SETTLE
        return self._chores_at > 0 and all(p.drained_at >= since for p in self.driver.partitions)

    def finish(self, pause: Callable[[], None]) -> None:
        """The sources are at their end: apply what was held back, and wait for all its results.
        `pause` is called between the turns."""
        for source in self.sources:
            source.end()
        for last in (False, True):
            if last:
                worked = self.jobs.seconds
                self.driver.flush(time.time(), idle=True)
                self.debt += self.jobs.seconds - worked
            self.turn(ended=True)
            while self.driver.unfinished or any(p.unapplied for p in self.driver.partitions):
                pause()
                self.turn(ended=True)
        self._report(time.time(), ended=True)
        self.stop()
        self.caught_up = True
        outcomes = self.engine.admission.outcomes.items()
        applied = sum(n for (kind, how), n in outcomes if how != "rejected" and kind != "unknown")
        log.info("Idle after %d events, and %d set aside.", applied, self._rejected)

    def stop(self, *, checkpoint: bool = True) -> None:
        """Commit for the last time, and store a `checkpoint` too unless a job is under way."""
        self.driver.pending.notes += self.health.feeds.notes(time.time(), at_once=True)
        self.commit(whole=checkpoint)
        if checkpoint and self.debt and self._settled():
            self._begin_checkpoint()
            self.commit(whole=True)

    def commit(self, *, whole: bool = False) -> None:
        """Store the events, alerts and input offsets since the last commit in one transaction,
        update the metrics, and wake the threads that deliver alerts. With `whole`, also store all
        the rest of any checkpoint that is under way."""
        started, pending = time.time(), self.driver.take()
        checkpointing, raised = self._committer.checkpointing, format_time(started)
        for alert in pending.alerts:
            alert.raised = raised
        self.snapshot = snapshot_of(self.engine, self.health, self.snapshot)
        if checkpointing or pending != Pending():
            self._committer.commit(self.engine, pending, self.health.incidents, whole=whole)
        self._committed_at = now = time.time()
        self.cost += (now - started) * checkpointing
        if pending.steps:
            self.metrics.commits.observe(now - started)
        for alert in pending.alerts:
            self.metrics.alerts.labels(alert.detector, alert.status).inc()
            cause = self._causes.get(alert.detector, started)
            self.metrics.delay.labels(alert.detector).observe(now - cause)
        for rejected in pending.rejected:
            self._log(rejected, now)
        self._overflow.note(pending.rejected)
        self._dispatch.check(wake=bool(pending.alerts or pending.rejected))

    def _settled(self) -> bool:
        return self.driver.settle(self.engine.detectors.names)

    def _begin_checkpoint(self) -> None:
        self.commit()
        self._checkpointed_at = started = time.time()
        self._committer.begin_checkpoint(self.engine)
        self.debt, self.cost, self._worked = 0.0, time.time() - started, self.jobs.seconds

    @contextmanager
    def _watch(self, detector: Detector[Any, Any]) -> Iterator[Progress]:
        """Time a job and show its progress. It runs on the detector's own thread."""
        self._causes[detector.name] = min(detector.waiting_since, self._last_read)
        with self.metrics.timer(detector).time(), self._display(detector) as progress:
            yield progress

    def _flush_if_caught_up(self) -> None:
        now, partitions = time.time(), self.driver.partitions
        drained = all(p.drained_at >= now - _CAUGHT_UP for p in partitions if p.reachable)
        if not drained or self.driver.backlogged:
            self._flush_at = math.inf
        elif self._flush_at == math.inf:  # just caught up: let the last of the backlog through
            self._flush_at = now + 2 * SETTLE
        elif now >= self._flush_at:
            steps = len(self.driver.pending.steps)
            self.driver.flush(now)
            busy = len(self.driver.pending.steps) > steps
            self._flush_at = time.time() + (_FLUSH_EVERY if busy else 0.05)
        present = self.engine.clock.reached > now - DAY or now > self._last_read + _LOAD_ENDED
        lag = now - min(detector.waiting_since for detector in self.engine.detectors)
        self.caught_up = (
            drained and present and not self.driver.pending.alerts and lag < _LOAD_ENDED
        )

    def _chores(self, now: float) -> None:
        self._chores_at = now + 1
        carry_out(self._store)
        for source in self.sources:
            self.health.notice("gap", source.gaps, now)
            source.gaps.clear()
        self.health.notice("rejected_dropped", self._overflow.trim(), now)
        self._report(now)
        if self._store.shared:
            self._dispatch.refresh()
            self._tell_standbys()
        if not (self._retried.unapplied or self.driver.pending.retried):
            page = rejects.page(self._store, 0, to_retry=True)
            self._retried.retry(page, self.driver.partitions, now)
            self._last_read = now if page else self._last_read
        if self._retried.unapplied or self.driver.pending.retried:
            self._chores_at = now + _NAP
        if now >= self._prune_at:
            outbox.prune(self._store, now - self.engine.settings.retention)
            self._prune_at = now + min(3600, self.engine.settings.retention)

    def _report(self, now: float, *, ended: bool = False) -> None:
        dask = self._cluster.trouble if self._cluster else None
        # The snapshot may be from before this thread itself had to compile.
        lags = {d.name: now - self.health.waiting_since(d) for d in self.engine.detectors}
        alerts = self.health.report(
            now, self.engine, lags, ended=ended, dask=dask, list=self.list_trouble
        )
        self.driver.pending.alerts += self.engine.complete(alerts)
        self.driver.pending.notes += self.health.feeds.notes(now, at_once=bool(alerts))

    def _tell_standbys(self) -> None:
        """Have the next commit store the leader's configuration digests, input problems and failing
        deliveries for the standbys, if they have changed."""
        starving = {d.name: sorted(self.health.starving(d)) for d in self.engine.detectors}
        failing = [worker.name for worker in self._dispatch.workers if worker.failing]
        if (bulletin := Bulletin(self._digests, starving, failing)) != self._bulletin:
            self._bulletin = bulletin
            self.driver.pending.notes.append(bulletin.note(self._memory))

    def _log(self, rejected: Rejected, now: float) -> None:
        """Log a rejected record, unless many have been logged in this minute."""
        if now > self._minute + 60:
            self._minute, self._logged = now, 0
        self._rejected, self._logged = self._rejected + 1, self._logged + 1
        if self._logged <= _LOGGED_A_MINUTE:
            place = " ".join(f"{key} {value}" for key, value in rejected.place.items())
            log.warning("Set aside %s: %s.", place, rejected.reason)
        if self._logged == _LOGGED_A_MINUTE:
            log.warning("No more are logged this minute; `graphvigil rejected` lists them all.")
