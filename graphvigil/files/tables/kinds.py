"""Decides whether a table holds edges, counts or nodes, and turns it into events accordingly."""

from collections.abc import Callable, Collection
from typing import Any

from graphvigil.files.formats.header import COUNTS, EDGES, NODES
from graphvigil.files.formats.messages import advice
from graphvigil.files.tables import points
from graphvigil.files.tables.batches import Events
from graphvigil.files.tables.counts import refuse_a_covariate_read_as_time, refuse_a_node_of_sums
from graphvigil.files.tables.events import count_events, edge_events, node_events
from graphvigil.files.tables.line_lists import is_line_list, read_counted, warn_of_unread
from graphvigil.files.tables.reading import LayoutError
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import is_dated
from graphvigil.files.tables.wide import long_or_wide
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.population import PopulationTable
from graphvigil.stream.settings.tables import TableSettings

_AMOUNTS = COUNTS, ("node", "value"), ("node", "total")


def any_table(source: Any, options: TableSettings, areas: points.Areas = lambda: None) -> Table:
    """Read a table that may hold edges, nodes or counts, in long or wide form. Cases that have only
    coordinates are placed in the `areas`."""
    try:
        table = long_or_wide(source, EDGES, COUNTS, NODES, options=options, name="events")
    except LayoutError as error:
        if not points.lists_cases(table := points.read_points(source, options, error)):
            raise
    if not (points.has_only_points(table) and points.lists_cases(table)):
        return table
    if (boundaries := areas()) is None:
        raise LayoutError(
            table.error(
                "its cases have only coordinates. To watch them, give areas to count them in, as "
                "--boundaries or `graph.boundaries`. `scan --counts` takes them as they are"
            )
        )
    return points.located(table, boundaries)[0]


def kind_of(table: Table) -> str:
    """Tell from its columns whether a table holds `edges`, `counts` or `nodes`.

    A node table may well have attributes named `count` and `year`, but has an `id` and no time.
    """
    if table.has(*EDGES):
        return "edges"
    if is_line_list(table):
        return "counts"
    keyed_as_nodes = table.header.names_outright("id") and not table.header.names_outright("node")
    if table.header.fits(_AMOUNTS) and (is_dated(table) or not keyed_as_nodes):
        return "counts"
    return "nodes"


def table_events(
    table: Table, settings: Settings, mapped: Callable[[], Collection[str]], *, totals: bool = False
) -> Events:
    """Turn a table of edges, counts or nodes into events for a configuration's detectors.
    `mapped` gives the ids of the starting graph."""
    kind = kind_of(table)
    if kind == "edges":
        return edge_events(table, {scan.field for scan in settings.scans if scan.field})
    if kind == "counts":
        if not table.has("stream") and len(settings.streams) != 1:
            raise table.error(
                "it needs a `stream` column, unless the configuration scans exactly one stream"
            )
        for people in (scan.population for scan in settings.scans):
            if isinstance(people, PopulationTable):
                refuse_a_covariate_read_as_time(table, len(people.layers))
        counts = read_counted(table, replacing=totals)
        refuse_a_node_of_sums(counts, mapped)
        warn_of_unread(counts)
        if counts.is_line_list and not counts.keys:
            table.warn(
                "its cases have no ids, so alerts cannot list them, and a revised list would count "
                "them twice, except in `load`. If a column has them, give --column key=NAME."
            )
        return count_events(counts, totals=totals)
    if not table.header.names_outright("id"):
        cause = "a counts table needs a `count` column, and a node table an `id`"
        raise LayoutError(table.error(f"{cause}. {advice([['count'], NODES], table.header.names)}"))
    return node_events(table)
