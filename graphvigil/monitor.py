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

from graphvigil import loading
from graphvigil.files.config import checked, load_settings
from graphvigil.files.frames import as_events, plain
from graphvigil.stream.config import Settings
from graphvigil.stream.driver import Driver
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import EventError
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.decoding import convert
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.partition import RecordPartition, Records
from graphvigil.stream.sources.positions import Position

_BATCH = 20_000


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

        def decode(records: Records, now: float) -> Batch:
            return convert(records.values, _json, now, settings.timezone)

        self._driver = Driver(Engine(settings))
        self._partition = RecordPartition("fed", "fed", settings, decode, lambda _: {})
        loading.start(self._driver)
        self._driver.follow([Source(self._partition)])
        self.rejected: list[tuple[Any, str]] = []
        """The events that the last `feed` or `finish` set aside, each with its reason."""

    def feed(self, events: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Apply one event or many. Returns the alerts of the ticks and periods that they passed."""
        self.rejected, partition = [], self._partition
        pieces = _pieces(as_events(events))
        following = next(pieces, None)
        while piece := following:
            following, now = next(pieces, None), time.time()
            partition.push(
                Records(piece, lambda _: Position(0, 0, ""), now), now, more=bool(following)
            )
            self._driver.turn(now)
        return self._alerts()

    def tick(self) -> list[dict[str, Any]]:
        """Score the pending graph changes now."""
        self._driver.flush(time.time())
        return self._alerts()

    def finish(self) -> list[dict[str, Any]]:
        """Score what is pending and close the last period."""
        self._driver.turn(now := time.time(), ended=True)
        self._driver.flush(now, idle=True, ended=True)
        return self._alerts()

    def scores(self, detector: str | None = None, top: int | None = None) -> dict[str, Any]:
        """A subgraph detector's matches, as `score` returns them.

        Pending changes are scored first, and the next call returns any alerts that this raises.
        """
        self._driver.flush(time.time())
        ranking: dict[str, Any] = self._driver.engine.detectors.subgraph(detector).ranking(top)
        return ranking

    def _alerts(self) -> list[dict[str, Any]]:
        pending = self._driver.take()
        self.rejected += [(record.event, record.reason) for record in pending.rejected]
        return [msgspec.json.decode(alert.json()) for alert in pending.alerts]


def _pieces(events: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(events)
    while piece := list(islice(remaining, _BATCH)):
        yield piece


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
