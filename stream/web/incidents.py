"""Incidents. They come from the state, and so answer while scoring is busy."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import ConfigDict, Field

from graphvigil.stream.alerts import MAX_NODES, Kind
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.state import incidents
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.schemas import (
    MAX_NUMBER,
    Incident,
    Limit,
    Shape,
    WholeIncident,
    problems,
)

router = APIRouter(prefix="/incidents", tags=["incidents"])


class Incidents(Shape):
    incidents: list[Incident]
    next: int | None
    """The `before` of the next page, if there is one."""


class Acknowledgement(Shape):
    model_config = ConfigDict(extra="forbid")
    note: str = Field("", max_length=2000)


@router.get("", response_model=Incidents)
def list_incidents(
    context: Served,
    is_open: Annotated[bool | None, Query(alias="open")] = None,
    kind: Kind | None = None,
    detector: str | None = None,
    node: str | None = None,
    acknowledged: bool | None = None,
    before: Annotated[int | None, Query(ge=0, le=MAX_NUMBER)] = None,
    limit: Limit = 50,
) -> Any:
    """The last to open comes first."""
    wanted = {"open": is_open, "kind": kind, "detector": detector, "node": node}
    found = incidents.page(
        context.store, limit + 1, acknowledged=acknowledged, before=before, **wanted
    )
    return {
        "incidents": [entry | {"nodes": entry["nodes"][:MAX_NODES]} for entry in found[:limit]],
        "next": found[limit - 1]["number"] if len(found) > limit else None,
    }


@router.get("/{incident}", response_model=WholeIncident, responses=problems(404))
def get_incident(context: Served, incident: str) -> Any:
    if not (found := incidents.whole(context.store, incident)):
        raise UnknownError(f"there is no incident `{incident}`")
    return found


@router.put(
    "/{incident}/acknowledgement", response_model=WholeIncident, responses=problems(400, 404, 413)
)
def acknowledge(context: Served, incident: str, body: Acknowledgement | None = None) -> Any:
    """Marks it as seen. That silences no subscription."""
    incidents.acknowledge(context.store, incident, body.note if body else "")
    return get_incident(context, incident)


@router.delete("/{incident}/acknowledgement", response_model=WholeIncident, responses=problems(404))
def withdraw_acknowledgement(context: Served, incident: str) -> Any:
    incidents.acknowledge(context.store, incident, None)
    return get_incident(context, incident)
