"""What the HTTP handlers may reach of the service."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dispatch import Dispatch
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.service.loop import Follower
from graphvigil.stream.state.store import Store
from graphvigil.stream.web.requests import BusyError, Requests

_T = TypeVar("_T")


@dataclass(frozen=True)
class Context:
    store: Store
    """A connection of its own, so that no query holds up a commit."""
    requests: Requests
    dispatch: Dispatch
    settings: Callable[[], Settings]
    follower: Callable[[], Follower | None]
    """None while the service starts, reloads or stops."""
    closing: threading.Event = field(default_factory=threading.Event)

    @property
    def core(self) -> Engine:
        if not (follower := self.follower()):
            raise BusyError
        return follower.core

    def ask(self, request: Callable[[Engine], _T]) -> _T:
        """Runs on the service's own thread, between two batches of events."""
        return self.requests.ask(lambda: request(self.core))

    def unready(self) -> str | None:
        if not (follower := self.follower()):
            return "starting or stopping"
        return next(filter(None, (source.trouble() for source in follower.sources)), None)


async def _of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Served = Annotated[Context, Depends(_of)]
