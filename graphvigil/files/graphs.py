"""A GraphML file as a sheet of nodes and a sheet of edges."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import networkx as nx

Facts = dict[str, Any]
_YED_DRAWING = frozenset(["x", "y", "shape_type"])
_GEPHI_DRAWING = frozenset(["x", "y", "size", "r", "g", "b"])


def graphml_sheets(data: io.BytesIO) -> dict[str, Iterable[Iterable[Any]]]:
    """How a node is drawn is no attribute of it."""
    graph = nx.read_graphml(data, force_multigraph=True)
    nodes = {node: _defaults(graph, "node") | facts for node, facts in graph.nodes(data=True)}
    by_yed, by_igraph = (mark in data.getvalue() for mark in (b"yfiles.type", b"by igraph"))
    # These two number the nodes themselves, and keep what the user calls them under a key.
    keys = ["id", "name"] * by_igraph + ["label"] * by_yed
    key = next((key for key in keys if _tells_apart(nodes, key)), None)
    ids = {node: facts.pop(key) if key else node for node, facts in nodes.items()}
    for node, facts in nodes.items():
        by_gephi = facts.keys() >= _GEPHI_DRAWING
        drawing = _YED_DRAWING if by_yed else _GEPHI_DRAWING if by_gephi else ()
        nodes[node] = {name: facts[name] for name in facts if name not in drawing}
        nodes[node]["id"] = ids[node]
    edges = [
        _defaults(graph, "edge") | facts | {"source": ids[a], "target": ids[b]}
        for a, b, facts in graph.edges(data=True)
    ]
    return {
        "nodes": _tabulated(list(nodes.values()), "id"),
        "edges": _tabulated(edges, "source", "target"),
    }


def _defaults(graph: Any, kind: str) -> Facts:
    """networkx reads an empty default as the word None."""
    return {name: v for name, v in graph.graph[f"{kind}_default"].items() if v != "None"}


def _tells_apart(nodes: Mapping[str, Facts], key: str) -> bool:
    return len({facts.get(key) for facts in nodes.values()} - {None, ""}) == len(nodes)


def _tabulated(records: list[Facts], *first: str) -> Iterator[Iterable[Any]]:
    names = list(dict.fromkeys([*first, *(name for record in records for name in record)]))
    yield names
    for record in records:
        yield map(record.get, names)
