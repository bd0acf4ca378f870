"""Reads NetworkX graphs and pandas frames."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
import networkx as nx
import numpy as np

from graphvigil.scanning import nodes_from
from graphvigil.scanstats.nodes import Nodes
from graphvigil.scoring.attributes import raw_value
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.schema import Edge, Event, Node

_RANGES = {
    "count": (-1e12, 1e12),
    "value": (-1e12, 1e12),
    "p": (0, 1),
    "baseline": (0, 1e12),
    "population": (0, 1e100),
}


def plain(value: Any) -> Any:
    """The Python value for a NumPy or pandas one."""
    if isinstance(value, np.generic):
        return value.item()
    return value.isoformat() if isinstance(value, date) else value


def rows_of(frame: Any, what: str, *required: str) -> list[dict[Any, Any]]:
    for column in required:
        if column not in frame:
            raise InputError(f"`{what}` needs a column `{column}`")
        if frame[column].isna().any():
            raise InputError(f"the column `{column}` of `{what}` has a gap")
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _id(node: Any) -> str:
    """Ids are text. pandas turns a column of whole numbers into floats all too readily."""
    return str(int(node) if isinstance(node, float) and node.is_integer() else node)


def graph_events(
    nodes: Iterable[tuple[Any, Mapping[Any, Any]]], edges: Iterable[tuple[Any, Any]]
) -> Iterator[Event]:
    seen = set()
    for node, facts in nodes:
        if _id(node) in seen:
            raise InputError(f"two nodes have the id {_id(node)!r}")
        seen.add(_id(node))
        attrs: dict[str, Any] = {}
        for name, value in facts.items():
            if isinstance(value, list | tuple | np.ndarray):
                attrs |= {f"{name}[{i}]": plain(item) for i, item in enumerate(value)}
            elif name not in ("label", "name"):
                attrs[str(name)] = plain(value)
        try:
            event = msgspec.convert(
                {
                    "id": _id(node),
                    "label": None if facts.get("label") is None else _id(facts["label"]),
                    "attrs": {name: value for name, value in attrs.items() if value == value},
                },
                Node,
            )
        except msgspec.ValidationError as error:
            raise InputError(f"node {_id(node)!r}: {error}") from None
        yield event
    for source, target in edges:
        yield Edge(_id(source), _id(target))


def nodes_in(graph: Any, nodes: Any, edges: Any, counts: Any, baseline: float | None) -> Nodes:
    """`counts` is a frame, or maps nodes to their counts."""
    if isinstance(graph, nx.Graph) and nodes is None and edges is None:
        rows, links = list(graph.nodes(data=True)), list(graph.edges())
    elif graph is None and hasattr(edges, "columns"):
        links = [
            (row["source"], row["target"]) for row in rows_of(edges, "edges", "source", "target")
        ]
        frame = nodes if nodes is None or "id" in nodes else nodes.assign(id=nodes.index)
        rows = (
            [] if frame is None else [(row.pop("id"), row) for row in rows_of(frame, "nodes", "id")]
        )
    else:
        raise InputError("give either a NetworkX graph, or `edges` as a data frame")
    if hasattr(counts, "columns"):
        counted = [(row.pop("node"), row) for row in rows_of(counts, "counts", "node")]
    elif not (counts is None or hasattr(counts, "keys")):
        raise InputError("`counts` is a frame, or maps each node to its count")
    else:
        counted = [(n, {"count": c}) for n, c in ({} if counts is None else dict(counts)).items()]
    ends = [(_id(a), _id(b)) for a, b in links]
    ids = sorted({_id(node) for node, _ in rows + counted}.union(*ends))
    place, columns = {node: i for i, node in enumerate(ids)}, dict[str, Any]()
    for part in (rows, counted):
        if len({_id(node) for node, _ in part}) < len(part):
            raise InputError("a node has two rows; scan one time and one stream at once")
        for node, facts in part:
            for name, value in facts.items():
                value = float(value) if isinstance(value, Decimal | Fraction) else plain(value)
                if name in _RANGES and not isinstance(value, str | float | int | None):
                    raise InputError(f"node {_id(node)!r}: `{name}` is a {type(value).__name__}")
                if isinstance(value, str | float | int):
                    if str(name) not in columns:
                        columns[str(name)] = np.full(len(ids), np.nan)
                    columns[str(name)][place[_id(node)]] = raw_value(value)
    for name, (low, high) in _RANGES.items():
        if name in columns and (faulty := (columns[name] < low) | (columns[name] > high)).any():
            raise InputError(
                f"node {ids[faulty.argmax()]!r}: `{name}` must be a number from {low:g} to {high:g}"
            )
    if not columns.keys() & {"count", "value", "p"}:
        raise InputError("give `counts`, or give the nodes a `count`, a `value` or a `p`")
    given: dict[str, Any] = {
        name: columns[name] for name in ("count", "value", "p", "baseline") if name in columns
    }
    return nodes_from(ids, [(place[a], place[b]) for a, b in ends], given, columns, baseline)
