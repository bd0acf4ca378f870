"""The committed alerts, by page or as they come. Each has a number, which only ever rises."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query
from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse

from graphvigil.stream.state import outbox
from graphvigil.stream.state.store import StateError
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.schemas import MAX_NUMBER, Alert, Limit, Shape

router = APIRouter(prefix="/alerts", tags=["alerts"])

_EVENTS = "text/event-stream"
_POLL, _KEEP_ALIVE, _PAGE = 0.1, 15.0, 100


class Alerts(Shape):
    alerts: list[Alert]
    last: int
    """The `after` with which to go on."""


@router.get("", response_model=Alerts)
def list_alerts(
    context: Served, after: Annotated[int, Query(ge=0, le=MAX_NUMBER)] = 0, limit: Limit = 100
) -> Any:
    """The oldest first."""
    rows = outbox.following(context.store, after, limit)
    last = rows[-1][0] if rows else min(after, outbox.last_number(context.store))
    return {"alerts": [msgspec.json.decode(data) for _, data in rows], "last": last}


@router.get(
    "/stream", response_class=StreamingResponse, responses={200: {"content": {_EVENTS: {}}}}
)
def follow_alerts(
    context: Served,
    after: Annotated[int | None, Query(ge=0, le=MAX_NUMBER)] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_NUMBER)] = None,
) -> Any:
    """Server-sent events: `data` is an alert, and `id` its number.

    It starts after `Last-Event-ID`, or else after `after`, or else with the next alert.
    """
    end = outbox.last_number(context.store)
    start = next(number for number in (last_event_id, after, end) if number is not None)
    return StreamingResponse(
        _events(context, min(start, end)), 200, {"x-accel-buffering": "no"}, _EVENTS
    )


async def _events(context: Context, position: int) -> AsyncIterator[bytes]:
    """The first id comes alone, so that a client that has had no alert yet can resume too."""
    yield b"retry: 1000\nid: %d\n\n" % position
    token, sent_at = context.settings().token, time.monotonic()
    with suppress(StateError):
        while not context.closing.is_set() and context.settings().token == token:
            if rows := await run_in_threadpool(outbox.following, context.store, position, _PAGE):
                yield b"".join(b"id: %d\ndata: %s\n\n" % row for row in rows)
                position, sent_at = rows[-1][0], time.monotonic()
            elif time.monotonic() > sent_at + _KEEP_ALIVE:
                yield b":\n\n"
                sent_at = time.monotonic()
            else:
                await asyncio.sleep(_POLL)
