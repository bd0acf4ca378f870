"""A standby: a service that follows the leader's commits, answers the API, and waits to lead."""

import gc
import logging
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dispatch import Dispatch
from graphvigil.stream.detectors.base import Detector
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.service.bulletin import Bulletin, digests
from graphvigil.stream.service.health import ServiceHealth
from graphvigil.stream.service.metrics import StandbyMetrics
from graphvigil.stream.service.snapshot import snapshot_of
from graphvigil.stream.snapshot import Snapshot
from graphvigil.stream.sources.base import Source
from graphvigil.stream.state.commit import stored_health
from graphvigil.stream.state.memory import open_memory
from graphvigil.stream.state.recovery import Recovery
from graphvigil.stream.state.store import Store
from graphvigil.stream.web.requests import Requests

log = logging.getLogger(__name__)

_REFRESH_EVERY = 1.0


class _LeadersHealth(ServiceHealth):
    """The service's health as the leader has stored it."""

    def __init__(self, store: Store, bulletin: Bulletin) -> None:
        super().__init__(stored_health(store))
        self._bulletin = bulletin

    def starving(self, detector: Detector[Any, Any]) -> set[str]:
        return set(self._bulletin.starving.get(detector.name, ()))


class Standby:
    """Keeps an engine at the leader's last commit. It reads no source and sends no alert."""

    sources: Sequence[Source] = ()
    snapshot: Snapshot
    """The engine's plain values, for other threads. It is set once the standby is `warm`."""

    def __init__(
        self, store: Store, recovery: Recovery, dispatch: Dispatch, requests: Requests
    ) -> None:
        self._store, self._recovery = store, recovery
        self._dispatch, self._requests = dispatch, requests
        self.warm = False
        """Whether its engine has caught up since it was loaded."""
        self._digests, self._differing = dict[str, str](), list[str]()
        self._refresh_at = 0.0
        self.metrics = StandbyMetrics(
            lambda: time.monotonic() - recovery.caught_up_at, lambda: bool(self._differing)
        )

    @property
    def engine(self) -> Engine:
        """The engine, which only the service's own thread may touch."""
        assert self._recovery.engine
        return self._recovery.engine

    def configure(self, settings: Settings) -> None:
        """Take the settings that this service would lead with."""
        self._dispatch.arrange(settings, self._dispatch.routes(settings))
        self._digests, self._refresh_at = digests(settings), 0.0

    def turn(self) -> bool:
        """Follow the leader a little further, and answer the API's questions. Return whether the
        engine is at the last commit."""
        recovery = self._recovery
        # Only the questions that came before the last commit was read are sure to see it.
        asked, position = self._requests.waiting, recovery.position
        if not recovery.engine and self.warm:
            self.warm = False
            gc.unfreeze()  # for the engine that was given up to go
            gc.collect()
        caught_up = recovery.advance()
        if not recovery.engine or not (self.warm or caught_up):
            return caught_up
        if due := not self.warm or time.monotonic() >= self._refresh_at:
            self._refresh()
        if due or recovery.position != position:
            last = self.snapshot if self.warm else None
            self.snapshot = snapshot_of(self.engine, self._health, last)
        if not self.warm:
            gc.freeze()
            self.warm = True
        if asked:
            self._requests.serve(self)
        return caught_up

    def settle(self, names: Collection[str]) -> bool:
        """Return whether none of the named detectors is in a job."""
        return self.engine.busy.isdisjoint(names)

    def lend(self, name: str, look: Callable[[], None]) -> None:
        """Call `look`, which reads the named detector's state, at once. The detector must be
        between jobs."""
        look()

    def _refresh(self) -> None:
        """Update this standby service with what the leader has stored about its health, its
        subscriptions and their failing receivers. Warn if the two services' configurations
        differ."""
        self._refresh_at = time.monotonic() + _REFRESH_EVERY
        bulletin = Bulletin.read(open_memory(self._store))
        self._health = _LeadersHealth(self._store, bulletin)
        self._dispatch.refresh()
        for worker in self._dispatch.workers:
            worker.mirror(failing=worker.name in bulletin.failing)
        theirs = bulletin.configuration
        differing = [key for key, own in self._digests.items() if theirs.get(key, own) != own]
        if differing and differing != self._differing:
            log.warning(
                "This configuration differs from the leader's in %s. It applies if this service "
                "takes over.",
                ", ".join(f"`{key}`" for key in differing),
            )
        self._differing = differing
