"""Silences, which keep some incidents from the subscriptions for a time."""

import time
from typing import Annotated, Any, Literal, Self

import pydantic
from fastapi import APIRouter, Path
from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field, WithJsonSchema

from graphvigil.stream.alerts import SERVICE
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.columns import composed
from graphvigil.stream.events.times import format_time
from graphvigil.stream.settings.base import Span
from graphvigil.stream.state.triage import incidents, silences
from graphvigil.stream.web.access import Calling, needs
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.incidents import Author
from graphvigil.stream.web.schemas import MAX_NUMBER, Shape, problems

router = APIRouter(prefix="/silences", tags=["silences"])

_Text = Annotated[str, Field(min_length=1, max_length=2000)]
_Number = Annotated[int, Path(ge=0, le=MAX_NUMBER)]
_LONGEST = 10 * 366 * 86400


class NewSilence(Shape):
    """A silence to make. It covers the incidents that fit all of `detector`, `node` and `tag`, of
    which it needs at least one."""

    model_config = ConfigDict(extra="forbid")
    detector: _Text | None = None
    node: Annotated[_Text, AfterValidator(lambda node: composed([node])[0])] | None = None
    tag: _Text | None = None
    start: AwareDatetime | None = None
    """By default, now."""
    end: AwareDatetime | None = None
    duration: Annotated[Span, WithJsonSchema({"type": ["string", "number"]})] | None = None
    """Such as `2h`, in place of `end`."""
    reason: Annotated[_Text, Field(pattern=r"\S")]
    author: str = Field(default="", max_length=100)
    """The name of the person who acts, unchecked. A named token's own name replaces it."""

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.detector or self.node or self.tag):
            raise ValueError("give a `detector`, a `node` or a `tag`")
        if (self.end is None) == (self.duration is None):
            raise ValueError("give exactly one of `end` and `duration`")
        return self


class Silence(Shape):
    """A silence, and how it stands."""

    id: int
    detector: str | None
    node: str | None
    tag: str | None
    start: str
    end: str
    author: str
    reason: str
    state: Literal["pending", "active", "ended"]
    ended_by: str | None
    """Who ended the silence before its time, if anybody did."""
    open_incidents: int
    """The number of open incidents that fit the silence, or 0 once it has ended."""


class Silences(Shape):
    """A list of silences."""

    silences: list[Silence]


@router.get("", response_model=Silences, openapi_extra=needs("read"))
def list_silences(context: Served, active: bool | None = None) -> Any:
    """List the silences, the newest first and the ended ones last."""
    now, found = time.time(), silences.ending_after(context.store)
    found = [each for each in found if active in (None, each.state(now) == "active")]
    found.sort(key=lambda each: each.state(now) == "ended")
    return {"silences": [_shown(context, each, now) for each in found]}


@router.post(
    "",
    status_code=201,
    response_model=Silence,
    responses=problems(400, 413),
    openapi_extra=needs("triage"),
)
def create_silence(context: Served, caller: Calling, body: NewSilence) -> Any:
    """Make a silence. Its incidents are kept and listed, but not delivered until it ends."""
    now, detectors = time.time(), context.settings().detectors
    start = max(now, body.start.timestamp()) if body.start else now
    end = body.end.timestamp() if body.end else start + (body.duration or 0)
    if body.detector not in (None, SERVICE, *(each.name for each in detectors)):
        raise InputError(f"there is no detector named `{body.detector}`")
    if body.tag not in (None, *(tag for each in detectors for tag in each.tags)):
        raise InputError(f"no detector has the tag `{body.tag}`")
    if not start < end <= now + _LONGEST:
        raise InputError("a silence must end after its start, and within the next ten years")
    words = caller.author(body.author), body.reason
    silence = silences.Silence(0, body.detector, body.node, body.tag, start, end, *words)
    silence = silences.add(context.store, silence)
    caller.created = str(silence.number)
    return _shown(context, silence, now)


@router.get(
    "/{silence}", response_model=Silence, responses=problems(404), openapi_extra=needs("read")
)
def get_silence(context: Served, silence: _Number) -> Any:
    """Get one silence."""
    return _shown(context, silences.numbered(context.store, silence), time.time())


@router.delete(
    "/{silence}", response_model=Silence, responses=problems(404), openapi_extra=needs("triage")
)
def end_silence(context: Served, caller: Calling, silence: _Number, author: Author = "") -> Any:
    """End a silence now. Its incidents that are still open are then delivered."""
    silences.end(context.store, silence, time.time(), caller.author(author))
    return get_silence(context, silence)


def _shown(context: Context, silence: silences.Silence, now: float) -> dict[str, Any]:
    state = silence.state(now)
    return silence._asdict() | {
        "id": silence.number,
        "start": format_time(silence.starts),
        "end": format_time(silence.ends),
        "state": state,
        "open_incidents": 0
        if state == "ended"
        else incidents.count_covered(context.store, silence),
    }
