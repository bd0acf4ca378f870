"""The API's route that tests a changed rule against archived events, leaving the running detector
as it is."""

from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import ConfigDict, Field

from graphvigil.stream.errors import UnknownError
from graphvigil.stream.web.access import Calling, needs
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.schemas import MAX_NUMBER, Shape, problems

router = APIRouter(tags=["graph"])


class Absence(Shape):
    """A template that must have no match for some time."""

    model_config = ConfigDict(extra="forbid")
    template: str
    within: str | float


class RuleChanges(Shape):
    """A rule's keys, as in the configuration. A key that is left out stays, and null clears it."""

    model_config = ConfigDict(extra="forbid")
    template: str | None = None
    within: str | float | None = None
    in_order: bool | None = None
    group_by: list[str] | str | None = None
    having: str | None = None
    not_followed_by: Absence | None = None
    not_preceded_by: Absence | None = None


class NewTrial(Shape):
    """A rule to try."""

    model_config = ConfigDict(extra="forbid")
    detector: str
    rule: RuleChanges
    events: int = Field(1_000_000, ge=1, le=MAX_NUMBER)
    """About how many of the archive's newest events to read."""


class TrialMatch(Shape):
    """A match, or for a rule with `having` a group of matches."""

    time: str | None
    summary: str
    roles: dict[str, Any]


class TrialMatches(Shape):
    """A number of matches or groups, and the earliest few."""

    count: int
    first: list[TrialMatch]


class Trial(Shape):
    """What a changed rule finds, against what the rule finds as it is."""

    present_count: int | None
    """Null if the rule as it is cannot be matched. The `warnings` then say why."""
    changed: TrialMatches
    added: TrialMatches | None
    dropped: TrialMatches | None
    """`added` and `dropped` are null if there are too many matches to compare."""
    start: str | None
    end: str | None
    """`start` and `end` are the times of the first and the last edge that was read."""
    complete: bool
    """False if older edges were not read, or have left the archive."""
    warnings: list[str]


@router.post(
    "/trials",
    response_model=Trial,
    responses=problems(400, 404, 413, 429),
    openapi_extra=needs("triage"),
)
def try_rule(context: Served, caller: Calling, trial: NewTrial) -> Any:
    """Match a rule with some changes in the archive. The running detector stays as it is."""
    settings, caller.created = context.settings(), trial.detector
    if not any(d.name == trial.detector and d.method == "rule" for d in settings.detectors):
        raise UnknownError(f"there is no rule `{trial.detector}`")
    if not context.trying.acquire(blocking=False):
        raise HTTPException(429, "another trial is under way", {"retry-after": "5"})
    try:
        changes = trial.rule.model_dump(exclude_unset=True)
        return context.try_rule(settings, trial.detector, changes, trial.events, context.closing)
    finally:
        context.trying.release()
