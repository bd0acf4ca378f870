"""Incidents, and what people say of them. They come from the state, and so answer while scoring
is busy."""

import csv
import io
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import ConfigDict, Field
from starlette.responses import Response

from graphvigil.stream.alerts import MAX_NODES, Kind
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.spreadsheets import guarded
from graphvigil.stream.state.triage import incidents, notes
from graphvigil.stream.state.triage.notes import Remark, Verdict
from graphvigil.stream.web.access import Calling, needs
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.guard import Caller
from graphvigil.stream.web.schemas import (
    MAX_NUMBER,
    Incident,
    Limit,
    Shape,
    WholeIncident,
    problems,
)

router = APIRouter(tags=["incidents"])

_ONE, _CSV = "/incidents/{incident}", "text/csv"
_AUTHOR, _NOTE = 100, 2000
_WITH_BODY: dict[str, Any] = {"response_model": WholeIncident, "responses": problems(400, 404, 413)}
_BARE: dict[str, Any] = {"response_model": WholeIncident, "responses": problems(404)}
Author = Annotated[str, Query(max_length=_AUTHOR, description="Unless the token has a name.")]


class Incidents(Shape):
    """A page of incidents."""

    incidents: list[Incident]
    next: int | None
    """The `before` of the next page, if there is one."""
    firing: int
    """How many open incidents fit the filters, whatever `open` and `before` say."""


class Acknowledgement(Shape):
    """The optional note and author of an acknowledgement."""

    model_config = ConfigDict(extra="forbid")
    note: str = Field(default="", max_length=_NOTE)
    author: str = Field(default="", max_length=_AUTHOR)
    """The name of the person who acts, unchecked. A named token's own name replaces it."""

    def remark(self, caller: Caller) -> Remark:
        """The author and the note, as they are stored."""
        return Remark(caller.author(self.author), self.note)


class NewNote(Acknowledgement):
    """A note to add."""

    note: str = Field(min_length=1, max_length=_NOTE)


class Judgement(Acknowledgement):
    """A verdict on an incident, with an optional note and author."""

    verdict: Verdict


@router.get("/incidents", response_model=Incidents, openapi_extra=needs("read"))
def list_incidents(
    context: Served,
    is_open: Annotated[bool | None, Query(alias="open")] = None,
    kind: Kind | None = None,
    detector: str | None = None,
    node: Annotated[str | None, Query(description="One that it ever had, or blamed.")] = None,
    acknowledged: bool | None = None,
    verdict: Literal[Verdict, "none"] | None = None,
    before: Annotated[int | None, Query(ge=0, le=MAX_NUMBER)] = None,
    limit: Limit = 50,
) -> Any:
    """List incidents by page, the last to open first."""
    wanted: dict[str, object] = {"kind": kind, "detector": detector, "node": node}
    wanted |= {"acknowledged": acknowledged, "verdict": verdict}
    found = incidents.page(context.store, limit + 1, is_open, before=before, **wanted)
    return {
        "incidents": [
            entry
            | {"nodes": entry["nodes"][:MAX_NODES], "timezone": context.zone(entry["detector"])}
            for entry in found[:limit]
        ],
        "next": found[limit - 1]["number"] if len(found) > limit else None,
        "firing": incidents.count_open(context.store, **wanted),
    }


@router.get(_ONE, **_BARE, openapi_extra=needs("read"))
def get_incident(context: Served, incident: str) -> Any:
    """Get one incident with its evidence, its alerts and its notes."""
    if not (found := incidents.whole(context.store, incident)):
        raise UnknownError(f"there is no incident `{incident}`")
    return found | {"timezone": context.zone(found["detector"])}


@router.put(f"{_ONE}/acknowledgement", **_WITH_BODY, openapi_extra=needs("triage"))
def acknowledge(
    context: Served, caller: Calling, incident: str, body: Acknowledgement | None = None
) -> Any:
    """Mark an incident as seen. That silences no subscription."""
    notes.acknowledge(context.store, incident, (body or Acknowledgement()).remark(caller))
    return get_incident(context, incident)


@router.delete(f"{_ONE}/acknowledgement", **_BARE, openapi_extra=needs("triage"))
def withdraw_acknowledgement(
    context: Served, caller: Calling, incident: str, author: Author = ""
) -> Any:
    """Take back an incident's acknowledgement. Its note stays among the `notes`."""
    notes.unacknowledge(context.store, incident, Remark(caller.author(author)))
    return get_incident(context, incident)


@router.post(f"{_ONE}/notes", status_code=201, **_WITH_BODY, openapi_extra=needs("triage"))
def add_note(context: Served, caller: Calling, incident: str, body: NewNote) -> Any:
    """Add a note to an incident. A note can be neither changed nor deleted."""
    notes.add(context.store, incident, body.remark(caller))
    return get_incident(context, incident)


@router.put(f"{_ONE}/verdict", **_WITH_BODY, openapi_extra=needs("triage"))
def give_verdict(context: Served, caller: Calling, incident: str, body: Judgement) -> Any:
    """Give an incident a verdict. An incident that has one is kept beyond `retention`."""
    notes.judge(context.store, incident, body.verdict, body.remark(caller))
    return get_incident(context, incident)


@router.delete(f"{_ONE}/verdict", **_BARE, openapi_extra=needs("triage"))
def withdraw_verdict(context: Served, caller: Calling, incident: str, author: Author = "") -> Any:
    """Take back an incident's verdict. The `notes` still show that it was given."""
    notes.judge(context.store, incident, None, Remark(caller.author(author)))
    return get_incident(context, incident)


@router.get(
    "/labels",
    response_class=Response,
    responses={200: {"content": {_CSV: {}}}},
    openapi_extra=needs("read"),
)
def export_labels(context: Served, detector: str | None = None, verdict: Verdict = "real") -> Any:
    """The incidents with that verdict, as the known events of `backtest --labels`."""
    text, rows = io.StringIO(), notes.labels(context.store, verdict, detector)
    writer = csv.writer(text)
    writer.writerow(["name", "node", "start", "end"])
    writer.writerows(map(guarded, row) for row in rows)
    saved = {"content-disposition": 'attachment; filename="labels.csv"'}
    return Response(text.getvalue(), 200, saved, _CSV)
