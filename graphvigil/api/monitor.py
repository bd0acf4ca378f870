"""The Python interface to the detectors: follow events with no service around them."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graphvigil.api import loading
from graphvigil.files.config import checked, load_settings
from graphvigil.files.formats.frames import as_events, has_event_rows, is_frame, plain, without_gaps
from graphvigil.files.inputs import Input, Inputs
from graphvigil.files.tables.ids import warn_of_strangers
from graphvigil.stream.config import Settings
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.deferred import Deferred
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import ABSENT, Batch
from graphvigil.stream.events.decoding import convert
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Position
from graphvigil.stream.state.shelves import ScratchShelf

_BATCH = 20_000

Piece = tuple[list[Any], Batch | None]
"""A part of what was fed: events and None, or the numbers of a table's rows and their batch."""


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

        self._driver = Driver(Engine(settings, shelf=ScratchShelf()))
        self._partition = RecordPartition("fed", "fed", settings, self._decode, lambda _: {})
        loading.start(self._driver)
        self._driver.follow([Source(self._partition)])
        self._kinds = set[str]()
        self._deferred = Deferred(self._driver.engine)
        self._rejected: list[tuple[Any, str]] = []

    @property
    def rejected(self) -> list[tuple[Any, str]]:
        """The events that the last `feed` call could not use, each with the reason."""
        self._catch_up()
        return self._rejected

    def feed(self, events: Any) -> list[dict[str, Any]]:
        """Apply one event, many events or a data frame to the graph and the detectors.

        Returns the alerts of the scheduled evaluations and scan periods that fell due as the
        events' time advanced.
        """
        self._rejected = []
        if not self._driver.pending.alerts and self._deferred.add(events, time.time()):
            return []
        self._catch_up()
        self._rejected = []
        table = self._table(events) if is_frame(events) and not has_event_rows(events) else None
        pieces = _pieces(as_events(events)) if table is None else _rows(table)
        # A map that comes before any count must not make the history that follows it late.
        is_map = table is not None and table.kind == "edges" and "counts" not in self._kinds
        stamps = not (is_map and self._driver.engine.settings.streams)
        for values, batch in pieces:
            records = Records(values, lambda _: Position(0, 0, ""), now := time.time())
            self._partition.push(records, now, batch, stamps=stamps)
            self._driver.turn(now)
        return self._alerts()

    def _decode(self, records: Records, now: float) -> Batch:
        zone = self._driver.engine.settings.timezone
        batch = convert(records.values, _json, now, zone)
        if (batch["fault"] != ABSENT).any():  # perhaps only for a NaN, which is an absent field
            return convert([*map(without_gaps, records.values)], _json, now, zone)
        return batch

    def _catch_up(self) -> None:
        """Apply the events that earlier `feed` calls only buffered. `rejected` then lists only
        those of the last call."""
        for values, arrivals in self._deferred.take():
            records, now = Records(values, lambda _: Position(0, 0, ""), arrivals), time.time()
            self._partition.push(records, now)
            self._driver.turn(now)
            self._rejected = []
            self._note_rejected()

    def _note_rejected(self) -> None:
        pending = self._driver.pending
        self._rejected += [(record.event, record.reason) for record in pending.rejected]
        pending.rejected = []

    def _table(self, frame: Any) -> Input:
        """Read and check a data frame as input. For the first of each kind (nodes, edges or
        counts), warn of ids that look like respellings of the graph's."""
        engine = self._driver.engine
        (table,) = Inputs([frame], engine.settings).each
        if table.kind not in self._kinds:
            self._kinds.add(table.kind)
            known = engine.graph.numbers
            warn_of_strangers(table.events.ids, table.name, known, "the graph", all_of_them=False)
        return table

    def tick(self) -> list[dict[str, Any]]:
        """Have the detectors evaluate the graph changes fed so far, without waiting for their
        schedule, and return the alerts."""
        self._catch_up()
        self._driver.flush(time.time())
        return self._alerts()

    def finish(self) -> list[dict[str, Any]]:
        """End the input: evaluate all remaining events, close the scans' last time period, and
        return the alerts."""
        self._catch_up()
        self._driver.finish(time.time())
        return self._alerts()

    def scores(self, detector: str | None = None, top: int | None = None) -> dict[str, Any]:
        """Return a subgraph detector's matches and their scores, in the form that `score` does.

        Pending changes are scored first, and the next call returns any alerts that this raises.
        """
        self._catch_up()
        self._driver.flush(time.time())
        ranking: dict[str, Any] = self._driver.engine.detectors.subgraph(detector).ranking(top)
        return ranking

    def _alerts(self) -> list[dict[str, Any]]:
        self._note_rejected()
        return [msgspec.json.decode(alert.json()) for alert in self._driver.take().alerts]


def _rows(table: Input) -> Iterator[Piece]:
    for batch in table.batches():
        rows = batch["offset"].tolist()
        batch["offset"][:] = np.arange(len(batch))
        yield rows, batch


def _pieces(events: Iterable[Any]) -> Iterator[Piece]:
    remaining = iter(events)
    while piece := list(islice(remaining, _BATCH)):
        yield piece, None


def _json(event: Mapping[str, Any]) -> bytes:
    def as_plain(value: Any) -> Any:
        if plain(value) is value:
            raise TypeError(f"a {type(value).__name__} has no JSON form")
        return plain(value)

    for key in ("value", "total", "time"):  # JSON would turn these into null, which means absent
        value = event.get(key) if isinstance(event, Mapping) else None
        if isinstance(value, float | np.floating) and not math.isfinite(value):
            raise EventError(f"`{key}` is {value}")
    try:
        return msgspec.json.encode(event, enc_hook=as_plain)
    except (TypeError, ValueError) as error:
        raise EventError(str(error)) from None
