"""The loop of a running service: read, merge, apply, commit, and only then tell the workers."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphvigil.scoring.solving import Progress
from graphvigil.stream.delivery.dispatch import Dispatch
from graphvigil.stream.engine.engine import Detector, Watch
from graphvigil.stream.events.times import DAY
from graphvigil.stream.service.dask import Cluster
from graphvigil.stream.service.intake import Intake
from graphvigil.stream.service.metrics import Metrics
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.merge import BUFFERED, SETTLE, Merger, Release
from graphvigil.stream.state import inbox, outbox, rejects
from graphvigil.stream.state.commit import Keeper
from graphvigil.stream.state.journal import Tick
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)

_NAP = 0.01
_COMMIT_EVERY = 0.25
_FORCED_TICK_EVERY = 0.3
_CAUGHT_UP = 1.0
"""A lane that was read to its end this recently is caught up."""
_LOAD_ENDED = 5.0
"""A load of history is over once nothing has come for this long."""
_GAP_SHOWN = 3600.0


class Follower:
    """Lives as long as one configuration does. `pause` is called often, and may raise to stop."""

    def __init__(
        self,
        store: Store,
        keeper: Keeper,
        sources: list[Source],
        dispatch: Dispatch,
        cluster: Cluster | None,
        pause: Callable[[], None],
    ) -> None:
        self._store, self._keeper, self.core = store, keeper, keeper.core
        self.sources, self._dispatch, self._cluster, self._pause = sources, dispatch, cluster, pause
        self.metrics = Metrics(self.core, sources, dispatch.workers, cluster)
        self._merger = Merger(self.core.settings.grace, self.core.clock.reached)
        self.caught_up = False
        """Whether what is open now is open in the present."""
        self._intake = Intake(keeper, self.metrics)
        self._read_at = self._last_read = self._committed_at = time.time()
        self._unscored_since: dict[str, float] = {}
        self._causes: dict[str, float] = {}
        """By detector, when the first event behind its last round was read."""
        self._tick_at = math.inf
        self._measure_at = self._chores_at = self._prune_at = 0.0
        self._gaps = {
            name.removeprefix("gap "): incident.opened + _GAP_SHOWN
            for incident in keeper.health.open
            for name in incident.nodes
            if name.startswith("gap ")
        }

    def turn(self) -> None:
        merger = self._merger
        crowded = merger.waiting >= BUFFERED
        read = [source.read(only_empty=crowded) for source in self.sources]
        merger.lanes = [lane for source in self.sources for lane in source.lanes]
        now = time.time()
        self._last_read = now if any(read) else self._last_read
        if now >= self._chores_at or any(source.gaps for source in self.sources):
            self._chores(now)
        release = merger.release(now)
        self._feed(release)
        self._tick_if_caught_up()
        awaited = self._keeper.pending.alerts or inbox.LANE in self._keeper.pending.marks
        if awaited or time.time() > self._committed_at + _COMMIT_EVERY:
            self.commit()
        if not (any(read) or release.records):
            time.sleep(_NAP)

    @property
    def idle(self) -> bool:
        return self._chores_at > 0 and self._merger.drained_since(self._last_read + SETTLE)

    def finish(self) -> None:
        """The sources are at their end: apply what was held back, and score it."""
        for source in self.sources:
            source.end()
        self._feed(self._merger.release(time.time(), ended=True))
        self._keeper.take(Tick(waive_grace=True))
        self.commit(whole=True)
        self.caught_up = True
        applied = sum(n for (_, outcome), n in self.core.outcomes.items() if outcome != "rejected")
        log.info("Idle after %d events, and %d set aside.", applied, self._intake.rejected)

    def commit(self, *, whole: bool = False) -> None:
        started = time.time()
        done = self._keeper.commit(whole=whole)
        self._committed_at = time.time()
        if done.steps:
            self.metrics.commits.observe(self._committed_at - started)
        for alert in done.alerts:
            self.metrics.alerts.labels(alert.detector, alert.status).inc()
            cause = self._causes.get(alert.detector, self._read_at)
            self.metrics.delay.labels(alert.detector).observe(self._committed_at - cause)
        self._dispatch.check(wake=bool(done.alerts or done.rejected))

    @contextmanager
    def watch(self, detector: Detector, display: Watch) -> Iterator[Progress]:
        self._causes[detector.name] = self._unscored_since.pop(detector.name, self._read_at)
        self._measure()
        histogram = self.metrics.scanning if detector in self.core.scans else self.metrics.scoring
        with histogram.labels(detector.name).time(), display(detector) as progress:
            yield progress

    def _feed(self, release: Release) -> None:
        records, now = release.records, time.time()
        self._read_at = min(now, min((record[5] for record in records), default=now))
        for detector in self.core.subgraphs if records else ():
            self._unscored_since.setdefault(detector.name, self._read_at)
        self._intake.feed(release, now)

    def _tick_if_caught_up(self) -> None:
        core, now = self.core, time.time()
        if not core.pending:
            self._unscored_since.clear()
        drained = self._merger.drained_since(now - _CAUGHT_UP, but_unreachable=True)
        if not drained:
            self._tick_at = math.inf
        elif self._tick_at == math.inf:  # just caught up: let the last of the backlog through
            self._tick_at = now + 2 * SETTLE
        elif now >= self._tick_at:
            busy = core.pending
            self._keeper.take(Tick())
            self._tick_at = time.time() + (_FORCED_TICK_EVERY if busy else 0.05)
        present = core.clock.reached > now - DAY or now > self._last_read + _LOAD_ENDED
        self.caught_up = drained and present and not self._keeper.pending.alerts
        self._measure()

    def _measure(self) -> None:
        if (now := time.time()) >= self._measure_at:
            self.metrics.measure_graph()
            self._measure_at = now + 0.25

    def _chores(self, now: float) -> None:
        self._chores_at = now + 1
        for source in self.sources:
            for gap in source.gaps:
                log.error("%s", gap)
                self._gaps[gap] = now + _GAP_SHOWN
            source.gaps.clear()
        self._gaps = {gap: until for gap, until in self._gaps.items() if until > now}
        problems = {f"gap {text}": text for text in self._gaps}
        problems["dask"] = (self._cluster and self._cluster.trouble) or ""
        self._keeper.pending.alerts += self._keeper.health.report(now, **problems)
        self._retry_rejected(now)
        if now >= self._prune_at:
            outbox.prune(self._store, now - self.core.settings.retention)
            self._prune_at = now + min(3600, self.core.settings.retention)

    def _retry_rejected(self, now: float) -> None:
        """Feed in what `graphvigil rejected --retry` has marked."""
        lanes = {lane.key: lane for lane in self._merger.lanes}
        while page := rejects.page(self._store, 0, to_retry=True):
            for old in page:
                self._intake.retry(old, lanes.get(old.source), now)
            self.commit()
            self._pause()
