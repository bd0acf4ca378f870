"""The steps that an engine takes. It has no other input, so a journal of them restores it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from graphvigil.runtime.progress import Progress, quietly
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Job
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.record import BatchRecord, batch_from
from graphvigil.stream.records import Record


class Apply(Record, tag="apply"):
    """A journal entry for one batch of events given to `Engine.apply`, with how many jobs each
    detector finished within that call."""

    batch: BatchRecord
    complete: float
    until: float
    now: float
    jobs: dict[str, int]


class Flush(Record, tag="flush"):
    """A journal entry for a call of `Engine.flush`, which has the detectors look at the events so
    far without waiting until they fall due."""

    now: float
    idle: bool


class Start(Record, tag="start"):
    """A detector's job has started."""

    detector: str


class Done(Record, tag="done"):
    """A detector's job, which an earlier `Start` step began, has finished."""

    detector: str


class Complete(Record, tag="complete"):
    """A journal entry for a call of `Engine.complete`, which finalises the alerts of the jobs that
    have finished since the last such entry."""


class Configure(Record, tag="configure"):
    """A journal entry for a change of the engine's settings. To save space, a watch list that is
    unchanged is recorded as None."""

    settings: dict[str, Any]

    @classmethod
    def of(cls, settings: Settings, former: Settings) -> "Configure":
        """Record the change from the `former` settings to others."""
        recorded = settings.recorded()
        for name, _ in settings.listed.items() & former.listed.items():
            recorded["lists"][name] = None
        return cls(recorded)

    def after(self, former: Settings) -> Settings:
        """Return the full settings that this journal entry switches to, filling in its unchanged
        watch lists from the `former` settings."""
        lists = self.settings.get("lists", {})
        whole = {name: given or {"entries": former.listed[name]} for name, given in lists.items()}
        return Settings.model_validate(self.settings | {"lists": whole})


Step = Apply | Flush | Start | Done | Complete | Configure


class Repeater:
    """Replays a journal of recorded operations on an engine, to restore its state. `started` maps
    each detector's name to its job that has started but not finished."""

    def __init__(
        self,
        engine: Engine,
        progress: Progress = quietly,
        begun: Callable[[Job], Job] = lambda job: job,
    ) -> None:
        """Prepare to replay a journal of operations on an engine. `begun` is a hook for running
        detectors' jobs in parallel: given a job, it may start it in the background, and returns a
        callable that gives its result."""
        self._engine, self._progress, self._begun = engine, progress, begun
        self.started = dict[str, Job]()
        self._raised: list[Alert] = []

    def take(self, step: Step) -> list[Alert]:
        """Replay one journal entry on the engine, and return the alerts that it raises."""
        engine, alerts = self._engine, list[Alert]()
        match step:
            case Apply():
                left = Counter(step.jobs)

                def work() -> bool:
                    raised = []
                    for wave in engine.waves:
                        while jobs := engine.start_all(d for d in wave if left[d.name]):
                            if len(jobs) > 1:
                                jobs = {d: self._begun(job) for d, job in jobs.items()}
                            for detector, job in jobs.items():
                                left[detector.name] -= 1
                                raised += engine.finish(detector, job(self._progress))
                    alerts.extend(engine.complete(raised))
                    return True

                engine.apply(batch_from(step.batch), step.complete, step.until, step.now, work)
            case Flush():
                engine.flush(step.now, idle=step.idle)
            case Start() if job := engine.start(engine.detectors[step.detector]):
                self.started[step.detector] = self._begun(job)
            case Done() if job := self.started.pop(step.detector, None):
                self._raised += engine.finish(engine.detectors[step.detector], job(self._progress))
            case Complete():
                alerts, self._raised = engine.complete(self._raised), []
            case Configure():
                alerts += engine.configure(step.after(engine.settings), engine.cluster)
                self.started = {n: job for n, job in self.started.items() if n in engine.busy}
        return alerts
