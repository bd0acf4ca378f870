"""The graph that a configuration starts from: its tables, its boundaries and near neighbours."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from graphvigil.files.formats.header import EDGES
from graphvigil.files.formats.text import sheet_of
from graphvigil.files.studies.cells import LazyColumns, PlacedRows
from graphvigil.files.tables.batches import Events
from graphvigil.files.tables.boundaries import pairs_as_edges, read_boundaries
from graphvigil.files.tables.events import edge_events, graph_tables, node_events, node_table
from graphvigil.files.tables.ids import warn_of_strangers
from graphvigil.files.tables.reading import read_table
from graphvigil.scanstats.arrays import map_from
from graphvigil.scanstats.nodes import Nodes
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.settings.tables import TableSettings


def starting_tables(settings: Settings) -> list[Events]:
    """Read the starting graph of a configuration, as the events of each of its tables. A node
    table's values override those of the boundaries, and `edges` replace their adjacency."""
    graph = settings.graph
    tables = graph_tables(graph.nodes, graph.edges, settings)
    if graph.boundaries:
        areas = read_boundaries(graph.boundaries, settings)
        for table in tables:
            warn_of_strangers(table.ids, table.name, areas.areas.ids, areas.table.name)
        tables.insert(0, node_events(areas.as_nodes()))
        tables += [] if graph.edges else [edge_events(areas.as_edges(), as_map=True)]
    if graph.near_neighbours:
        tables.append(_near_neighbours(settings))
    return tables


def map_ids(settings: Settings) -> set[str]:
    """Return the node ids of the configuration's starting graph: those in its edge table, or if it
    has none, those in its node table and boundary file."""
    graph, ids = settings.graph, set[str]()
    with suppress(InputError):  # `send` can do without these files
        if graph.edges:
            table = read_table(graph.edges, EDGES, options=settings)
            return {node for end in EDGES for node in table[end].coded.names}
        ids.update(node_table(graph.nodes, settings)["id"].coded.names if graph.nodes else ())
        ids.update(
            read_boundaries(graph.boundaries, settings).areas.ids if graph.boundaries else ()
        )
    return ids


def starting_batches(settings: Settings) -> Iterator[Batch]:
    """Yield the starting graph of a configuration, as batches of events."""
    for events in starting_tables(settings):
        yield from events.batches()


def _near_neighbours(settings: Settings) -> Events:
    if not settings.graph.nodes:
        raise InputError("`graph.near_neighbours` needs `graph.nodes`, with coordinates")
    table = node_table(settings.graph.nodes, settings)
    ids = table.ids("id")
    columns = LazyColumns([PlacedRows(table, ids, {node: at for at, node in enumerate(ids.names)})])
    nodes = Nodes(ids.names, map_from(np.empty((0, 2), int), len(ids.names)), columns=columns)
    pairs = np.unique(np.sort(nodes.places.neighbours()), axis=0)
    edges = pairs_as_edges(table.name, ids.names, pairs[pairs[:, 0] < pairs[:, 1]])
    return edge_events(edges, as_map=True)


def outlines_of(settings: Settings) -> dict[str, Any] | None:
    """Return the outlines of `graph.boundaries` for the console, cached until the file changes."""
    if not (path := settings.graph.boundaries) or not (file := sheet_of(path)[0]).exists():
        return None
    return _outlines(path, file.stat().st_mtime_ns, tuple(settings.columns.items()))


@lru_cache(1)
def _outlines(path: Path, _: int, columns: tuple[tuple[str, str], ...]) -> dict[str, Any] | None:
    areas = read_boundaries(path, TableSettings.model_validate({"columns": dict(columns)})).areas
    return areas.outlines() if areas.are_polygons else None
