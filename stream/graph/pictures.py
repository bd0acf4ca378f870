"""The part of the graph that is drawn for a match, a cluster or a node."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphvigil.runtime.arrays import Array, Counts, Means
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.nodes import coordinates_among
from graphvigil.scoring.attributes import LABEL, TEXT
from graphvigil.stream.graph.live import LiveGraph

Picture = dict[str, Any]
Neighbours = Callable[[int], Array]

AROUND = 60
_ON_A_MAP = 400
_EDGES = 3000
ATTRIBUTES = 12


def of_node(live: LiveGraph, node: int, hops: int, most: int) -> Picture:
    """Return the picture of a node among up to `most` of the nodes within so many hops."""
    neighbours, shown = live.edges.adjacency.neighbours, list(live.attributes)[:ATTRIBUTES]
    nodes = reached([node], [node], neighbours, hops, most)
    return drawn(
        nodes, [node], neighbours, lambda n: {"id": live.ids[n], **facts_of(live, n, shown)}
    )


def of_pairs(
    live: LiveGraph, pairs: Iterable[tuple[str, str]], attributes: Iterable[str]
) -> Picture:
    """Return the nodes and edges to draw for some `pairs` of node ids, whether or not they are
    still linked. A pair is left out if the live graph no longer knows both its nodes."""
    edges = sorted({(min(pair), max(pair)) for pair in pairs if live.numbers.keys() >= {*pair}})
    nodes = [live.numbers[node] for node in sorted({node for pair in edges for node in pair})]
    shown, degrees = sorted(attributes)[:ATTRIBUTES], live.edges.adjacency.degrees
    entries = [
        {"id": live.ids[n], **facts_of(live, n, shown), "inside": True, "degree": int(degrees[n])}
        for n in nodes
    ]
    return {"nodes": entries, "edges": [list(pair) for pair in edges]}


def of_cluster(
    graph: Map,
    ids: Sequence[str],
    inside: list[int],
    observed: Counts,
    expected: Means,
    facts: Callable[[int], dict[str, Any]],
) -> Picture:
    """Return the picture of a cluster and the nodes near it. A map has room for more of its
    surroundings."""

    def described(node: int) -> dict[str, Any]:
        amounts = {"observed": float(observed[node]), "expected": round(float(expected[node]), 6)}
        return {"id": ids[node], **facts(node), **amounts}

    reach = (_ON_A_MAP, _ON_A_MAP) if "at" in facts(inside[0]) else (2, AROUND)
    nodes = reached(inside[:_ON_A_MAP], inside, graph.beside, *reach)
    return drawn(nodes, inside, graph.beside, described)


def facts_of(live: LiveGraph, node: int, attributes: Iterable[str]) -> dict[str, Any]:
    """A node's name, label and place, and some of its attributes."""
    known = {name: live.given(name, node) for name in attributes if name != LABEL}
    facts = {
        "name": live.names.given(node),
        "label": live.given(LABEL, node),
        "attrs": {name: value for name, value in known.items() if value is not None},
    }
    return {key: value for key, value in facts.items() if value} | place_of(live.columns, node)


def place_of(columns: Mapping[str, Array], node: int) -> dict[str, Any]:
    """A node's coordinates, if it has any."""
    names, globe = coordinates_among(columns)
    point = [float(columns[name][node]) for name in names]
    return {"at": point, "degrees": globe} if point and all(x < TEXT for x in point) else {}


def reached(
    first: list[int], centre: list[int], neighbours: Neighbours, hops: int, most: int
) -> list[int]:
    """Choose the nodes of a picture: all of `first`, and then the nodes nearest to `centre`. A
    hub's neighbours take only their share of the room."""
    nodes, ring, seen = dict.fromkeys(first), centre[:most], set(centre)
    for _ in range(hops):
        lists = [neighbours(node)[: 2 * most].tolist() for node in ring]
        turns = sorted((turn, node) for near in lists for turn, node in enumerate(near))
        ring = [node for node in dict.fromkeys(node for _, node in turns) if node not in seen]
        seen.update(ring)
        nodes |= dict.fromkeys([n for n in ring if n not in nodes][: max(0, most - len(nodes))])
        if len(nodes) >= most or not ring:
            break
    return list(nodes)


def drawn(
    nodes: list[int],
    inside: Collection[int],
    neighbours: Neighbours,
    described: Callable[[int], dict[str, Any]],
) -> Picture:
    """Return the nodes and edges for a drawing of some nodes, marking those `inside` the finding.
    If there are too many edges, those of the first nodes are kept."""
    entries = {node: described(node) for node in nodes}
    shown, inner, edges = np.array(nodes), set(inside), list[list[str]]()
    for place, node in enumerate(nodes):
        later, entry = shown[place + 1 :], entries[node]
        entry |= {"inside": node in inner, "degree": len(near := neighbours(node))}
        edges += ([entry["id"], entries[other]["id"]] for other in later[np.isin(later, near)])
    return {"nodes": list(entries.values()), "edges": edges[:_EDGES]}
