"""The life of the service: it starts from its state, follows its sources, reloads, and stops."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from prometheus_client import disable_created_metrics

from graphvigil.scoring.solving import Progress
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dispatch import Dispatch, Routes
from graphvigil.stream.engine.driver import Replay
from graphvigil.stream.engine.engine import Detector, Engine, Watch, unwatched
from graphvigil.stream.errors import InputError
from graphvigil.stream.service.dask import Cluster
from graphvigil.stream.service.loop import Follower
from graphvigil.stream.service.warmup import warm_up
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.opening import open_sources
from graphvigil.stream.sources.posted import PostedSource
from graphvigil.stream.state import inbox, saving
from graphvigil.stream.state.commit import Keeper
from graphvigil.stream.state.store import StateError, Store
from graphvigil.stream.web.requests import Requests

log = logging.getLogger(__name__)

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
        self._requests, self.url = Requests(), ""
        self._reload: Callable[[], Settings] | None = None
        self.stopping = self.ready = False
        disable_created_metrics()  # type: ignore[no-untyped-call]

    @property
    def core(self) -> Engine:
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
            self._dispatch = Dispatch(self._store, self._show, self._caught_up)
            if settings.http:
                self._listen(settings.http, whole)
            whole.callback(self._dispatch.close)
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
    ) -> tuple[list[Source], Routes, Cluster | None]:
        """All that can fail for a sound configuration. It changes nothing."""
        Settings.model_validate(saving.recorded(settings))  # as the next start will read it
        routes, marks = self._dispatch.routes(settings), self._keeper.marks()
        sources: list[Source] = []
        for source in open_sources(settings, marks, accept_gaps):
            sources.append(stack.enter_context(closing(source)))
            self._check_stop()
        posted = PostedSource(
            self._store,
            marks.get(inbox.LANE),
            settings.timezone,
            sources,
            lambda: self.core.clock.reached,
        )
        cluster = (
            stack.enter_context(Cluster(settings.compute.dask)) if settings.compute.dask else None
        )
        return [*sources, posted], routes, cluster

    def _start(
        self,
        settings: Settings,
        sources: list[Source],
        routes: Routes,
        cluster: Cluster | None,
        load: Load,
    ) -> None:
        store, keeper, self._follower, self._cluster = self._store, self._keeper, None, cluster
        scoring = any(detector.subgraph for detector in settings.detectors)
        warm_up(scoring, settings.scans, self._check_stop)
        if not keeper.open(settings):
            load(replay := Replay(keeper.core), self._check_stop)
            keeper.pending.alerts += replay.take_alerts()
        self._dispatch.arrange(settings, routes)
        self._settings = settings
        self._follower = Follower(store, keeper, sources, self._dispatch, cluster, self._check_stop)
        self._follower.commit()
        self._dispatch.start()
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
            self._requests.serve()
            if exit_when_idle and self._follower.idle:
                self._follower.finish()
                return self._dispatch.drain(self._check_stop)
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
            self._dispatch.stop()
            connections.close()
            connections.enter_context(opened.pop_all())
        self._start(settings, *connected, lambda *_: None)
        gc.unfreeze()  # for the old core to go
        gc.collect()
        gc.freeze()

    def _listen(self, address: tuple[str, int], stack: ExitStack) -> None:
        from graphvigil.stream.web.context import Context  # FastAPI is slow to load
        from graphvigil.stream.web.server import HttpServer

        store = stack.enter_context(closing(Store(self._settings.state, owner=False)))
        context = Context(
            store, self._requests, self._dispatch, lambda: self._settings, self._running
        )
        self.url = stack.enter_context(closing(HttpServer(address, context))).url
        log.info("The console is at %s", self.url)

    def _running(self) -> Follower | None:
        return self._follower if self.ready else None

    def _caught_up(self) -> bool:
        follower = self._follower
        return bool(follower and follower.caught_up)

    def _new_core(self, settings: Settings) -> Engine:
        return Engine(settings, self._watch, self._cluster, lasting=True)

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

    def _check_stop(self) -> None:
        if self.stopping:
            raise _StoppedError
