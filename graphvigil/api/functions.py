"""The Python interface: score, match or scan a graph once."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx

from graphvigil.api.match import MatchSettings, history_of, listed
from graphvigil.api.scan import scanned_streams
from graphvigil.api.score import scored_query
from graphvigil.files.config import checked, completed
from graphvigil.files.formats.frames import as_counts
from graphvigil.files.formats.graphs import graph_sheets
from graphvigil.files.studies.reading import read_scan_data
from graphvigil.files.studies.settings import OneScan
from graphvigil.files.tables.events import graph_batches
from graphvigil.scanstats.apdl.model import compile_model
from graphvigil.scoring.patterns.templates import Template
from graphvigil.stream.detectors.matching.settings import ScoreSettings
from graphvigil.stream.detectors.scan.settings import model_in
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.graph import GraphSettings
from graphvigil.stream.settings.lists import ListsSettings
from graphvigil.stream.settings.tables import TableSettings


def score(
    graph: Any = None,
    template: "str | nx.Graph[Any]" = "triangle",
    *,
    nodes: Any = None,
    edges: Any = None,
    attributes: Mapping[str, Any] | None = None,
    method: str = "local",
    top: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Rank a template's matches in a NetworkX graph, or in `nodes` and `edges` data frames.

    Returns what `graphvigil score --format json` prints. `settings` are `c`, `deviations`,
    `max_neighbourhood`, `max_matches` and `lists`, and those that say how tables are read.

    >>> ring = nx.cycle_graph(5)
    >>> nx.set_node_attributes(ring, dict(enumerate([0.0, 0.1, 0.2, 0.3, 1.0])), "load")
    >>> worst = score(ring, "a-b", top=1)["matches"][0]
    >>> worst["nodes"], worst["score"]
    (['0', '1'], 0.8)
    """
    reading = _table_settings(settings)
    nodes, edges = _graph_or_tables(graph, nodes, edges, needs_nodes=True)
    lists = checked(ListsSettings, {"lists": settings.pop("lists", None)})
    options = checked(ScoreSettings, {"template": template, **settings})
    options = completed(options, reading.timezone, lists)
    _check_request(graph, options.template, top)
    declared = checked(GraphSettings, {"attributes": attributes and dict(attributes)})
    batches = graph_batches(nodes, edges, reading, alone=True)
    return scored_query(batches, options, declared, method).ranking(top)


def match(
    graph: Any = None,
    template: "str | nx.Graph[Any]" = "triangle",
    *,
    nodes: Any = None,
    edges: Any = None,
    top: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """List a rule's matches in a NetworkX graph, or in `edges` and `nodes` data frames.

    Returns what `graphvigil match --format json` prints. `settings` are `within`, `in_order`,
    `group_by`, `having`, `not_followed_by`, `not_preceded_by`, `ignore`, `lists`, `max_work` and
    `max_matches`, and those that say how tables are read.

    >>> payments = nx.MultiDiGraph()
    >>> _ = payments.add_edges_from((a, b, {"time": 1.6e9, "amount": 50}) for a, b in ["xy", "yx"])
    >>> match(payments, "(a)-[*2..4]->(a)", within="1h")["matches"][0]["summary"]
    'x → y → x: 2 edges of 100 in all (amount), at one time'
    """
    reading = _table_settings(settings)
    nodes, edges = _graph_or_tables(graph, nodes, edges, needs_nodes=False)
    lists = checked(ListsSettings, {"lists": settings.pop("lists", None)})
    options = checked(MatchSettings, {"template": template, **settings})
    options = completed(options, reading.timezone, lists)
    _check_request(graph, options.template, top)
    return listed(history_of(nodes, edges, reading, options), options, top)


def scan(
    graph: Any = None,
    model: str | os.PathLike[str] | None = None,
    *,
    nodes: Any = None,
    edges: Any = None,
    counts: Any = None,
    boundaries: Any = None,
    population: Any = None,
    controls: Any = None,
    time: Any = None,
    stream: str | Sequence[str] | None = None,
    explain: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Find clusters in a NetworkX graph, or in `nodes`, `edges` and `counts` data frames.

    `model` is an APDL program, or its path. Returns what `graphvigil scan --format json` prints.
    `settings` are that command's other options, such as `statistic`, `over_time` and `strata`.

    >>> counts = {0: 1, 1: 9, 2: 0, 3: 8, 4: 1}
    >>> best = scan(nx.path_graph(5), counts=counts, baseline=1)["clusters"][0]
    >>> best["nodes"], best["observed"], best["expected"]
    (['1', '2', '3'], 17.0, 3.0)
    """
    if isinstance(model, str) and "\n" in model:
        settings["model"] = compile_model(model)
    elif model is not None:
        settings["model"] = model_in(Path(model))
    reading, options = _table_settings(settings), checked(OneScan, settings)
    if graph is not None:
        nodes, edges = _graph_or_tables(graph, nodes, edges, needs_nodes=False)
    given = {"boundaries": boundaries, "population": population, "time": time}
    given["controls"] = as_counts(controls)
    read = partial(
        read_scan_data, edges, as_counts(counts), nodes, settings=options, options=reading, **given
    )
    streams = [stream] if isinstance(stream, str) else stream or ()
    return scanned_streams(read, streams, options, explain=explain)[1].result


def _check_request(graph: Any, template: Template, top: int | None) -> None:
    if top is not None and top < 1:
        raise InputError("`top` must be at least 1, or None for all matches")
    if graph is not None and not graph.is_directed() and any(k.direction for k in template.links):
        raise InputError("the template has a direction, and the graph has none; give a DiGraph")


def _table_settings(settings: dict[str, Any]) -> TableSettings:
    """Remove from `settings` the arguments that say how tables are read, and return them."""
    own = {key: settings.pop(key) for key in TableSettings.model_fields if key in settings}
    return checked(TableSettings, own)


def _graph_or_tables(graph: Any, nodes: Any, edges: Any, *, needs_nodes: bool) -> tuple[Any, Any]:
    """Return the node table and the edge table, from either a graph or two data frames."""
    if isinstance(graph, nx.Graph) and nodes is None and edges is None:
        sheets = graph_sheets(graph)
        return sheets["nodes"], sheets["edges"]
    if graph is not None or edges is None or (needs_nodes and nodes is None):
        wanted = "both `nodes` and `edges` as data frames" if needs_nodes else "`edges` as a frame"
        raise InputError(f"give either a NetworkX graph, or {wanted}")
    return nodes, edges
