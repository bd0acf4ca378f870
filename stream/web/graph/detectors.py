"""The API's routes for the detectors' status, their top matches, and the outlines of the map's
areas."""

import time
from typing import Any

from fastapi import APIRouter

from graphvigil.stream.events.times import format_duration
from graphvigil.stream.state.triage import notes
from graphvigil.stream.web.access import needs
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.graph.trials import RuleChanges
from graphvigil.stream.web.schemas import (
    Detector,
    Limit,
    Matches,
    Shape,
    WholeDetector,
    problems,
)

router = APIRouter(tags=["graph"])


class Detectors(Shape):
    """All the detectors."""

    detectors: list[Detector]


class Boundaries(Shape):
    """The areas that the nodes stand for."""

    outlines: dict[str, list[list[list[float]]]]
    """By node, its rings, whose points are an x and a y."""
    degrees: bool
    """Whether a point is a longitude and a latitude."""


@router.get("/pulse", status_code=204, openapi_extra=needs("read"))
def check_pulse(context: Served) -> None:
    """Answer once the thread that applies events has taken a turn, or with 503 after 5 seconds."""
    context.ask(lambda _: None)


@router.get(
    "/detectors",
    response_model=Detectors,
    response_model_exclude_unset=True,
    openapi_extra=needs("read"),
)
def list_detectors(context: Served) -> Any:
    """List the detectors with their status, in the order of the configuration."""
    return {"detectors": list(_statuses(context).values())}


@router.get(
    "/detectors/{name:path}",
    response_model=WholeDetector,
    response_model_exclude_unset=True,
    responses=problems(404),
    openapi_extra=needs("read"),
)
def get_detector(context: Served, name: str) -> Any:
    """Get one detector's status, with the distribution of its scores."""
    details = context.requests.ask(lambda detector: detector.details(), name)
    rules = (
        d.options for d in context.settings().detectors if d.name == name and d.method == "rule"
    )
    rule = next(rules, None)
    return _statuses(context)[name] | details | ({"settings": _spelt(rule)} if rule else {})


@router.get(
    "/matches", response_model=Matches, responses=problems(404), openapi_extra=needs("read")
)
def top_matches(context: Served, detector: str | None = None, top: Limit = 20) -> Any:
    """List the top matches of a subgraph detector, by default the first, as of its last tick."""
    name = context.ask(lambda engine: engine.detectors.subgraph(detector).name)
    return context.requests.ask(lambda found: found.top_matches(top), name)


@router.get("/boundaries", response_model=Boundaries, openapi_extra=needs("read"))
def get_boundaries(context: Served) -> Any:
    """The outlines of `graph.boundaries`, simplified for drawing; none without that setting."""
    return context.outlines(context.settings()) or {"outlines": {}, "degrees": False}


def _spelt(rule: Any) -> dict[str, Any]:
    """Return the settings of a rule that `POST /trials` can change, written as in a configuration
    file."""
    keys: dict[str, Any] = rule.model_dump(include=set(RuleChanges.model_fields))
    for section in (keys, keys["not_followed_by"], keys["not_preceded_by"]):
        if section and section["within"]:
            section["within"] = format_duration(section["within"])
    return keys


def _statuses(context: Context) -> dict[str, dict[str, Any]]:
    snapshot, now, verdicts = context.snapshot, time.time(), notes.verdicts(context.store)
    methods = {each.name: each.method for each in context.settings().detectors}
    return {
        name: snapshot.status(name, now)
        | {"method": methods.get(name)}
        | {"timezone": context.zone(name), "verdicts": verdicts[name]}
        for name in snapshot.detectors
    }
