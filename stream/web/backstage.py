"""What the HTTP handlers may reach of the service."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from fastapi import Depends, Request

from stream.core import Core
from stream.delivery.dispatch import Dispatch
from stream.desk import BusyError, Desk
from stream.following import Follower
from stream.settings.service import Settings
from stream.state.store import Store

_T = TypeVar("_T")


@dataclass(frozen=True)
class Backstage:
    store: Store
    """A connection of its own, so that no query holds up a commit."""
    desk: Desk
    dispatch: Dispatch
    settings: Callable[[], Settings]
    follower: Callable[[], Follower | None]
    """None while the service starts, reloads or stops."""
    closing: threading.Event = field(default_factory=threading.Event)

    @property
    def core(self) -> Core:
        if not (follower := self.follower()):
            raise BusyError
        return follower.core

    def ask(self, request: Callable[[Core], _T]) -> _T:
        """Runs on the service's own thread, between two batches of events."""
        return self.desk.ask(lambda: request(self.core))

    def unready(self) -> str | None:
        if not (follower := self.follower()):
            return "starting or stopping"
        return next(filter(None, (source.trouble() for source in follower.sources)), None)


async def _of(request: Request) -> Backstage:
    backstage: Backstage = request.app.state.backstage
    return backstage


Stage = Annotated[Backstage, Depends(_of)]
