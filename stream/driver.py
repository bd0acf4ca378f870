"""Takes events from their sources through the engine, for `run`, `replay` and `Monitor`."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Detector, Finish, Job
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.engine.steps import Apply, Complete, Configure, Done, Flush, Start, Step
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.record import record_of
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partitions.merge import BUFFERED, Merger, Release
from graphvigil.stream.sources.partitions.partition import Partition
from graphvigil.stream.sources.partitions.positions import Applied

Watch = Callable[[Detector[Any, Any]], AbstractContextManager[Progress]]
"""Wraps each job, so that a caller can time it, show it or abandon it."""


def unwatched(detector: Detector[Any, Any]) -> AbstractContextManager[Progress]:
    """Return a context manager for a detector's job that neither times it nor shows its
    progress."""
    return nullcontext(quietly)


class Jobs:
    """Runs each detector's jobs, its heavy computations, synchronously, on the calling thread. The
    service has a subclass that runs them on other threads."""

    def __init__(self, watch: Watch = unwatched) -> None:
        self._watch, self._results = watch, dict[str, Finish]()

    @property
    def awaited(self) -> bool:
        """Whether applying events must pause until some running detector job ends. Never so here,
        where jobs run synchronously."""
        return False

    def awaits(self, name: str) -> bool:
        """Return whether applying events must pause until the named detector's job ends. Never so
        here, where jobs run synchronously."""
        return False

    @property
    def overdue(self) -> bool:
        """Whether the driver should stop applying events and return to its caller."""
        return False

    def start(self, detector: Detector[Any, Any], job: Job, *, timed: bool = True) -> None:
        """Start a detector's job. A job that is not `timed` is left out of metrics and progress
        bars."""
        with (self._watch if timed else unwatched)(detector) as progress:
            self._results[detector.name] = job(progress)

    def result(self, name: str) -> Finish | None:
        """Return the result of a detector's job, or None if the job is still running."""
        return self._results.pop(name)

    def done(self, name: str) -> bool:
        """Whether a detector's job has returned."""
        return True

    def soon_done(self, names: Collection[str]) -> bool:
        """Return whether the jobs of all the named detectors are likely to return in a moment."""
        return True


@dataclass
class Pending(Applied):
    """The output that waits for the next commit to the state: alerts, journal steps, source
    positions and rejected records."""

    alerts: list[Alert] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


class Driver:
    """Reads the sources, merges their events by time, has the engine apply them, and runs the
    detectors' jobs.

    If `journalled`, it also records each operation, so that another engine can replay them and
    reach the same state.
    """

    def __init__(
        self, engine: Engine, jobs: Jobs | None = None, *, journalled: bool = False
    ) -> None:
        self.engine, self.jobs, self._journalled = engine, jobs or Jobs(), journalled
        self.sources: Sequence[Source] = []
        self.pending, self._merger = Pending(), Merger(engine.clock.reached)
        self._release: Release | None = None
        """The merged events that the engine has not finished applying."""
        self._idle: Apply | None = None
        """A step that only let time pass. It enters the journal only once a later step depends on
        it."""
        self._held, self._wanted, self._lent = set[str](), set[str](), set[str]()
        self.began = math.inf
        """The time of the first event that the driver has applied."""

    @property
    def partitions(self) -> list[Partition]:
        """The partitions of all sources."""
        return [partition for source in self.sources for partition in source.partitions]

    @property
    def backlogged(self) -> bool:
        """Whether some events have been read from the sources and merged by time, but not yet
        applied by the engine."""
        return self._release is not None

    @property
    def unfinished(self) -> bool:
        """Whether merged events wait to be applied, or a detector has work to do."""
        waiting = any(detector.waiting_since < math.inf for detector in self.engine.detectors)
        return bool(self.backlogged or self.engine.busy or waiting)

    def follow(self, sources: Sequence[Source]) -> None:
        """Switch to reading events from these sources. Events that were read from the former ones
        and not applied are dropped."""
        self.sources, self._release, self._merger = sources, None, Merger(self.engine.clock.reached)

    def resume(self, jobs: Mapping[str, Job]) -> None:
        """Start again the jobs that an earlier process had not finished."""
        for name, job in jobs.items():
            self.jobs.start(self.engine.detectors[name], job)

    def read(self) -> bool:
        """Have each source read its next records. Return whether any source had some."""
        crowded = sum(partition.unapplied for partition in self.partitions) >= BUFFERED
        return any([source.read(only_empty=crowded) for source in self.sources])  # noqa: C419

    def turn(self, now: float, *, ended: bool = False) -> int:
        """Run the jobs that are due, and apply the events that are ready; all of them if the input
        has `ended`. Returns how many events were applied."""
        self._held, self._wanted = self._wanted, set()
        if self._journalled:  # otherwise no job is ever left waiting
            self._work()
        if self.jobs.awaited:
            return 0
        grace = self.engine.settings.grace
        release = self._release or self._merger.release(self.partitions, now, grace, ended=ended)
        return self._apply(release, now)

    def finish(self, now: float) -> None:
        """End the input for good: apply all its events, move time on to the last of them, and have
        the detectors close their last periods."""
        self.turn(now, ended=True)
        reached = self.engine.clock.reached
        end = max((each.time_at_end(reached, now) for each in self.partitions), default=reached)
        if end > reached:
            self._apply(Release(Batch.join([]), [], end, end), now)
        self.flush(now, idle=True, ended=True)

    def flush(self, now: float, *, idle: bool = False, ended: bool = False) -> None:
        """Have the detectors evaluate the events applied so far, without waiting for their next
        scheduled run; see `Engine.flush`."""
        self.engine.flush(now, idle=idle, ended=ended)
        if idle or any(detector.waiting_since < math.inf for detector in self.engine.detectors):
            self._note(Flush(now, idle))
        self._work()

    def settle(self, names: Collection[str]) -> bool:
        """Collect the results of the named detectors' jobs, and return True once they are all idle.
        If one is still running, return False; the next `turn` then tries to leave them all between
        two jobs."""
        busy = self.engine.busy.intersection(names)
        if not all(map(self.jobs.done, busy)):
            self._wanted |= busy
            return False
        with self._completing():
            for name in sorted(busy):
                self._collect(self.engine.detectors[name], self.jobs.result)
        return True

    def lend(self, name: str, look: Callable[[], None]) -> None:
        """Run a read-only function, `look`, on the thread of the named detector, before its next
        job. The detector must be idle."""

        def job(_: Progress) -> Finish:
            look()
            return list

        self.engine.busy.add(name)
        self._lent.add(name)
        self.jobs.start(self.engine.detectors[name], job, timed=False)

    def configure(self, settings: Settings, cluster: Executor | None) -> None:
        """Switch the engine to new settings, and queue any alerts that this raises. The detectors
        that change must have no job running."""
        self._note(Configure.of(settings, self.engine.settings))
        self.pending.alerts += self.engine.configure(settings, cluster)
        self._lent &= self.engine.busy

    def take(self) -> Pending:
        """Return and clear the alerts, journal steps, source positions and rejected records
        gathered since the last call."""
        pending, self.pending = self.pending, Pending()
        return pending

    def _apply(self, release: Release, now: float) -> int:
        engine, batch = self.engine, release.batch
        if self.began == math.inf:
            self.began = float(
                batch["place"].min(initial=math.inf, where=batch["place"] > -math.inf)
            )
        finished, left = Counter[str](), list[str]()

        def work() -> bool:
            with self._completing(noted=False):
                for wave in engine.waves:
                    while not left and (started := self._start(wave)):
                        for detector in started:
                            if (finish := self._result(detector.name)) is None:
                                left.append(detector.name)
                                continue
                            self.pending.alerts += engine.finish(detector, finish)
                            finished[detector.name] += 1
            return not (left or self.jobs.overdue)

        count = engine.apply(batch, release.complete, release.until, now, work)
        self._release = None if count is None else replace(release, batch=batch[count:])
        until, batch = (
            (release.until, batch) if count is None else (engine.clock.reached, batch[:count])
        )
        if self._journalled:
            step = Apply(record_of(batch), release.complete, until, now, dict(finished))
            if len(batch) or finished or left:
                self._note(step, *map(Start, left))
            else:
                self._idle = step
        release.report(len(batch), now, self.pending)
        return len(batch)

    def _work(self) -> None:
        with self._completing():
            for wave in self.engine.waves:
                going, busy = [d for d in wave if not self._holds(d.name)], self.engine.busy
                while going := self._start(
                    [d for d in going if d.name not in busy or self._collect(d, self._result)]
                ):
                    self._note(*(Start(detector.name) for detector in going))

    def _holds(self, name: str) -> bool:
        """Whether the named detector's next job must be held back, because a caller of `settle` is
        waiting for it to be idle."""
        return name in self._held and (not self.jobs.done(name) or self.jobs.soon_done(self._held))

    def _start(self, detectors: list[Detector[Any, Any]]) -> list[Detector[Any, Any]]:
        """Start the next job of each of some detectors, and return those that had one."""
        jobs = self.engine.start_all(detectors)
        for detector, job in jobs.items():
            self.jobs.start(detector, job)
        return list(jobs)

    @contextmanager
    def _completing(self, *, noted: bool = True) -> Iterator[None]:
        """When the `with` block ends, have `Engine.complete` group the alerts raised in it into
        episodes and add their configured fields. If `noted`, record that call in the recovery
        journal; the journal's entry for applying a batch (`Apply`) implies it already."""
        alerts, first = self.pending.alerts, len(self.pending.alerts)
        yield
        if len(alerts) > first:
            alerts[first:] = self.engine.complete(alerts[first:])
            if noted:
                self._note(Complete())

    def _result(self, name: str) -> Finish | None:
        """Return the result of the named detector's job, or None while it runs or events wait for a
        detector listed before it. So incidents are joined into episodes in the same order as in a
        replay."""
        if others := self.engine.busy - {name}:
            earlier = takewhile(name.__ne__, self.engine.detectors.names)
            if any(map(self.jobs.awaits, others.intersection(earlier))):
                return None
        return self.jobs.result(name)

    def _collect(
        self, detector: Detector[Any, Any], result: Callable[[str], Finish | None]
    ) -> bool:
        if (finish := result(detector.name)) is None:
            return False
        self.pending.alerts += self.engine.finish(detector, finish)
        if detector.name not in self._lent:
            self._note(Done(detector.name))
        self._lent.discard(detector.name)
        return True

    def _note(self, *steps: Step) -> None:
        if self._journalled:
            self.pending.steps += (self._idle, *steps) if self._idle else steps
            self._idle = None
