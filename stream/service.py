"""The running service: reads sources, feeds the core its events and clock, and sends alerts on."""

import gc
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from zoneinfo import ZoneInfo

from prometheus_client import disable_created_metrics

from scoring.solving import Progress
from stream.alerts import Alert
from stream.core import Core, Detector, Watch, unwatched
from stream.delivery.courier import Courier
from stream.delivery.kafka import KafkaReceiver
from stream.errors import EventError
from stream.events import Clock, Heartbeat
from stream.http import HttpServer
from stream.metrics import Metrics
from stream.rejects import Rejects
from stream.replay import Replay
from stream.settings import connections
from stream.settings.service import Settings
from stream.sources.base import Source
from stream.sources.file import FileSource
from stream.sources.kafka import KafkaSource
from stream.sources.merge import BUFFERED, SETTLE, Merger, Release
from stream.warmup import warm_up

log = logging.getLogger(__name__)

_NAP = 0.01
_FORCED_TICK_EVERY = 0.3
_CAUGHT_UP = 1.0
"""A lane that was read to its end this recently is caught up."""
_LAST_DELIVERIES = 10.0
"""How long a stopping service waits for its subscriptions."""
Load = Callable[[Replay, Callable[[], None]], None]
"""Feeds in what a new service starts from, and calls its second argument often."""


class _StoppedError(Exception):
    """Abandons whatever work is under way."""


class Service:
    """`show` gets every alert. `display` wraps each tick and scan, to show its progress."""

    def __init__(
        self, settings: Settings, show: Callable[[Alert], None], display: Watch = unwatched
    ) -> None:
        self._settings, self._show, self._display = settings, show, display
        self.core = Core(settings, self._watch)
        self._sources: list[Source] = []
        self._couriers: list[Courier] = []
        self._merger = Merger(settings.grace)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._metrics = Metrics(self.core, self._sources, self._couriers)
        self._started = self.stopping = False
        self._read_at = time.time()
        """When the record now being applied was read."""
        self._unscored_since: dict[str, float] = {}
        self._causes: dict[str, float] = {}
        """By detector, when the first event behind its last round was read."""
        self._tick_at = self._measure_at = math.inf

    def stop(self) -> None:
        """Safe in a signal handler and from any thread."""
        self.stopping = True

    def run(self, load: Load = lambda replay, pause: None, *, exit_when_idle: bool = False) -> int:
        """Returns the number of alerts that could not be delivered before it was stopped."""
        with ExitStack() as stack:
            try:
                self._start(stack, load)
                self._follow(exit_when_idle)
                while self._undelivered():
                    self._nap()
            except _StoppedError:
                log.info("Stopping.")
            finally:
                self._started = False
                deadline = time.time() + _LAST_DELIVERIES
                while self._undelivered() and time.time() < deadline:
                    time.sleep(_NAP)
            return self._undelivered()

    def _start(self, stack: ExitStack, load: Load) -> None:
        settings = self._settings
        if settings.http:
            server = HttpServer(settings.http, self._metrics.registry, self._unready)
            stack.enter_context(closing(server))
            log.info("Metrics are at %s/metrics", server.url)
        self._rejects = stack.enter_context(closing(Rejects(settings.state)))
        for source in settings.sources:
            self._check_stop()
            opened = _opened(source, settings.timezone)
            self._sources.append(stack.enter_context(closing(opened)))
        for subscription in settings.subscriptions:
            self._check_stop()
            receiver = KafkaReceiver(subscription.kafka)
            courier = Courier(subscription.name, receiver, subscription.detectors)
            self._couriers.append(stack.enter_context(closing(courier)))
        warm_up(bool(self.core.subgraphs), settings.scans, self._check_stop)
        load(replay := Replay(self.core), self._check_stop)
        self._raise(replay.take_alerts())
        # Events make no cycles, yet by default the collector would walk every library for them.
        gc.freeze()
        gc.set_threshold(50_000)
        self._started, self._measure_at = True, 0.0
        log.info("Running %s.", ", ".join(detector.name for detector in self.core.detectors))

    def _follow(self, exit_when_idle: bool) -> None:
        merger, last_read = self._merger, time.time()
        while True:
            self._check_stop()
            crowded = merger.waiting >= BUFFERED
            read = [source.read(only_empty=crowded) for source in self._sources]
            merger.lanes = [lane for source in self._sources for lane in source.lanes]
            now = time.time()
            last_read = now if any(read) else last_read
            if exit_when_idle and merger.drained_since(last_read + SETTLE):
                break
            release = merger.release(now)
            self._feed(release)
            self._tick_if_caught_up()
            if not (any(read) or release.records):
                self._nap()
        for source in self._sources:
            source.end()
        self._feed(merger.release(time.time(), ended=True))
        self._raise(self.core.tick(waive_grace=True))
        applied = sum(n for (_, outcome), n in self.core.outcomes.items() if outcome != "rejected")
        log.info("Idle after %d events, and %d set aside.", applied, self._rejects.count)

    def _feed(self, release: Release) -> None:
        core, complete, now = self.core, release.complete, time.time()
        if release.records:
            oldest = min(record[5] for record in release.records)
            for detector in core.subgraphs:
                self._unscored_since.setdefault(detector.name, oldest)
        reached = -math.inf
        for (place, _), event, lane, position, raw, self._read_at in release.records:
            if place > reached or type(event) is Heartbeat:
                reached = place
                if alerts := core.advance(Clock(place, min(place, complete), now), event):
                    self._raise(alerts)
            if isinstance(event, EventError):
                self._metrics.undecodable += 1
                self._rejects.add(lane, position, raw, str(event))
                continue
            try:
                core.apply(event, place)
            except EventError as error:
                self._rejects.add(lane, position, raw, str(error))
        if not release.records:
            self._read_at = now
        self._raise(
            core.advance(Clock(release.quiet_until, min(release.quiet_until, complete), now))
        )

    def _tick_if_caught_up(self) -> None:
        core, now = self.core, time.time()
        if not core.pending:
            self._unscored_since.clear()
        if not self._merger.drained_since(now - _CAUGHT_UP, but_unreachable=True):
            self._tick_at = math.inf
        elif self._tick_at == math.inf:  # just caught up: let the last of the backlog through
            self._tick_at = now + 2 * SETTLE
        elif now >= self._tick_at:
            busy = core.pending
            self._raise(core.tick())
            self._tick_at = time.time() + (_FORCED_TICK_EVERY if busy else 0.05)
        self._measure()

    def _measure(self) -> None:
        if (now := time.time()) >= self._measure_at:
            self._metrics.measure_graph()
            self._measure_at = now + 0.25

    def _raise(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            for courier in self._couriers:
                courier.offer(alert)
            self._show(alert)
            self._metrics.alerts.labels(alert.detector, alert.status).inc()
            cause = self._causes.get(alert.detector, self._read_at)
            self._metrics.delay.labels(alert.detector).observe(time.time() - cause)

    @contextmanager
    def _watch(self, detector: Detector) -> Iterator[Progress]:
        self._check_stop()
        self._causes[detector.name] = self._unscored_since.pop(detector.name, self._read_at)
        self._measure()
        histogram = self._metrics.scanning if detector in self.core.scans else self._metrics.scoring
        with histogram.labels(detector.name).time(), self._display(detector) as display:

            def progress(done: int, total: int) -> None:
                self._check_stop()
                display(done, total)

            yield progress

    def _unready(self) -> str | None:
        if not self._started:
            return "starting or stopping"
        return next(filter(None, (source.trouble() for source in self._sources)), None)

    def _undelivered(self) -> int:
        return sum(len(courier.waiting) for courier in self._couriers)

    def _nap(self) -> None:
        self._check_stop()
        time.sleep(_NAP)

    def _check_stop(self) -> None:
        if self.stopping:
            raise _StoppedError


def _opened(source: connections.Source, zone: ZoneInfo | None) -> Source:
    if source.kafka:
        return KafkaSource(source.kafka, zone)
    assert source.file
    return FileSource(source.file, zone)
