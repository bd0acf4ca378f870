"""The Python interface: score or scan a graph once, or follow events without a service."""

import math
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import networkx as nx
import numpy as np

from graphvigil import loading
from graphvigil.files.config import checked, load_settings
from graphvigil.files.frames import as_counts, as_events, plain
from graphvigil.files.graphs import graph_sheets
from graphvigil.files.records import graph_events
from graphvigil.files.snapshot import read_snapshot
from graphvigil.ranking import scored_query
from graphvigil.scanning import OneScan, as_input_errors, scanned
from graphvigil.scanstats.apdl.model import compile_model
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.settings import model_in
from graphvigil.stream.engine.driver import Replay
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import EventError, InputError
from graphvigil.stream.events.schema import decode
from graphvigil.stream.settings.subgraphs import GraphSettings, ScoreSettings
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
    `max_neighbourhood` and `max_matches`, and those that say how tables are read.

    >>> ring = nx.cycle_graph(5)
    >>> nx.set_node_attributes(ring, dict(enumerate([0.0, 0.1, 0.2, 0.3, 1.0])), "load")
    >>> worst = score(ring, "a-b", top=1)["matches"][0]
    >>> worst["nodes"], worst["score"]
    (['0', '1'], 0.8)
    """
    reading = _table_settings(settings)
    nodes, edges = _graph_or_tables(graph, nodes, edges, needs_nodes=True)
    if top is not None and top < 1:
        raise InputError("`top` must be at least 1, or None for all matches")
    options = checked(ScoreSettings, {"template": template, **settings})
    declared = checked(GraphSettings, {"attributes": attributes and dict(attributes)})
    events = graph_events(nodes, edges, reading)
    return scored_query(events, options, declared, method).ranking(top)


def scan(
    graph: Any = None,
    model: str | os.PathLike[str] | None = None,
    *,
    nodes: Any = None,
    edges: Any = None,
    counts: Any = None,
    boundaries: Any = None,
    population: Any = None,
    time: Any = None,
    stream: str | None = None,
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
        with as_input_errors():
            settings["model"] = compile_model(model)
    elif model is not None:
        settings["model"] = model_in(Path(model))
    reading, options = _table_settings(settings), checked(OneScan, settings)
    if graph is not None:
        nodes, edges = _graph_or_tables(graph, nodes, edges, needs_nodes=False)
    given = {"boundaries": boundaries, "population": population, "time": time, "stream": stream}
    snapshot = read_snapshot(
        edges, as_counts(counts), nodes, settings=options, options=reading, **given
    )
    return scanned(snapshot, options, explain=explain).result


def _table_settings(settings: dict[str, Any]) -> TableSettings:
    """Takes the arguments that say how tables are read out of `settings`."""
    own = {key: settings.pop(key) for key in TableSettings.model_fields if key in settings}
    return checked(TableSettings, own)


def _graph_or_tables(graph: Any, nodes: Any, edges: Any, *, needs_nodes: bool) -> tuple[Any, Any]:
    """The sources of the nodes and of the edges."""
    if isinstance(graph, nx.Graph) and nodes is None and edges is None:
        sheets = graph_sheets(graph)
        return sheets["nodes"], sheets["edges"]
    if graph is not None or edges is None or (needs_nodes and nodes is None):
        wanted = "both `nodes` and `edges` as data frames" if needs_nodes else "`edges` as a frame"
        raise InputError(f"give either a NetworkX graph, or {wanted}")
    return nodes, edges


class Monitor:
    """Runs a configuration's detectors over the events that it is fed, as `replay` does.

    >>> never = {"template": "triangle", "alert": "any-match"}
    >>> monitor = Monitor({"detectors": [{"name": "loops", "subgraph": never}]})
    >>> monitor.feed({"op": "edge", "source": a, "target": b} for a, b in ["ab", "bc", "ca"])
    []
    >>> [(alert["status"], alert["nodes"]) for alert in monitor.tick()]
    [('firing', ['a', 'b', 'c'])]
    """

    def __init__(self, config: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        if isinstance(config, Mapping):
            settings = checked(Settings, dict(config))
        else:
            settings = load_settings(Path(config))
        self._replay = Replay(Engine(settings))
        loading.start(self._replay)
        self.rejected: list[tuple[Any, str]] = []
        """The events that the last `feed` set aside, each with its reason."""

    def feed(self, events: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Apply one event or many. Returns the alerts of the ticks and periods that they passed."""
        self.rejected = []
        for event in as_events(events):
            now = time.time()
            try:
                self._replay.feed(decode(_json(event), now), now)
            except EventError as error:
                self.rejected.append((event, str(error)))
        return self._alerts()

    def tick(self) -> list[dict[str, Any]]:
        """Score the pending graph changes now."""
        self._replay.tick(time.time())
        return self._alerts()

    def finish(self) -> list[dict[str, Any]]:
        """Score what is pending and close the last period."""
        self._replay.finish(time.time())
        return self._alerts()

    def scores(self, detector: str | None = None, top: int | None = None) -> dict[str, Any]:
        """A subgraph detector's matches, as `score` returns them.

        Pending changes are scored first, and the next call returns any alerts that this raises.
        """
        self._replay.tick(time.time())
        return self._replay.core.query_of(detector).ranking(top)

    def _alerts(self) -> list[dict[str, Any]]:
        return [msgspec.json.decode(alert.json()) for alert in self._replay.take_alerts()]


def _json(event: Mapping[str, Any]) -> bytes:
    def convert(value: Any) -> Any:
        if plain(value) is value:
            raise TypeError(f"a {type(value).__name__} has no JSON form")
        return plain(value)

    for key in ("value", "total", "time"):  # JSON would turn these into null, which means absent
        value = event.get(key) if isinstance(event, Mapping) else None
        if isinstance(value, float | np.floating) and not math.isfinite(value):
            raise EventError(f"`{key}` is {value}")
    try:
        return msgspec.json.encode(event, enc_hook=convert)
    except (TypeError, ValueError) as error:
        raise EventError(str(error)) from None
