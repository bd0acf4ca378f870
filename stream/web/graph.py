"""The detectors, their matches, and the live graph."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query

from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.graph import pictures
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


class Boundaries(Shape):
    outlines: dict[str, list[list[tuple[float, float]]]]
    """By node, its rings."""
    degrees: bool
    """Whether a point is a longitude and a latitude."""


@router.get("/detectors", response_model=Detectors, response_model_exclude_unset=True)
def list_detectors(context: Served) -> Any:
    """In the order of the configuration."""
    snapshot, now = context.snapshot, time.time()
    return {"detectors": [snapshot.status(name, now) for name in snapshot.detectors]}


@router.get(
    "/detectors/{name:path}",
    response_model=WholeDetector,
    response_model_exclude_unset=True,
    responses=problems(404),
)
def get_detector(context: Served, name: str) -> Any:
    """With the distribution of its scores."""
    details = context.requests.ask(lambda detector: detector.details(), name)
    return context.snapshot.status(name, time.time()) | details


@router.get("/matches", response_model=Matches, responses=problems(404))
def top_matches(context: Served, detector: str | None = None, top: Limit = 20) -> Any:
    """Of a subgraph detector, by default the first, as of its last tick."""
    name = context.ask(lambda engine: engine.detectors.subgraph(detector).name)
    return context.requests.ask(lambda found: found.top_matches(top), name)


@router.get("/boundaries", response_model=Boundaries)
def get_boundaries(context: Served) -> Any:
    """The outlines of `graph.boundaries`, simplified for drawing; none without that setting."""
    return context.outlines(context.settings()) or {"outlines": {}, "degrees": False}


@router.get("/node", response_model=Node, responses=problems(404))
def get_node(
    context: Served,
    node: Annotated[str, Query(alias="id")],
    hops: Annotated[int, Query(ge=1, le=3)] = 1,
    limit: Limit = 100,
) -> Any:
    """Its attributes, its neighbourhood of up to `limit` nodes, and its recent counts."""
    return context.ask(lambda engine: _node(engine, node, hops, limit))


def _node(engine: Engine, name: str, hops: int, most: int) -> dict[str, Any]:
    live = engine.graph
    number = live.numbers.get(name)
    if number is None or not live.present()[number]:
        raise UnknownError(f"there is no node `{name}`")
    counts = ((detector.name, detector.about(name)) for detector in engine.detectors)
    return {
        "id": name,
        **pictures.facts_of(live, number, live.attributes),
        "degree": len(live.edges.adjacency.neighbours(number)),
        "neighbourhood": pictures.of_node(live, number, hops, most),
        "counts": [{"detector": detector, **about} for detector, about in counts if about],
    }
