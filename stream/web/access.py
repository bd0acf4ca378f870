"""Authorisation: the role that each operation needs, and the audit log of who changed what.

An operation states its role with `openapi_extra=needs("triage")`. That one statement is both
published in the OpenAPI document and enforced here.
"""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool

from graphvigil.stream.settings.access import INCLUDED_ROLES, Role
from graphvigil.stream.state import changes
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.guard import Caller
from graphvigil.stream.web.schemas import MAX_NUMBER, Limit, Shape

router = APIRouter(tags=["access"])

_ROLE = "x-role"
_AUDITED = ("triage", "admin")


def needs(role: Role) -> dict[str, Any]:
    """Return the `openapi_extra` by which an API route declares the role that a caller's token must
    have."""
    return {_ROLE: role}


async def _caller_of(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Calling = Annotated[Caller, Depends(_caller_of)]
"""The type of a handler's parameter that receives the caller."""


async def authorised(request: Request, context: Served, caller: Calling) -> AsyncIterator[None]:
    """Run around every operation: refuse a caller who lacks its role, and record a change that
    has succeeded. An operation that states no role is for `admin`."""
    route = request.scope["route"]
    role = (route.openapi_extra or {}).get(_ROLE, "admin")
    if role not in INCLUDED_ROLES[caller.role]:
        raise HTTPException(403, f"this needs the role `{role}`, and the token has `{caller.role}`")
    yield
    if role in _AUDITED and request.method not in ("GET", "HEAD"):
        subject = caller.created or " ".join(map(str, request.path_params.values()))
        await run_in_threadpool(changes.add, context.store, caller.name, route.name, subject)


class Identity(Shape):
    """The name and the role of a token."""

    name: str
    """Empty for the configuration's `token`, and where the service has no token."""
    role: Role


class AuditEntry(Shape):
    """An entry of the audit log."""

    number: int
    at: str
    author: str
    """The name of the token that was used, if it has one."""
    operation: str
    """The `operationId`, such as `acknowledge`."""
    subject: str
    """The id or name of the incident, episode, silence or subscription."""


class Changes(Shape):
    """A page of the audit log."""

    changes: list[AuditEntry]
    next: int | None
    """The `before` of the next page, if there is one."""


@router.get("/me", openapi_extra=needs("read"))
async def get_identity(caller: Calling) -> Identity:
    """Get the name and the role of the caller's token."""
    return Identity(name=caller.name, role=caller.role)


@router.get("/changes", response_model=Changes, openapi_extra=needs("read"))
def list_changes(
    context: Served,
    author: str | None = None,
    before: Annotated[int, Query(ge=0, le=MAX_NUMBER)] = MAX_NUMBER,
    limit: Limit = 100,
) -> Any:
    """List who changed what through the API, by page, the newest first."""
    found = changes.page(context.store, before, limit + 1, author)
    following = found[limit - 1]["number"] if len(found) > limit else None
    return {"changes": found[:limit], "next": following}
