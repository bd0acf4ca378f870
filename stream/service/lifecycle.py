"""The life of the service: it stands by, leads from the last commit, reloads, and stops."""

import gc
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from prometheus_client import disable_created_metrics

from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dispatch import Dispatch
from graphvigil.stream.delivery.prolonging import Prolonger
from graphvigil.stream.driver import Driver, Jobs, Watch, unwatched
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.service.connections import Clusters, Connections, connect
from graphvigil.stream.service.dask import DaskExecutor
from graphvigil.stream.service.lists import ListFiles
from graphvigil.stream.service.loop import Loop
from graphvigil.stream.service.reloading import Reload
from graphvigil.stream.service.standby import Standby
from graphvigil.stream.service.warmup import compiling_aside, rehearsals_for, warm_up
from graphvigil.stream.settings.lists import ReadList
from graphvigil.stream.settings.subscriptions import AlertmanagerSettings
from graphvigil.stream.sources.partitions.usage import Usage
from graphvigil.stream.state.commit import Committer
from graphvigil.stream.state.migrations import migrate
from graphvigil.stream.state.recovery import Recovered, Recovery, recover
from graphvigil.stream.state.store import (
    LEASE,
    DeposedError,
    InUseError,
    StateError,
    UnavailableError,
    open_store,
)
from graphvigil.stream.web.requests import Requests

if TYPE_CHECKING:
    from graphvigil.stream.web.context import TryRule

log = logging.getLogger(__name__)

Load = Callable[[Driver, Callable[[], None]], None]
"""Feeds in what a new state starts from, and calls its second argument often."""
_HANDOVER = 0.3
"""The seconds that a stopping leader gives its deliveries, before another service takes them on."""
_NAP, _RETRY = 0.05, 0.5


class _StoppedError(Exception):
    """Ends the work under way when the service is told to stop. Events that were not committed are
    read again at the next start."""


def _no_trials(*_: object) -> NoReturn:
    raise InputError("this service was started without trials")


class Service:
    """The service. `show` gets every alert, and `display` wraps each job to show its progress.

    `outlines` reads the boundaries that the console draws, and `read_list` the files of lists.
    """

    def __init__(
        self,
        settings: Settings,
        show: Callable[[Alert], None],
        display: Watch = unwatched,
        outlines: Callable[[Settings], dict[str, Any] | None] = lambda _: None,
        read_list: ReadList | None = None,
        try_rule: "TryRule" = _no_trials,
    ) -> None:
        self._settings, self._show, self._display = settings, show, display
        self._outlines, self._lists = outlines, ListFiles(read_list)
        self._try_rule = try_rule
        self._loop: Loop | None = None
        self._standby: Standby | None = None
        self._clusters, self._reload = Clusters(), Reload(self._lists)
        self._requests, self.url = Requests(), ""
        self._outage: str | None = None
        """Why the database cannot be used, while that lasts."""
        self._interrupted = False
        """Whether it has neither led nor stood by since the database was last away."""
        self.stopping = False
        self.ready = False
        """Whether it leads, and has started to read its sources."""
        disable_created_metrics()  # type: ignore[no-untyped-call]

    @property
    def engine(self) -> Engine:
        """The engine, which only the service's own thread may touch while it runs."""
        assert self._loop
        return self._loop.engine

    @property
    def usage(self) -> Usage:
        """The counts of used and rejected records of all sources in this run."""
        assert self._loop
        return self._loop.health.feeds.usage

    @property
    def answering(self) -> bool:
        """Whether its API answers in full, as the leader or as a standby."""
        return self._running() is not None

    def stop(self) -> None:
        """Ask the service to stop. This is safe in a signal handler and from any thread."""
        self.stopping = True

    def reload(self, read: Callable[[], Settings]) -> None:
        """Ask the service to change to the settings that `read` returns. This is safe in a signal
        handler and from any thread."""
        self._reload.ask(read)

    def run(
        self,
        load: Load = lambda *_: None,
        *,
        exit_when_idle: bool = False,
        accept_gaps: bool = False,
    ) -> None:
        """Run the service until `stop` is called, or with `exit_when_idle` until the sources are at
        their end."""
        settings = self._settings
        with ExitStack() as stack:
            self._store = stack.enter_context(closing(open_store(settings.state, owner=True)))
            self._dispatch = Dispatch(self._store, self._show, self._caught_up)
            if settings.http:
                self._listen(settings.http, stack)
            self._compiling = stack.enter_context(compiling_aside(rehearsals_for(settings)))
            stack.callback(self._dispatch.close)
            stack.callback(self._disconnect)
            stack.callback(self._lists.close)
            if self._store.shared:
                stack.enter_context(closing(Prolonger(self._unreminded)))
            self._connections = Connections([], [], ExitStack())
            try:
                self._prepare(accept_gaps)
                while True:
                    try:
                        self._start(load, exit_when_idle, accept_gaps)
                        return self._follow(exit_when_idle)
                    except UnavailableError as error:
                        self._step_down(error)
            except _StoppedError:
                log.info("Stopping.")

    def _prepare(self, accept_gaps: bool) -> None:
        """Migrate the state, find out whether the sources open, and compile the kernels."""
        migrate(self._store, self._recover, self._check_stop)
        self._connections = self._connect(self._settings, accept_gaps)
        if self._store.shared:  # they are opened again where the leader has left off
            self._connections.stack.close()
        warm_up(self._settings, self._check_stop)

    def _recover(self) -> Recovered | None:
        cluster = self._clusters.of(self._settings)
        return recover(self._store, cluster, lambda *_: self._check_stop())

    def _take_lead(self, patient: bool) -> Recovered | None:
        """Wait until this service leads, and return the engine of the last commit. A `patient` run,
        which ends when idle, does not stand by, and waits only for a dead leader's lease."""
        if self._store.shared and not patient:
            return self._stand_by()
        deadline = time.monotonic() + LEASE + 1
        while not self._store.lead():
            if time.monotonic() > deadline:
                raise InUseError(f"another graphvigil leads in {self._store.name}; stop it first")
            self._check_stop()
            time.sleep(_NAP)
        self._note_outage(None)
        return self._recover()

    def _stand_by(self) -> Recovered | None:
        """Run as a standby: replay the leading service's commits until its leadership lease is
        free, then take the lease and return the recovered engine. The lease is taken only once the
        standby has caught up."""
        store, cluster = self._store, self._clusters.of(self._settings)
        recovery = Recovery(store, cluster, lambda *_: self._check_stop(), eager=True)
        (standby := Standby(store, recovery, self._dispatch, self._requests)).configure(
            self._settings
        )
        while not store.leading:
            self._check_stop()
            try:
                if self._reload.wanted:
                    self._reload_as_standby(standby)
                caught_up = standby.turn()
                self._note_outage(None)
                if caught_up and not store.lead():
                    if not self._standby:
                        log.info("Standing by.")
                    self._standby, self._interrupted = standby, False
                    time.sleep(_NAP)
            except UnavailableError as error:
                self._note_outage(str(error))
                time.sleep(_RETRY)
        if self._standby:
            log.info("Taking over.")
        return recovery.finish()

    def _reload_as_standby(self, standby: Standby) -> None:
        with self._refusing_faults():
            settings = self._reload.settings(self._settings)
            self._connect(settings, accept_gaps=False).stack.close()
            standby.configure(settings)
            self._settings = settings
            self._reload.end()
            log.info("The configuration is reloaded. It applies once this service leads.")

    def _step_down(self, error: UnavailableError) -> None:
        """Stop leading, because the database is unavailable or another service has taken over. The
        engine and all work not known to be committed are discarded, and the next start rebuilds it
        from the last commit."""
        self.ready = False
        self._dispatch.retire()
        if isinstance(error, DeposedError):
            log.warning("This service no longer leads, since another has taken over.")
        else:
            self._note_outage(str(error))
        if self._loop:
            self._loop.jobs.keep_only(())
        self._loop = self._standby = None
        self._store.resign()
        self._connections.stack.close()
        gc.unfreeze()  # for the engine to go
        self._check_stop()
        time.sleep(_RETRY)

    def _note_outage(self, cause: str | None) -> None:
        if cause and not self._outage:
            log.error("Nothing is read or sent until the state can be used again: %s.", cause)
        elif self._outage and not cause:
            log.info("The database is back.")
        self._outage, self._interrupted = cause, self._interrupted or bool(cause)

    def _unreminded(self) -> list[AlertmanagerSettings]:
        """The Alertmanagers that may be getting no reminders, since the database is or was away."""
        subscribers = self._dispatch.subscribers.values() if self._interrupted else ()
        return [each.alertmanager for each, _ in subscribers if each.alertmanager]

    def _start(self, load: Load, patient: bool, accept_gaps: bool) -> None:
        """Become the leader, and go on from the last commit or else from what `load` feeds in."""
        recovered = self._take_lead(patient)
        self._lists.forget()
        stored = recovered.engine.settings.listed if recovered else {}
        self._settings = self._lists.opened(self._settings, stored)
        settings, cluster = self._settings, self._clusters.of(self._settings)
        if self._store.shared:
            self._connections = self._connect(settings, accept_gaps)
        self._committer = committer = Committer(self._store, recovered.shelf if recovered else None)
        engine = recovered.engine if recovered else committer.new_engine(settings, cluster)
        parts = self._store, committer, self._dispatch, engine
        loop = Loop(*parts, self._display, self._compiling.until, patient=patient)
        self._dispatch.arrange(settings, self._connections.routes)
        self._dispatch.adopt()
        if recovered:
            self._resume(loop, recovered, cluster)
        else:
            load(loading := Driver(engine, Jobs(self._display)), self._while_loading)
            loop.driver.pending.alerts += loading.take().alerts
            committer.begin_checkpoint(engine)
        self._loop = loop
        self._go_on(loop)

    def _resume(self, loop: Loop, recovered: Recovered, cluster: DaskExecutor | None) -> None:
        """Go on with a recovered engine, and change it to the present settings as a reload
        would."""
        loop.cost = recovered.loading / 4
        loop.debt = recovered.repeating if recovered.faithful else math.inf
        settings, engine = self._settings, recovered.engine
        if engine.settings.recorded() == settings.recorded() and engine.cluster is cluster:
            engine.settings = settings
            loop.driver.resume(recovered.started)
            return
        kept = {detector.name for detector in settings.detectors} & recovered.started.keys()
        loop.driver.resume({name: recovered.started[name] for name in kept})
        while not loop.driver.settle(engine.detectors.changed_by(settings, cluster)):
            self._check_stop()
            time.sleep(0.01)
        loop.driver.configure(settings, cluster)
        loop.debt = math.inf

    def _go_on(self, loop: Loop) -> None:
        self._lists.follow()
        loop.follow(self._connections.sources, self._clusters.of(self._settings))
        loop.commit(whole=not self.ready)
        self._dispatch.start()
        # Events make no cycles, yet by default the collector would walk every library for them.
        gc.freeze()
        self.ready, self._standby, self._interrupted = True, None, False
        log.info("Running %s.", ", ".join(detector.name for detector in self._settings.detectors))

    def _follow(self, exit_when_idle: bool) -> None:
        loop = self._loop
        assert loop
        while not self.stopping:
            if not self._store.leading:
                raise DeposedError
            if self._reload.wanted:
                self._try_to_reload(loop)
            else:
                self._take_lists(loop)
            loop.turn()
            self._requests.serve(loop.driver)
            if exit_when_idle and loop.idle:
                loop.finish(partial(self._pause, loop))
                assert self._connections.loads
                self._connections.loads.settle()
                return self._dispatch.drain(self._check_stop)
        self._pause(loop)

    def _take_lists(self, loop: Loop) -> None:
        """Apply any watch lists whose files have changed, once the detectors that use them are
        between jobs. Other detectors are not affected."""
        settings, cluster = self._lists.changes(self._settings), loop.engine.cluster
        loop.list_trouble = self._lists.trouble
        if settings and loop.driver.settle(loop.engine.detectors.changed_by(settings, cluster)):
            for name, entries in settings.listed.items() - self._settings.listed.items():
                log.info("The list `%s` now has %s entries.", name, f"{len(entries or ()):,}")
            self._settings = settings
            loop.driver.configure(settings, cluster)

    def _pause(self, loop: Loop) -> None:
        if self.stopping:
            loop.stop(checkpoint=not self._store.shared)
            if self._store.shared:
                self._dispatch.close(_HANDOVER)
                self._dispatch.retire()
                self._store.resign()
            raise _StoppedError
        self._requests.serve(loop.driver)

    def _try_to_reload(self, loop: Loop) -> None:
        """Change to a new configuration, once it has been read and its sources have opened. An
        unchanged detector is not interrupted, and the job of a removed one is abandoned."""
        connections = None
        with self._refusing_faults():
            settings = self._reload.settings(self._settings)
            cluster = self._clusters.of(settings)
            if loop.driver.settle(loop.engine.detectors.changed_by(settings, cluster)):
                loop.commit()
                connections = self._connect(settings, accept_gaps=False)
                self._reload.end()
        if not connections:
            return
        self._dispatch.stop()
        self._connections.stack.close()
        self._connections, self._settings = connections, settings
        loop.driver.configure(settings, cluster)
        loop.debt = math.inf
        self._dispatch.arrange(settings, connections.routes)
        self._dispatch.adopt()
        self._clusters.close(but=settings.compute.dask)
        gc.unfreeze()  # for the old detectors to go
        gc.collect()
        self._go_on(loop)

    @contextmanager
    def _refusing_faults(self) -> Iterator[None]:
        """Within the block, a fault of a new configuration is logged and ends the reload."""
        try:
            yield
        except (StateError, _StoppedError):
            raise
        except Exception as error:
            self._reload.refuse(error)
            if self._loop:
                self._loop.metrics.reloads.inc()

    def _connect(self, settings: Settings, accept_gaps: bool) -> Connections:
        return connect(
            settings,
            self._store,
            self._dispatch,
            reached=lambda: self.engine.clock.reached,
            busy=lambda: not self._loop or self._loop.driver.unfinished,
            between=self._check_stop,
            accept_gaps=accept_gaps,
        )

    def _disconnect(self) -> None:
        self.ready, self._standby = False, None
        if self._loop:
            self._loop.jobs.keep_only(())
        self._connections.stack.close()
        self._clusters.close()

    def _listen(self, address: tuple[str, int], stack: ExitStack) -> None:
        from graphvigil.stream.web.context import Context  # FastAPI is slow to load
        from graphvigil.stream.web.server import HttpServer

        context = Context(
            self._store,
            self._requests,
            self._dispatch,
            lambda: self._settings,
            self._running,
            self._outlines,
            lambda: self._outage,
            self._try_rule,
        )
        server = stack.enter_context(closing(HttpServer(address, context)))
        self.url, self._reload.renew_certificate = server.url, server.renew
        log.info("The console is at %s", self.url)

    def _running(self) -> Loop | Standby | None:
        """The object that API requests read from: the main loop if this service is ready as the
        leader, or else its standby if that has caught up, or None."""
        standby = self._standby
        return self._loop if self.ready else standby if standby and standby.warm else None

    def _while_loading(self) -> None:
        self._check_stop()
        self._committer.store_archive()

    def _caught_up(self) -> bool:
        return bool(self._loop and self._loop.caught_up)

    def _check_stop(self) -> None:
        if self.stopping:
            raise _StoppedError
