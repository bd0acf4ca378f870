"""Feeds files to a core: what a configuration starts from, and the input of a replay."""

import time
from collections.abc import Callable, Iterable, Iterator

from graphvigil.files.inputs import Inputs
from graphvigil.files.records import graph_events
from graphvigil.stream.engine.driver import Replay
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.schema import Event
from graphvigil.terminal import bar


def feed(replay: Replay, inputs: Inputs, between: Callable[[], None]) -> None:
    now = time.time()
    for item in bar("Reading", "events", inputs, inputs.total):
        try:
            replay.feed(item.event, now)
        except EventError as error:
            inputs.reject(item.path, item.line, error)
        between()


def start(replay: Replay, between: Callable[[], None] = lambda: None) -> None:
    """The starting graph, and then the history."""
    settings = replay.core.settings
    replay.core.start_from(
        _paced(graph_events(settings.graph.nodes, settings.graph.edges, settings), between)
    )
    if settings.history:
        feed(replay, Inputs(settings.history, settings), between)


def _paced(events: Iterable[Event], between: Callable[[], None]) -> Iterator[Event]:
    for event in events:
        between()
        yield event
