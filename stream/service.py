"""The life of the service: it starts from its state, follows its sources, reloads, and stops."""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from prometheus_client import CollectorRegistry, disable_created_metrics

from scoring.solving import Progress
from stream.alerts import Alert
from stream.compute import Cluster
from stream.core import Core, Detector, Watch, unwatched
from stream.delivery import receiver_for
from stream.delivery.base import Receiver
from stream.delivery.courier import Courier
from stream.delivery.dead_letters import DeadLetters
from stream.delivery.lines import Display
from stream.delivery.subscriber import Subscriber
from stream.errors import InputError
from stream.following import NAP, Follower
from stream.http import HttpServer
from stream.replay import Replay
from stream.settings.service import Settings
from stream.settings.subscriptions import Filters
from stream.sources.base import Source
from stream.sources.opening import open_sources
from stream.state import outbox, saving
from stream.state.keeper import Keeper
from stream.state.store import StateError, Store
from stream.warmup import warm_up

log = logging.getLogger(__name__)

_LAST_DELIVERIES = 5.0
"""How long a stopping service waits for its subscriptions. What is left is sent after a restart."""
Load = Callable[[Replay, Callable[[], None]], None]
"""Feeds in what a new state starts from, and calls its second argument often."""


class _StoppedError(Exception):
    """Abandons whatever work is under way. What it had not committed is read again next time."""


class Service:
    """`show` gets every alert. `display` wraps each tick and scan, to show its progress."""

    def __init__(
        self, settings: Settings, show: Callable[[Alert], None], display: Watch = unwatched
    ) -> None:
        self._settings, self._show, self._display = settings, show, display
        self._follower: Follower | None = None
        self._cluster: Cluster | None = None
        self._couriers: list[Courier] = []
        self._reload: Callable[[], Settings] | None = None
        self.stopping = self.ready = False
        disable_created_metrics()  # type: ignore[no-untyped-call]

    @property
    def core(self) -> Core:
        return self._keeper.core

    def stop(self) -> None:
        """Like `reload`, safe in a signal handler and from any thread."""
        self.stopping = True

    def reload(self, read: Callable[[], Settings]) -> None:
        self._reload = read

    def run(
        self,
        load: Load = lambda *_: None,
        *,
        exit_when_idle: bool = False,
        accept_gaps: bool = False,
    ) -> None:
        settings = self._settings
        with ExitStack() as whole, ExitStack() as connections:
            self._store = whole.enter_context(closing(Store(settings.state, owner=True)))
            if settings.http:
                server = HttpServer(settings.http, self._registry, self._unready)
                log.info("Metrics are at %s/metrics", whole.enter_context(closing(server)).url)
            whole.callback(self._dismiss_couriers)
            try:
                self._keeper = Keeper(self._store, self._new_core)
                self._start(settings, *self._connect(connections, settings, accept_gaps), load)
                self._follow(connections, exit_when_idle)
            except _StoppedError:
                log.info("Stopping.")
            finally:
                self.ready = False

    def _connect(
        self, stack: ExitStack, settings: Settings, accept_gaps: bool
    ) -> tuple[list[Source], list[Receiver], Cluster | None]:
        """All that can fail for a sound configuration. It changes nothing."""
        Settings.model_validate(saving.recorded(settings))  # as the next start will read it
        receivers = [receiver_for(subscription) for subscription in settings.subscriptions]
        sources = []
        for source in open_sources(settings, self._keeper.marks(), accept_gaps):
            sources.append(stack.enter_context(closing(source)))
            self._check_stop()
        cluster = (
            stack.enter_context(Cluster(settings.compute.dask)) if settings.compute.dask else None
        )
        return sources, receivers, cluster

    def _start(
        self,
        settings: Settings,
        sources: list[Source],
        receivers: list[Receiver],
        cluster: Cluster | None,
        load: Load,
    ) -> None:
        store, keeper, self._follower, self._cluster = self._store, self._keeper, None, cluster
        scoring = any(detector.subgraph for detector in settings.detectors)
        warm_up(scoring, settings.scans, self._check_stop)
        if not keeper.open(settings):
            load(replay := Replay(keeper.core), self._check_stop)
            keeper.pending.alerts += replay.take_alerts()
        names = [outbox.STANDARD_OUTPUT, *(s.name for s in settings.subscriptions)]
        for name, left in outbox.keep_readers(store, names, bool(settings.dead_letters)).items():
            log.warning(
                "The subscription %s is removed, with %d alerts that it had not read.", name, left
            )
        couriers: list[Courier] = [
            Subscriber(store, subscription.name, subscription, receiver, lambda: follower.caught_up)
            for subscription, receiver in zip(settings.subscriptions, receivers, strict=True)
        ]
        couriers += (
            [DeadLetters(store, settings.dead_letters.kafka)] if settings.dead_letters else []
        )
        shown = Subscriber(store, outbox.STANDARD_OUTPUT, Filters(), Display(self._show), bool)
        former = {(type(courier), courier.name): courier for courier in self._couriers}
        self._settings, self._couriers = settings, [*couriers, shown]
        self._follower = follower = Follower(
            store, keeper, sources, self._couriers, cluster, self._check_stop
        )
        follower.commit()
        for courier in self._couriers:
            courier.start(former.get((type(courier), courier.name)))
        # Events make no cycles, yet by default the collector would walk every library for them.
        gc.freeze()
        gc.set_threshold(50_000)
        self.ready = True
        log.info("Running %s.", ", ".join(detector.name for detector in settings.detectors))

    def _follow(self, connections: ExitStack, exit_when_idle: bool) -> None:
        while self._follower and not self.stopping:
            if read := self._reload:
                self._reload = None
                self._reconfigure(connections, read)
            self._follower.turn()
            if exit_when_idle and self._follower.idle:
                self._follower.finish()
                return self._await_couriers()
        if self._follower:
            self._follower.commit(whole=True)
        self._check_stop()

    def _reconfigure(self, connections: ExitStack, read: Callable[[], Settings]) -> None:
        """The old configuration runs on until the new one has been read and has connected."""
        assert self._follower
        self._follower.commit(whole=True)
        with ExitStack() as opened:
            try:
                settings = read()
                if (settings.state, settings.http) != (self._settings.state, self._settings.http):
                    raise InputError("`state` and `http` change only with a restart")
                connected = self._connect(opened, settings, False)
            except StateError:
                raise
            except Exception as error:
                cause = error if isinstance(error, InputError) else type(error).__name__
                log.error("The configuration is not reloaded: %s", cause)
                return self._follower.metrics.reloads.inc()
            self.ready = False
            for courier in self._couriers:
                courier.stop()
            connections.close()
            connections.enter_context(opened.pop_all())
        self._start(settings, *connected, lambda *_: None)
        gc.unfreeze()  # for the old core to go
        gc.collect()
        gc.freeze()

    def _await_couriers(self) -> None:
        for courier in self._couriers:
            courier.wake()
        while any(courier.busy for courier in self._couriers):
            self._check_stop()
            time.sleep(NAP)
        for courier in self._couriers:
            if courier.failure:
                raise courier.failure

    def _dismiss_couriers(self) -> None:
        deadline = time.time() + _LAST_DELIVERIES
        while time.time() < deadline and any(c.busy and not c.failing for c in self._couriers):
            time.sleep(NAP)
        for courier in self._couriers:
            courier.stop()
        for courier in self._couriers:
            courier.join(2.0)

    def _new_core(self, settings: Settings) -> Core:
        return Core(settings, self._watch, self._cluster, lasting=True)

    @contextmanager
    def _watch(self, detector: Detector) -> Iterator[Progress]:
        self._check_stop()
        follower = self._follower
        with (
            follower.watch(detector, self._display)
            if follower
            else self._display(detector) as display
        ):

            def progress(done: int, total: int) -> None:
                self._check_stop()
                display(done, total)

            yield progress

    def _registry(self) -> CollectorRegistry:
        follower = self._follower
        return follower.metrics.registry if follower else CollectorRegistry()

    def _unready(self) -> str | None:
        follower = self._follower
        if not (self.ready and follower):
            return "starting or stopping"
        return next(filter(None, (source.trouble() for source in follower.sources)), None)

    def _check_stop(self) -> None:
        if self.stopping:
            raise _StoppedError
