"""Reads a graph, from NetworkX or from a file, as a table of nodes and a table of edges."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pyarrow as pa

from graphvigil.files.formats.frames import OF_GRAPH, as_text, refusing_surrogates, tabulated
from graphvigil.files.formats.text import read_bytes, read_utf8
from graphvigil.stream.errors import InputError

Facts = dict[str, Any]
_YED_DRAWING = frozenset(["x", "y", "shape_type"])
_GEPHI_DRAWING = frozenset(["x", "y", "size", "r", "g", "b"])


@refusing_surrogates("the graph")
def graph_sheets(graph: Any, ids: Mapping[Any, Any] | None = None) -> dict[str, Any]:
    """Convert a NetworkX graph to Arrow tables named `nodes` and `edges`. `ids` renames the
    nodes."""
    texts = {node: as_text(ids[node] if ids else node) for node in graph}
    if len(set(texts.values())) < len(texts):
        first = {text: node for node, text in texts.items()}
        twice = next(text for node, text in texts.items() if first[text] != node)
        raise InputError(f"two nodes have the id {twice!r}")
    edges = list(graph.edges(data=True))
    sheets = {
        "nodes": tabulated(
            [_labelled(facts) for _, facts in graph.nodes(data=True)], id=[*texts.values()]
        ),
        "edges": tabulated(
            [_typed(facts) for _, _, facts in edges],
            source=[texts[source] for source, _, _ in edges],
            target=[texts[target] for _, target, _ in edges],
        ),
    }
    return {name: sheet.replace_schema_metadata({OF_GRAPH: b""}) for name, sheet in sheets.items()}


def _labelled(facts: Facts) -> Facts:
    """Return a node's data, with a list of labels joined by semicolons into one text."""
    if isinstance(labels := facts.get("label"), list | tuple | set | frozenset):
        return facts | {"label": ";".join(sorted(map(as_text, labels)))}
    return facts


def _typed(facts: Facts) -> Facts:
    """Return an edge's data, with `label` renamed to `type` unless it has a type already."""
    if "type" in facts:
        return facts
    return {"type" if name == "label" else name: value for name, value in facts.items()}


def graphml(path: Path) -> dict[str, Any]:
    """Read a GraphML file as tables of nodes and edges, without the data on how nodes are drawn."""
    data = read_bytes(path)
    graph = nx.parse_graphml(_regular(data), force_multigraph=True)
    for kind, parts in ("node", graph.nodes.values()), ("edge", graph.edges.values()):
        defaults = graph.graph[f"{kind}_default"]
        for facts in parts:
            facts.update(defaults | facts)
    by_yed, by_igraph = (mark in data for mark in (b"yfiles.type", b"by igraph"))
    # These two number the nodes themselves, and keep what the user calls them under a key.
    keys = ["id", "name"] * by_igraph + ["label"] * by_yed
    key = next((key for key in keys if _tells_apart(graph.nodes, key)), None)
    ids = {node: facts.pop(key) if key else node for node, facts in graph.nodes(data=True)}
    for facts in graph.nodes.values():
        by_gephi = facts.keys() >= _GEPHI_DRAWING
        _drop(facts, "id", *(_YED_DRAWING if by_yed else _GEPHI_DRAWING if by_gephi else ()))
    return graph_sheets(graph, ids)


def _regular(data: bytes) -> str:
    """Rewrite GraphML for NetworkX: keys get types, values lose padding, edges are directed, and
    nested graphs give their nodes and edges to the outermost."""
    root = ElementTree.fromstring(data)
    for parent in root.iter():
        for element in list(parent):
            tag = element.tag.rpartition("}")[2]
            if tag in ("data", "default") and not len(element):
                element.text = (element.text or "").strip()
                if not element.text:
                    parent.remove(element)
            elif tag == "key" and "yfiles.type" not in element.attrib:
                element.attrib = {"attr.type": "string", "attr.name": element.get("id", "")} | (
                    element.attrib
                )
            elif tag == "graph":
                element.set("edgedefault", "directed")
            elif tag == "edge":
                _drop(element.attrib, "directed")
    for top in root.findall("{*}graph"):
        for inner in top.findall(".//{*}graph"):
            for element in inner.findall("{*}node") + inner.findall("{*}edge"):
                inner.remove(element)
                top.append(element)
    return ElementTree.tostring(root, encoding="unicode")


def gexf(path: Path) -> dict[str, Any]:
    """Read a GEXF file as tables of nodes and edges. A node's label becomes its `name`."""
    graph = nx.read_gexf(io.BytesIO(read_bytes(path)))
    for facts in graph.nodes.values():
        facts.update(graph.graph.get("node_default", {}) | {"name": facts.get("label")} | facts)
        _drop(facts, "label", "viz")
    for _, _, facts in graph.edges(data=True):
        _drop(facts, "id", "viz", "networkx_key")
    return graph_sheets(graph)


def matrix_market(path: Path) -> dict[str, Any]:
    """Read a square matrix in Matrix Market's format as an edge table, with nodes numbered from
    1."""
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    data = read_utf8(path)
    height, width, *_, field, symmetry = mminfo(io.BytesIO(data))
    if height != width:
        raise ValueError(f"a graph's matrix is square, and this one is {height} by {width}")
    matrix = coo_array(mmread(io.BytesIO(data), spmatrix=False))
    kept = (matrix.data != 0) & ((symmetry == "general") | (matrix.row >= matrix.col))
    columns = {"source": matrix.row + 1, "target": matrix.col + 1}
    columns |= {} if field == "pattern" else {"weight": np.real(matrix.data)}
    return {"": pa.table({name: column[kept] for name, column in columns.items()})}


def _drop(facts: Facts, *names: str) -> None:
    for name in names:
        facts.pop(name, None)


def _tells_apart(nodes: Mapping[str, Facts], key: str) -> bool:
    return len({facts.get(key) for facts in nodes.values()} - {None, ""}) == len(nodes)
