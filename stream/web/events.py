"""Posting events, and listing those that were set aside."""

import asyncio
import codecs
import time
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import ConfigDict
from starlette.concurrency import run_in_threadpool

from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import OPS
from graphvigil.stream.events.decoding import decode
from graphvigil.stream.sources import posted
from graphvigil.stream.state import inbox, rejects
from graphvigil.stream.web.access import needs
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.guard import MAX_POSTED
from graphvigil.stream.web.schemas import MAX_NUMBER, Limit, Shape, problems

router = APIRouter(tags=["events"])

MAX_EVENTS = 50_000
_PATIENCE = 5.0
_split = msgspec.json.Decoder(msgspec.Raw).decode_lines
_EVENT = {"type": "object", "required": ["op"], "properties": {"op": {"enum": list(OPS)}}}
_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"oneOf": [_EVENT, {"type": "array", "items": _EVENT, "minItems": 1}]},
            "example": [
                {"op": "node", "id": "a", "attrs": {"load": 0.3}},
                {"op": "edge", "source": "a", "target": "b"},
            ],
        },
        "application/x-ndjson": {"schema": {"type": "string"}},
    },
}


class Refusal(Shape):
    """A posted event that was set aside."""

    event: int
    """The event's place in the request, from 1."""
    reason: str


class Receipt(Shape):
    """The outcome of posting some events."""

    stored: int
    applied: bool
    rejected: list[Refusal]
    """Sound events that could not be applied, such as an edge past `graph.max_edges`."""


class Rejected(Shape):
    """A record that was set aside. Its other keys say where it came from."""

    model_config = ConfigDict(extra="allow")
    number: int
    at: str
    reason: str
    event: str


class RejectedPage(Shape):
    """A page of the records that were set aside."""

    rejected: list[Rejected]
    last: int
    """The value to give as `after` for the next page."""


@router.post(
    "/events",
    max_body_size=MAX_POSTED,
    openapi_extra=needs("ingest") | {"requestBody": _BODY},
    response_description="Committed and applied.",
    responses={202: {"model": Receipt, "description": "Committed, and soon to be applied."}}
    | problems(413, 429),
)
async def post_events(
    context: Served,
    request: Request,
    response: Response,
    wait: Annotated[bool, Query(description="Up to 5 seconds, until they are applied.")] = True,
) -> Receipt:
    """Takes one event, an array of them, or one a line. If any is malformed, none is taken."""
    store, deadline = context.store, time.monotonic() + _PATIENCE * wait
    earlier, numbers = await run_in_threadpool(_stored, context, await request.body())
    while await run_in_threadpool(inbox.holds, store, numbers[-1]):
        if time.monotonic() > deadline or context.closing.is_set():
            response.status_code = 202
            return Receipt(stored=len(numbers), applied=False, rejected=[])
        await asyncio.sleep(0.01)
    refusals = [
        Refusal(event=numbers.index(place["posted"]) + 1, reason=reason)
        for place, reason in await run_in_threadpool(rejects.reasons, store, posted.KEY, earlier)
        if place["posted"] in numbers
    ]
    return Receipt(stored=len(numbers), applied=True, rejected=refusals)


@router.get("/rejected", response_model=RejectedPage, openapi_extra=needs("read"))
def list_rejected(
    context: Served, after: Annotated[int, Query(ge=0, le=MAX_NUMBER)] = 0, limit: Limit = 100
) -> Any:
    """The records that were set aside, the oldest first."""
    page = rejects.page(context.store, after, size=limit)
    return {"rejected": [r.entry() for r in page], "last": page[-1].number if page else after}


def _stored(context: Context, body: bytes) -> tuple[int, range]:
    """Validate the events in a POST body and queue them in the database. Return the number of the
    last rejected record before them, so that new rejections can be found, and the events' own
    numbers."""
    records, now = _records(body.removeprefix(codecs.BOM_UTF8)), time.time()
    if len(records) > MAX_EVENTS:
        raise HTTPException(413, f"a request may hold {MAX_EVENTS:,} events")
    if not records:
        raise InputError("the body holds no event")
    store, running = context.store, context.running()
    takers = [s for s in running.sources if isinstance(s, posted.PostedSource)] if running else []
    zone = context.settings().timezone
    faults = takers[0].faults(records, now) if takers else decode(records, now, zone).faults()
    for row, reason in faults.items():
        raise InputError(f"none was taken because of event {row + 1}: {reason}")
    earlier, numbers = rejects.last_number(store), inbox.add(store, records)
    if numbers is None:
        raise HTTPException(429, "too many posted events are waiting", {"retry-after": "5"})
    return earlier, numbers


def _records(body: bytes) -> list[bytes]:
    try:
        if body.lstrip().startswith(b"["):
            return list(map(bytes, msgspec.json.decode(body, type=list[msgspec.Raw])))
        return list(map(bytes, _split(body)))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the body is not JSON, or JSON lines: {error}") from None
