"""The live graph's nodes, as conditions read them."""

import numpy as np

from graphvigil.kernels import Array
from graphvigil.scoring.conditions import ID, Reader, Values
from graphvigil.stream.graph.live import LiveGraph


def node_reader(graph: LiveGraph, nodes: Array) -> Reader:
    """Reads the ids, labels and attributes of some nodes, as they are now."""

    def read(attribute: str) -> Values:
        if attribute == ID:
            return Values.of(map(graph.ids.__getitem__, nodes.tolist()))
        if attribute not in graph.columns:
            return Values.of_numbers(np.full(len(nodes), np.nan))
        codes, texts = graph.spellings(attribute)
        return Values(graph.columns[attribute][nodes], codes[nodes], texts)

    return read
