"""The committed alerts, by page or as they come. Each has a number, which only ever rises."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse

from graphvigil.stream.state import outbox
from graphvigil.stream.state.store import StateError
from graphvigil.stream.web.access import needs
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.schemas import MAX_NUMBER, Alert, Limit, Shape

router = APIRouter(prefix="/alerts", tags=["alerts"])

_EVENTS = "text/event-stream"
_POLL, _KEEP_ALIVE, _PAGE = 0.1, 15.0, 100


class Alerts(Shape):
    """A page of alerts."""

    alerts: list[Alert]
    last: int
    """The value to give as `after` for the next page."""


class Bell:
    """Polls the database once for all clients that stream alerts over HTTP, so that an idle one
    costs nothing. It wakes them at a new alert or a change of tokens, and when the service
    stops."""

    def __init__(self, context: Context) -> None:
        self._context, self._listeners = context, set[asyncio.Event]()
        self._watch: asyncio.Task[None] | None = None

    @contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        """Within the `with` block, give an `asyncio.Event` that is set at each new alert or change
        of tokens, and when the service stops."""
        self._listeners.add(rung := asyncio.Event())
        if not self._watch or self._watch.done():
            self._watch = asyncio.create_task(self._look_out())
        try:
            yield rung
        finally:
            self._listeners.discard(rung)

    async def _look_out(self) -> None:
        context, seen = self._context, None
        while self._listeners:
            last = None
            with suppress(StateError):  # which each stream then meets for itself
                last = await run_in_threadpool(outbox.last_number, context.store)
            if seen != (seen := (last, context.settings().all_tokens, context.closing.is_set())):
                for rung in self._listeners:
                    rung.set()
            await asyncio.sleep(_POLL)


@router.get(
    "", response_model=Alerts, response_model_exclude_unset=True, openapi_extra=needs("read")
)
def list_alerts(
    context: Served, after: Annotated[int, Query(ge=0, le=MAX_NUMBER)] = 0, limit: Limit = 100
) -> Any:
    """List the stored alerts by page, the oldest first."""
    rows = outbox.following(context.store, after, limit)
    last = rows[-1][0] if rows else min(after, outbox.last_number(context.store))
    always = {"raised": None, "backfill": False}
    return {"alerts": [always | msgspec.json.decode(data) for _, data in rows], "last": last}


@router.get(
    "/stream",
    response_class=StreamingResponse,
    responses={200: {"content": {_EVENTS: {}}}},
    openapi_extra=needs("read"),
)
def follow_alerts(
    request: Request,
    context: Served,
    after: Annotated[int | None, Query(ge=0, le=MAX_NUMBER)] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_NUMBER)] = None,
) -> Any:
    """Server-sent events: `data` is an alert, and `id` its number.

    It starts after `Last-Event-ID`, or else after `after`, or else with the next alert.
    """
    end = outbox.last_number(context.store)
    start = next(number for number in (last_event_id, after, end) if number is not None)
    events = _events(context, request.app.state.bell, min(start, end))
    return StreamingResponse(events, 200, {"x-accel-buffering": "no"}, _EVENTS)


async def _events(context: Context, bell: Bell, position: int) -> AsyncIterator[bytes]:
    """Yield the stored alerts with numbers above `position` as server-sent events, waiting on
    `bell` for new ones. The first message has only an id, so that a client that has had no alert
    yet can resume too."""
    yield b"retry: 1000\nid: %d\n\n" % position
    tokens = context.settings().all_tokens
    with suppress(StateError), bell.listening() as rung:
        while not context.closing.is_set() and context.settings().all_tokens == tokens:
            rung.clear()
            if rows := await run_in_threadpool(outbox.following, context.store, position, _PAGE):
                yield b"".join(b"id: %d\ndata: %s\n\n" % row for row in rows)
                position = rows[-1][0]
                continue
            while not await _within(_KEEP_ALIVE, rung):
                yield b":\n\n"


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
