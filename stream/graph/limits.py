"""Refuses the events that would make the graph larger than its settings allow."""

import numpy as np

from graphvigil.stream.events.batch import ABSENT, EDGE, NODE, Batch
from graphvigil.stream.events.checks import MAX_ATTRS
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.settings.graph import GraphSettings


def refuse_excess(batch: Batch, graph: LiveGraph, settings: GraphSettings) -> None:
    """Mark as rejected the events that would take the graph past its limit on attributes, nodes or
    edges.

    The room that the batch's own removals make is there only for the next batch.
    """
    if len(batch.attrs):
        _refuse_attributes(batch, graph)
    nodes, edges = settings.max_nodes - len(graph.numbers), settings.max_edges
    edges -= len(graph.edges) if 2 * edges < len(graph.edges.adjacency.pool) + 2 * len(batch) else 0
    if nodes < 2 * len(batch) or edges < len(batch):
        _refuse_growth(batch, graph, settings, nodes, edges)


def _refuse_attributes(batch: Batch, graph: LiveGraph) -> None:
    attrs = batch.attrs[batch["op"][batch.attrs["row"]] == NODE]
    known = set(graph.attributes)
    if len(known.union(batch.texts_of(batch.used(attrs["name"])))) <= MAX_ATTRS:
        return
    for own in np.split(attrs, np.flatnonzero(np.diff(attrs["row"])) + 1):
        row, new = own["row"][0], set(batch.texts_of(own["name"])) - known
        if len(known) + len(new) > MAX_ATTRS:
            batch.refuse([row], f"the graph would have more than {MAX_ATTRS} attributes")
        elif batch["fault"][row] == ABSENT:
            known |= new


def _refuse_growth(
    batch: Batch, graph: LiveGraph, settings: GraphSettings, nodes: int, edges: int
) -> None:
    """Mark the events that do not fit in the room for so many more `nodes` and `edges`."""
    new_nodes, new_edges, refused = set[str](), set[frozenset[str]](), dict[int, str]()
    events = zip(batch["op"].tolist(), *map(batch.spelt, ("fault", "node", "target")), strict=True)
    for row, (op, fault, *ends) in enumerate(events):
        named = frozenset(end for end in ends if end and not fault)
        unknown = {node for node in named if node not in graph.numbers} - new_nodes
        links = op == EDGE and len(named) == 2 and not (named in new_edges or _linked(graph, named))
        if unknown and len(new_nodes) + len(unknown) > nodes:
            refused[row] = (
                f"the graph has its {settings.max_nodes:,} nodes; raise `graph.max_nodes`"
            )
        elif links and len(new_edges) >= edges:
            refused[row] = (
                f"the graph has its {settings.max_edges:,} edges; raise `graph.max_edges`"
            )
        else:
            new_nodes |= unknown
            new_edges.update([named] * links)
    batch.refuse(refused, refused.__getitem__)


def _linked(graph: LiveGraph, ends: frozenset[str]) -> bool:
    u, v = map(graph.numbers.get, ends)
    return u is not None and v is not None and v in graph.edges.adjacency.neighbours(u)
