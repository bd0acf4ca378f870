"""The detectors, their matches, and the live graph."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from graphvigil.stream.web import views
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.schemas import (
    Detector,
    Limit,
    Matches,
    Node,
    Shape,
    WholeDetector,
    problems,
)

router = APIRouter(tags=["graph"])


class Detectors(Shape):
    detectors: list[Detector]


@router.get("/detectors", response_model=Detectors, response_model_exclude_unset=True)
def list_detectors(context: Served) -> Any:
    return {"detectors": [views.status_of(detector) for detector in context.core.detectors]}


@router.get(
    "/detectors/{name:path}",
    response_model=WholeDetector,
    response_model_exclude_unset=True,
    responses=problems(404),
)
def get_detector(context: Served, name: str) -> Any:
    """With the distribution of its scores."""
    return context.ask(lambda core: views.detector(core, name))


@router.get("/matches", response_model=Matches, responses=problems(404))
def top_matches(context: Served, detector: str | None = None, top: Limit = 20) -> Any:
    """Of a subgraph detector, by default the first, as of its last tick."""
    return context.ask(lambda core: views.matches(core, detector, top))


@router.get("/node", response_model=Node, responses=problems(404))
def get_node(
    context: Served,
    node: Annotated[str, Query(alias="id")],
    hops: Annotated[int, Query(ge=1, le=3)] = 1,
    limit: Limit = 100,
) -> Any:
    """Its attributes, its neighbourhood of up to `limit` nodes, and its recent counts."""
    return context.ask(lambda core: views.node(core, node, hops, limit))
