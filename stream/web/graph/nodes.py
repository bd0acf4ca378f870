"""The API's routes for the live graph's nodes. The service's thread only copies the data, and the
request's own thread does the rest."""

import heapq
from typing import Annotated, Any
from unicodedata import normalize

import numpy as np
from fastapi import APIRouter, Query

from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import UnknownError
from graphvigil.stream.graph import pictures
from graphvigil.stream.graph.attributes import AttributeColumn
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.state.triage import incidents
from graphvigil.stream.web.access import needs
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.schemas import Limit, Node, Shape, problems

router = APIRouter(tags=["graph"])

Id = Annotated[str, Query(alias="id")]


class FoundNode(Shape):
    """A node that fits a search."""

    id: str
    name: str | None
    present: bool
    """False for one that has left the graph, and is known only from its incidents."""


class Nodes(Shape):
    """The nodes that fit a search best."""

    nodes: list[FoundNode]
    count: int
    """The number of all nodes that fit the search."""


class Neighbours(Shape):
    """A page of a node's neighbours."""

    neighbours: list[str]
    count: int
    next: str | None
    """The `after` of the next page, if there is one."""


@router.get("/nodes", response_model=Nodes, openapi_extra=needs("read"))
def search_nodes(context: Served, q: str, limit: Limit = 50) -> Any:
    """Find the nodes with `q` in their id or name, in any case. Whole hits come first, then
    beginnings."""
    ids, present, stored = context.ask(
        lambda e: (list(e.graph.ids), e.graph.present(), e.graph.names.record())
    )
    names, part = (
        AttributeColumn.restored(stored).dense(len(present)),
        normalize("NFC", q).strip().casefold(),
    )
    hits = np.zeros(len(present), bool)
    hits[: len(ids)] = [part in node.casefold() for node in ids]
    if names.codes is not None:
        hits |= np.array([*(part in name.casefold() for name in names.texts), False])[names.codes]
    found: dict[str, int | None] = dict.fromkeys(
        node for node in incidents.members(context.store) if part in node.casefold()
    )
    found |= {ids[number]: number for number in np.flatnonzero(hits & present).tolist()}

    def name(node: str) -> Any:
        return None if (number := found[node]) is None else names.given(number)

    def rank(node: str) -> tuple[bool, bool, bool, str]:
        texts = node.casefold(), (name(node) or "").casefold()
        return node != q, part not in texts, not any(t.startswith(part) for t in texts), node

    best = heapq.nsmallest(limit, found, rank)
    entries = [{"id": n, "name": name(n), "present": found[n] is not None} for n in best]
    return {"nodes": entries, "count": len(found)}


@router.get("/node", response_model=Node, responses=problems(404), openapi_extra=needs("read"))
def get_node(
    context: Served, node: Id, hops: Annotated[int, Query(ge=1, le=3)] = 1, limit: Limit = 100
) -> Any:
    """Get a node's attributes, its neighbourhood of up to `limit` nodes, and its recent counts."""
    found = context.ask(lambda engine: _node(engine, node, hops, limit))
    counts = [each | {"timezone": context.zone(each["detector"])} for each in found["counts"]]
    return found | {"counts": counts}


@router.get(
    "/neighbours", response_model=Neighbours, responses=problems(404), openapi_extra=needs("read")
)
def list_neighbours(context: Served, node: Id, after: str = "", limit: Limit = 100) -> Any:
    """All of a node's neighbours, by page, in the order of their ids."""
    ids = context.ask(lambda engine: _neighbours(engine.graph, node))
    page = heapq.nsmallest(limit + 1, (other for other in ids if other > after))
    following = page[limit - 1] if len(page) > limit else None
    return {"neighbours": page[:limit], "count": len(ids), "next": following}


def _number(live: LiveGraph, name: str) -> int:
    number = live.numbers.get(name, live.numbers.get(normalize("NFC", name)))
    if number is None or not live.present()[number]:
        raise UnknownError(f"there is no node `{name}`")
    return number


def _neighbours(live: LiveGraph, name: str) -> list[str]:
    near = live.edges.adjacency.neighbours(_number(live, name))
    return list(map(live.ids.__getitem__, near.tolist()))


def _node(engine: Engine, name: str, hops: int, most: int) -> dict[str, Any]:
    live = engine.graph
    number = _number(live, name)
    counts = ((detector.name, detector.about(live.ids[number])) for detector in engine.detectors)
    return {
        "id": name,
        **pictures.facts_of(live, number, live.attributes),
        "degree": len(live.edges.adjacency.neighbours(number)),
        "neighbourhood": pictures.of_node(live, number, hops, most),
        "counts": [{"detector": detector, **about} for detector, about in counts if about],
    }
