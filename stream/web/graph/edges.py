"""The API's route that lists a node's past edge events from the archive, reading on the request's
own thread."""

import math
from typing import Annotated, Any
from unicodedata import normalize

from fastapi import APIRouter, Query

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.archive.occurrences import Mark, edges_of
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.columns import events_of
from graphvigil.stream.events.schema import Edge
from graphvigil.stream.events.times import format_time, in_zone
from graphvigil.stream.web.access import needs
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.graph.nodes import Id
from graphvigil.stream.web.requests import BusyError
from graphvigil.stream.web.schemas import MAX_NUMBER, Limit, Occurrence, Shape

router = APIRouter(tags=["graph"])

_TIME = "time, itself included: RFC 3339, a date, or Unix seconds."
_END_OF_TIME = 253_402_300_800
"""The year 10000. A later time is most likely in milliseconds."""


class Edges(Shape):
    """A page of a node's edges."""

    edges: list[Occurrence]
    next: str | None
    """The `after` of the next page, if there is one."""
    complete: bool
    """False if events of these times may have left the archive."""


@router.get(
    "/edges", response_model=Edges, response_model_exclude_unset=True, openapi_extra=needs("read")
)
def list_edges(
    context: Served,
    node: Id,
    start: Annotated[str | None, Query(alias="from", description=f"The first {_TIME}")] = None,
    end: Annotated[str | None, Query(alias="to", description=f"The last {_TIME}")] = None,
    after: str | None = None,
    limit: Limit = 100,
) -> Any:
    """Every edge event in the archive from or to a node, by page, the earliest first."""
    first = Mark(_time(context, "from", start) if start else -math.inf, -1)
    last = _time(context, "to", end) if end else math.inf
    if last < first.time:
        raise InputError("to: it is before `from`")

    def check() -> None:
        if context.closing.is_set():
            raise BusyError

    mark = max(first, _mark(after)) if after else first
    page = edges_of(context.snapshot.archive, normalize("NFC", node), mark, last, limit, check)
    return {
        "edges": [_shown(edge) for edge in events_of(page.edges) if isinstance(edge, Edge)],
        "next": page.next and f"{page.next.time!r}_{page.next.position}",
        "complete": page.complete,
    }


def _time(context: Context, name: str, text: str) -> float:
    try:
        time = in_zone(parse_time(text), context.settings().timezone)
    except (ValueError, OverflowError) as error:
        hint = "; in a URL, write + as %2B" * (" " in text)
        raise InputError(f"{name}: {error}{hint}") from None
    if abs(time) >= _END_OF_TIME:
        raise InputError(f"{name}: the time {text[:40]} is out of range; is it in milliseconds?")
    return time


def _mark(text: str) -> Mark:
    time, _, position = text.partition("_")
    try:
        mark = Mark(float(time), int(position))
    except ValueError:
        mark = None
    if not (mark and mark.time < math.inf and 0 <= mark.position <= MAX_NUMBER):
        raise InputError("after: give the `next` of the page before")
    return mark


def _shown(edge: Edge) -> dict[str, Any]:
    """Return an edge event as the API shows it. As in a rule's evidence, whole numbers stay whole,
    and an untimed edge has no time."""
    attrs = {
        name: int(value) if _is_whole(value) else value
        for name, value in (edge.attrs or {}).items()
        if value is not None
    }
    time = (
        format_time(edge.time) if isinstance(edge.time, float) and edge.time > -math.inf else None
    )
    shown = {"source": edge.source, "target": edge.target, "time": time, "type": edge.type}
    return shown | ({} if edge.key is None else {"key": edge.key}) | {"attrs": attrs}


def _is_whole(value: object) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= MAX_NUMBER
