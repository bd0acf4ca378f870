"""The API's routes for incidents and their acknowledgements, notes and verdicts. They read the
database, and so answer while scoring is busy."""

import csv
import io
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import ConfigDict, Field
from starlette.responses import Response

from graphvigil.stream.alerts import MAX_NODES, Kind, Severity
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.events.times import format_time
from graphvigil.stream.spreadsheets import guarded
from graphvigil.stream.state.triage import incidents, notes, silences
from graphvigil.stream.state.triage.notes import Remark, Verdict
from graphvigil.stream.web.access import Calling, needs
from graphvigil.stream.web.context import Context, Served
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
_AS_CSV: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {_CSV: {}}}}}
_EXPORTED = (
    *("incident", "episode", "detector", "kind", "severity", "tags", "status", "opened", "time"),
    *("score", "summary", "node_count", "nodes", "acknowledged", "note", "verdict", "merged_into"),
    "silenced_until",
)
_PAGE = 1000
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
        """Build the `Remark` to store from this request's note and author. A named token's own name
        replaces the author."""
        return Remark(caller.author(self.author), self.note)


class NewNote(Acknowledgement):
    """A note to add."""

    note: str = Field(min_length=1, max_length=_NOTE)


class Judgement(Acknowledgement):
    """A verdict on an incident, with an optional note and author."""

    verdict: Verdict


async def common_filters(
    kind: Kind | None = None,
    detector: str | None = None,
    node: Annotated[str | None, Query(description="One that it ever had, or blamed.")] = None,
    acknowledged: bool | None = None,
    min_severity: Severity | None = None,
    tag: str | None = None,
) -> dict[str, Any]:
    """Gather the filters that the lists of incidents and of episodes both take."""
    wanted = {"kind": kind, "detector": detector, "node": node, "acknowledged": acknowledged}
    return wanted | {"min_severity": min_severity, "tag": tag}


async def _filters(
    common: Annotated[dict[str, Any], Depends(common_filters)],
    verdict: Literal[Verdict, "none"] | None = None,
    episode: str | None = None,
) -> dict[str, Any]:
    return common | {"verdict": verdict, "episode": episode}


Filters = Annotated[dict[str, Any], Depends(_filters)]
IsOpen = Annotated[bool | None, Query(alias="open")]


def completed(context: Context, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add two fields to each incident's entry: its detector's `timezone`, and `silenced_until`, the
    end of any silence that covers it."""
    active = silences.active(context.store, time.time())
    for entry in entries:
        covering = active if entry["status"] != "resolved" else ()
        end = silences.until(covering, entry["detector"], entry["tags"], entry["nodes"])
        entry["silenced_until"] = end and format_time(end)
        entry["timezone"] = context.zone(entry["detector"])
    return entries


def listed(context: Context, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Prepare incidents for a list response: add `timezone` and `silenced_until`, and cut `nodes`
    to `MAX_NODES`."""
    return [entry | {"nodes": entry["nodes"][:MAX_NODES]} for entry in completed(context, entries)]


@router.get("/incidents", response_model=Incidents, openapi_extra=needs("read"))
def list_incidents(
    context: Served,
    wanted: Filters,
    is_open: IsOpen = None,
    before: Annotated[int | None, Query(ge=0, le=MAX_NUMBER)] = None,
    limit: Limit = 50,
) -> Any:
    """List incidents by page, the last to open first."""
    found = incidents.page(context.store, limit + 1, is_open, before=before, **wanted)
    return {
        "incidents": listed(context, found[:limit]),
        "next": found[limit - 1]["number"] if len(found) > limit else None,
        "firing": incidents.count_open(context.store, **wanted),
    }


@router.get("/incidents.csv", **_AS_CSV, openapi_extra=needs("read"))
def export_incidents(context: Served, wanted: Filters, is_open: IsOpen = None) -> Any:
    """Export all the incidents that fit the filters, the last to open first. Semicolons separate
    the items of `tags` and of `nodes`."""

    def rows() -> Iterator[list[object]]:
        before = None
        while page := incidents.page(context.store, _PAGE, is_open, before=before, **wanted):
            for entry in completed(context, page):
                entry |= {key: ";".join(entry[key]) for key in ("tags", "nodes")}
                yield [entry[key] for key in _EXPORTED]
            before = page[-1]["number"]

    return _csv_file("incidents.csv", _EXPORTED, rows())


@router.get(_ONE, **_BARE, openapi_extra=needs("read"))
def get_incident(context: Served, incident: str) -> Any:
    """Get one incident with its evidence, its alerts and its notes."""
    if not (found := incidents.whole(context.store, incident)):
        raise UnknownError(f"there is no incident `{incident}`")
    return completed(context, [found])[0]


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


@router.get("/labels", **_AS_CSV, openapi_extra=needs("read"))
def export_labels(context: Served, detector: str | None = None, verdict: Verdict = "real") -> Any:
    """The incidents with that verdict, as the known events of `backtest --labels`."""
    rows = notes.labels(context.store, verdict, detector)
    return _csv_file("labels.csv", ["name", "node", "start", "end"], rows)


def _csv_file(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(header)
    writer.writerows(map(guarded, row) for row in rows)
    saved = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(text.getvalue(), 200, saved, _CSV)
