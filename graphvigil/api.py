"""The Python interface: score a graph once, or follow events with no service around them."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
import networkx as nx
import numpy as np

from graphvigil.files.config import checked, load_settings
from graphvigil.files.records import starting_graph
from graphvigil.ranking import scored_query
from stream.core import Core
from stream.errors import EventError, InputError
from stream.events import Edge, Event, Node, decode
from stream.replay import Replay
from stream.settings import GraphSettings, ScoreSettings, Settings


def score(
    graph: Any = None,
    template: "str | nx.Graph[Any]" = "triangle",
    *,
    nodes: Any = None,
    edges: Any = None,
    attributes: Mapping[str, Any] | None = None,
    method: str = "local",
    top: int | None = None,
    **settings: float,
) -> dict[str, Any]:
    """Rank a template's matches in a NetworkX graph, or in `nodes` and `edges` data frames.

    Returns what `graphvigil score --format json` prints. `settings` are `c`, `deviations`,
    `max_neighbourhood` and `max_matches`.

    >>> ring = nx.cycle_graph(5)
    >>> nx.set_node_attributes(ring, dict(enumerate([0.0, 0.1, 0.2, 0.3, 1.0])), "load")
    >>> worst = score(ring, "a-b", top=1)["matches"][0]
    >>> worst["nodes"], worst["score"]
    (['0', '1'], 0.8)
    """
    if isinstance(graph, nx.Graph) and nodes is None and edges is None:
        events = _graph_events(graph.nodes(data=True), graph.edges())
    elif graph is None and all(hasattr(frame, "columns") for frame in (nodes, edges)):
        rows = _rows(nodes if "id" in nodes else nodes.assign(id=nodes.index), "nodes", "id")
        ends = ((row["source"], row["target"]) for row in _rows(edges, "edges", "source", "target"))
        events = _graph_events(((row.pop("id"), row) for row in rows), ends)
        if "op" in edges or "time" in nodes:
            raise InputError("a frame with `op` or a node's `time` is a history: feed a Monitor")
    else:
        raise InputError("give either a NetworkX graph, or both `nodes` and `edges` as data frames")
    if top is not None and top < 1:
        raise InputError("`top` must be at least 1, or None for all matches")
    options = checked(ScoreSettings, {"template": template, **settings})
    declared = checked(GraphSettings, {"attributes": attributes and dict(attributes)})
    return scored_query(events, options, declared, method).ranking(top)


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
        self._replay = Replay(Core(settings))
        self._replay.core.start_from(starting_graph(settings.graph))
        self.rejected: list[tuple[Any, str]] = []
        """The events that the last `feed` set aside, each with its reason."""

    def feed(self, events: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Apply one event or many. Returns the alerts of the ticks and periods that they passed."""
        self.rejected = []
        for event in [events] if isinstance(events, Mapping) else events:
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


def _plain(value: Any) -> Any:
    """The Python value for a NumPy or pandas one."""
    if isinstance(value, np.generic):
        return value.item()
    return value.isoformat() if isinstance(value, date) else value


def _json(event: Mapping[str, Any]) -> bytes:
    def convert(value: Any) -> Any:
        if _plain(value) is value:
            raise TypeError(f"a {type(value).__name__} has no JSON form")
        return _plain(value)

    for key in ("value", "total", "time"):  # JSON would turn these into null, which means absent
        value = event.get(key) if isinstance(event, Mapping) else None
        if isinstance(value, float | np.floating) and not math.isfinite(value):
            raise EventError(f"`{key}` is {value}")
    try:
        return msgspec.json.encode(event, enc_hook=convert)
    except (TypeError, ValueError) as error:
        raise EventError(str(error)) from None


def _rows(frame: Any, what: str, *required: str) -> list[dict[Any, Any]]:
    for column in required:
        if column not in frame:
            raise InputError(f"`{what}` needs a column `{column}`")
        if frame[column].isna().any():
            raise InputError(f"the column `{column}` of `{what}` has a gap")
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _id(node: Any) -> str:
    """Ids are text. pandas turns a column of whole numbers into floats all too readily."""
    return str(int(node) if isinstance(node, float) and node.is_integer() else node)


def _graph_events(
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
                attrs |= {f"{name}[{i}]": _plain(item) for i, item in enumerate(value)}
            elif name not in ("label", "name"):
                attrs[str(name)] = _plain(value)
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
