"""The live graph's nodes, as conditions read them."""

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.scoring.arrays import distinct
from graphvigil.scoring.patterns.conditions import ID, Reader, Values
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.settings.ignoring import Ignored


def node_reader(graph: LiveGraph, nodes: NodeNumbers) -> Reader:
    """Reads the ids, labels and attributes of some nodes, as they are now."""

    def read(attribute: str) -> Values:
        if attribute == ID:
            return Values.of(map(graph.ids.__getitem__, nodes.tolist()))
        if attribute not in graph.columns:
            return Values.of_numbers(np.full(len(nodes), np.nan))
        codes, texts = graph.spellings(attribute)
        return Values(graph.columns[attribute][nodes], codes[nodes], texts)

    return read


def among_ignored(ignore: Ignored, graph: LiveGraph, nodes: NodeNumbers) -> Array:
    """For each of an array of nodes, of any shape and with repeats, whether it is ignored."""
    some = distinct(nodes)
    return np.isin(nodes, some[ignore.covers(node_reader(graph, some), len(some))])
