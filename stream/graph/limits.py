"""Refuses what would make the graph larger than its settings allow."""

from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import Count, Edge, Event, Heartbeat, RemoveEdge
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.settings.subgraphs import GraphSettings


class Limits:
    def __init__(self, graph: LiveGraph, settings: GraphSettings) -> None:
        self._graph, self._settings = graph, settings
        self.room = 0
        """So many events can go unchecked. The caller counts it down."""

    def check(self, event: Event) -> None:
        graph, settings = self._graph, self._settings
        graph.flush()
        nodes, edges = (
            settings.max_nodes - len(graph.numbers),
            settings.max_edges - len(graph.edges),
        )
        self.room = min(nodes // 2, edges) - 1
        if isinstance(event, Heartbeat):
            return
        named = (
            {event.source, event.target}
            if isinstance(event, Edge | RemoveEdge)
            else {event.node if isinstance(event, Count) else event.id}
        )
        numbers = [graph.numbers[node] for node in named if node in graph.numbers]
        if len(named) - len(numbers) > max(0, nodes):
            raise EventError(
                f"the graph has its {settings.max_nodes:,} nodes; raise `graph.max_nodes`"
            )
        present = len(numbers) == 2 and numbers[1] in graph.edges.adjacency.neighbours(numbers[0])
        if type(event) is Edge and edges <= 0 and len(named) == 2 and not present:
            raise EventError(
                f"the graph has its {settings.max_edges:,} edges; raise `graph.max_edges`"
            )
