"""Why a node raised no alert, and the clusters that came near to one."""

from typing import Any

from fastapi import APIRouter, HTTPException

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.web.access import needs
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.schemas import Shape, problems

router = APIRouter(tags=["graph"])


class Window(Shape):
    """A node's own counts over the last so many periods."""

    window: int
    reference: str
    observed: float
    expected: float
    score: float
    """After counts have been scaled for their dispersion."""
    threshold: float | None
    """The score that a cluster needs. A Monte Carlo test has none."""


class Answer(Shape):
    """What one detector holds of a node."""

    detector: str
    kind: str
    summary: str
    incidents: list[str]
    """The open incidents that the node is in."""
    period_start: str | None = None
    observed: float | None = None
    expected: float | None = None
    score: float | None = None
    threshold: float | None = None
    more_needed: float | None = None
    """How many more cases, or how much more score, would have alerted."""
    windows: list[Window] = []  # noqa: RUF012
    matches: int | None = None
    """How many matches of a template hold the node."""


class Why(Shape):
    """What each detector holds of a node."""

    node: str
    detectors: list[Answer]


class Watched(Shape):
    """A cluster that is unusual, but has raised no alert."""

    detector: str
    nodes: list[str]
    summary: str
    score: float
    period_start: str
    window: int
    observed: float
    expected: float
    p_value: float
    recurrence_periods: float
    recurrence: str
    """The time in which chance brings one such cluster."""


class Watchlist(Shape):
    """The clusters of all scans that came near to an alert in the last period."""

    watchlist: list[Watched]


@router.get(
    "/why",
    response_model=Why,
    response_model_exclude_unset=True,
    responses=problems(404),
    openapi_extra=needs("read"),
)
def why(context: Served, node: str, time: str | None = None) -> Any:
    """For each detector: what the node counted or scored, and what would have alerted. A scan
    answers for the period that holds `time`, or for its last."""
    try:
        when = None if time is None else parse_time(time)
    except ValueError as error:
        raise HTTPException(422, f"time: {error}") from None
    node, names = context.ask(lambda engine: (engine.graph.id_of(node), _names(engine)))
    answers = (context.requests.ask(lambda d: d.why(node, when), name) for name in names)
    return {"node": node, "detectors": list(answers)}


@router.get("/watchlist", response_model=Watchlist, openapi_extra=needs("read"))
def watchlist(context: Served) -> Any:
    """The sets that are unusual but below the threshold, the rarest first."""
    listed = [
        {"detector": name, **entry}
        for name in context.ask(_names)
        for entry in context.requests.ask(lambda detector: detector.watchlist(), name)
    ]
    return {"watchlist": sorted(listed, key=lambda entry: entry["p_value"])}


def _names(engine: Engine) -> list[str]:
    return [detector.name for detector in engine.detectors]
