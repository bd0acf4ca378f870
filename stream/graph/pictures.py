"""The part of the graph that is drawn for a match, a cluster or a node."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scanstats.arrays import Map
from graphvigil.scanstats.nodes import coordinates_among
from graphvigil.scoring.attributes import LABEL, TEXT, Attribute
from graphvigil.stream.detectors.scan.recent import Recent
from graphvigil.stream.detectors.subgraph.values import ScaledValues
from graphvigil.stream.events.times import Periods, format_time
from graphvigil.stream.graph.live import LiveGraph

Picture = dict[str, Any]
Neighbours = Callable[[int], Array]

_AROUND = 60
_ON_A_MAP = 400
_EDGES = 3000
_ATTRIBUTES = 12


def of_match(live: LiveGraph, values: ScaledValues, match: Mapping[str, Any]) -> Picture:
    """An explained match in its neighbourhood, with every node that the explanation names."""
    neighbours = live.edges.adjacency.neighbours
    inside = [live.numbers[node] for node in match["nodes"]]
    pairs = (*match["unexpected_edges"], *match["missing_edges"])
    named = [live.numbers[node] for pair in pairs for node in pair]
    nodes = _reached([*inside, *named], inside, neighbours, 1, _AROUND)
    weighed = sorted(values.scaling.attributes, key=lambda a: -match["weights"].get(a.name, 0))

    def described(node: int) -> dict[str, Any]:
        given = {a.name: _value(live, a, node) for a in weighed[:_ATTRIBUTES]}
        attrs = {name: value for name, value in given.items() if value is not None}
        return {"id": live.ids[node], **facts_of(live, node, ()), "attrs": attrs}

    return _drawn(nodes, inside, neighbours, described)


def _value(live: LiveGraph, attribute: Attribute, node: int) -> float | str | None:
    """That of one-hot columns is the name of the hot one."""
    if len(attribute.columns) == 1:
        return live.given(attribute.columns[0], node)
    return next((name for name in attribute.columns if live.given(name, node) == 1), None)


def of_node(live: LiveGraph, node: int, hops: int, most: int) -> Picture:
    neighbours, shown = live.edges.adjacency.neighbours, list(live.columns)[:_ATTRIBUTES]
    nodes = _reached([node], [node], neighbours, hops, most)
    return _drawn(
        nodes, [node], neighbours, lambda n: {"id": live.ids[n], **facts_of(live, n, shown)}
    )


def of_window(
    live: LiveGraph,
    recent: Recent,
    periods: Periods,
    cluster: Collection[str],
    counts: Array,
    means: Array,
    length: int,
) -> Picture:
    """A scan's cluster. `counts` and `means` go by period and node, up to the last period."""
    rows, inside = recent.rows[-len(counts) :], sorted(recent.places_of(cluster).tolist())
    within = np.array([row.period > rows[-1].period - length for row in rows])

    def facts(place: int) -> dict[str, Any]:
        number = live.numbers.get(recent.ids[place])
        return {} if number is None else facts_of(live, number, ())

    observed, expected = counts[within].sum(axis=0), means[within].sum(axis=0)
    graph = recent.map_of(recent.within(length), None)
    return of_cluster(graph, recent.ids, inside, observed, expected, facts) | {
        "series": {
            "periods": [format_time(periods.start(row.period)) for row in rows],
            "observed": counts[:, inside].sum(axis=1).tolist(),
            "expected": means[:, inside].sum(axis=1).round(6).tolist(),
        }
    }


def of_cluster(
    graph: Map,
    ids: Sequence[str],
    inside: list[int],
    observed: Array,
    expected: Array,
    facts: Callable[[int], dict[str, Any]],
) -> Picture:
    """On a map there is room for more of its surroundings."""

    def described(node: int) -> dict[str, Any]:
        amounts = {"observed": float(observed[node]), "expected": round(float(expected[node]), 6)}
        return {"id": ids[node], **facts(node), **amounts}

    reach = (_ON_A_MAP, _ON_A_MAP) if "at" in facts(inside[0]) else (2, _AROUND)
    nodes = _reached(inside[:_ON_A_MAP], inside, graph.beside, *reach)
    return _drawn(nodes, inside, graph.beside, described)


def facts_of(live: LiveGraph, node: int, attributes: Iterable[str]) -> dict[str, Any]:
    known = {name: live.given(name, node) for name in attributes if name != LABEL}
    facts = {
        "name": live.names.get(node),
        "label": live.given(LABEL, node),
        "attrs": {name: value for name, value in known.items() if value is not None},
    }
    return {key: value for key, value in facts.items() if value} | place_of(live.columns, node)


def place_of(columns: Mapping[str, Array], node: int) -> dict[str, Any]:
    names, globe = coordinates_among(columns)
    point = [float(columns[name][node]) for name in names]
    return {"at": point, "degrees": globe} if point and all(x < TEXT for x in point) else {}


def _reached(
    first: list[int], centre: list[int], neighbours: Neighbours, hops: int, most: int
) -> list[int]:
    """All of `first`, and then the nodes nearest to `centre`. A hub takes only its share."""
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


def _drawn(
    nodes: list[int],
    inside: Collection[int],
    neighbours: Neighbours,
    described: Callable[[int], dict[str, Any]],
) -> Picture:
    """Where there are too many edges, those of the first nodes are kept."""
    entries = {node: described(node) for node in nodes}
    shown, inner, edges = np.array(nodes), set(inside), list[list[str]]()
    for place, node in enumerate(nodes):
        later, entry = shown[place + 1 :], entries[node]
        entry |= {"inside": node in inner, "degree": len(near := neighbours(node))}
        edges += ([entry["id"], entries[other]["id"]] for other in later[np.isin(later, near)])
    return {"nodes": list(entries.values()), "edges": edges[:_EDGES]}
