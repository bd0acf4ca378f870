"""The parts of the service that HTTP handlers may use."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, TypeVar

from fastapi import Depends, Request

from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dispatch import Dispatch
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.snapshot import Snapshot
from graphvigil.stream.sources.base import Source
from graphvigil.stream.state.store import Store
from graphvigil.stream.web.requests import BusyError, Requests

_T = TypeVar("_T")
TryRule = Callable[[Settings, str, Mapping[str, Any], int, threading.Event], dict[str, Any]]
"""Tries the named rule with some changes on so many events, unless the event is set meanwhile."""


class Running(Protocol):
    """The parts of a running service that HTTP handlers may read from any thread: its latest status
    snapshot, its sources and its metrics."""

    snapshot: Snapshot
    sources: Sequence[Source]
    metrics: Any


@dataclass(frozen=True)
class Context:
    """The parts of the running service that HTTP handlers may use, such as its database and
    settings."""

    store: Store
    requests: Requests
    dispatch: Dispatch
    settings: Callable[[], Settings]
    running: Callable[[], Running | None]
    """Gives the leader's loop or the standby, or None while the service starts or stops."""
    outlines: Callable[[Settings], dict[str, Any] | None]
    """Gives the outlines of `graph.boundaries` for the console's map, if that is set."""
    outage: Callable[[], str | None]
    """Gives the reason why the database cannot be used, while that lasts."""
    try_rule: TryRule
    trying: threading.Lock = field(default_factory=threading.Lock)
    """Held during a trial, so that there is one at a time."""
    closing: threading.Event = field(default_factory=threading.Event)

    @property
    def snapshot(self) -> Snapshot:
        """A read-only copy of the engine's status as of the last commit. Raises `BusyError` while
        the service starts or stops."""
        if not (running := self.running()):
            raise BusyError
        return running.snapshot

    def ask(self, question: Callable[[Engine], _T]) -> _T:
        """Call `question` with the engine on the service's own thread, and wait for its result."""
        return self.requests.ask(question)

    def zone(self, detector: str) -> str:
        """The name of the time zone in which a detector's times are to be read."""
        settings = self.settings()
        own = (entry.options for entry in settings.detectors if entry.name == detector)
        return str(getattr(next(own, None), "timezone", None) or settings.timezone or "UTC")

    def unready(self) -> str | None:
        """Return the reason why the service is not ready, such as a database outage or a failing
        source, or None if it is ready."""
        if self.outage() or not (running := self.running()):
            return self.outage() or "starting or stopping"
        return next(filter(None, (source.trouble() for source in running.sources)), None)


async def _of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Served = Annotated[Context, Depends(_of)]
