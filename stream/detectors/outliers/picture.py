"""Chooses the part of the graph that the console and reports draw for an outlying match."""

from collections.abc import Mapping
from typing import Any

from graphvigil.scoring.attributes import Attribute
from graphvigil.stream.detectors.outliers.values import ScaledValues
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.graph.pictures import AROUND, ATTRIBUTES, Picture, drawn, facts_of, reached


def of_match(live: LiveGraph, values: ScaledValues, match: Mapping[str, Any]) -> Picture:
    """Return the picture of an explained match in its neighbourhood, with every node that the
    explanation names."""
    neighbours = live.edges.adjacency.neighbours
    inside = [live.numbers[node] for node in match["nodes"]]
    pairs = (*match["unexpected_edges"], *match["missing_edges"])
    named = [live.numbers[node] for pair in pairs for node in pair]
    nodes = reached([*inside, *named], inside, neighbours, 1, AROUND)
    weighed = sorted(values.scaling.attributes, key=lambda a: -match["weights"].get(a.name, 0))

    def described(node: int) -> dict[str, Any]:
        given = {a.name: _value(live, a, node) for a in weighed[:ATTRIBUTES]}
        attrs = {name: value for name, value in given.items() if value is not None}
        return {"id": live.ids[node], **facts_of(live, node, ()), "attrs": attrs}

    return drawn(nodes, inside, neighbours, described)


def _value(live: LiveGraph, attribute: Attribute, node: int) -> float | str | None:
    """Return a node's value of an attribute as it was sent. For a category of 0/1 columns, that is
    the name of the column that is 1."""
    if len(attribute.columns) == 1:
        return live.given(attribute.columns[0], node)
    return next((name for name in attribute.columns if live.given(name, node) == 1), None)
